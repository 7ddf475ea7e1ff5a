"""`Cluster`, the object that users create, scale and connect to."""

import asyncio
import os
import sys
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from datetime import timedelta
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self

from dask_gateway.client import GatewaySecurity
from distributed import Client
from distributed.core import Status, rpc
from distributed.utils import NoOpAwaitable

from .. import plugins
from ..agent import compat
from ..agent.client import SECURITY_AT, RoutingClient
from ..agent.startup import versions
from ..agent.startup.node import dask_security
from ..errors import (
    AuthError,
    ClusterFailed,
    ClusterNotFound,
    KlusterError,
    SpecError,
    VersionMismatch,
)
from ..spec.cluster import SpecSource, load_spec
from ..spec.units import parse_time
from ..spec.update import Update
from .api import ACTIVE, ENDED, Api, Description, in_a_thread, require_active
from .attachment import Attachment
from .monitor import ClusterMonitor
from .progress import as_html, showing_progress
from .progress.notices import EnoughWorkers, log
from .report import Report
from .route import check_route
from .settings import gateway_for
from .sync.code import Code, code_for
from .sync.reloading import code_at

_Arguments = ParamSpec("_Arguments")
_Method = Callable[Concatenate["Cluster", _Arguments], Any]

_started_clusters: weakref.WeakValueDictionary[int, "Cluster"] = weakref.WeakValueDictionary()


