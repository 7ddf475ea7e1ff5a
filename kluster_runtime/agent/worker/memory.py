"""A worker's part in dealing with tasks that run out of memory. The scheduler decides the rest."""

import asyncio
import json
import os
import pickle
import re
import resource
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from ..scheduler.needs import MEMORY_EVENT, memory_needed, runs_alone

# A GPU's memory is not the worker's, and Kluster's own error has had its retries.
_NOT_THE_WORKERS = re.compile(r"OutOfMemory|\b(CUDA|RMM|HIP|cuda[A-Z]\w*|hip[A-Z]\w*)\b")
_NANNY_LOOKS = 0.3


class TaskMemory:
    """Runs a worker's tasks: notes which run, lets one run alone, and measures what they take."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._running: dict[Any, str] = {}
        self._alone: set[Any] = set()
        """The tasks that have the worker to themselves, or wait for that."""
        self._measuring = 0
        self._peak = 0
        self._file = os.open(_running_file(worker.name), os.O_WRONLY | os.O_CREAT, 0o600)
        self._note_running()

    async def run(self, task: Any, execute: Callable[[], Awaitable[Any]]) -> Any:
        offers, needed = self._worker.state.total_resources, memory_needed(task)
        limit = offers["memory"]
        try:
            if runs_alone(task, offers):
                await self._start_alone(task, spill=needed >= limit)
            else:
                while self._alone and self._any_at_work(self._alone):
                    await asyncio.sleep(0.02)
                self._start(task)
            outcome = await (self._measured(task, execute) if needed else execute())
            if getattr(outcome, "nbytes", 0) > limit / 2:
                await asyncio.sleep(_NANNY_LOOKS)  # If the result is too much, this task is blamed.
            if _is_memory_error(outcome):
                self._tell(raised=repr(task.key), shared=len(self._running) > 1)
            if (peak := _peak()) > 1.02 * self._peak:
                self._peak = peak
                self._tell(peak=peak)
            return outcome
        finally:
            self._alone.discard(task)
            self._running.pop(task, None)
            self._note_running()

    async def _start_alone(self, task: Any, *, spill: bool) -> None:
        self._alone.add(task)
        while self._any_at_work(self._running):
            await asyncio.sleep(0.02)
        self._start(task)
        data = self._worker.data
        while spill and getattr(data, "fast", None) and data.evict() >= 0:
            await asyncio.sleep(0)
        # The scheduler must know before the task begins, since the whole job may be killed.
        self._tell(alone=repr(task.key))
        await asyncio.sleep(0.02)

    async def _measured(self, task: Any, execute: Callable[[], Awaitable[Any]]) -> Any:
        if not self._measuring:
            with suppress(OSError):
                Path("/proc/self/clear_refs").write_text("5")  # Linux then forgets the peak.
        before = psutil.Process().memory_info().rss
        self._measuring += 1
        try:
            return await execute()
        finally:
            self._measuring -= 1
            self._tell(measured=repr(task.key), took=max(0, _peak() - before))

    def _any_at_work(self, tasks: Any) -> bool:
        """One that has seceded does not count: it may be waiting for the others."""
        return any(it not in self._worker.state.long_running for it in tasks)

    def _start(self, task: Any) -> None:
        self._running[task] = repr(task.key)
        self._note_running()

    def _note_running(self) -> None:
        """For the nanny. A message might not get out before a task has taken all the memory."""
        with suppress(OSError):
            os.pwrite(self._file, f"{json.dumps([*self._running.values()])}\n".encode(), 0)

    def _tell(self, **facts: object) -> None:
        self._worker.log_event(MEMORY_EVENT, facts)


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
