"""The unfinished graph, summed into stages as tasks change state. The gateway forecasts from it.

A stage has the tasks with one name, one set of needs and one depth, so they can run side by side.
"""

import operator
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ..compat import HeapSet
from .failures import UNFINISHED
from .guard import GuardedPlugin
from .needs import MEMORY_NEEDED, Needs, needs_of

StageKey = tuple[int, str, Needs]

# The gateway's limits for one report. Deeper stages are reported as those before them finish.
_MOST_STAGES = 100
_MOST_INPUTS = 16
_AVERAGED = 20
_NEW_FOR = 5
_JOBLIBS = ("batch_of_", "mixed_batch_of_")


@dataclass(eq=False)
class _Stage:
    key: StageKey
    prefix: Any
    """Dask's record of all tasks with this name."""
    is_new: bool
    seconds: float | None = None
    finished: int = 0
    added: int = 0
    tasks: Counter[str] = field(default_factory=Counter)
    """The unfinished ones, as "waiting", "ready" or "held"."""
    reads: Counter[StageKey] = field(default_factory=Counter)
    """The dependencies of all that were added, by their stage."""
    held_for: Needs = ()
    began: float | None = None


class StageTracker(GuardedPlugin):
    name = "kluster-stages"
    purpose = "follow the graph, and asks for workers only when tasks are ready"

    def __init__(self, scheduler: Any) -> None:
        super().__init__(scheduler)
        self.restart(scheduler)

    def fall_back(self) -> None:
        self.scheduler.remove_plugin(self.name)
        self.restart(self.scheduler)

    def restart(self, scheduler: Any) -> None:
        self._stages: dict[StageKey, _Stage] = {}
        self._by_depth = HeapSet(key=operator.attrgetter("key"))
        self._of: dict[object, tuple[_Stage, str]] = {}

    def transition(self, key: object, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        task = self.scheduler.tasks[key]
        may_move = finish in UNFINISHED and MEMORY_NEEDED in (task.annotations or ())
        if may_move and key in self._of and self._of[key][0].key[2] != needs_of(task):
            stage, before = self._of.pop(key)
            stage.tasks[before] -= 1
            self._drop_if_empty(stage)
        if finish in UNFINISHED and key not in self._of:
            self._add(task)
        if key not in self._of:
            return
        stage, before = self._of.pop(key)
        stage.tasks[before] -= 1
        # A task that is rescheduled passes through "released".
        if finish in UNFINISHED or (finish == "released" and (task.waiters or task.who_wants)):
            state = "waiting" if finish in ("waiting", "released") else "ready"
            if readers := self.scheduler.placement.back_pressure.held.get(key):
                state, stage.held_for = "held", readers
            stage.tasks[state] += 1
            self._of[key] = stage, state
            return
        for span in kwargs.get("startstops") or ():
            if span["action"] == "compute":
                stage.finished += 1
                seconds, mean = max(0, span["stop"] - span["start"]), stage.seconds or 0
                stage.seconds = mean + (seconds - mean) / min(stage.finished, _AVERAGED)
        self._drop_if_empty(stage)

    def _drop_if_empty(self, stage: _Stage) -> None:
        if not stage.tasks.total():
            del self._stages[stage.key]
            self._by_depth.discard(stage)

    def _add(self, task: Any) -> None:
        """Put the task in its stage, after the dependencies that Dask has yet to tell us of."""
        stack = [task]
        while stack:
            task = stack[-1]
            inputs = [it for it in task.dependencies if it.state not in ("memory", "erred")]
            if unknown := [it for it in inputs if it.key not in self._of]:
                stack += unknown
            elif stack.pop().key not in self._of:
                reads = Counter(self._of[it.key][0].key for it in inputs)
                stage = self._stage_for(task, 1 + max(reads)[0] if reads else 0)
                for earlier in sorted(reads, reverse=True):
                    if earlier in stage.reads or len(stage.reads) < _MOST_INPUTS:
                        stage.reads[earlier] += reads[earlier]
                stage.added += 1
                stage.tasks["waiting"] += 1
                self._of[task.key] = stage, "waiting"

    def _stage_for(self, task: Any, depth: int) -> _Stage:
        prefix = task.prefix
        if (key := (depth, prefix.name, needs_of(task))) not in self._stages:
            self._stages[key] = _Stage(key, prefix, is_new=prefix.duration_average < 0)
            self._by_depth.add(self._stages[key])
        return self._stages[key]

    def report(self) -> list[dict[str, Any]]:
        running: dict[_Stage, list[float]] = {}
        for worker in self.scheduler.workers.values():
            for task, seconds in worker.executing.items():
                if task.key in self._of:
                    running.setdefault(self._of[task.key][0], []).append(max(0, seconds))
        front = [self._by_depth.pop() for _ in range(min(_MOST_STAGES, len(self._stages)))]
        self._by_depth |= front
        places = {stage.key: place for place, stage in enumerate(front)}
        return [self._described(stage, places, running.get(stage, [])) for stage in front]

    def _described(
        self, stage: _Stage, places: dict[StageKey, int], running: list[float]
    ) -> dict[str, Any]:
        # Until one of its own has finished, Dask's average for tasks of that name stands in.
        if not stage.finished and stage.prefix.duration_average >= 0:
            stage.seconds = stage.prefix.duration_average
        if stage.began is None and (stage.finished or stage.prefix.states["processing"]):
            stage.began = time.monotonic()
        new_for = time.monotonic() - stage.began if stage.is_new and stage.began else _NEW_FOR
        held, back_pressure = stage.tasks["held"], self.scheduler.placement.back_pressure
        held = held if held and back_pressure.is_holding(stage.held_for) else 0
        ready, seconds = stage.tasks["ready"] + stage.tasks["held"] - held, stage.seconds
        if seconds and ready and stage.key[1].startswith(_JOBLIBS):
            # joblib sends a batch only as another ends. Expect as much again as it has had done.
            seconds *= 1 + stage.finished / ready
        return {
            "needs": dict(stage.key[2]),
            "ready": ready,
            "waiting": stage.tasks["waiting"],
            "inputs": {
                places[it]: n / stage.added for it, n in stage.reads.items() if it in places
            },
            "seconds": seconds,
            "running": len(running),
            "spent": _rounded(sum(running)),
            "new_for": new_for if new_for < _NEW_FOR else None,
            "held": held,
            "held_for": dict(stage.held_for),
        }


def _rounded(seconds: float) -> float:
    """To two digits, so that a long task does not bring a new report with each heartbeat."""
    return float(f"{seconds:.2g}")
