"""One cluster in the gateway's memory: its record, and what is learned again after a restart."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..backends.base import State
from ..scaling.model import Amount, Demand, GroupView, JobView, Note, Snapshot
from ..spec.cluster import SCHEDULER, JobShape
from ..spec.units import format_time
from .records import ACTIVE, ENDED, ClusterRecord, Event, Intent, Job, Status
from .reports import DrainReport, Report, WorkerReport

log = logging.getLogger("kluster")

_MOST_EVENTS = 50
# Time for a drained job to exit by itself, so that accounting shows it completed.
_EXIT_GRACE = 15
_RETRY_DRAIN = 60


class Cluster:
    def __init__(self, record: ClusterRecord, now: float) -> None:
        self.record = record
        self.linked = False
        """Whether `report` is current."""
        self.report = Report()
        self.workers: dict[str, dict[str, WorkerReport]] = {}
        self.job_idle_since: dict[str, float] = {}
        self.notes: dict[str, Note] = {}
        self.submitting: set[str] = set()
        """The groups with a submit under way."""
        self.hidden: set[str] = set()
        """The tags of jobs that only their owner can see."""
        # These two start afresh, so that time without a gateway does not count against the user.
        self.renewed_at = now
        self.used_at = now
        self.version = time.time_ns() // 1000
        self._changed = asyncio.Event()

    def shape(self, group: str) -> JobShape:
        spec = self.record.spec
        return spec.scheduler if group == SCHEDULER else spec.groups[group]

    def jobs_of(self, group: str) -> list[Job]:
        return [job for job in self.record.jobs.values() if job.group == group]

    def announce(self) -> None:
        self.version += 1
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, condition: Callable[[], bool], timeout: float | None) -> None:
        """Wait for an announced change that meets `condition`, or for the time to pass."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._changed.wait()

    def tell(self, text: str, now: float) -> None:
        """Something that the user should hear. A repeat of the last is dropped."""
        events = self.record.events
        if not events or events[-1].text != text:
            number = events[-1].number + 1 if events else 1
            events[:] = [*events, Event(number=number, time=now, text=text)][-_MOST_EVENTS:]
            log.info("cluster %s: %r", self.record.id, text.partition("\n")[0])

    def stop(self, reason: str, *, failed: bool = False) -> None:
        record = self.record
        if record.status in ACTIVE:
            record.status, record.reason, record.failed = Status.STOPPING, reason, failed
            for job in record.jobs.values():
                job.intent, job.cancel_at = Intent.END, 0
            log.info("cluster %s stops: %r", record.id, reason.partition("\n")[0])

    def check_timers(self, now: float) -> None:
        record, spec = self.record, self.record.spec
        if record.leased and now > self.renewed_at + spec.lease:
            self.stop(f"its creator was silent for the lease of {format_time(spec.lease)}")
        if not self.linked or self.report.demand:
            self.used_at = now
        timeout = (self.report.published and record.published_timeout) or spec.idle_timeout
        if now > self.used_at + timeout:
            self.stop(f"idle for {format_time(timeout)}")

    def hear(self, report: Report, now: float) -> bool:
        """Take in a report. True if it means that a job is ending."""
        before, self.report, self.linked = self.workers, report, True
        workers: dict[str, dict[str, WorkerReport]] = defaultdict(dict)
        for name, worker in report.workers.items():
            if (job_name := name.rpartition(".")[0]) in self.record.jobs:
                workers[job_name][name] = worker
        self.workers = dict(workers)
        self.job_idle_since = {
            name: self.job_idle_since.get(name, now)
            for name, members in workers.items()
            if not any(worker.busy for worker in members.values())
        }
        if report.demand or any(worker.busy for worker in report.workers.values()):
            self.used_at = now

        ending = False
        for job in self.record.jobs.values():
            if job.name in workers and job.name not in before:
                self._joined(job, now)
            elif job.name in before and job.name not in workers:
                job.since, ending = now, True
            if job.intent is Intent.DRAIN and job.name in report.drains:
                self._drained(job, report.drains[job.name], now)
                ending |= job.intent is not Intent.DRAIN
        return ending

    def _joined(self, job: Job, now: float) -> None:
        job.state, job.reason, job.since = State.RUNNING, "", now
        group = self.record.groups[job.group]
        if job.joined_at is None and group.failing:
            group.trouble, group.failing, group.largest_step = "", False, None
        job.joined_at = job.joined_at or now

    def _drained(self, job: Job, drain: DrainReport, now: float) -> None:
        if drain.state == "done":
            job.intent, job.cancel_at = Intent.END, now + _EXIT_GRACE if job.joined_at else 0
        elif drain.state == "failed":
            job.intent, job.stays_until = Intent.KEEP, now + _RETRY_DRAIN
            job.stays_because = f"a worker stays, since {drain.reason[:200]}"

    def orders(self) -> dict[str, Any]:
        """What the scheduler's agent should be doing."""
        if self.record.status not in ACTIVE:
            return {"stop": True}
        retired = (job for job in self.record.jobs.values() if job.intent is not Intent.KEEP)
        return {"drain": {job.name: job.recipients for job in retired}}

    def snapshot(self, now: float, room: Amount, queued_jobs: int, largest_step: int) -> Snapshot:
        groups = []
        for name, shape in self.record.spec.groups.items():
            state, jobs, note = self.record.groups[name], self.jobs_of(name), self.notes.get(name)
            unsettled = name in self.submitting or any(job.id is None for job in jobs)
            groups.append(
                GroupView(
                    name,
                    shape,
                    state.minimum,
                    state.maximum,
                    tuple(self._view(job, now) for job in jobs),
                    submit_after=float("inf") if unsettled else state.submit_after,
                    largest_step=min(state.largest_step or largest_step, largest_step),
                    trouble=state.trouble,
                    surplus_since=note.surplus_since if note else None,
                )
            )
        demand = tuple(Demand(entry.tasks, entry.needs) for entry in self.report.demand)
        return Snapshot(now, tuple(groups), demand, room, queued_jobs)

    def _view(self, job: Job, now: float) -> JobView:
        workers = self.workers.get(job.name, {})
        must_stay = job.stays_because if now < job.stays_until else ""
        if any(worker.actors for worker in workers.values()):
            must_stay = "holding an actor"
        elif any(worker.shuffling for worker in workers.values()):
            must_stay = "holding part of a running shuffle"
        return JobView(
            job.name,
            tuple(workers),
            queued=job.state is State.PENDING and not workers,
            waits_for=job.doubt.message if job.doubt else job.reason,
            idle_since=self.job_idle_since.get(job.name),
            results=sum(worker.results for worker in workers.values()),
            result_bytes=sum(worker.bytes for worker in workers.values()),
            must_stay=must_stay,
            draining=job.intent is Intent.DRAIN,
            recipients=job.recipients,
            leaving=job.intent is Intent.END,
        )

    def describe(self) -> dict[str, Any]:
        record = self.record
        return {
            "id": record.id,
            "name": record.name,
            "status": record.status.value,
            "reason": self._why_pending() if record.status is Status.PENDING else record.reason,
            "groups": {name: self._describe_group(name) for name in record.spec.groups},
            "user": str(record.user),
            "app": record.app,
            "backend": record.spec.backend,
            "lease": record.spec.lease,
            "idle_timeout": format_time(record.spec.idle_timeout),
            "start_time": record.start_time,
            "stop_time": record.stop_time,
            "events": [event.model_dump() for event in record.events],
        }

    def _why_pending(self) -> str:
        jobs = self.jobs_of(SCHEDULER)
        waits_for = next((job.doubt.message if job.doubt else job.reason for job in jobs), "")
        trouble = self.record.groups[SCHEDULER].trouble
        return trouble or (f"waiting: {waits_for}" if waits_for else "starting")

    def _describe_group(self, name: str) -> dict[str, Any]:
        state, per_job = self.record.groups[name], self.shape(name).per_job
        jobs = [] if self.record.status in ENDED else self.jobs_of(name)
        present = {job.name: min(per_job, len(self.workers.get(job.name, ()))) for job in jobs}
        if not self.linked:
            present = {job.name: per_job * bool(job.joined_at) for job in jobs}
        expected = [job for job in jobs if job.intent is not Intent.END]
        reason = self.notes[name].reason if name in self.notes else "waiting for the scheduler"
        return {
            "running": sum(present.values()),
            "pending": sum(per_job - present[job.name] for job in expected),
            "minimum": state.minimum,
            "maximum": state.maximum,
            "reason": reason if self.record.status in ACTIVE else state.trouble or "stopped",
            "failing": state.failing,
        }
