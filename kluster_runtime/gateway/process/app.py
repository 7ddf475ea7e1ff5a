"""dask-gateway-server's application, with Kluster's authenticator, backend and routes."""

import logging
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial
from importlib.metadata import version
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.abc import AbstractAccessLogger
from dask_gateway_server.app import DaskGateway

from ... import plugins
from ...control.accounting.throttles import RateLimiter
from ...control.reconcile.backends import Backends
from ...control.reconcile.controller import Controller
from ...control.service import Service
from ...control.storage.store import Store
from ...spec.site import SiteConfig
from ..admin import routes
from ..auth import sign_in
from ..auth.older_clusters import has_older_clusters
from ..auth.tokens import Verifier
from ..routes import api, dashboards
from ..routes.agents import Agents
from ..routes.dask_gateway import KlusterBackend, TokenAuthenticator
from ..tls import new_keypair, server_context
from ..web import SERVICE, STRANGERS, STRANGERS_A_SECOND, VERIFIER, errors_as_json, limit_strangers
from .proxy import KlusterProxy
from .state import StateDir

log = logging.getLogger("kluster")


class Gateway(DaskGateway):
    def load_config_file(self, *args: object, **kwargs: object) -> None:
        """Load none. Dask Gateway would run any dask_gateway_config.py that it finds."""

    def version_info(self) -> dict[str, str]:
        return {**super().version_info(), "kluster": version("kluster-runtime")}


class _Failures(AbstractAccessLogger):
    """Logs failed requests by their route. The path may hold a dashboard's ticket."""

    def log(self, request: web.BaseRequest, response: web.StreamResponse, time: float) -> None:
        if response.status >= 500:
            resource = isinstance(request, web.Request) and request.match_info.route.resource
            route = resource.canonical if resource else "?"
            log.warning("%d %s %s", response.status, request.method, route)


@asynccontextmanager
async def running(
    backends: Backends, listener: socket.socket
) -> AsyncIterator[tuple[Service, KlusterProxy]]:
    """Run the gateway on its inner port. The caller starts the proxy's process."""
    state = StateDir(backends.site.state_dir)
    state.secret("issuer")
    with closing(Store(state.store)) as store:
        controller = Controller(backends, store)
        proxy = KlusterProxy.of_site(backends.site, listener.getsockname()[1], log=log)
        runner = await _start(controller, proxy, listener)
        try:
            yield runner.app[SERVICE], proxy
        finally:
            await runner.cleanup()
            await controller.close()


async def _start(
    controller: Controller, proxy: KlusterProxy, listener: socket.socket
) -> web.AppRunner:
    gateway = Gateway(
        authenticator_class=TokenAuthenticator,
        backend_class=KlusterBackend,
        address=proxy.gateway_address,
        log_level=logging.WARNING,
    )
    gateway.initialize([])
    gateway.log.handlers.clear()  # It has a format of its own.
    gateway.log.propagate = True
    app = gateway.app
    app[SERVICE] = Service(controller, new_keypair)
    app[VERIFIER] = Verifier(controller.site, partial(has_older_clusters, controller))
    app[STRANGERS] = RateLimiter(STRANGERS_A_SECOND)
    app.middlewares.extend([limit_strangers, errors_as_json])
    app.add_routes([*api.routes, *sign_in.routes])
    dashboards.attach(app)
    for attach in plugins.load("routes"):
        attach(app)
    routes.attach(app)
    Agents(controller, proxy).attach(app)
    await gateway.backend.setup(app)
    await proxy.setup(app)
    # Whatever stands in front of the proxy may strip the URL's path, or leave it on.
    if prefix := urlsplit(controller.site.url).path:
        await proxy.add_route(kind="PATH", path=f"{prefix}/", target=proxy.gateway_url)

    controller.on_end.append(proxy.unroute)
    controller.start()
    for cluster in controller.clusters.values():
        await proxy.route(cluster)
    # Bodies are small JSON, and aiohttp logs a traceback for one that it cannot decompress.
    runner = web.AppRunner(
        app, access_log_class=_Failures, access_log=log, shutdown_timeout=0.5, auto_decompress=False
    )
    await runner.setup()
    await web.SockSite(runner, listener, ssl_context=_toward_proxy(controller.site)).start()
    return runner


def _toward_proxy(site: SiteConfig) -> ssl.SSLContext | None:
    """The TLS context for a proxy on another host, since tokens pass between the two."""
    return server_context(site.tls) if site.proxy_key_file and site.tls else None
