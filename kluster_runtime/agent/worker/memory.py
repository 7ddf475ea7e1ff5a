"""A worker's part in dealing with tasks that run out of memory. The scheduler decides the rest."""

import asyncio
import gc
import json
import os
import pickle
import re
import resource
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from distributed.core import Status
from tornado.ioloop import PeriodicCallback

from ..scheduler.needs import ALONE_FOR, MEMORY_EVENT, memory_needed, runs_alone

# A GPU's memory is not the worker's, and Kluster's own error has had its retries.
_NOT_THE_WORKERS = re.compile(r"OutOfMemory|\b(CUDA|RMM|HIP|cuda[A-Z]\w*|hip[A-Z]\w*)\b")
_NANNY_LOOKS = 0.3
_STUCK_AFTER = 10


class TaskMemory:
    """Runs a worker's tasks: notes which run, lets one run alone, and measures what they take."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._running: dict[Any, str] = {}
        self._exclusive: set[Any] = set()
        """The tasks that have the worker to themselves, or wait for that."""
        self._cleared: set[Any] = set()
        self._measuring = 0
        self._peak = 0
        self._file = os.open(_running_file(worker.name), os.O_WRONLY | os.O_CREAT, 0o600)
        self._note_running()
        self._paused_for = 0
        worker.periodic_callbacks["kluster"] = PeriodicCallback(self._watch_pause, 1000)

    def _watch_pause(self) -> None:
        """Dask pauses a worker whose memory is nearly full. With no task, nothing may end that."""
        is_idle = self._worker.status is Status.paused and self._peak and not self._running
        self._paused_for = self._paused_for + 1 if is_idle else 0
        if self._paused_for % _STUCK_AFTER == 1:
            _give_back_memory()
        elif self._paused_for and not self._paused_for % _STUCK_AFTER:
            manager = self._worker.memory_manager
            spills = manager.memory_spill_fraction and getattr(manager.data, "fast", None)
            if not spills or self._paused_for > 6 * _STUCK_AFTER:
                self._worker.log_event(MEMORY_EVENT, {"stuck": True})

    async def run(self, task: Any, execute: Callable[[], Awaitable[Any]]) -> Any:
        state, needed = self._worker.state, memory_needed(task)
        limit = state.total_resources["memory"]
        # The scheduler keeps count of this. Here a task would go on holding it after it seceded.
        if needed and (held := min(needed, task.resource_restrictions["memory"])):
            task.resource_restrictions["memory"] -= held
            state.available_resources["memory"] += held
        try:
            if runs_alone(task, state.total_resources):
                await self._start_alone(task, spill=needed >= limit)
            else:
                while self._exclusive and self._any_at_work(self._exclusive):
                    await asyncio.sleep(0.02)
                self._start(task)
            outcome = await (self._measured(task, execute) if needed else execute())
            if getattr(outcome, "nbytes", 0) > limit / 2:
                await asyncio.sleep(_NANNY_LOOKS)  # If the result is too much, this task is blamed.
            if _is_memory_error(outcome):
                self._tell(task, raised=True, shared=len(self._running) > 1)
                await asyncio.sleep(0.02)
                _give_back_memory()  # The error's traceback holds all that the task had taken.
            if (peak := _peak()) > 1.02 * self._peak:
                self._peak = peak
                self._worker.log_event(MEMORY_EVENT, {"peak": peak})
            return outcome
        finally:
            self._exclusive.discard(task)
            self._cleared.discard(task)
            self._running.pop(task, None)
            self._note_running()

    async def _start_alone(self, task: Any, *, spill: bool) -> None:
        self._exclusive.add(task)
        while self._any_at_work(self._running):
            await asyncio.sleep(0.02)
        self._start(task)
        data = self._worker.data
        while spill and getattr(data, "fast", None) and data.evict() >= 0:
            await asyncio.sleep(0)
        # The scheduler must know before the task begins, since the whole job may be killed.
        self._tell(task, alone=True)
        await asyncio.sleep(0.02)

    async def _measured(self, task: Any, execute: Callable[[], Awaitable[Any]]) -> Any:
        if not self._measuring:
            with suppress(OSError):
                Path("/proc/self/clear_refs").write_text("5")  # Linux then forgets the peak.
        before, seconds = psutil.Process().memory_info().rss, task.annotations.get(ALONE_FOR)
        loop = asyncio.get_running_loop()
        trial = seconds and loop.call_later(seconds, self._clear_if_modest, task, before)
        self._measuring += 1
        try:
            return await execute()
        finally:
            self._measuring -= 1
            if trial:
                trial.cancel()
            self._tell(task, took=max(0, _peak() - before))

    def _clear_if_modest(self, task: Any, before: int) -> None:
        """A suspect may run for hours, or wait for one of the tasks that it keeps out."""
        state = self._worker.state
        if _peak() - before < state.total_resources["memory"] / state.nthreads / 2:
            self._cleared.add(task)
            self._tell(task, alone=False)

    def _any_at_work(self, tasks: Any) -> bool:
        """Those that have seceded or been cleared do not count: they may wait for the others."""
        seceded = self._worker.state.long_running
        return any(it not in seceded and it not in self._cleared for it in tasks)

    def _start(self, task: Any) -> None:
        self._running[task] = repr(task.key)
        self._note_running()

    def _note_running(self) -> None:
        """For the nanny. A message might not get out before a task has taken all the memory."""
        with suppress(OSError):
            os.pwrite(self._file, f"{json.dumps([*self._running.values()])}\n".encode(), 0)

    def _tell(self, task: Any, **facts: object) -> None:
        self._worker.log_event(MEMORY_EVENT, {"task": repr(task.key), **facts})


class KernelKills:
    """Whether the kernel has just killed a process for want of memory, in a cgroup or the node."""

    def __init__(self) -> None:
        self._counts = deque([_kernel_kills()], maxlen=5)

    def look(self) -> None:
        """To be called each second."""
        self._counts.append(_kernel_kills())

    def just_now(self) -> bool:
        return _kernel_kills() > self._counts[0]


def tasks_at_death(worker_name: object) -> list[str] | None:
    """The keys, as `repr` gives them, that a dead worker was running. None if that is not known."""
    with suppress(OSError, ValueError):
        return list(json.loads(_running_file(worker_name).read_text().partition("\n")[0]))
    return None


def _running_file(worker_name: object) -> Path:
    return Path(os.environ["DASK_TEMPORARY_DIRECTORY"], f"{worker_name}.running")


def _give_back_memory() -> None:
    gc.collect()
    with suppress(KeyError, AttributeError):  # Arrow keeps what it has freed, until its next use.
        sys.modules["pyarrow"].default_memory_pool().release_unused()


def _kernel_kills() -> int:
    with suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.M):
            return int(found[1])
    return 0


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)


def _is_memory_error(outcome: Any) -> bool:
    try:
        error = pickle.loads(outcome.exception.data)
    except Exception:  # Most outcomes are results.
        return False
    if type(error) is RuntimeError:  # As a shuffle raises.
        error = error.__cause__
    return isinstance(error, MemoryError) and not _NOT_THE_WORKERS.search(repr(error))
