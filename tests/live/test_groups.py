"""Several groups in one cluster, with declared GPUs on the local backend."""

import os
import pathlib
import sys
import sysconfig
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pytest

from kluster_runtime import Forbidden, NoWorkerGroup, on

from ..harness import Site, eventually, group_of, run

LEAN = {"nanny": False, "idle_timeout": "1s", "maximum": 2}
GPU = {**LEAN, "gpus": 1, "gpu_check": False}
GROUPS = {"cpu": LEAN, "big": {**LEAN, "memory": "8G"}, "gpu": GPU}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    config = {"profiles": {"small": LEAN}, "auth": {"admins": ["operator"]}}
    with Site(tmp_path_factory.mktemp("site"), timers={"no_worker_group": "1s"}, **config) as it:
        yield it


def where(*ignored):
    return distributed.get_worker().name.partition(".")[0]


def sizes(cluster):
    return {
        name: it["running"] + it["pending"] for name, it in cluster.describe()["groups"].items()
    }


def test_marks_route_every_collection_even_after_a_shuffle(site):
    # On the wrong worker, each of these raises.
    gpu, big = on("gpu")(lambda x: x + 1), on(resources={"memory": 4 * 2**30})(lambda x: x * 2)
    groups = {name: {**keys, "minimum": 1, "maximum": 1} for name, keys in GROUPS.items()}
    with site.cluster(groups=groups) as cluster, cluster.get_client() as client:
        assert client.gather(client.map(on("gpu")(where), range(3))) == ["gpu"] * 3
        assert dask.delayed(big)(dask.delayed(gpu)(1)).compute() == 4
        assert db.range(6, npartitions=2).map(gpu).map(big).sum().compute() == 42
        assert client.submit(where, resources={"GPU": 1}).result() == "gpu"

        array = da.ones((8, 8), chunks=(1, 8)).rechunk((8, 2), method="p2p")
        assert array.map_blocks(gpu).map_blocks(big).persist().sum().compute() == 256
        frame = dd.from_pandas(pd.DataFrame({"a": np.arange(40) % 7}), npartitions=4)
        shuffled = frame.shuffle("a", shuffle_method="p2p").map_partitions(gpu).map_partitions(big)
        assert shuffled.compute().a.sum() == (frame.a.sum().compute() + 40) * 2

        def parent():
            with distributed.worker_client() as inner:
                children = [inner.submit(on(it)(where), "nested") for it in ("gpu", "cpu")]
                return where(), *inner.gather(children)

        assert client.submit(on("cpu")(parent)).result() == ("cpu", "gpu", "cpu")
        with distributed.Client(cluster, set_as_default=False) as plain:
            wrong = plain.submit(on("cpu")(lambda: gpu(7)))
            with pytest.raises(RuntimeError, match=r"marked on\('gpu'\), and ran on the wrong"):
                wrong.result()


def test_only_the_needed_group_starts_and_a_kept_future_keeps_no_gpu(site):
    with site.cluster(groups=GROUPS | {"big": {**GROUPS["big"], "maximum": 0}}) as cluster:
        client = cluster.get_client()
        assert client.gather(client.map(where, range(30))) == ["cpu"] * 30
        assert sizes(cluster)["gpu"] == 0
        eventually(lambda: not any(sizes(cluster).values()))

        kept = client.submit(on("gpu")(lambda: (time.sleep(1), os.urandom(8))), pure=False)
        value = kept.result()
        eventually(lambda: sizes(cluster) == {"cpu": 1, "big": 0, "gpu": 0})
        assert kept.result() == value
        usage = group_of(cluster, "gpu")["usage"]["gpu_hours"]
        assert 1 <= usage["busy"] * 3600 < usage["held"] * 3600
    assert group_of(cluster, "gpu")["usage"]["gpu_hours"]["busy"] == usage["busy"]


def test_impossible_work_fails_and_starts_nothing(site):
    with site.cluster(groups=GROUPS) as cluster, cluster.get_client() as client:
        with pytest.raises(NoWorkerGroup, match="needs GPU=2: cpu has memory=2GiB; big has"):
            client.submit(abs, client.submit(abs, 1, resources={"GPU": 2})).result()
        with pytest.raises(NoWorkerGroup, match="the group 'gup'"):
            client.submit(on("gup")(abs), 1).result()
        assert list(cluster.get_logs()) == ["scheduler"]


