"""Serves a cluster's dashboard the only way the panel's proxy reads one: plain HTTP on loopback.

The gateway takes this for one more browser, which spends a ticket and keeps the cookie. Everyone on
a login node can reach loopback, so only connections from this very process are answered.
"""

import asyncio
import socket
import time
from urllib.request import getproxies, proxy_bypass

import aiohttp
import psutil
from aiohttp import web
from yarl import URL

from ...client.cluster import Cluster
from ...client.http import tls_context
from ...errors import KlusterError
from ...gateway.relay import relay, relay_session
from ...protocol import is_loopback

# Well within the cookie's 12 hours.
_SIGN_IN_EVERY = 3600


class DashboardRelay:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._cookie = ""
        self._good_until = 0.0
        self._signing_in = asyncio.Lock()
        self._runner = web.ServerRunner(
            web.Server(self._answer, access_log=None), shutdown_timeout=1
        )

    async def start(self) -> None:
        await self._runner.setup()
        listener = socket.create_server(("127.0.0.1", 0))
        self.address: tuple[str, int] = listener.getsockname()
        await web.SockSite(self._runner, listener).start()

    async def close(self) -> None:
        await self._runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        peer = request.get_extra_info("peername")
        if not await asyncio.to_thread(_is_own_connection, peer, self.address):
            raise web.HTTPForbidden(text="This port serves only its own Jupyter server.")

        def locate(target: URL) -> str:
            """A relative link, since the panel's proxy does not say under which path it serves."""
            page = target.raw_path_qs.removeprefix(self._root.raw_path)
            return "./" + "../" * (request.path.count("/") - 1) + page

        try:
            async with self._signing_in:
                if time.time() > self._good_until:
                    await self._sign_in()
            page = URL("http://page").with_path(request.path).path  # It cannot climb out now.
            url = self._root.with_path(self._root.path + page[1:]).with_query(request.query)
            async with self._session() as session:
                response = await relay(request, session, url, self._tls, {}, locate)
        except (KlusterError, aiohttp.ClientError, OSError) as error:
            self._good_until = 0
            # aiohttp's own words may quote a URL with a ticket.
            cause = error if isinstance(error, KlusterError) else type(error).__name__
            raise web.HTTPBadGateway(text=f"The dashboard does not answer: {cause}") from None
        if response.status == web.HTTPUnauthorized.status_code:
            self._good_until = 0
        return response

    async def _sign_in(self) -> None:
        link = await asyncio.to_thread(self._find)
        async with (
            self._session() as session,
            session.get(link, ssl=self._tls, allow_redirects=False) as answer,
        ):
            answer.raise_for_status()
        self._cookie = "; ".join(f"{name}={it.value}" for name, it in answer.cookies.items())
        self._good_until = time.time() + _SIGN_IN_EVERY

    def _find(self) -> str:
        """Learn the way to the gateway, as `client/http.py` takes it. Return a new link."""
        api, cluster_id = self._cluster._api, self._cluster.id
        url, ca = api.mode.locate(cluster_id)
        self._root, self._tls = URL(f"{url}/clusters/{cluster_id}/"), tls_context(ca)
        host = self._root.host or ""
        is_direct = not api.site_url or is_loopback(host) or proxy_bypass(host)
        self._proxy = None if is_direct else getproxies().get(self._root.scheme)
        return str(self._cluster.dashboard_link)

    def _session(self) -> aiohttp.ClientSession:
        return relay_session(headers={"Cookie": self._cookie}, proxy=self._proxy)


def _is_own_connection(source: object, target: object) -> bool:
    # Linux may skip an entry if its list changes while it is read.
    tries = (psutil.Process().net_connections("tcp4") for _ in range(3))
    return any((it.laddr, it.raddr) == (source, target) for found in tries for it in found)
