"""Whether a task is blamed when its worker comes back in the same job."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest

from kluster_runtime.agent.scheduler.deaths import WorkerDeaths
from kluster_runtime.agent.scheduler.guard import Outbox


@pytest.mark.parametrize(("job_got_sigterm", "blame"), [(False, 1), (True, 0)])
def test_a_worker_that_is_restarted_has_crashed_unless_its_job_is_ending(job_got_sigterm, blame):
    task = Mock(suspicious=0)
    worker = Mock(processing=[task], extra={"kluster": {"group": "a", "started": 1}})
    worker.name = "a.1.0.0"
    scheduler = Mock(outbox=Outbox(), handlers={}, workers={"address": worker}, allowed_failures=3)
    scheduler.placement.guard.has_failed, scheduler.placement.suspended = False, set()
    scheduler.retries.guard = nullcontext()
    deaths = WorkerDeaths(scheduler)

    assert deaths.take_over(worker)
    if job_got_sigterm:
        scheduler.handlers["kluster_terminated"]("a.1.0")
    back = Mock(extra=worker.extra)
    back.name = worker.name
    deaths.note_return(back)
    deaths.explain({"a.1.0": True})
    assert (task.suspicious, deaths.guard.has_failed) == (blame, False)
