"""What a `Cluster` does for each Dask client of any class that is made from it, or its address.

It carries the client's connections through cuts, tells the scheduler the client's folder, tells the
client why its cluster has ended, and watches for edits of the user's code. Dask has no hooks for
most of that, so some of that one client's methods are wrapped.
"""

import asyncio
import inspect
import os
import socket
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn

from distributed.comm import CommClosedError

from ..agent import compat
from ..agent.scheduler.folders import WORK_IN
from ..errors import ClusterFailed
from .monitor import ClusterMonitor
from .progress.notices import log, warn_from_loop
from .resuming import Resumer
from .sync.reloading import ClusterCode

_DASKS_ERRORS = dict.fromkeys([compat.FutureCancelledError, compat.ClosedClientError])
# A future's release sends these, from wherever the garbage collector runs.
_DROPPED_MESSAGES = ("client-releases-keys", "client-desires-keys", "close-client", "close-stream")
# A lock logs a traceback whenever one of these fails.
_DROPPED_CALLS = ("semaphore_refresh_leases", "semaphore_release")
_LOST = "The connection to the scheduler was lost, and this future with it. Submit it again."


class ClusterEnded(ClusterFailed, *_DASKS_ERRORS, CommClosedError):  # type: ignore[misc]
    """The cluster has ended. This is also each error that Dask raises for a lost scheduler."""

    def __init__(self, text: str, key: object = None) -> None:
        Exception.__init__(self, text)
        self.key, self.reason, self.msg = key, "cluster-ended", text

    def __str__(self) -> str:
        return self.msg

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.msg, self.key)


class Attachment:
    def __init__(self, client: Any, monitor: ClusterMonitor, code: ClusterCode | None) -> None:
        """`code` is None for an adopted scheduler, which knows none of Kluster's requests."""
        self._client, self._monitor, self._code = client, monitor, code
        self._place: dict[str, Any] | None = None
        """The client's folder as the scheduler knows it. None if the cluster does not follow."""
        self._ending = ""
        self._lost: list[Any] = []
        """The states of the futures from before the connection was lost."""
        _warn_of_features_off()
        if compat.FOLLOWING.is_on or compat.ENDINGS.is_on:
            self._dasks_send = compat.replace_method(client, "send", self._send)
        if compat.FOLLOWING.is_on:
            self._dasks_connect = compat.replace_method(client, "connect", self._connect)
            self._dasks_run = compat.replace_method(client, "run", self._run_on_workers)
            compat.on_message(client, WORK_IN, lambda text: warn_from_loop("%s", text))
        if compat.ENDINGS.is_on:
            reconnect = compat.replace_method(client, "reconnect", self._connect_again)
            # Unwrapped, since Dask's wrapper logs a traceback when the attempt is called off.
            self._dasks_reconnect = inspect.unwrap(reconnect.__func__)
            monitor.listeners.add(self)
        if code and compat.FOLLOWING.is_on:
            code.attach(client)
        self._resumer = Resumer(client, monitor, self._end)

    def cluster_ended(self, text: str) -> None:
        """Tell the client why its cluster has ended. Any thread may call this."""
        with suppress(RuntimeError):  # The client's loop has closed.
            self._client.loop.add_callback(self._end, text)

    async def _connect(self, *args: Any, **kwargs: Any) -> None:
        await self._dasks_connect(*args, **kwargs)
        await self.connected()

    async def connected(self) -> None:
        """Set up what lasts only for one connection to the scheduler."""
        if not self._code:
            return
        if self._monitor.api.ssh_url:
            self._monitor.api.mode.gather_from_workers(self._client)
        elif self._client.cluster:  # A client that was made from an address moves no cluster.
            await self._tell_place()
        await self._code.subscribe(self._client)

    async def _run_on_workers(self, *args: Any, **kwargs: Any) -> Any:
        if self._has_moved():
            await self._tell_place()
        return await self._dasks_run(*args, **kwargs)

    async def _tell_place(self) -> None:
        with suppress(Exception):  # A scheduler of an earlier release knows no such request.
            place = _place()
            follows = await self._client.scheduler.kluster_work_in(client=self._client.id, **place)
            self._place = place if follows else None

    def _has_moved(self) -> bool:
        try:
            return self._place is not None and self._place != _place()
        except OSError:  # The folder has been removed.
            return False

    def _send(self, msg: dict[str, Any]) -> None:
        if self._ending:
            if msg["op"] not in _DROPPED_MESSAGES:
                raise ClusterEnded(self._ending)
            return
        if msg["op"] == "update-graph" and self._has_moved():
            self._place = _place()
            self._dasks_send({"op": WORK_IN, **self._place})
        self._dasks_send(msg)

    async def _connect_again(self) -> None:
        """Reconnect. Futures are lost either way, and are cancelled once it is known why."""
        self._lost = list(self._client.futures.values())
        self._client.futures.clear()
        if text := self._resumer.why_too_late():
            self._cancel_lost(text)
        try:
            with self._monitor.hurried():
                await self._dasks_reconnect(self._client)
            if self._client.status == "running" and not compat.does_background_work(self._client):
                self._client.status = "closing"  # Dask has overwritten it, and would close twice.
                self._client.scheduler_comm.abort()
        finally:
            self._cancel_lost(_LOST)

    def _cancel_lost(self, text: str) -> None:
        for state in () if self._ending else self._lost:
            key = getattr(state, "key", None)
            _cancel(state, compat.FutureCancelledError(key, "scheduler-connection-lost", text))
        self._lost = []

    def _end(self, text: str) -> None:
        """Make every call raise. Were the client closed, `compute()` would run here in silence."""
        client = self._client
        if self._ending or client.status not in ("running", "connecting"):
            return
        self._ending, client.status = text, "ended"
        for state in [*self._lost, *client.futures.values()]:
            if state.status != "error":
                _cancel(state, ClusterEnded(text, getattr(state, "key", None)))

        async def ended(*args: Any, **kwargs: Any) -> NoReturn:
            raise ClusterEnded(text)

        compat.stop_background_work(client, ended)
        self._resumer.end(ClusterEnded(text))
        if client.scheduler_comm:
            client.scheduler_comm.abort()
        # Changed in place, since locks, queues and variables hold it too.
        client.scheduler.__class__, client.scheduler.ending = _EndedScheduler, text
        # Calls that are under way would go on trying to connect.
        self._closing = asyncio.ensure_future(client.rpc.close())


class _EndedScheduler(compat.PooledRPCCall):
    """Takes the scheduler's place in a client, and answers each call with `ClusterEnded`."""

    def __getattr__(self, name: str) -> Any:
        async def call(*args: Any, **kwargs: Any) -> None:
            if name not in _DROPPED_CALLS:
                raise ClusterEnded(self.ending)

        return call


@cache
def _warn_of_features_off() -> None:
    """Warn once for this process."""
    if notice := compat.notice(compat.IN_CLIENTS):
        log.warning("in this client, %s", notice)


def _place() -> dict[str, Any]:
    process = f"{socket.gethostname()}:{os.getpid()}"
    return {"process": process, "folder": os.getcwd(), "inode": os.stat(".").st_ino}  # noqa: PTH109, PTH116


def _cancel(state: Any, error: BaseException) -> None:
    state.cancel()
    state.exception = error
