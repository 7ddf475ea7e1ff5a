"""Decides which jobs to submit and which to retire, from a snapshot of a cluster."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from ..reasons import Reason
from . import ahead, deadlocks, idling, work
from .explaining import explain
from .group_plan import GroupPlan, share_limits
from .model import Action, GroupView, Note, Snapshot, Submit
from .shrinking import shrink
from .sizing import cheapest_first, impossible, most_jobs, share_demand
from .timers import next_moment


def plan(snapshot: Snapshot) -> list[Action]:
    snapshot = work.without_held_tasks(snapshot)
    shares = share_demand(snapshot)
    groups: list[GroupPlan] = []
    for view in cheapest_first(snapshot):
        groups.append(GroupPlan(view, shares[view.name], [*groups], snapshot.room, snapshot.now))
    pools = work.pools_of(groups, snapshot)
    idling.note_use(groups, work.groups_awaited(snapshot, pools), snapshot.now)
    work.size_groups(groups, snapshot, pools)
    share_limits(groups, snapshot)
    ahead.look_ahead(groups, snapshot, pools)
    deadlocks.make_way(groups, snapshot)
    actions: list[Action] = []
    for place in reversed(range(len(groups))):
        actions += shrink(groups[place], groups[place + 1 :], snapshot.now)
    actions += _grow(groups, snapshot)
    actions += impossible(snapshot, deadlocks.find(groups, snapshot))
    for it in groups:
        why, until = explain(it, snapshot), next_moment(it, snapshot)
        actions.append(Note(it.view.name, why, it.surplus_since, it.use, until))
    return actions


def _grow(groups: list[GroupPlan], snapshot: Snapshot) -> Iterator[Submit]:
    room = snapshot.room
    queued: Counter[str | None] = Counter()  # By backend: each has a queue of its own.
    for view in snapshot.groups:
        queued[view.shape.backend] += view.unproven + sum(job.queued for job in view.jobs)
    # Under a limit, the groups that some tasks cannot do without come first, and guesses last.
    for group in sorted(groups, key=lambda it: (it.missing <= 0, not it.share.restricted)):
        view = group.view
        short = max(group.missing, group.ahead.jobs - len(group.lasting))
        if short <= 0:
            continue
        places = snapshot.queued_jobs - queued[view.shape.backend]
        its_share = group.most_queued - len(group.queued)
        fitting, resource = min(
            room.holds(view.job_size), (places, ""), (its_share, group.short_of)
        )
        # Each job near its walltime may have one replacement beside it.
        allowed = most_jobs(view) + min(len(group.expiring), most_jobs(view))
        count = int(min(short, fitting, allowed - len(view.jobs)))
        if count < group.missing:
            at_limit = count == fitting and _at_limit(resource, view, snapshot)
            group.held_back = at_limit or Reason("retired_jobs")
        count = min(count, view.largest_batch or short)
        if count > 0 and snapshot.now >= view.submit_after:
            yield Submit(view.name, count)
            room -= view.job_size * count
            queued[view.shape.backend] += count
            guessed = max(0, count - max(0, group.missing))
            group.use = replace(group.use, guessed=group.use.guessed + guessed)


def _at_limit(resource: str, view: GroupView, snapshot: Snapshot) -> Reason:
    """The limit on `resource` and what holds it; with no resource, the limit on queued jobs."""
    if not resource:
        same_queue = (it for it in snapshot.groups if it.shape.backend == view.shape.backend)
        queued = Counter(it.name for it in same_queue for job in it.jobs if job.queued)
        return Reason("queue_limit", limit=snapshot.queued_jobs, queued=dict(queued))
    held = {by: size for by, it in snapshot.held.items() if (size := getattr(it, resource))}
    limit = getattr(snapshot.room, resource) + sum(held.values())
    needed = getattr(view.job_size, resource)
    return Reason("limit", resource=resource, limit=limit, needed=needed, held=held)
