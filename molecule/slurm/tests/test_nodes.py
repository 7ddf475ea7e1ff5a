"""Workers on two hosts, which must reach each other: in a wide job, and inside the user's own."""

import inspect
import json
import shlex

import pytest


@pytest.fixture(scope="module", autouse=True)
def _second_node(login_node):
    login_node.check_output("systemctl start slurmd")
    yield
    login_node.check_output("systemctl stop slurmd")


def _across_hosts(keys):
    import os
    import socket
    import sys

    from kluster_runtime import Cluster

    with Cluster(**keys) as cluster, cluster.get_client() as client:
        client.wait_for_workers(2, 120)
        first, second = client.nthreads()
        here = client.submit(lambda: [socket.gethostname()], workers=[first])
        both = client.submit(lambda it: [*it, socket.gethostname()], here, workers=[second])
        uid, python = client.submit(lambda: (os.getuid(), sys.executable)).result()
        return sorted(both.result()), uid, python


def test_a_wide_job_through_sudo_and_an_allocation_each_span_both_hosts(alice):
    hosts, uid, python = alice.call(_across_hosts, {"queue": "wide", "nodes": 2, "minimum": 2})
    assert (hosts, uid) == (["compute", "controller"], 2001)

    call = "import json; print(json.dumps(_across_hosts({'backend': 'allocation'})))"
    program = shlex.join([python, "-c", f"{inspect.getsource(_across_hosts)}\n{call}"])
    size = "--partition=wide", "--nodes=2", "--mem=1G"
    # Under salloc the client and the head are on a third host, and under sbatch on the first node.
    assert json.loads(alice.output("salloc", "--quiet", *size, "sh", "-c", program))[0] == hosts
    alice.output("sbatch", "--wait", *size, "--output=inside", f"--wrap={program}")
    assert json.loads(alice.output("tail", "-n1", "inside"))[0] == hosts
