"""An error in Kluster's code inside a scheduler is told once, and the cluster goes on computing."""

import importlib
import os
import re
import time

import dask.array
import distributed
import pytest

from kluster_runtime import NoWorkerGroup, on

from ..harness import Site, eventually, fetch, group_of


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site"), timers={"no_worker_group": "1s"}) as running:
        yield running


def break_all(client, *paths):
    """Make each `module:name` or `module:Class.name` of the scheduler's agent raise."""

    def in_scheduler():
        def broken(*args, **kwargs):
            raise ZeroDivisionError("injected")

        for path in paths:
            module, *owners, name = path.replace(":", ".").split(".")
            owner = importlib.import_module(f"kluster_agent.scheduler.{module}")
            setattr(getattr(owner, *owners) if owners else owner, name, broken)

    client.run_on_scheduler(in_scheduler)


def failures(cluster):
    return [it["text"] for it in cluster.describe()["events"] if "Kluster failed" in it["text"]]


PLACEMENT = ["narrow", "is_rerun", "is_held", "fill_soon", "_fill", "_has_room", "grant"]
# Hooks are bound as the scheduler starts, so they are broken through what they call.
PARTS = {
    "report": ["demand:DemandTracker.report"],
    "demand's hooks": ["demand:needs_of", "demand:job_of"],
    "refusals": ["link:refuse", "link:refuse_stranded"],
    "orders": ["drain:Drains.follow", "drain:Drains.report", "placement:Placement.grant"],
    "placement": [f"placement:Placement.{name}" for name in PLACEMENT],
    "placement's hooks": ["placement:needs_of"],
    "deaths": ["deaths:WorkerDeaths.explain", "deaths:WorkerDeaths.take_over"],
    "shuffles": ["shuffles:Shuffles.outlasting", "shuffles:_best_of"],
    "folders": ["folders:FolderFollower._follow"],
    "clients": ["main:_refusal", "main:ImportFrom"],
}


def compute_with_broken(site, paths):
    with site.cluster(maximum=1, nanny=True) as cluster:
        break_all(cluster.get_client(), *paths)
        client = cluster.get_client()
        assert client.gather(client.map(on("default")(abs), range(-6, 0))) == [6, 5, 4, 3, 2, 1]
        client.run(os._exit, 1, wait=True, on_error="ignore")
        ones = dask.array.ones((4, 4), chunks=(1, 4)).rechunk((4, 1), method="p2p")
        assert client.compute(ones.sum()).result() == 16
        told = eventually(lambda: failures(cluster))
        assert all("ZeroDivisionError('injected')" in it for it in told)
        logs = "".join(it.read_text() for it in site.folder_of(cluster).rglob("*.log"))
        logged = re.findall("Kluster failed .*", logs)
        assert len(set(logged)) == len(logged) >= len(told)


def test_with_every_part_failing_the_cluster_starts_a_worker_and_computes(site):
    compute_with_broken(site, [path for paths in PARTS.values() for path in paths])


@pytest.mark.slow
@pytest.mark.parametrize("part", PARTS)
def test_with_one_part_failing_the_cluster_starts_a_worker_and_computes(site, part):
    compute_with_broken(site, PARTS[part])


@pytest.mark.parametrize("broken", [["report"], ["report", "estimate"]], ids="+".join)
def test_a_working_cluster_whose_reports_fail_does_not_end_as_idle(site, broken):
    with site.cluster(idle_timeout="2s") as cluster:
        client = cluster.get_client()
        long = client.submit(time.sleep, 4)
        break_all(client, *(f"demand:DemandTracker.{name}" for name in broken))
        assert long.result() is None
        assert len(failures(cluster)) == len(broken)
        del long
        eventually(lambda: "idle for" in cluster.describe()["reason"])


def test_an_estimate_starts_the_group_that_tasks_need(site):
    with site.cluster(groups={"a": {}, "b": {"idle_timeout": "1s"}}) as cluster:
        break_all(client := cluster.get_client(), *PARTS["report"])
        assert client.submit(on("b")(abs), -1).result() == 1
        assert group_of(cluster, "a")["running"] == 0
        eventually(lambda: group_of(cluster, "b")["running"] == 0)


def test_tasks_that_wait_for_room_are_freed_when_placement_fails(site):
    with site.cluster(minimum=1, maximum=1) as cluster:
        client = cluster.get_client()
        naps = client.map(on("default")(time.sleep), [0.2] * 10, pure=False)
        distributed.wait(naps, return_when="FIRST_COMPLETED")
        break_all(client, "placement:Placement._fill")
        assert client.gather(naps) == [None] * 10
        eventually(lambda: "leaves that to Dask" in str(failures(cluster)))


def test_a_task_that_kills_its_workers_still_fails_when_deaths_cannot_be_judged(site):
    once = {"env": {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}}
    with site.cluster(scheduler=once, nanny=True, maximum=1) as cluster:
        break_all(client := cluster.get_client(), "deaths:WorkerDeaths._settle")
        with pytest.raises(distributed.KilledWorker):
            client.submit(os._exit, 1).result()
        eventually(lambda: "blamed for both" in str(failures(cluster)))


def test_an_error_in_moving_a_task_for_memory_leaves_it_its_own_error(site):
    with site.cluster() as cluster:
        break_all(client := cluster.get_client(), "memory:MemoryRetries._try_more")
        with pytest.raises(MemoryError) as error:
            client.submit(bytearray, 2**50).result()
        assert type(error.value) is MemoryError
        eventually(lambda: "failed to move tasks" in str(failures(cluster)))


def test_a_report_that_is_not_json_gives_way_to_an_estimate(site):
    def spoil(dask_scheduler):
        dask_scheduler.plugins["kluster-use"]._use["default"] = {"threads": object()}

    with site.cluster() as cluster:
        (client := cluster.get_client()).run_on_scheduler(spoil)
        assert client.submit(abs, -1).result() == 1
        assert "not JSON serializable" in str(failures(cluster))


def test_the_schedulers_pages_show_why_a_task_was_refused(site):
    with site.cluster() as cluster:
        refused = cluster.get_client().submit(abs, -1, key="odd", resources={"TPU": 1})
        with pytest.raises(NoWorkerGroup):
            refused.result()
        owner = {"Authorization": f"Bearer {site.token()}"}
        for page in ("info/main/exceptions.html", "info/task/odd.html"):
            status, text, _ = fetch(f"{site.url}/clusters/{cluster.id}/{page}", headers=owner)
            assert (status, "NoWorkerGroup(" in text) == (200, True)
