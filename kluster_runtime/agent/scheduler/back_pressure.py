"""Holds back tasks that make input for marked tasks, while those have input enough.

Dask loads no more than it can use, since it runs the tasks that read a block before it loads the
next. That fails when the readers wait for workers of another kind.

A task is held only while all that it leads to would wait anyway, and only while marked tasks of
that kind are ready or running. Those need nothing that is held, so every hold comes to an end.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from .. import compat
from .needs import Needs, by_priority, needs_of

# Input that waits for marked tasks may take this share of the workers' memory.
_SHARE_OF_MEMORY = 1 / 16
# A task that leads to more than this many, as one before a shuffle does, is never held.
_MOST_FOLLOWED = 50
_HELD_AT_A_TIME = 500


@dataclass
class _Input:
    """Results that wait to be read. One with several readers is shared out among them."""

    results: float = 0
    bytes: float = 0


@dataclass
class _Readers:
    """The marked tasks with the same needs that have input, or that run."""

    input_of: dict[object, _Input] = field(default_factory=lambda: defaultdict(_Input))
    total: _Input = field(default_factory=_Input)
    running: set[object] = field(default_factory=set)


class BackPressure:
    def __init__(self, scheduler: Any, waiting: dict[Needs, Any], *, is_on: bool) -> None:
        self.scheduler = scheduler
        self.waiting = waiting
        """The marked tasks that are ready and wait for a worker, by their needs."""
        self.is_on = is_on and compat.BACK_PRESSURE.is_on
        self.held: dict[object, Needs] = {}
        """For each task that is held, the needs of the tasks that it waits for."""
        self.full: set[Needs] = set()
        """The needs of the tasks that have input enough."""
        self.allowances: dict[Needs, float] = {}
        """The bytes of input that may wait. It is to be cleared when workers come or go."""
        self._tasks_submit = False
        self._held_for: dict[Needs, Any] = defaultdict(by_priority)
        self._readers: dict[Needs, _Readers] = defaultdict(_Readers)
        self._needs_of: dict[object, Needs] = {}
        self._to_reconsider: set[Any] = set()
        self._let_go: set[Any] = set()

    def note_graph(self, client: str, keys: Any) -> None:
        """A new graph may need some of the held tasks for itself."""
        self._tasks_submit |= str(client).startswith("Client-worker-")
        if self.held:
            self._to_reconsider.update(self.scheduler.tasks[it] for it in keys if it in self.held)

    def note_transition(self, task: Any, finish: str) -> None:
        """Keep the sums of the input that waits, and the held tasks."""
        if finish != "no-worker" and (needs := self.held.pop(task.key, None)):
            self._held_for[needs].discard(task)
            if not self._held_for[needs]:
                del self._held_for[needs]
        if task.key in self._needs_of and finish not in ("waiting", "no-worker"):
            self._remove_reader(task.key)
        if finish == "processing" and task.resource_restrictions and self.is_on:
            self._readers_like(task).running.add(task.key)
        elif finish == "memory" and task.waiters and not task.who_wants and self.is_on:
            for reader in task.waiters:
                if reader.resource_restrictions and reader.state == "waiting":
                    readers = self._readers_like(reader)
                    for summed in (readers.input_of[reader.key], readers.total):
                        summed.results += 1 / len(task.waiters)
                        summed.bytes += task.get_nbytes() / len(task.waiters)
                    self._weigh(self._needs_of[reader.key])

    def _readers_like(self, task: Any) -> _Readers:
        return self._readers[self._needs_of.setdefault(task.key, needs_of(task))]

    def _remove_reader(self, key: object) -> None:
        readers = self._readers[needs := self._needs_of.pop(key)]
        readers.running.discard(key)
        if own := readers.input_of.pop(key, None):
            readers.total.results -= own.results
            readers.total.bytes -= own.bytes
            self._weigh(needs)
        if not (readers.input_of or readers.running):
            del self._readers[needs]
            self.allowances.pop(needs, None)

    def _weigh(self, needs: Needs) -> None:
        total = self._readers[needs].total
        # With fewer than one result for each thread, the readers could run dry.
        if total.results > self.scheduler.total_nthreads + 0.5 and total.bytes > self._room(needs):
            self.full.add(needs)
        else:
            self.full.discard(needs)

    def _room(self, needs: Needs) -> float:
        """The input lies on the workers that cannot run its readers, if there are such."""
        if needs not in self.allowances:
            workers = self.scheduler.workers.values()
            others = [it for it in workers if any(it.resources.get(k, 0) < n for k, n in needs)]
            memory = sum(it.memory_limit or math.inf for it in others or workers)
            self.allowances[needs] = _SHARE_OF_MEMORY * memory
        return self.allowances[needs]

    def must_wait(self, task: Any) -> Needs | None:
        """The needs of the marked tasks that this one is to wait for, if there are any."""
        return self.held.get(task.key) or (self._waits_for(task) if self.full else None)

    def _waits_for(self, task: Any) -> Needs | None:
        if task.state == "processing" or task.worker_restrictions or task.host_restrictions:
            return None
        frees_input = (len(it.waiters or ()) <= 1 and not it.who_wants for it in task.dependencies)
        if task.actor or any(frees_input):
            return None
        ends, ahead = set(), [task]
        for _ in range(_MOST_FOLLOWED):
            step = ahead.pop()
            if step is not task and self._would_wait(step):
                ends.add(needs_of(step))
            elif step.who_wants or not 0 < len(step.dependents) <= _MOST_FOLLOWED:
                return None
            else:
                ahead += step.dependents
            if not ahead:  # With readers of two kinds, one would be kept waiting for the other.
                return ends.pop() if len(ends) == 1 else None
        return None

    def _would_wait(self, reader: Any) -> bool:
        """Whether the task is one of those with input enough, and could not start now anyway."""
        if (needs := needs_of(reader)) not in self.full:
            return False
        if needs in self.waiting:
            return bool(reader.priority > self.waiting[needs].peek().priority)
        # It may follow a task that runs, as the steps of a training do. But where tasks submit
        # tasks, the one that runs may be waiting for this one.
        if self._tasks_submit or not self._readers[needs].running:
            return False
        awaited = itertools.islice(reader.waiting_on or (), _MOST_FOLLOWED)
        return any(needs_of(it) == needs for it in awaited)

    def hold(self, task: Any, readers: Needs) -> None:
        self.held[task.key] = readers
        self._held_for[readers].add(task)

    def is_holding(self, readers: Needs) -> bool:
        """False where the tasks that were held for these readers now only wait for room."""
        return readers in self._held_for and bool(self._waits_for(self._held_for[readers].peek()))

    def skips_queue(self, task: Any) -> bool:
        """Also one that is let go: Dask's queue stands still while lesser tasks fill workers."""
        return task in self._let_go or bool(self.must_wait(task))

    def hold_queued(self) -> bool:
        """Take the tasks that must wait off the front of Dask's queue. False if more are left."""
        queued = self.scheduler.queued
        for _ in range(_HELD_AT_A_TIME):
            if not (self.full and queued and self.must_wait(task := queued.peek())):
                return True
            self.place_again(task)
        return False

    def release(self) -> None:
        """Let enough held tasks go to fill the workers. Each task that ends calls this again."""
        while self._to_reconsider:
            if (task := self._to_reconsider.pop()).key in self.held:
                self.place_again(task)
        if not (task := self._next_to_go()):
            return
        self._let_go = set(filter(_takes_a_slot, self._let_go))
        for _ in range(sum(it.nthreads + 1 for it in self.scheduler.running) - len(self._let_go)):
            self._let_go.add(task)
            self.place_again(task)
            if not (task := self._next_to_go()):
                return

    def place_again(self, task: Any) -> None:
        self.scheduler.transitions({task.key: "released"}, "kluster-back-pressure")

    def _next_to_go(self) -> Any:
        firsts = [it.peek() for needs, it in self._held_for.items() if not self.is_holding(needs)]
        return min(firsts, key=lambda it: it.priority, default=None)


def _takes_a_slot(task: Any) -> bool:
    worker = task.processing_on
    return worker is not None and task not in worker.long_running
