"""Passes a request for a dashboard's page, or its websocket, on to the next server."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from ssl import SSLContext
from typing import Any

import aiohttp
from aiohttp import WSMsgType, web
from yarl import URL

_LARGEST_FRAME = 32 * 2**20
# Only these cross the relay. Cookies and tokens cross it in neither direction.
_TO_DASK = ("Accept", "Accept-Encoding", "If-Modified-Since", "If-None-Match")
_FROM_DASK = ("Content-Type", "Content-Encoding", "Content-Disposition", "Etag", "Last-Modified")

_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


def relay_session(**options: Any) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, limit_per_host=50),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=["Accept-Encoding"],
        timeout=aiohttp.ClientTimeout(total=None, connect=10, sock_read=120),
        **options,
    )


async def relay(
    request: web.BaseRequest,
    session: aiohttp.ClientSession,
    url: URL,
    tls: SSLContext,
    added: Mapping[str, str],
    locate: Callable[[URL], str],
) -> web.StreamResponse:
    """Answer with what `url` does, plus the `added` headers. `locate` rewrites a redirect."""
    if request.headers.get("Upgrade", "").lower() == "websocket":
        return await _relay_socket(request, session, url, tls)
    sent = {name: request.headers[name] for name in _TO_DASK if name in request.headers}
    async with session.get(url, headers=sent, ssl=tls, allow_redirects=False) as upstream:
        headers = {it: upstream.headers[it] for it in _FROM_DASK if it in upstream.headers}
        headers |= {"Cache-Control": "private, no-cache", **added}
        if "Location" in upstream.headers:
            headers["Location"] = locate(url.join(URL(upstream.headers["Location"])))
        response = web.StreamResponse(status=upstream.status, headers=headers)
        await response.prepare(request)
        with suppress(ConnectionError, aiohttp.ClientError):
            async for chunk in upstream.content.iter_any():
                await response.write(chunk)
        return response


async def _relay_socket(
    request: web.BaseRequest, session: aiohttp.ClientSession, url: URL, tls: SSLContext
) -> web.StreamResponse:
    offered = request.headers.get("Sec-WebSocket-Protocol", "").replace(",", " ").split()
    async with session.ws_connect(
        url, protocols=offered, ssl=tls, max_msg_size=_LARGEST_FRAME
    ) as upstream:
        browser = web.WebSocketResponse(protocols=[upstream.protocol] if upstream.protocol else [])
        await browser.prepare(request)
        await asyncio.gather(_pump(browser, upstream), _pump(upstream, browser))
    return browser


async def _pump(source: _Socket, sink: _Socket) -> None:
    with suppress(ConnectionError):
        async for frame in source:
            if frame.type is WSMsgType.TEXT:
                await sink.send_str(frame.data)
            elif frame.type is WSMsgType.BINARY:
                await sink.send_bytes(frame.data)
    await sink.close()
