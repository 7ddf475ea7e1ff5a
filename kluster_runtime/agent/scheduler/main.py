"""The scheduler job."""

import asyncio
import os
import ssl
import warnings
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from distributed import Scheduler
from distributed.protocol.pickle import dumps

from .. import compat
from ..imports import ImportFrom, alias_as_kluster_runtime
from ..startup import builder, meeting, versions
from ..startup.node import (
    Settings,
    dask_security,
    default_interface,
    first_of,
    job_start,
    key_pair,
    own_address,
    terminated,
)
from ..startup.ports import ListensInRange, PortRange
from . import dashboard
from .folders import FolderFollower
from .guard import Guard
from .link import GatewayLink
from .reloads import Reloads
from .server import KlusterScheduler


class JobScheduler(ListensInRange, KlusterScheduler):
    """A cluster's own scheduler. Its HTTP server answers only holders of the cluster's key."""

    def __init__(self, settings: Settings, **kwargs: Any) -> None:
        self.port_range = PortRange(settings["ports"])
        with dashboard.deferred(self):
            super().__init__(settings["groups"], dashboard=False, **kwargs)
        # Set before the loop accepts a connection, and after Dask has applied its own
        # dashboard.tls settings, which would give an open context.
        cert, key = key_pair(settings)
        self.http_server.ssl_options = tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(cert, key)
        tls.load_verify_locations(cert)
        tls.verify_mode = ssl.CERT_REQUIRED
        self._settings = settings
        self._version_guard = Guard(self.outbox, "compare a client's versions")
        self._import_guard = Guard(self.outbox, "import from a client's folder")
        self.reloads = Reloads(self, settings)
        self.handlers["kluster_import_from"] = self._import_from

    def start_http_server(self, routes: Any, address: str, *args: Any, **kwargs: Any) -> None:
        """In place of a port that is taken, Dask listens on any other, with a warning."""
        for port in self.port_range.tries():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                there = f"{address.removesuffix(':0')}:{port}"
                super().start_http_server(routes, there, *args, **kwargs)
            if port in (0, self.http_server.port):
                return
            self.http_server.stop()

    @compat.VERSION_CHECK.overrides(Scheduler)
    async def add_client(self, comm: Any, client: str, versions: dict[str, Any]) -> None:
        """Refuse other versions. Dask only warns, and its later errors hide the cause."""
        refusal = ""
        with self._version_guard:
            refusal = self._settings["match_versions"] and _refusal(versions, self._settings)
        if refusal:
            await comm.write([{"op": "stream-start", "error": refusal}])
            await comm.close()
        else:
            await super().add_client(comm, client, versions)

    async def _import_from(self, folders: list[str]) -> dict[str, bool]:
        """Each `RoutingClient` asks this as it starts, so the answer says whether it may seal."""
        with self._import_guard:
            plugin, name = ImportFrom(list(folders)), f"kluster-import-from {folders}"
            # Files from a shared disk would mix with those that were sent.
            is_wanted = folders and compat.IMPORTS.is_on and not self.reloads.sync
            if is_wanted and name not in self.worker_plugins:
                plugin.setup(None)
                await self.register_worker_plugin(None, dumps(plugin), name, idempotent=True)
        return {"sealing": compat.SEALING.is_on}


def _refusal(told: dict[str, Any], settings: Settings) -> str:
    packages = told["packages"]
    python = ".".join(packages["python"].split(".")[:2])
    client = {"dask": packages["distributed"], "python": python}
    return versions.client_refusal(client, versions.here(), settings["offered"])


async def run(settings: Settings, job: str) -> None:
    alias_as_kluster_runtime()
    host = own_address(settings["interface"], urlsplit(settings["gateway"]).hostname or "")
    # Beside its gateway, that is loopback, which workers on another backend cannot reach.
    if settings.get("several_backends") and host.startswith("127.") and not settings["interface"]:
        host = own_address(default_interface(), "")
    scheduler = JobScheduler(
        settings,
        host=host,
        port=int(os.environ.get("KLUSTER_SCHEDULER_PORT") or 0),
        protocol="tls",
        security=dask_security(settings),
        dashboard_address=f"{host}:0",
    )
    await scheduler
    endpoint = {"host": host, "port": scheduler.port, "dashboard_port": scheduler.http_server.port}
    hello = {"started": job_start(), "endpoint": endpoint, "versions": versions.here()}
    link = GatewayLink(settings, scheduler, hello | {"notices": builder.notes()})
    scheduler.reloads.drains = link.drains
    FolderFollower(scheduler, follows=settings["follows_client"])
    meeting.announce(settings, f"tls://{host}:{scheduler.port}", versions.here())
    try:
        if await first_of(scheduler.finished(), link.run(), terminated()) == 0:
            await link.say_goodbye()
    finally:
        with suppress(Exception):
            await asyncio.wait_for(scheduler.close(), 2)
