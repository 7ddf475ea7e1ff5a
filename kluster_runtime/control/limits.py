"""The site's limits on one user, over all of their clusters and apps."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from ..errors import LimitError
from ..scaling.model import Amount
from ..spec.cluster import SCHEDULER, ClusterSpec
from ..spec.policy import UserLimits
from ..spec.units import format_memory
from .cluster import Cluster
from .records import ACTIVE, Status


def room_left(limits: UserLimits, clusters: Iterable[Cluster]) -> Amount:
    """Every job counts, from before it is submitted until it is seen to have ended."""
    room = _allowance(limits)
    for cluster in clusters:
        room = room.less(held_by(cluster))
    return room


def held_by(cluster: Cluster) -> Amount:
    record, held = cluster.record, Amount()
    jobs = Counter(job.group for job in record.jobs.values() if not job.visitor)
    if record.status is Status.PENDING and not record.jobs:
        jobs[SCHEDULER] = 1
    for group, count in jobs.items():
        held = held.less(Amount.of_job(cluster.shape(group)), -count)
    return held


def usage(limits: UserLimits, clusters: Sequence[Cluster]) -> dict[str, dict[str, float | None]]:
    """What these clusters hold, as the limits count it. A limit of None is none."""
    held = Amount()
    for cluster in clusters:
        held = held.less(held_by(cluster), -1)
    active = sum(cluster.record.status in ACTIVE for cluster in clusters)
    return {
        name: {"used": used, "limit": getattr(limits, name)}
        for name, used in {"clusters": active, **vars(held)}.items()
    }


def admit(spec: ClusterSpec, limits: UserLimits, clusters: Iterable[Cluster]) -> None:
    """Refuse a new cluster that does not fit beside the user's others."""
    active = [cluster for cluster in clusters if cluster.record.status in ACTIVE]
    if limits.clusters is not None and len(active) >= limits.clusters:
        raise LimitError(f"the site's limit is {limits.clusters} clusters a user; stop one first")
    scheduler = Amount.of_job(spec.scheduler)
    fitting, resource = room_left(limits, active).holds(scheduler)
    if not fitting:
        raise LimitError(
            f"another scheduler would pass {_limit(limits, resource)}; shrink or stop a cluster"
        )
    for name, group in spec.groups.items():
        fitting, resource = _allowance(limits).less(scheduler).holds(Amount.of_job(group))
        if not fitting:
            raise LimitError(
                f"groups.{name}.{resource}: one job and the scheduler would pass "
                f"{_limit(limits, resource)}; ask for less"
            )


def _allowance(limits: UserLimits) -> Amount:
    amounts = limits.cores, limits.memory, limits.gpus
    return Amount(*(math.inf if amount is None else amount for amount in amounts))


def _limit(limits: UserLimits, resource: str) -> str:
    amount = getattr(limits, resource)
    size = f"{format_memory(amount)} of" if resource == "memory" else amount
    return f"the site's limit of {size} {resource} a user"
