"""Reaches clusters with no site gateway: each has a head of its own, started by its creator."""

import os
import secrets
import shutil
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

from ..backends import make_backend
from ..backends.account import blocking, own_name, variables
from ..backends.base import Backend, BackendError, OverQuota
from ..backends.script import needs_login
from ..client.api import ACTIVE, ENDED
from ..client.sync.building import before_jobs
from ..errors import ClusterFailed, ClusterNotFound, GatewayError, SpecError
from ..protocol import is_loopback
from ..reasons import Reason, described
from ..spec.cluster import SCHEDULER, Adopted, ClusterSpec, JobShape
from ..spec.model import quoted
from ..spec.units import NEVER, format_time
from ..spec.update import Update
from .files import Lease, Orders, Record
from .head_client import Head
from .own_jobs import own_account, submit_kluster, with_allowed_walltime
from .pod_head import head_in
from .records import Records
from .report import report_of
from .spec import personal_spec, personal_update, validate_personal
from .user_defaults import UserDefaults

_OF_THE_QUEUE = ("delay", "delay_from", "expected_start")


class Personal:
    def __init__(self, user_defaults: UserDefaults = None, *, checks_backends: bool = True) -> None:
        """With `checks_backends`, a cluster is created only if its batch systems all answer."""
        self._user_defaults, self._checks_backends = user_defaults, checks_backends
        self._records = Records()
        self._heads: dict[str, Head] = {}

    def folder(self, cluster_id: str) -> Path:
        return self._records.folder(cluster_id)

    def locate(self, cluster_id: str) -> tuple[str, str | None]:
        address = self._head(cluster_id).address()
        return address.url, address.ca

    def validate(self, spec: Mapping[str, Any]) -> Any:
        asked = personal_spec(ClusterSpec.parse(spec), self._user_defaults, quiet=True)
        return validate_personal(asked).shown()

    def scripts(self, spec: Mapping[str, Any]) -> Any:
        from .own_backends import job_scripts  # Other commands do without its imports.

        asked = personal_spec(ClusterSpec.parse(spec), self._user_defaults, quiet=True)
        return job_scripts(asked, validate_personal(asked))

    def prepare(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        """Choose a new cluster's id, and build for it here: nodes may reach no index.

        It has no record yet, and so no lease that a long build could outlast.
        """
        cluster_id, asked = secrets.token_hex(16), ClusterSpec.parse(spec)
        named = asked.environment, *(it.environment for it in asked.shapes().values())
        if any(it and it.dask for it in named):
            from .own_backends import build_environments  # Most clusters do without its imports.

            effective = validate_personal(personal_spec(asked, self._user_defaults, quiet=True))
            kinds = {name: make_backend(name) for name in effective.backends()}
            for name in kinds if self._checks_backends else ():  # A refusal need not wait.
                with _using(name):
                    _place(kinds[name])
            build_environments(effective, kinds, cluster_id)
        return {"cluster_id": cluster_id}

    def create(
        self, spec: Mapping[str, Any], leased: bool, cluster_id: str, adopted: Adopted | None = None
    ) -> Any:
        given = {key: value for key, value in spec.items() if value is not None}
        named = {"name": f"cluster-{secrets.token_hex(3)}"} | given
        asked = personal_spec(ClusterSpec.parse(named), self._user_defaults)
        effective = validate_personal(asked)
        runs_on = effective.backend_of(SCHEDULER)
        as_job = effective.head == "job" and runs_on != "local" and not adopted
        runs_on = runs_on if as_job else "local"
        kinds = {name: make_backend(name) for name in (*effective.backends(), runs_on)}
        backend = kinds[runs_on]
        peer = adopted_host = urlsplit(adopted.address).hostname if adopted else None
        places = {}
        for name, kind in kinds.items():
            with _using(name):
                if kind.transport:
                    _check_for_pods(effective, name, adopted_host)
                    peer = blocking(kind.transport.neighbour(own_account()))
                if self._checks_backends or name == runs_on:
                    places[name] = _place(kind)
        if not adopted:
            with _using(name := effective.backend_of(SCHEDULER)):
                asked = with_allowed_walltime(asked, SCHEDULER, kinds[name])
                effective = validate_personal(asked)
        self._records.prune()
        folder = self._records.new_folder(cluster_id)
        record = Record(
            runs_on=runs_on,
            tag=backend.tag_for(effective.name or "", "head"),
            place=places[runs_on],
            queue=effective.scheduler.queue,
            directives=effective.scheduler.directives,
            description=_first_description(cluster_id, effective),
        )
        record.write(folder)
        try:
            self._records.claim(named["name"], cluster_id, self._is_active)
        except BaseException:
            shutil.rmtree(folder)
            raise
        if leased:
            Lease(until=time.time() + effective.lease).write(folder)
        Orders(
            spec=asked.given(),
            place="job" if as_job else "here",
            leased=leased,
            environ={} if backend.transport else own_account().env,
            peer=peer or socket.gethostname(),
            adopted=adopted,
            standby=as_job or (_has_a_plain_scheduler_here(effective) and not adopted),
        ).write(folder)

        here = JobShape().changed(walltime=NEVER, env=variables.of_own_job(os.environ))
        shape = effective.scheduler if as_job else here
        module, arguments = "kluster_runtime.personal.head_start", [str(folder)]
        reads = [Orders.file, *[Lease.file] * leased]
        # An image may hold another release, and every release has the command.
        if backend.transport:
            there, orders = backend.transport.inside(folder), folder / "head" / Orders.file
            module = "kluster_runtime"
            arguments = ["gateway", "head", str(there), "--orders", str(orders)]
            shape = shape.model_copy(update={"env": {"USER": own_name()} | shape.env})
        job = backend, shape, folder / "head", "head", record.tag, arguments, reads, module
        head = self._head(cluster_id)
        if refusal := head.submit(partial(submit_kluster, *job)):
            raise ClusterFailed(str(refusal))
        if as_job and not backend.transport:
            from .early_workers import EarlyWorkers  # Other commands do without its imports.

            head.while_queued(EarlyWorkers(folder, asked, kinds))
        return record.description

    def clusters(self, ended: bool) -> Any:
        found = [self._head(cluster_id).describe() for cluster_id in self._records.all_ids()]
        shown = [it for it in found if ended or it["status"] not in ENDED]
        return sorted(shown, key=lambda it: it["start_time"])

    def renew(self, cluster_id: str) -> Any:
        return self._head(cluster_id).renew()

    def on_cluster(self, name: str, method: str, rest: str = "", body: object = None) -> Any:
        head = self._head(name)
        match method, rest.partition("?")[0]:
            case "GET", "":
                return head.describe(method, rest)
            case "DELETE", "":
                return head.stop()
            case "PATCH", "":
                # Not `load`: over SSH, the client's files and packages are on another machine.
                update = Update.parse(cast(Any, body)["spec"])
                body = {
                    "spec": personal_update(update, head.describe(), self._user_defaults).given()
                }
            case "GET", "/logs":
                return head.logs()
            case "GET", "/report":
                return report_of(head)
            case "GET", "/connection":
                return head.connection()
        return before_jobs(head.ask, method, rest, body)

    def call(self, method: str, path: str, body: object = None) -> Any:
        raise GatewayError("this needs a site's gateway, and you are in personal mode")

    def _head(self, name: str) -> Head:
        cluster_id = self._records.find(name)
        if cluster_id is None:
            raise ClusterNotFound(f"you have no cluster {quoted(name)}; `kluster list` shows yours")
        if cluster_id not in self._heads:
            self._heads[cluster_id] = head_in(self._records.folder(cluster_id))
        return self._heads[cluster_id]

    def _is_active(self, cluster_id: str) -> bool:
        exists = bool(self._records.find(cluster_id))
        return exists and self._head(cluster_id).describe()["status"] in ACTIVE


def _has_a_plain_scheduler_here(spec: ClusterSpec) -> bool:
    """Whether workers run elsewhere, and the scheduler here with no need of a job's script."""
    is_plain = spec.scheduler.walltime == NEVER and not needs_login(spec.scheduler)
    return is_plain and spec.backend_of(SCHEDULER) == "local" and len(spec.backends()) > 1


def _check_for_pods(spec: ClusterSpec, backend: str, adopted_host: str | None) -> None:
    """Refuse what cannot work on a backend whose jobs lack this Python and this host's loopback."""
    for name, shape in (spec.groups if adopted_host else spec.shapes()).items():
        if shape.backend == backend and not (shape.environment and shape.environment.image):
            raise SpecError(
                f"{'groups.' * (name != SCHEDULER)}{name}.environment: jobs on {backend} need an "
                "image; add environment: {image: REF}"
            )
    if adopted_host and is_loopback(adopted_host):
        raise SpecError(f"workers cannot reach {adopted_host}; give the scheduler's own address")


@contextmanager
def _using(backend: str) -> Iterator[None]:
    """Turn a failure of the backend's commands into an error that says what to do."""
    try:
        yield
    except (BackendError, OSError) as error:
        why = str(error)
        if isinstance(error, FileNotFoundError) and "/" not in str(error.filename or "/"):
            why = (
                f"{error.filename} is not on your PATH. Load the batch system's module; or, from "
                'another machine, give gateway="ssh://LOGIN_NODE"'
            )
        raise ClusterFailed(f"{backend} cannot be used here: {why}") from None


def _place(backend: Backend) -> str:
    """Ask which system this is. One that is busy, or changing its controller, gets a minute."""
    for _ in range(30):
        with suppress(OverQuota):
            return blocking(backend.place(own_account()))
        time.sleep(2)
    return blocking(backend.place(own_account()))


def _first_description(cluster_id: str, spec: ClusterSpec) -> dict[str, Any]:
    unused = {kind: {"held": 0, "busy": 0} for kind in ("core_hours", "gpu_hours")}
    empty = {"running": 0, "pending": 0, "failing": False, "last_crash": None, "usage": unused}
    empty |= described(Reason("no_scheduler")) | dict.fromkeys(_OF_THE_QUEUE)
    return {
        "id": cluster_id,
        "name": spec.name,
        "status": "PENDING",
        **described(Reason("starting")),
        "groups": {
            name: {**empty, **it.model_dump(include={"minimum", "maximum", "backend"})}
            for name, it in spec.groups.items()
        },
        "user": own_name(),
        "app": "personal",
        "backend": spec.backend,
        "lease": spec.lease,
        "idle_timeout": format_time(spec.idle_timeout),
        "start_time": time.time(),
        "stop_time": None,
        "ends_by": None,
        "events": [],
    }
