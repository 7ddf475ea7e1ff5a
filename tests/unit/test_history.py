import asyncio
import os
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kluster_runtime.control.model.records import Job
from kluster_runtime.control.model.reports import DemandReport, Report
from kluster_runtime.extras.console import history
from kluster_runtime.extras.console.history import ChartHistory
from kluster_runtime.extras.console.series import STEPS, Charts, add_point
from kluster_runtime.scaling.model import Demand, Snapshot
from kluster_runtime.scaling.sizing import share_demand

from .records import running_cluster
from .test_plan import group

GAP = (None, None, None)


def at(points, time):
    return [point for point in points if point[0] <= time][-1][1:]


@given(st.lists(st.tuples(st.integers(1, 20), st.none() | st.integers(0, 9)), max_size=40))
def test_a_step_shows_the_peak_of_what_held_in_it_and_a_gap_shows_nothing(changes):
    charts, held = Charts(), []
    for seconds, value in [(1, 0), *changes]:
        charts.add(len(held), None if value is None else {"g": (value,) * 3})
        held += [value] * seconds
    points, known = charts.shown("g", 900, 900, []), [it or 0 for it in held]
    for now, value in enumerate(held):
        if value is None:
            assert at(points, now) == GAP
        else:
            # The value that gives way at a step's very start may count for that step.
            start = now // 3 * 3
            assert max(known[start : start + 3]) <= at(points, now)[0]
            assert at(points, now)[0] <= max(known[max(0, start - 1) : start + 3])
    assert at(points, len(held) + 3) == (held[-1],) * 3


def test_charts_are_bounded_however_busy_and_invent_nothing_for_it():
    charts = Charts()
    for now in range(0, 90_000, 3):
        charts.add(now, None if now % 30 == 3 else {"g": (now % 700, 700, 2**63 * (now % 2))})
    points = charts.series["g"][900]
    assert (len(points), points[0][0] <= 90_000 - 900) == (STEPS + 2, True)
    assert len(charts.model_dump_json()) < 40_000
    day = charts.shown("g", 24 * 3600, 90_000, [])
    assert {at(day, now) for now in range(3603, 90_000, 300)} == {GAP}


def test_points_stay_in_order_when_the_clock_is_put_back():
    points = []
    for now, value in ((600, 1), (630, 2), (90, 3), (93, 0)):
        add_point(points, 3, now, (value, value, value))
    assert [point[:2] for point in points] == [(600, 1), (603, 1), (630, 3), (633, 0)]


class Gateway:
    """One run of a gateway, from `now` on."""

    def __init__(self, state, now, names="x", created_at=0):
        job = Job(name="j", group="default", tag="", index=0, since=0, submitted_at=0)
        self.clusters, self.paused_profiles = {it: running_cluster(job) for it in names}, {}
        self.site, self.now = SimpleNamespace(state_dir=state), now
        self.history, self.spawn = ChartHistory(self, now), asyncio.create_task
        for name, cluster in self.clusters.items():
            cluster.record.id, cluster.record.start_time = name, created_at
            self.history.note_settled(cluster, now)
        self.wait(1)

    def report(self, tasks, names="x"):
        """None stands for a scheduler that is cut off."""
        for cluster in map(self.clusters.get, names):
            if tasks is None:
                cluster.unlink(self.now)
            else:
                cluster.apply_report(Report(demand=[DemandReport(needs={}, tasks=tasks)]), self.now)
            self.history.note_settled(cluster, self.now)
        return self

    def wait(self, seconds):
        async def run():
            for _ in range(seconds):
                await self.history.sample(self.now)
                await self.history.save()
                self.now += 1

        asyncio.run(run())
        return self

    def tasks(self, *times, name="x"):
        points = self.history.of(self.clusters[name], 900, self.now)["default"]
        return [at(points, time)[-1] for time in times]


def test_a_restart_a_freeze_and_a_silent_scheduler_are_gaps(tmp_path):
    Gateway(tmp_path, 100).report(5).wait(30)
    second = Gateway(tmp_path, 200).report(2).wait(30).report(None).wait(30).report(8).wait(30)
    second.now += 50
    second.wait(10)
    assert second.tasks(120, 150, 202, 245, 270, 320, 345) == [5, None, 2, None, 8, None, 8]
    third = Gateway(tmp_path, 400).wait(90).report(8).wait(10)
    assert third.tasks(120, 150, 320, 345, 380, 480, 495) == [5, None, None, 8, None, None, 8]


