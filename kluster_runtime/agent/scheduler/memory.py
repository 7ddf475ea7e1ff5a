"""Runs a task that has run out of memory again where it has more, or fails it with `OutOfMemory`.

`suspects.py` finds the tasks to blame, `memory_needs.py` chooses their next step, and
`memory_messages.py` has what the user is told.
"""

import asyncio
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import dask.config

from .. import compat
from . import memory_messages as messages
from .failures import UNFINISHED
from .guard import GuardedPlugin
from .memory_needs import Kind, choices, for_inputs, next_step, size_class, step_for_shuffle
from .needs import ALONE_FOR, MEMORY_EVENT, MEMORY_NEEDED, is_tied, make_strict
from .suspects import Evidence, may_be_running
from .workers import group_of

_STIMULUS = "kluster-memory"
_MOST_NAMES = 1000
_SHORTEST_TRIAL = 10
# Smaller inputs fit any worker, and looking at each task's groups would slow the scheduler.
_LARGE_INPUTS = 2**27
_TERMINATE = "distributed.worker.memory.terminate"
# Every anonymous function has this name, so what is learned of it ends with its tasks.
_ANONYMOUS = "lambda"


@dataclass
class _Need:
    asked: dict[str, float]
    """The resources that the task was submitted with."""
    memory: float = 0
    failures: int = 0
    is_suspect: bool = False
    """Whether `memory` is for a failure since its last success, and not only for its kind."""
    took: float | None = None
    """The memory that its latest run was seen to take."""