def _sync_or_async(method: _Method[_Arguments]) -> _Method[_Arguments]:
    """Mark a blocking method of a started cluster. An asynchronous one runs it in a thread."""

    @wraps(method)
    def call(self: "Cluster", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        self._started_id()
        work = partial(method, self, *args, **kwargs)
        return _in_thread(work) if self.asynchronous else work()

    return call


class Cluster:
    """A Dask cluster: on the site's gateway if one is configured, and else the user's own.

    `spec` is a mapping or a YAML file, and `spec_keys` are laid over it. The call returns once the
    scheduler runs. The object owns the cluster: leaving `with`, exiting or dying stops it, unless
    `detach()` was called.

    With `asynchronous=True`, await the object, and the result of each method.
    """

    _first_code: Code | None = None
    """What `sync` has found, until the scheduler runs."""

    def __init__(
        self,
        spec: SpecSource = None,
        *,
        gateway: str | None = None,
        token: str | None = None,
        asynchronous: bool = False,
        **spec_keys: Any,
    ) -> None:
        asked = load_spec(spec, **spec_keys).given()
        api = Api(gateway_for(asked.get("backend"), gateway), token)

        def create() -> Description:
            self._first_code = code_for(asked)  # First, so that too much is refused at once.
            return api.create(asked, leased=True)

        self._begin(api, create, True, asynchronous)

    @classmethod
    def from_name(
        cls,
        name_or_id: str,
        *,
        gateway: str | None = None,
        token: str | None = None,
        asynchronous: bool = False,
    ) -> Self:
        """Borrow a cluster: leaving `with` only disconnects, and `close()` stops it."""
        self, api = cls.__new__(cls), Api(gateway, token)
        self._begin(api, partial(api.describe, name_or_id), False, asynchronous)
        return self

    def _begin(
        self, api: Api, find: Callable[[], Description], owns: bool, asynchronous: bool
    ) -> None:
        self.asynchronous = asynchronous
        self.id = self.name = self.scheduler_address = ""
        self.security: Any = None
        self.adopted = False
        self._api = api
        self._mismatch = ""
        self._seals = False
        self._find = find
        self._owns = owns
        self._monitor: ClusterMonitor | None = None
        self._closed = threading.Event()
        self._finding = threading.Lock()
        self._clients: weakref.WeakSet[Any] = weakref.WeakSet()
        self._starting: asyncio.Future[None] | None = None
        if not asynchronous:
            self._wait_for_start()

    def _wait_for_start(self) -> None:
        with self._finding:
            self._check_not_closed()
            cluster = require_active(self._find())
            self.id, self.name = cluster["id"], cluster["name"]
            self._monitor = monitor = ClusterMonitor(self._api, cluster, owns=self._owns)
        try:
            weakref.finalize(self, monitor.dropped)
            monitor.latest = self._api.wait_for_start(self.id, self._check_not_closed)
            keys = self._api.connection(self.id)
        except BaseException:
            monitor.abandon()
            self._closed.set()
            raise
        if theirs := keys.get("versions"):
            self._mismatch = versions.client_refusal(versions.here(), theirs, keys["offered"])
        self._seals = keys["seal"]
        self.adopted = bool(keys["adopted"])
        address = self._api.scheduler_address(self.id, keys)
        if self.adopted:
            self.security = dask_security({"folder": "", "adopted": keys["adopted"]})
        else:  # Other objects of this cluster share it, and so keep the entry.
            own = GatewaySecurity(keys["tls_key"], keys["tls_cert"])
            self.security = SECURITY_AT.setdefault(address, own)
        self._code = code_at(address, self.name, self.security, shares_files=self.shares_files)
        self.scheduler_address = address
        _started_clusters[id(self)] = self
        code, self._first_code = self._first_code, None
        with suppress(KlusterError):  # The first client tries again, and says what is wrong.
            self._send_first(code)

    def _send_first(self, code: Code | None) -> None:
        if code and not self.adopted:
            self._check_route()
            assert self._monitor
            self._code.send_first(self._monitor, code)

    def _check_route(self) -> None:
        context = self.security.get_connection_args("client")["ssl_context"]
        check_route(self.scheduler_address, context)

    @property
    def shares_files(self) -> bool:
        """Whether a path may mean the same to jobs as to this process. Over SSH it does not."""
        return self._api.shares_files

    def _check_not_closed(self, cluster: Description | None = None) -> None:
        if self._closed.is_set():
            raise ClusterFailed(f"cluster {self.name} was closed during the wait")

    @property
    def status(self) -> Any:
        """A `distributed.core.Status`, a few seconds old at most."""
        has_ended = self._monitor and self._monitor.latest["status"] not in ACTIVE
        if has_ended or self._closed.is_set():
            return Status.closed
        return Status.running if self.scheduler_address else Status.starting

    @property
    def dashboard_link(self) -> str | None:
        """A new link to the dashboard. It opens once, within five minutes, and holds no token."""
        cluster_id = self._started_id()
        return None if self.adopted else self._api.dashboard_link(cluster_id, self.security.tls_key)

    @property
    def scheduler_info(self) -> dict[str, Any]:
        """The scheduler's own account of itself and its workers, asked for each time."""
        require_active(self._api.describe(self._started_id()))
        return dict(self._ask_scheduler(lambda it: it.identity(n_workers=-1)).result())

    def _ask_scheduler(self, ask: Callable[[Any], Awaitable[Any]]) -> Future[Any]:
        """Run `ask(scheduler)` in a thread, since the caller may be inside an event loop."""

        async def connected() -> Any:
            arguments = self.security.get_connection_args("client")
            async with rpc(self.scheduler_address, connection_args=arguments) as scheduler:
                return await ask(scheduler)

        return in_a_thread(lambda: asyncio.run(connected()))

    @property
    def shutdown_on_close(self) -> bool:
        """Whether this object owns the cluster. Setting it to False detaches, as dask-ctl does."""
        return bool(self._monitor and self._monitor.owns)

    @shutdown_on_close.setter
    def shutdown_on_close(self, owns: bool) -> None:
        if owns and not self.shutdown_on_close:
            raise KlusterError("a borrowed or detached cluster cannot be owned; call close()")
        if not owns and self.shutdown_on_close:
            self.detach()

    def get_client(self, set_as_default: bool = True) -> Any:
        """A `distributed.Client` that seals tasks, until this object closes."""
        self._check_usable()
        client = RoutingClient(self, set_as_default=set_as_default, asynchronous=self.asynchronous)
        client.seals = self._seals
        self._clients.add(client)
        return client

    def _check_usable(self) -> None:
        self._started_id()
        if self.status is Status.closed:
            reason = self._monitor.latest["reason"] if self._monitor else ""
            raise ClusterFailed(f"cluster {self.name} is closed" + (reason and f": {reason}"))
        if self._mismatch:
            raise VersionMismatch(self._mismatch)
        if not self.adopted:
            self._check_route()

    @_sync_or_async
    def reload(self) -> Any:
        """Give every worker today's code and packages, within its job. Results are kept.

        If they cannot be built or imported, it raises `KlusterError` and nothing has changed.
        """
        self._check_usable()
        try:
            if self.adopted:
                raise KlusterError("its scheduler is not Kluster's; call client.restart()")
            assert self._monitor
            self._code.reload(self._monitor)
        except KlusterError as error:
            raise type(error)(f"cannot reload the cluster {self.name}: {error}") from None

    def scale(self, n: int, group: str | None = None) -> Any:
        """Keep `n` workers."""
        if n is None:
            raise SpecError("n: give the number of workers, or call adapt()")
        return self.adapt(n, n, group)

    @_sync_or_async
    def adapt(
        self, minimum: int | None = None, maximum: int | None = None, group: str | None = None
    ) -> Any:
        """Let the workers follow the tasks. A bound that is left out goes back to the spec's."""
        self._api.resize(self.id, group, minimum, maximum)

    @_sync_or_async
    def update(self, /, spec: SpecSource = None, **spec_keys: Any) -> Any:
        """Add groups, change the given keys of others, and remove each that is given as None.

        For example, `update(groups={"big": {"memory": "8GiB"}, "old": None})`. Workers whose keys
        have changed are drained and replaced, so their results are kept.
        """
        asked = Update.load(spec, **spec_keys).given()
        self._send_first(code_for(asked))
        cluster = self._api.update(self.id, asked)
        assert self._monitor
        self._monitor.notices(cluster)

    @_sync_or_async
    def pause(self, group: str | None = None, duration: str | timedelta | None = None) -> Any:
        """Block a group and drain it, for `duration` or until `resume`."""
        self._api.pause(self.id, group, duration)

    def resume(self, group: str | None = None) -> Any:
        return self.pause(group, "0s")

    @_sync_or_async
    def describe(self) -> Any:
        """The cluster and its groups, as plain data."""
        return self._api.describe(self.id)

    @_sync_or_async
    def report(self) -> Any:
        """What each group has asked for and used, with advice. It outlives the cluster."""
        return Report(self._api.report(self.id))

    @_sync_or_async
    def get_logs(self) -> Any:
        """The end of each job's log, by the job's name. Logs outlive the cluster."""
        return self._api.logs(self.id)

    @_sync_or_async
    def wait_for_workers(self, n_workers: int, timeout: float | str | None = None) -> Any:
        """Wait for that many workers. Raise `ClusterFailed`, with the cause, if they can't come."""
        seconds = parse_time(timeout) if isinstance(timeout, str) else timeout
        have_come = EnoughWorkers(n_workers, has_timeout=seconds is not None)

        def enough(cluster: Description) -> bool:
            self._check_not_closed(cluster)
            return have_come(cluster)

        with showing_progress(enough, n_workers) as until:
            self._api.wait(self.id, until, seconds)

    @_sync_or_async
    def detach(self) -> Any:
        """Let the cluster outlive this object and this process, and say when it will end."""
        cluster = self._api.detach(self.id)
        assert self._monitor
        self._monitor.owns = False
        ending = f"Cluster {self.name} is detached. It ends when it is deleted"
        if cluster["idle_timeout"] != "never":
            ending += f", or after {cluster['idle_timeout']} without tasks"
        if cluster["ends_by"]:
            ending += time.strftime(", and by %F %H:%M", time.localtime(cluster["ends_by"]))
        log.warning(ending)
        return ending

    def close(self) -> Any:
        """Stop the cluster, whoever made it, and wait for its jobs to end."""
        return self._leave(stop=True)

    def _leave(self, *, stop: bool) -> Any:
        self._closed.set()
        if self._monitor:
            self._monitor.release()
        # A client that is closing has called us, from `Client.shutdown`.
        clients = [it for it in self._clients if it.status not in ("closing", "closed")]
        if self.asynchronous:
            return asyncio.ensure_future(self._leave_async(clients, stop))
        for client in clients:
            client.close()
        if stop:
            self._stop()
        return NoOpAwaitable()

    async def _leave_async(self, clients: list[Any], stop: bool) -> None:
        await asyncio.gather(*(client.close() for client in clients))
        if stop:
            await _in_thread(self._stop)

    def _stop(self) -> None:
        if self._monitor and self._monitor.latest["status"] not in ENDED:
            self._monitor.latest = self._monitor.stop()
            self._monitor.owns = False
            self._monitor.notices(self._monitor.latest)

    def _started_id(self) -> str:
        if not self.scheduler_address:
            raise KlusterError("the cluster has not started; await it first")
        return self.id

    async def _started(self, client: Any) -> Self:
        if not self.scheduler_address:
            self._starting = self._starting or _in_thread(self._wait_for_start)
            try:
                await self._starting
            except asyncio.CancelledError:
                self._closed.set()
                await _in_thread(self._give_up)
                raise
        if client and client.status == "connecting":
            self._attach(client)
        return self

    def _attach(self, client: Any) -> Attachment:
        """Every client of this cluster comes by here once, however it was made."""
        assert self._monitor
        return Attachment(client, self._monitor, None if self.adopted else self._code)

    def _give_up(self) -> None:
        with self._finding:  # Its job may still be on its way to the queue.
            if self._monitor:
                self._monitor.abandon()

    def __await__(self) -> Generator[Any, None, Self]:
        # A Dask client or JupyterLab's panel awaits its cluster, and gives no other sign of itself.
        frame = sys._getframe(1)
        if frame.f_globals.get("__name__") == "dask_labextension.manager":
            for adapt in plugins.load("JupyterLab panel"):
                return adapt(self).__await__()  # type: ignore[no-any-return]
        caller = frame.f_locals.get("self")
        return self._started(caller if isinstance(caller, Client) else None).__await__()

    def __enter__(self) -> Self:
        if self.asynchronous:
            raise KlusterError("this cluster is asynchronous; use `async with`")
        return self

    def __exit__(self, *error: object) -> None:
        self._leave(stop=self.shutdown_on_close)

    async def __aenter__(self) -> Self:
        return await self

    async def __aexit__(self, *error: object) -> None:
        await self._leave(stop=self.shutdown_on_close)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a reference with no secret. Whoever loads it borrows with their own token."""
        return type(self)._unpickled, (self._started_id(), self._api.gateway)

    @classmethod
    def _unpickled(cls, cluster_id: str, gateway: str) -> Self:
        try:
            return cls.from_name(cluster_id, gateway=gateway)
        except (AuthError, ClusterNotFound) as error:
            raise type(error)(
                f"{error}. A pickled Cluster holds no token, so it opens only for its user. A "
                "site's jobs have no token of yours: in a task, call distributed.get_client()"
            ) from None

    def __repr__(self) -> str:
        return f"<Cluster {self.name}, {self.status.name}>"

    def _repr_html_(self) -> str | None:
        if not self._monitor:
            return None
        cluster = self._monitor.latest
        if not (self.asynchronous or self._monitor.released.is_set()):
            with suppress(KlusterError):  # What was last heard is better than a traceback.
                cluster = self._api.describe(self.id)
        return as_html(cluster, self._api.site_url)


def _in_thread(work: Callable[[], Any]) -> asyncio.Future[Any]:
    return asyncio.wrap_future(in_a_thread(work))


def _attach_by_address(client: Any, address: str) -> None:
    known = (reference() for reference in _started_clusters.valuerefs())  # Threads may add more.
    if found := [it for it in known if it and address.endswith(f"/{it.id}")]:
        max(found, key=lambda it: it.status is Status.running)._attach(client)


compat.before_start_by_address(_attach_by_address)
if hasattr(os, "register_at_fork"):  # A child has none of the monitors' threads.
    os.register_at_fork(after_in_child=_started_clusters.clear)
