"""The scheduler's websocket to the gateway: reports go up, orders come down."""

import asyncio
import json
import random
import socket
import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from tornado.httpclient import HTTPRequest
from tornado.websocket import WebSocketError, websocket_connect

from .. import PROTOCOL, compat
from ..startup.node import Fatal, Settings, first_of
from .demand import DemandTracker
from .drain import Drains
from .failures import refuse, refuse_stranded
from .guard import Guard, logger
from .stages import StageTracker

_GATHER_CHANGES = 0.02
_BETWEEN_REPORTS = 0.25
# The proxy's answer while the gateway is away. It shows that the way there is open.
_GATEWAY_AWAY = 502


class GatewayLink:
    def __init__(self, settings: Settings, scheduler: Any, hello: dict[str, Any]) -> None:
        self.hello = hello
        self.settings = settings
        self.scheduler = scheduler
        self.demand = DemandTracker(scheduler)
        self.stages = StageTracker(scheduler) if compat.STAGES.is_on else None
        self.drains = Drains(scheduler, self.demand, settings["drain"])
        self._link_guard = Guard(scheduler.outbox, "talk to the gateway")
        self._order_guard = Guard(scheduler.outbox, "follow the gateway's orders")
        self._refusal_guard = Guard(scheduler.outbox, "end the tasks that no group can run")
        self._estimate_guard = Guard(scheduler.outbox, "estimate demand, and asks for one worker")
        self._last_good: dict[str, Any] = {"workers": {}}
        self._socket: Any = None
        self._trusted = settings.get("trusted")
        self._asks_system = False
        """Whether to load the system's authorities. That is slow, so the gateway's comes first."""
        self._pace = 0.0
        """The seconds between reports that a gateway with many clusters asks for."""
        self._orders: dict[str, Any] = {}

    async def run(self) -> None:
        """Keep the link up. Returns when the gateway has ended the cluster."""
        give_up_at = time.monotonic() + self.settings["reach_gateway"]
        delay, reached = 0.1, False
        while True:
            try:
                self._socket = await websocket_connect(self._request(), ping_interval=20)
            except Exception as error:
                if getattr(error, "code", None) == 410:
                    return
                self._asks_system = True
                if getattr(error, "code", None) == _GATEWAY_AWAY and not reached:
                    reached, give_up_at = True, time.monotonic() + self.settings["without_gateway"]
                # While the gateway is away, work that is under way goes on.
                idle = getattr(self.scheduler, "idle_since", not self.scheduler.tasks)
                working = self.settings["gateway_returns"] and not idle
                if time.monotonic() > give_up_at and not working:
                    raise Fatal(
                        f"{socket.gethostname()} cannot reach the gateway at "
                        f"{self.settings['gateway']} ({error}); "
                        "open that port to compute nodes, or set job_url in the site config"
                    ) from None
                delay = min(2 * delay, 2)
            else:
                with self._link_guard, suppress(OSError, WebSocketError):
                    loops = self._follow_orders(), self._send_reports(), self._end_hopeless_waits()
                    if await first_of(*loops) == 0:
                        return
                self._socket.close()
                logger.warning("Lost the gateway; trying again")
                reached = True
                give_up_at, delay = time.monotonic() + self.settings["without_gateway"], 0.1
            await asyncio.sleep(delay)

    async def say_goodbye(self) -> None:
        """Tell the gateway that the scheduler was shut down on purpose."""
        if self._socket:
            await self._send_last_use()
            with suppress(OSError, WebSocketError):
                await self._send({"op": "goodbye"})

    async def _send_last_use(self) -> None:
        """The tasks that have finished since the last report still count."""
        with suppress(OSError, WebSocketError):
            await self._send(self._report())

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    def _request(self) -> HTTPRequest:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.settings["gateway"].startswith("https:"):
            if self._asks_system:
                context.load_default_certs()
            # Read each time: the gateway rewrites it when its certificate changes.
            with suppress(OSError):
                self._trusted = Path(self.settings["folder"], "gateway.crt").read_text()
            context.load_verify_locations(cadata=self._trusted)
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return HTTPRequest(
            "ws" + self.settings["gateway"].removeprefix("http") + self.settings["route"],
            headers={"Authorization": f"Bearer {self.settings['token']}"},
            ssl_options=context,
            connect_timeout=10,
        )

    async def _send(self, message: dict[str, Any]) -> None:
        await self._socket.write_message(json.dumps(message))

    async def _follow_orders(self) -> None:
        """Returns when the gateway says to stop."""
        while (text := await self._socket.read_message()) is not None:
            with self._order_guard:
                self._orders = orders = dict(json.loads(text))
                if orders.get("stop"):
                    await self._send_last_use()
                    return
                self._pace = float(orders.get("pace", 0))
                self.scheduler.placement.grant(orders.get("walltimes", {}))
                if "groups" in orders:  # An earlier release's gateway gives none.
                    self.scheduler.placement.set_groups(orders["groups"])
            with self.drains.guard:
                self.drains.follow(self._orders["drain"], self._orders["time"])
        raise ConnectionResetError

    async def _end_hopeless_waits(self) -> None:
        """Fail the tasks that no worker will ever run, and settle the blame for deaths."""
        scheduler, demand, patience = self.scheduler, self.demand, self.settings["no_worker_group"]
        awaited_at = time.monotonic()
        while True:
            await asyncio.sleep(0.5)
            # An adopted scheduler's tasks may be waiting for someone else's workers.
            if self.settings["adopted"]:
                continue
            with scheduler.deaths.guard:
                killed = self._orders.get("out_of_memory", ())
                scheduler.deaths.explain(self._orders.get("interrupted", {}), killed)
            if self._orders.get("workers_awaited"):
                awaited_at = time.monotonic()
            if compat.REFUSALS.is_on:
                with self._refusal_guard:
                    demand.refused = {
                        tuple(sorted(it["needs"].items())): it["text"]
                        for it in self._orders.get("refuse", [])
                    }
                    refuse(scheduler, demand.refused, patience)
                    refuse_stranded(scheduler, demand.stranded.values(), patience, awaited_at)

    async def _send_reports(self) -> None:
        notice, changed = compat.notice(compat.IN_JOBS), self.scheduler.outbox.changed
        await self._send({"op": "hello", "protocol": PROTOCOL, "notice": notice, **self.hello})
        last = None
        while True:
            changed.clear()
            if (report := self._report()) != last:
                await self._send(last := report)
                if report["workers"] or report["demand"]:
                    # Schedulers that connected together must not go on reporting together.
                    await asyncio.sleep(max(_BETWEEN_REPORTS, self._pace * random.uniform(1, 1.25)))
                    continue
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(changed.wait(), 1)
            await asyncio.sleep(_GATHER_CHANGES)

    def _report(self) -> dict[str, Any]:
        """The best report that can be made. With none, the gateway would stop scaling.

        If even an estimate fails, any task is demand for one worker, and no cluster with tasks
        ends as idle. Workers stay as last seen, since jobs that go missing are cancelled.
        """
        report = None
        # A link that has failed may have done so on a report that is not JSON.
        if not (self.demand.guard.has_failed or self._link_guard.has_failed):
            with self.demand.guard:
                report = self.demand.report()
        if report and self.stages and not self.stages.guard.has_failed:
            with self.stages.guard:
                report["stages"] = self.stages.report()
        with self._estimate_guard:
            self._last_good = report = report or self.demand.estimate()
        if not report:
            has_work = self.scheduler.tasks or self.demand.scatters
            demand = [{"needs": {}, "tasks": 1}] if has_work else []
            report = self._last_good | {"demand": demand, "stages": []}
        drains = {}
        with self.drains.guard:
            drains = self.drains.report()
        notices = self.scheduler.outbox.latest()
        heard = {"updated_at": self._orders.get("updated_at", 0)}
        return {"op": "report", **report, **heard, "drains": drains, "notices": notices}
