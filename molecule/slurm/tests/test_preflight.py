"""A site that is not ready is told what to do."""

import os
import subprocess

import pytest


@pytest.fixture
def without_sbatch(gateway):
    gateway.check_output("mv /usr/bin/sbatch /usr/bin/sbatch.away")
    yield
    gateway.check_output("mv /usr/bin/sbatch.away /usr/bin/sbatch")


@pytest.fixture
def closed_port():
    """Only the compute node's own network is changed."""
    space = f"kluster{os.environ.get('KLUSTER_TEST_HOSTS', '')}-compute"
    ip_rule = ["ip", "-netns", space, "rule"]
    rule = ["ipproto", "tcp", "dport", "8000", "prohibit"]
    subprocess.run([*ip_rule, "add", *rule], check=True)
    yield
    subprocess.run([*ip_rule, "delete", *rule], check=True)


def test_no_sbatch(playbook, without_sbatch):
    output = playbook("playbooks/site.yml", fails=True)
    assert "gateway has no sbatch. Install Slurm" in output
    assert "kluster_slurm_bin_dir" in output


@pytest.mark.parametrize("variable", ["kluster_gateway_port", "kluster_gateway_inner_port"])
def test_a_port_in_use(playbook, gateway, alice, variable):
    files = "cat /etc/kluster/gateway.yml /etc/systemd/system/kluster-*"
    before = gateway.check_output(files)
    output = playbook("playbooks/site.yml", "--tags=kluster_gateway", fails=True, **{variable: 22})
    assert "22 is taken by another program" in output
    assert variable in output
    assert gateway.check_output(files) == before
    assert alice.kluster("whoami")["user"] == "alice"


def test_a_compute_node_that_cannot_reach_the_gateway(playbook, closed_port):
    output = playbook("playbooks/verify.yml", fails=True)
    assert "compute cannot reach the gateway at https://gateway:8000" in output
    assert "open that port to compute nodes" in output


def test_an_environment_that_compute_nodes_cannot_see(playbook):
    spec = {"environment": {"python": "/opt/kluster/venv/bin/python"}}
    output = playbook("playbooks/verify.yml", fails=True, kluster_gateway_verify_spec=spec)
    assert "compute cannot see /opt/kluster/venv/bin/python" in output
    assert "put the environment on a shared path" in output
