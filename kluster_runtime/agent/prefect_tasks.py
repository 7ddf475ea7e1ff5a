"""What marks must know of Prefect's tasks. It never imports Prefect."""

import copy
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from .bytecode import names_in, owners_of


def is_task(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("prefect.tasks"), "Task", ()))


def with_function(task: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of a task, as if `change` had decorated its function before `@task` did."""
    changed = copy.copy(task)
    function = change(task.fn)
    vars(changed).update(vars(function), fn=function, __wrapped__=function)
    return changed


def submits_others(value: Any) -> bool:
    """Whether this is a task that hands other tasks to its flow's runner."""
    if not (is_task(value) and isinstance(value.fn, FunctionType)):
        return False
    # Much else is called `map`, so that name counts only on a task.
    return "submit" in names_in(value.fn) or any(map(is_task, owners_of("map", value.fn)))


def users_part(keywords: dict[str, Any]) -> tuple[Any, ...]:
    """The task and its parameters, if these are the keywords of Prefect's own Dask task.

    Prefect sends the whole flow along with them, which holds the marks of all its tasks.
    """
    is_prefects = "context" in keywords and is_task(keywords.get("task"))
    return (keywords["task"], keywords.get("parameters")) if is_prefects else ()
