"""The scheduler job."""

import asyncio
import ssl
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from distributed import Scheduler

from .link import Link
from .node import Settings, dask_security, first_of, key_pair, own_address, terminated


class GuardedScheduler(Scheduler):
    """Its HTTP server answers only those who hold the cluster's key, such as the gateway."""

    def __init__(self, cert: str, key: str, **kwargs: Any) -> None:
        self._guard = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._guard.load_cert_chain(cert, key)
        self._guard.load_verify_locations(cert)
        self._guard.verify_mode = ssl.CERT_REQUIRED
        super().__init__(**kwargs)

    def start_http_server(self, routes: Any, dashboard_address: str, **kwargs: Any) -> None:
        super().start_http_server(routes, dashboard_address, ssl_options=self._guard)
        # Dask's own dashboard.tls settings would replace the guard with an open context.
        self.http_server.ssl_options = self._guard


async def run(settings: Settings, job: str) -> None:
    host = own_address(settings["interface"], urlsplit(settings["gateway"]).hostname or "")
    scheduler = GuardedScheduler(
        *key_pair(settings),
        host=host,
        port=0,
        protocol="tls",
        security=dask_security(settings),
        dashboard=True,
        dashboard_address=f"{host}:0",
    )
    link = Link(settings, scheduler)
    await scheduler
    try:
        if await first_of(scheduler.finished(), link.run(), terminated()) == 0:
            await link.say_goodbye()
    finally:
        with suppress(Exception):
            await asyncio.wait_for(scheduler.close(), 2)
