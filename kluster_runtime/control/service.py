"""What callers can do. Every API goes through here, so one set of rules holds."""

import asyncio
import base64
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ..backends.account.logs import read_logs
from ..backends.base import BackendError
from ..errors import ClusterNotFound, Forbidden, GatewayError, KlusterError, SpecError
from ..reasons import Reason
from ..spec.cluster import SCHEDULER, Adopted, ClusterSpec
from ..spec.effective import effective_spec, has_default_walltime, replaced_keys
from ..spec.model import Model, nearest, quoted
from ..spec.units import NEVER
from ..spec.update import Update
from ..spec.values import Count, Name, Time
from .accounting import limits
from .accounting.throttles import PerUserSemaphore, RateLimiter
from .model import jobs
from .model.cluster import Cluster
from .model.identity import Caller, User, Verb
from .model.records import (
    ACTIVE,
    FOREVER,
    ClusterRecord,
    CreateRequest,
    GroupState,
    Status,
)
from .reconcile import job_files, preview
from .reconcile.backends import unix_groups
from .reconcile.controller import Controller
from .reconcile.environments import pin_environment
from .storage.audit import audit
from .updates import CheckedUpdate, check_size

Result = TypeVar("Result")

# In this time a scheduler reports which workers are idle, and that it drains them.
_TIME_TO_REPORT = 3


class Bounds(Model):
    """A group's new size. A bound that is left out goes back to the spec's, if the other allows."""

    group: Name | None = None
    minimum: Count | None = None
    maximum: Count | None = None
    cancel: bool = False
    """Whether to end the group's present jobs with no drain."""


class Pause(Model):
    group: Name | None = None
    duration: Time = NEVER

    @property
    def action(self) -> str:
        return "pause" if self.duration else "resume"

    def until(self) -> float:
        return min(time.time() + self.duration, FOREVER)


