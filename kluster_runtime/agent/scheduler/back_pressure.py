"""Holds back tasks that make input for marked tasks, while those have input enough.

Dask loads no more than it can use, since it runs the tasks that read a block before it loads the
next. That fails when the readers wait for workers of another kind.

A task is held only while all that it leads to would wait for a worker anyway, behind tasks that are
ready. Those need nothing that is held, so a hold ends as soon as they have run.
"""

import math
import operator
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from .. import compat
from .needs import Needs, by_priority, needs_of

# Input that waits for marked tasks may take this share of the workers' memory.
_SHARE_OF_MEMORY = 1 / 16
# A task that leads to more than this many, as one before a shuffle does, is never held.
_MOST_FOLLOWED = 50


@dataclass
class _Input:
    """The results that tasks read. One that several tasks read is shared out among them."""

    results: float = 0
    bytes: float = 0


@dataclass
class BackPressure:
    scheduler: Any
    waiting: dict[Needs, Any]
    """The marked tasks that are ready and wait for a worker, by their needs."""
    full: set[Needs] = field(default_factory=set)
    """The needs whose waiting tasks have input enough."""
    held: dict[object, Needs] = field(default_factory=dict)
    """For each task that is held, the needs of the tasks that it waits for."""
    allowances: dict[Needs, float] = field(default_factory=dict)
    """The bytes of input that may wait. It is to be cleared when workers come or go."""
    _held_for: dict[Needs, Any] = field(default_factory=lambda: defaultdict(by_priority))
    _to_reconsider: set[Any] = field(default_factory=set)
    _input_of: dict[object, _Input] = field(default_factory=dict)
    _input_for: dict[Needs, _Input] = field(default_factory=lambda: defaultdict(_Input))

    def add_reader(self, task: Any, needs: Needs) -> None:
        self._input_of[task.key] = own = _Input()
        for result in task.dependencies:
            readers = len(result.waiters or ()) or 1
            own.results += 1 / readers
            own.bytes += result.get_nbytes() / readers
        self._count(needs, own, 1)

    def remove_reader(self, task: Any, needs: Needs) -> None:
        self._count(needs, self._input_of.pop(task.key), -1)

    def _count(self, needs: Needs, change: _Input, sign: int) -> None:
        total = self._input_for[needs]
        total.results += sign * change.results
        total.bytes += sign * change.bytes
        if needs not in self.waiting:
            del self._input_for[needs]
            self.allowances.pop(needs, None)
            self.full.discard(needs)
        elif not compat.BACK_PRESSURE.is_on:
            return
        # With fewer than one result for each thread, the readers could run dry.
        elif total.results > self.scheduler.total_nthreads and total.bytes > self._allowed(needs):
            self.full.add(needs)
        else:
            self.full.discard(needs)

    def _allowed(self, needs: Needs) -> float:
        """The input lies on the workers that cannot run its readers, if there are such."""
        if needs not in self.allowances:
            workers = self.scheduler.workers.values()
            others = [it for it in workers if any(it.resources.get(k, 0) < n for k, n in needs)]
            memory = sum(it.memory_limit or math.inf for it in others or workers)
            self.allowances[needs] = _SHARE_OF_MEMORY * memory
        return self.allowances[needs]

    def must_wait(self, task: Any) -> Needs | None:
        """The needs of the marked tasks that this one is to wait for, if there are any."""
        if not self.full or task.key in self.held:
            return self.held.get(task.key)
        if task.state == "processing" or task.worker_restrictions or task.host_restrictions:
            return None
        # Running the last reader of a result frees that result.
        if task.actor or any(len(it.waiters or ()) <= 1 for it in task.dependencies):
            return None
        readers, ahead = None, [task]
        for _ in range(_MOST_FOLLOWED):
            step = ahead.pop()
            needs = needs_of(step)
            behind = needs in self.full and step.priority > self.waiting[needs].peek().priority
            if behind and step is not task:
                readers = needs
            elif step.who_wants or not 0 < len(step.dependents) <= _MOST_FOLLOWED:
                return None
            else:
                ahead += step.dependents
            if not ahead:
                return readers
        return None

    def hold(self, task: Any, readers: Needs) -> None:
        self.held[task.key] = readers
        self._held_for[readers].add(task)

    def forget(self, task: Any) -> None:
        if (readers := self.held.pop(task.key, None)) is not None:
            self._held_for[readers].discard(task)
            if not self._held_for[readers]:
                del self._held_for[readers]

    def reconsider(self, keys: Any) -> None:
        """A new graph may need some of the held tasks for itself."""
        self._to_reconsider.update(self.scheduler.tasks[key] for key in keys if key in self.held)

    def hold_queued(self) -> None:
        """Take the tasks that must wait off the front of Dask's queue."""
        queued = self.scheduler.queued
        while self.full and queued and self.must_wait(task := queued.peek()):
            self.place_again(task)

    def release(self) -> None:
        """Let as many held tasks go as there is room for. Each task that ends calls this again."""
        while self._to_reconsider:
            if (task := self._to_reconsider.pop()).key in self.held:
                self.place_again(task)
        if self._held_for.keys() <= self.full:
            return
        workers = self.scheduler.running
        room = sum(max(0, it.nthreads + 1 - len(it.processing - it.long_running)) for it in workers)
        while room and (task := self._next_to_go()):
            self.place_again(task)
            room -= task.key not in self.held

    def place_again(self, task: Any) -> None:
        self.scheduler.transitions({task.key: "released"}, "kluster-back-pressure")

    def _next_to_go(self) -> Any:
        firsts = (tasks.peek() for needs, tasks in self._held_for.items() if needs not in self.full)
        return min(firsts, key=operator.attrgetter("priority"), default=None)
