"""joblib's `dask` backend runs on workers, grows the cluster, and never waits for ever."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker
from joblib import Parallel, delayed, parallel_config

from kluster_runtime import NoWorkerGroup, on

from ..harness import eventually, group_of, run

ONE = {"minimum": 1, "maximum": 1}


def worker(seconds=0, *data):
    time.sleep(seconds)
    return get_worker().name


def where(*args):
    return worker(*args).partition(".")[0]


def parallel(calls, backend=(), **options):
    with parallel_config(backend="dask", **dict(backend)):
        return Parallel(n_jobs=-1, **options)(calls)


def until_enough(count, seen, *args):
    """Calls until that many workers have answered, so that a slow machine only takes longer."""
    give_up_at = time.monotonic() + 90
    while len(seen) < count and time.monotonic() < give_up_at:
        yield delayed(worker)(*args)


def workers_used(count, *args):
    seen = set()
    with parallel_config(backend="dask"):
        for name in Parallel(n_jobs=-1, return_as="generator")(until_enough(count, seen, *args)):
            seen.add(name)
    return len(seen)


@pytest.fixture(scope="module")
def cluster(site):
    other = {"maximum": 1, "reserved": True, "idle_timeout": "5m"}
    with site.cluster(groups={"small": ONE, "big": other, "odd": other}) as cluster:
        yield cluster


def test_an_empty_cluster_grows_to_its_maximum(site):
    with site.cluster(maximum=3) as cluster, cluster.get_client():
        assert workers_used(3, 0.3) == 3


@pytest.mark.slow
def test_short_calls_grow_a_cluster_that_has_one_worker(site):
    with site.cluster(minimum=1, maximum=4) as cluster, cluster.get_client():
        cluster.wait_for_workers(1)
        assert workers_used(4, 0.1) == 4


@pytest.mark.slow
def test_all_workers_queue_together_for_longer_than_joblibs_timeout(site, tmp_path):
    # The jobs' setup stands in for a queue.
    setup = f"until test -e {tmp_path}/open; do sleep 0.2; done"
    with (
        site.cluster(groups={"default": {"maximum": 3, "setup": setup}}) as cluster,
        Client(cluster),
        ThreadPoolExecutor() as pool,
    ):
        with pytest.raises(TimeoutError, match="no worker has come in 1 s"):
            parallel([delayed(os.getpid)()], {"wait_for_workers_timeout": 1})
        used = pool.submit(workers_used, 3, 0.3, np.ones(1000))
        try:
            time.sleep(12)
            assert not used.done()
            assert (group_of(cluster)["pending"], group_of(cluster)["running"]) == (3, 0)
        finally:
            (tmp_path / "open").touch()
        assert used.result() == 3


@pytest.mark.parametrize("first", ["joblib._dask", "sys"])
def test_joblib_may_be_imported_before_or_after_and_kluster_never_does(site, cluster, first):
    script = (
        f"import {first}, sys, os\n"
        "from kluster_runtime import Cluster\n"
        f"client = Cluster.from_name('{cluster.id}').get_client()\n"
        "client.submit(abs, 1).result()\n"
        "print('joblib' in sys.modules)\n"
        "import joblib\n"
        "with joblib.parallel_config(backend='dask'):\n"
        "    print(os.getpid() in joblib.Parallel(n_jobs=-1)([joblib.delayed(os.getpid)()]))\n"
    )
    done = run(sys.executable, "-c", script, env=site.user_env())
    assert done.stdout.split() == [str(first != "sys"), "False"]


@pytest.mark.parametrize("connect", [Client, lambda it: it.get_client()], ids=["plain", "own"])
def test_marked_calls_go_to_their_groups_even_from_one_batch(cluster, connect):
    functions = [on("big")(where), where, on("odd")(where)] * 8
    with connect(cluster):
        found = parallel((delayed(it)(0, np.ones(1000)) for it in functions), batch_size=4)
        assert found == ["big", "small", "odd"] * 8
        with on("big"):
            assert parallel(delayed(where)() for _ in range(40)) == ["big"] * 40


def test_a_call_may_use_joblib_itself(cluster):
    def inner(n):
        return sum(Parallel(n_jobs=-1)(delayed(abs)(-it) for it in range(n)))

    with Client(cluster):
        assert parallel(delayed(inner)(n) for n in (3, 4, 5)) == [3, 6, 10]


def test_an_error_is_raised_and_the_other_calls_are_dropped(cluster):
    with Client(cluster) as client:
        with pytest.raises(ZeroDivisionError):
            parallel([delayed(divmod)(1, 0), *[delayed(on("big")(worker))(1)] * 50])
        eventually(
            lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)), 3
        )
        with pytest.raises(TypeError, match=r"serialize|pickle"):
            parallel([delayed(id)([(it for it in "")])])


@pytest.mark.slow
def test_a_call_that_no_group_can_run_is_an_error(cluster):
    with Client(cluster), pytest.raises(NoWorkerGroup, match="'absent'"):
        parallel([delayed(on("absent")(where))()])


def test_a_cluster_that_can_have_no_worker_is_an_error_until_it_is_scaled(site):
    with site.cluster(maximum=0) as cluster, Client(cluster):
        with pytest.raises(NoWorkerGroup, match="maximum is 0"):
            parallel([delayed(os.getpid)()], {"wait_for_workers_timeout": 0.5})
        cluster.scale(1)
        assert parallel([delayed(where)()]) == ["default"]


@pytest.mark.slow
def test_a_cluster_that_was_just_scaled_to_zero_is_an_error(site):
    with site.cluster() as cluster, Client(cluster):
        cluster.scale(0)
        with pytest.raises(NoWorkerGroup, match="maximum is 0"):
            parallel([delayed(os.getpid)()], {"wait_for_workers_timeout": 1}, timeout=20)


@pytest.mark.slow
def test_a_script_that_never_imports_kluster_runs_on_workers_under_kluster_run(site, tmp_path):
    script = (
        "import distributed, joblib, os\n"
        "with distributed.Client(), joblib.parallel_config(backend='dask'):\n"
        "    print(os.getpid() in joblib.Parallel(n_jobs=-1)([joblib.delayed(os.getpid)()]))\n"
    )
    done = site.cli("run", "--", sys.executable, "-c", script, cwd=tmp_path)
    assert done.stdout.split() == ["False"]


def test_a_local_cluster_keeps_joblibs_own_count():
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(processes=False, **options) as local, Client(local), parallel_config("dask"):
        assert joblib.effective_n_jobs() == 1
