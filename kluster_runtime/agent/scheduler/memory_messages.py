"""What the user is told of tasks that run out of memory."""

import math
from collections.abc import Mapping
from typing import Any

import cloudpickle

from ..marks import GROUP_RESOURCE
from .memory_needs import Step
from .workers import group_of


def _in_units(size: float) -> str:
    return f"{size / 2**30:.3g}GiB" if 2**30 <= size < 999 * 2**30 else f"{size / 2**20:.0f}MiB"


def retry(task: Any, worker: Any, step: Step, was_alone: bool, how: str) -> str:
    where = f"the {_in_units(worker.memory_limit)} of a worker of the group {group_of(worker)!r}"
    if step.group:
        moves = f"so it moves to the group {step.group!r}"
        return f"the task {task.key!r} ran out of memory in {where} ({how}), {moves}"
    if was_alone:
        return f"the task {task.key!r} ran out of memory in {where} ({how}), and runs again alone"
    return (
        f"the task {task.key!r} and others ran out of memory in {where} ({how}), "
        "so each runs again alone"
    )


def refusal(
    task: Any, worker: Any, asked: Mapping[str, float], sizes: Mapping[str, float], how: str
) -> str:
    """The text of `OutOfMemory`. `sizes` has the memory of the groups that the task may run in."""
    group, had = group_of(worker), worker.memory_limit
    if GROUP_RESOURCE + group in asked:
        why = "It is marked for that group, so it was not moved"
    elif not sizes and task.worker_restrictions:
        why = "It names that worker, so it was not moved"
    else:
        why = "No group that may be started for it has more"
    raised = max(sizes, key=lambda it: (sizes[it], it == group), default=group)
    return (
        f"the task {task.key!r} ran out of memory, with the {_in_units(had)} of a worker of the "
        f"group {group!r} to itself ({how}). {why}. {_cure(raised, 2 * had)}"
    )


def inputs_move(task: Any) -> str:
    inputs = _in_units(task.get_nbytes_deps())
    return f"the task {task.key!r} has {inputs} of inputs, so it goes to a group with more memory"


def inputs_refusal(task: Any, sizes: Mapping[str, float]) -> str:
    group, inputs = max(sizes, key=sizes.__getitem__), task.get_nbytes_deps()
    return (
        f"the task {task.key!r} has {_in_units(inputs)} of inputs, and a worker of the group "
        f"{group!r} has {_in_units(sizes[group])} of memory. If it gathers a whole collection, "
        f"write that to storage instead. {_cure(group, 2 * inputs)}"
    )


def shuffle_move(worker: Any, step: Step) -> str:
    return (
        f"workers of the group {group_of(worker)!r} have run out of memory twice during a shuffle, "
        f"so the whole shuffle moves to the group {step.group!r}"
    )


def shuffle_refusal(barrier: Any, worker: Any, failures: int) -> str:
    group, had = group_of(worker), worker.memory_limit
    return (
        f"workers of the group {group!r} have run out of their {_in_units(had)} of memory "
        f"{failures} times during the shuffle {barrier.key!r}. {_cure(group, 2 * had)}"
    )


def _cure(group: str, memory: float) -> str:
    more = {group: {"memory": f"{math.ceil(memory / 2**30)}GiB"}}
    return (
        f"Raise groups.{group}.memory, as with cluster.update(groups={more!r}), and then compute "
        "it again, or retry() its future"
    )


def pickled_error(scheduler: Any, task: Any, worker: Any, text: str) -> bytes:
    """`OutOfMemory`, for any client: one may have no Kluster, or a release without that class."""

    # Nested, so that it travels whole.
    def load(key: object, last_worker: object, allowed_failures: int, text: str) -> Any:
        import pkgutil

        from distributed import KilledWorker

        try:
            kind = pkgutil.resolve_name("kluster_runtime:OutOfMemory")
        except (ImportError, AttributeError):
            error = type("OutOfMemory", (KilledWorker, MemoryError), {"__str__": lambda _: text})
            return error(key, last_worker, allowed_failures)
        return kind(key, last_worker, allowed_failures, text)

    class Error:
        def __reduce__(self) -> tuple[Any, ...]:
            return load, (task.key, worker and worker.clean(), scheduler.allowed_failures, text)

    return bytes(cloudpickle.dumps(Error()))
