"""Shuffles, which tie their workers together: one that leaves makes the whole start over."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .. import compat
from .failures import more_time
from .guard import GuardedPlugin
from .needs import needs_of
from .workers import group_of, is_fresh, is_out_of_time, time_left

# A worker with this long to live is as good as any.
_LONG_ENOUGH = 600
# With less than this, it is worse than one that has a GPU.
_TOO_SHORT = 30


class Shuffles(GuardedPlugin):
    name = "kluster-shuffles"
    purpose = "choose the workers for a shuffle"

    def __init__(self, scheduler: Any) -> None:
        super().__init__(scheduler)
        self._began: dict[str, float] = {}
        """By barrier: when the shuffle's first attempt began."""
        self._restarted: set[str] = set()
        if compat.SHUFFLES.is_on:
            with self.guard:
                compat.around_shuffle_placement(scheduler, self._on_best_workers)

    @contextmanager
    def _on_best_workers(self, key: str) -> Iterator[None]:
        """Narrow Dask's choice. It spreads outputs over all workers, and each must then stay."""
        barrier = self.scheduler.tasks[key]
        asked = barrier.worker_restrictions
        with self.guard:
            self._began.setdefault(key, time.time())
            running, closed = self.scheduler.running, self.scheduler.placement.reservations.closed
            workers = self._fit_for(barrier.dependents) or running - closed or running
            barrier.worker_restrictions = sorted(it.address for it in _best_of(workers)) or asked
        try:
            yield
        finally:
            barrier.worker_restrictions = asked

    def _fit_for(self, outputs: Any) -> set[Any]:
        kinds = {
            (needs_of(it), *(it.worker_restrictions or ()), *(it.host_restrictions or ())): it
            for it in outputs
        }
        scheduler = self.scheduler
        fitting = map(scheduler.fitting_workers, kinds.values())
        able = set(scheduler.running).intersection(*(it for it in fitting if it is not None))
        # One output that needs a reserved worker takes the others there.
        places = [scheduler.placement.reservations.unreserved(it, able) for it in kinds.values()]
        return able.intersection(*places) or set().union(*places)

    def allow_restart(self, task: Any) -> None:
        """The task's needs have changed, so its shuffles may start over for it once more."""
        if compat.SHUFFLES.is_on:
            self._restarted -= compat.barriers_among(task.dependencies)

    def start_over_for(self, task: Any) -> bool:
        """Restart the shuffle of an output that was placed before any fitting worker had started.

        False if the task is no output, or if starting over has not helped before.
        """
        keys = compat.barriers_before(task) if compat.SHUFFLES.is_on else set()
        if not keys or keys & self._restarted:
            return False
        self._restarted |= keys
        for key in keys:
            compat.restart_shuffle(self.scheduler, key)
        return True

    def outlasting(self, worker: Any) -> dict[str, str]:
        """What to say of each shuffle that has taken this worker's whole walltime, by barrier."""
        if not (self._began and is_out_of_time(worker)):
            return {}
        return {
            key: f"a shuffle has run for {time.time() - self._began[key]:.0f} s, the whole life of "
            f"a worker of the group {group_of(worker)!r}, and starts over whenever one of its "
            f"workers ends; {more_time(worker)}, or shuffle less at a time"
            for key in compat.shuffles_on(self.scheduler, worker.address)
            if key in self._began and is_fresh(worker, self._began[key])
        }

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if key in self._began and finish in ("released", "erred", "forgotten"):
            barrier = self.scheduler.tasks.get(key)
            wanted = barrier and any(
                it.state != "memory" and (it.waiters or it.who_wants) for it in barrier.dependents
            )
            if finish != "released" or not wanted:  # Otherwise it is starting over.
                del self._began[key]
                self._restarted.discard(key)


def _best_of(workers: set[Any]) -> list[Any]:
    plain = [it for it in workers if "GPU" not in it.resources]
    enough = [it for it in workers if time_left(it) > _TOO_SHORT]
    chosen = [it for it in enough if "GPU" not in it.resources] or enough or plain or list(workers)
    longest = max(map(time_left, chosen), default=0)
    return [it for it in chosen if time_left(it) >= min(longest / 2, longest, _LONG_ENOUGH)]
