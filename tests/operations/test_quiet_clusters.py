"""The loop leaves quiet clusters alone, and misses nothing that is due. The queue is a stand-in."""

import asyncio
import os
import time
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from kluster_runtime.backends.base import Seen, State
from kluster_runtime.backends.local import Local
from kluster_runtime.control.model import jobs
from kluster_runtime.control.model.records import ACTIVE, GroupState, Job
from kluster_runtime.control.model.reports import DemandReport, Endpoint, Report
from kluster_runtime.control.reconcile import backends, controller, watcher
from kluster_runtime.control.reconcile.queue import ReportPace
from kluster_runtime.spec.site import SiteConfig

from ..unit.records import running_cluster

DEMAND = Report(demand=[DemandReport(needs={}, tasks=1)])


class Queue(Local):
    def __init__(self):
        self.polled, self.submitted, self.ended = [], [], set()

    async def submit(self, batch):
        self.submitted.append(batch.folder.name)
        return [f"{batch.folder.name}-worker"]

    async def poll(self, viewer, refs):
        self.polled.append({it.id for it in refs})
        state = {it: State.ENDED if it.id in self.ended else State.RUNNING for it in refs}
        return {it: Seen(state[it], id=it.id) for it in refs}

    async def cancel(self, account, ids):
        self.ended.update(ids)


@pytest.fixture
def site(tmp_path, store, monkeypatch):
    """Runs a story on a controller with so many clusters, once all of them have come to rest."""
    monkeypatch.setattr(controller, "RETRY", 0.05)
    monkeypatch.setattr(backends, "make_backend", lambda kind: queue)
    queue, now = Queue(), time.time()

    def record(name, shape):
        times = dict.fromkeys(("since", "submitted_at", "started_at", "joined_at"), now)
        job = Job(name="scheduler.0", group="scheduler", tag=name, index=0, id=name, **times)
        made = running_cluster(job).record
        made.groups["default"] = GroupState(minimum=0, maximum=1)
        made.scheduler = Endpoint(host="127.0.0.1", port=1, dashboard_port=1)
        more = {"id": name, "uid": os.getuid(), "folder": tmp_path / name, "start_time": now}
        return made.model_copy(update=more | {"spec": made.spec.with_shape("default", **shape)})

    @asynccontextmanager
    async def running(clusters, shape, keys):
        for number in range(clusters):
            store.save(record(f"c{number}", shape))
        timers = {"poll_soonest": "0.02s", "poll_quiet": "1h"}
        given = {"listen": "127.0.0.1:1", "state_dir": tmp_path, "backend": "local"}
        config = SiteConfig.parse(given | {"run_as": "self", "timers": timers} | keys)
        (loop := controller.Controller(backends.Backends(config), store)).start()
        loop.looks, loop.backend = Counter(), queue
        loop.on_settled.append(lambda cluster, now: loop.looks.update([cluster.record.id]))
        for cluster in loop.clusters.values():
            report(loop, cluster, Report())
        await comes_to_rest(loop)
        try:
            yield loop
        finally:
            await loop.close()

    def tell(story, clusters=1, shape=None, **keys):
        async def main():
            async with running(clusters, shape or {}, keys) as loop:
                await story(loop, *loop.clusters.values())

        asyncio.run(main())

    return tell


def report(loop, cluster, said):
    cluster.apply_report(said, time.time())
    loop.wake(cluster)


async def soon(condition):
    async with asyncio.timeout(5):
        while not condition():
            await asyncio.sleep(0.01)


async def comes_to_rest(loop, seconds=0.3):
    async with asyncio.timeout(30):
        while True:
            loop.looks.clear()
            await asyncio.sleep(seconds)
            if not loop.looks:
                return


def test_a_demand_among_quiet_clusters_is_work_for_few(site):
    async def story(loop, first, *others):
        loop.expect_news(first)
        await comes_to_rest(loop, 1.5)
        loop.backend.polled.clear()
        report(loop, others[-1], DEMAND)
        await soon(lambda: loop.backend.polled)
        assert loop.backend.submitted == ["c99"] and "c99-worker" in loop.backend.polled[0]
        assert len(loop.backend.polled[0]) < 50 > len(loop.looks)

    site(story, clusters=100)


def test_polls_take_every_quiet_cluster_along_in_its_turn(site, monkeypatch):
    monkeypatch.setattr(watcher, "_QUIET_A_SECOND", 3)

    async def story(loop, first, *others):
        loop.backend.polled.clear()
        for count in range(1, 6):
            loop.expect_news(first)
            await soon(lambda count=count: len(loop.backend.polled) == count)
        assert set.union(*loop.backend.polled) == set(loop.clusters)

    site(story, clusters=10)


@pytest.mark.parametrize(
    ("in_use", "timer", "code"),
    [
        (Report(clients=1), {"lease": 0.5}, "lease_over"),
        (Report(clients=1, keeps_futures=True), {"idle_timeout": 0.5}, "idle"),
    ],
)
def test_a_timer_runs_from_the_end_of_a_quiet_use(site, in_use, timer, code):
    async def story(loop, cluster):
        cluster.record.spec, cluster.record.leased = cluster.record.spec.changed(**timer), True
        report(loop, cluster, in_use)
        await comes_to_rest(loop, 0.6)
        report(loop, cluster, Report())
        left_at = time.monotonic()
        await soon(lambda: cluster.record.status not in ACTIVE)
        assert (cluster.record.cause["code"], time.monotonic() > left_at + 0.45) == (code, True)

    site(story)


def test_a_pause_ends_by_itself(site):
    async def story(loop, cluster):
        cluster.record.groups["default"].paused_until = time.time() + 0.6
        report(loop, cluster, DEMAND)
        await soon(lambda: loop.backend.submitted)
        assert time.time() >= cluster.record.groups["default"].paused_until

    site(story)


def test_a_profile_that_is_resumed_wakes_its_clusters(site):
    async def story(loop, cluster):
        loop.pause_profile("small", time.time() + 3600)
        report(loop, cluster, DEMAND)
        await comes_to_rest(loop)
        assert not loop.backend.submitted
        loop.pause_profile("small", 0)
        await soon(lambda: loop.backend.submitted)

    site(story, shape={"profile": "small"})


def test_room_that_one_cluster_frees_wakes_the_next(site):
    async def story(loop, first, second):
        report(loop, second, DEMAND)
        await comes_to_rest(loop)
        assert not loop.backend.submitted
        jobs.ended(first, first.record.jobs["scheduler.0"], time.time())
        loop.wake(first)
        await soon(lambda: loop.backend.submitted == ["c1"])

    site(story, clusters=2, limits={"per_user": {"cores": 2}})


def test_only_schedulers_that_keep_reporting_slow_the_pace():
    async def story():
        pace, job = ReportPace(), jobs.external("a.1", "default", 0)
        clusters = [running_cluster(job) for _ in range(400)]
        for cluster in 8 * clusters[:50]:
            pace.count(cluster)
        assert pace.seconds == 0
        for cluster in clusters:
            pace.count(cluster)
        assert pace.seconds == 2
        await soon(lambda: pace.seconds == 0)

    asyncio.run(story())
