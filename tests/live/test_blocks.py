"""`with on(...)`, and reserved groups."""

import asyncio
import threading
import time
import warnings

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import get_task_stream, get_worker, wait

from kluster_runtime import on

from ..harness import eventually, group_of

GROUPS = {"small": {"minimum": 1, "maximum": 1}, "big": {"memory": "8GiB", "maximum": 2}}


def where(seconds=0):
    time.sleep(seconds)
    return get_worker().name.partition(".")[0]


def ask(client, function=where, **options):
    return client.submit(function, pure=False, **options).result(60)


def groups_in(client, stream):
    workers = client.scheduler_info(n_workers=-1)["workers"]
    return {workers[it["worker"]]["name"].partition(".")[0] for it in stream.data}


@pytest.fixture(scope="module")
def client(site):
    big = GROUPS["big"] | {"minimum": 2, "reserved": True}
    with site.cluster(groups=GROUPS | {"big": big}) as cluster:
        cluster.wait_for_workers(3)
        yield cluster.get_client()


def test_a_block_places_shuffles_merges_and_rechunks(client):
    frame = pd.DataFrame({"k": np.random.default_rng(0).permutation(400), "x": range(400)})
    df, x = dd.from_pandas(frame, npartitions=4), da.arange(400, chunks=100).reshape(20, 20)
    with get_task_stream(client) as stream, on("big"):
        indexed = df.set_index("k", shuffle_method="p2p").persist()
        merged = df.merge(df, on="k", shuffle_method="p2p", broadcast=False).persist()
        turned = x.rechunk((20, 5), method="p2p").persist()
        wait([indexed, merged, turned])
    assert groups_in(client, stream) == {"big"}
    assert any("transfer" in str(it["key"]) for it in stream.data)
    with get_task_stream(client) as stream:
        pd.testing.assert_frame_equal(indexed.compute(), frame.set_index("k").sort_index())
        assert (len(merged), turned.sum().compute()) == (400, sum(range(400)))
    assert groups_in(client, stream) == {"small"}


def test_a_mark_and_an_inner_block_win(client):
    with on("big"):
        assert ask(client, on("small")(where)) == "small"
        with on("small"):
            assert ask(client) == "small"
        assert ask(client) == "big"
    assert ask(client) == "small"


def test_a_block_is_local_to_its_thread(client):
    seen = []
    with on("big"):
        thread = threading.Thread(target=lambda: seen.append(ask(client)))
        thread.start()
        thread.join()
        seen.append(ask(client))
    assert seen == ["small", "big"]


def test_a_block_is_local_to_its_async_task_and_ends_for_those_started_in_it(client):
    async def later(event):
        await event.wait()
        return ask(client)

    async def main():
        inside, after = asyncio.Event(), asyncio.Event()
        beside = asyncio.create_task(later(inside))
        with on("big"):
            outliving = asyncio.create_task(later(after))
            inside.set()
            found = [await beside, ask(client)]
        after.set()
        return [*found, await outliving]

    assert asyncio.run(main()) == ["small", "big", "small"]


def test_a_block_that_submits_nothing_warns(client):
    with (
        pytest.warns(UserWarning, match=r"on\('big'\).*placed when it is computed") as caught,
        on("big"),
    ):
        lazy = dask.delayed(where)()
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"), on("big"):
        assert lazy.compute() == "big"


def test_running_reserved_workers_take_only_what_needs_them(client):
    roots = client.map(where, [0.05] * 30, pure=False)
    followers = [client.submit(lambda _: where(0.05), it) for it in roots]
    assert set(client.gather(roots + followers)) == {"small"}
    assert ask(client, workers=["nowhere"], allow_other_workers=True) == "small"
    assert ask(client, resources={"memory": 2**30}) == "small"
    assert ask(client, resources={"memory": 4 * 2**30}) == "big"
    workers = client.scheduler_info(n_workers=-1)["workers"]
    names = {at: it["name"].partition(".")[0] for at, it in workers.items()}
    assert {ask(client, workers=[at]) for at in workers} == {"small", "big"}
    for direct in (False, True):
        holders = client.who_has(client.scatter(list(range(9)), direct=direct, hash=False)).values()
        assert {names[at] for some in holders for at in some} == {"small"}
    loosely = {"workers": [at for at in names if names[at] == "small"], "allow_other_workers": True}
    assert set(client.gather(client.map(where, [0.2] * 12, pure=False, **loosely))) == {"small"}
    with on("big"):
        assert ask(client, **loosely) == "big"


def test_short_tasks_start_no_reserved_worker_and_an_update_can_open_it(site):
    big = GROUPS["big"] | {"reserved": True}
    with site.cluster(groups=GROUPS | {"big": big}, seal=False) as cluster:
        client = cluster.get_client()
        assert set(client.gather(client.map(where, [0.2] * 30, pure=False))) == {"small"}
        assert group_of(cluster, "big")["usage"]["core_hours"]["held"] == 0
        with on("big"):
            assert ask(client) == "big"
        busy = client.map(where, [0.3] * 100, pure=False)
        cluster.update(groups={"big": {"reserved": False}})
        eventually(lambda: any(it.done() and it.result() == "big" for it in busy))
