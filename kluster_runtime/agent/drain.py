"""Takes a job's workers out of service without losing a result or running a task twice."""

import asyncio
import itertools
import logging
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from distributed.core import Status
from distributed.diagnostics.plugin import SchedulerPlugin

from .tally import Tally, shuffle_workers

logger = logging.getLogger("distributed.kluster")

_STIMULUS = "kluster-drain"
_KEYS_A_COPY = 200


class Stays(Exception):
    """The job cannot be drained."""


@dataclass
class Drain:
    recipients: list[str]
    state: str = "draining"
    reason: str = ""
    undone: bool = False
    statuses: dict[str, Any] = field(default_factory=dict)
    """What each worker goes back to if the drain is undone."""


class Drains(SchedulerPlugin):
    name = "kluster-drains"

    def __init__(self, scheduler: Any, tally: Tally, deadline: float) -> None:
        self.scheduler = scheduler
        self.tally = tally
        self.deadline = deadline
        self._drains: dict[str, Drain] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        scheduler.add_plugin(self)

    def follow(self, orders: dict[str, list[str]]) -> None:
        """Drain exactly the jobs in `orders`, each to the workers listed for it."""
        for job in self._drains.keys() - orders.keys():
            self._drains.pop(job).undone = True
        for job, recipients in orders.items():
            if job not in self._drains:
                self._drains[job] = Drain(recipients)
                self._start(job)
        self.tally.changed.set()

    def report(self) -> dict[str, dict[str, str]]:
        return {job: {"state": it.state, "reason": it.reason} for job, it in self._drains.items()}

    def add_worker(self, scheduler: Any, worker: str) -> None:
        """A job that was retired while it waited may start all the same: it gets no task."""
        job = _job_of(scheduler.workers[worker])
        drain = self._drains.get(job)
        if drain and drain.state != "failed":
            self._stop_intake(drain, [scheduler.workers[worker]])
            if drain.state == "done":
                self._start(job)

    def _start(self, job: str) -> None:
        task = asyncio.ensure_future(self._run(job, self._drains[job]))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run(self, job: str, drain: Drain) -> None:
        try:
            while not drain.undone and (workers := self._workers(job)):
                await self._advance(drain, workers)
                await asyncio.sleep(0.05)
            drain.state = "done"
        except Exception as error:
            logger.warning("Job %s stays: %s", job, error, exc_info=not isinstance(error, Stays))
            drain.state, drain.reason = "failed", str(error)
        for address, status in drain.statuses.items():
            self.scheduler.handle_worker_status_change(status, address, _STIMULUS)
        self.tally.changed.set()

    async def _advance(self, drain: Drain, workers: list[Any]) -> None:
        scheduler = self.scheduler
        self._stop_intake(drain, workers)
        shuffling = shuffle_workers(scheduler)
        if any(worker.actors or worker.address in shuffling for worker in workers):
            raise Stays("it holds an actor or part of a running shuffle")
        busy = [worker for worker in workers if worker.processing]
        if busy and not scheduler.running:
            raise Stays("no other worker is left to go on with its tasks")
        if busy or self.tally.scatters:
            for worker in busy:
                self._move_waiting_tasks(worker)
            await asyncio.sleep(0.2)
        elif only_here := self._only_on(workers):
            await self._copy(only_here, drain)
        else:
            # With no task running and every result elsewhere, Dask's own retiring loses nothing.
            await scheduler.retire_workers([it.address for it in workers], close_workers=True)

    def _workers(self, job: str) -> list[Any]:
        return [worker for worker in self.scheduler.workers.values() if _job_of(worker) == job]

    def _stop_intake(self, drain: Drain, workers: list[Any]) -> None:
        """Only the scheduler is told, so the worker still finishes what it has."""
        for worker in workers:
            if worker.status != Status.closing_gracefully:
                # A worker that is still joining reports `running` next.
                joining = worker.status == Status.init
                drain.statuses[worker.address] = Status.running if joining else worker.status
                self.scheduler.handle_worker_status_change(
                    Status.closing_gracefully, worker, _STIMULUS
                )

    def _move_waiting_tasks(self, worker: Any) -> None:
        """Ask for them back. The worker refuses for any task that it has started."""
        stealing = self.scheduler.extensions.get("stealing")
        for task in list(worker.processing) if stealing else ():
            if task not in worker.executing and task not in worker.long_running:
                valid = self.scheduler.valid_workers(task)
                takers = self.scheduler.running if valid is None else valid & self.scheduler.running
                if takers:
                    taker = min(takers, key=lambda other: len(other.processing) / other.nthreads)
                    stealing.move_task_request(task, worker, taker)

    def _only_on(self, workers: list[Any]) -> list[Any]:
        return [
            task
            for worker in workers
            for task in worker.has_what
            if all(holder.status == Status.closing_gracefully for holder in task.who_has)
        ]

    async def _copy(self, tasks: list[Any], drain: Drain) -> None:
        recipients = [it for it in self.scheduler.running if str(it.name) in drain.recipients]
        if not recipients:
            raise Stays("no other worker can take its results")
        held = {recipient: recipient.nbytes for recipient in recipients}
        batches: dict[str, dict[object, list[str]]] = defaultdict(dict)
        for task in itertools.islice(tasks, _KEYS_A_COPY * len(recipients)):
            emptiest = min(held, key=held.__getitem__)
            held[emptiest] += task.get_nbytes()
            batches[emptiest.address][task.key] = [holder.address for holder in task.who_has]
        copies = (self.scheduler.gather_on_worker(*batch) for batch in batches.items())
        try:
            failed = await asyncio.wait_for(asyncio.gather(*copies), self.deadline)
        except asyncio.TimeoutError:  # noqa: UP041 (the two differ before Python 3.11)
            raise Stays(f"its results were not copied in {self.deadline:g} s") from None
        known = self.scheduler.tasks
        # A result that was released meanwhile is no loss.
        if any(key in known and known[key].who_has for keys in failed for key in keys):
            raise Stays("another worker could not load its results")


def _job_of(worker: Any) -> str:
    return str(worker.name).rpartition(".")[0]
