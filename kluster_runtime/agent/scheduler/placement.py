"""Where the scheduler may put a task.

Dask gives all tasks with resources to the first worker that fits, and later workers must steal
them. Here they wait on the scheduler until a worker has room, as other tasks do.
"""

import asyncio
import math
import time
from collections import defaultdict
from typing import Any

from ..marks import GROUP_RESOURCE
from .back_pressure import BackPressure
from .guard import GuardedPlugin
from .needs import Needs, by_priority, make_strict, memory_needed, needs_of
from .reservations import Reservations
from .workers import about, is_fresh, job_of, time_left

# A worker holds a second round of tasks that are known to be shorter than this.
_SHORT_TASK = 10.0


def _well_formed(needs: Any) -> bool:
    return isinstance(needs, dict) and all(
        isinstance(name, str) and isinstance(amount, int | float) and math.isfinite(amount)
        for name, amount in needs.items()
    )


def _at_stake(worker: Any) -> tuple[float, ...]:
    return worker.used_resources["memory"], worker.nbytes, len(worker.processing)


class Placement(GuardedPlugin):
    name = "kluster-placement"
    purpose = "queue tasks that need resources, and leaves that to Dask"

    def __init__(self, scheduler: Any, groups: dict[str, dict[str, Any]], *, holds: bool) -> None:
        super().__init__(scheduler)
        self.holds = holds
        """Whether tasks with resources wait on the scheduler for room."""
        self.groups = groups
        self.reservations = Reservations(scheduler, self.guard, is_on=holds)
        self.life_needed: dict[object, float] = {}
        """By task that a walltime has cut off: the seconds that its next worker must have."""
        self.suspended: set[object] = set()
        """Tasks that wait to hear why their worker has died."""
        self._preferred: dict[object, set[str]] = {}
        """By task for a group: the workers that it named with `allow_other_workers`."""
        self._granted: dict[str, float | None] = {}
        self._waiting: dict[Needs, Any] = defaultdict(by_priority)
        self.back_pressure = BackPressure(scheduler, self._waiting, is_on=holds)
        self._waits_as: dict[object, Needs] = {}
        self._given: dict[str, set[Any]] = defaultdict(set)
        self._first_joined: dict[object, float] = {}
        self._filling = False

    def grant(self, walltimes: dict[str, float | None]) -> None:
        """Take in the walltimes, by job, that differ from what the job's group asks for."""
        if walltimes != self._granted:
            self._granted = walltimes
            for address in self.scheduler.workers:
                self.add_worker(self.scheduler, address)

    def set_groups(self, groups: dict[str, dict[str, Any]]) -> None:
        """Take in the groups as they are after an update."""
        if groups != self.groups:
            self.groups = groups
            before = self.reservations.reserved
            self.reservations.find(groups)
            self.reservations.reopen(before | self.reservations.reserved)

    def fall_back(self) -> None:
        self.holds = False
        self._waiting.clear()
        self.reservations = Reservations(self.scheduler, self.guard, is_on=False)
        self.back_pressure = BackPressure(self.scheduler, self._waiting, is_on=False)
        self.resume_all()

    def resume_all(self) -> None:
        """Let every task that has no worker look for one again."""
        self.suspended.clear()
        again = {task.key: "released" for task in self.scheduler.unrunnable}
        self.scheduler.transitions(again, "kluster-resume")

    def is_rerun(self, task: Any) -> bool:
        return task.key in self.life_needed or task.key in self.suspended

    def is_held(self, task: Any) -> bool:
        special = task.worker_restrictions or task.host_restrictions or task.loose_restrictions
        exempt = special or task.actor or self.is_rerun(task)
        return bool(self.holds and task.resource_restrictions and not exempt)

    def restricted_on(self, worker: Any) -> set[Any]:
        given = self._given[worker.address]
        given -= {task for task in given if task.processing_on is not worker}
        return given

    def narrow(self, task: Any, valid: set[Any] | None) -> set[Any] | None:
        """Of the workers that Dask finds valid, those that may take the task now."""
        if self.guard.has_failed:
            return valid
        if task.key in self.suspended or self.back_pressure.must_wait(task):
            return set()
        valid = self.reservations.open_to(task, valid)
        if self.is_held(task):
            valid = {worker for worker in valid or () if self._has_room(worker, task)}
            if preferred := self._preferred.get(task.key):  # XGBoost fails on any other.
                valid = {it for it in valid if it.address in preferred} or valid
            # It may kill its worker, and then the fewest results are to be lost.
            return {min(valid, key=_at_stake)} if valid and memory_needed(task) else valid
        if (needed := self.life_needed.get(task.key)) is not None:
            candidates = self.scheduler.running if valid is None else valid
            return {it for it in candidates if time_left(it) > needed or is_fresh(it, time.time())}
        return valid

    def fill_soon(self) -> None:
        """Give held tasks to workers with room, once this transition ends: it cannot nest."""
        if (self._waiting or self.back_pressure.held) and not self._filling:
            self._filling = True
            asyncio.get_running_loop().call_soon(self.guard.wrap(self._fill))

    def update_graph(self, scheduler: Any, *, annotations: dict[str, Any], **kwargs: Any) -> None:
        """Give one GPU to a task for a group with GPUs, and make malformed needs unmeetable."""
        pins = {GROUP_RESOURCE + name for name, it in self.groups.items() if "GPU" in it["offers"]}
        for key, needs in annotations.get("resources", {}).items():
            if not _well_formed(needs):
                unmet = f"resources that are names with numbers, unlike {needs!r:.200}"
                scheduler.tasks[key].resource_restrictions = {unmet: 1}
            elif any(name.startswith(GROUP_RESOURCE) for name in needs):
                task = scheduler.tasks[key]
                if task.loose_restrictions and task.worker_restrictions:
                    self._preferred[key] = task.worker_restrictions
                make_strict(task)
                if not pins.isdisjoint(needs):
                    task.resource_restrictions = {"GPU": 1, **needs}
        self.back_pressure.note_graph(kwargs.get("client", ""), kwargs.get("tasks", ()))
        if self.back_pressure.held:
            self.fill_soon()

    def transition(self, key: object, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        task = self.scheduler.tasks.get(key)
        if finish in ("memory", "erred", "forgotten"):
            self.life_needed.pop(key, None)
            self._preferred.pop(key, None)
        if task is None:
            return
        self.back_pressure.note_transition(task, finish)
        if finish == "no-worker":
            self._let_wait(task)
        elif (needs := self._waits_as.pop(key, ())) in self._waiting:
            self._waiting[needs].discard(task)
            if not self._waiting[needs]:
                del self._waiting[needs]
        if task.resource_restrictions:
            if finish == "processing":
                self._given[task.processing_on.address].add(task)
            elif start == "processing" or self.back_pressure.held:
                self.fill_soon()
        # After the filling, so that a worker which has run one task alone first takes the next.
        self.reservations.note_transition(task, start, finish)

    def _let_wait(self, task: Any) -> None:
        if task.key in self._waits_as:
            return
        if readers := self.back_pressure.must_wait(task):
            self.back_pressure.hold(task, readers)
        elif self.is_held(task):
            needs = self._waits_as[task.key] = needs_of(task)
            self._waiting[needs].add(task)

    def add_worker(self, scheduler: Any, worker: str) -> None:
        """Note a worker's age and walltime. One that its nanny restarted is as old as its job."""
        self.back_pressure.allowances.clear()
        self.reservations.find(self.groups)
        joining = scheduler.workers[worker]
        if facts := about(joining):
            key = joining.name, facts["started"]
            facts["joined"] = self._first_joined.setdefault(key, time.time())
            asked = facts.setdefault("asked", facts["walltime"])
            facts["walltime"] = self._granted.get(job_of(joining), asked)

    def remove_worker(self, scheduler: Any, worker: str, **kwargs: Any) -> None:
        self._given.pop(worker, None)
        self.reservations.find(self.groups)
        self.back_pressure.allowances.clear()

    def _has_room(self, worker: Any, task: Any) -> bool:
        # A second round's inputs would take memory from the first.
        is_short = 0 <= task.prefix.duration_average < _SHORT_TASK
        rounds = 2 if is_short and not memory_needed(task) else 1
        if len(self.restricted_on(worker) - worker.long_running) >= rounds * worker.nthreads:
            return False
        return all(
            worker.used_resources[name] + amount <= rounds * worker.resources[name] + 1e-9
            for name, amount in task.resource_restrictions.items()
        )

    def _fill(self) -> None:
        self._filling = False
        self.back_pressure.release()
        for needs in sorted(self._waiting, key=lambda it: self._waiting[it].peek().priority):
            while needs in self._waiting:
                task = self._waiting[needs].peek()
                if self.back_pressure.must_wait(task):
                    self.back_pressure.place_again(task)
                    if task.key in self.back_pressure.held:
                        continue
                elif self.scheduler.valid_workers(task):
                    self.scheduler.transitions({task.key: "processing"}, "kluster-room")
                if task.state == "no-worker":
                    break