class Service:
    def __init__(
        self, controller: Controller, new_keypair: Callable[[str], tuple[bytes, bytes]]
    ) -> None:
        self.controller = controller
        self.site = controller.site
        self.backends = controller.backends
        self.new_keypair = new_keypair
        self.rates = RateLimiter(self.site.limits.requests_per_second)
        self._lookups = PerUserSemaphore(1)
        self.file_turns = PerUserSemaphore(2)
        self._same_key = PerUserSemaphore(1)

    async def user_groups(self, caller: Caller) -> frozenset[str]:
        if not self.site.profiles:
            return caller.groups
        return caller.groups | await self._in_thread(caller.user, unix_groups, caller.user)

    async def home_of(self, caller: Caller) -> tuple[int, Path]:
        return await self._in_thread(caller.user, self.backends.home_for, caller.user)

    async def validate(self, caller: Caller, asked: ClusterSpec) -> ClusterSpec:
        return (await self.in_effect(caller))(asked)

    async def job_scripts(self, caller: Caller, asked: ClusterSpec) -> dict[str, str]:
        spec = await self.validate(caller, asked)
        uid, jobs_dir = await self.home_of(caller)
        async with self._lookups.of(caller.user):  # It may ask the batch system.
            return await preview.job_scripts(asked, spec, uid, jobs_dir, self.backends)

    async def create_once(
        self, caller: Caller, asked: ClusterSpec, key: str | None, *, leased: bool
    ) -> Cluster:
        """Create a cluster, or give the one that this user and app have created with `key`."""
        if key is None:
            return await self.create(caller, asked, leased=leased)
        request = CreateRequest.of(key, caller.app, [asked.given(), leased])
        async with self._same_key.of((caller.user, request.key)):
            if not (cluster := self._created_with(caller.user, request.key)):
                return await self.create(caller, asked, leased=leased, request=request)
        if cluster.record.request != request:
            raise SpecError(
                f"Idempotency-Key: it has created the cluster {cluster.record.name}, from another "
                "request; use a new key for each new cluster"
            )
        cluster.renewed_at = time.time()  # Its creator could not renew the lease until now.
        return cluster

    def _created_with(self, user: User, key: str) -> Cluster | None:
        for cluster in self.controller.of_user(user):
            if cluster.record.request and cluster.record.request.key == key:
                return cluster
        record = self.controller.store.created_with(user, key)
        return Cluster(record, time.time()) if record else None

    async def create(
        self,
        caller: Caller,
        asked: ClusterSpec,
        *,
        leased: bool,
        cluster_id: str | None = None,
        adopted: Adopted | None = None,
        request: CreateRequest | None = None,
    ) -> Cluster:
        spec = await self.validate(caller, asked)
        uid, jobs_dir = await self.home_of(caller)
        cluster_id = cluster_id or secrets.token_hex(16)
        name = spec.name or f"cluster-{secrets.token_hex(3)}"
        self._admit(caller, name, spec)
        cert, key = await self._in_thread(caller.user, self.new_keypair, cluster_id)
        # Again, with no wait between this and adding: simultaneous requests count each other.
        self._admit(caller, name, spec)
        groups = {
            group: GroupState(minimum=shape.minimum, maximum=shape.maximum)
            for group, shape in spec.groups.items()
        }
        record = ClusterRecord(
            id=cluster_id,
            name=name,
            user=caller.user,
            app=caller.app,
            app_is_certain=True,
            request=request,
            workers_can_wait=not adopted,
            spec=spec,
            asked=asked.given(),
            uid=uid,
            folder=jobs_dir / cluster_id,
            start_time=time.time(),
            leased=leased,
            adopted=adopted,
            tls_cert=cert.decode(),
            tls_key=key.decode(),
            token=secrets.token_urlsafe(32),
            groups={SCHEDULER: GroupState(minimum=1, maximum=1), **groups},
            published_timeout=None,
        )
        for group, shape in spec.shapes().items():
            pin_environment(record, group, self.site)
            rules = self.backends.of(record, group).kind
            record.groups[group].fit_walltime = has_default_walltime(asked, group, shape, rules)
        # Set afterwards, since validation takes no bare number for a time.
        if "idle_timeout" not in asked.model_fields_set:
            record.published_timeout = max(spec.idle_timeout, self.site.defaults.published_timeout)
        self._audit(caller, "create", record)
        cluster = self.controller.add(record)
        self._tell_of_keys(cluster, asked)
        return cluster

    def _tell_of_keys(self, cluster: Cluster, asked: ClusterSpec) -> None:
        """Tell the user of each key that does not take effect as it was given."""
        record = cluster.record
        notices = replaced_keys(asked, record.spec, self.backends.kinds)
        # Those are adopted schedulers, and the schedulers of Kluster 0.1.
        for name, group in () if record.workers_can_wait else asked.groups.items():
            if group.reserved:
                text = "this cluster's scheduler still gives any task to the workers that run"
                notices.append(f"groups.{name}.reserved: {text}")
        for notice in notices:
            cluster.tell(notice, time.time())

    def visible(self, caller: Caller, *, ended: bool = False) -> list[Cluster]:
        clusters = self.controller.of_user(caller.user)
        if ended:
            clusters = self._ended(caller)[::-1] + clusters
        return [it for it in clusters if caller.may(Verb.CHANGE, it.record.user, it.record.app)]

    def everyones(self, caller: Caller) -> list[Cluster]:
        if not caller.admin:
            raise Forbidden("only an admin, with their own login, may list everyone's clusters")
        return list(self.controller.clusters.values())

    def by_id(self, cluster_id: str) -> Cluster | None:
        if cluster_id in self.controller.clusters:
            return self.controller.clusters[cluster_id]
        record = self.controller.store.get(cluster_id)
        return Cluster(record, time.time()) if record else None

    def find(self, caller: Caller, name_or_id: str, verb: Verb) -> Cluster:
        """Find a cluster to do `verb` to. Another user's cluster is as if it did not exist."""
        cluster = self.by_id(name_or_id)
        if cluster is None or not caller.may(Verb.SEE, cluster.record.user, cluster.record.app):
            return self._by_name(caller, name_or_id)
        record = cluster.record
        if not caller.may(verb, record.user, record.app):
            raise Forbidden(
                f"cluster {record.name} belongs to the app {record.app!r} of {record.user}, "
                f"and this token may not {verb} it"
            )
        return cluster

    def connect(self, caller: Caller, cluster: Cluster) -> ClusterRecord:
        """Audit that the caller gets the cluster's keys, and return the record with them."""
        self._audit(caller, "connect", cluster.record)
        return cluster.record

    def versions(self, record: ClusterRecord) -> dict[str, Any]:
        """The Dask and Python that a client must have, and those of the site's environments."""
        return {
            "versions": job_files.required_versions(record),
            "offered": job_files.offered_versions(self.site),
        }

    def resize(self, caller: Caller, cluster: Cluster, bounds: Bounds) -> None:
        record = active_record(cluster)
        name = _group_name(record, bounds.group)
        shape, minimum, maximum = record.spec.groups[name], bounds.minimum, bounds.maximum
        if maximum is None:
            maximum = max(shape.maximum, minimum or 0)
        if minimum is None:
            minimum = min(shape.minimum, maximum)
        check_size(shape, minimum, maximum, self.site)
        self.backends.of(record, name).kind.capacity(shape.changed(minimum=minimum))
        self._audit(caller, "resize", record, group=name, minimum=minimum, maximum=maximum)
        self._change(cluster, groups=record.groups_with(name, minimum=minimum, maximum=maximum))
        if bounds.cancel:
            for job in cluster.jobs_of(name):
                if not job.external:
                    jobs.stop(cluster.record, job)
            self.controller.expect_news(cluster)
            self.controller.settle(cluster)

    async def in_effect(self, caller: Caller) -> Callable[[ClusterSpec], ClusterSpec]:
        user_groups = await self.user_groups(caller)
        return lambda asked: effective_spec(asked, self.site, self.backends.kinds, user_groups)

    async def update(self, caller: Caller, cluster: Cluster, update: Update) -> None:
        """Add, change and remove groups: all of it, or nothing."""
        in_effect = await self.in_effect(caller)
        new = CheckedUpdate(record := active_record(cluster), update, self.backends, in_effect)
        for folder, account in self.backends.folders(new.record).items():
            if folder not in self.backends.folders(record):
                await account.write(folder, job_files.common_files(record))
                new = CheckedUpdate(active_record(cluster), update, self.backends, in_effect)
        # The values stay out of the log, since `env` may hold secrets.
        keys = {name: sorted(it.model_fields_set) for name, it in new.given.items()}
        self._audit(caller, "update", record, groups=keys | dict.fromkeys(update.removed))
        self.controller.update(cluster, new.record, new.replaced)
        self._tell_of_keys(cluster, ClusterSpec().changed(groups=new.given))
        # So that the caller's next task finds no old worker, unless that is busy with earlier ones.
        for _ in range(round(10 * (_TIME_TO_REPORT + 3 * cluster.pace))):
            if not cluster.linked or cluster.follows_update():
                break
            await asyncio.sleep(0.1)

    def pause(self, caller: Caller, cluster: Cluster, pause: Pause) -> None:
        """Pause a group. A duration of zero resumes it."""
        record = active_record(cluster)
        name = _group_name(record, pause.group)
        self._audit(caller, pause.action, record, group=name)
        self._change(cluster, groups=record.groups_with(name, paused_until=pause.until()))

    def pause_profile(self, caller: Caller, name: str, pause: Pause) -> None:
        if not caller.admin:
            raise Forbidden("only an admin, with their own login, may pause a profile")
        if name not in (profiles := self.site.profiles):
            raise SpecError(f"profile: there is no {quoted(name)}; {nearest(name, profiles)}")
        audit(self.site.state_dir, pause.action, caller.user, profile=name)
        self.controller.pause_profile(name, pause.until())

    def admit_joined_job(self, cluster: Cluster, group: str | None) -> dict[str, Any]:
        """Make room for workers that someone starts by hand, and give what they start with."""
        record, now = active_record(cluster), time.time()
        name = _group_name(record, group)
        joined = sum(job.external for job in record.jobs.values())
        if record.status is Status.PENDING or joined >= jobs.MOST_EXTERNAL:
            raise KlusterError(
                f"cluster {record.name} has not started, or has too many joined jobs"
            )
        audit(self.site.state_dir, "join", record.user, cluster=record.id, group=name)
        job = jobs.external(f"{name}.joined-{secrets.token_hex(4)}", name, now)
        self._change(cluster, jobs=record.jobs | {job.name: job})
        return {
            "job": job.name,
            "agent": base64.b64encode(job_files.agent_archive()).decode(),
            "settings": job_files.settings(record, name, self.backends.of(record, name)),
            "env": record.spec.groups[name].env,
            "tls_cert": record.tls_cert,
            "tls_key": record.tls_key,
        }

    def release_joined_job(self, cluster: Cluster, name: str) -> None:
        if job := cluster.record.jobs.get(name):
            jobs.ask_to_leave(job)
            self.controller.settle(cluster)

    def detach(self, caller: Caller, cluster: Cluster) -> None:
        self._audit(caller, "detach", active_record(cluster))
        self._change(cluster, leased=False)

    def stop(self, caller: Caller, cluster: Cluster) -> None:
        if cluster.record.status in ACTIVE:
            self._audit(caller, "stop", cluster.record)
            own = caller.user == cluster.record.user
            by_admin = Reason("stopped_by_admin", admin=str(caller.user))
            cluster.stop(Reason("stopped_on_request") if own else by_admin)
            self.controller.settle(cluster)

    async def logs(self, cluster: Cluster) -> dict[str, str]:
        record, logs = cluster.record, dict[str, str]()
        async with self.file_turns.of(record.user):
            for backend in self.backends.used_by(record) if record.jobs else ():
                if backend.transport:
                    with suppress(BackendError):
                        await backend.transport.fetch_logs(backend.own, backend.folder(record))
            for folder, account in self.backends.folders(record).items():
                try:
                    logs |= await read_logs(account, folder)
                except OSError as error:
                    raise GatewayError(f"the logs in {folder} cannot be read: {error}") from None
        story = [event.text for event in record.events]
        if record.status not in ACTIVE:
            story.append(record.reason)
        return logs | ({"kluster": "\n".join(story) + "\n"} if story else {})

    def _change(self, cluster: Cluster, **fields: object) -> None:
        self.controller.amend(cluster, **fields)
        self.controller.settle(cluster)

    async def _in_thread(self, user: User, work: Callable[..., Result], *args: object) -> Result:
        """Do work in a thread: the user directory can hang, and a key pair takes a while."""
        async with self._lookups.of(user):
            return await asyncio.to_thread(work, *args)

    def _audit(self, caller: Caller, action: str, record: ClusterRecord, **details: object) -> None:
        about = {"cluster": record.id, "name": record.name, "owner": str(record.user)}
        audit(self.site.state_dir, action, caller.user, app=caller.app, **about, **details)

    def _admit(self, caller: Caller, name: str, spec: ClusterSpec) -> None:
        for other in self.visible(caller):
            if other.record.name == name and other.record.status in ACTIVE:
                raise KlusterError(
                    f"name: you have a cluster {name!r} already; "
                    "attach with Cluster.from_name, stop it, or choose another name"
                )
        limits.admit(spec, self.site.limits.per_user, self.controller.of_user(caller.user))

    def _ended(self, caller: Caller, name: str | None = None) -> list[Cluster]:
        return [Cluster(it, time.time()) for it in self.controller.store.ended(caller.user, name)]

    def _by_name(self, caller: Caller, name: str) -> Cluster:
        held = [cluster for cluster in self.visible(caller) if cluster.record.name == name]
        active = [cluster for cluster in held if cluster.record.status in ACTIVE]
        if len(active) > 1:
            ids = ", ".join(f"{it.record.id} ({it.record.app})" for it in active)
            raise KlusterError(f"several of your apps have a cluster {name!r}; use an id: {ids}")
        for cluster in active or held[::-1] or self._ended(caller, name):
            if caller.may(Verb.CHANGE, cluster.record.user, cluster.record.app):
                return cluster
        raise ClusterNotFound(f"you have no cluster {quoted(name)}; `kluster list` shows yours")


def active_record(cluster: Cluster) -> ClusterRecord:
    record = cluster.record
    if record.status not in ACTIVE:
        raise KlusterError(f"cluster {record.name} is {record.status}: {record.reason}")
    return record


def _group_name(record: ClusterRecord, asked: str | None) -> str:
    names = list(record.live_groups)
    if asked is None and len(names) > 1:
        raise SpecError(f"group: say which one: {', '.join(names)}")
    if asked is not None and asked not in names:
        raise SpecError(f"group: the cluster has no {asked!r}; {nearest(asked, names)}")
    return asked or names[0]
