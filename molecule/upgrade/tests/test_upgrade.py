"""Upgrades, backups and restores of one site, in order, while a computation runs undisturbed."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import eventually

STATE, CONFIG = "/var/lib/kluster", "/etc/prometheus/prometheus.yml"
PATIENCE = 90
# The earlier release refuses the second key.
NEW = {"kluster_gateway_config": {"retention": {"logs": "4s"}, "backends": {}}}
BROKEN = """
MIGRATIONS.append("ALTER TABLE clusters RENAME TO mislaid")
FORMAT += 1
"""


@pytest.fixture(scope="module")
def prometheus(host_named):
    return host_named("controller")


@pytest.fixture(scope="module")
def kluster(gateway):
    def run(user, *args):
        command = shlex.join(["kluster", *args, "--json"])
        return json.loads(gateway.check_output("runuser --login %s --command %s", user, command))

    return run


class Load:
    def __init__(self, gateway, process, output):
        self.gateway, self.process, self.output = gateway, process, output
        self.advances()
        self.before = self.standing()

    def advances(self):
        def further():
            assert self.process.poll() is None, self.output.read_text()
            return self.output.read_text().split()[-1:] not in ([], last)

        last = self.output.read_text().split()[-1:]
        eventually(further, PATIENCE)

    def standing(self):
        proxy = self.gateway.check_output("systemctl show --value -p MainPID kluster-proxy")
        return proxy, self.gateway.check_output("squeue --noheader --user=alice --format=%i")

    def is_unharmed(self):
        self.advances()
        return self.standing() == self.before


@pytest.fixture(scope="module")
def load(gateway, scratch):
    shutil.copy(Path(__file__).with_name("load.py"), scratch / "hosts/shared")
    as_alice = "runuser --login alice -c '/opt/kluster/venv/bin/python /shared/load.py'"
    command = ["ssh", "-n", "-F", scratch / "hosts/ssh_config", "gateway", as_alice]
    with (output := scratch / "load.txt").open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file)
    yield Load(gateway, process, output)
    process.terminate()


def installed(gateway):
    files = "/opt/kluster/venv/release /etc/kluster/gateway.yml /usr/local/libexec/kluster-launcher"
    return gateway.check_output(f"sha1sum {files} && stat --format='%U %G %a' {files}")


def leftovers(gateway):
    return gateway.check_output(f"find /etc/kluster {STATE} -maxdepth 1 -name '*upgrade*'")


def ask_prometheus(host, route):
    program = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
    url = f"http://127.0.0.1:9090/api/v1/{route}"
    return json.loads(host.check_output("python3 -c %s %s", program, url))["data"]


def test_a_release_that_spoils_the_store_and_does_not_come_up_is_undone(
    playbook, gateway, kluster, load, release_with
):
    release_with("control/storage/store.py", BROKEN)
    before = installed(gateway)

    output = playbook("playbooks/site.yml", fails=True, **NEW)
    assert "the old release is restored with its config and store, and serves again" in output
    assert "Point users at the gateway" not in output
    assert "no such table: clusters" in gateway.check_output("journalctl -u kluster-gateway")
    assert (installed(gateway), leftovers(gateway)) == (before, "")
    assert kluster("alice", "show", "load")["status"] == "RUNNING"
    assert kluster("bob", "create", "--name=early")["status"] == "RUNNING"
    assert load.is_unharmed()


def test_a_rollback_to_the_earlier_release_keeps_the_clusters_of_both(
    playbook, gateway, kluster, load
):
    before = installed(gateway)
    playbook("playbooks/site.yml", "--skip-tags=verify", **NEW)
    assert installed(gateway) != before
    kluster("bob", "create", "--name=between")
    playbook("playbooks/rollback.yml")
    assert (installed(gateway), gateway.check_output("kluster --version")) == (before, "0.1.0")
    assert kluster("bob", "show", "between")["status"] == "RUNNING"
    assert kluster("bob", "delete", "between")["status"] == "STOPPED"
    assert load.is_unharmed()


def test_an_upgrade_keeps_clusters_and_clients(playbook, gateway, host_named, kluster, load):
    assert "got 5050" in playbook("playbooks/site.yml", **NEW)
    assert leftovers(gateway) == ""
    assert load.is_unharmed()
    assert {it["user"] for it in kluster("alice", "usage")} == {"alice"}

    # The earlier release's agent takes the new gateway's orders.
    jobs = "squeue --noheader --user=bob"
    for count in (1, 0):
        kluster("bob", "scale", "early", str(count))
        eventually(lambda n=count: len(gateway.check_output(jobs).splitlines()) == 1 + n, PATIENCE)
        eventually(
            lambda n=count: kluster("bob", "show", "early")["groups"]["default"]["running"] == n,
            PATIENCE,
        )
        # Its new worker runs in the environment that the earlier release built.
        programs = host_named("compute").check_output("ps --no-headers --user=bob --format=cmd")
        assert "/.builds/" not in programs


def test_another_run_changes_nothing(playbook):
    for options in (["--check"], ["--skip-tags=verify"], ["--tags=kluster_monitoring"]):
        output = playbook("playbooks/site.yml", *options, **NEW)
        assert set(re.findall(r"changed=\d+", output)) == {"changed=0"}


def test_prometheus_scrapes_it_over_tls_and_has_the_rules(prometheus):
    workers = eventually(
        lambda: ask_prometheus(prometheus, "query?query=kluster_workers")["result"], PATIENCE
    )
    assert {it["metric"]["instance"] for it in workers} == {"gateway:8000"}
    assert [it["name"] for it in ask_prometheus(prometheus, "rules")["groups"]] == ["kluster"]
    assert prometheus.run("runuser -u alice cat /etc/prometheus/kluster/metrics.key").failed


def test_a_folder_that_root_cannot_read_is_pruned_by_its_owner(gateway, kluster):
    folder = f"/home/bob/.local/state/kluster/clusters/{kluster('bob', 'show', 'early')['id']}"
    assert gateway.run("runuser -u bob -- test -d %s", folder).succeeded
    kluster("bob", "delete", "early")
    eventually(lambda: gateway.run("runuser -u bob -- test -d %s", folder).failed, PATIENCE)


def test_a_backup_of_the_live_gateway_brings_back_a_lost_state_folder(
    playbook, gateway, kluster, load, tmp_path
):
    key = gateway.file(f"{STATE}/keys/issuer.key").content_string
    output = playbook("playbooks/backup.yml", "-vvv", kluster_gateway_backup_dir=str(tmp_path))
    (backup,) = tmp_path.glob("gateway/*.tar.gz")
    assert (backup.stat().st_mode & 0o777, backup.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert "H4sI" not in output  # As gzip starts, in Base64.

    kluster("bob", "create", "--name=late")
    playbook("playbooks/restore.yml", kluster_gateway_restore_file=str(backup))
    assert kluster("bob", "show", "late")["status"] == "RUNNING"

    gateway.check_output(f"rm -r {STATE}")
    playbook("playbooks/restore.yml", kluster_gateway_restore_file=str(backup))
    assert gateway.file(f"{STATE}/keys/issuer.key").content_string == key
    assert (
        gateway.check_output(f"find {STATE} /tmp ! -user kluster -path '{STATE}*' -o -name '*.gz'")
        == ""
    )
    assert kluster("alice", "show", "load")["status"] == "RUNNING"
    eventually(lambda: gateway.check_output("squeue --noheader --user=bob") == "", PATIENCE)
    assert kluster("bob", "create")["status"] == "RUNNING"
    assert load.is_unharmed()


def test_the_computation_ends_whole(gateway, load):
    gateway.check_output("touch /home/alice/enough")
    assert load.process.wait(60) == 0, load.output.read_text()
    assert load.output.read_text().split()[-1] == "whole"


def test_uninstall_leaves_prometheus_as_it_was(playbook, prometheus):
    playbook("playbooks/uninstall.yml")
    assert prometheus.file(CONFIG).content == Path(CONFIG).read_bytes()
    assert prometheus.check_output("ls -A /etc/prometheus") == "prometheus.yml"
    assert ask_prometheus(prometheus, "rules")["groups"] == []
