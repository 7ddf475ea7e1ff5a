"""The gateway's end of each scheduler's websocket."""

import asyncio
import hmac
import time
from contextlib import suppress

from aiohttp import WSCloseCode, WSMsgType, web
from pydantic import ValidationError

from ...control.model import jobs
from ...control.model.cluster import Cluster
from ...control.model.records import Status
from ...control.model.reports import MESSAGE, Goodbye, Hello, Report
from ...control.reconcile.controller import Controller
from ...errors import AuthError, TooManyRequests
from ...protocol import API
from ...reasons import Reason
from ...spec.cluster import SCHEDULER
from ..process.proxy import KlusterProxy
from ..tls import shake_hands
from ..web import token_of

_LARGEST_REPORT = 16 * 2**20
_REPORT_BYTES, _BYTES_A_WORKER = 2**20, 1024
_BETWEEN_REPORTS = 0.02
# A connection sets off a poll, so it is charged more processor time than it takes.
_A_CONNECTION = 0.025


class Agents:
    def __init__(self, controller: Controller, proxy: KlusterProxy) -> None:
        self.controller = controller
        self.proxy = proxy
        self._sockets: dict[Cluster, web.WebSocketResponse] = {}

    def attach(self, app: web.Application) -> None:
        app.router.add_get(API + "/agent/{id}", self._serve)
        app.on_shutdown.append(self._close_all)

    async def _close_all(self, app: web.Application) -> None:
        sockets = list(self._sockets.values())
        await asyncio.gather(*(_close(it, WSCloseCode.GOING_AWAY) for it in sockets))

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        token = token_of(request)
        cluster = self.controller.clusters.get(request.match_info["id"])
        if cluster is None:
            raise web.HTTPGone
        if not hmac.compare_digest(token, cluster.record.token):
            raise AuthError("signature: this is not the cluster's token")
        if cluster.report_budget.debt:
            raise TooManyRequests("this scheduler connects or reports too often")
        cluster.report_budget.spend(_A_CONNECTION)

        # Pings are answered below, so that they are paced like any other frame.
        socket = web.WebSocketResponse(
            heartbeat=30, max_msg_size=_LARGEST_REPORT, compress=False, autoping=False
        )
        await socket.prepare(request)
        earlier, self._sockets[cluster] = self._sockets.get(cluster), socket
        orders = asyncio.create_task(self._send_orders(cluster, socket))
        try:
            if earlier is not None:
                await _close(earlier)
            await self._listen(cluster, socket)
        finally:
            orders.cancel()
            if self._sockets.get(cluster) is socket:
                del self._sockets[cluster]
                cluster.unlink(time.time())
                self.controller.expect_news(cluster)
                self.controller.wake(cluster)
            await _close(socket)
        return socket

    async def _listen(self, cluster: Cluster, socket: web.WebSocketResponse) -> None:
        with suppress(ConnectionError):
            async for frame in socket:
                if frame.type is WSMsgType.PING:
                    await socket.pong(frame.data)
                elif frame.type is WSMsgType.TEXT:
                    if not await self._take(cluster, socket, frame.data):
                        return
                elif frame.type is not WSMsgType.PONG:
                    return
                await asyncio.sleep(max(_BETWEEN_REPORTS, cluster.report_budget.debt))

    async def _take(self, cluster: Cluster, socket: web.WebSocketResponse, text: str) -> bool:
        """Act on one message. Returns False for what the cluster's own agent would not send."""
        with cluster.report_budget:
            if len(text) > _REPORT_BYTES and len(text) > (most := _largest_report(cluster)):
                cluster.tell(f"the scheduler sent a report of over {most} bytes", time.time())
                return False
            try:
                message = MESSAGE.validate_json(text)
            except ValidationError:
                cluster.tell("the scheduler sent a report that makes no sense", time.time())
                return False
            match message:
                case Goodbye():
                    cluster.stop(Reason("scheduler_shut_down"))
                case Report() if cluster.record.status is not Status.PENDING:
                    if cluster.linked:  # After a restart, all send their first report at once.
                        self.controller.report_pace.count(cluster)
                    if cluster.apply_report(message, time.time()):
                        self.controller.expect_news(cluster)
        if isinstance(message, Hello):
            if await _is_latecomer(cluster, message):
                await socket.send_json({"stop": True})
                return False
            await self._greet(cluster, message)
        self.controller.wake(cluster)
        return True

    async def _greet(self, cluster: Cluster, hello: Hello) -> None:
        record, where = cluster.record, hello.endpoint
        if record.status is not Status.PENDING:
            if record.scheduler != where:
                cluster.stop(Reason("scheduler_restarted"), failed=True)
            return
        if where:
            try:
                await shake_hands(cluster, where.host, where.port)
            except OSError as error:
                address, message = f"{where.host}:{where.port}", str(error) or "no answer"
                reason = Reason("scheduler_unreachable", address=address, message=message)
                cluster.stop(reason, failed=True)
        if record.status is Status.PENDING and (where or record.adopted):
            record.scheduler, record.status = where, Status.RUNNING
            record.versions = hello.versions
            cluster.notes.clear()  # They say that the groups wait for the scheduler.
            cluster.used_at = cluster.watched_since = time.time()
            for notice in filter(None, (hello.notice, *hello.notices)):
                cluster.tell(notice, time.time())
            for job in cluster.jobs_of(SCHEDULER):
                jobs.joined(cluster, job, hello.started, time.time())
            await self.proxy.route(cluster)

    async def _send_orders(self, cluster: Cluster, socket: web.WebSocketResponse) -> None:
        sent: dict[str, object] = {}

        def outdated() -> bool:
            return cluster.published_orders != sent

        with suppress(ConnectionError):
            while True:
                await cluster.until(outdated, None)
                sent = cluster.published_orders
                # The agent's clock may differ from ours, and deadlines are by ours.
                await socket.send_json({**sent, "time": time.time()})


async def _close(socket: web.WebSocketResponse, code: int = WSCloseCode.OK) -> None:
    with suppress(TimeoutError):  # A scheduler that reads nothing would keep it waiting.
        await asyncio.wait_for(socket.close(code=code), 1)


async def _is_latecomer(cluster: Cluster, hello: Hello) -> bool:
    """Whether another scheduler already has this one's place.

    Either its submit was given up for lost and made again, or one submit queued the job twice.
    """
    record = cluster.record
    if record.scheduler is None or record.scheduler == hello.endpoint:
        return False
    groups = [job.group for job in (*record.jobs.values(), *record.abandoned.values())]
    if groups.count(SCHEDULER) > 1:
        return True
    try:
        await shake_hands(cluster, record.scheduler.host, record.scheduler.port)
    except OSError:  # The first has gone, so this is the same job, started again.
        return False
    return True


def _largest_report(cluster: Cluster) -> int:
    if cluster.record.adopted:  # It has workers that are not ours.
        return _LARGEST_REPORT
    workers = sum(cluster.shape_of(job).per_job for job in cluster.record.jobs.values())
    return _REPORT_BYTES + _BYTES_A_WORKER * workers
