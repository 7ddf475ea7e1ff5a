"""dask-gateway-server's application, with Kluster's authenticator, backend and routes."""

import asyncio
import gc
import logging
import resource
import signal
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from importlib.metadata import version
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.abc import AbstractAccessLogger
from dask_gateway_server.app import DaskGateway

from ..backends import make_backend
from ..backends.base import Backend
from ..control.loop import Controller
from ..control.service import Service
from ..control.store import Store
from ..errors import KlusterError
from ..spec.site import SiteConfig
from . import api, console, dashboards, graphql_route, operations, sign_in
from .agents import Agents
from .certificate import new_keypair
from .proxy import KlusterProxy, ProxyProcess
from .state import StateDir
from .stock import KlusterBackend, TokenAuthenticator
from .systemd import inherited_socket, notify_ready
from .tokens import Verifier
from .web import SERVICE, VERIFIER, errors_as_json

log = logging.getLogger("kluster")

_PROXY_CHECK = 1.0
_OPEN_FILES = 16384


class Gateway(DaskGateway):
    def load_config_file(self, *args: object, **kwargs: object) -> None:
        """The stock application runs any dask_gateway_config.py that it finds."""

    def version_info(self) -> dict[str, str]:
        return {**super().version_info(), "kluster": version("kluster-runtime")}


class _Failures(AbstractAccessLogger):
    """Logs the route and not the path, which may hold a dashboard's ticket."""

    def log(self, request: web.BaseRequest, response: web.StreamResponse, time: float) -> None:
        if response.status >= 500:
            resource = isinstance(request, web.Request) and request.match_info.route.resource
            route = resource.canonical if resource else "?"
            log.warning("%d %s %s", response.status, request.method, route)


async def serve(site: SiteConfig) -> None:
    """Run until SIGTERM or SIGINT. The caller holds the state's lock."""
    _allow_open_files()
    # Each look at a cluster makes objects that last a few seconds. By Python's default, they would
    # set off collections of every cluster's records, and no request is answered during one.
    gc.set_threshold(100_000)
    process, inherited = ProxyProcess(site), inherited_socket()
    if site.proxy_key_file and not inherited:
        inherited = socket.create_server((site.host, site.port), backlog=1024)
    with inherited or process.inner_socket() as listener:
        async with running(site, make_backend(site.backend), listener) as (_, proxy):

            def keep_proxy() -> None:
                if not inherited:
                    process.ensure(proxy)

            keep_proxy()
            notify_ready()
            log.info("serving %s at %s", site.backend, site.url)
            await _until_signalled(keep_proxy)


@asynccontextmanager
async def running(
    site: SiteConfig, backend: Backend, listener: socket.socket
) -> AsyncIterator[tuple[Service, KlusterProxy]]:
    """The gateway, on its inner port. Starting the proxy's process is the caller's part."""
    state = StateDir(site.state_dir)
    state.secret("issuer")
    with closing(Store(state.store)) as store:
        controller = Controller(site, store, backend)
        proxy = KlusterProxy.of_site(site, listener.getsockname()[1], log=log)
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
    app = gateway.app
    app[SERVICE] = Service(controller, new_keypair)
    app[VERIFIER] = Verifier(controller.site)
    app.middlewares.append(errors_as_json)
    app.add_routes([*api.routes, *sign_in.routes, *graphql_route.routes])
    dashboards.attach(app)
    console.attach(app)
    operations.attach(app)
    Agents(controller, proxy).attach(app)
    await gateway.backend.setup(app)
    await proxy.setup(app)
    # Whatever stands in front of the proxy may strip the URL's path, or leave it on.
    if prefix := urlsplit(controller.site.url).path:
        await proxy.add_route(kind="PATH", path=f"{prefix}/", target=proxy.gateway_url)

    controller.on_end = proxy.unroute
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


def _allow_open_files() -> None:
    """Each cluster has a socket here and several in the proxy, and the usual limit is 1024."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, min(most, _OPEN_FILES)), most))


def _toward_proxy(site: SiteConfig) -> ssl.SSLContext | None:
    """Tokens pass between the two, so off this host they go over TLS."""
    if not (site.proxy_key_file and site.tls):
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(site.tls.cert_file, site.tls.key_file)
    return context


async def _until_signalled(keep_proxy: Callable[[], None]) -> None:
    told = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, told.set)
    trouble = ""
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(told.wait(), _PROXY_CHECK)
            return
        try:
            keep_proxy()
            trouble = ""
        except (KlusterError, OSError) as error:
            if str(error) != trouble:
                log.error("the proxy is down: %s", trouble := str(error))
