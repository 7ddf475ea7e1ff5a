"""The control loop: observe, plan, act."""

import asyncio
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from typing import Any

from ..backends.account import Account
from ..backends.base import Backend, BackendError, OverQuota, Refused
from ..errors import KlusterError
from ..scaling.model import Action, Amount, Keep, Note, Refuse, Retire, Submit, Warn
from ..scaling.plan import plan
from ..spec.cluster import SCHEDULER
from ..spec.site import SiteConfig
from . import limits, outcomes, workspace
from .accounts import Accounts
from .cluster import Cluster
from .description import describe
from .identity import User
from .records import ClusterRecord, Doubt, Intent, Job, Status
from .snapshot import snapshot
from .store import Store
from .vitals import Vitals
from .watcher import Watchers

_TICK = 1.0


class Controller:
    """Holds the clusters that have not ended. Nothing here waits while it changes a record."""

    def __init__(self, site: SiteConfig, store: Store, backend: Backend) -> None:
        self.site = site
        self.store = store
        self.backend = backend
        self.accounts = Accounts(site, backend)
        self.vitals = Vitals()
        self.clusters: dict[str, Cluster] = {}
        self.paused_profiles = store.paused_profiles()
        self.on_end: Callable[[Cluster], Coroutine[Any, Any, None]] | None = None
        self._by_user: dict[User, dict[str, Cluster]] = defaultdict(dict)
        self._published: dict[str, tuple[ClusterRecord, object]] = {}
        self._due: set[Cluster] = set()
        self._ending: set[Cluster] = set()
        self._wake = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._watchers = Watchers(
            backend,
            self.accounts.own,
            site.timers,
            self.vitals,
            self._watched,
            self.wake,
            self._spawn,
        )

    def start(self) -> None:
        now = time.time()
        self._watchers.listen()
        for record in self.store.not_ended():
            for job in record.jobs.values():
                if job.id is None and job.doubt is None:
                    # The old gateway's submit may still be running.
                    settles_at = now + self.site.timers.command + self.site.timers.lost_submit
                    job.doubt = Doubt(message="the gateway restarted", settles_at=settles_at)
            self._hold(cluster := Cluster(record, now, self.vitals))
            self.expect_news(cluster)
            account, courier = self.accounts.of(record), self.backend.courier
            self._spawn(workspace.renew_trust(cluster, account, self.site, courier))
            if str(record.user) in self.site.auth.barred:
                cluster.stop("the admin has barred its user")
        self._spawn(self._run())

    async def close(self) -> None:
        """Stop controlling. Clusters go on, and the next gateway takes them over."""
        self.backend.listen(None)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def of_user(self, user: User) -> list[Cluster]:
        return list(self._by_user.get(user, {}).values())

    def add(self, record: ClusterRecord) -> Cluster:
        self._save(record)
        cluster = Cluster(record, time.time(), self.vitals)
        self._hold(cluster)
        return cluster

    def wake(self, cluster: Cluster) -> None:
        self._due.add(cluster)
        self._wake.set()

    def expect_news(self, cluster: Cluster) -> None:
        self._watchers.expect_news(cluster, self.accounts.of(cluster.record))

    def settle(self, cluster: Cluster) -> None:
        """Act on a change now, and store it before anyone is told that it is done."""
        if cluster.record.id in self.clusters:
            self._reconcile(cluster, time.time())
            self._publish(cluster)

    def _hold(self, cluster: Cluster) -> None:
        record = cluster.record
        self.clusters[record.id] = self._by_user[record.user][record.id] = cluster
        self.wake(cluster)

    def _save(self, record: ClusterRecord) -> None:
        try:
            self.store.save(record)
        except KlusterError as error:
            self.vitals.store_trouble = str(error)
            raise
        self.vitals.store_trouble = ""

    def _watched(self) -> Iterator[tuple[Cluster, Account]]:
        for cluster in self.clusters.values():
            yield cluster, self.accounts.of(cluster.record)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run(self) -> None:
        next_tick = time.monotonic()
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), next_tick - time.monotonic())
            self._wake.clear()
            due, self._due = self._due, set()
            due_at = next_tick
            if whole := time.monotonic() >= next_tick:
                due, next_tick = set(self.clusters.values()), time.monotonic() + _TICK
            for cluster in due:
                try:
                    self.settle(cluster)
                except KlusterError as error:
                    cluster.tell(str(error), time.time())
                except Exception:
                    cluster.log(logging.ERROR, "could not be reconciled", exc_info=True)
            if whole:
                self.vitals.loop_delay = time.monotonic() - due_at
            await asyncio.sleep(0)

    def _reconcile(self, cluster: Cluster, now: float) -> None:
        record = cluster.record
        cluster.check_timers(now)
        outcomes.settle_refusals(cluster, self.site.timers, now)
        if record.status is Status.STOPPING:
            if not (record.jobs or cluster.submitting or cluster in self._ending):
                self._ending.add(cluster)
                self._spawn(self._end(cluster))
            return
        room = limits.room_left(self.site.limits.per_user, self.of_user(record.user))
        if record.status is Status.PENDING:
            # `room` has this cluster's scheduler taken off already.
            fits = min(vars(room).values()) >= 0
            if fits and not record.jobs and now >= record.groups[SCHEDULER].submit_after:
                self._submit(cluster, SCHEDULER, 1, now)
        elif cluster.linked:
            self._scale(cluster, room, now)

    def _scale(self, cluster: Cluster, room: Amount, now: float) -> None:
        caps = self.site.limits.queued_jobs, self.backend.largest_step
        actions = plan(snapshot(cluster, now, room, self.paused_profiles, *caps))
        cluster.refusals = [action for action in actions if isinstance(action, Refuse)]
        for action in actions:
            self._act(cluster, action, now)

    def _act(self, cluster: Cluster, action: Action, now: float) -> None:
        jobs = cluster.record.jobs
        match action:
            case Submit(group, count):
                self._submit(cluster, group, count, now)
            case Retire(name, recipients, deadline):
                job = jobs[name]
                job.intent, job.recipients, job.deadline = Intent.DRAIN, recipients, deadline
            case Keep(name):
                jobs[name].intent = Intent.KEEP
            case Note(group):
                cluster.notes[group] = action
            case Warn(name, text) if not jobs[name].warned:
                jobs[name].warned = True
                cluster.tell(
                    f"group {jobs[name].group}: a worker is near its walltime, and {text}", now
                )

    def _submit(self, cluster: Cluster, group: str, count: int, now: float) -> None:
        record, state = cluster.record, cluster.record.groups[group]
        step = SCHEDULER if group == SCHEDULER else f"{group}.{state.steps + 1}"
        tag = f"kluster-{group}-{secrets.token_hex(6)}"
        jobs = {
            f"{step}.{index}": Job(
                name=f"{step}.{index}",
                group=group,
                tag=tag,
                index=index,
                since=now,
                submitted_at=now,
            )
            for index in range(count)
        }
        # The intent is stored first: after a crash, the jobs are found by their tag.
        state.submit_after = now + self.site.timers.submit_gap
        state.steps += 1
        self._save(record.model_copy(update={"jobs": record.jobs | jobs}))
        record.jobs |= jobs
        cluster.submitting.add(group)
        self._spawn(self._send(cluster, step, list(jobs.values())))
        self.wake(cluster)

    async def _send(self, cluster: Cluster, name: str, jobs: list[Job]) -> None:
        group, tag = jobs[0].group, jobs[0].tag
        try:
            account = self.accounts.of(cluster.record)
            step = await workspace.prepare(
                cluster, group, name, tag, len(jobs), account, self.site, self.backend.courier
            )
            for job, job_id in zip(jobs, await self.backend.submit(step), strict=True):
                job.id = job.id or job_id
            outcomes.accepted(cluster.record.groups[group])
        except (BackendError, KlusterError, OSError) as error:
            final = isinstance(error, Refused) or not isinstance(error, BackendError)
            doubt = Doubt(
                message=str(error),
                settles_at=time.time() + (0 if final else self.site.timers.lost_submit),
                final=final,
                over_quota=isinstance(error, OverQuota),
            )
            for job in jobs:
                job.doubt = None if job.id else doubt
        finally:
            cluster.submitting.discard(group)
            self.expect_news(cluster)
            self.wake(cluster)

    async def _end(self, cluster: Cluster) -> None:
        record = cluster.record
        try:
            await workspace.remove_secrets(cluster, self.accounts.of(record), self.backend.courier)
        except (BackendError, KlusterError, OSError) as error:
            cluster.log(logging.WARNING, "its keys could not be removed: %s", error)
        if self.on_end:
            await self.on_end(cluster)
        ended = record.model_copy(
            update={
                "status": Status.FAILED if record.failed else Status.STOPPED,
                "stop_time": time.time(),
                "tls_key": "",
                "token": "",
                "spec": record.spec.without_env(),
            }
        )
        self._ending.discard(cluster)
        with suppress(KlusterError):  # The next tick tries again.
            self._save(ended)
            cluster.record = ended
            del self.clusters[record.id], self._by_user[record.user][record.id]
            self._published.pop(record.id, None)
            cluster.announce()

    def _publish(self, cluster: Cluster) -> None:
        record, view = cluster.record, (describe(cluster, None), cluster.orders())
        stored, shown = self._published.get(record.id, (None, None))
        if record != stored:
            self._save(record)
            if record.status is Status.STOPPING and not (stored and stored.status is record.status):
                self.expect_news(cluster)
        if record != stored or view != shown:
            self._published[record.id] = record.model_copy(deep=True), view
            cluster.announce()
