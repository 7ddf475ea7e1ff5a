"""Polls the resource manager, once for all the jobs that one account can see, and cancels."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from ..backends.account import Account
from ..backends.base import Backend, BackendError, JobRef, Seen, State
from ..spec.cluster import SCHEDULER
from ..spec.site import Timers
from ..spec.units import format_time
from . import outcomes, workspace
from .cluster import Cluster
from .records import Intent, Job

log = logging.getLogger("kluster")

_CANCEL_AGAIN = 10

Watched = dict[JobRef, tuple[Cluster, Job]]


class Watcher:
    def __init__(
        self,
        backend: Backend,
        viewer: Account,
        timers: Timers,
        clusters: Callable[[], Iterable[tuple[Cluster, Account]]],
        changed: Callable[[Cluster], None],
    ) -> None:
        self.backend = backend
        self.viewer = viewer
        self.timers = timers
        self.clusters = clusters
        self.changed = changed
        self._trouble = ""
        self._news = asyncio.Event()
        self._news_at = time.monotonic()

    def expect_news(self) -> None:
        """Poll now. Polls then thin out again, in step with the time since."""
        self._news_at = time.monotonic()
        self._news.set()

    async def run(self) -> None:
        while True:
            self._news.clear()
            watched = self._watched()
            try:
                await self._round(watched)
                self._complain("")
            except (BackendError, OSError) as error:
                self._complain(str(error))
            except Exception:
                log.exception("a poll failed")
            await asyncio.sleep(self.timers.poll_soonest)
            waiting = any(_awaited(*entry) for entry in watched.values())
            longest = self.timers.poll_waiting if waiting else self.timers.poll_quiet
            pause = min(longest, (time.monotonic() - self._news_at) / 4 if waiting else longest)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), pause - self.timers.poll_soonest)

    def _watched(self) -> Watched:
        return {
            JobRef(account, job.tag, job.index, job.id): (cluster, job)
            for cluster, account in self.clusters()
            for job in cluster.record.jobs.values()
        }

    async def _round(self, watched: Watched) -> None:
        if not watched:
            return
        asked_at = time.time()
        polled = await self.backend.poll(self.viewer, list(watched))
        now = time.time()
        to_cancel: dict[Account, list[Job]] = defaultdict(list)
        refused: dict[tuple[Cluster, str], list[Job]] = defaultdict(list)
        lost = []
        for ref, seen in polled.items():
            cluster, job = watched[ref]
            if cluster.record.jobs.get(job.name) is not job:
                continue
            if job.id != ref.id or (job.id is None and seen.state is State.ENDED and not job.doubt):
                continue  # The submit answered during the poll, or has yet to.
            if outcomes.observe(job, seen, asked_at, now):
                if job.id is None and job.doubt and (job.doubt.final or seen.id is None):
                    refused[cluster, job.tag].append(job)
                else:
                    lost.append(self._ended(cluster, job, ref.account, seen))
            elif outcomes.is_stuck(cluster, job, self.timers, now):
                job.intent = Intent.END
                how = f"ran for {format_time(self.timers.start)} without starting Dask"
                lost.append(self._report_loss(cluster, job, ref.account, how))
            if job.intent is Intent.END and now >= job.cancel_at and seen.state is not State.ENDED:
                to_cancel[ref.account].append(job)

        for (cluster, _), jobs in refused.items():
            outcomes.refused(cluster, jobs, self.timers, now)
        cancels = [self._cancel(account, jobs) for account, jobs in to_cancel.items()]
        results = await asyncio.gather(*lost, *cancels, return_exceptions=True)
        for cluster in {cluster for cluster, _ in watched.values()}:
            self.changed(cluster)
        for result in results:
            if isinstance(result, BaseException):
                raise result

    async def _ended(self, cluster: Cluster, job: Job, account: Account, seen: Seen) -> None:
        job.id = job.id or seen.id
        if job.intent is Intent.KEEP:
            how = f"ended: {seen.reason}" if seen.reason else "ended"
            await self._report_loss(cluster, job, account, how)
        del cluster.record.jobs[job.name]

    async def _report_loss(self, cluster: Cluster, job: Job, account: Account, how: str) -> None:
        words = await workspace.last_words(cluster, job.name, account)
        outcomes.lost(cluster, job, how, words, self.timers, time.time())

    async def _cancel(self, account: Account, jobs: list[Job]) -> None:
        await self.backend.cancel(account, [job.id for job in jobs if job.id])
        for job in jobs:
            job.cancel_at = time.time() + _CANCEL_AGAIN
        self.expect_news()

    def _complain(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning("the resource manager: %s", trouble or "it answers again")
        self._trouble = trouble


def _awaited(cluster: Cluster, job: Job) -> bool:
    """Whether only a poll can tell what becomes of the job."""
    present = cluster.linked and (job.group == SCHEDULER or job.name in cluster.workers)
    return not present or job.intent is Intent.END
