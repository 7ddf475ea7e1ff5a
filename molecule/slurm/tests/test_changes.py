"""Running the playbook again, and rebooting, cost the users nothing."""

import json
import secrets
import subprocess
from pathlib import Path

ROLE = ("playbooks/site.yml", "--tags=kluster_gateway")
HOSTS = Path(__file__).parents[3] / "tests/testbed/hosts.sh"


def pids(gateway):
    show = "systemctl show --value --property=MainPID kluster-%s"
    return {unit: gateway.check_output(show, unit) for unit in ("gateway", "proxy")}


def test_check_mode_finds_nothing_to_change(playbook):
    assert "changed=0 " in playbook("playbooks/site.yml", "--check")


def test_a_config_change_restarts_the_gateway_and_not_the_proxy(playbook, gateway, bob, clusters):
    before = pids(gateway)
    playbook(*ROLE, kluster_gateway_config={"limits": {"per_user": {"clusters": 1}}})
    after = pids(gateway)
    assert after["gateway"] != before["gateway"]
    assert after["proxy"] == before["proxy"]
    assert "limit" in bob.run("kluster", "create").stderr
    assert bob.worker(clusters["bob"]) == (2002, "compute")


def test_a_key_from_vault_is_used_and_never_shown(playbook, gateway, alice, tmp_path):
    key, password, vault = secrets.token_hex(32), tmp_path / "password", tmp_path / "vault.yml"
    password.write_text(secrets.token_hex())
    unlock = f"--vault-password-file={password}"
    encrypt = ["ansible-vault", "encrypt_string", unlock, "--stdin-name=kluster_gateway_issuer_key"]
    vault.write_bytes(subprocess.run(encrypt, input=key.encode(), capture_output=True).stdout)
    old_key = gateway.file("/var/lib/kluster/keys/issuer.key").content_string.strip()

    output = playbook(*ROLE, "-vvv", "--diff", unlock, f"--extra-vars=@{vault}")
    assert gateway.file("/var/lib/kluster/keys/issuer.key").content_string == key
    logs = gateway.check_output("journalctl --no-pager")
    for secret in (key, old_key, "PRIVATE KEY"):
        assert secret not in output + logs
    assert alice.kluster("whoami")["user"] == "alice"


def test_the_gateway_comes_back_after_a_reboot(gateway, alice, bob, clusters, scratch):
    started = "systemctl show --value --property=InvocationID kluster-gateway"
    before = gateway.check_output(started)
    subprocess.run([HOSTS, "reboot", scratch / "hosts", "gateway"], check=True)
    assert gateway.check_output(started) not in ("", before)
    gateway.check_output("kluster gateway status --wait --config /etc/kluster/gateway.yml")
    assert alice.worker(clusters["alice"]) == (2001, "compute")
    assert bob.worker() == (2002, "compute")


def test_the_sites_own_certificate_is_served_and_its_key_never_shown(playbook, alice, tmp_path):
    def make(name, *options):
        new = ["openssl", "req", "-x509", "-noenc", "-newkey", "rsa:2048", "-subj", f"/CN={name}"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run([*new, *files, *options], cwd=tmp_path, check=True, capture_output=True)

    make("authority", "-addext", "keyUsage=keyCertSign")
    signed = ["-CA", "authority.crt", "-CAkey", "authority.key"]
    make("gateway", *signed, "-addext", "subjectAltName=DNS:gateway")

    def using(key):
        files = {"kluster_gateway_tls_cert": "gateway.crt", "kluster_gateway_tls_key": key}
        values = {name: (tmp_path / file).read_text() for name, file in files.items()}
        (tmp_path / "tls.json").write_text(json.dumps(values))
        return f"--extra-vars=@{tmp_path}/tls.json"

    assert "must be the PEM key of" in playbook(*ROLE, using("authority.key"), fails=True)
    assert alice.kluster("whoami")["user"] == "alice"

    output = playbook("playbooks/site.yml", "-vvv", "--diff", using("gateway.key"))
    assert "got 5050" in output
    assert (tmp_path / "gateway.key").read_text().splitlines()[5] not in output
    shown = alice.run("openssl", "s_client", "-connect", "gateway:8000")
    assert "issuer=CN = authority" in shown.stdout.replace("CN=", "CN = ")
    assert alice.kluster("whoami")["user"] == "alice"
