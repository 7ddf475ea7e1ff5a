"""The way of Dask's traffic to a scheduler: checks of the gateway's proxy, and local relays."""

import asyncio
import socket
import ssl
import time
from contextlib import closing, suppress
from urllib.parse import urlsplit

from ..errors import GatewayError

RELAY_BYTES = 2**20
# A proxy that has been without its gateway for long looks for new routes every 15 s.
_NO_ROUTE_YET = 20
_NO_CONNECTION = 3
_NO_ANSWER = 5
# Which of these it is depends on the releases of Python and OpenSSL.
_HUNG_UP = ssl.SSLEOFError | ssl.SSLZeroReturnError | ConnectionResetError

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def check_route(address: str, context: ssl.SSLContext) -> None:
    """Raise with the cause. Dask would try for 30 s, and then say only that it timed out."""
    parts, started = urlsplit(address), time.monotonic()
    name = f"daskgateway-{parts.path.strip('/')}"
    while True:
        try:
            with socket.create_connection((parts.hostname, parts.port or 0), 10) as plain:
                context.wrap_socket(plain, server_hostname=name).close()
            return
        except OSError as error:
            hung_up = isinstance(error, _HUNG_UP)
            if time.monotonic() > started + (_NO_ROUTE_YET if hung_up else _NO_CONNECTION):
                raise GatewayError(
                    f"the gateway's API answers, but Dask's traffic does not get through at "
                    f"{parts.netloc} ({error}). If an HTTP-only proxy is in between, give the "
                    "gateway's own HOST:PORT as Dask's config key kluster.proxy-address"
                ) from None
        time.sleep(0.1)


async def proxy_answers(address: str) -> bool:
    """Whether the proxy itself answers, with any status, or at least hangs up."""
    parts = urlsplit(address)
    with suppress(OSError):
        async with asyncio.timeout(_NO_ANSWER):
            reader, writer = await asyncio.open_connection(parts.hostname, parts.port)
            with closing(writer):
                writer.write(b"OPTIONS * HTTP/1.0\r\n\r\n")
                await reader.read(1)
                return True
    return False


async def relay(one: _Streams, other: _Streams) -> None:
    """Copy both ways between two connections. When one ends, the other is closed."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            while content := await reader.read(RELAY_BYTES):
                writer.write(content)
                await writer.drain()

    await asyncio.gather(copy(one[0], other[1]), copy(other[0], one[1]))
