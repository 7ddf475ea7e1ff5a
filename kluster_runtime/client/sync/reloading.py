"""Keeps a cluster's code in step with this process's: sends it, watches for edits, and reloads."""

import asyncio
import inspect
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from dask.base import tokenize
from dask.utils import funcname
from distributed import Client
from distributed.core import rpc

from ...agent import compat
from ...agent.reloading import CODE, old_result
from ...errors import GatewayError, KlusterError
from ...spec.installed import read_installed
from ..api import ACTIVE, Api, in_a_thread
from ..monitor import ClusterMonitor
from ..progress.notices import warn_from_loop
from ..resuming import Resumer
from .code import Code, listed, own_folders
from .edits import EditWatcher
from .old_functions import is_superseded, older_than_their_files

_OPTIONS = frozenset(inspect.signature(Client.submit).parameters)


class ClusterCode:
    """Shared by all of this process's objects and clients of one cluster."""

    def __init__(self, address: str, name: str, security: Any, shares_files: bool) -> None:
        self._address, self._name, self._security = address, name, security
        self._edits = EditWatcher(self._warn, shares_files=shares_files)
        self._reloads = 0
        self._clients: WeakSet[Any] = WeakSet()
        self._old_futures: dict[object, Any] = {}
        """The states of the clients' futures at the latest reload, by client and key."""
        self._told: set[str] = set()
        self._compared_in: list[Path] | None = None

    def _warn(self, text: str) -> None:
        warn_from_loop("Cluster %s: %s", self._name, text)

    def _warn_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._warn(text)

    def _call(self, monitor: ClusterMonitor, work: Callable[[Any], Any]) -> Any:
        """Run `work(scheduler)` on a connection of its own, which outlasts cuts as a client's does.

        The caller may be in an event loop.
        """

        async def connected() -> Any:
            arguments = self._security.get_connection_args("client")
            async with rpc(self._address, connection_args=arguments) as scheduler:
                as_a_client = SimpleNamespace(connection_args=arguments, rpc=scheduler)
                resumer = Resumer(as_a_client, monitor, lambda why: None)
                working = asyncio.ensure_future(work(scheduler))
                while not (await asyncio.wait([working], timeout=1))[0]:
                    if monitor.latest["status"] not in ACTIVE:
                        resumer.end(OSError(f"the cluster has ended: {monitor.latest['reason']}"))
                return working.result()

        try:
            return in_a_thread(lambda: asyncio.run(connected())).result()
        except OSError as error:
            cause = error.__cause__ or error
            raise GatewayError(f"the connection to the scheduler failed: {cause}") from None

    def send_first(self, monitor: ClusterMonitor, code: Code) -> None:
        """Send the code, unless the cluster has some."""

        async def send(scheduler: Any) -> None:
            if (state := await scheduler.kluster_code()) and not state["sender"]:
                await self._send(scheduler, state, code, None)

        self._call(monitor, send)
        self._compared_in = own_folders()

    def reload(self, monitor: ClusterMonitor) -> None:
        if not (state := self._call(monitor, lambda scheduler: scheduler.kluster_code())):
            raise KlusterError("an earlier release of Kluster has started it; create a new one")
        self._edits.require_valid_syntax()
        code = Code() if state["sync"] else None
        build = todays_build(monitor.api, monitor.latest["id"], sync=state["sync"])
        self._call(monitor, lambda scheduler: self._send(scheduler, state, code, build))
        if names := sorted(set(older_than_their_files())):
            self._warn(
                f"this process still has the old code of {listed(names)}, and sends it with each "
                "task, as it does for any lambda or @dask.delayed function; call importlib.reload "
                "on the module here too"
            )

    async def _send(self, scheduler: Any, state: Any, code: Code | None, build: Any) -> None:
        """Without `build`, this is the cluster's first code."""
        has, contents = set(state["files"].values()), code.contents if code else {}
        self._edits.sent = code.paths if code else {}
        answer = await scheduler.kluster_reload(
            sender=code.sender if code else "",
            clients=[it.id for it in self._clients.copy()],
            files=code and code.files,
            contents={key: it for key, it in contents.items() if key not in has},
            build=build,
        )
        if "error" in answer:
            raise KlusterError(answer["error"])
        self._apply_report(answer["reloads"], answer["imported"])
        for notice in code.notices() if code else ():
            self._warn_once(notice)
        for note in answer["notes"]:
            self._warn(note)

    def _apply_report(
        self, reloads: int = 0, imported: Any = None, added: Any = (), text: str = ""
    ) -> None:
        """Take in what the scheduler says. That may come late, by another client's connection."""
        if text:
            self._warn(text)
            return
        if reloads > self._reloads:
            self._reloads = reloads
            self._edits.forget()
            self._old_futures = {it.id: it.futures.copy() for it in self._clients.copy()}
        if reloads == self._reloads:
            self._edits.note(added if imported is None else imported, is_all=imported is not None)

    def attach(self, client: Any) -> None:
        """Hook a client's calls. It is to `subscribe` whenever it has connected."""

        def send(msg: dict[str, Any]) -> None:
            if msg["op"] == "update-graph":
                self._edits.check()
                for key in msg["keys"] if self._reloads else ():
                    # The scheduler reports it again, and first says whether it is an old answer.
                    if (state := client.futures.get(key)) and state.status == "finished":
                        state.reset()
            dasks_send(msg)

        dasks_send = compat.replace_method(client, "send", send)
        compat.on_message(client, CODE, self._apply_report)
        client.submit = self._with_new_keys(client, client.submit)
        client.map = self._with_new_keys(client, client.map)
        client.run = self._checking(client.run)
        client.run_on_scheduler = self._checking(client.run_on_scheduler)
        self._clients.add(client)

    async def subscribe(self, client: Any) -> None:
        """Have a client that has connected hear what the cluster imports."""
        state = None
        with suppress(Exception):  # A scheduler of an earlier release knows no such request.
            state = await client.scheduler.kluster_code(client=client.id)
        if not state:
            return
        self._apply_report(state["reloads"], state["imported"])
        if state["sync"] and self._compared_in != own_folders():
            self._compared_in = own_folders()
            try:
                code = await asyncio.to_thread(Code)
                if state["sender"]:
                    self._compare(code, state)
                else:
                    await self._send(client.scheduler, state, code, None)
            except KlusterError as error:
                self._warn(f"this client's code is not on the cluster: {error}")

    def _compare(self, code: Code, state: Any) -> None:
        """A borrower's code stays here: the owner's tasks rely on theirs."""
        script = Path(getattr(sys.modules["__main__"], "__file__", None) or "").name
        other = [name for name, it in code.files.items() if state["files"].get(name) != it]
        if other := sorted(it for it in other if it != script):
            self._warn(
                f"workers have the code that was sent from {state['sender']}, and not this "
                f"client's {listed(other)}; cluster.reload() replaces it, for all clients"
            )

    def _checking(self, method: Any) -> Any:
        @wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            self._edits.check()
            return method(*args, **kwargs)

        return call

    def _with_new_keys(self, client: Any, method: Any) -> Any:
        """Wrap `submit` or `map`, so that a call after a reload finds no result from before it."""

        @wraps(method)
        def call(func: Any, *args: Any, **kwargs: Any) -> Any:
            self._edits.check()  # Dask sends nothing for a key that it has.
            if not self._reloads:
                return method(func, *args, **kwargs)
            if is_superseded(func):
                self._warn_once(
                    f"{func.__qualname__} is from before {func.__module__} was imported anew, so "
                    f"its old code is sent; repeat `from {func.__module__} import ...`"
                )
            key = kwargs.get("key")
            is_pure = kwargs.get("pure", True) and not (kwargs.get("actor") or kwargs.get("actors"))
            if is_pure and method.__name__ == "map" and isinstance(key, str | None):
                kwargs["key"] = f"{key or funcname(func)}-r{self._reloads}"
            elif is_pure and key is None:
                own = {name: it for name, it in kwargs.items() if name not in _OPTIONS}
                kwargs["key"] = f"{funcname(func)}-{tokenize(self._reloads, func, own, *args)}"
            elif isinstance(key, str | tuple) and key in client.futures:
                old = self._old_futures.get(client.id, {})
                if client.futures.get(key) is old.get(key):
                    self._warn(old_result(key))
            return method(func, *args, **kwargs)

        return call


def todays_build(api: Api, cluster_id: str, *, sync: bool) -> dict[str, Any]:
    """The keys to lay over each job's request. What the login node builds is there on return.

    With a new `revision`, a build looks at local projects again.
    """
    changes = {"revision": secrets.token_hex(8)} | ({"installed": read_installed()} if sync else {})
    with suppress(GatewayError):  # An earlier release leaves all building to the jobs.
        while api.mode.on_cluster(cluster_id, "POST", "/builds", changes)["building"]:
            pass
    return changes


_code_at: WeakValueDictionary[str, ClusterCode] = WeakValueDictionary()


def code_at(address: str, name: str, security: Any, *, shares_files: bool) -> ClusterCode:
    return _code_at.setdefault(address, ClusterCode(address, name, security, shares_files))
