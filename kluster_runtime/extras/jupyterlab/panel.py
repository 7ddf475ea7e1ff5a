"""A `Cluster` as the panel expects one: it reads attributes on Jupyter's event loop, and often."""

import asyncio
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache, partial
from textwrap import shorten
from types import SimpleNamespace
from typing import Any

from ...client.api import ACTIVE, Description, in_a_thread
from ...client.cluster import Cluster
from ...errors import KlusterError
from ...spec.cluster import DEFAULT_GROUP
from .address import address_of
from .dashboard import DashboardRelay

_REFRESH_EVERY = 15
# The panel does not await `adapt`, so the loop stands still this long at most for a refusal.
_ADAPT_SECONDS = 1

Model = dict[str, Any]


async def for_panel(cluster: Cluster) -> "Kluster":
    await cluster
    _extend_panel()
    relay = DashboardRelay(cluster)
    await relay.start()
    return Kluster(cluster, relay)


class Kluster:
    """Holds what the panel reads, and refreshes it in the background."""

    def __init__(self, cluster: Cluster, relay: DashboardRelay) -> None:
        cluster.asynchronous = False  # Each call is made in a thread from here on.
        self._cluster, self.relay = cluster, relay
        self.scheduler_address = address_of(cluster)
        self.dashboard_link = "http://{}:{}/status".format(*relay.address)
        self.scheduler_info: dict[str, Any] = {"workers": {}}
        self._is_listed = False
        self._refusal = ""
        self._refreshing = asyncio.create_task(self._refresh())

    @property
    def _latest(self) -> Description:
        assert self._cluster._monitor
        return self._cluster._monitor.latest

    @property
    def _group(self) -> str:
        """The one group that the panel's single number can stand for."""
        groups = self._latest["groups"]
        return DEFAULT_GROUP if DEFAULT_GROUP in groups else str(next(iter(groups)))

    async def _refresh(self) -> None:
        asked_at = 0.0
        while self._latest["status"] in ACTIVE:
            running = sum(it["running"] for it in self._latest["groups"].values())
            is_old = time.monotonic() > asked_at + _REFRESH_EVERY
            if is_old or running != len(self.scheduler_info["workers"]):
                with suppress(KlusterError, OSError):  # What was last heard stays.
                    asking = in_a_thread(lambda: self._cluster.scheduler_info)
                    self.scheduler_info = await asyncio.wrap_future(asking)
                asked_at = time.monotonic()
            await asyncio.sleep(1)
        self.scheduler_info = {"workers": {}}

    async def scale(self, n: int) -> None:
        try:
            await asyncio.wrap_future(in_a_thread(partial(self._resize, self._cluster.scale, n=n)))
        except Exception:
            self._close_unless_listed()
            raise

    def adapt(self, **bounds: Any) -> SimpleNamespace:
        resizing = in_a_thread(partial(self._resize, self._cluster.adapt, **bounds))
        if not wait([resizing], _ADAPT_SECONDS).done:
            resizing.add_done_callback(self._note_refusal)
        elif error := resizing.exception():
            self._close_unless_listed()
            raise error
        return SimpleNamespace(minimum=bounds.get("minimum"), maximum=bounds.get("maximum"))

    def _resize(self, method: Callable[..., Any], **arguments: Any) -> None:
        group = {"group": self._group} if len(self._latest["groups"]) > 1 else {}
        method(**group | arguments)
        self._refusal = ""
        self._latest.update(self._cluster.describe())

    def _note_refusal(self, resizing: Future[None]) -> None:
        """Keep a refusal that came too late for a dialog, to show it in the title."""
        if error := resizing.exception():
            self._refusal = f"not scaled: {error}"

    def _close_unless_listed(self) -> None:
        """The panel forgets a new cluster whose first size is refused, and does not close it."""
        if not self._is_listed:
            self._closing = asyncio.create_task(self.close())

    async def close(self) -> None:
        await asyncio.wrap_future(in_a_thread(self._cluster.close))
        self._refreshing.cancel()
        await self.relay.close()

    def amend(self, model: Model) -> Model:
        """Put what is true of the cluster in place of what the panel remembers or assumes."""
        self._is_listed = True
        cluster, group = self._latest, self._latest["groups"][self._group]
        if model["name"].startswith(f"{type(self).__name__} "):
            model["name"] = cluster["name"]
        notes = [
            f"{name}: {it['reason']}" for name, it in cluster["groups"].items() if it["failing"]
        ]
        if len(cluster["groups"]) > 1:
            notes.insert(0, f"SCALE sets {self._group}")
        if cluster["status"] not in ACTIVE:
            notes = [f"ended: {cluster['reason']}"]
        if text := "; ".join(filter(None, [*notes, self._refusal])):
            model["name"] += f" ({shorten(text, 300)})"
        # Without bounds, the panel skips a request for as many workers as there are. That would
        # leave a cluster adaptive, or its jobs in the queue.
        model.pop("adapt", None)
        if not group["minimum"] == group["maximum"] == model["workers"]:
            model["adapt"] = {key: group[key] for key in ("minimum", "maximum")}
        if (base_url := _base_url()) is not None:
            # Loopback means nothing to the user's browser, and this path holds no secret.
            model["dashboard_link"] = path = f"{base_url}dask/dashboard/{model['id']}/status"
            model["scheduler_address"] = address_of(self._cluster, dashboard=path)
        return model


def _base_url() -> str | None:
    """The path of the Jupyter server that this process is, if it is one."""
    server = getattr(sys.modules.get("jupyter_server.serverapp"), "ServerApp", None)
    return server.instance().base_url if server and server.initialized() else None


@cache
def _extend_panel() -> None:
    """Wrap two of the panel's functions, for want of hooks. Other clusters pass through both."""
    manager = sys.modules["dask_labextension.manager"]
    handler = sys.modules["dask_labextension.dashboardhandler"].DaskDashboardHandler
    make_model, find_dashboard = manager.make_cluster_model, handler._get_parsed
    relays: dict[str, tuple[str, int]] = {}

    def make_cluster_model(key: str, name: str, cluster: Any, adaptive: Any) -> Model:
        model: Model = make_model(key, name, cluster, adaptive)
        if not isinstance(cluster, Kluster):
            relays.pop(key, None)
            return model
        relays[key] = cluster.relay.address
        return cluster.amend(model)

    def host_and_port(request: Any, key: str) -> Any:
        found = find_dashboard(request, key)  # It refuses an id that is no longer listed.
        return relays.get(key, found)

    setattr(manager, "make_cluster_model", make_cluster_model)  # noqa: B010
    handler._get_parsed = host_and_port
