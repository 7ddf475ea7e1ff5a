"""Tasks that run out of memory move, or fail with `OutOfMemory`. Here the nanny kills."""

import os
import pickle
import re
import time

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, Event, KilledWorker, get_worker, worker_client

from kluster_runtime import KlusterError, OutOfMemory, errors, on

from ..harness import bare_python, eventually, run
from ..hungry import BIG, SMALL, hog, nap, note_try, told, tried, where


def has_tasks(dask_scheduler):
    return bool(dask_scheduler.tasks)


def test_a_task_moves_to_the_next_larger_group_and_its_neighbours_stay(site, tmp_path):
    huge = {"memory": "8GiB", "maximum": 1, "reserved": True}
    with site.cluster(
        groups={"small": SMALL | {"threads": 3}, "big": BIG, "huge": huge}
    ) as cluster:
        client = cluster.get_client()
        neighbours = [client.submit(nap, 3, pure=False) for _ in range(2)]
        hungry = client.submit(hog, 500, tmp_path)
        assert hungry.result(60) == "big"
        assert client.gather(neighbours) == ["small"] * 2
        # Among others, alone, and where it fits.
        assert tried(tmp_path) == ["big", "small", "small"]
        moved = rf"'{hungry.key}' ran out of memory in the 400MiB .* 'small' .* to the group 'big'"
        eventually(lambda: re.search(moved, told(cluster)))


def test_tasks_that_only_do_not_fit_together_take_turns_and_so_do_their_siblings(site, tmp_path):
    with site.cluster(memory="600MiB", threads=2, maximum=1) as cluster:
        client = cluster.get_client()
        futures = [client.submit(hog, 300, tmp_path, 1, pure=False) for _ in range(6)]
        assert client.gather(futures) == ["default"] * 6
        assert len(tried(tmp_path)) == 6 + 2


def test_after_two_siblings_the_rest_go_directly(site, tmp_path):
    with site.cluster(groups={"small": SMALL, "big": BIG}) as cluster:
        client = cluster.get_client()
        futures = client.map(hog, range(500, 510), tries=tmp_path, seconds=0.3)
        assert client.gather(futures) == ["big"] * 10
        assert tried(tmp_path).count("small") in (2, 3)
        assert client.submit(nap, 0).result(30) == "small"


def test_the_few_hungry_tasks_of_skewed_data_move_alone_and_only_once(site, tmp_path):
    sizes = [500 if n % 10 == 9 else 1 for n in range(30)]

    def step(n):
        return hog(sizes[n], tmp_path if sizes[n] > 1 else None, 0.3 if sizes[n] > 1 else 0)

    with site.cluster(groups={"small": SMALL, "big": BIG}) as cluster:
        client = cluster.get_client()
        graph = {("step", n): (step, n) for n in range(30)}
        for _ in range(2):
            assert client.get(graph, list(graph)).count("big") == 3
            eventually(
                lambda: (
                    not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
                )
            )
        assert tried(tmp_path) == ["big"] * 6 + ["small"] * 3


def test_with_nowhere_to_go_the_second_death_raises_and_the_error_shows_the_cure(site, tmp_path):
    gpu = {"memory": "4GiB", "gpus": 1, "gpu_check": False}
    with site.cluster(groups={"small": SMALL, "gpu": gpu}) as cluster:
        client = cluster.get_client()
        future = client.submit(hog, 500, tmp_path)
        with pytest.raises(
            OutOfMemory, match=rf"'{future.key}' .* 400MiB .* groups.small.memory"
        ) as e:
            future.result(60)
        assert tried(tmp_path) == ["small"] * 2
        assert cluster.describe()["groups"]["gpu"]["usage"]["gpu_hours"]["held"] == 0
        error = pickle.loads(pickle.dumps(e.value))
        assert isinstance(error, KilledWorker) and isinstance(error, KlusterError)
        assert (error.task, str(error)) == (future.key, str(e.value))
        assert errors.OutOfMemory is OutOfMemory

        eval(re.search(r"cluster\.update\(.*?\}\)", str(error))[0])
        future.retry()
        assert future.result(60) == "small"


def test_once_a_larger_group_is_added_the_task_goes_there_directly(site, tmp_path):
    with site.cluster(groups={"small": SMALL}) as cluster:
        client, task = cluster.get_client(), dask.delayed(hog)(500, tmp_path)
        with pytest.raises(OutOfMemory):
            task.compute(scheduler=client)
        cluster.update(groups={"big": BIG})
        assert task.compute(scheduler=client) == "big"
        assert tried(tmp_path) == ["big", "small", "small"]


def test_a_marked_task_stays_in_its_group(site, tmp_path):
    with site.cluster(groups={"small": SMALL, "big": BIG}) as cluster:
        future = cluster.get_client().submit(on("small")(hog), 500, tmp_path)
        with pytest.raises(OutOfMemory, match="It is marked for that group"):
            future.result(60)
        assert tried(tmp_path) == ["small"] * 2


def test_a_memory_error_moves_the_task_but_not_that_of_a_gpu(site, tmp_path):
    def allocate(text, fits_in=None):
        note_try(tmp_path)
        if where() != fits_in:
            raise MemoryError(text)
        return where()

    with site.cluster(groups={"small": SMALL, "big": BIG}) as cluster:
        client = cluster.get_client()
        with pytest.raises(MemoryError, match=r"^CUDA error$"):
            client.submit(allocate, "CUDA error").result(60)
        assert client.submit(allocate, "no room", "big").result(60) == "big"
        with pytest.raises(OutOfMemory, match=r"2GiB .*MemoryError\('no room'\)") as e:
            client.submit(allocate, "no room").result(60)
        assert isinstance(e.value, MemoryError)
        assert e.traceback[-1].name == "allocate"
        assert tried(tmp_path) == ["big"] * 2 + ["small"] * 3


