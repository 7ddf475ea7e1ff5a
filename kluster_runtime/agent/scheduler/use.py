"""What each group's workers have done, for usage and for reports. The gateway's `UseReport`."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from .guard import GuardedPlugin
from .needs import MEMORY_EVENT
from .workers import group_of


class GroupUse(GuardedPlugin):
    name = "kluster-use"
    purpose = "count what workers use"

    def __init__(self, scheduler: Any) -> None:
        super().__init__(scheduler)
        self._use: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(int))

    def count(self, worker: Any, what: str, amount: float = 1) -> None:
        self._use[group_of(worker)][what] += amount

    def note_task(self, worker: Any, gpus: float, spans: Iterable[dict[str, Any]]) -> None:
        seconds = max(0, sum(it["stop"] - it["start"] for it in spans if it["action"] == "compute"))
        use = self._use[group_of(worker)]
        use["threads"] += seconds
        use["gpus"] += seconds * gpus
        use["longest"] = max(seconds, 0.95 * use["longest"])

    def note_out_of_memory(self, worker: Any, *, died: bool) -> None:
        self.count(worker, "out_of_memory")
        self._note_most(worker, "too_small", worker.memory_limit)
        self._note_most(worker, "peak", worker.memory_limit * died)

    def log_event(self, topic: str, msg: Any) -> None:
        """A heartbeat would miss a short peak, so workers tell of theirs."""
        if topic == MEMORY_EVENT and (worker := self.scheduler.workers.get(msg.get("worker"))):
            self._note_most(worker, "peak", msg.get("peak", 0))

    def report(self) -> dict[str, dict[str, float]]:
        for use in self._use.values():
            use["memory"] = 0
        for worker in filter(group_of, self.scheduler.workers.values()):
            # In steps, so that an idle worker's heartbeats bring no new reports.
            step = max(1, worker.memory_limit // 20)
            used = step * round(worker.memory.process / step)
            self.count(worker, "memory", used)
            if worker.memory.process > 1.02 * self._use[group_of(worker)]["peak"]:
                self._note_most(worker, "peak", worker.memory.process)
            self._note_most(worker, "spilled", worker.memory.spilled)
        return {group: dict(use) for group, use in self._use.items()}

    def _note_most(self, worker: Any, what: str, amount: float) -> None:
        use = self._use[group_of(worker)]
        use[what] = max(use[what], int(amount))
