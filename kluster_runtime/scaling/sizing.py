"""How many jobs each group needs for the demand."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from ..reasons import Reason
from ..spec.cluster import GROUP_RESOURCE, Group
from ..spec.units import format_memory
from .model import Demand, GroupView, Refuse, Snapshot

_MOST_FALSE_STARTS = 3
JUST_NOW = 3
_SHORTEST_STALL = 30


@dataclass
class Share:
    """The part of the demand that falls to one group."""

    workers: float = 0
    tasks: int = 0
    restricted: bool = False
    waiting: int = 0
    """Tasks that no group has room for, and that this one would take first."""

    def jobs(self, group: GroupView) -> int:
        return max(math.ceil(round(self.workers / group.shape.per_job, 6)), fewest_jobs(group))


def job_bounds(minimum: int, maximum: int, per_job: int) -> tuple[int, int]:
    """Jobs come whole: the minimum rounds up, and the maximum down as far as that allows."""
    fewest = math.ceil(minimum / per_job)
    return fewest, max(maximum // per_job, fewest)


def fewest_jobs(group: GroupView) -> int:
    return 0 if group.paused else job_bounds(group.minimum, group.maximum, group.shape.per_job)[0]


def most_jobs(group: GroupView) -> int:
    return 0 if group.paused else job_bounds(group.minimum, group.maximum, group.shape.per_job)[1]


def cheapest_first(snapshot: Snapshot) -> list[GroupView]:
    return sorted(snapshot.groups, key=lambda group: (group.shape.cost, group.name))


def share_demand(snapshot: Snapshot) -> dict[str, Share]:
    groups = cheapest_first(snapshot)
    unsure = {it.name for it in groups if it.failing or _is_stalled(it, snapshot.now)}
    shares = {group.name: Share() for group in groups}

    # Tasks with the fewest places to go choose first.
    for demand, fits in sorted(_places(snapshot), key=lambda it: (not it[0].needs, len(it[1]))):
        growing = may_start(groups, demand.needs, fits)
        # Workers that are kept anyway cost nothing more, so they are filled before any is added.
        offers = [(it, fewest_jobs(it)) for it in growing if it.name not in unsure]
        offers += [(it, most_jobs(it)) for it in growing]
        left = unplaced = demand.tasks
        for group, jobs in offers:
            share, each = shares[group.name], fits[group.name]
            free = jobs * group.shape.per_job - share.workers
            if (taken := min(left, math.floor(round(free * each, 6)))) > 0:
                share.workers += taken / each
                share.tasks += taken
                unplaced -= taken
                share.restricted |= bool(demand.needs)
                # Such a group keeps trying, but only the workers that it has are counted on.
                present = sum(len(job.workers) for job in group.jobs)
                left -= min(taken, present * each) if group.name in unsure else taken
        if unplaced > 0 and growing:
            shares[min(growing, key=lambda it: bool(it.paused)).name].waiting += unplaced
    return shares


def _is_stalled(group: GroupView, now: float) -> bool:
    return now >= stalled_at(group) and not any(job.workers for job in group.jobs)


def stalled_at(group: GroupView) -> float:
    """When a group with no worker has waited far longer than it usually does."""
    return group.waiting_since + max(_SHORTEST_STALL, 3 * group.queue_delay)


def may_start(
    groups: list[GroupView], needs: Mapping[str, float], fits: dict[str, int]
) -> list[GroupView]:
    """The groups that grow for tasks with these needs."""
    fitting = [it for it in groups if it.name in fits]
    if needs.keys() == {"memory"}:  # Not even a reserved group leaves these to GPUs.
        fitting = [it for it in fitting if not it.shape.gpus] or fitting
    fitting = [it for it in fitting if not it.shape.reserved] or fitting
    return fitting if needs else [it for it in fitting if not it.shape.gpus] or fitting


def slots_for(snapshot: Snapshot) -> Callable[[Mapping[str, float]], dict[str, int]]:
    """A function that gives the groups that fit some needs, and each worker's slots for them."""
    offered = [(it.name, it.shape.threads, it.shape.offers(it.name)) for it in _live(snapshot)]

    def fitting(needs: Mapping[str, float]) -> dict[str, int]:
        fits = {}
        for name, threads, offers in offered:
            if needs.keys() <= offers.keys():
                times = (offers[key] / it + 1e-9 for key, it in needs.items() if it > 0)
                if slots := int(min([threads, *times])):
                    fits[name] = slots
        return fits

    return fitting


