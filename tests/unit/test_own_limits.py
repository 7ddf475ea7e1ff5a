"""A backend's limit blocks a group only for as long as something shows that it does."""

from kluster_runtime.backends.base import Seen, State
from kluster_runtime.control.model import jobs, own_limits
from kluster_runtime.control.model.records import Job
from kluster_runtime.scaling.model import Blocked

from .records import running_cluster

FULL = Blocked("too many jobs", frozenset({"default"}))


def job(index, state):
    keys = {"group": "default", "tag": "t", "since": 0, "submitted_at": 0}
    return Job(name=f"default.1.{index}", index=index, id=str(index), state=state, **keys)


def test_a_limit_is_over_when_the_last_waiting_job_starts():
    cluster = running_cluster(job(0, State.RUNNING))
    waiting = cluster.record.jobs["default.1.1"] = job(1, State.PENDING)
    own_limits.note(cluster, "default", FULL.words, frozenset({"0"}), now=1)
    assert own_limits.blocking(cluster, "default", now=10) == FULL
    jobs.seen_alive(cluster, waiting, Seen(State.RUNNING, "", "1"), 11, 11)
    assert own_limits.blocking(cluster, "default", now=12) is None


def test_a_limit_that_refuses_submits_holds_with_no_job_waiting():
    cluster = running_cluster(job(0, State.RUNNING))
    for now in (1, 2):
        own_limits.refused(cluster, "default", FULL.words, frozenset({"0"}), now)
    assert own_limits.blocking(cluster, "default", now=10) == FULL
