"""A task's needs: the resources that it requires, as a key to count and queue tasks by."""

import operator
from typing import Any

from ..compat import HeapSet

Needs = tuple[tuple[str, float], ...]


def needs_of(task: Any) -> Needs:
    return tuple(sorted(task.resource_restrictions.items())) if task.resource_restrictions else ()


def by_priority() -> Any:
    """An empty queue of tasks, in the order in which Dask runs them."""
    return HeapSet(key=operator.attrgetter("priority"))
