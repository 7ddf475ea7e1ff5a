"""Shares the limits among the groups whose jobs have to wait in a queue.

Waiting jobs count against the limits. Without a share for each group, those of a group in a closed
partition would keep every other group from starting.
"""

from collections import Counter

from .draft import Draft
from .model import Amount, Snapshot


def share_limits(groups: list[Draft], snapshot: Snapshot) -> None:
    """Sets `most_queued` for each group that cannot have all the jobs that it wants."""
    wants = {group: count for group in groups if (count := _wants_queued(group)) > 0}
    if len(wants) < 2:
        return
    # A job that has not started can be taken back, so its room is shared out anew.
    room, places = snapshot.room, snapshot.queued_jobs
    for view in snapshot.groups:
        room = room.less(Amount.of_job(view.shape), -sum(job.queued for job in view.jobs))

    # One job each, in turns. A group that waits already goes first, so it keeps its oldest job.
    in_turn = sorted(wants, key=lambda it: (not it.queued, not it.share.restricted))
    given: Counter[Draft] = Counter()
    while in_turn and given.total() < places:
        group = in_turn.pop(0)
        job = Amount.of_job(group.view.shape)
        if given[group] < wants[group] and room.holds(job)[0]:
            given[group] += 1
            room = room.less(job)
            in_turn.append(group)
    for group, count in wants.items():
        if given[group] < count:
            group.most_queued = given[group]
            fitting, resource = room.holds(Amount.of_job(group.view.shape))
            group.short_of = "" if fitting else resource


def _wants_queued(group: Draft) -> int:
    """A group in trouble tries few jobs at a time, so it could not use more."""
    count = group.wanted - sum(not job.queued for job in group.lasting)
    return min(count, len(group.queued) + 1) if group.view.failing else count
