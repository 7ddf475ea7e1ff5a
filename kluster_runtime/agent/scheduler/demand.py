"""Keeps the demand summed as tasks change state, so that a report never visits tasks."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Iterable
from typing import Any

from .. import compat
from ..marks import GROUP_RESOURCE
from .failures import names_hosts
from .guard import GuardedPlugin
from .needs import Needs, needs_of
from .sessions import is_away, keeps_futures
from .workers import about, group_of, job_of

_WANTS_A_WORKER = frozenset({"queued", "no-worker", "processing"})
# Further kinds of requirement are reported as these are met.
_MOST_REQUIREMENTS = 400
_SAMPLE = 1000
ADOPTER = "kluster-adopter"
REPLACED_HANDLERS = ("scatter", "restart", "identity", "who_has")
_INSIDE = ("Client-worker-", f"Client-{ADOPTER}-")


class DemandTracker(GuardedPlugin):
    name = "kluster-tally"  # Adopters of every release look for this name.
    purpose = "count tasks, and now estimates them"

    def __init__(self, scheduler: Any) -> None:
        super().__init__(scheduler)
        self.changed = scheduler.outbox.changed
        self.scatters = 0
        self.scattering = 0
        """How many of the scatters have chosen their workers."""
        self.stranded: dict[object, Any] = {}
        """The tasks that name workers or hosts, and have none for now."""
        self.refused: dict[Needs, str] = {}
        """The requirements for which no worker will come, and why."""
        self._joined: set[str] = set()
        self._needs_of: dict[object, Needs] = {}
        self._tasks: Counter[Needs] = Counter()
        self._named_by: dict[object, tuple[str, ...]] = {}
        self._named: Counter[str] = Counter()
        self._worked: set[str] = set()
        self._restarting: Counter[Needs] = Counter()
        self._finished: set[Needs] = set()
        for key, task in scheduler.tasks.items():  # Only an adopted scheduler has any yet.
            self.transition(key, "released", task.state)
        scheduler.handlers.update({it: getattr(self, f"_{it}") for it in REPLACED_HANDLERS})
        scheduler.handlers["kluster_most_threads"] = self._most_threads

    def transition(self, key: object, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if start == "no-worker":
            self.stranded.pop(key, None)
        wants_a_worker = finish in _WANTS_A_WORKER
        if not wants_a_worker and key in self._needs_of:
            needs = self._needs_of.pop(key)
            if key not in self._named_by:
                _count_down(self._tasks, (needs,))
            if worker := self.scheduler.workers.get(kwargs.get("worker")):
                self._worked.add(worker.address)
                self._finished.add(needs)
                spans = kwargs.get("startstops") or ()
                self.scheduler.use.note_task(worker, dict(needs).get("GPU", 0), spans)
        if not wants_a_worker and key in self._named_by:
            _count_down(self._named, self._named_by.pop(key))
        if wants_a_worker or finish == "waiting":
            task = self.scheduler.tasks[key]
            if (task.worker_restrictions or task.host_restrictions) and not task.loose_restrictions:
                self._note_named_workers(task, finish)
            if wants_a_worker and key not in self._needs_of:
                needs = self._needs_of[key] = needs_of(task)
                if key not in self._named_by:
                    self._tasks[needs] += 1
        self.changed.set()

    def _note_named_workers(self, task: Any, state: str) -> None:
        """A task that names its workers keeps those, and is no demand: no new one could run it."""
        if state == "no-worker":
            self.stranded[task.key] = task
        counted = task.key in self._needs_of or task.key in self._named_by
        if not counted and not names_hosts(self.scheduler, task):
            self._named_by[task.key] = named = tuple(task.worker_restrictions or ())
            self._named.update(named)

    def add_worker(self, scheduler: Any, worker: str) -> None:
        joining = scheduler.workers[worker]
        self._joined.add(job_of(joining))
        if (notice := about(joining).get("notice")) and notice != compat.notice(compat.IN_JOBS):
            scheduler.outbox.tell("workers", f"in the group {group_of(joining)}, {notice}")
        for note in about(joining).get("unmatched", ()):
            scheduler.outbox.tell(note, note)
        self.changed.set()

    def remove_worker(self, *args: Any, **kwargs: Any) -> None:
        self.changed.set()

    def restart(self, scheduler: Any) -> None:
        for counted in (self._needs_of, self._tasks, self._named_by, self._named, self.stranded):
            counted.clear()

    def is_named(self, worker: Any) -> bool:
        return worker.address in self._named

    def report(self) -> dict[str, Any]:
        scheduler = self.scheduler
        # A task that came and went between two reports still shows what is in use.
        worked, self._worked = self._worked, set()
        finished, self._finished = self._finished, set()
        joined, self._joined = self._joined, set()
        tasks = dict.fromkeys(itertools.islice(finished, _MOST_REQUIREMENTS), 1)
        tasks.update(itertools.islice(self._tasks.items(), _MOST_REQUIREMENTS))
        tasks.update(self._restarting)
        for worker in filter(group_of, filter(self.is_named, scheduler.workers.values())):
            needs, count = _demand_to_keep(worker)
            tasks[needs] = tasks.get(needs, 0) + count
        if self.scatters or () in self._tasks:
            tasks[()] = self._tasks[()] + min(self.scatters, 1)
        # What other people's workers can run needs none of ours.
        others = [worker for worker in scheduler.workers.values() if not group_of(worker)]
        elsewhere = sum(worker.nthreads for worker in others if worker in scheduler.running)
        if elsewhere and tasks.get((), 0) <= elsewhere:
            tasks.pop((), None)
        elif elsewhere:
            tasks[()] -= elsewhere
        shuffling = compat.shuffle_workers(scheduler)
        stuck = scheduler.stuck.addresses if hasattr(scheduler, "stuck") else ()  # Not if adopted.
        return {
            "demand": [{"needs": dict(needs), "tasks": count} for needs, count in tasks.items()],
            "workers": {
                str(worker.name): {
                    **_holdings(worker),
                    "busy": bool(worker.processing) or address in worked,
                    "needed": bool(scheduler.placement.restricted_on(worker)),
                    "shuffling": address in shuffling,
                    "named": self.is_named(worker),
                    "stuck": address in stuck,
                }
                for address, worker in scheduler.workers.items()
            },
            "joined": list(joined),
            "use": scheduler.use.report(),
            "published": bool(scheduler.extensions["publish"].datasets),
            **_clients(scheduler),
        }

    def estimate(self) -> dict[str, Any]:
        """A report that needs none of the counts, from a sample of the tasks that want a worker."""
        scheduler, workers = self.scheduler, self.scheduler.workers.values()
        sources = (scheduler.unrunnable, *(worker.processing for worker in workers))
        tasks = Counter(needs_of(it) for some in sources for it in itertools.islice(some, _SAMPLE))
        tasks += Counter({(): len(scheduler.queued) + self.scatters + len(self._restarting)})
        most_common = tasks.most_common(_MOST_REQUIREMENTS)
        return {
            "demand": [{"needs": dict(needs), "tasks": count} for needs, count in most_common],
            "workers": {
                str(it.name): _holdings(it)
                | {"busy": bool(it.processing), "needed": bool(it.processing), "shuffling": False}
                for it in workers
            },
            "published": bool(scheduler.extensions["publish"].datasets),
            **_clients(scheduler),
        }

    def _identity(self, **arguments: Any) -> dict[str, Any]:
        """Every client asks this as it connects, and so learns that marks hold here."""
        return {**self.scheduler.identity(**arguments), compat.KLUSTER_IDENTITY: True}

    def _most_threads(self) -> int:
        """The threads of all groups at their maximum. An earlier gateway gives no such count."""
        groups = self.scheduler.placement.groups.values()
        return sum(it.get("most_threads", it.get("may_grow", 1)) for it in groups)

    def _who_has(self, keys: Any = None) -> Any:
        """XGBoost asks where the parts of a matrix are, and much later sends tasks just there.

        So each part names its worker, which then stays for as long as the part is held.
        """
        found = self.scheduler.get_who_has(keys)
        with self.guard:
            parts = [
                self.scheduler.tasks[key] for key, holders in found.items() if keys and holders
            ]
            if all(map(_is_matrix_part, parts)):
                running = {it.address for it in self.scheduler.running}
                for part in parts:
                    found[part.key].sort(key=lambda it: it not in running)  # It takes the first.
                    _count_down(self._named, self._named_by.get(part.key, ()))
                    self._named_by[part.key] = named = (found[part.key][0],)
                    self._named.update(named)
        return found

    async def _restart(self, **arguments: Any) -> Any:
        """Count each worker as needed during a restart: Dask waits for as many as it had."""
        for worker in self.scheduler.workers.values():
            if group_of(worker):
                needs, count = _demand_to_keep(worker)
                self._restarting[needs] += count
        self.changed.set()
        try:
            return await self.scheduler.restart(**arguments)
        finally:
            self._restarting.clear()

    async def _scatter(self, **arguments: Any) -> Any:
        """Count a scatter as demand, and let it outlast the queue. Dask's gives up in seconds."""
        self.scatters += 1
        self.changed.set()
        try:
            client, scheduler = arguments.get("client"), self.scheduler
            is_aimed = arguments.get("workers") or arguments.get("broadcast")

            def takers() -> set[Any]:
                closed = () if is_aimed else scheduler.placement.reservations.closed
                return set(scheduler.running.difference(closed))

            while not takers() and client in scheduler.clients:
                if () in self.refused:
                    raise TimeoutError(self.refused[()])  # As Dask's own does.
                await asyncio.sleep(0.05)
            if takers() != scheduler.running:
                arguments["workers"] = [it.address for it in takers()]
            self.scattering += 1
            try:
                return await self.scheduler.scatter(**arguments)
            finally:
                self.scattering -= 1
        finally:
            self.scatters -= 1
            self.changed.set()


