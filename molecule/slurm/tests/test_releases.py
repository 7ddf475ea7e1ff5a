"""Releases and environments come and go beside one another, while clusters run."""

import pytest

from tests.harness import eventually

SITE = "playbooks/site.yml"
OLDER = {"kluster_runtime_dask_version": "2025.12.0"}
AT_ONCE = {"kluster_environment_grace_days": 0}


@pytest.fixture
def standing(gateway, login_node):
    """What each host has in use."""
    links = "readlink -f /opt/kluster/venv /shared/kluster/cpu; cat /etc/lmod/modules/kluster/cpu"
    return lambda: [it.check_output(links) for it in (gateway, login_node)]


def builds(gateway):
    return gateway.check_output("find /shared/kluster/.builds/cpu/* -maxdepth 0 -type d").split()


def test_a_release_whose_workers_crash_is_put_back(
    playbook, gateway, standing, alice, clusters, release_with
):
    before = standing()
    release_with("agent/worker/main.py", "raise RuntimeError('broken on purpose')")
    output = playbook(SITE, fails=True)
    assert "the old release is restored with its config and store, and serves again" in output
    assert "broken on purpose" in output
    assert standing() == before
    assert alice.worker() == alice.worker(clusters["alice"]) == (2001, "compute")


def test_a_long_queue_puts_nothing_back_and_a_rollback_does(
    playbook, gateway, standing, alice, release_with
):
    before, version = standing(), gateway.check_output("kluster --version")
    release_with("errors.py", "# Another release.")
    gateway.check_output("scontrol update PartitionName=cpu State=DOWN")
    try:
        output = playbook(SITE, fails=True, kluster_gateway_verify_timeout="5s")
    finally:
        gateway.check_output("scontrol update PartitionName=cpu State=UP")
    assert "no result within" in output
    assert gateway.check_output("kluster --version") != version

    playbook("playbooks/rollback.yml", "--check")
    playbook("playbooks/rollback.yml")
    assert (standing(), gateway.check_output("kluster --version")) == (before, version)
    assert "no earlier release" in playbook("playbooks/rollback.yml", fails=True)
    assert alice.worker() == (2001, "compute")


def test_a_running_cluster_keeps_its_dask_when_the_site_changes(
    playbook, gateway, standing, alice, clusters
):
    before, old = standing(), gateway.check_output("readlink -f /shared/kluster/cpu")
    digest = f"find {old} -type f -printf '%p %T@\\n' | sha1sum"
    files = gateway.check_output(digest)
    assert "got 5050" in playbook(SITE, **OLDER, **AT_ONCE)
    assert gateway.check_output(digest) == files
    assert alice.shell("module load kluster; dask --version").endswith("2025.12.0")

    def running():
        return alice.kluster("show", clusters["alice"])["groups"]["default"]["running"]

    for count in (2, 1):
        alice.kluster("scale", clusters["alice"], str(count))
        eventually(lambda n=count: running() == n, 90)

    playbook("playbooks/rollback.yml")
    assert standing() == before
    assert alice.worker(clusters["alice"]) == (2001, "compute")


def test_a_build_is_pruned_once_nothing_uses_it(playbook, gateway, alice, clusters):
    lean = {"kluster_environment_packages": []}
    only = SITE, "--tags=kluster_environment,kluster_gateway"
    playbook(*only, **lean)
    cluster = alice.kluster("create")["id"]
    used = gateway.check_output("readlink -f /shared/kluster/cpu")
    playbook(*only, **AT_ONCE)
    usual = gateway.check_output("readlink -f /shared/kluster/cpu")
    assert sorted(builds(gateway)) == sorted([used, usual])

    alice.kluster("delete", cluster)
    playbook(*only)
    assert used in builds(gateway), "notebooks have a week to end"
    playbook(*only, **AT_ONCE)
    assert builds(gateway) == [usual]
