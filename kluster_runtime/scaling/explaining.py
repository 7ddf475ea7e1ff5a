"""Why a group has its size."""

from collections import Counter

from ..reasons import Reason
from ..spec.units import Auto
from .group_plan import GroupPlan, Outlook
from .model import Snapshot
from .sizing import fewest_jobs, most_jobs


def explain(group: GroupPlan, snapshot: Snapshot) -> Reason:
    """What holds the group up comes first."""
    view = group.view
    if reason := view.paused or group.deadlock or view.trouble:
        return reason
    if group.ahead.jobs > group.wanted and group.missing <= 0 and not group.held_tasks:
        if snapshot.scheduler_wait is not None:
            return Reason("beside_scheduler")
        return Reason("asked_ahead", **_values(group.ahead, group))
    absent = [job for job in group.staying if not job.workers]
    if reasons := Counter(job.waits_for for job in absent if job.waits_for):
        return Reason("waiting", why=[reason for reason, _ in reasons.most_common(3)])
    if group.held_back or absent:
        return group.held_back or Reason("starting")
    if snapshot.scheduler_wait is not None:
        return Reason("no_scheduler")
    return _leaving(group) or _sized_by(group)


def _leaving(group: GroupPlan) -> Reason | None:
    """What the group's spare workers wait for."""
    if any(job.outdated for job in group.staying + group.draining):
        return Reason("updating")
    if any(job.name in group.expiring for job in group.staying + group.draining):
        return Reason("replacing")
    if any(not job.results or job.recipients for job in group.draining):
        return Reason("draining")
    if len(group.staying) <= group.wanted and not group.draining:
        return None
    if reason := next((job.must_stay for job in group.staying if job.must_stay), None):
        return reason
    if not group.share.tasks and not group.held_tasks:
        if group.soon.jobs > group.wanted and not group.draining:
            return Reason("kept_for_graph", **_values(group.soon, group))
        if any(job.results for job in group.view.jobs):
            return Reason("holding_results")
        if isinstance(group.view.shape.idle_timeout, Auto) and group.view.delay:
            seconds = round(group.idle_timeout)
            return Reason("kept_idle", seconds=seconds, delay=round(group.view.delay))
    return None


def _sized_by(group: GroupPlan) -> Reason:
    view, tasks = group.view, group.share.tasks
    fewest = fewest_jobs(view) * view.shape.per_job
    if group.wanted > group.for_tasks:
        return Reason("taking_over_results")
    if group.held_tasks:
        return Reason("tasks_held_back", tasks=group.held_tasks)
    if view.minimum == view.maximum:
        return Reason("fixed", workers=fewest)
    if tasks and group.for_work <= len(group.lasting) < group.for_tasks:
        return Reason("enough_workers", tasks=tasks, delay=round(view.delay or 0))
    if tasks:
        return Reason("working", tasks=tasks, at_maximum=group.wanted == most_jobs(view))
    if 0 < len(group.staying) <= group.wanted:
        return Reason("at_minimum", workers=fewest)
    return Reason("no_tasks")


def _values(outlook: Outlook, group: GroupPlan) -> dict[str, int]:
    seconds, delay = round(outlook.seconds), round(group.view.delay or 0)
    return {"tasks": outlook.tasks, "seconds": seconds, "delay": delay}
