"""The last page of a personal console: how its cluster has ended."""

import asyncio
from contextlib import suppress

from aiohttp import web

from ...gateway.routes import api
from ...gateway.web import SERVICE
from .answers import answer, row
from .sign_in import ROOT, in_session

# Browsers give a request up after five minutes.
_LONGEST_WAIT = 120
_TIME_TO_RELAY = 0.5


def attach(app: web.Application) -> None:
    if app[SERVICE].site.personal:
        ending = _Ending()
        app.router.add_get(ROOT + "/ending", in_session(ending.wait))
        app.on_shutdown.append(ending.announce)


class _Ending:
    """A head exits with its cluster, sooner than a page's next look. So pages wait here."""

    def __init__(self) -> None:
        self._exits = asyncio.Event()
        self._awaited = False

    async def wait(self, request: web.Request) -> web.Response:
        caller, service = await api.asker(request), request.app[SERVICE]
        clusters, self._awaited = service.visible(caller, ended=True), True
        with suppress(TimeoutError):
            await asyncio.wait_for(self._exits.wait(), _LONGEST_WAIT)
        ended = next((row(it) for it in clusters if it.record.stop_time), None)
        return answer(service, caller, cluster=ended)

    async def announce(self, app: web.Application) -> None:
        self._exits.set()
        if self._awaited:  # The proxy is ended next.
            await asyncio.sleep(_TIME_TO_RELAY)
