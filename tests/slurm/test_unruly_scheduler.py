"""A scheduler is the user's code. Here the test speaks in a real one's place."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import aiohttp
import psutil
import pytest

from kluster_runtime.gateway.process.state import StateDir

from .. import faults
from ..harness import Site, eventually, group_of
from .computation import RIGHT, Computation
from .conftest import queue
from .faults import SPEC, jobs_of

WORKER = {"busy": True, "needed": False, "started": None, "results": 0, "bytes": 0}
WORKER |= {"actors": False, "shuffling": False}


def report(**fields):
    return json.dumps({"op": "report", **fields})


@pytest.fixture(scope="module")
def _limited(tmp_path_factory, _has_slurm):
    limits = {"per_user": {"cores": 7}, "queued_jobs": 4}
    with Site(
        tmp_path_factory.mktemp("unruly"), "slurm" if _has_slurm else "local", limits=limits
    ) as it:
        yield it


@pytest.fixture
def site(slurm, _limited):
    return _limited


@pytest.fixture
def unruly(site):
    """A cluster whose scheduler is frozen, and a way to connect as that scheduler."""
    with site.cluster(queue="closed", maximum=100_000) as cluster:
        (scheduler,) = jobs_of(site, cluster.id, "scheduler")
        scheduler.suspend()
        cluster.connect = partial(faults.as_scheduler, site, cluster.id)
        yield cluster
        scheduler.kill()


def test_nonsense_ends_the_connection_and_changes_nothing(unruly):
    async def is_dropped(message):
        async with unruly.connect() as socket, asyncio.timeout(20):
            await (socket.send_str if isinstance(message, str) else socket.send_bytes)(message)
            assert all(["drain" in frame.json() async for frame in socket])
        return socket.closed

    for message in (
        "",
        "[" * 100_000,
        b"\x80\x05pickle",
        '{"op": "sudo"}',
        report(demand=[{"needs": {}, "tasks": -1}]),
        report(demand=[{"needs": {"GPU": float("nan")}, "tasks": 1}]),
        report(workers={"x" * 2**21: WORKER}),
    ):
        assert asyncio.run(is_dropped(message))
    said = [event["text"] for event in unruly.describe()["events"]]
    assert "makes no sense" in said[0] and "a report of over" in said[1]
    assert (unruly.describe()["status"], len(queue())) == ("RUNNING", 1)


def test_limits_hold_whatever_demand_and_workers_it_claims(unruly):
    async def lie():
        # It claims that every job that could exist has started.
        names = [f"default.{batch}.{index}.0" for batch in range(9) for index in range(9)]
        demand = [{"needs": {}, "tasks": 2**63 - 1}]
        async with unruly.connect() as socket:
            for turn in range(30):
                workers = dict.fromkeys(names * (turn % 2), WORKER)
                await socket.send_str(report(demand=demand, workers=workers))
                await asyncio.sleep(0.1)

    asyncio.run(lie())
    assert len(queue("%i", "--partition=closed")) == 4


def test_a_flood_gets_a_small_share_of_the_gateway(site, unruly, tmp_path):
    demand = [{"needs": {f"{n}.{m}": 1 for m in range(40)}, "tasks": 9} for n in range(1000)]
    large, done = report(demand=demand), []

    async def flood(send):
        until = time.monotonic() + 60
        while not done and time.monotonic() < until:
            with suppress(aiohttp.ClientError, ConnectionError, TimeoutError):
                async with asyncio.timeout(2), unruly.connect() as socket:
                    for _ in range(1000):
                        await send(socket)
            await asyncio.sleep(0.02)

    async def floods():
        await asyncio.gather(flood(lambda it: it.send_str(large)), flood(lambda it: it.ping()))

    gateway = psutil.Process(StateDir(site.state).holder())
    with (
        site.cluster(SPEC, site.token("bob"), maximum=2) as other,
        ThreadPoolExecutor() as pool,
    ):
        flooding = pool.submit(asyncio.run, floods())
        try:
            gateway.cpu_percent()
            assert Computation(other, tmp_path / "work").finish() == RIGHT
            eventually(lambda: group_of(other)["running"] == 2)
            time.sleep(3)
            share = gateway.cpu_percent()
        finally:
            done.append(True)
        flooding.result()
    assert share < 50
