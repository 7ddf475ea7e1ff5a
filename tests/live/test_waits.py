"""Every wait ends, in a result or in an error that names its cause."""

import time

import dask.dataframe as dd
import distributed
import pandas as pd
import pytest

from kluster_runtime import ClusterFailed, NoWorkerGroup, on

from ..harness import Site, eventually, group_of

LEAN = {"nanny": False, "maximum": 1}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site"), timers={"no_worker_group": "1s"}) as it:
        yield it


def shuffled(partitions=4, slowly=0):
    frame = dd.from_pandas(pd.DataFrame({"k": range(100)}), npartitions=partitions)
    if slowly:
        frame = frame.map_partitions(lambda part: (time.sleep(slowly), part)[1], meta=frame._meta)
    return frame.shuffle("k", shuffle_method="p2p")


def group_here(part):
    return pd.Series([distributed.get_worker().name.partition(".")[0]] * len(part), dtype=object)


def test_a_task_for_a_worker_that_has_gone_fails_and_starts_no_job(site):
    groups = {"default": {"nanny": False, "idle_timeout": "1m"}}
    with site.cluster(groups=groups) as cluster, cluster.get_client() as client:
        name, address = client.submit(
            lambda: (distributed.get_worker().name, distributed.get_worker().address)
        ).result()
        assert client.submit(abs, -1, workers=[name]).result() == 1
        eventually(lambda: group_of(cluster)["reason"] == "no tasks")
        time.sleep(1.5)  # Tasks that have just run still count as demand.
        assert client.retire_workers([address])
        eventually(lambda: group_of(cluster)["running"] + group_of(cluster)["pending"] == 0, 15)
        jobs = set(cluster.get_logs())
        for gone in (address, name):
            with pytest.raises(NoWorkerGroup, match=r"may run only on .* allow_other_workers"):
                client.gather(client.map(abs, range(4), workers=[gone], pure=False))
        assert (set(cluster.get_logs()), group_of(cluster)["pending"]) == (jobs, 0)
        assert client.submit(abs, -5, workers=[address], allow_other_workers=True).result(60) == 5


@pytest.mark.slow
def test_a_task_keeps_the_worker_that_it_names_while_it_waits_for_another(site):
    groups = {"a": LEAN | {"idle_timeout": "2s"}, "b": LEAN}
    with site.cluster(groups=groups) as cluster, cluster.get_client() as client:
        address = client.submit(on("a")(lambda: distributed.get_worker().address)).result()
        slow = client.submit(on("b")(time.sleep), 8)
        assert client.submit(repr, slow, workers=[address]).result(30) == "None"


def test_a_retired_job_whose_end_is_seen_before_the_report_is_no_loss(tmp_path):
    def report_late():
        import asyncio

        from kluster_agent.scheduler.link import GatewayLink

        send = GatewayLink._send

        async def late(link, message):
            if message.get("drains"):
                await asyncio.sleep(0.6)
            await send(link, message)

        GatewayLink._send = late

    often = {"poll_soonest": "0.05s", "poll_waiting": "0.1s", "poll_quiet": "0.1s"}
    with Site(tmp_path, timers=often) as site, site.cluster(**LEAN) as cluster:
        (client := cluster.get_client()).run_on_scheduler(report_late)
        cluster.scale(1)
        cluster.wait_for_workers(1)
        time.sleep(0.3)  # The agent pauses after each report.
        first = list(client.nthreads())
        client.retire_workers(first)
        eventually(lambda: client.nthreads().keys() - first)
        assert cluster.describe()["events"] == []


@pytest.mark.slow
def test_retiring_workers_again_and_again_is_no_failure(site):
    with site.cluster(minimum=1, **LEAN) as cluster, cluster.get_client() as client:
        for _ in range(5):
            cluster.wait_for_workers(1)
            client.retire_workers(list(eventually(client.nthreads)))
        assert (cluster.describe()["events"], group_of(cluster)["failing"]) == ([], False)


@pytest.mark.slow
def test_a_task_for_a_host_that_no_job_lands_on_fails(site):
    with site.cluster(**LEAN) as cluster, pytest.raises(NoWorkerGroup, match="may run only on"):
        cluster.get_client().submit(abs, 1, workers=["127.9.9.9"]).result(60)


