"""One cluster in the gateway's memory: its record, and what is learned again after a restart."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...backends.base import Seen, State
from ...reasons import Reason
from ...scaling.model import Action, Amount, Note, Refuse
from ...spec.cluster import SCHEDULER, JobShape
from ...spec.units import NEVER, format_time
from ..accounting.counters import Counters, Failure
from ..accounting.delays import Delay, Forecast
from ..accounting.throttles import CpuBudget
from . import jobs
from .own_limits import OwnLimit
from .records import ACTIVE, FOREVER, ClusterRecord, FormerShape, Intent, Job, Status
from .reports import Report, UseReport, WorkerReport
from .timeline import Point

log = logging.getLogger("kluster")

_LAST_CALL = 900
_RECENT = 60
# An agent rests for a quarter of a second after a report, and else reports a change at once.
_AGENT_RESTS, _AGENT_ANSWERS, _LONGEST_REST = 0.28, 0.05, 7


class Cluster:
    def __init__(self, record: ClusterRecord, now: float, counters: Counters | None = None) -> None:
        self.record = record
        self.counters = counters or Counters()
        self.linked = False
        """Whether the scheduler's agent is connected, so that `report` is current."""
        self.report = Report()
        self.reported_at = 0.0
        self.workers: dict[str, dict[str, WorkerReport]] = {}
        self.job_idle_since: dict[str, float] = {}
        self.notes: dict[str, Note] = {}
        self.planned: list[Action] = []
        """The actions of the latest plan."""
        self.next_timer = math.inf
        self.points: dict[str, Point] = {}
        """By group: the timeline's latest sample, unless a gap has followed it."""
        self.pace = 0.0
        """The seconds that its agent is told to leave between reports."""
        self.fitting: dict[str, tuple[float, str]] = {}
        """By group: the most jobs that the site's limits allow, and the limit that decides."""
        self.false_starts: Counter[str] = Counter()
        """By group: how often in a row its jobs were refused, or failed before Dask ran."""
        self.own_limits: dict[str, OwnLimit] = {}
        """By group: the backend's limit on the owner that its jobs last waited for."""
        self.delays: dict[str, Delay | None] = {}
        self.forecasts: dict[str, Forecast] = {}
        """By group, as is `delays`. The scheduler counts as one."""
        self.timed: dict[str, float] = {}
        """By group: when the latest batch was submitted whose wait other clusters know of."""
        self.head_job: str | None = None
        """The id of the job that a personal head shares with the scheduler."""
        self.submitting: set[str] = set()
        """The groups with a submit under way."""
        self.building: set[str] = set()
        """The groups whose environment the gateway is building."""
        self.built: set[str] = set()
        """The names of the builds that it has run."""
        self.hidden: set[str] = set()
        """The tags of jobs that only their owner can see."""
        self.lost_jobs: dict[str, tuple[float, Seen]] = {}
        """For the jobs that were lost lately: when, and how."""
        self.jobs_left: list[tuple[str, str]] = []
        """The backend and the id of each job that was given up as the cluster stopped."""
        # These start afresh, so that time without a gateway does not count against the user.
        self.renewed_at = self.used_at = self.watched_since = now
        self.updated_at = 0.0
        self.plan_budget = CpuBudget()
        self.report_budget = CpuBudget()
        self.published_description: dict[str, Any] = {}
        self.published_orders: dict[str, Any] = {}
        """Both as of the latest reconcile. Nobody would hear if a later state was undone."""
        self.version = time.time_ns() // 1000
        self._changed = asyncio.Event()

    def shape(self, group: str) -> JobShape:
        spec = self.record.spec
        return spec.scheduler if group == SCHEDULER else spec.groups[group]

    def shape_of(self, job: Job) -> JobShape | FormerShape:
        """What the job has asked for. Its group may ask for something else by now."""
        return job.former or self.shape(job.group)

    def walltime(self, job: Job) -> float:
        """The time that the job was granted, which may be more or less than was asked."""
        return NEVER if job.granted == FOREVER else job.granted or self.shape_of(job).walltime

    def size(self, group: str, job: Job | None = None) -> Amount:
        """What the job was granted, or what the group's next job is likely to be."""
        is_known = job and (job.started_at or job.former)
        granted = job.size if job and is_known else self.record.groups[group].size
        asked = Amount.of_job(self.shape_of(job) if job else self.shape(group))
        return replace(asked, **granted) if granted else asked

    def total_size(
        self, group: str, among: Iterable[Job], times: Callable[[Job], float] = lambda job: 1
    ) -> Amount:
        """The sum of the sizes of these jobs of the group, each counted so many times."""
        as_asked: float = 0
        others = []
        for job in among:  # Most have what they asked for, and numbers are quicker to add.
            if job.started_at and not (job.size or job.former):
                as_asked += times(job)
            else:
                others.append(self.size(group, job) * times(job))
        return sum(others, Amount.of_job(self.shape(group)) * as_asked)

    def lacks_a_node(self, job: Job) -> bool:
        """Whether some of the job's nodes have their workers, and one has none."""
        shape, present = self.shape_of(job), len(self.workers.get(job.name, ()))
        if job.external or shape.job_nodes == 1:
            return False
        return 0 < present <= shape.per_job - shape.per_job // shape.job_nodes

    def jobs_of(self, group: str) -> list[Job]:
        return [job for job in self.record.jobs.values() if job.group == group]

    def use(self, group: str) -> UseReport:
        return self.report.use.get(group, self.record.groups[group].use)

    def keep_use(self) -> None:
        """Copy the latest report's numbers into the record, which outlasts the scheduler."""
        for name in self.record.spec.groups:
            self.record.groups[name].use = self.use(name)

    def has_come(self, moment: float, now: float) -> bool:
        """Whether the moment has come. If not, the cluster is reconciled again when it does."""
        if now < moment:
            self.set_timer(moment)
        return now >= moment

    def set_timer(self, moment: float) -> None:
        """During a reconcile: ask for the next one, at this time at the latest."""
        self.next_timer = min(self.next_timer, moment)

    def announce(self) -> None:
        """Wake whoever waits for the cluster to change."""
        self.version += 1
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, condition: Callable[[], bool], timeout: float | None) -> None:
        """Wait for an announced change that meets `condition`, or for the time to pass."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._changed.wait()

    async def catch_up(self) -> None:
        """Wait until the agent has had time to report the tasks that have finished by now."""
        if self.linked and any(job.group != SCHEDULER for job in self.record.jobs.values()):
            rest = min(max(_AGENT_RESTS, 1.25 * self.pace), _LONGEST_REST)
            left = rest - (time.time() - self.reported_at)
            await asyncio.sleep(min(max(0, left), rest) + _AGENT_ANSWERS)

    def tell(self, text: str, now: float) -> None:
        """Give the user a notice, unless it repeats the last one."""
        if self.record.add_notice(text, now):
            self.log(logging.INFO, "%r", text.partition("\n")[0])

    def log(self, level: int, message: str, *values: object, exc_info: bool = False) -> None:
        about = {"cluster": self.record.id}
        log.log(level, message, *values, extra=about, exc_info=exc_info)

    def stop(self, reason: Reason, *, failed: bool = False) -> None:
        record = self.record
        if record.status in ACTIVE:
            record.status, record.failed = Status.STOPPING, failed
            record.reason, record.cause = str(reason), reason
            self.counters.failures[Failure.CLUSTER] += failed
            for job in record.jobs.values():
                # A scheduler that hears of the stop closes its workers, and their jobs complete.
                # An adopted one goes on, and first moves results to its own workers.
                graceful = job.group != SCHEDULER if record.adopted else self.linked
                jobs.stop(record, job, time.time() if graceful else None)
            self.log(logging.INFO, "stops: %r", record.reason.partition("\n")[0])

    def extend_timers(self, seconds: float, now: float) -> None:
        """The gateway was away for this long, which must not count against the user."""
        self.renewed_at = min(now, self.renewed_at + seconds)
        self.used_at = min(now, self.used_at + seconds)
        self.watched_since = now

    @property
    def _is_in_use(self) -> bool:
        has_work = self.linked and bool(self.report.demand or self.report.keeps_futures)
        return has_work or self.record.status is Status.PENDING

    def check_timers(self, now: float, silence: float) -> None:
        """Stop the cluster if its time is up. A scheduler may be silent for at least `silence`."""
        record, spec, has_come = self.record, self.record.spec, self.has_come
        lost = self.lost_jobs.items()
        self.lost_jobs = {name: it for name, it in lost if not has_come(it[0] + _RECENT, now)}
        is_unattended = record.leased and not self.report.clients
        if is_unattended and has_come(self.renewed_at + spec.lease, now):
            self.stop(Reason("lease_over", seconds=spec.lease))
        timeout = (self.report.published and record.published_timeout) or spec.idle_timeout
        patience = timeout if self.linked else max(timeout, silence)
        if not self._is_in_use and has_come(self.used_at + patience, now):
            why = Reason("idle" if self.linked else "scheduler_silent", seconds=patience)
            self.stop(why, failed=not self.linked)
        jobs.expire(self, now)
        for job in self.jobs_of(SCHEDULER):
            walltime = self.walltime(job)
            ends_at = (job.started_at or now) + walltime
            last_call = ends_at - min(_LAST_CALL, walltime / 4)
            if job.joined_at and has_come(last_call, now) and jobs.first_warning(job):
                left = format_time(round(max(0, ends_at - now)))
                ending = f"the scheduler's walltime ends in {left}"
                self.tell(f"{ending}, and the cluster with it; fetch or save your results", now)

    def apply_report(self, report: Report, now: float) -> bool:
        """Take in the agent's report. True if it shows that a job is ending."""
        record = self.record
        if record.restored and record.status is Status.RUNNING:
            jobs.retire_unknown(record, report, now)
        # While it was not linked, it may have worked.
        if self._is_in_use or not self.linked or any(it.busy for it in report.workers.values()):
            self.used_at = now
        if self.report.clients:  # The lease runs from the report in which the last has left.
            self.renewed_at = now
        before, self.workers, self.report, self.linked = self.workers, {}, report, True
        self.reported_at = now
        for name, worker in report.workers.items():
            if (job_name := name.rpartition(".")[0]) in record.jobs:
                self.workers.setdefault(job_name, {})[name] = worker
        self.job_idle_since = {
            name: self.job_idle_since.get(name, now)
            for name, members in self.workers.items()
            if not any(worker.busy for worker in members.values())
        }
        for notice in report.notices:
            if all(event.text != notice for event in record.events):
                self.tell(notice, now)
        ending = False
        for name, job in record.jobs.items():
            ending |= jobs.reported(self, job, before.get(name, {}), report, now)
        return ending

    def follows_update(self) -> bool:
        """Whether the scheduler knows today's groups, and gives older workers no more tasks."""
        older = (it for it in self.record.jobs.values() if it.former and it.name in self.workers)
        drains = self.report.drains
        return self.report.updated_at == self.updated_at and all(it.name in drains for it in older)

    def unlink(self, now: float) -> None:
        if self.linked:
            self.linked, self.used_at = False, now

    def orders(self) -> dict[str, Any]:
        """What the scheduler's agent should be doing."""
        if self.record.status not in ACTIVE:
            return {"stop": True}
        drains, walltimes, awaited = {}, {}, False
        interrupted = {name: seen.interrupted for name, (_, seen) in self.lost_jobs.items()}
        for job in self.record.jobs.values():
            if job.intent is not Intent.KEEP:
                drains[job.name] = {"recipients": job.recipients, "deadline": job.deadline}
            elif job.group != SCHEDULER and job.name not in self.workers:
                awaited = True
            if job.granted and (granted := self.walltime(job)) != self.shape_of(job).walltime:
                walltimes[job.name] = None if granted == NEVER else granted
            if job.joined_at and job.state is State.PENDING:  # It was requeued or suspended.
                interrupted[job.name] = True
        return {
            "drain": drains,
            "refuse": [vars(it) for it in self.planned if isinstance(it, Refuse)],
            "walltimes": walltimes,
            "interrupted": interrupted,
            "out_of_memory": [name for name, it in self.lost_jobs.items() if it[1].out_of_memory],
            "groups": self.record.groups_for_agent(),
            "updated_at": self.updated_at,
            "workers_awaited": awaited,
            "pace": self.pace,
        }