def test_a_restart_before_a_cluster_was_created_is_no_gap_of_its_own(tmp_path):
    Gateway(tmp_path, 10).wait(5)
    second = Gateway(tmp_path, 50, "y", created_at=50).report(5, "y").wait(5)
    assert second.history.of(second.clusters["y"], 24 * 3600, 60)["default"] == [(0, 0, 1, 5)]


def test_a_restart_loads_and_rewrites_only_the_charts_that_changed_meanwhile(tmp_path, monkeypatch):
    Gateway(tmp_path, 100, "xyz").report(5, "xyz").wait(30)
    loaded, load = [], ChartHistory._load
    monkeypatch.setattr(ChartHistory, "_load", lambda *it: loaded.append(it[1]) or load(*it))
    Gateway(tmp_path, 200, "xyz").wait(10).report(5, "xy").report(0, "z").wait(100)
    assert loaded == ["z"]
    third = Gateway(tmp_path, 400, "xyz")
    assert third.tasks(120, 150, 250, 350) == [5, None, 5, None]
    assert third.tasks(120, 150, 250, 350, name="z") == [5, None, 0, None]


def test_a_cluster_is_looked_into_once_for_many_reports_and_never_while_quiet(
    tmp_path, monkeypatch
):
    gateway, looks, workers = Gateway(tmp_path, 100), [], history.workers
    monkeypatch.setattr(history, "workers", lambda *it: looks.append(it) or workers(*it))
    gateway.report(1).report(2).report(3).wait(10).report(3).wait(10)
    assert (len(looks), gateway.tasks(110)) == (1, [3])


@pytest.mark.parametrize("damage", [b"", b"\xff" * 99, b'null\n{"series": {"default": 1}}', b"[1]"])
def test_a_damaged_file_loses_only_its_own_chart(tmp_path, damage):
    Gateway(tmp_path, 100, "xy").report(5, "xy").wait(30)
    for name in ("x", "absences.json"):
        (tmp_path / "charts" / name).write_bytes(damage)
        os.utime(tmp_path / "charts" / name, (130, 130))
    second = Gateway(tmp_path, 200, "xy").report(5, "xy").wait(30)
    assert (second.tasks(220), second.tasks(120, 150, 220, name="y")) == ([5], [5, None, 5])


def test_what_a_full_disk_loses_is_a_gap(tmp_path, monkeypatch, caplog):
    def full(path, text):
        raise OSError(28, "No space left on device")

    gateway = Gateway(tmp_path, 100).report(5).wait(30)
    with monkeypatch.context() as patch:
        patch.setattr(history, "_write", full)
        for tasks in range(200):
            gateway.report(1000 + tasks).wait(1)
        assert gateway.tasks(120, 150, 330) == [5, None, 1199]
        assert Gateway(tmp_path, 400).tasks(120, 150, 330) == [5, None, None]
    assert caplog.text.count("No space left") == 2  # Once for each gateway.
    gateway.wait(10)
    assert Gateway(tmp_path, 400).tasks(120, 150, 335) == [5, None, 1199]


def test_only_the_clusters_that_ended_last_keep_their_charts(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MOST_ENDED", 2)
    gateway = Gateway(tmp_path, 100, "abcde").report(5, "abcde").wait(1)
    for age, name in enumerate("abcde"):
        os.utime(tmp_path / "charts" / name, (age, age))
    *_, last = (gateway.clusters.pop(name) for name in "bcde")

    async def end():
        await gateway.history.note_end(last)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    asyncio.run(end())
    assert {it.name for it in tmp_path.glob("charts/*")} == {"a", "d", "e", "absences.json"}


def test_tasks_that_no_worker_can_take_yet_count_where_they_would_go():
    groups = (
        group(name="cpu", maximum=2),
        group(name="wide", cores=2, threads=2, maximum=1),
        group(name="gpu", gpus=1, view={"paused": "paused"}),
    )
    seen = Snapshot(0, groups, (Demand(50), Demand(7, {"GPU": 1})))
    shares = {name: (it.tasks, it.waiting) for name, it in share_demand(seen).items()}
    assert shares == {"cpu": (2, 46), "wide": (2, 0), "gpu": (0, 7)}