def test_a_task_that_waits_for_a_hungry_child_is_not_in_its_way(site):
    def parent():
        with worker_client() as client:
            return client.submit(hog, 500).result()

    groups = {"small": SMALL | {"threads": 2}, "big": BIG | {"memory": "800MiB"}}
    with site.cluster(groups=groups) as cluster:
        assert cluster.get_client().submit(parent).result(90) == "big"


def test_a_suspect_that_waits_for_the_hungry_task_lets_it_in(site):
    def wait_for_it():
        return Event("done").wait()

    def hog_and_tell():
        return nap(1), hog(500), Event("done").set()

    with site.cluster(groups={"small": SMALL | {"threads": 2}, "big": BIG}) as cluster:
        client = cluster.get_client()
        waiter, hungry = client.submit(wait_for_it), client.submit(hog_and_tell)
        assert waiter.result(90) and hungry.result(90)[1] == "big"


def test_tasks_go_where_their_inputs_fit_and_are_refused_where_none_do(site):
    def where_with(*inputs):
        return where()

    with site.cluster(groups={"small": SMALL, "big": BIG}) as cluster:
        client = cluster.get_client()
        with on("big"):
            blocks = [client.submit(bytes, n * 2**20) for n in (350, 351, 450, 1000)]
        assert client.gather(client.map(where_with, blocks[:3])) == ["big"] * 3
        with pytest.raises(OutOfMemory, match=r"2\.1GiB of inputs.*groups\.big\.memory"):
            client.submit(where_with, *blocks).result(60)
        assert cluster.report()["groups"]["small"]["deaths"] == 0


@pytest.mark.slow
def test_a_task_that_is_submitted_again_while_its_death_is_unexplained_runs(site, tmp_path):
    def once():
        if not (tmp_path / "ran").exists():
            (tmp_path / "ran").touch()
            os.kill(os.getpid(), 9)
        return where()

    with site.cluster(minimum=2, maximum=2, nanny=False) as cluster:
        client = cluster.get_client()
        cluster.wait_for_workers(2)
        site.gateway("stop", "--keep-proxy")  # So that nothing explains it, and no worker joins.
        future = client.submit(once, key="same")
        eventually(lambda: len(client.nthreads()) == 1)
        future.cancel()
        del future
        eventually(lambda: not client.run_on_scheduler(has_tasks))
        try:
            assert client.submit(once, key="same").result(40) == "default"
        finally:
            site.start()


def test_a_worker_that_a_leak_has_paused_for_good_is_replaced_with_its_results(site):
    def leak():
        get_worker().leaked = b"x" * (int(0.87 * 600 * 2**20) - psutil.Process().memory_info().rss)
        time.sleep(0.5)

    with site.cluster(memory="600MiB", maximum=1) as cluster:
        client = cluster.get_client()
        held = client.scatter("only here")
        client.submit(leak).result(60)
        assert client.submit(len, held).result(60) == 9
        assert "is replaced: its tasks have left its memory so full" in told(cluster)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_skewed_merge_that_is_too_much_for_small_workers_finishes(site):
    def part(seed, rows=1_500_000):
        keys = np.random.default_rng(seed).integers(0, 1000, rows)
        keys[: rows * 3 // 4] = 7
        return pd.DataFrame({"k": keys, "a": 1.0, "b": 1.0, "c": 1.0})

    left = dd.from_map(part, range(10), meta=part(0, 0))
    right = dd.from_pandas(pd.DataFrame({"k": range(1000), "z": 1}), npartitions=4)
    merged = left.merge(right, on="k", broadcast=False, shuffle_method="p2p")
    groups = {"small": {"memory": "600MiB", "maximum": 2}, "big": BIG | {"memory": "4GiB"}}
    with site.cluster(groups=groups) as cluster:
        rows = cluster.get_client().compute(merged.map_partitions(len).sum())
        assert rows.result(300) == 15_000_000


def test_a_crash_is_still_a_crash(site):
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        site.cluster(groups={"small": SMALL, "big": BIG}) as cluster,
    ):
        with pytest.raises(KilledWorker) as e:
            cluster.get_client().submit(lambda: os.kill(os.getpid(), 11)).result(60)
        assert not isinstance(e.value, OutOfMemory)


@pytest.mark.parametrize("fate", ["dies", "raises"])
def test_a_hungry_output_takes_its_shuffle_to_the_larger_group(site, fate):
    def count(part):
        if (part.k == 3).any():
            if fate == "raises" and where() == "small":
                raise MemoryError
            hog(700)
        return part[:0].assign(k=[]).reindex([0]).assign(k=len(part))

    frame = dd.from_pandas(pd.DataFrame({"k": range(400)}), npartitions=4)
    with site.cluster(groups={"small": SMALL | {"memory": "600MiB"}, "big": BIG}) as cluster:
        counts = frame.shuffle("k", shuffle_method="p2p").map_partitions(count, meta={"k": int})
        assert cluster.get_client().compute(counts).result(120).k.sum() == 400


def test_a_client_without_kluster_gets_the_same_error(site, tmp_path):
    with site.cluster(**SMALL) as cluster, Client(cluster) as client:
        key = (future := client.submit(lambda: bytearray(2**50))).key
        with pytest.raises(OutOfMemory):
            future.result(60)
        sent = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.tasks[key].exception)
    (tmp_path / "error").write_bytes(sent)
    load = "import pickle; e = pickle.load(open('error', 'rb')); print(type(e).__mro__, e)"
    shown = run(bare_python(tmp_path / "bare"), "-c", load, cwd=tmp_path).stdout
    assert "KilledWorker" in shown and "KlusterError" not in shown
    assert "Raise groups.default.memory" in shown
