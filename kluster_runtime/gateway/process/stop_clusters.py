"""Ends every cluster of a gateway that has been stopped."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from aiohttp import web

from ...control.model import failures
from ...control.model.records import ENDED, ClusterRecord
from ...control.reconcile.backends import Backends
from ...control.reconcile.controller import Controller
from ...control.storage.store import Store
from ...errors import GatewayError
from ...protocol import API
from ...reasons import Reason
from ...spec.site import SiteConfig
from ..tls import server_context
from .proxy import ProxyProcess
from .state import StateDir

log = logging.getLogger("kluster")

_STOP_SECONDS = 120
_FORCED_SECONDS = 20
# The process cannot exit while one of its commands runs.
_FORCED_COMMAND_SECONDS = 5
_REMOVE_KEYS_SECONDS = 2

JobLeft = tuple[ClusterRecord, str, str]
"""A job that may still exist: its cluster, its backend, and its id."""


def stop_clusters(site: SiteConfig, *, force: bool) -> tuple[int, list[JobLeft]]:
    """Returns how many clusters ended, and the jobs that were given up."""
    state, timers = StateDir(site.state_dir), site.timers
    if not state.store.exists():
        return 0, []
    shorter = {"without_account": min(timers.without_account, _STOP_SECONDS / 2)}
    if force:
        shorter["command"] = min(timers.command, _FORCED_COMMAND_SECONDS)
    site = site.model_copy(update={"timers": timers.model_copy(update=shorter)})
    with state.locked(), closing(Store(state.store)) as store:
        return asyncio.run(_stop(site, store, force))


async def _stop(site: SiteConfig, store: Store, force: bool) -> tuple[int, list[JobLeft]]:
    controller = Controller(Backends(site), store)
    controller.start()
    clusters = list(controller.clusters.values())
    for cluster in clusters:
        cluster.stop(Reason("gateway_shut_down"))
        controller.wake(cluster)
    async with _dismissing_schedulers(site):
        await _wait_for_ends(controller, _FORCED_SECONDS if force else _STOP_SECONDS)
        if force:
            for cluster in clusters:
                for backend, left in controller.backends.jobs_by_backend(cluster.record).items():
                    failures.give_up(
                        cluster, backend.name, left, "the stop was forced", time.time()
                    )
                controller.wake(cluster)
            await _wait_for_ends(controller, _REMOVE_KEYS_SECONDS)
    await controller.close()
    for cluster in list(controller.clusters.values()) if force else ():
        controller.mark_ended(cluster)
    if waiting := [it.record for it in clusters if it.record.status not in ENDED]:
        names = ", ".join(f"{it.name} of {it.user} ({it.id})" for it in waiting)
        raise GatewayError(
            f"these clusters still have jobs: {names}. Run this again when the batch system "
            "answers, or add --force to end them now and list their jobs"
        )
    return len(clusters), [(it.record, *job) for it in clusters for job in it.jobs_left]


async def _wait_for_ends(controller: Controller, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(it.record.status not in ENDED for it in controller.clusters.values()):
        if time.monotonic() > deadline:
            return
        await asyncio.sleep(0.1)


@asynccontextmanager
async def _dismissing_schedulers(site: SiteConfig) -> AsyncIterator[None]:
    """Tell schedulers that their clusters have gone, so that running jobs need no cancel."""

    async def answer(request: web.BaseRequest) -> web.Response:
        return web.Response(status=410 if f"{API}/agent/" in request.path else 503)

    runner, proxy = web.ServerRunner(web.Server(answer), shutdown_timeout=0.5), ProxyProcess(site)
    await runner.setup()
    try:
        if proxy.find():
            await web.SockSite(runner, proxy.inner_socket()).start()
        else:
            tls = server_context(site.tls) if site.tls else None
            listener = socket.create_server((site.host, site.port))
            await web.SockSite(runner, listener, ssl_context=tls).start()
    except OSError as error:
        log.warning("schedulers cannot be told to end, so their jobs are only cancelled: %s", error)
    try:
        yield
    finally:
        await runner.cleanup()
