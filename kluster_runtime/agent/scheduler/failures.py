"""Fails tasks that can never run, with the client's own exception class."""

import math
import pickle
import re
import time
from collections.abc import Iterable
from typing import Any

from ..compat import fail_task
from ..marks import GROUP_RESOURCE
from .needs import Needs, fits, needs_of
from .workers import about, group_of, is_fresh

UNFINISHED = ("waiting", "queued", "no-worker", "processing")
_WORKER_NAME = re.compile(r"(.+)\.(\d+\.\d+|joined-\w+)\.\d+")


def refuse(scheduler: Any, texts: dict[Needs, str], patience: float) -> None:
    """Fail the tasks that have waited for `patience` with requirements that no group can meet."""
    overdue = time.monotonic() - patience
    for task, since in list(scheduler.unrunnable.items()) if texts else ():
        text = since <= overdue and texts.get(needs_of(task))
        # A worker from elsewhere may have what the groups lack.
        if text and task.state == "no-worker" and not scheduler.fitting_workers(task):
            refuse_task(scheduler, task, text)
    closed = scheduler.placement.reservations.closed
    while () in texts and scheduler.queued and len(scheduler.workers) == len(closed):
        refuse_task(scheduler, scheduler.queued.peek(), texts[()])


def refuse_stranded(
    scheduler: Any, stranded: Iterable[Any], patience: float, workers_awaited_at: float
) -> None:
    """Fail those of these tasks that name workers or hosts, none of which can ever run them."""
    overdue = time.monotonic() - patience
    for task in list(stranded):
        if task.state != "no-worker" or _can_run_on_one(scheduler, task):
            continue
        if scheduler.shuffles.start_over_for(task):
            return
        # A job that is on its way may land on that host. It never has an earlier worker's address.
        awaited_at = workers_awaited_at if names_hosts(scheduler, task) else 0
        if max(scheduler.unrunnable[task], awaited_at) <= overdue:
            named = sorted({*(task.worker_restrictions or ()), *(task.host_restrictions or ())})
            text = (
                f"the task {task.key!r} may run only on {', '.join(map(str, named[:5]))}, and the "
                "cluster has no such worker with what the task needs. Workers come and go: choose "
                "a group with on(), keep its workers with minimum, or add allow_other_workers=True"
            )
            refuse_task(scheduler, task, text)


def names_hosts(scheduler: Any, task: Any) -> bool:
    """Whether the task names a real host. Dask takes a departed worker's name for a host's."""
    return any(
        not (worker := _WORKER_NAME.fullmatch(str(host)))
        or worker[1] not in scheduler.placement.groups
        for host in task.host_restrictions or ()
    )


def _can_run_on_one(scheduler: Any, task: Any) -> bool:
    """Whether a worker that the task names fits it. A paused or draining one may yet take it."""
    addresses = set(task.worker_restrictions or ())
    for host in map(scheduler.coerce_hostname, task.host_restrictions or ()):
        addresses.update(scheduler.host_info.get(host, {}).get("addresses", ()))
    return any(
        fits(task.resource_restrictions or {}, worker.resources)
        for worker in filter(None, map(scheduler.workers.get, addresses))
    )


def cut_off(scheduler: Any, worker: Any) -> None:
    """Send the running tasks of a worker whose walltime is over to ones that live long enough."""
    placement, now = scheduler.placement, time.time()
    for task, seconds in list(worker.executing.items()):
        if task.processing_on is not worker:
            continue
        placement.life_needed[task.key] = 2 * seconds
        if not is_fresh(worker, now - seconds):
            continue
        needs = task.resource_restrictions or {}
        if group := _longer_lived(placement.groups, about(worker)["asked"] or math.inf, needs):
            # The worker is about to go, so its count of resources in use may be wrong.
            worker.used_resources[GROUP_RESOURCE + group] = 1
            task.resource_restrictions = {**needs, GROUP_RESOURCE + group: 1}
        else:
            text = (
                f"the task {task.key!r} ran for {seconds:.0f} s, the whole life of a worker of the "
                f"group {group_of(worker)!r}; {more_time(worker)}, or split the task"
            )
            refuse_task(scheduler, task, text)


def more_time(worker: Any) -> str:
    """The cure for work that takes longer than this worker has lived."""
    hours = math.ceil(2 * (about(worker)["walltime"] or 1) / 3600)
    longer = {group_of(worker): {"walltime": f"{hours}h"}}
    return f"raise that group's walltime, as with cluster.update(groups={longer!r})"


def _longer_lived(groups: dict[str, Any], than: float, needs: dict[str, float]) -> str | None:
    """The group with the longest walltime, if that is more than the seconds `than`."""

    def life(name: str) -> float:
        return float(groups[name]["walltime"] or "inf")

    def suits(offers: dict[str, float]) -> bool:
        spare_gpu = "GPU" in offers and "GPU" not in needs
        return not spare_gpu and fits(needs, offers)

    longer = [name for name in groups if life(name) > than and suits(groups[name]["offers"])]
    return max(longer, key=life, default=None)


def refuse_task(scheduler: Any, task: Any, text: str) -> None:
    """Fail a task with `NoWorkerGroup`, pickled by hand since this process may lack the class."""
    arguments = pickle.dumps((text,), protocol=2)[2:-1]
    error = b"ckluster_runtime.errors\nNoWorkerGroup\n" + arguments + pickle.REDUCE + pickle.STOP
    fail_task(scheduler, task, error, f"NoWorkerGroup({text!r})")
