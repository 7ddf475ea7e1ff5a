"""Which of a dead worker's tasks may have taken its memory."""

import heapq
import math
import operator
from typing import Any


class Evidence:
    """What the scheduler knew of a worker as it died. The cause is learned only later."""

    def __init__(self, worker: Any, alone: Any, shuffles: list[str]) -> None:
        """`alone` is the task that the worker had said it was running alone, if there is one."""
        self.worker = worker
        self.shuffles = shuffles
        """The barriers of the shuffles that it had a part in."""
        self._alone = alone
        self._given = [it for it in worker.processing if not it.actor]
        self._seceded = set(worker.long_running)
        self._likely = may_be_running(worker)
        # Inputs take memory as they arrive, which is before their task runs.
        large = worker.resources.get("memory", math.inf) / 4
        self._fetching = {
            it for it in self._given if it in self._likely if _to_fetch(it, worker) > large
        }

    def suspects(self, running: list[str] | None) -> dict[Any, bool]:
        """The suspects, and for each whether it had the worker to itself.

        `running` has the keys that a nanny found. Where a whole job is killed, there is no nanny.
        """
        if running is None:
            found = [it for it in self._given if it in self._likely]
        else:
            found = [it for it in self._given if repr(it.key) in running or it in self._fetching]
        if self._alone:
            found = list(dict.fromkeys([self._alone, *self._fetching]))
        elif not (found or running):  # What it held was too much, and the next task meets that.
            return {it: False for it in self._given if it in self._likely}
        # One that has seceded most likely waits for another, which is then the first suspect.
        at_work = [it for it in found if it not in self._seceded] or found
        cancelled = set(running or ()) - {repr(it.key) for it in self._given}
        is_one = len(at_work) == 1 and not cancelled
        return {it: is_one and it in at_work for it in found}


def may_be_running(worker: Any) -> set[Any]:
    """The tasks that ran at a worker's last heartbeat, and those that it would start next."""
    first = heapq.nsmallest(2 * worker.nthreads, worker.processing, operator.attrgetter("priority"))
    return {
        *first,
        *worker.long_running,
        *(it for it in worker.executing if it in worker.processing),
    }


def _to_fetch(task: Any, worker: Any) -> int:
    return sum(it.get_nbytes() for it in task.dependencies if worker not in (it.who_has or ()))