def test_a_second_worker_takes_its_share_of_restricted_tasks(site):
    @on("gpu")
    def work(index):
        time.sleep(0.6)
        return distributed.get_worker().name

    with (
        site.cluster(groups={"gpu": {**GPU, "cores": 2}}) as cluster,
        cluster.get_client() as client,
    ):
        cluster.scale(1)
        futures = client.map(work, range(20))
        futures[0].result()
        cluster.scale(2)
        assert min(Counter(client.gather(futures)).values(), default=0) >= 4
        assert len(set(client.gather(futures))) == 2


def test_a_pause_drains_and_work_spills_over_or_waits(site):
    with site.cluster(groups=GROUPS) as cluster, cluster.get_client() as client:
        first = client.submit(on("cpu")(where), 1)
        assert first.result() == "cpu"
        site.cli("pause", cluster.id, "--group", "cpu")
        assert group_of(cluster, "cpu")["reason"] == "paused, and holding results"
        pinned = client.submit(on("cpu")(where), 2)
        assert client.submit(where, 3).result() == "big"
        assert (first.result(), pinned.done()) == ("cpu", False)
        del first
        eventually(lambda: sizes(cluster)["cpu"] == 0)

        cluster.pause("cpu", "2s")
        assert group_of(cluster, "cpu")["reason"].startswith("paused for another")
        assert pinned.result() == "cpu"


def test_an_admin_pauses_a_profile_for_everyone(site):
    admin = site.api(user="operator", scope=["kluster:user"])
    with pytest.raises(Forbidden):
        site.api().pause_profile("small", None)
    admin.pause_profile("small", None)
    with site.cluster(profile="small", minimum=1) as cluster:
        cluster.resume()
        eventually(lambda: group_of(cluster)["reason"] == "paused by the admin")
        assert sizes(cluster) == {"default": 0}
        admin.pause_profile("small", "0s")
        cluster.wait_for_workers(1)


def test_shrinking_during_a_shuffle_repeats_no_task(site, tmp_path):
    def noted(part, stage, partition_info=None):
        if partition_info:
            with (tmp_path / "ledger").open("a") as file:
                file.write(f"{stage}{partition_info['number']}\n")
            time.sleep(0.3)
        return part

    source = dd.from_pandas(pd.DataFrame({"a": range(120)}), npartitions=12)
    frame = source.map_partitions(noted, "in", meta=source).shuffle("a", shuffle_method="p2p")
    with (
        site.cluster(groups={"default": {**LEAN, "minimum": 2}}) as cluster,
        cluster.get_client() as client,
    ):
        client.wait_for_workers(2)
        result = frame.map_partitions(noted, "out", meta=source).persist()
        eventually(lambda: (tmp_path / "ledger").exists())
        time.sleep(0.5)
        cluster.scale(1)
        eventually(lambda: group_of(cluster)["running"] == 1)
        assert sorted(result.compute().a) == list(range(120))
    assert Counter(Counter((tmp_path / "ledger").read_text().split()).values()) == {1: 24}