def test_tasks_fail_with_the_cause_if_no_job_can_start_and_run_once_one_can(site, tmp_path):
    with site.cluster(setup=f"test -e {tmp_path}/mended", **LEAN) as cluster:
        client = cluster.get_client()
        futures = [client.submit(abs, 0), *client.map(abs, range(1, 30))]
        with pytest.raises(TimeoutError, match="'default' failed to start 3 times"):
            client.scatter(1)
        for future in futures:
            with pytest.raises(NoWorkerGroup, match="setup failed with status 1: test -e"):
                future.result(30)
        (tmp_path / "mended").touch()
        cluster.scale(1)
        eventually(client.nthreads)
        assert client.submit(abs, -99).result(30) == 99


def test_resources_that_are_not_names_with_numbers_are_refused(site):
    malformed = [{"GPU": "1"}, {"memory": float("nan")}, {("x", 0): {"GPU": 1}}]
    with site.cluster(**LEAN) as cluster, cluster.get_client() as client:
        for future in [client.submit(abs, n, resources=it) for n, it in enumerate(malformed)]:
            with pytest.raises(NoWorkerGroup, match="names with numbers, unlike"):
                future.result(30)


@pytest.mark.parametrize("first", ["small", pytest.param("big", marks=pytest.mark.slow)])
def test_a_shuffles_outputs_go_to_workers_that_can_run_them(site, first):
    groups = {"small": LEAN | {"memory": "1GiB"}, "big": LEAN | {"memory": "4GiB"}}
    groups[first]["minimum"] = 1
    with site.cluster(groups=groups) as cluster, cluster.get_client() as client:
        cluster.wait_for_workers(1)
        sizes = client.compute(shuffled().map_partitions(len), resources={"memory": 3e9})
        assert sizes.result(60).sum() == 100


@pytest.mark.slow
def test_a_shuffle_is_planned_again_for_outputs_that_need_a_worker_yet_to_start(site):
    groups = {"small": LEAN | {"memory": "1GiB", "minimum": 1}, "big": LEAN | {"memory": "4GiB"}}
    with site.cluster(groups=groups) as cluster, cluster.get_client() as client:

        def needs(key):
            return {"memory": 3e9} if key[0].startswith("p2pshuffle") else {}

        assert len(client.compute(shuffled(), resources=needs).result(60)) == 100
        assert group_of(cluster, "big")["running"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("other", [{"gpus": 1, "gpu_check": False}, {"walltime": "40s"}])
def test_a_shuffles_outputs_avoid_a_gpu_and_a_worker_about_to_end(site, other):
    groups = {"plain": LEAN | {"minimum": 1}, "other": LEAN | other | {"minimum": 1}}
    with site.cluster(groups=groups) as cluster, cluster.get_client() as client:
        cluster.wait_for_workers(2)
        places = shuffled(8).map_partitions(group_here, meta=(None, object))
        assert set(places.compute()) == {"plain"}
        assert client.submit(on("other")(abs), -1).result() == 1


@pytest.mark.slow
def test_a_shuffle_that_outlasts_its_workers_fails_and_names_the_walltime(site):
    with site.cluster(walltime="15s", **LEAN) as cluster, cluster.get_client() as client:
        future = client.compute(shuffled(45, slowly=1).map_partitions(len))
        with pytest.raises(
            NoWorkerGroup, match=r"a shuffle has run .* raise that group's walltime"
        ):
            future.result(120)


def test_a_process_that_is_retired_alone_is_replaced(site):
    with site.cluster(processes=2, minimum=2, maximum=2) as cluster, cluster.get_client() as client:
        cluster.wait_for_workers(2)
        retired, kept = client.nthreads()
        client.retire_workers([retired])
        client.wait_for_workers(2, 30)
        assert (kept in client.nthreads(), retired in client.nthreads()) == (True, False)
        eventually(lambda: (group_of(cluster)["running"], group_of(cluster)["pending"]) == (2, 0))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"minimum": 1, "maximum": 1}, "maximum allows 1; raise maximum"),
        ({}, "there are none; set minimum, or call scale"),
    ],
)
def test_a_wait_for_workers_that_will_not_come_is_an_error(site, monkeypatch, keys, cause):
    monkeypatch.setattr("kluster_runtime.client.progress.notices._PATIENCE", 0.5)
    cluster = site.cluster(nanny=False, **keys)
    with cluster, pytest.raises(ClusterFailed, match=f"2 workers will not come: .*{cause}"):
        cluster.wait_for_workers(2)
