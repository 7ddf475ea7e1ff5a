"""A task's needs: the resources that it requires, as a key to count and queue tasks by."""

import operator
from collections.abc import Mapping
from typing import Any

from ..compat import HeapSet

Needs = tuple[tuple[str, float], ...]

MEMORY_NEEDED = "kluster-memory"
"""The annotation with the memory that a task gets since it, or its siblings, ran out of it."""
ALONE_FOR = "kluster-alone-for"
"""The annotation with the seconds after which a suspect that takes little memory is cleared."""
MEMORY_EVENT = "kluster-memory"
"""The topic under which workers and nannies tell the scheduler of memory and of deaths."""


def needs_of(task: Any) -> Needs:
    return tuple(sorted(task.resource_restrictions.items())) if task.resource_restrictions else ()


def fits(needs: Mapping[str, float], offers: Mapping[str, float]) -> bool:
    return all(offers.get(name, 0) >= amount for name, amount in needs.items())


def memory_needed(task: Any) -> float:
    """Zero, unless the task or its siblings have run out of memory."""
    return float(task.annotations.get(MEMORY_NEEDED, 0)) if task.annotations else 0


def runs_alone(task: Any, offers: Mapping[str, float]) -> bool:
    """Whether the task gets a worker with these resources to itself."""
    return memory_needed(task) > offers.get("memory", 0) / 2


def is_tied(task: Any) -> bool:
    """Whether the task may run only on certain workers, and does not just prefer them."""
    return bool(task.worker_restrictions and not task.loose_restrictions)


def make_strict(task: Any) -> None:
    """Drop a preference for some workers. With one, Dask lets even a task's resources go unmet."""
    if task.loose_restrictions:
        task.loose_restrictions = False
        task.worker_restrictions = task.host_restrictions = None


def by_priority() -> Any:
    """An empty queue of tasks, in the order in which Dask runs them."""
    return HeapSet(key=operator.attrgetter("priority"))
