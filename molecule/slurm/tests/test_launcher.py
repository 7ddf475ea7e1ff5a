"""What the sudo rule and its launcher allow."""

import json

import pytest

LAUNCHER = "/usr/local/libexec/kluster-launcher"
REFUSED = [
    ("root", "root or a system account"),
    ("robot", "root or a system account"),
    ("outsider", "not in the group physics"),
]


def launch(gateway, how, *argv):
    arguments = {"argv": argv, "env": {}, "cwd": "/", "timeout": 10}
    request = json.dumps({"verb": "run", "arguments": arguments})
    return gateway.run(f"echo %s | {how} {LAUNCHER}", request)


def by_the_service(name):
    return f"runuser -u kluster -- sudo --non-interactive --user={name}"


def test_it_runs_only_slurms_commands_for_a_member(gateway):
    reply = launch(gateway, by_the_service("alice"), "squeue", "--version")
    assert json.loads(reply.stdout)["out"].startswith("slurm")
    assert "the launcher runs only" in launch(gateway, by_the_service("alice"), "id").stderr


@pytest.mark.parametrize(("name", "reason"), REFUSED)
def test_it_refuses_other_accounts(gateway, name, reason):
    through_sudo = launch(gateway, by_the_service(name), "squeue")
    assert (through_sudo.failed, through_sudo.stdout) == (True, "")
    assert reason in launch(gateway, f"runuser -u {name} --", "squeue").stderr


@pytest.mark.parametrize(("name", "reason"), REFUSED)
def test_those_accounts_are_told_why_they_get_no_cluster(user, name, reason):
    done = user(name).run("kluster", "create")
    assert done.failed
    assert reason in done.stderr


def test_the_rule_covers_nothing_else(gateway, bob):
    assert gateway.run(f"{by_the_service('alice')} id").stderr.startswith("sudo: ")
    assert gateway.run(f"{by_the_service('alice')} {LAUNCHER} -h").stderr.startswith("sudo: ")
    assert bob.run("sudo", "-n", "--user=alice", LAUNCHER).stderr.startswith("sudo: ")
