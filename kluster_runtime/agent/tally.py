"""Keeps the demand summed as tasks change state, so that a report never visits tasks."""

import asyncio
from collections import Counter
from typing import Any

from distributed.diagnostics.plugin import SchedulerPlugin

Needs = tuple[tuple[str, float], ...]

_WANTS_A_WORKER = frozenset({"queued", "no-worker", "processing"})


class Tally(SchedulerPlugin):
    name = "kluster-tally"

    def __init__(self, scheduler: Any) -> None:
        self.scheduler = scheduler
        self.changed = asyncio.Event()
        self.scatters = 0
        self._needs_of: dict[object, Needs] = {}
        self._tasks: Counter[Needs] = Counter()
        self._worked: set[str] = set()
        scheduler.add_plugin(self)
        scheduler.handlers["scatter"] = self._scatter

    def transition(self, key: object, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if finish in _WANTS_A_WORKER:
            if key not in self._needs_of:
                required = self.scheduler.tasks[key].resource_restrictions
                needs = self._needs_of[key] = tuple(sorted(required.items())) if required else ()
                self._tasks[needs] += 1
        elif key in self._needs_of:
            needs = self._needs_of.pop(key)
            self._tasks[needs] -= 1
            if not self._tasks[needs]:
                del self._tasks[needs]
            self._worked.add(kwargs.get("worker", ""))
        self.changed.set()

    def add_worker(self, *args: Any, **kwargs: Any) -> None:
        self.changed.set()

    remove_worker = add_worker

    def restart(self, scheduler: Any) -> None:
        self._needs_of.clear()
        self._tasks.clear()

    def report(self) -> dict[str, Any]:
        scheduler = self.scheduler
        tasks = self._tasks + Counter({(): min(self.scatters, 1)})
        # A task that came and went between two reports still means that its worker is in use.
        worked, self._worked = self._worked, set()
        shuffling = shuffle_workers(scheduler)
        return {
            "demand": [{"needs": dict(needs), "tasks": count} for needs, count in tasks.items()],
            "workers": {
                str(worker.name): {
                    "busy": bool(worker.processing) or address in worked,
                    "results": len(worker.has_what),
                    "bytes": worker.nbytes,
                    "actors": bool(worker.actors),
                    "shuffling": address in shuffling,
                }
                for address, worker in scheduler.workers.items()
            },
            "published": bool(scheduler.extensions["publish"].datasets),
        }

    async def _scatter(self, **arguments: Any) -> Any:
        """Dask's own gives up after seconds; this one is demand, and outlasts the queue."""
        self.scatters += 1
        self.changed.set()
        try:
            client = arguments.get("client")
            while not self.scheduler.running and client in self.scheduler.clients:
                await asyncio.sleep(0.05)
            return await self.scheduler.scatter(**arguments)
        finally:
            self.scatters -= 1
            self.changed.set()


def shuffle_workers(scheduler: Any) -> set[str]:
    """Those whose leaving would restart a running shuffle."""
    shuffles = getattr(scheduler.plugins.get("shuffle"), "active_shuffles", {})
    return {address for shuffle in shuffles.values() for address in shuffle.participating_workers}
