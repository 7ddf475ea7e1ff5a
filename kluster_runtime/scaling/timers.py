"""When the plan for a group may change by the passing of time alone.

The gateway plans a cluster again only then, or when something happens to it. So every comparison
with `now` in this folder has its moment here, which the simulator checks.
"""

import math
from collections.abc import Iterator

from .ahead import LONG_WAIT
from .deadlocks import LONGEST_PAUSE
from .group_plan import GroupPlan, drain_at, replace_at
from .model import Snapshot
from .sizing import JUST_NOW, stalled_at


def next_moment(group: GroupPlan, snapshot: Snapshot) -> float:
    return min((it for it in _moments(group, snapshot) if it > snapshot.now), default=math.inf)


def _moments(group: GroupPlan, snapshot: Snapshot) -> Iterator[float]:
    view, now = group.view, snapshot.now
    yield from (view.submit_after, view.failed_at + JUST_NOW, stalled_at(view))
    if snapshot.scheduler_wait is not None:
        yield now - snapshot.scheduler_wait + LONG_WAIT
    if group.use.since is not None:
        yield group.use.since + (view.delay or 0)
    if group.surplus_since is not None:
        yield from (group.surplus_since + it for it in (group.patience, group.idle_timeout))
    idle_times = group.idle_timeout, group.longest_idle, LONGEST_PAUSE
    for since in {job.idle_since for job in view.jobs if job.idle_since is not None}:
        yield from (since + it for it in idle_times)
    for job in view.jobs:
        if job.ends_at < math.inf:
            yield from (replace_at(job, view), drain_at(job, view))
    if snapshot.stages and view.waiting_since < math.inf:
        # The forecast moves steadily while jobs wait. Asking ahead allows a tenth for errors.
        arrives_at = view.waiting_since + (view.delay or 0)
        yield now + max(1, abs(arrives_at - now) / 20)
