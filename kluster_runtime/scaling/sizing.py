"""How many jobs each group needs for the demand."""

import math
from collections.abc import Mapping

from ..spec.cluster import Group
from .model import GroupView, Snapshot


def fewest_jobs(group: GroupView) -> int:
    return math.ceil(group.minimum / group.shape.processes)


def most_jobs(group: GroupView) -> int:
    """Jobs come whole: the minimum rounds up, and the maximum down as far as that allows."""
    return max(group.maximum // group.shape.processes, fewest_jobs(group))


def share_demand(snapshot: Snapshot) -> dict[str, tuple[int, int]]:
    """For each group, the jobs that it needs and the tasks that they are for."""
    groups = sorted(snapshot.groups, key=lambda group: (group.shape.cost, group.name))
    without_gpus = [group for group in groups if not group.shape.gpus]
    workers = {group.name: 0.0 for group in groups}
    tasks = dict.fromkeys(workers, 0)

    # Tasks with requirements have fewer places to go, so they choose first.
    for demand in sorted(snapshot.demand, key=lambda demand: not demand.needs):
        left = demand.tasks
        for group in groups if demand.needs else without_gpus or groups:
            slots = _slots(group.shape, demand.needs)
            free = most_jobs(group) * group.shape.processes - workers[group.name]
            taken = min(left, math.floor(round(free * slots, 6)))
            if taken > 0:
                workers[group.name] += taken / slots
                tasks[group.name] += taken
                left -= taken

    def jobs(group: GroupView) -> int:
        needed = math.ceil(round(workers[group.name] / group.shape.processes, 6))
        return max(needed, fewest_jobs(group))

    return {group.name: (jobs(group), tasks[group.name]) for group in groups}


def _slots(shape: Group, needs: Mapping[str, float]) -> int:
    """How many such tasks one worker runs at a time."""
    offers = shape.offers
    fits = [offers.get(name, 0) / amount + 1e-9 for name, amount in needs.items() if amount > 0]
    return int(min([shape.threads, *fits]))
