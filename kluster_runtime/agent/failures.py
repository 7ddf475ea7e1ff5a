"""Fails tasks that can never run, with the client's own exception class."""

import pickle
import time
from typing import Any

from .marks import GROUP_RESOURCE
from .placement import group_of, is_fresh, needs_of

_STIMULUS = "kluster-no-worker-group"


def refuse(scheduler: Any, refusals: list[dict[str, Any]], patience: float) -> None:
    """Fail the tasks that have waited for `patience` with requirements that no group meets."""
    texts = {tuple(sorted(refusal["needs"].items())): refusal["text"] for refusal in refusals}
    overdue = time.monotonic() - patience
    for task, since in list(scheduler.unrunnable.items()) if texts else ():
        text = since <= overdue and texts.get(needs_of(task))
        # A worker from elsewhere may have what the groups lack.
        if text and task.state == "no-worker" and not scheduler.fitting_workers(task):
            _fail(scheduler, task, text)


def cut_off(scheduler: Any, worker: Any) -> None:
    """The worker's walltime is over: its running tasks go to workers that live long enough."""
    placement, now = scheduler.placement, time.time()
    for task, seconds in list(worker.executing.items()):
        if task.processing_on is not worker:
            continue
        placement.life_needed[task.key] = 2 * seconds
        if not is_fresh(worker, now - seconds):
            continue
        needs = task.resource_restrictions or {}
        if group := _longer_lived(placement.groups, group_of(worker), needs):
            # The worker is about to go, so its count of resources in use may be wrong.
            worker.used_resources[GROUP_RESOURCE + group] = 1
            task.resource_restrictions = {**needs, GROUP_RESOURCE + group: 1}
        else:
            text = (
                f"the task {task.key!r} ran for {seconds:.0f} s, the whole life of a worker of the "
                f"group {group_of(worker)!r}; raise that group's walltime, or split the task"
            )
            _fail(scheduler, task, text, worker=worker.address)


def _longer_lived(groups: dict[str, Any], than: str, needs: dict[str, float]) -> str | None:
    def life(name: str) -> float:
        return float(groups[name]["walltime"] or "inf")

    def fits(offers: dict[str, float]) -> bool:
        spare_gpu = "GPU" in offers and "GPU" not in needs
        return not spare_gpu and all(offers.get(name, 0) >= it for name, it in needs.items())

    longer = [name for name in groups if life(name) > life(than) and fits(groups[name]["offers"])]
    return max(longer, key=life, default=None)


def _fail(scheduler: Any, task: Any, text: str, **where: str) -> None:
    # Pickled by hand, as a call of the class by its name: this process need not have it.
    arguments = pickle.dumps((text,), protocol=2)[2:-1]
    error = b"ckluster_runtime.errors\nNoWorkerGroup\n" + arguments + pickle.REDUCE + pickle.STOP
    details = {"exception": error, "exception_text": text, "cause": task.key, **where}
    recommendations, to_clients, to_workers = scheduler._transition(
        task.key, "erred", _STIMULUS, **details
    )
    scheduler.send_all(to_clients, to_workers)
    scheduler.transitions(recommendations, _STIMULUS)
