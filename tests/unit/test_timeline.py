"""A timeline stays small and cheap, however long its cluster runs."""

from kluster_runtime.control.accounting.sampling import end_sample, sample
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


def test_a_quiet_day_needs_no_samples_has_no_gap_and_keeps_an_early_peak():
    sample(cluster := linked(), 0)
    sample(reporting(cluster, 999), 30)
    sample(reporting(cluster, 5), 31)
    sample(cluster, DAY)
    series = cluster.record.timeline.groups["default"]
    assert MOST_POINTS / 2 <= len(series.points) <= MOST_POINTS
    assert list(series.points) == list(range(len(series.points)))
    assert [it.memory_used for it in series.points.values()][:2] == [999, 5]
    assert series.running_seconds == series.busy_seconds == DAY


def test_a_sample_is_no_change_of_the_record_and_is_stored_with_it():
    cluster = linked()
    before = cluster.record.model_dump_json()
    sample(cluster, 3)
    assert cluster.record.model_dump_json() == before
    assert read_record(record_text(cluster.record)).timeline == cluster.record.timeline
    assert cluster.record.timeline.groups["default"].points


def test_time_without_a_gateway_or_a_scheduler_is_not_filled_in():
    cluster = linked()
    sample(cluster, 1)
    end_sample(cluster, 2)
    sample(cluster, 60)
    cluster.unlink(61)
    for now in (61, 90):
        sample(cluster, now)
    series = cluster.record.timeline.groups["default"]
    assert (list(series.points), series.running_seconds) == ([1, 2, 60, 61], 2)


def test_a_scheduler_cannot_add_workers_or_groups():
    sample(cluster := linked(workers=50), 1)
    (series,) = cluster.record.timeline.groups.values()
    assert series.points == {1: Point(1, 1, 1, 2 * 2**30, 5)}
