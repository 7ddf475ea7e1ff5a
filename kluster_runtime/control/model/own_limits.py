"""Notices when a cluster's own jobs fill a backend's limit on their owner, and others wait."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...backends.base import State
from ...scaling.model import Blocked
from ...spec.cluster import SCHEDULER
from . import jobs
from .records import Intent

if TYPE_CHECKING:
    from .cluster import Cluster

_SETTLING = 3
# Slurm can keep an old reason for as long as its backfill scheduler does not reach the job.
_TIME_TO_LOOK_AGAIN = 120


@dataclass(frozen=True)
class OwnLimit:
    words: str
    held_by: frozenset[str]
    """The ids of the owner's jobs that fill it."""
    since: float
    outdated: bool = False
    """Whether one of those jobs has ended since, so that the backend's reason may be an old one."""
    refuses: bool = False
    """Whether it refuses submits, and so holds with no job waiting."""


def note(
    cluster: "Cluster", group: str, words: str, held_by: frozenset[str] | None, now: float
) -> None:
    """Take in why the group's jobs wait. `held_by` is None if it is for no limit on the owner."""
    before = cluster.own_limits.pop(group, None)
    if held_by is None:
        return
    if before is None or not before.held_by <= held_by:
        limit = OwnLimit(words, held_by, now, outdated=before is not None)
    else:
        limit = OwnLimit(words, held_by, min(before.since, now), before.outdated)
    cluster.own_limits[group] = limit
    stands_still = not any(worker.busy for worker in cluster.report.workers.values())
    due = limit.outdated and now > limit.since + _TIME_TO_LOOK_AGAIN
    if due and stands_still and _is_ours(cluster, limit):
        del cluster.own_limits[group]
        for job in cluster.jobs_of(group):  # Their replacements get a reason that is true today.
            if job.state is State.PENDING:
                jobs.stop(cluster.record, job)


def refused(
    cluster: "Cluster", group: str, words: str, held_by: frozenset[str] | None, now: float
) -> None:
    """Take in why a submit was refused. A quota's count can lag, so it takes two refusals."""
    before = cluster.own_limits.pop(group, None)
    if held_by is not None:
        repeated = before and before.held_by == held_by
        since = 0 if repeated else math.inf
        cluster.own_limits[group] = OwnLimit(words, held_by, since, refuses=True)


def let_scheduler_in(cluster: "Cluster") -> None:
    """End the workers that queued beside the scheduler, if they have taken its room."""
    early = [job for job in cluster.record.jobs.values() if job.early]
    if (limit := cluster.own_limits.get(SCHEDULER)) and any(it.id in limit.held_by for it in early):
        for job in early:
            if job.intent is not Intent.END:
                jobs.stop(cluster.record, job)


def blocking(cluster: "Cluster", group: str, now: float) -> Blocked | None:
    """The limit that the group waits for, if only this cluster's jobs fill it."""
    limit = cluster.own_limits.get(group)
    is_sure = limit and not limit.outdated and cluster.has_come(limit.since + _SETTLING, now)
    if not (limit and is_sure and _is_ours(cluster, limit)):
        return None
    if not (limit.refuses or any(job.state is State.PENDING for job in cluster.jobs_of(group))):
        return None  # The jobs that waited have started or gone, so the limit may have been raised.
    holders = {job.group for job in cluster.record.jobs.values() if job.id in limit.held_by}
    if cluster.head_job in limit.held_by:
        holders.add(SCHEDULER)
    return Blocked(limit.words, frozenset(holders))


def _is_ours(cluster: "Cluster", limit: OwnLimit) -> bool:
    return limit.held_by <= {cluster.head_job, *(job.id for job in cluster.record.jobs.values())}
