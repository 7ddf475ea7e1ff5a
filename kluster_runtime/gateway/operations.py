"""Readiness, metrics and usage as routes, and pruning beside them."""

import asyncio
import hmac
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from aiohttp import web

from ..control import usage
from ..control.cluster import Cluster
from ..control.gpu_meter import GpuMeter
from ..control.pruning import Pruner
from ..control.readiness import Readiness
from ..errors import Forbidden
from ..protocol import API
from ..spec.usage import UsageQuery
from . import logs
from .state import StateDir
from .web import SERVICE, caller_of, token_of


def attach(app: web.Application) -> None:
    logs.take_over(app["log"])
    operations = _Operations(app)
    app.router.add_get("/metrics", operations.metrics)
    app.router.add_get(API + "/ready", operations.ready)
    app.router.add_get(API + "/usage", operations.usage)
    app.cleanup_ctx.append(operations.running)


class _Operations:
    def __init__(self, app: web.Application) -> None:
        self.controller = app[SERVICE].controller
        self.state = StateDir(self.controller.site.state_dir)
        self.readiness = Readiness(self.controller)

    async def running(self, app: web.Application) -> AsyncIterator[None]:
        """Entered once the controller holds the stored clusters."""
        controller, state, on_end = self.controller, self.state, self.controller.on_end
        self.meter = GpuMeter(controller, time.time())

        async def count_at_end(cluster: Cluster) -> None:
            self.meter.count(cluster, time.time())
            if on_end:
                await on_end(cluster)

        controller.on_end = count_at_end
        state.secret("metrics")
        pruner = Pruner(controller.site.retention, controller.store, controller.accounts)
        pruning = asyncio.create_task(pruner.run(state.audit_log, [state.log, state.proxy_log]))
        yield
        self.readiness.close()
        pruning.cancel()
        with suppress(asyncio.CancelledError):
            await pruning

    async def ready(self, request: web.Request) -> web.Response:
        """It takes no token, so the causes go to the log."""
        parts = await self.readiness.parts()
        ready = all(parts.values())
        return web.json_response({"ready": ready, **parts}, status=200 if ready else 503)

    async def metrics(self, request: web.Request) -> web.Response:
        has_key = hmac.compare_digest(token_of(request), self.state.secret("metrics"))
        if not (has_key or (await caller_of(request)).admin):
            raise Forbidden("the metrics need an admin's login, or `kluster gateway metrics-key`")
        from .metrics import exposition

        text = await exposition(self.controller, self.meter, await self.readiness.parts())
        kind = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=text, headers={"Content-Type": kind})

    async def usage(self, request: web.Request) -> web.Response:
        caller = await caller_of(request)
        query = UsageQuery.parse(dict(request.query))
        return web.json_response(await usage.report(self.controller, caller, query))
