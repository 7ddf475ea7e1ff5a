"""A cut in a client's connection loses nothing. A relay before the gateway makes the cuts."""

import asyncio
import logging
import os
import time

import dask
import dask.array as da
import distributed
import numpy as np
import pytest

from kluster_runtime import Cluster
from kluster_runtime.client import resuming
from kluster_runtime.client.api import in_a_thread

from ..harness import eventually
from ..relay import Relay


@pytest.fixture
def relay(site):
    with Relay(site.port) as relay, dask.config.set({"kluster.proxy-address": relay.address}):
        yield relay


@pytest.fixture
def told(caplog):
    """What the user has been told of the connection. No library may have warned of anything."""

    def lines():
        warned = [it for it in caplog.records if it.levelno >= logging.WARNING]
        assert [it.getMessage() for it in warned if it.exc_info or it.name != "kluster"] == []
        return [
            word for it in warned for word in ("lost", "back") if f"is {word}" in it.getMessage()
        ]

    loggers = [logging.getLogger(it) for it in ("kluster", "distributed")]
    for logger in (it for it in loggers if not it.propagate):
        logger.addHandler(caplog.handler)
    yield lines
    for logger in loggers:
        logger.removeHandler(caplog.handler)


@pytest.fixture
def impatient(monkeypatch):
    """The client's times, a fifth as long. The scheduler keeps its own."""
    monkeypatch.setattr(resuming, "SILENCE", 3)
    monkeypatch.setattr(resuming, "_ATTEMPT_SECONDS", 2)
    monkeypatch.setattr("kluster_runtime.client.route._NO_ANSWER", 1)


@pytest.fixture(scope="module")
def shared(site):
    with site.cluster(minimum=1, maximum=1, cores=2, nanny=False) as cluster:
        cluster.wait_for_workers(1, 60)
        yield cluster


@pytest.fixture
def borrowed(site, shared, relay):
    with Cluster.from_name(shared.id, gateway=site.url, token=site.token()) as cluster:
        yield cluster


@pytest.fixture
def onlooker(shared):
    """A client that is never cut."""
    with shared.get_client(set_as_default=False) as client:
        yield client


def keys_on(client):
    return client.run_on_scheduler(lambda dask_scheduler: set(dask_scheduler.tasks))


def noted(folder, name, until=None):
    with (folder / "runs").open("a") as runs:
        print(name, file=runs)
    while until and not (folder / until).exists():
        time.sleep(0.02)
    return 1 / 0 if name == "fails" else name


def runs(folder):
    return sorted((folder / "runs").read_text().split()) if (folder / "runs").exists() else []


@pytest.mark.parametrize("cut", ["reset", "swallow"])
def test_all_that_is_done_around_a_cut_happens_once(
    borrowed, onlooker, relay, told, impatient, tmp_path, cut
):
    client = borrowed.get_client()
    dropped = client.submit(abs, -1, key="dropped")
    cancelled = client.submit(abs, -2, key="cancelled")
    distributed.wait([dropped, cancelled])
    ends, fails = (client.submit(noted, tmp_path, it, "cut") for it in ("ends", "fails"))
    queue = distributed.Queue()
    eventually(lambda: len(runs(tmp_path)) == 2)
    under_way = [
        in_a_thread(ends.result),
        in_a_thread(lambda: len(distributed.wait([ends, fails]).done)),
        in_a_thread(lambda: len(list(distributed.as_completed([ends, fails])))),
        in_a_thread(lambda: [*client.run(noted, tmp_path, "run", "cut").values()]),
    ]
    eventually(lambda: len(runs(tmp_path)) == 3)
    getattr(relay, cut)()
    (tmp_path / "cut").touch()
    del dropped
    cancelled.cancel()
    array = np.ones(10**5)
    total, later = client.submit(np.sum, array), client.submit(noted, tmp_path, "later")
    under_way += [
        in_a_thread(lambda: client.scatter(5).result()),
        in_a_thread(lambda: queue.put(7)),
        in_a_thread(da.ones(6, chunks=2).sum().compute),
    ]
    eventually(told)
    time.sleep(0.2)
    array[:] = 0
    relay.mend()
    assert [it.result(60) for it in under_way] == ["ends", 2, 2, ["run"], 5, None, 6]
    assert client.gather([total, later]) == [10**5, "later"]
    assert isinstance(fails.exception(), ZeroDivisionError)
    assert runs(tmp_path) == ["ends", "fails", "later", "run"]
    assert (queue.qsize(), keys_on(onlooker) & {"dropped", "cancelled"}) == (1, set())
    assert told() == ["lost", "back"]


def test_a_transfer_goes_on_from_where_each_cut_left_it(borrowed, relay, told):
    size = 40 * 2**20
    client = distributed.Client(borrowed)
    array = np.random.default_rng(0).integers(256, size=size, dtype="u1")
    relay.rate = size / 2
    with client:
        there_and_back = in_a_thread(lambda: client.scatter(array).result())
        for part in (0.3, 0.7, 1.3, 1.7):
            eventually(lambda part=part: relay.carried > part * size)
            relay.reset(new="pass")
        assert (there_and_back.result(60) == array).all()
    assert relay.carried < 2.9 * size
    assert told() == ["lost", "back"] * 4


def test_an_asynchronous_client_resumes(site, shared, relay, told):
    async def work():
        found = Cluster.from_name(
            shared.id, gateway=site.url, token=site.token(), asynchronous=True
        )
        async with found as cluster, cluster.get_client() as client:
            future = client.submit(lambda: time.sleep(0.5) or 1)
            await asyncio.sleep(0.2)
            relay.reset()
            asyncio.get_running_loop().call_later(1, relay.mend)
            return await future

    assert (asyncio.run(work()), told()) == (1, ["lost", "back"])


def test_a_busy_scheduler_is_no_cut(borrowed, told, impatient):
    client = borrowed.get_client()
    assert client.run_on_scheduler(lambda: time.sleep(8) or 1) == 1
    assert told() == []


def test_a_slow_transfer_is_no_cut(borrowed, relay, told, impatient):
    client = borrowed.get_client()
    relay.rate = 100_000
    assert len(client.submit(os.urandom, 500_000).result()) == 500_000
    assert told() == []


def test_a_client_that_closes_frees_at_once(borrowed, onlooker):
    with borrowed.get_client() as client:
        distributed.wait(held := client.submit(abs, -1, key="held"))
    eventually(lambda: held.key not in keys_on(onlooker), 5)


@pytest.mark.parametrize("cut", ["reset", "swallow"])
def test_closing_during_a_cut_is_quick(borrowed, relay, told, cut):
    client = borrowed.get_client()
    future = client.submit(abs, -3)
    distributed.wait(future)
    getattr(relay, cut)()
    waiting = in_a_thread(future.result)
    time.sleep(0.2)
    began = time.monotonic()
    client.close()
    assert waiting.exception(5)
    assert time.monotonic() < began + 8
    assert "back" not in told()
