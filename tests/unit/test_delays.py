"""The estimate of a group's delay, and the file that keeps what it is made from."""

import pytest

from kluster_runtime.control.accounting.delays import STARTING, Forecast, QueueDelays
from kluster_runtime.control.model.records import Job

from .records import running_cluster

NOW = 1e9


@pytest.fixture
def cluster():
    return running_cluster(Job(name="a", group="default", tag="", index=0, since=0, submitted_at=0))


def test_the_closest_source_counts(cluster, tmp_path):
    delays, shape = QueueDelays(tmp_path / "file"), cluster.shape("default")

    def estimate():
        delay = delays.estimate(cluster, "default", NOW)
        return delay and (delay.seconds - STARTING, delay.source)

    delays.note("slurm", shape, 1, NOW)
    assert estimate() is None
    delays.note("local", shape.changed(queue="other"), 10, NOW)
    assert estimate() == (10, "other jobs")
    cluster.forecasts["default"] = Forecast(NOW, 20)
    assert estimate() == (20, "forecast")
    delays.note("local", shape.changed(job_cpu=64), 30, NOW)
    assert estimate() == (30, "like jobs")
    delays.note("local", shape, 40, NOW)
    assert estimate() == (40, "like jobs")
    for wait in (50, 3600):  # The batch's second job has waited for its first.
        cluster.record.groups["default"].note_delay(NOW, wait + STARTING)
    assert estimate() == (50, "own jobs")


def test_heads_add_to_one_file_and_one_odd_wait_changes_little(cluster, tmp_path):
    (path := tmp_path / "file").write_text("damaged")
    heads = [QueueDelays(path) for _ in range(4)]
    for head, wait in zip(heads, (1, 60, 3600, 70), strict=True):
        head.note("local", cluster.shape("default"), wait, NOW)
        head.save(head.take_unsaved())
    assert QueueDelays(path).estimate(cluster, "default", NOW).seconds == 70 + STARTING
    assert QueueDelays(path).estimate(cluster, "default", NOW + 8 * 86400) is None
