"""Takes a job's workers out of service without losing a result or running a task twice."""

import asyncio
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed.core import Status

from .. import compat
from .demand import DemandTracker
from .failures import cut_off
from .guard import GuardedPlugin, logger
from .workers import is_out_of_time, job_of

_STIMULUS = "kluster-drain"
_KEYS_A_COPY = 200
_TRIES = 3
_REMEMBER = 60


class DrainFailed(Exception):
    """The job cannot be drained."""


class JobInUse(DrainFailed):
    """The job cannot be drained for now. Reports show why, and its results are not the cause."""


@dataclass
class Drain:
    recipients: list[str]
    cut_off_at: float = math.inf
    state: str = "draining"
    reason: str = ""
    undone: bool = False
    signalled: bool = False
    """Whether the job has been told to end. Nothing then undoes its drain, or puts it off."""
    failed_copies: int = 0
    left_at: float | None = None
    """When the job's workers were told to close."""
    most_bytes: float = math.inf
    """How much to copy at once."""


class Drains(GuardedPlugin):
    name = "kluster-drains"
    purpose = "drain a job"

    def __init__(self, scheduler: Any, demand: DemandTracker, deadline: float) -> None:
        super().__init__(scheduler)
        self.demand = demand
        self.deadline = deadline
        self._drains: dict[str, Drain] = {}
        self._job_at: dict[str, str] = {}
        """Each worker's job, by the worker's address."""
        self._tasks: set[asyncio.Task[None]] = set()
        scheduler.handlers["kluster_evacuate"] = self._evacuate

    def follow(self, orders: dict[str, dict[str, Any]], their_time: float) -> None:
        """Drain exactly the jobs in `orders`, each to the workers listed for it."""
        for job in self._drains.keys() - orders.keys():
            drain = self._drains[job]
            if drain.signalled and self._workers(job):
                continue
            # An undo can cross a drain's end. The gateway must then still hear of that end.
            if drain.left_at is None or time.monotonic() > drain.left_at + _REMEMBER:
                self._drains.pop(job).undone = True
        for job, order in orders.items():
            if job not in self._drains:
                self._drains[job] = Drain([])
                self._start(job)
            drain = self._drains[job]
            drain.recipients = order["recipients"]
            drain.cut_off_at = time.monotonic() + (order["deadline"] or math.inf) - their_time
        self.demand.changed.set()

    def report(self) -> dict[str, dict[str, Any]]:
        return {
            job: {"state": it.state, "reason": it.reason, "signalled": it.signalled}
            for job, it in self._drains.items()
        }

    async def hand_over(self, old: list[Any], new: list[Any]) -> None:
        """Drain workers to those that take their place in their job, whose memory they share."""
        drain = Drain([str(it.name) for it in new], most_bytes=(old[0].memory_limit or 2**33) / 10)
        try:
            while old := [it for it in old if it.address in self.scheduler.workers]:
                if not any(
                    str(it.name) in drain.recipients for it in self.scheduler.workers.values()
                ):
                    raise DrainFailed("the new workers have ended")
                await self._advance(drain, old)
        except Exception:
            for worker in old:
                self._resume_intake(worker)
            raise

    async def _evacuate(self, job: str, finish_tasks: bool) -> None:
        """A job that has been told to end asks this. It returns when the job's results are safe."""
        workers = self._workers(job)
        if not workers or any(map(is_out_of_time, workers)) or not compat.DRAINING.is_on:
            return
        if job not in self._drains or self._drains[job].state != "draining":
            self._drains[job] = Drain([])
            self._start(job)
        drain = self._drains[job]
        drain.signalled = True
        self.demand.changed.set()
        await asyncio.gather(*map(self._move_waiting_tasks, workers))
        while drain.state == "draining" and (
            finish_tasks or any(self._only_on(self._workers(job)))
        ):
            await asyncio.sleep(0.1)

    def add_worker(self, scheduler: Any, worker: str) -> None:
        """A job that was retired while it waited may start all the same: it gets no task."""
        job = self._job_at[worker] = job_of(scheduler.workers[worker])
        drain = self._drains.get(job)
        if drain and drain.state != "failed":
            self._stop_intake(scheduler.workers[worker])
            if drain.state == "done":
                self._start(job)

    def remove_worker(self, scheduler: Any, worker: str, **kwargs: Any) -> None:
        """A job whose workers the user has all retired has ended as a drained one does."""
        job = self._job_at.pop(worker, "")
        retired = str(kwargs.get("stimulus_id")).startswith("retire-workers")
        if retired and job and job not in self._drains and not self._workers(job):
            self._drains[job] = Drain([], state="done", left_at=time.monotonic())

    def _start(self, job: str) -> None:
        task = asyncio.ensure_future(self._run(job, self._drains[job]))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run(self, job: str, drain: Drain) -> None:
        try:
            while not drain.undone and (workers := self._workers(job)):
                left = drain.cut_off_at - time.monotonic()
                if left <= 0:
                    await self._cut_off(workers)
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._advance(drain, workers), min(left, 86400))
            drain.state = "done"
        except Exception as error:
            unexpected = not isinstance(error, DrainFailed)
            logger.warning("Job %s stays: %s", job, error, exc_info=unexpected)
            drain.left_at = None
            drain.state, drain.reason = "failed", "" if isinstance(error, JobInUse) else str(error)
        failed = drain.state == "failed" and not drain.signalled
        if failed or (drain.undone and job not in self._drains):
            with self.guard:
                for worker in self._workers(job):
                    self._resume_intake(worker)
        self.demand.changed.set()

    async def _advance(self, drain: Drain, workers: list[Any]) -> None:
        shuffling = compat.shuffle_workers(self.scheduler)
        may_stay = not drain.signalled
        if may_stay and any(worker.actors or worker.address in shuffling for worker in workers):
            raise JobInUse("it holds an actor or part of a running shuffle")
        if may_stay and any(map(self.demand.is_named, workers)):
            raise JobInUse("a task names it")
        for worker in workers:
            self._stop_intake(worker)
        if compat.DRAINING.is_on:
            await asyncio.gather(*(self._move_waiting_tasks(it) for it in workers if it.processing))

        recipients = [it for it in self.scheduler.running if str(it.name) in drain.recipients]
        if drain.signalled and not recipients:  # There is no time to wait for the best place.
            recipients = list(self.scheduler.running)
        busy = any(worker.processing for worker in workers) or self.demand.scattering
        # With no recipient, one result is enough to know that the job must wait.
        most = _KEYS_A_COPY * len(recipients) + 1
        only_here = list(itertools.islice(self._only_on(workers), most))
        sizes = itertools.accumulate(task.get_nbytes() for task in only_here)
        del only_here[max(1, sum(size <= drain.most_bytes for size in sizes)) :]
        if only_here and recipients and compat.DRAINING.is_on:
            # A failed copy leaves its connection unusable, and so fails the next one too.
            copied = await self._copy(only_here, recipients)
            drain.failed_copies = 0 if copied else drain.failed_copies + 1
            if drain.failed_copies == _TRIES:
                raise DrainFailed("another worker could not load its results")
        elif (only_here and not recipients) or busy or drain.undone:
            await asyncio.sleep(0.2)
        else:
            # With no task running and every result elsewhere, Dask's own retiring loses nothing.
            # Where `DRAINING` is off, it copies the results too.
            drain.left_at = time.monotonic()
            compat.drop_from_shuffles(self.scheduler, addresses := [it.address for it in workers])
            retiring = self.scheduler.retire_workers(addresses, close_workers=True)
            await asyncio.shield(retiring)
            await asyncio.sleep(0.01)
            if only_here and any(it in self.scheduler.workers for it in addresses):
                raise DrainFailed("Dask could not move its results")

    async def _cut_off(self, workers: list[Any]) -> None:
        for worker in workers:
            self._stop_intake(worker)
        for worker in workers:
            if compat.DEATHS.is_on:
                with self.guard:
                    cut_off(self.scheduler, worker)
            await compat.remove_without_blame(self.scheduler, worker.address, _STIMULUS)

    def _workers(self, job: str) -> list[Any]:
        return [worker for worker in self.scheduler.workers.values() if job_of(worker) == job]

    def _stop_intake(self, worker: Any) -> None:
        if compat.DRAINING.is_on:
            self.scheduler.handle_worker_status_change(Status.closing_gracefully, worker, _STIMULUS)

    def _resume_intake(self, worker: Any) -> None:
        if compat.DRAINING.is_on:
            # On the worker's stream, so that it comes after the order to drop moved tasks.
            resume = {"op": "worker-status-change", "status": "running", "stimulus_id": _STIMULUS}
            self.scheduler.worker_send(worker.address, resume)
            self.scheduler.handle_worker_status_change(Status.running, worker, _STIMULUS)

    async def _move_waiting_tasks(self, worker: Any) -> None:
        """Reschedule unstarted tasks. The worker pauses before it lists them, so none runs."""
        with suppress(OSError):  # If it has died, the scheduler soon knows.
            for key in await self.scheduler.rpc(worker.address).kluster_hold():
                task = self.scheduler.tasks.get(key)
                if task and task.processing_on is worker:
                    self.scheduler.transitions({key: "released"}, _STIMULUS)

    def _only_on(self, workers: list[Any]) -> Iterator[Any]:
        return (
            task
            for worker in workers
            for task in worker.has_what
            if all(it.status == Status.closing_gracefully or it in workers for it in task.who_has)
        )

    async def _copy(self, tasks: list[Any], recipients: list[Any]) -> bool:
        held = {recipient: recipient.nbytes for recipient in recipients}
        batches: dict[str, dict[object, list[str]]] = defaultdict(dict)
        for task in tasks:
            emptiest = min(held, key=held.__getitem__)
            held[emptiest] += task.get_nbytes()
            batches[emptiest.address][task.key] = [holder.address for holder in task.who_has]
        copies = (self.scheduler.gather_on_worker(*batch) for batch in batches.items())
        try:
            failed = await asyncio.wait_for(asyncio.gather(*copies), self.deadline)
        except asyncio.TimeoutError:
            raise DrainFailed(f"its results were not copied in {self.deadline:g} s") from None
        known = self.scheduler.tasks
        # A result that was released meanwhile is no loss.
        return not any(key in known and known[key].who_has for keys in failed for key in keys)
