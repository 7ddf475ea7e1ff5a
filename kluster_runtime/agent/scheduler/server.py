"""Dask's scheduler with Kluster's changes. Each falls back on Dask's own way if it is off."""

import functools
import inspect
import time
from collections.abc import Callable
from typing import Any

from distributed import Scheduler
from distributed.protocol import Serialized, deserialize, register_serialization_family
from distributed.protocol.pickle import loads

from .. import compat
from .deaths import WorkerDeaths
from .failures import UNFINISHED, refuse_task
from .guard import Outbox
from .memory import MemoryRetries
from .placement import Placement
from .sessions import ClientSessions
from .shuffles import Shuffles
from .stuck import StuckWorkers
from .use import GroupUse

_LOADED = "kluster-loaded"
_ADD_IT = "add it to the scheduler's environment"
# The requests that make the scheduler load a user's code, and what to do if it lacks a library.
_FIXES = {
    "run_function": _ADD_IT,
    "register_scheduler_plugin": f"{_ADD_IT}, or give upload_file load=False",
    "feed": _ADD_IT,
}


class KlusterScheduler(compat.HookedScheduler):
    def __init__(self, groups: dict[str, dict[str, Any]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.outbox = Outbox()
        # Before placement, so that a task's siblings have learned from it when its worker reopens.
        self.retries = MemoryRetries(self)
        self.placement = Placement(self, groups, holds=compat.PLACEMENT.is_on)
        self.use = GroupUse(self)
        self.deaths = WorkerDeaths(self)
        self.shuffles = Shuffles(self)
        self.stuck = StuckWorkers(self)
        self.sessions = ClientSessions(self)
        self.handlers["kluster_gather"] = self._gather_or_locate
        if compat.SEALING.is_on:
            register_serialization_family(_LOADED, None, lambda header, frames: frames[0])
            for name in _FIXES.keys() & self.handlers.keys():
                self.handlers[name] = _explained(self.handlers[name], _FIXES[name])

    async def close(self, *args: Any, **kwargs: Any) -> None:
        """Say goodbye first, or clients would drop their futures before they know why."""
        self.sessions.close()
        await super().close(*args, **kwargs)

    async def _gather_or_locate(self, keys: Any, below: int, serializers: Any = None) -> Any:
        """Gather results that are small together. For others, name a worker that holds each."""
        held = [task for key in keys if (task := self.tasks.get(key)) and task.who_has]
        if sum(task.get_nbytes() for task in held) < below:
            return await self.gather(keys=keys, serializers=serializers)
        holders: dict[str, list[Any]] = {}
        for task in held:
            holders.setdefault(next(iter(task.who_has)).address, []).append(task.key)
        return {"holders": list(holders.items())}

    def fitting_workers(self, task: Any) -> Any:
        """The workers that could run the task, whether or not they have room. None for all."""
        return super().valid_workers(task)

    @compat.PLACEMENT.overrides(Scheduler)
    def valid_workers(self, ts: Any) -> Any:
        valid = super().valid_workers(ts)
        with self.placement.guard:
            valid = self.placement.narrow(ts, valid)
        return valid

    @compat.PLACEMENT.overrides(Scheduler)
    def is_rootish(self, ts: Any) -> Any:
        """Dask asks this first, as it places a task."""
        with self.retries.guard:
            self.retries.before_placing(ts)
        with self.placement.guard:
            if self.placement.is_rerun(ts) or self.placement.back_pressure.skips_queue(ts):
                return False
        return super().is_rootish(ts)

    @compat.PLACEMENT.overrides(Scheduler)
    def bulk_schedule_unrunnable_after_adding_worker(self, ws: Any) -> Any:
        with self.deaths.guard:
            self.deaths.note_return(ws)
        everything, loose = self.unrunnable, {}
        with self.placement.guard:
            self.placement.fill_soon()
            # Dask would try each held task in turn, though only the first few can find room.
            self.unrunnable: Any = [it for it in everything if not self.placement.is_held(it)]
            # It overlooks those with allow_other_workers.
            loose = {it.key: "processing" for it in self.unrunnable if it.loose_restrictions}
        try:
            return loose | super().bulk_schedule_unrunnable_after_adding_worker(ws)
        finally:
            self.unrunnable = everything

    @compat.RESERVING.overrides(Scheduler)
    def check_idle_saturated(self, ws: Any, *args: Any, **kwargs: Any) -> None:
        """Dask gives queued and stolen tasks to idle workers, and may not ask `valid_workers`."""
        super().check_idle_saturated(ws, *args, **kwargs)
        if self.placement.reservations.is_closed(ws):
            self.idle_task_count.discard(ws)
            self.idle.pop(ws.address, None)

    @compat.RESERVING.overrides(Scheduler)
    def decide_worker_rootish_queuing_disabled(self, ts: Any) -> Any:
        if self.placement.reservations.are_any_closed():
            return self.decide_worker_non_rootish(ts)
        return super().decide_worker_rootish_queuing_disabled(ts)

    @compat.RESERVING.overrides(Scheduler)
    def get_ncores_running(self, workers: Any = None) -> dict[str, int]:
        """A client asks this for the workers to scatter to directly."""
        found, closed = super().get_ncores_running(workers), self.placement.reservations.closed
        are_open = {at: it for at, it in found.items() if self.workers[at] not in closed}
        return dict(found if workers else are_open or found)

    @compat.MEMORY.overrides(Scheduler)
    def handle_task_erred(self, key: Any, stimulus_id: str, **msg: Any) -> None:
        failure: dict[str, Any] | None = msg
        with self.retries.guard:
            failure = self.retries.after_error(key, msg)
        if failure:
            super().handle_task_erred(key, stimulus_id, **failure)

    @compat.PLACEMENT.overrides(Scheduler)
    def handle_long_running(self, *args: Any, **kwargs: Any) -> None:
        super().handle_long_running(*args, **kwargs)
        with self.retries.guard:
            if task := self.tasks.get(kwargs.get("key")):
                self.retries.let_share(task)
        with self.placement.guard:
            self.placement.fill_soon()

    @compat.BACK_PRESSURE.overrides(Scheduler)
    def stimulus_queue_slots_maybe_opened(self, *, stimulus_id: str) -> None:
        with self.placement.guard:
            self.placement.back_pressure.release()
            if not self.placement.back_pressure.hold_queued():
                self.loop.add_callback(
                    self.stimulus_queue_slots_maybe_opened, stimulus_id=stimulus_id
                )
                return
        super().stimulus_queue_slots_maybe_opened(stimulus_id=stimulus_id)

    def before_no_workers_check(self) -> None:
        """For `no-workers-timeout`, a task that only waits its turn has a worker."""
        with self.placement.guard:
            if self.no_workers_timeout:
                for task in list(self.unrunnable):
                    in_turn = self.placement.is_held(task) and self.fitting_workers(task)
                    if in_turn or task.key in self.placement.back_pressure.held:
                        del self.unrunnable[task]  # Dask keeps them in the order of their times.
                        self.unrunnable[task] = time.monotonic()

    @compat.DEATHS.overrides(Scheduler)
    async def remove_worker(self, address: str, *, expected: bool = False, **kwargs: Any) -> Any:
        """Decide here, and not in Dask, what the end of a worker means for tasks and shuffles."""
        too_long: dict[str, str] = {}
        if worker := self.workers.get(address):
            with self.shuffles.guard:
                too_long = self.shuffles.outlasting(worker)
            with self.deaths.guard:
                expected = expected or self.deaths.take_over(worker)
        answer = await super().remove_worker(address, expected=expected, **kwargs)
        with self.shuffles.guard:
            for key, text in too_long.items():
                if key in self.tasks and self.tasks[key].state in UNFINISHED:
                    refuse_task(self, self.tasks[key], text)
        return answer

    @compat.SEALING.overrides(Scheduler)
    async def update_graph(
        self, client: str, expr_ser: Any, keys: Any, annotations: Any = None, **kwargs: Any
    ) -> None:
        """Load a sealed graph's annotations, and say what to do if a graph cannot be loaded."""
        sealed = isinstance(annotations, bytes)
        try:
            annotations = loads(annotations) if sealed else annotations
            expr = deserialize(expr_ser.header, expr_ser.frames)
            expr_ser = Serialized({"serializer": _LOADED}, [expr])
        except Exception as error:
            fix = (
                "give annotations plain numbers and text"
                if sealed
                else "seal tasks, with cluster.get_client() on a cluster with `seal: true`"
            )
            told = compat.error_message(_load_error(error, f"{fix}, or {_ADD_IT}"))
            failure = {"exception": told["exception"], "traceback": told["traceback"]}
            for key in keys:
                self.report({"op": "task-erred", "key": key, **failure}, client=client)
            return
        await super().update_graph(client, expr_ser, keys, annotations=annotations, **kwargs)


def _explained(handler: Callable[..., Any], fix: str) -> Callable[..., Any]:
    @functools.wraps(handler)
    async def explaining(*args: Any, **kwargs: Any) -> Any:
        try:
            answer = handler(*args, **kwargs)
            return await answer if inspect.isawaitable(answer) else answer
        except ImportError as error:
            raise _load_error(error, fix) from None

    return explaining


def _load_error(error: Exception, fix: str) -> RuntimeError:
    return RuntimeError(f"the scheduler cannot load what it was sent ({error}): {fix}")
