"""Readiness, metrics and usage as routes, and pruning beside them."""

import asyncio
import hmac
import logging
import math
import time

from aiohttp import web

from ...backends.base import BackendError
from ...control.accounting import usage
from ...control.accounting.usage import GpuMeter
from ...control.model.cluster import Cluster
from ...control.reconcile.backends import BackendInstance
from ...control.reconcile.controller import Controller
from ...control.storage.pruning import Pruner
from ...errors import Forbidden, KlusterError
from ...protocol import API
from ...spec.usage import UsageQuery
from ..process.state import StateDir
from ..web import SERVICE, caller_of, token_of
from .census import Census

log = logging.getLogger("kluster")

_ANSWER_SECONDS = 2
_STORE_EVERY = 1


class Readiness:
    """Whether the store takes writes and each backend answers.

    Anyone may ask, so how often each is tried does not depend on how often this is asked.
    """

    def __init__(self, controller: Controller) -> None:
        self.controller = controller
        self._backends = {
            "backend" if name == controller.site.backend else f"backend:{name}": backend
            for name, backend in controller.backends.named.items()
        }
        self._trouble = {"store": ""} | dict.fromkeys(self._backends, "it has not answered yet")
        self._due = dict.fromkeys(self._trouble, 0.0)

    async def parts(self) -> dict[str, bool]:
        if time.monotonic() >= self._due["store"]:
            self._note("store", self._try_store())
            self._due["store"] = time.monotonic() + _STORE_EVERY
        asking, quiet = [], self.controller.site.timers.poll_quiet
        for part, backend in self._backends.items():
            # A failed poll stands while the next one hangs, though other commands may answer.
            if backend.trouble or time.time() < backend.polled_at + quiet:
                self._note(part, backend.trouble)
            elif time.monotonic() >= self._due[part]:
                self._due[part] = math.inf
                asking.append(self.controller.spawn(self._ask(part, backend)))
        if asking:
            await asyncio.wait(asking, timeout=_ANSWER_SECONDS)
        return {part: not trouble for part, trouble in self._trouble.items()}

    def _try_store(self) -> str:
        counters = self.controller.counters
        try:
            self.controller.store.try_write()
        except KlusterError as error:
            return str(error)
        # So small a write may fit where a record did not. While that lasts, the loop says so again.
        trouble, counters.store_trouble = counters.store_trouble, ""
        return trouble

    async def _ask(self, part: str, backend: BackendInstance) -> None:
        try:
            await backend.kind.check(backend.own, backend.site)
            self._note(part, "")
        except (BackendError, KlusterError, OSError) as error:
            self._note(part, str(error) or repr(error))
        finally:
            self._due[part] = time.monotonic() + backend.site.timers.poll_waiting

    def _note(self, part: str, trouble: str) -> None:
        if trouble and trouble != self._trouble[part]:
            log.warning("not ready, for the %s: %s", part, trouble)
        self._trouble[part] = trouble


def attach(app: web.Application) -> None:
    operations = _Operations(app)
    app.router.add_get("/metrics", operations.metrics)
    app.router.add_get(API + "/ready", operations.ready)
    app.router.add_get(API + "/usage", operations.usage)
    app.on_startup.append(operations.start)


class _Operations:
    def __init__(self, app: web.Application) -> None:
        self.controller = app[SERVICE].controller
        self.state = StateDir(self.controller.site.state_dir)
        self.readiness = Readiness(self.controller)
        self.census = Census(self.controller)

    async def start(self, app: web.Application) -> None:
        """Called once the controller holds the stored clusters."""
        controller, state = self.controller, self.state
        self.meter = GpuMeter(controller.clusters.values(), time.time())

        async def count_at_end(cluster: Cluster) -> None:
            self.meter.count(cluster, time.time())

        controller.on_end.append(count_at_end)
        state.secret("metrics")
        pruner = Pruner(controller.site.retention, controller.store, controller.backends)
        controller.spawn(pruner.run(state.audit_log, [state.log, state.proxy_log]))

    async def ready(self, request: web.Request) -> web.Response:
        """This route takes no token, so it names no causes. They go to the log."""
        parts = await self.readiness.parts()
        ready = all(parts.values())
        return web.json_response({"ready": ready, **parts}, status=200 if ready else 503)

    async def metrics(self, request: web.Request) -> web.Response:
        has_key = hmac.compare_digest(token_of(request), self.state.secret("metrics"))
        if not (has_key or (await caller_of(request)).admin):
            raise Forbidden("the metrics need an admin's login, or `kluster gateway metrics-key`")
        from .metrics import exposition

        ready = await self.readiness.parts()
        text = await exposition(self.controller, self.census, self.meter, ready)
        kind = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=text, headers={"Content-Type": kind})

    async def usage(self, request: web.Request) -> web.Response:
        caller = await caller_of(request)
        query = UsageQuery.parse(dict(request.query))
        return web.json_response(await usage.report(self.controller, caller, query))
