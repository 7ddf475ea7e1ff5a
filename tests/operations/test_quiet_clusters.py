"""The loop leaves quiet clusters alone, and misses nothing that is due. The queue is a stand-in."""

import asyncio
import os
import time
from collections import Counter
from contextlib import asynccontextmanager
from unittest.mock import AsyncMock, Mock, patch

import pytest

from kluster_runtime.backends.base import Seen, State
from kluster_runtime.backends.local import Local
from kluster_runtime.control.model import jobs
from kluster_runtime.control.model.description import describe
from kluster_runtime.control.model.identity import Caller
from kluster_runtime.control.model.records import ACTIVE, GroupState, Job
from kluster_runtime.control.model.reports import DemandReport, Endpoint, Report, WorkerReport
from kluster_runtime.control.reconcile import backends, builds, controller, poll_turns
from kluster_runtime.control.reconcile.queue import ReportPace
from kluster_runtime.control.service import Bounds, Service
from kluster_runtime.errors import KlusterError
from kluster_runtime.extras.console.history import ChartHistory
from kluster_runtime.gateway.routes.agents import Agents
from kluster_runtime.spec.site import SiteConfig

from ..unit.records import running_cluster

DEMAND = Report(demand=[DemandReport(needs={}, tasks=1)])
IDLE = WorkerReport(busy=0, needed=0, started=0, results=0, bytes=0, actors=0, shuffling=0)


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
    monkeypatch.setattr(poll_turns, "QUIET_A_SECOND", 3)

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


def test_clusters_that_have_long_waited_take_turns_and_hold_up_none_with_news():
    job = jobs.external("a.1", "default", 0)
    *waiting, with_news = (running_cluster(job) for _ in range(301))
    turns = poll_turns.PollTurns()
    for cluster in waiting:
        turns.add(cluster)
    turns.add(with_news, has_news=True)
    polls = []
    for _ in range(6):
        polls.append(turns.take())
        for cluster in polls[-1]:
            turns.add(cluster)
    assert all(with_news in it and len(it) <= 61 for it in polls)
    assert len(set().union(*polls)) == 301


def test_only_schedulers_that_keep_reporting_slow_the_pace():
    async def story():
        pace, job = ReportPace(), jobs.external("a.1", "default", 0)
        clusters = [running_cluster(job) for _ in range(400)]
        for cluster in 16 * clusters[:25]:
            pace.count(cluster)
        assert pace.seconds == 0
        for cluster in clusters:
            pace.count(cluster)
        assert pace.seconds == 4
        await soon(lambda: pace.seconds == 0)

    asyncio.run(story())


def test_a_rush_paces_only_the_schedulers_that_have_reported_lately(site, monkeypatch):
    async def story(loop, busy, quiet):
        monkeypatch.setattr(ReportPace, "seconds", 2)
        quiet.reported_at -= 60
        for cluster in (busy, quiet):
            loop.settle(cluster)
        assert (busy.orders()["pace"], quiet.orders()["pace"]) == (2, 0)
        assert busy.next_timer < time.time() + 60 < quiet.next_timer

    site(story, clusters=2)


def test_a_pause_counts_down_with_no_work(site):
    async def story(loop, cluster):
        def left():
            return describe(cluster, time.time())["groups"]["default"]["cause"]["seconds"]

        loop.pause_profile("small", time.time() + 60)
        await comes_to_rest(loop)
        before = left()
        await soon(lambda: left() < before - 1)
        assert not loop.looks

    site(story, shape={"profile": "small"})


def test_a_joined_job_keeps_its_cluster_in_no_poll(site):
    async def story(loop, first, joined):
        joined.record.jobs["default.joined"] = jobs.external("default.joined", "default", 0)
        report(loop, joined, Report(workers={"default.joined.0": IDLE}))
        await comes_to_rest(loop)
        assert "default.joined" in joined.record.jobs
        loop.backend.polled.clear()
        with patch.object(poll_turns, "QUIET_A_SECOND", 0):
            loop.expect_news(first)
            await soon(lambda: loop.backend.polled)
        assert loop.backend.polled[0] == {"c0"}

    site(story, clusters=2)


def test_a_cancel_waits_for_no_turn(site):
    async def story(loop, cluster):
        cluster.record.groups["default"].minimum = 1
        loop.wake(cluster)
        await soon(lambda: cluster.jobs_of("default") and cluster.jobs_of("default")[0].id)
        report(loop, cluster, Report(workers={"default.1.0.0": IDLE}))
        await comes_to_rest(loop, 0.6)
        caller = Caller(cluster.record.user, cluster.record.app, frozenset())
        Service(loop, None).resize(caller, cluster, Bounds(maximum=0, cancel=True))
        await soon(lambda: loop.backend.ended == {"c0-worker"})

    site(story)


def test_a_failing_store_is_tried_at_a_bounded_rate_and_then_catches_up(site, store):
    async def story(loop, *clusters):
        with patch.object(store, "save", side_effect=KlusterError("the disk is full")):
            for cluster in clusters:
                cluster.record.groups["default"].maximum = 7
                loop.settle(cluster)
            assert clusters[-1].next_timer > time.time() + 0.3
        await soon(lambda: store.get("c99").groups["default"].maximum == 7)

    site(story, clusters=100)


def test_an_agent_is_left_with_no_order_from_between_two_reconciles(site):
    async def story(loop, cluster):
        socket = AsyncMock()
        cluster.lost_jobs["default.1.0"] = 0, Seen(State.ENDED)  # The next reconcile drops it.
        loop.spawn(Agents(loop, None)._send_orders(cluster, socket))
        await soon(lambda: socket.send_json.called)
        loop.settle(cluster)
        await soon(lambda: not socket.send_json.call_args.args[0]["interrupted"])

    site(story)


def test_a_build_that_a_client_starts_is_announced(site):
    async def story(loop, cluster):
        build = Mock(by_gateway=True, group="default")
        loop.site = loop.site.model_copy(update={"sudo": Mock(builds=True)})
        version, done = cluster.version, asyncio.Event()
        with patch.multiple(builds, _build_for=lambda *_: build, _run=lambda _: done.wait()):
            assert loop.builds.holds_up(cluster, "default")
            await soon(lambda: cluster.version > version)

    site(story)


def test_a_cluster_that_uses_up_its_budget_still_gets_charts(site):
    async def story(loop, cluster):
        charts = ChartHistory(loop, time.time())
        cluster.apply_report(DEMAND, time.time())
        cluster.plan_budget.spend(1)
        charts.note_settled(cluster, time.time())
        await charts.sample(time.time())
        assert charts.tasks(cluster, "default") == 1

    site(story)
