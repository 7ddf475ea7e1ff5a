"""Workers that are closed to most tasks: those of reserved groups, and those that run one alone."""

import asyncio
from collections.abc import Iterable
from typing import Any

from .. import compat
from ..marks import GROUP_RESOURCE
from .guard import Guard
from .needs import fits, is_tied, memory_needed, runs_alone

_STIMULUS = "kluster-reopen"


class Reservations:
    def __init__(self, scheduler: Any, guard: Guard, *, is_on: bool) -> None:
        self.scheduler, self._guard = scheduler, guard
        self.is_on = is_on and compat.RESERVING.is_on
        self.reserved: set[Any] = set()
        self.closed: set[Any] = set()
        """The reserved workers, if another group takes the tasks that have no needs."""
        self._offers: list[dict[str, float]] = []
        """Those of the groups that are not reserved."""
        self._given_to: dict[Any, Any] = {}
        """The tasks that run alone, each with the worker that it was given to."""

    def find(self, groups: dict[str, dict[str, Any]]) -> None:
        """Note which workers are reserved."""
        self._offers = [it["offers"] for it in groups.values() if not it.get("reserved")]
        pins = {GROUP_RESOURCE + name for name, it in groups.items() if it.get("reserved")}
        workers = self.scheduler.workers.values() if pins and self.is_on else ()
        before, self.reserved = self.reserved, {it for it in workers if pins & it.resources.keys()}
        self.closed = self.reserved if self._offers else set()
        for worker in self.closed - before:
            self.scheduler.check_idle_saturated(worker)

    def taken(self) -> set[Any]:
        """The workers that run a task alone."""
        return {task.processing_on or worker for task, worker in self._given_to.items()}

    def are_any_closed(self) -> bool:
        return bool(self.closed or self._given_to)

    def is_closed(self, worker: Any) -> bool:
        """Whether the worker takes no task that has no needs."""
        return worker in self.closed or bool(self._given_to and worker in self.taken())

    def open_to(self, task: Any, workers: set[Any] | None) -> set[Any] | None:
        """Of these workers (None for all), those that may take the task now."""
        workers = self.unreserved(task, workers)
        if not self._given_to or memory_needed(task) or is_tied(task):
            return workers
        return set(self.scheduler.running if workers is None else workers) - self.taken()

    def unreserved(self, task: Any, workers: set[Any] | None) -> set[Any] | None:
        """These workers, without those that are reserved for other tasks."""
        is_named = workers and (task.worker_restrictions or task.host_restrictions)
        needs = task.resource_restrictions or {}
        if not self.reserved or is_named or not self._fits_unreserved(needs):
            return workers
        if workers is None or (task.loose_restrictions and not needs):
            workers = set(self.scheduler.running)
        return workers - self.reserved

    def _fits_unreserved(self, needs: dict[str, float]) -> bool:
        """The plan's `may_start` has the same rule: for memory alone, GPUs do not count."""
        for_memory = needs.keys() == {"memory"}
        return any(fits(needs, it) and not (for_memory and "GPU" in it) for it in self._offers)

    def note_transition(self, task: Any, start: str, finish: str) -> None:
        if finish == "processing" and self.is_on and (worker := task.processing_on):
            if runs_alone(task, worker.resources):
                self._given_to[task] = worker
                self.scheduler.check_idle_saturated(worker)
        elif start == "processing" and task in self._given_to:
            self.reopen_soon()

    def reopen_soon(self) -> None:
        """Give tasks to the workers that no longer run one alone, once this transition ends."""
        if self._given_to:
            asyncio.get_running_loop().call_soon(self._guard.wrap(self._reopen_free))

    def _reopen_free(self) -> None:
        before = set(self._given_to.values())
        self._given_to = {
            it: it.processing_on for it in self._given_to if it.processing_on and memory_needed(it)
        }
        self.reopen(before - self.taken())

    def reopen(self, workers: Iterable[Any]) -> None:
        if not self.is_on:  # None was closed, and Dask may lack what follows.
            return
        scheduler = self.scheduler
        for worker in scheduler.running.intersection(workers):
            scheduler.check_idle_saturated(worker)
            waiting = scheduler.bulk_schedule_unrunnable_after_adding_worker(worker)
            scheduler.transitions(waiting, _STIMULUS)
        scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=_STIMULUS)
