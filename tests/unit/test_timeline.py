"""A timeline stays small and cheap, however long its cluster runs."""

from kluster_runtime.control.accounting.sampling import sample
from kluster_runtime.control.model import jobs
from kluster_runtime.control.model.reports import Report, UseReport, WorkerReport
from kluster_runtime.control.model.timeline import MOST_POINTS, Point
from kluster_runtime.control.storage.record_text import read_record, record_text

from .records import running_cluster

DAY = 86400


def reporting(cluster, memory, workers=1):
    flags = dict.fromkeys(("needed", "actors", "shuffling"), False)
    worker = WorkerReport(busy=True, started=0, results=0, bytes=0, **flags)
    names = (f"default.1.{at}" for at in range(workers))
    use = {"default": UseReport(memory=memory), "unknown": UseReport(memory=1)}
    cluster.apply_report(Report(workers=dict.fromkeys(names, worker), use=use), 0)
    return cluster


def linked(workers=1):
    return reporting(running_cluster(jobs.external("default.1", "default", 0)), 5, workers)


def test_a_day_takes_few_samples_and_fewer_writes_and_keeps_an_early_peak():
    cluster, samples, writes = linked(), set(), 0
    timeline = cluster.record.timeline
    for now in range(1, DAY):
        if now in (30, 31):
            reporting(cluster, 999 if now == 30 else 5)
        writes += sample(cluster, now)
        samples.add(timeline.sampled_at)
    assert len(samples) < 700 and 0 < writes <= DAY / 600
    series = timeline.groups["default"]
    assert MOST_POINTS / 2 <= len(series.points) <= MOST_POINTS
    assert [it.memory_used for it in series.points.values()][:2] == [999, 5]
    assert series.running_seconds == series.busy_seconds > 0.98 * DAY


def test_a_sample_is_no_change_of_the_record_and_is_stored_with_it():
    cluster = linked()
    before = cluster.record.model_dump_json()
    sample(cluster, 3)
    assert cluster.record.model_dump_json() == before
    assert read_record(record_text(cluster.record)).timeline == cluster.record.timeline
    assert cluster.record.timeline.groups["default"].points


def test_time_without_a_gateway_or_a_scheduler_is_not_filled_in():
    cluster = linked()
    for now in (1, 2, 60):
        sample(cluster, now)
    cluster.unlink(60)
    sample(cluster, 61)
    series = cluster.record.timeline.groups["default"]
    assert (list(series.points), series.running_seconds) == ([1, 2, 60], 2)


def test_a_scheduler_cannot_add_workers_or_groups():
    sample(cluster := linked(workers=50), 1)
    (series,) = cluster.record.timeline.groups.values()
    assert series.points == {1: Point(1, 1, 1, 2 * 2**30, 5)}
