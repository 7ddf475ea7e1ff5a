"""Jobs of several nodes on real Slurm. The test bed's nodes are daemons on one machine."""

import os
import signal
import time

import pytest

from kluster_runtime import KlusterError, LimitError

from ..harness import eventually, group_of, run
from .conftest import own_site, queue

WIDE = {"nodes": 2, "memory": "512MiB", "nanny": False}


def whereabouts(dask_worker):
    return dask_worker.name, os.environ["SLURMD_NODENAME"], os.environ["DASK_TEMPORARY_DIRECTORY"]


def told(cluster):
    return "\n".join(event["text"] for event in cluster.describe()["events"])


def test_a_job_has_workers_on_each_node_and_comes_and_goes_whole(site):
    keys = WIDE | {"processes": 2, "maximum": 7, "idle_timeout": "2s", "setup": "module load gcc"}
    with site.cluster(groups={"default": keys}) as cluster:
        client = cluster.get_client()
        held = client.submit(os.getenv, "LOADED")
        assert held.result() == "gcc"
        client.wait_for_workers(4)
        names, nodes, folders = zip(*sorted(client.run(whereabouts).values()), strict=True)
        assert names == tuple(f"default.1.0.{n}" for n in range(4))
        assert nodes == ("node1", "node1", "node2", "node2")
        assert folders[0] == folders[1] != folders[2] == folders[3]
        job = client.submit(os.getenv, "SLURM_JOB_ID").result()
        assert queue("%D %C %m", "-j", job) == ["2 4 1G"]
        assert eventually(lambda: group_of(cluster)["running"] == 4)
        del held
        eventually(lambda: len(queue()) == 1)
        assert queue("%T", "-t", "all", "-j", job) == ["COMPLETED"]
        assert not any(map(os.path.exists, folders))
        assert told(cluster) == ""


def test_a_directive_for_nodes_uses_them_in_a_queue_that_takes_only_wide_jobs(slurm, tmp_path):
    with (
        own_site(tmp_path, allow={"directives": ["nodes"]}) as site,
        site.cluster(queue="wide", directives=["-N 2"], memory="512MiB", minimum=1) as cluster,
    ):
        client = cluster.get_client()
        client.wait_for_workers(2)
        assert {it[1] for it in client.run(whereabouts).values()} == {"node1", "node2"}


def test_limits_and_usage_count_every_node(slurm, tmp_path):
    with own_site(tmp_path, limits={"per_user": {"cores": 6}}) as site:
        with pytest.raises(LimitError, match="limit of 6 cores"):
            site.cluster(**WIDE, cores=3)
        with site.cluster(**WIDE, cores=2, minimum=4) as cluster:
            cluster.wait_for_workers(2)
            eventually(lambda: "limit on your cores" in group_of(cluster)["reason"])
            assert sorted(queue("%C")) == ["1", "4"]
            job = cluster.get_client().submit(os.getenv, "SLURM_JOB_ID").result()
        minutes, seconds = queue("%M", "-t", "all", "-j", job)[0].split(":")
        held = group_of(cluster)["usage"]["core_hours"]["held"] * 3600
        assert held == pytest.approx(4 * (60 * int(minutes) + int(seconds)), abs=4)


def test_a_job_that_loses_a_node_is_replaced_and_the_user_is_told(site):
    with site.cluster(**WIDE, minimum=2, maximum=2, death_timeout="8s") as cluster:
        client = cluster.get_client()
        client.wait_for_workers(2)
        pids = client.run(os.getpid)
        results = client.map(lambda n: time.sleep(0.5) or n, range(40))
        os.kill(pids.popitem()[1], signal.SIGKILL)
        only_copy = client.scatter("kept", workers=list(pids))
        assert client.gather(results) == list(range(40))
        eventually(lambda: "has lost a node" in told(cluster))

        def names():
            return sorted(it["name"] for it in cluster.scheduler_info["workers"].values())

        eventually(lambda: names() == ["default.2.0.0", "default.2.0.1"])
        eventually(lambda: sorted(queue("%D")) == ["1", "2"])
        assert only_copy.result() == "kept"


def test_a_scheduler_can_ask_for_the_nodes_that_its_queue_demands(slurm, tmp_path):
    with own_site(tmp_path, allow={"directives": ["nodes"]}) as site:
        with pytest.raises(KlusterError, match=r"scheduler: \{backend: local\}"):
            site.cluster(scheduler={"queue": "wide"})
        with site.cluster(scheduler={"queue": "wide", "directives": ["-N2"]}, ahead=False):
            assert queue("%D") == ["2"]


@pytest.mark.slow
def test_a_node_that_slurm_takes_down_costs_its_job_and_no_result(site):
    with site.cluster(**WIDE, minimum=2, maximum=2) as cluster:
        client = cluster.get_client()
        client.wait_for_workers(2)
        scheduler = next(it.split()[1] for it in queue("%D %N") if it.startswith("1 "))
        other = ({"node1", "node2"} - {scheduler}).pop()
        results = client.map(lambda n: time.sleep(0.5) or n, range(20))
        try:
            run("scontrol", "update", f"nodename={other}", "state=down", "reason=test")
            eventually(lambda: "its node failed" in told(cluster))
        finally:  # It may have come back by itself.
            run("scontrol", "update", f"nodename={other}", "state=resume", check=False)
        assert client.gather(results) == list(range(20))


@pytest.mark.slow
def test_a_node_that_never_starts_ends_the_wait_with_its_cause(site):
    setup = '[ $SLURM_NODEID = 0 ] || { echo "no disk here" >&2; exit 1; }'
    with site.cluster(**WIDE, maximum=2, setup=setup, death_timeout="5s") as cluster:
        endless = cluster.get_client().submit(time.sleep, 3600)
        with pytest.raises(KlusterError, match=r"(?s)on all its nodes.*no disk here"):
            endless.result(200)
