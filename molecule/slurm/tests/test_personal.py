"""A user installs Kluster alone, and changes login node."""

import json
import time

import pytest

PROGRAMS = "/home/alice/venv/bin"
ENV = ["env", "DASK_KLUSTER__GATEWAY=personal"]
CREATOR = """
import os, socket, time
from kluster_runtime import Cluster
cluster = Cluster(backend="slurm", name="overnight", lease="5s", maximum=3, nanny=False)
client = cluster.get_client()
parts = client.map(lambda n: time.sleep(4) or (n, os.getuid(), socket.gethostname()), range(15))
client.publish_dataset(answer=client.submit(list, parts))
if {detach}:
    cluster.detach()
os.kill(os.getpid(), 9)
"""
READER = """
import json
from kluster_runtime import Cluster
with Cluster.from_name("overnight") as cluster:
    print(json.dumps(cluster.get_client().datasets["answer"].result()))
"""


@pytest.fixture(scope="module")
def elsewhere(user, alice, host_named):
    """Alice on a second host, with her own installation in her shared home."""
    alice.output("python3", "-m", "venv", "/home/alice/venv")
    wheels = "--no-index", "--find-links", "/shared/wheelhouse"
    alice.output(f"{PROGRAMS}/pip", "install", *wheels, "/opt/kluster/source.tar")
    return user("alice", host_named("controller"))


def heads_and_workers(gateway):
    names = gateway.check_output("squeue --noheader --array --user=alice --format=%j").split()
    return sorted(name.split("-")[1].partition(".")[0] for name in names)


def until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def test_a_detached_cluster_is_found_from_another_host(gateway, alice, elsewhere):
    before = heads_and_workers(gateway)
    assert alice.run(*ENV, f"{PROGRAMS}/python", "-c", CREATOR.format(detach=True)).rc != 0
    assert gateway.run("pgrep --uid alice --full kluster").stdout == ""

    def kluster(*args):
        return json.loads(elsewhere.output(*ENV, f"{PROGRAMS}/kluster", *args, "--json"))

    until(lambda: kluster("list")[0]["groups"]["default"]["running"] == 3, 60)
    answer = json.loads(elsewhere.output(*ENV, f"{PROGRAMS}/python", "-c", READER))
    assert answer == [[n, 2001, "compute"] for n in range(15)]
    assert kluster("delete", "overnight")["status"] == "STOPPED"
    assert heads_and_workers(gateway) == before


def test_a_killed_creator_that_did_not_detach_ends_its_cluster(gateway, alice, elsewhere):
    before = heads_and_workers(gateway)
    alice.run(*ENV, f"{PROGRAMS}/python", "-c", CREATOR.format(detach=False))
    assert "head" in heads_and_workers(gateway)
    until(lambda: heads_and_workers(gateway) == before, 5 + 15)


def test_the_doctor_finds_that_the_site_works(alice, elsewhere):
    spec = alice.output(*ENV, f"{PROGRAMS}/kluster", "doctor")
    assert spec.split() == ["backend:", "slurm", "head:", "job"]
