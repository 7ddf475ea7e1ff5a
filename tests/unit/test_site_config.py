import pytest

from ..harness import kluster

FOUR_KEYS = "listen: 127.0.0.1:8000\nstate_dir: state\nbackend: local\nrun_as: self\n"
ISSUER = "auth:\n  issuers:\n  - {issuer: x, audience: null, public_key_file: site.yml}\n"


def check(tmp_path, text, *flags):
    (tmp_path / "site.yml").write_text(text)
    return kluster("gateway", "check", "--config", tmp_path / "site.yml", *flags, check=False)


def test_four_keys_are_enough_and_checking_writes_nothing(tmp_path):
    assert check(tmp_path, FOUR_KEYS, "--backend").returncode == 0
    assert [path.name for path in tmp_path.iterdir()] == ["site.yml"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FOUR_KEYS.replace("127.0.0.1", "0.0.0.0"), "add tls"),
        (FOUR_KEYS.replace(":8000", ":80000"), "listen: '127.0.0.1:80000' has no such port"),
        (FOUR_KEYS.replace("local", "slrum"), "did you mean slurm"),
        (FOUR_KEYS.replace("state_dir: state\n", ""), "state_dir: is missing"),
        (FOUR_KEYS.replace(": state", ": site.yml/state"), "state_dir: cannot write"),
        (FOUR_KEYS + "auth:\n  barred: mallory, eve", "write several as [a, b]"),
        (FOUR_KEYS + "profiles:\n  gpu:\n    user_groups:", "could mean all or none"),
        (FOUR_KEYS + "limts: {}", "did you mean limits"),
        (FOUR_KEYS + "limits: {per_user: {memory: 256}}", "limits.per_user.memory: '256'"),
        (FOUR_KEYS + "defaults: {environment: cpu}", "offers no 'cpu'"),
        (FOUR_KEYS + "tls: {cert_file: a, key_file: b}", "tls: cannot load"),
        (FOUR_KEYS + ISSUER, "trust_all_users: true"),
        (FOUR_KEYS + ISSUER + "trust_all_users: true", "no PEM public key"),
    ],
)
def test_a_bad_config_names_the_fix(tmp_path, text, message):
    done = check(tmp_path, text)
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "value", ["account: 83", "walltime: 43200", "env: {PY: 3.1}", "env: {M: 18}"]
)
def test_what_ansible_has_converted_is_refused(tmp_path, value):
    done = check(tmp_path, FOUR_KEYS + f"defaults: {{group: {{{value}}}}}", "--converted")
    assert done.returncode == 1
    assert "quote" in done.stderr