class MemoryRetries(GuardedPlugin):
    name = "kluster-memory"
    purpose = "move tasks that run out of memory"

    def __init__(self, scheduler: Any) -> None:
        super().__init__(scheduler)
        self._needs: dict[Any, _Need] = {}
        self._kinds: dict[str, dict[int, Kind]] = {}
        """By the tasks' name, and then by the size of their inputs."""
        self._hungry_names: set[str] = set()
        self._shuffle_failures: dict[Any, int] = {}
        """By barrier: how often a worker of the shuffle has run out of memory."""
        self._runs_alone: dict[str, Any] = {}
        """By worker: the task that it runs alone."""
        self._raised: dict[Any, bool] = {}
        """The tasks whose next error is a `MemoryError`, and whether each shared its worker."""

    @property
    def is_on(self) -> bool:
        return compat.MEMORY.is_on and not self.guard.has_failed

    def log_event(self, topic: str, msg: Any) -> None:
        """Take in what a worker says of a task. It comes before the task's outcome."""
        if topic != MEMORY_EVENT or not (worker := self.scheduler.workers.get(msg.get("worker"))):
            return
        named = msg.get("task")
        if task := named and next((it for it in worker.processing if repr(it.key) == named), None):
            if msg.get("alone"):
                self._runs_alone[worker.address] = task
            elif "alone" in msg:
                self.let_share(task)
            elif "raised" in msg:
                self._raised[task] = msg["shared"]
            elif task in self._needs:
                self._needs[task].took = msg["took"] + task.get_nbytes_deps()

    def let_share(self, task: Any) -> None:
        """For the rest of this run the task holds no memory: it has seceded, or been cleared."""
        if task in self._needs and task.processing_on:
            self._hold(task, 0)
            self._note_not_alone(task)
            self.scheduler.placement.reservations.reopen_soon()

    def _note_not_alone(self, task: Any) -> None:
        for address in [at for at, it in self._runs_alone.items() if it is task]:
            del self._runs_alone[address]

    def evidence(self, worker: Any) -> Evidence:
        """To be called as a worker dies, for `after_death`."""
        return Evidence(
            worker,
            self._runs_alone.pop(worker.address, None),
            compat.shuffles_on(self.scheduler, worker.address),
        )

    def after_death(self, evidence: Evidence, running: list[str] | None, how: str) -> bool:
        """Deal with a worker that has died for want of memory. False if no task is suspect."""
        worker, suspects = evidence.worker, evidence.suspects(running)
        self.scheduler.use.note_out_of_memory(worker, died=True)
        for task, was_alone in suspects.items() if self.is_on else ():
            if task.state != "erred" and (text := self._try_more(task, worker, was_alone, how)):
                self._fail(task, worker, text)
            # It has gone with its parent's client. Its kind remembers it, for when it is back.
            if task.state == "forgotten":
                self._needs.pop(task, None)
        self.blame_shuffles(worker, evidence.shuffles)
        return bool(suspects and self.is_on)

    def blame_shuffles(self, worker: Any, barriers: list[str]) -> None:
        """A shuffle takes memory outside its tasks, and starts over whenever a worker runs out."""
        for barrier in filter(None, map(self.scheduler.tasks.get, barriers if self.is_on else ())):
            failures = self._shuffle_failures[barrier] = self._shuffle_failures.get(barrier, 0) + 1
            sizes = choices(self.scheduler.placement.groups, self._asked(barrier))
            step = step_for_shuffle(sizes, worker.resources["memory"], failures)
            if not step:
                del self._shuffle_failures[barrier]
                self.scheduler.use.count(worker, "refused")
                self._fail(barrier, worker, messages.shuffle_refusal(barrier, worker, failures))
            elif step.group:
                self._shuffle_failures[barrier] = 0
                self.scheduler.use.count(worker, "moved")
                self.scheduler.outbox.tell(
                    f"{barrier.key} {step}", messages.shuffle_move(worker, step)
                )
                for task in (*barrier.dependencies, *barrier.dependents):
                    self._raise_need(task, step.memory)

    def after_error(self, key: Any, message: dict[str, Any]) -> dict[str, Any] | None:
        """The message for Dask to fail a task with. None if the task is to run again."""
        task = self.scheduler.tasks.get(key)
        if (shared := self._raised.pop(task, None)) is None or task.actor or not self.is_on:
            return message
        worker, shuffles = task.processing_on, compat.barriers_before(task)
        was_alone = not shared or self._runs_alone.get(worker.address) is task
        self.scheduler.use.note_out_of_memory(worker, died=False)
        if text := self._try_more(task, worker, was_alone, message["exception_text"][:200]):
            error = messages.pickled_error(self.scheduler, task, worker, text)
            return message | {"exception": error, "exception_text": f"OutOfMemory({text!r})"}
        for barrier in shuffles:  # A shuffle's output can be read only once.
            compat.restart_shuffle(self.scheduler, barrier)
        if not shuffles and task.state == "processing":
            self.scheduler.transitions({key: "released"}, _STIMULUS)
            self.scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=_STIMULUS)
        return None

    def before_placing(self, task: Any) -> None:
        """Give a task that has become ready the memory that it, or its siblings, have needed."""
        if task.state != "waiting" or not self.is_on:
            return
        groups, inputs = self.scheduler.placement.groups, task.get_nbytes_deps()
        if inputs > _LARGE_INPUTS and not (task.actor or task.worker_restrictions):
            self._check_inputs(task, choices(groups, self._asked(task)), inputs)
        elif task.group.name not in self._hungry_names and task not in self._needs:
            return
        self._set_need(task, self._learned_need(task))

    def _check_inputs(self, task: Any, sizes: dict[str, float], inputs: int) -> None:
        """Dask fails a task whose inputs pass its worker's memory, and knows no cure."""
        scheduler = self.scheduler
        limits = (it.memory_limit or math.inf for it in scheduler.workers.values())
        if not (sizes and inputs > max(sizes.values())):
            if for_inputs(sizes, inputs):
                scheduler.outbox.tell(f"inputs {task.prefix.name}", messages.inputs_move(task))
        elif inputs > max(limits, default=0) and dask.config.get(_TERMINATE):
            scheduler.placement.suspended.add(task.key)
            text = messages.inputs_refusal(task, sizes)
            asyncio.get_running_loop().call_soon(self.guard.wrap(self._fail), task, None, text)

    def _fail(self, task: Any, worker: Any, text: str) -> None:
        self.scheduler.placement.suspended.discard(task.key)
        if task.state in UNFINISHED:
            error = messages.pickled_error(self.scheduler, task, worker, text)
            compat.fail_task(self.scheduler, task, error, f"OutOfMemory({text!r})")

    def transition(self, key: object, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        task = self.scheduler.tasks[key]
        if start == "processing":
            self._raised.pop(task, None)
            self._note_not_alone(task)
            if finish == "memory" and (worker := self.scheduler.workers.get(kwargs.get("worker"))):
                self._note_success(task, worker)
        elif finish == "forgotten":
            self._needs.pop(task, None)
            self._shuffle_failures.pop(task, None)
            states = task.group.states
            if task.group.name == _ANONYMOUS and states["forgotten"] == sum(states.values()):
                self._forget(_ANONYMOUS)

    def _try_more(self, task: Any, worker: Any, was_alone: bool, how: str) -> str:
        """Give the task its next step. If there is none, return the text of its error."""
        need, kind, had = self._need_of(task), self._kind_of(task), worker.resources["memory"]
        need.failures += 1
        is_named = _names_workers(task)
        sizes = {} if is_named else choices(self.scheduler.placement.groups, need.asked)
        step = next_step(sizes, had, was_alone=was_alone, failures=need.failures)
        has_lost_its_worker = is_named and worker.address not in self.scheduler.workers
        if not step or (was_alone and has_lost_its_worker):
            # After the cure, a retry goes straight to the larger workers.
            need.failures, kind.needed[task.key] = 0, 2 * had
            self._hungry_names.add(task.group.name)
            self.scheduler.use.count(worker, "refused")
            return messages.refusal(task, worker, need.asked, sizes, how)
        self._raise_need(task, step.memory)
        # One that runs twice as long alone, and takes little, was not the cause.
        ran = None if was_alone else 2 * worker.executing.get(task, 0) + _SHORTEST_TRIAL
        task.annotations[ALONE_FOR] = ran
        self.scheduler.outbox.tell(
            f"memory {task.prefix.name} {group_of(worker)} {step.group}",
            messages.retry(task, worker, step, was_alone, how),
        )
        before = kind.memory
        kind.note_failure(task.key, step, had / worker.nthreads)
        if step.group:
            self.scheduler.use.count(worker, "moved")
            self._learn(task, kind, before)
        return ""

    def _note_success(self, task: Any, worker: Any) -> None:
        kind, had = self._kind_of(task), worker.resources.get("memory", math.inf)
        before, need = kind.memory, self._needs.get(task)
        if not need:
            kind.note_success(had / worker.nthreads)
        elif need.took is not None:
            if not kind.note_measure(task.key, need.took, had, was_suspect=need.is_suspect):
                self._set_need(task, 0)
            need.failures, need.is_suspect, need.took = 0, False, None
        if kind.needed:
            self._learn(task, kind, before)

    def _learn(self, task: Any, kind: Kind, before: float) -> None:
        self._hungry_names.add(name := task.group.name)
        if kind.memory == before:
            return
        if kind.memory:
            self.scheduler.outbox.tell(
                f"memory {task.prefix.name}",
                f"several {task.prefix.name} tasks have needed more memory, so others like them "
                "now get it from the start",
            )
        # Later, since a transition cannot start others.
        asyncio.get_running_loop().call_soon(self.guard.wrap(self._reconsider), name)

    def _reconsider(self, name: str) -> None:
        """Place the ready tasks of this name again, where their need has changed."""
        scheduler = self.scheduler
        ready = [*scheduler.queued, *scheduler.unrunnable]
        for worker in scheduler.workers.values():
            ready += worker.processing - may_be_running(worker)
        for task in ready:
            if task.group.name == name and not task.worker_restrictions:
                need = self._needs.get(task)
                if (memory := self._learned_need(task)) != (need.memory if need else 0):
                    self._set_need(task, memory)
                    if task.state in UNFINISHED and task.state != "waiting":
                        scheduler.transitions({task.key: "released"}, _STIMULUS)
        scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=_STIMULUS)

    def _learned_need(self, task: Any) -> float:
        kind, need = self._kind_of(task), self._needs.get(task)
        own = need.memory if need and need.is_suspect else 0
        if task.actor or _names_workers(task):
            return own
        sizes = choices(self.scheduler.placement.groups, self._asked(task))
        learned = min(kind.needed.get(task.key, kind.memory), max(sizes.values(), default=0))
        return max(own, learned, for_inputs(sizes, task.get_nbytes_deps()))

    def _asked(self, task: Any) -> dict[str, float]:
        return self._needs[task].asked if task in self._needs else task.resource_restrictions or {}

    def _set_need(self, task: Any, memory: float) -> None:
        if memory or task in self._needs:
            self._need_of(task).memory = memory
            self._hold(task, memory)
            if not memory:
                del self._needs[task]

    def _hold(self, task: Any, memory: float) -> None:
        """Have the task hold this much of Dask's `memory` resource, or what it asked for."""
        before, after = task.resource_restrictions or {}, dict(self._asked(task))
        if memory:
            after["memory"] = max(memory, after.get("memory", 0))
        make_strict(task)
        if worker := task.processing_on:  # Dask takes off what the task holds as it ends.
            worker.used_resources["memory"] += after.get("memory", 0) - before.get("memory", 0)
        self.scheduler.placement.fill_soon()
        task.resource_restrictions = after or None
        task.annotations = {**(task.annotations or {}), MEMORY_NEEDED: memory}

    def _raise_need(self, task: Any, memory: float) -> None:
        """Give the task at least this much for its next run, as far as a group can."""
        need = self._need_of(task)
        most = max(choices(self.scheduler.placement.groups, need.asked).values(), default=memory)
        need.is_suspect = True
        self._set_need(task, min(max(memory, need.memory), most))
        self.scheduler.shuffles.allow_restart(task)
        if task.state in ("queued", "no-worker"):
            self.scheduler.transitions({task.key: "released"}, _STIMULUS)

    def _need_of(self, task: Any) -> _Need:
        if task not in self._needs:
            self._needs[task] = _Need(dict(task.resource_restrictions or {}))
        return self._needs[task]

    def _kind_of(self, task: Any) -> Kind:
        if (name := task.group.name) not in self._kinds:
            if len(self._kinds) >= _MOST_NAMES:
                self._forget(min(self._kinds, key=self._hungry_names.__contains__))
            self._kinds[name] = defaultdict(Kind)
        return self._kinds[name][size_class(task.get_nbytes_deps())]

    def _forget(self, name: str) -> None:
        self._kinds.pop(name, None)
        self._hungry_names.discard(name)


def _names_workers(task: Any) -> bool:
    """Whether its user has tied it to workers. A shuffle does so too, until it starts over."""
    return is_tied(task) and not compat.barriers_before(task)
