"""A group that waits for a limit which its own cluster fills: others make way, or it is told."""

from ..reasons import Reason
from ..spec.cluster import SCHEDULER
from .group_plan import GroupPlan, nears_walltime
from .model import Amount, Blocked, Snapshot

# Workers that are idle for less are between two steps of a program.
LONGEST_PAUSE = 5


def make_way(groups: list[GroupPlan], snapshot: Snapshot) -> None:
    """While a group is shut out, those that hold its limit keep no job that they can spare."""
    limits = [limit for group in groups if (limit := _shut_out_by(group, snapshot))]
    for group in groups:
        if any(group.view.name in limit.held_by for limit in limits):
            group.idle_timeout = group.patience = 0


def find(groups: list[GroupPlan], snapshot: Snapshot) -> dict[str, Reason]:
    """The groups that are shut out for good, since no job of the cluster will start or end."""
    if not all(_stands_still(group, snapshot.now) for group in groups):
        return {}
    running = [it.view.name for it in groups if any(job.workers for job in it.staying)]
    for group in groups:
        if limit := _shut_out_by(group, snapshot):
            holders = [name for name in (SCHEDULER, *running) if name in limit.held_by]
            group.deadlock = Reason("deadlock", limit=limit.words, held_by=holders)
    return {it.view.name: it.deadlock for it in groups if it.deadlock}


def _shut_out_by(group: GroupPlan, snapshot: Snapshot) -> Blocked | None:
    view = group.view
    jobs = [job for job in view.jobs if not job.outdated]
    if not group.for_tasks or any(not job.queued for job in jobs):
        return None
    # The site's own limits are filled by this cluster, if its user's other clusters hold nothing.
    alone = snapshot.held.get("other clusters", Amount()) == Amount()
    if view.blocked or not alone or jobs or group.may_add:
        return view.blocked
    _, resource = snapshot.room.holds(view.job_size)
    holders = (name for name, held in snapshot.held.items() if getattr(held, resource))
    return Blocked(str(group.held_back), frozenset(holders))


def _stands_still(group: GroupPlan, now: float) -> bool:
    view = group.view
    for job in view.jobs:
        has_idled = job.idle_since is not None and now >= job.idle_since + LONGEST_PAUSE
        # An outdated job idles beside tasks that only its replacement could run.
        has_no_work = has_idled and (job.outdated or not group.share.tasks)
        if not ((job.queued and view.blocked) or has_no_work):
            return False
    grows = group.missing > 0 and group.may_add and not view.blocked
    ends_soon = any(it.departing or nears_walltime(it, view, now) for it in view.jobs)
    return len(group.staying) == len(view.jobs) and not (grows or ends_soon)