def _live(snapshot: Snapshot) -> list[GroupView]:
    return [it for it in snapshot.groups if not it.removed]


def _places(snapshot: Snapshot) -> Iterator[tuple[Demand, dict[str, int]]]:
    fitting = slots_for(snapshot)
    return ((demand, fitting(demand.needs)) for demand in snapshot.demand)


def impossible(snapshot: Snapshot, deadlocked: Mapping[str, Reason]) -> Iterator[Refuse]:
    have = ""
    for demand, fits in _places(snapshot):
        groups = may_start([*snapshot.groups], demand.needs, fits)
        if not fits:
            offers = (f"{it.name} has {_listed(it.shape.offers())}" for it in _live(snapshot))
            have = have or "; ".join(offers)
            text = f"no group can run a task that needs {_listed(demand.needs)}"
            yield Refuse(
                demand.needs, f"{text}: {have}. To get one, call {_cure(demand.needs, snapshot)}"
            )
        elif not all(_cannot_start(it) or it.name in deadlocked for it in groups):
            continue
        elif name := next((it.name for it in groups if it.name in deadlocked), None):
            yield Refuse(demand.needs, f"the group {name!r} {deadlocked[name]}")
        else:
            # Only just after a failure, so that a later task gets an attempt of its own.
            last = max(groups, key=lambda it: it.failed_at)
            if snapshot.now < last.failed_at + JUST_NOW:
                text = f"the group {last.name!r} failed to start {last.false_starts} times in a row"
                yield Refuse(demand.needs, f"{text}: {last.trouble}")


def _cannot_start(group: GroupView) -> bool:
    working = any(job.workers and not (job.outdated or job.leaving) for job in group.jobs)
    return group.false_starts >= _MOST_FALSE_STARTS and not working


def _cure(needs: Mapping[str, float], snapshot: Snapshot) -> str:
    """The update after which a group fits these needs: the one that they name, or a new one."""
    shapes = {it.name: it.shape for it in _live(snapshot)}
    named = [it.removeprefix(GROUP_RESOURCE) for it in needs if it.startswith(GROUP_RESOURCE)]
    stem = "gpu" if "GPU" in needs else "big" if "memory" in needs else "extra"
    free = (it for it in (stem, *(f"{stem}{n}" for n in range(2, 99))) if it not in shapes)
    name = named[0] if named else next(free)
    shape = shapes.get(name, Group())
    lacking = {
        key: amount
        for key, amount in needs.items()
        if name not in shapes or amount > shape.offers(name).get(key, 0)
        if not key.startswith(GROUP_RESOURCE)
    }
    keys: dict[str, object] = {}
    if memory := lacking.pop("memory", 0):
        keys["memory"] = f"{math.ceil(memory / 2**30)}GiB"
    if gpus := lacking.pop("GPU", 0):
        keys["gpus"] = math.ceil(gpus)
    if lacking:
        keys["resources"] = shape.resources | lacking
    return f"cluster.update(groups={ ({name: keys})!r})"


def _listed(resources: Mapping[str, float]) -> str:
    def one(name: str, amount: float) -> str:
        if name.startswith(GROUP_RESOURCE):
            return f"the group {name.removeprefix(GROUP_RESOURCE)!r}"
        return f"{name}={format_memory(amount) if name == 'memory' else f'{amount:g}'}"

    return ", ".join(one(*resource) for resource in resources.items())
