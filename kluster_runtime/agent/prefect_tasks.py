"""What marks must know of Prefect's tasks. It never imports Prefect."""

import copy
import sys
from collections.abc import Callable
from typing import Any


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
    code = is_task(value) and getattr(value.fn, "__code__", None)
    return bool(code and "submit" in code.co_names)


def without_context(keywords: dict[str, Any]) -> dict[str, Any]:
    """A Dask task's keywords, less the flow that Prefect sends along: that holds every mark."""
    if "context" in keywords and is_task(keywords.get("task")):
        return {name: it for name, it in keywords.items() if name != "context"}
    return keywords