def outside_clients(scheduler: Any) -> list[str]:
    """The connected clients, but for the ones inside tasks and Kluster's own."""
    outside = (it for it in scheduler.client_comms if not it.startswith(_INSIDE))
    return [it for it in outside if not is_away(scheduler, it)]


def _clients(scheduler: Any) -> dict[str, Any]:
    """One that is away is not counted, so the cluster's lease runs out when its own does."""
    return {"clients": len(outside_clients(scheduler)), "keeps_futures": keeps_futures(scheduler)}


def _is_matrix_part(task: Any) -> bool:
    """XGBoost's part is a `dict` of collections' chunks, whose keys alone are tuples."""
    inputs = task.dependencies if task.prefix.name == "dict" else ()
    return bool(inputs) and all(isinstance(it.key, tuple) for it in inputs)


def _holdings(worker: Any) -> dict[str, Any]:
    return {
        "started": about(worker).get("started"),
        "results": len(worker.has_what),
        "bytes": worker.nbytes,
        "actors": bool(worker.actors),
    }


def _count_down(counter: Counter[Any], keys: Iterable[Any]) -> None:
    for key in keys:
        counter[key] -= 1
        if not counter[key]:
            del counter[key]


def _demand_to_keep(worker: Any) -> tuple[Needs, int]:
    """The needs and the number of tasks that make the worker's group keep one worker."""
    needs = {GROUP_RESOURCE + group_of(worker): 1.0}
    if "GPU" in worker.resources:
        needs["GPU"] = 1.0
    at_once = min(worker.nthreads, worker.resources.get("GPU", worker.nthreads))
    return tuple(sorted(needs.items())), int(at_once)
