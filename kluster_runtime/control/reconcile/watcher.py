"""Polls one backend, once for all the jobs that one account can see, and cancels jobs there."""

import asyncio
import logging
import re
import time
from collections import defaultdict
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from ...backends.account import Account
from ...backends.account.logs import last_words
from ...backends.base import BackendError, JobRef, Seen, State
from ...backends.slices import in_slices
from ...spec.cluster import SCHEDULER
from ..accounting.counters import Failure
from ..accounting.delays import Forecast
from ..model import failures, jobs, own_limits
from ..model.cluster import Cluster
from ..model.records import Intent, Job
from .backends import BackendInstance
from .poll_turns import AWAITING_A_SECOND, QUIET_A_SECOND, PollTurns
from .queue import pace

if TYPE_CHECKING:
    from .controller import Controller

log = logging.getLogger("kluster")

# Slurm forecasts a year for a job that it cannot place.
_FAR_OFF = 30 * 86400
_REPORT_WAIT = 1
_LONGEST_GAP = 1

Watched = dict[JobRef, Job]


class Watcher:
    """The gateway's account polls for everyone. A job that it cannot see passes to its owner's."""

    def __init__(self, controller: "Controller", backend: BackendInstance, viewer: Account) -> None:
        self.controller = controller
        self.backend = backend
        self.viewer = viewer
        self.timers = controller.site.timers
        self.turns = PollTurns()
        self._logged: dict[str, str] = {}
        """The latest error of each kind of work, while that work keeps failing."""
        self._news = asyncio.Event()
        self._news_at = time.monotonic()
        self._in_hand: set[str] = set()
        """The keys of the jobs that are being cancelled, or whose log is being read."""

    def expect_news(self, about: Cluster | None = None) -> None:
        """Poll now. Polls then thin out again, in step with the time since."""
        if about:
            self.turns.add(about, has_news=True)
        self._news_at = time.monotonic()
        self._news.set()

    async def run(self) -> None:
        while True:
            self._news.clear()
            asked_at, clusters = time.time(), in_slices(self.turns.take())
            watched = {it: its_jobs async for it in clusters if (its_jobs := self._jobs_of(it))}
            gap = self.timers.poll_soonest
            if watched:
                await self._poll_and_wake(watched, asked_at)
                for_site = min(pace(len(self.turns.all)), _LONGEST_GAP)
                gap = max(gap, for_site - max(0, time.time() - asked_at))
                await asyncio.sleep(gap)
            elif self.viewer is self.backend.own:
                self.backend.trouble = ""
            # Python 3.11's wait_for swallows a cancel that comes together with the news.
            with suppress(TimeoutError):
                async with asyncio.timeout(self._pause() - gap):
                    await self._news.wait()

    def _pause(self) -> float:
        """The time from one poll to the next, if no news comes."""
        awaiting = self.turns.awaiting
        for_ours = (awaits_a_poll(it, self._jobs_of(it).values()) for it in awaiting)
        if len(awaiting) > AWAITING_A_SECOND or any(for_ours):
            return min(self.timers.poll_waiting, (time.monotonic() - self._news_at) / 4)
        if self.viewer is self.backend.own:
            return self.timers.poll_quiet
        # There may be a watcher for each user.
        return max(self.timers.poll_quiet, len(self.controller.clusters) / QUIET_A_SECOND)

    async def _poll_and_wake(self, watched: dict[Cluster, Watched], asked_at: float) -> None:
        is_own, user = self.viewer is self.backend.own, next(iter(watched)).record.user
        what = "a poll" if is_own else f"a poll as {user}"
        trouble = await self._logging_errors(what, self._poll(watched, asked_at))
        self.controller.counters.failures[Failure.POLL] += bool(trouble)
        if is_own:
            self.backend.trouble, self.backend.polled_at = trouble, time.time()
        async for cluster, its_jobs in in_slices(watched.items()):
            self.controller.queue.wake_by(cluster, asked_at)
            if awaits_a_poll(cluster, its_jobs.values()):
                self.turns.add(cluster)

    def _jobs_of(self, cluster: Cluster) -> Watched:
        """The cluster's jobs that this account polls for."""
        record, owner, watched = cluster.record, self.backend.account(cluster.record), {}
        backend_of = self.controller.backends.of
        here = {it for it in record.groups if backend_of(record, it) is self.backend}
        for job in (*record.jobs.values(), *record.abandoned.values()):
            viewer = owner if job.tag in cluster.hidden else self.backend.own
            if job.group in here and viewer is self.viewer and not job.external:
                shape = cluster.shape_of(job)
                ref = JobRef(owner, job.tag, job.index, job.id, shape.queue, shape.directives)
                watched[ref] = job
        return watched

    async def _poll(self, watched: dict[Cluster, Watched], asked_at: float) -> None:
        polled = await self.backend.kind.poll(self.viewer, list(chain(*watched.values())))
        async for cluster, its_jobs in in_slices(watched.items()):
            self._take_in(cluster, its_jobs, polled, asked_at)

    def _take_in(
        self, cluster: Cluster, watched: Watched, polled: dict[JobRef, Seen], asked_at: float
    ) -> None:
        now, record, to_cancel, refused = time.time(), cluster.record, [], defaultdict(list)
        waiting: dict[str, list[tuple[Job, Seen]]] = defaultdict(list)
        for ref, job in watched.items():
            seen = polled.get(ref)
            if seen and seen.id and job.key in record.abandoned:
                jobs.found(record, job, seen.id)
                self.expect_news(cluster)
            if record.jobs.get(job.name) is not job or job.id != ref.id or job.key in self._in_hand:
                continue  # Something else has happened to it since the poll began.
            submit = job.unconfirmed
            if seen is None:
                if ref.account is not self.viewer and (job.id or submit):
                    cluster.hidden.add(job.tag)
                    self.controller.expect_news(cluster)
            elif seen.state is not State.ENDED:
                if seen.state is State.RUNNING and not job.seen_running:
                    self._note_wait(cluster, job, now - (seen.ran or 0))
                jobs.seen_alive(cluster, job, seen, asked_at, now)
                if seen.state is job.state is State.PENDING and job.intent is Intent.KEEP:
                    waiting[job.group].append((job, seen))
                if how := failures.why_stuck(cluster, job, seen, self.timers, now):
                    jobs.give_up_on(cluster, job)
                    stuck = replace(seen, reason=how)
                    self._in_background(cluster, [job], self._report_loss(cluster, job, stuck))
                elif job.id and job.intent is Intent.END and now >= job.cancel_at:
                    to_cancel.append(job)
            elif job.id or (seen.id and submit and not submit.final):
                wait = self._time_for_a_report(cluster, job, seen)
                self._in_background(cluster, [job], self._ended(cluster, job, seen), after=wait)
            elif submit and (seen.id or asked_at >= submit.settles_at):
                refused[job.tag].append(job)
        for group, members in waiting.items():
            self._take_in_waits(cluster, group, members, now)
        for batch in refused.values():
            failures.refused(cluster, batch, self.timers, now)
        if to_cancel:
            self._in_background(cluster, to_cancel, self._cancel(cluster, to_cancel))

    def _note_wait(self, cluster: Cluster, job: Job, started_at: float) -> None:
        """A batch's later jobs may only have waited for its first, or for their owner's limits."""
        if job.submitted_at <= cluster.timed.get(job.group, -1):
            return
        cluster.timed[job.group] = job.submitted_at
        is_a_job = self.backend is not self.controller.backends.of_schedulers
        if is_a_job and not job.former and job.group not in cluster.own_limits:
            waited, shape = started_at - job.submitted_at, cluster.shape(job.group)
            self.controller.delays.note(self.backend.name, shape, waited, started_at)

    def _take_in_waits(
        self, cluster: Cluster, group: str, waiting: list[tuple[Job, Seen]], now: float
    ) -> None:
        # One job that waits for anything else shows that the group is not at a limit.
        _, first = min(waiting, key=lambda it: it[1].held_by is not None)
        own_limits.note(cluster, group, first.reason, first.held_by, now)
        cluster.forecasts.pop(group, None)
        for job, seen in waiting[::-1]:
            if (wait := seen.expected_wait) is not None and 0 <= wait < _FAR_OFF:
                cluster.forecasts[group] = Forecast(job.submitted_at + wait, wait)
        if hopeless := [(job, seen) for job, seen in waiting if seen.hopeless]:
            batch, why = [job for job, _ in hopeless], hopeless[0][1].reason
            failures.never_starts(cluster, batch, why, self.timers, now)
            self.expect_news(cluster)

    def _time_for_a_report(self, cluster: Cluster, job: Job, seen: Seen) -> float:
        """A job ends when the user retires its workers. Only the next report can tell that."""
        is_unexplained = job.intent is Intent.KEEP and not seen.interrupted
        report_is_behind = cluster.linked and (job.name in cluster.workers or not job.joined_at)
        if is_unexplained and report_is_behind and job.group != SCHEDULER:
            return _REPORT_WAIT + 1.25 * cluster.pace
        return 0

    def _in_background(
        self,
        cluster: Cluster,
        about: list[Job],
        work: Coroutine[Any, Any, object],
        after: float = 0,
    ) -> None:
        """Work in a user's account can hang, and must not hold up the next poll."""
        keys = {job.key for job in about}
        self._in_hand |= keys

        async def finish() -> None:
            if after:
                await asyncio.sleep(after)
            async with self.backend.turns.of(cluster.record.user):
                await self._logging_errors(f"a command as {cluster.record.user}", work)
            self._in_hand -= keys
            self.controller.wake(cluster)

        self.controller.spawn(finish())

    async def _ended(self, cluster: Cluster, job: Job, seen: Seen) -> None:
        jobs.found(cluster.record, job, seen.id)
        jobs.granted(cluster, job, seen, time.time())
        if job.intent is Intent.KEEP or job.signalled:
            how = f"ended: {seen.reason}" if seen.reason else "ended"
            seen = await self._report_loss(cluster, job, replace(seen, reason=how))
        jobs.ended(cluster, job, time.time(), seen)

    async def _report_loss(self, cluster: Cluster, job: Job, seen: Seen) -> Seen:
        """Tell the user, with the end of the job's log. Returns `seen`, with what the log adds."""
        account, folder = self.backend.account(cluster.record), self.backend.folder(cluster.record)
        transport = self.backend.transport
        if transport and seen.state is not State.ENDED:
            with suppress(BackendError):
                await transport.fetch_logs(account, folder, job.name)
        words = await last_words(account, folder, job.name, shared=self.backend.kind.shares_files)
        if (sign := self.backend.kind.logs_out_of_memory) and re.search(sign, words):
            seen = replace(seen, interrupted=False, out_of_memory=True)
        failures.lost(cluster, job, seen, words, self.timers, time.time())
        return seen

    async def _cancel(self, cluster: Cluster, ending: list[Job]) -> None:
        for job in ending:
            jobs.cancel_sent(job, time.time())
        ids = [job.id for job in ending if job.id]
        await self.backend.kind.cancel(self.backend.account(cluster.record), ids)
        self.expect_news(cluster)

    async def _logging_errors(self, what: str, work: Coroutine[Any, Any, object]) -> str:
        """Do the work, and return its error if any. An error that repeats is logged once."""
        try:
            await work
        except (BackendError, OSError) as error:
            if str(error) != self._logged.get(what):
                self._logged[what] = str(error)
                log.warning("%s failed on %s: %r", what, self.backend.name, str(error))
            return str(error)
        except Exception as error:
            log.exception("%s failed", what)
            return repr(error)
        self._logged.pop(what, None)
        return ""


def awaits_a_poll(cluster: Cluster, among: Iterable[Job]) -> bool:
    """Whether only a poll can tell what becomes of one of these jobs."""
    for job in among:
        if cluster.record.jobs.get(job.name) is job and not job.external:
            present = cluster.linked and (job.group == SCHEDULER or job.name in cluster.workers)
            is_settled = present and (job.lost_a_node or not cluster.lacks_a_node(job))
            if not (is_settled and job.seen_running) or job.intent is Intent.END:
                return True
    return False
