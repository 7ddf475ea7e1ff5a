"""Why a cluster or a group is as it is: a code with values, and the words for each code."""

from collections.abc import Callable, Mapping
from typing import Any

from .spec.units import format_memory, format_time


class Reason(dict[str, Any]):
    """Plain data, such as `{"code": "idle", "seconds": 3600}`. `str()` puts it into words."""

    def __init__(self, code: str, **values: object) -> None:
        super().__init__(code=code, **values)

    def __str__(self) -> str:
        values = dict(self)
        words = WORDS[values.pop("code")]
        return words(**values) if callable(words) else words.format(**values)


def described(reason: Reason) -> dict[str, Any]:
    """The two keys that a description has for a reason: its words, and its data."""
    return {"reason": str(reason), "cause": reason}


def _limit(resource: str, limit: float, needed: float, held: Mapping[str, float]) -> str:
    size = format_memory if resource == "memory" else "{:g}".format
    names = {"scheduler": "the scheduler", "other clusters": "your other clusters"}
    holders = ", ".join(f"{size(it)} by {names.get(by, f'group {by}')}" for by, it in held.items())
    words = f"at the site's limit on your {resource}: it is {size(limit)}"
    return f"{words}, and a job needs {size(needed)}" + (holders and f"; held are {holders}")


def _queue_limit(limit: int, queued: Mapping[str, int]) -> str:
    holders = "".join(f", group {name} has {count}" for name, count in queued.items())
    return f"at the limit on queued jobs: it is {limit}{holders}"


def _paused(by_admin: bool, seconds: float | None, holding_results: bool) -> str:
    left = f" for another {format_time(seconds)}" if seconds else ""
    return f"paused{' by the admin' * by_admin}{left}{', and holding results' * holding_results}"


def _working(tasks: int, at_maximum: bool) -> str:
    return f"working on {tasks} task{'s' * (tasks > 1)}{', at its maximum' * at_maximum}"


def _about(seconds: float) -> str:
    return f"about {seconds:.0f} s" if seconds < 120 else f"about {seconds / 60:.0f} min"


def _ready_in(tasks: int, seconds: float) -> str:
    return f"{tasks} task{'s are' if tasks > 1 else ' is'} ready in {_about(seconds)}"


def _with_delay(words: str | Callable[..., str]) -> Callable[..., str]:
    def with_delay(delay: float, **values: object) -> str:
        text = words(**values) if callable(words) else words.format(**values)
        return f"{text}, and the queue takes {_about(delay)}"

    return with_delay


def _deadlock(limit: str, held_by: list[str]) -> str:
    groups = " and ".join(it for it in held_by if it != "scheduler")
    kept = "and the group keeps results or its minimum. Put these tasks in one group"
    if not held_by:
        cause = "one of its jobs alone is over that limit. Ask for less, or choose another qos"
    elif "scheduler" not in held_by:
        cause = f"the group {groups} holds all of it, {kept}"
    elif groups:
        cause = f"the scheduler and the group {groups} hold all of it, {kept}"
    else:
        cause = "the scheduler holds the one job that you may run, or leaves too little for a "
        cause += "worker. Choose another qos or queue, ask for less"
    moved = ", or set scheduler: {backend: local}" if "scheduler" in held_by else ""
    return f"can never start: {limit}; {cause}{moved}"


def _jobs_left(before: str, user: str, backend: str, jobs: list[str], message: str) -> str:
    why, newline, log = before.partition("\n")
    left = f"{user} may still have the {backend} jobs {' '.join(jobs)}"
    return f"{why}; {left}, which an admin has to cancel ({message}){newline}{log}"


def _with_time(words: str) -> Callable[..., str]:
    return lambda seconds: words.format(format_time(seconds))


WORDS: dict[str, str | Callable[..., str]] = {
    # Why a group has its size, or why a scheduler has not started.
    "starting": "starting",
    "building": "building its environment, on the gateway's host",
    "preparing": "starting, and first preparing its environment",
    "waiting": lambda why: f"waiting: {', '.join(why)}",
    "failing": "{message}",
    "limit": _limit,
    "queue_limit": _queue_limit,
    "deadlock": _deadlock,
    "paused": _paused,
    "working": _working,
    "asked_ahead": _with_delay(lambda **ready: f"asked ahead: {_ready_in(**ready)}"),
    "beside_scheduler": "asked ahead, to wait in the queue beside the scheduler",
    "enough_workers": _with_delay("working on {tasks} tasks; more workers would find no work"),
    "tasks_held_back": "holding back {tasks} tasks, until the marked tasks after them catch up",
    "no_tasks": "no tasks",
    "fixed": "fixed at {workers}",
    "at_minimum": "at its minimum of {workers}",
    "no_scheduler": "waiting for the scheduler",
    "no_report": "waiting for the scheduler's report",
    "retired_jobs": "waiting for retired jobs to end",
    "replacing": "replacing workers that are near their walltime, or at fault",
    "updating": "replacing workers that are older than the update",
    "draining": "draining",
    "taking_over_results": "taking over results",
    "stopped": "stopped",
    # Why a worker stays, though its group has no tasks for it.
    "kept_for_graph": _with_delay(lambda **ready: f"kept for the graph: {_ready_in(**ready)}"),
    "kept_idle": _with_delay(lambda seconds: f"no tasks; workers stay for {_about(seconds)}"),
    "holding_results": "holding results",
    "holding_actor": "holding an actor",
    "holding_shuffle": "holding part of a running shuffle",
    "named_by_tasks": "running tasks that name their worker",
    "joined_by_hand": "keeping workers that were joined to it",
    "drain_put_off": "a drain was put off",
    "drain_failed": "a worker stays, since {message}",
    # Why a cluster has ended.
    "stopped_on_request": "stopped on request",
    "stopped_by_admin": "stopped by the admin {admin}",
    "idle": _with_time("idle for {}"),
    "lease_over": _with_time("its creator was silent for the lease of {}"),
    "abandoned": "its creator was silent for the lease, before its head started",
    "scheduler_silent": _with_time("its scheduler has not reported for {}"),
    "scheduler_refused": "the scheduler's job was refused: {message}",
    "scheduler_never_starts": "the scheduler's job can never start: {message}. "
    "Set these keys under scheduler, or run it outside the queue by scheduler: {{backend: local}}",
    "scheduler_ended": "the scheduler's {message}",
    "scheduler_shut_down": "its scheduler was shut down",
    "scheduler_restarted": "its scheduler was restarted, and has lost its state",
    "scheduler_unreachable": "the gateway cannot reach the scheduler at {address} ({message}); "
    "set scheduler.interface, or open that route",
    "user_barred": "the admin has barred its user",
    "backend_removed": "the site no longer has the backend {backend}; cancel any jobs left there",
    "gateway_shut_down": "the gateway was shut down",
    "jobs_left": _jobs_left,
    "head_cancelled": lambda how="cancelled": f"its head's job ended: {how}",
    "head_failed": "{message}",
    "head_unreachable": "its head cannot be reached: {message}",
    "head_gone": "it ended with no client looking: by its idle timeout or its lease, "
    "or its job was deleted",
}
