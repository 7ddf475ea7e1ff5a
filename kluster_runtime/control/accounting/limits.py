"""The site's limits on one user, over all of their clusters and apps."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from ...errors import LimitError
from ...scaling.model import UNLIMITED, Amount
from ...spec.cluster import SCHEDULER, ClusterSpec
from ...spec.policy import UserLimits
from ...spec.units import format_memory
from ..model.cluster import Cluster
from ..model.identity import User
from ..model.records import ACTIVE, Status


class LimitTracker:
    """Keeps what each user holds summed, so a plan's cost does not grow with their clusters."""

    def __init__(self, limits: UserLimits, on_change: Callable[[Cluster], None]) -> None:
        """`on_change` is called with a cluster that changes a room which may hold others back."""
        self._allowance = _allowance(limits)
        self._on_change = on_change
        self._held: dict[Cluster, dict[str, Amount]] = {}
        self._total: dict[User, Amount] = defaultdict(Amount)
        self._ample: dict[User, Amount] = defaultdict(Amount)
        """A room that would hold back none of the user's clusters."""

    def update(self, cluster: Cluster) -> Amount:
        """Count the cluster's jobs afresh, and return what its user may still add."""
        if self._allowance == UNLIMITED:
            return UNLIMITED
        user = cluster.record.user
        needs = (vars(it).values() for it in (self._ample[user], _most_asked(cluster)))
        self._ample[user] = Amount(*map(max, *needs))
        self._count(cluster, _held_by_group(cluster))
        return self._allowance - self._total[user]

    def remove(self, cluster: Cluster) -> None:
        self._count(cluster, {})
        self._held.pop(cluster, None)

    def _count(self, cluster: Cluster, held: dict[str, Amount]) -> None:
        if held != (before := self._held.get(cluster, {})):
            user, self._held[cluster] = cluster.record.user, held
            was_tight = self._is_tight(user)
            self._total[user] += sum(held.values(), Amount()) - sum(before.values(), Amount())
            if was_tight or self._is_tight(user):
                self._on_change(cluster)

    def _is_tight(self, user: User) -> bool:
        spare = self._allowance - self._total[user] - self._ample[user]
        return min(spare.cores, spare.memory, spare.gpus) < 0

    def holders(self, cluster: Cluster) -> dict[str, Amount]:
        """What each of the cluster's groups holds, and what its user's other clusters do."""
        held = self._held.get(cluster, {})
        others = self._total[cluster.record.user] - sum(held.values(), Amount())
        return held | {"other clusters": others}


def _held_by_group(cluster: Cluster) -> dict[str, Amount]:
    """Every job counts, on whichever backend, from before its submit until it is seen to end."""
    held = {}
    for group in cluster.record.groups:
        if ours := [job for job in cluster.jobs_of(group) if not job.external]:
            held[group] = cluster.total_size(group, ours)
        elif group == SCHEDULER and cluster.record.status is Status.PENDING:
            held[group] = cluster.size(group)
    return held


def _most_asked(cluster: Cluster) -> Amount:
    """No plan adds more than this: a job for each worker, and a replacement for each job."""
    groups = cluster.record.groups.items()
    return sum((cluster.size(name) * (2 * it.maximum) for name, it in groups), Amount())


def _held_by(clusters: Iterable[Cluster]) -> Amount:
    return sum((it for cluster in clusters for it in _held_by_group(cluster).values()), Amount())


def usage(limits: UserLimits, clusters: Sequence[Cluster]) -> dict[str, dict[str, float | None]]:
    """What these clusters hold, as the limits count it. None stands for no limit."""
    held = _held_by(clusters)
    active = sum(cluster.record.status in ACTIVE for cluster in clusters)
    return {
        name: {"used": used, "limit": getattr(limits, name)}
        for name, used in {"clusters": active, **vars(held)}.items()
    }


def admit(spec: ClusterSpec, limits: UserLimits, clusters: Iterable[Cluster]) -> None:
    """Refuse a new cluster that does not fit beside the user's others."""
    active = [cluster for cluster in clusters if cluster.record.status in ACTIVE]
    if limits.clusters is not None and len(active) >= limits.clusters:
        most = f"{limits.clusters} cluster{'s' * (limits.clusters != 1)}"
        raise LimitError(f"the site's limit is {most} a user; stop one first")
    scheduler = Amount.of_job(spec.scheduler)
    fitting, resource = (_allowance(limits) - _held_by(active)).holds(scheduler)
    if not fitting:
        held = _size(getattr(_held_by(active), resource), resource)
        raise LimitError(
            f"another scheduler would pass {_limit(limits, resource)}: your clusters hold {held}, "
            "their schedulers included; shrink or stop a cluster"
        )
    admit_groups(spec, limits)


def admit_groups(spec: ClusterSpec, limits: UserLimits) -> None:
    """Refuse a group of which not even one job fits beside the scheduler."""
    scheduler = Amount.of_job(spec.scheduler)
    for name, group in spec.groups.items():
        fitting, resource = (_allowance(limits) - scheduler).holds(Amount.of_job(group))
        if not fitting:
            raise LimitError(
                f"groups.{name}.{resource}: one job and the scheduler would pass "
                f"{_limit(limits, resource)}; ask for less"
            )


def fitting_jobs(spec: ClusterSpec, limits: UserLimits) -> dict[str, tuple[float, str]]:
    """For each group that a limit holds: how many jobs fit beside the scheduler, and that limit."""
    room = _allowance(limits) - Amount.of_job(spec.scheduler)
    fitting = {name: room.holds(Amount.of_job(group)) for name, group in spec.groups.items()}
    return {
        name: (count, _limit(limits, resource))
        for name, (count, resource) in fitting.items()
        if count != math.inf
    }


def _allowance(limits: UserLimits) -> Amount:
    amounts = limits.cores, limits.memory, limits.gpus
    return Amount(*(math.inf if amount is None else amount for amount in amounts))


def _limit(limits: UserLimits, resource: str) -> str:
    return f"the site's limit of {_size(getattr(limits, resource), resource)} a user"


def _size(amount: float, resource: str) -> str:
    if resource == "memory":
        return f"{format_memory(amount)} of memory"
    return f"{amount:g} {resource}"
