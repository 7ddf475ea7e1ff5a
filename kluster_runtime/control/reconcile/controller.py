"""The control loop: observe, plan, act."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from ...backends.account import Account
from ...errors import KlusterError
from ...reasons import Reason
from ...scaling.model import Action, Amount, GroupView, Keep, Note, Retire, Submit, Warn
from ...scaling.plan import plan
from ...spec.cluster import SCHEDULER
from ..accounting import delays, limits, sampling
from ..accounting.counters import Counters
from ..accounting.delays import QueueDelays
from ..accounting.limits import LimitTracker
from ..model import failures, jobs, own_limits
from ..model.cluster import Cluster
from ..model.description import describe
from ..model.identity import User
from ..model.records import ACTIVE, ClusterRecord, FormerShape, Job, Status, UnconfirmedSubmit
from ..storage.store import Store
from . import job_files
from .backends import BackendInstance, Backends
from .builds import Builds
from .endings import Endings
from .queue import RETRY, ReconcileQueue, ReportPace, pace
from .snapshot import snapshot
from .submits import submit_batch
from .watcher import Watcher, awaits_a_poll

# After a gap this long, the gateway was frozen, or its clock was set.
_ABSENCE = 3
_STORE_TIMELINE_EVERY = 600


class Controller:
    """Holds the clusters that have not ended. Nothing here waits while it changes a record."""

    def __init__(self, backends: Backends, store: Store) -> None:
        self.site = backends.site
        self.store = store
        self.backends = backends
        self.builds = Builds(self)
        self.counters = Counters()
        self.delays = QueueDelays(self.site.shared_dir / delays.FILE)
        self.clusters: dict[str, Cluster] = {}
        self.paused_profiles = store.paused_profiles()
        self.on_end: list[Callable[[Cluster], Awaitable[None]]] = []
        """Each is awaited when a cluster's last job has ended."""
        self.on_settled: list[Callable[[Cluster, float], None]] = []
        """Each is called with the time, after a cluster was reconciled."""
        self._by_user: dict[User, dict[str, Cluster]] = defaultdict(dict)
        self._limits = LimitTracker(self.site.limits.per_user, self._wake_siblings)
        self._stored: dict[str, int] = {}
        """The `_fingerprint` of each record in the store."""
        self._unstored = WeakSet[Cluster]()
        """Those whose latest reconcile the store has failed."""
        self._endings = Endings(self)
        self._tasks: set[asyncio.Task[None]] = set()
        self._present_at = time.time()
        self.queue = ReconcileQueue(self.settle)
        self.wake = self.queue.wake
        self.report_pace = ReportPace()
        self._watchers: dict[Account, Watcher] = {}
        """By the account that polls. Each backend has accounts of its own."""

    def start(self) -> None:
        """Take over the stored clusters, and start the loop."""
        loop = asyncio.get_running_loop()
        for backend in self.backends.named.values():
            watcher = self._watcher(backend, backend.own)
            backend.kind.listen(partial(_call_from_any_thread, loop, watcher.expect_news))
        for record in self.store.not_ended():
            self._stored[record.id] = _fingerprint(record)
            self._take_over(self._hold(record), time.time())
        self.spawn(self.queue.serve())
        self.spawn(self._stay_present())
        self.spawn(self._save_delays())

    def _take_over(self, cluster: Cluster, now: float) -> None:
        record = cluster.record
        self._look_for_submits(record, "the gateway restarted", now)
        for job in list(record.jobs.values()):
            if record.spec.backend_of(job.group) not in self.backends.named:
                jobs.write_off(cluster, job, now)
        for name in record.spec.backends():
            if name not in self.backends.named:
                cluster.stop(Reason("backend_removed", backend=name), failed=True)
        if str(record.user) in self.site.auth.barred:
            cluster.stop(Reason("user_barred"))
        self._await_poll(cluster)
        self.queue.wake_by(cluster, now)
        self.spawn(job_files.renew_trust(record, self.backends.of(record, SCHEDULER)))

    def _look_for_submits(self, record: ClusterRecord, why: str, now: float) -> None:
        """Another process has stored jobs with no id, and its submit may still be running."""
        unanswered = UnconfirmedSubmit(message=why, settles_at=now + self.site.timers.lost_submit)
        for job in record.jobs.values():
            jobs.unanswered(record, job, unanswered)

    def take_over_jobs(self, cluster: Cluster, early: list[Job]) -> None:
        """Take in the first batches of a new cluster's groups, which its creator has submitted."""
        for group in {job.group for job in early}:
            cluster.record.groups[group].batches = 1
        self.amend(cluster, jobs={job.name: job for job in early})
        self._look_for_submits(cluster.record, "its submit got no answer", time.time())
        self.expect_news(cluster)
        self.wake(cluster)

    def pause_profile(self, name: str, until: float) -> None:
        self.store.pause_profile(name, until)
        self.paused_profiles[name] = until
        for cluster in self.clusters.values():
            if any(it.profile == name for it in cluster.record.spec.groups.values()):
                self.queue.wake_by(cluster, time.time())

    async def close(self) -> None:
        """Stop controlling. Clusters go on, and the next gateway takes them over."""
        for kind in self.backends.kinds.values():
            kind.listen(None)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if unsaved := self.delays.take_unsaved():
            self.delays.save(unsaved)

    def of_user(self, user: User) -> list[Cluster]:
        return list(self._by_user.get(user, {}).values())

    def add(self, record: ClusterRecord) -> Cluster:
        self._save(record)
        self.wake(cluster := self._hold(record))
        return cluster

    def amend(self, cluster: Cluster, **fields: object) -> None:
        """Change the cluster's record, but only once the store has taken the change."""
        self._save(cluster.record.model_copy(update=fields))
        for name, value in fields.items():
            setattr(cluster.record, name, value)

    def update(
        self, cluster: Cluster, updated: ClusterRecord, replaced: Mapping[str, FormerShape]
    ) -> None:
        """Take in a copy of the record that has other groups. Jobs of `replaced` groups then go."""
        record = cluster.record
        fields = {it: getattr(updated, it) for it in ("spec", "asked", "groups", "environments")}
        # Submits and polls under way hold the jobs themselves, so only copies can be tried first.
        marked = {
            k: jobs.outdate(updated, it.model_copy(), replaced) for k, it in record.jobs.items()
        }
        self._save(updated.model_copy(update={"jobs": marked}))
        for name, value in fields.items():
            setattr(record, name, value)
        for job in (*record.jobs.values(), *record.abandoned.values()):
            jobs.outdate(record, job, replaced)
        for group in replaced:
            for learned in (cluster.false_starts, cluster.own_limits, cluster.forecasts):
                learned.pop(group, None)
        cluster.fitting = limits.fitting_jobs(record.spec, self.site.limits.per_user)
        cluster.updated_at = time.time()
        self.expect_news(cluster)
        self.settle(cluster)

    def expect_news(self, cluster: Cluster) -> None:
        """Poll soon for this cluster's sake, and from now on until it ends."""
        for watcher in self._watchers_of(cluster):
            watcher.expect_news(cluster)

    def _await_poll(self, cluster: Cluster) -> None:
        for watcher in self._watchers_of(cluster):
            watcher.turns.add(cluster)

    def _watchers_of(self, cluster: Cluster) -> Iterator[Watcher]:
        for backend in self.backends.used_by(cluster.record):
            owner = backend.account(cluster.record) if cluster.hidden else backend.own
            for viewer in {backend.own, owner}:
                yield self._watcher(backend, viewer)

    def _watcher(self, backend: BackendInstance, viewer: Account) -> Watcher:
        if viewer not in self._watchers:
            self._watchers[viewer] = Watcher(self, backend, viewer)
            self.spawn(self._watchers[viewer].run())
        return self._watchers[viewer]

    def settle(self, cluster: Cluster) -> None:
        """Reconcile the cluster now. While the store fails, everything goes on but submits."""
        if cluster.record.id not in self.clusters:
            return
        now = time.time()
        self._allow_for_absence(now)
        cluster.next_timer = math.inf
        try:
            self._reconcile(cluster, now)
            sampling.sample(cluster, now)
            if _fingerprint(cluster.record) != self._stored[cluster.record.id]:
                cluster.keep_use()
                self._save(cluster.record)
            self._unstored.discard(cluster)
        except KlusterError as error:
            cluster.tell(str(error), now)
            self._unstored.add(cluster)
            cluster.set_timer(now + max(RETRY, pace(len(self._unstored))))
        self.report_pace.assign(cluster, now)
        if awaits_a_poll(cluster, cluster.record.jobs.values()):
            self._await_poll(cluster)
        self.queue.wake_by(cluster, cluster.next_timer)
        _publish(cluster)
        for hook in self.on_settled:
            hook(cluster, now)

    def new_cache(self) -> WeakKeyDictionary[Cluster, Any]:
        """A place for what is worked out from a cluster. An entry goes at its next reconcile."""
        cache = WeakKeyDictionary[Cluster, Any]()
        self.on_settled.append(lambda cluster, now: cache.pop(cluster, None))
        return cache

    def _wake_siblings(self, cluster: Cluster) -> None:
        """The user's other clusters have more room now, or less."""
        siblings = self._by_user[cluster.record.user].values()
        soon = time.time() + pace(len(siblings))
        for other in siblings:
            if other is not cluster:
                self.queue.wake_by(other, soon)

    async def _stay_present(self) -> None:
        while True:
            self._allow_for_absence(time.time())
            await asyncio.sleep(1)

    async def _save_delays(self) -> None:
        while True:
            await asyncio.sleep(1)
            if unsaved := self.delays.take_unsaved():
                await asyncio.to_thread(self.delays.save, unsaved)

    def _allow_for_absence(self, now: float) -> None:
        away, self._present_at = now - self._present_at, now
        if away > _ABSENCE:
            for cluster in self.clusters.values():
                sampling.end_sample(cluster, now - away)
                cluster.extend_timers(away, now)
                self.queue.wake_by(cluster, now)

    def _hold(self, record: ClusterRecord) -> Cluster:
        cluster = Cluster(record, time.time(), self.counters)
        self.clusters[record.id] = self._by_user[record.user][record.id] = cluster
        self._limits.update(cluster)
        cluster.fitting = limits.fitting_jobs(record.spec, self.site.limits.per_user)
        return cluster

    def _save(self, record: ClusterRecord) -> None:
        if (fingerprint := _fingerprint(record)) != self._stored.get(record.id):
            try:
                self.store.save(record)
            except KlusterError as error:
                self.counters.store_trouble = str(error)
                raise
            self._stored[record.id], self.counters.store_trouble = fingerprint, ""

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run work in the background, until it is done or the controller is closed."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _reconcile(self, cluster: Cluster, now: float) -> None:
        record = cluster.record
        cluster.check_timers(now, self.site.timers.without_gateway)
        failures.settle_refusals(cluster, self.site.timers, now)
        room = self._limits.update(cluster)
        if record.status not in ACTIVE:
            self._endings.wind_down(cluster, now)
            return
        cluster.delays = {name: self.delays.estimate(cluster, name, now) for name in record.groups}
        if record.status is Status.PENDING:
            self._start(cluster, room, now)
        elif cluster.linked:
            self._scale(cluster, room, now)

    def _start(self, cluster: Cluster, room: Amount, now: float) -> None:
        """Submit the scheduler's job, and then the workers that are to queue beside it."""
        record, schedulers = cluster.record, cluster.jobs_of(SCHEDULER)
        # `room` has this cluster's scheduler taken off already.
        fits = min(vars(room).values()) >= 0
        may_submit = cluster.has_come(record.groups[SCHEDULER].submit_after, now)
        if fits and may_submit and not schedulers:
            self._submit(cluster, SCHEDULER, 1, now)
        elif record.workers_can_wait and any(job.id for job in schedulers):
            own_limits.let_scheduler_in(cluster)
            self._scale(cluster, room, now)

    def _before_scheduler(self, record: ClusterRecord, group: GroupView) -> GroupView:
        """Before the scheduler runs, a group submits once, and only if they share a folder."""
        kinds = (self.backends.of(record, it).kind for it in (SCHEDULER, group.name))
        apart = not all(it.shares_files for it in kinds)
        barred = apart or record.groups[group.name].batches
        return replace(group, submit_after=math.inf) if barred else group

    def _scale(self, cluster: Cluster, room: Amount, now: float) -> None:
        view = snapshot(cluster, now, self.paused_profiles, room, self.site.limits.queued_jobs)
        if cluster.record.status is Status.PENDING:
            groups = (self._before_scheduler(cluster.record, it) for it in view.groups)
            view = replace(view, groups=tuple(groups))
        held, longest_idle = self._limits.holders(cluster), self.site.limits.auto_idle_timeout
        actions = plan(replace(view, held=held, longest_idle=longest_idle))
        if actions != cluster.planned:  # One step may allow the next.
            cluster.planned = actions
            cluster.set_timer(now + RETRY)
        # Submits come last, since they alone can fail.
        for action in sorted(actions, key=lambda it: isinstance(it, Submit)):
            self._act(cluster, action, now)

    def _act(self, cluster: Cluster, action: Action, now: float) -> None:
        record = cluster.record
        match action:
            case Submit(group, count):
                self._submit(cluster, group, count, now)
            case Retire(name, recipients, deadline):
                jobs.retire(record, record.jobs[name], recipients, deadline)
            case Keep(name):
                jobs.keep(record, record.jobs[name])
            case Note(group):
                cluster.notes[group] = action
                cluster.set_timer(action.holds_until)
            case Warn(name, text) if jobs.first_warning(job := record.jobs[name]):
                state = "is older than the update" if job.former else "is near its walltime"
                cluster.tell(f"group {job.group}: a worker {state}, and {text}", now)

    def _submit(self, cluster: Cluster, group: str, count: int, now: float) -> None:
        if self.builds.holds_up(cluster, group):
            return
        record, backend = cluster.record, self.backends.of(cluster.record, group)
        number = record.groups[group].batches + 1
        batch = jobs.new_batch(record, group, backend.kind, count, now)
        # The jobs are stored before their submit: after a crash, they are found by their tag.
        next_at = now + self.site.timers.submit_gap
        groups = record.groups_with(group, submit_after=next_at, batches=number)
        self.amend(cluster, jobs=record.jobs | {it.name: it for it in batch}, groups=groups)
        self._limits.update(cluster)
        cluster.submitting.add(group)
        self.spawn(self._send(cluster, batch))
        self.wake(cluster)

    async def _send(self, cluster: Cluster, batch: list[Job]) -> None:
        try:
            await submit_batch(cluster, batch, self.backends)
        finally:
            cluster.submitting.discard(batch[0].group)
            self.expect_news(cluster)
            self.wake(cluster)

    def mark_ended(self, cluster: Cluster) -> None:
        """Store that a stopping cluster has ended, and let go of it."""
        record = cluster.record
        sampling.end_sample(cluster, time.time())
        record.status = Status.FAILED if record.failed else Status.STOPPED
        record.stop_time = record.stop_time or time.time()
        cluster.keep_use()
        for name in record.spec.groups:
            record.groups[name].given = sorted(record.given_keys(name))
        self.amend(cluster, tls_key="", token="", asked=None, spec=record.spec.without_env())
        del self.clusters[record.id], self._by_user[record.user][record.id], self._stored[record.id]
        self._limits.remove(cluster)
        self.queue.forget(cluster)
        cluster.announce()


def _publish(cluster: Cluster) -> None:
    view = describe(cluster, None), cluster.orders()
    if view != (cluster.published_description, cluster.published_orders):
        cluster.published_description, cluster.published_orders = view
        cluster.announce()


def _fingerprint(record: ClusterRecord) -> int:
    """Changes with the record. Its timeline changes all the time, so that counts only rarely."""
    return hash((record.model_dump_json(), record.timeline.sampled_at // _STORE_TIMELINE_EVERY))


def _call_from_any_thread(loop: asyncio.AbstractEventLoop, call: Callable[[], None]) -> None:
    with suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(call)
