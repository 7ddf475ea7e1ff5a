"""Workers that Dask has paused for good: what fills their memory is nothing that it can spill."""

import itertools
from typing import Any

from .. import compat
from .guard import GuardedPlugin
from .needs import MEMORY_EVENT, fits
from .workers import group_of

_SAMPLE = 1000


class StuckWorkers(GuardedPlugin):
    """Has such a worker drained and replaced, once tasks wait for it. Reports tell the gateway."""

    name = "kluster-stuck"
    purpose = "replace workers that are paused for good"

    def __init__(self, scheduler: Any) -> None:
        super().__init__(scheduler)
        self.addresses: set[str] = set()

    def log_event(self, topic: str, msg: Any) -> None:
        scheduler = self.scheduler
        if topic != MEMORY_EVENT or "stuck" not in msg:
            return
        worker = scheduler.workers.get(msg["worker"])
        if not worker or worker.address in self.addresses or not self._is_awaited(worker):
            return
        self.addresses.add(worker.address)
        scheduler.use.note_out_of_memory(worker, died=False)
        scheduler.outbox.tell(
            f"stuck {group_of(worker)}",
            f"a worker of the group {group_of(worker)!r} is replaced: its tasks have left its "
            "memory so full that Dask has paused it, and it has nothing more to spill",
        )
        barriers = compat.shuffles_on(scheduler, worker.address) if compat.SHUFFLES.is_on else []
        for barrier in barriers:  # A worker cannot be drained while it has a part in one.
            compat.restart_shuffle(scheduler, barrier)
        scheduler.retries.blame_shuffles(worker, barriers)

    def remove_worker(self, scheduler: Any, worker: str, **kwargs: Any) -> None:
        self.addresses.discard(worker)

    def _is_awaited(self, worker: Any) -> bool:
        scheduler = self.scheduler
        waiting = itertools.islice(scheduler.unrunnable, _SAMPLE)
        if any(fits(it.resource_restrictions or {}, worker.resources) for it in waiting):
            return True
        return bool(worker.processing or scheduler.queued)