@pytest.mark.parametrize("nanny", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_restart_gets_its_workers_back(site, nanny):
    with site.cluster(groups={"gpu": {**GPU, "nanny": nanny}}) as cluster:
        client = cluster.get_client()
        held = client.submit(os.getpid, pure=False)
        before = held.result()
        client.restart(timeout=40)
        assert client.submit(os.getpid, pure=False).result() != before


@pytest.mark.slow
def test_a_gpu_goes_once_its_unloadable_result_is_released(site):
    class OnDevice:
        def __reduce__(self):
            return int, ("no device",)

    with site.cluster(groups=GROUPS) as cluster, cluster.get_client() as client:
        stuck, plain = client.submit(on("gpu")(OnDevice)), client.submit(on("gpu")(abs), -1)
        cluster.adapt(maximum=1, group="gpu")
        eventually(lambda: "could not load" in group_of(cluster, "gpu")["reason"])
        del stuck
        eventually(lambda: sizes(cluster)["gpu"] == 0)
        assert plain.result() == 1


def test_an_actor_keeps_its_worker(site):
    with site.cluster(groups=GROUPS) as cluster, cluster.get_client() as client:
        actor = client.submit(on("gpu")(Counter), "aab", actor=True).result()
        eventually(lambda: group_of(cluster, "gpu")["reason"] == "holding an actor")
        time.sleep(2)
        assert (actor.total().result(), sizes(cluster)["gpu"]) == (3, 1)


@pytest.mark.slow
def test_a_task_cut_off_by_a_walltime_is_rerun_and_one_that_fits_no_walltime_fails(site):
    with site.cluster(walltime="24s", minimum=1, maximum=1, nanny=False) as cluster:
        client = cluster.get_client()
        cluster.wait_for_workers(1)
        time.sleep(7)
        rerun = client.submit(lambda: time.sleep(15) or distributed.get_worker().name)
        assert rerun.result() != "default.1.0.0"
        with pytest.raises(NoWorkerGroup, match="raise that group's walltime"):
            client.submit(time.sleep, 60).result()


def test_the_user_is_warned_before_the_schedulers_walltime(site, caplog):
    with site.cluster(scheduler={"walltime": "12s"}) as cluster:
        eventually(lambda: cluster.describe()["status"] == "FAILED")
        assert "the scheduler's walltime ends in" in caplog.text


def test_users_code_settings_and_secrets_reach_later_workers(site, tmp_path):
    (tmp_path / "uploaded.py").write_text("VALUE = 'up'")
    (tmp_path / "proxy").write_text("grid-s3cret")

    def look():
        import uploaded

        with (
            ProcessPoolExecutor(1, get_context("spawn")) as pool,
            pathlib.Path(os.environ["PROXY"]).open() as file,
        ):
            return uploaded.VALUE, pool.submit(abs, -1).result(), os.environ["KEY"], file.read()

    setting = "distributed.scheduler.worker-ttl"
    with site.cluster(env={"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "1h"}) as cluster:
        client = cluster.get_client()
        client.upload_file(str(tmp_path / "uploaded.py"), load=False)
        client.hand_over(env={"KEY": "s3cret"}, files={"PROXY": tmp_path / "proxy"})
        assert client.submit(look).result() == ("up", 1, "s3cret", "grid-s3cret")
        assert client.run_on_scheduler(dask.config.get, setting) == "1h"
        assert client.submit(dask.config.get, setting).result() == "1h"
        assert not [it for it in site.folder_of(cluster).iterdir() if b"s3cret" in it.read_bytes()]


def test_a_silent_worker_is_not_taken_for_idle(site):
    def hold_the_gil():
        import ctypes

        ctypes.PyDLL(None).sleep(4)
        return distributed.get_worker().name

    with site.cluster(groups={"default": LEAN}) as cluster, cluster.get_client() as client:
        assert client.submit(hold_the_gil).result() == "default.1.0.0"


def test_a_marked_module_beside_the_script_runs_where_kluster_is_not_installed(site, tmp_path):
    (tmp_path / "analysis.py").write_text(
        "import kluster_runtime\n"
        "@kluster_runtime.on('gpu')\n"
        "def installed(): return hasattr(kluster_runtime, 'KlusterError')\n"
    )
    # The same packages, but for Kluster.
    packages = tmp_path / "packages"
    packages.mkdir()
    for path in pathlib.Path(sysconfig.get_path("purelib")).iterdir():
        if "kluster" not in path.name:
            (packages / path.name).symlink_to(path)
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={packages} exec {sys.executable} -S "$@"\n')
    python.chmod(0o755)
    spec = {"environment": {"python": str(python)}, "groups": GROUPS}
    (tmp_path / "main.py").write_text(
        "import analysis, kluster_runtime\n"
        f"with kluster_runtime.Cluster({spec}) as cluster:\n"
        "    print(cluster.get_client().submit(analysis.installed).result())\n"
    )
    assert run(sys.executable, tmp_path / "main.py", env=site.user_env()).stdout == "False\n"
