"""Blames a task only for the deaths of workers that it may have caused.

Dask blames it for each, and fails it with `KilledWorker` after a few. But a worker also dies when
its job is cancelled or preempted, which only the gateway learns, and only some seconds later.
A death for want of memory goes to `memory.py`.
"""

import pickle
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from distributed import KilledWorker

from ..compat import fail_task
from .failures import UNFINISHED, cut_off
from .guard import GuardedPlugin
from .needs import MEMORY_EVENT
from .suspects import Evidence
from .workers import about, group_of, is_out_of_time, job_of

# Slurm takes 5 minutes to give a node up. A death that is unexplained after this is a crash.
_LONGEST_UNEXPLAINED = 360
# A SIGTERM of unknown origin is forgiven this often. It may be the task's own doing after all.
_MOST_SIGTERMS = 8
# A dead worker's tasks wait this long at most to hear why it died.
_LONGEST_HOLD = 20


@dataclass(eq=False)
class _Death:
    worker: Any
    tasks: list[Any]
    evidence: Evidence
    at: float
    holds: bool = True
    """Whether its tasks wait for the cause. One that took all the memory would do so again."""


class WorkerDeaths(GuardedPlugin):
    name = "kluster-deaths"
    purpose = "tell crashes from preemption, so tasks are blamed for both"

    def __init__(self, scheduler: Any) -> None:
        super().__init__(scheduler)
        self._unexplained: list[_Death] = []
        self._deaths_of: dict[Any, list[_Death]] = {}
        """By task: the unexplained deaths of its workers."""
        self._from_nannies: dict[str, dict[str, Any]] = {}
        """By the dead worker's address: what its nanny has told."""
        self._terminated: dict[str, float] = {}
        """The jobs that got SIGTERM, and when."""
        self._sigterms: Counter[object] = Counter()
        """By task: how many of its workers got SIGTERM."""
        scheduler.handlers["kluster_terminated"] = self._note_terminated

    def fall_back(self) -> None:
        self.scheduler.placement.resume_all()

    def take_over(self, worker: Any) -> bool:
        """Deal with a worker's unexpected end. False if Dask is to blame its tasks as usual."""
        has_failed = self.guard.has_failed or self.scheduler.placement.guard.has_failed
        if has_failed or not group_of(worker):
            return False
        if is_out_of_time(worker):
            cut_off(self.scheduler, worker)
            return True
        evidence, now = self.scheduler.retries.evidence(worker), time.monotonic()
        death = _Death(worker, list(worker.processing), evidence, now)
        death.holds = job_of(worker) not in self._terminated
        self._unexplained.append(death)
        self.scheduler.loop.call_later(_LONGEST_HOLD, self.guard.wrap(self._end_hold), death)
        for task in death.tasks:
            self._deaths_of.setdefault(task, []).append(death)
            if self._must_wait(task):
                self.scheduler.placement.suspended.add(task.key)
        return True

    def log_event(self, topic: str, msg: Any) -> None:
        """A nanny tells why its worker has died. That may come before Dask has noticed."""
        if topic == MEMORY_EVENT and "died" in msg:
            self._from_nannies[msg["died"]] = msg | {"at": time.monotonic()}

    def explain(self, interrupted: dict[str, bool | None], killed: Collection[str] = ()) -> None:
        """Settle deaths by whether the batch system took each job away; None if it cannot tell.

        `killed` are the jobs that it ended for passing their memory.
        """
        since = time.monotonic() - _LONGEST_UNEXPLAINED
        self._terminated = {job: at for job, at in self._terminated.items() if at > since}
        self._from_nannies = {k: it for k, it in self._from_nannies.items() if it["at"] > since}
        for death in list(self._unexplained):
            job = job_of(death.worker)
            if job in killed or (job in interrupted and self._nanny_blames_memory(death)):
                self._settle(death, crashed=True, job_was_killed=job in killed)
            elif job in interrupted or death.at < since:
                told = interrupted.get(job)
                if told is None and job in self._terminated:
                    self._sigterms.update(task.key for task in death.tasks)
                    counts = (self._sigterms[task.key] for task in death.tasks)
                    told = min(counts, default=0) <= _MOST_SIGTERMS
                self._settle(death, crashed=not told)

    def _nanny_blames_memory(self, death: _Death) -> bool:
        return bool(self._from_nannies.get(death.worker.address, {}).get("out_of_memory"))

    def _end_hold(self, death: _Death) -> None:
        """On a timer of its own, since `explain` is not called while the gateway is away."""
        death.holds = False
        if death in self._unexplained and self._nanny_blames_memory(death):
            self._settle(death, crashed=True)
        self._resume(death.tasks)

    def add_worker(self, scheduler: Any, worker: str) -> None:
        """One that comes back to a drain never runs, and so nothing else would note its return."""
        note = self.guard.wrap(self.note_return)
        if self._unexplained:
            scheduler.loop.call_later(1, note, scheduler.workers[worker])

    def note_return(self, back: Any) -> None:
        """A worker that is back in the same run of its job has crashed; if requeued, it has not.

        It is running and has no task yet, so it is the best place for a suspect.
        """
        earlier = (it for it in self._unexplained if it.worker is not back)
        for death in [it for it in earlier if it.worker.name == back.name]:
            started = {about(it).get("started") for it in (death.worker, back)}
            same_run = len(started) == 1
            # A job's processes are signalled in turn, so its nanny may restart a worker as it ends.
            if not (same_run and job_of(back) in self._terminated):
                self._settle(death, crashed=same_run)

    def transition(self, key: object, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if finish == "forgotten":
            self._sigterms.pop(key, None)

    def _note_terminated(self, job: str) -> None:
        self._terminated[job] = time.monotonic()

    def _settle(self, death: _Death, *, crashed: bool, job_was_killed: bool = False) -> None:
        scheduler, allowed = self.scheduler, self.scheduler.allowed_failures
        self._unexplained.remove(death)
        told = self._from_nannies.pop(death.worker.address, {})
        how = told.get("out_of_memory") or "the batch system killed its job" * job_was_killed
        if crashed and (death.tasks or told or how):
            scheduler.use.count(death.worker, "deaths")
        with scheduler.retries.guard:
            if how and scheduler.retries.after_death(death.evidence, told.get("running"), how):
                crashed = False
        for task in death.tasks:
            self._deaths_of[task].remove(death)
            if not self._deaths_of[task]:
                del self._deaths_of[task]
            task.suspicious += crashed
            if task.suspicious > allowed and task.state in UNFINISHED:
                error = KilledWorker(task.key, death.worker.clean(), allowed)
                fail_task(scheduler, task, pickle.dumps(error), f"KilledWorker({str(error)!r})")
        self._resume(death.tasks)

    def _must_wait(self, task: Any) -> bool:
        """It also waits for as long as it would fail, were all its unexplained deaths crashes."""
        deaths = self._deaths_of.get(task, ())
        may_fail = task.suspicious + len(deaths) > self.scheduler.allowed_failures
        return bool(deaths) and (may_fail or any(it.holds for it in deaths))

    def _resume(self, tasks: list[Any]) -> None:
        suspended = self.scheduler.placement.suspended
        # Those that have been given more memory choose their workers first.
        for task in sorted(tasks, key=lambda it: (not it.resource_restrictions, it.priority)):
            if task.key in suspended and not self._must_wait(task):
                suspended.discard(task.key)
                # It may have been cancelled, and submitted again under its key.
                if (present := self.scheduler.tasks.get(task.key)) and present.state == "no-worker":
                    self.scheduler.transitions({task.key: "released"}, "kluster-blameless")
