"""`plan(snapshot) -> actions`."""

from collections import Counter

from .model import Action, Amount, GroupView, Keep, Note, Snapshot, Submit
from .shrinking import shrink
from .sizing import most_jobs, share_demand


def plan(snapshot: Snapshot) -> list[Action]:
    now, room = snapshot.now, snapshot.room
    shares = share_demand(snapshot)
    queued = sum(job.queued for group in snapshot.groups for job in group.jobs)
    actions: list[Action] = []

    for group in snapshot.groups:
        wanted, tasks = shares[group.name]
        short = wanted - sum(not job.draining and not job.leaving for job in group.jobs)
        surplus_since, held_back = None, ""
        if short < 0:
            surplus_since = now if group.surplus_since is None else group.surplus_since
            actions += shrink(group, wanted, now - surplus_since, now)
        elif short > 0:
            kept = [Keep(job.name) for job in group.jobs if job.draining][:short]
            actions += kept
            count, held_back = _step(group, short - len(kept), room, snapshot.queued_jobs - queued)
            if count and now >= group.submit_after:
                actions.append(Submit(group.name, count))
                room, queued = room.less(Amount.of_job(group.shape), count), queued + count
        reason = group.trouble or _waiting(group) or held_back or _sized_by(group, tasks, short)
        actions.append(Note(group.name, reason, surplus_since))
    return actions


def _step(group: GroupView, short: int, room: Amount, queue_places: int) -> tuple[int, str]:
    """How many jobs to submit, and what keeps that below `short`."""
    fitting, resource = room.holds(Amount.of_job(group.shape))
    count, held_back = min(
        (short, ""),
        (fitting, f"at the site's limit on your {resource}"),
        (queue_places, "at the limit on queued jobs"),
        (most_jobs(group) - len(group.jobs), "waiting for retired jobs to end"),
    )
    return max(0, min(int(count), group.largest_step or short)), held_back


def _waiting(group: GroupView) -> str:
    jobs = [job for job in group.jobs if not (job.workers or job.draining or job.leaving)]
    reasons = Counter(job.waits_for for job in jobs if job.waits_for)
    if reasons:
        return "waiting: " + ", ".join(reason for reason, _ in reasons.most_common(3))
    return "starting" if jobs else ""


def _sized_by(group: GroupView, tasks: int, short: int) -> str:
    if any(job.draining for job in group.jobs):
        return "draining"
    if short < 0:
        for job in group.jobs:
            if job.must_stay:
                return job.must_stay
        if not tasks and any(job.results for job in group.jobs):
            return "holding results"
    if group.minimum == group.maximum:
        return f"fixed at {group.minimum}"
    return f"working on {tasks} task{'s' * (tasks > 1)}" if tasks else "no tasks"
