"""The way of Dask's traffic through the gateway's proxy to a scheduler, and checks of it."""

import asyncio
import socket
import ssl
import time
from contextlib import closing, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from dask_gateway.comm import GatewayBackend, GatewayConnector, parse_gateway_address
from distributed.comm import CommClosedError, tcp
from distributed.comm.registry import backends
from tornado.iostream import SSLIOStream

from ..errors import GatewayError

THROUGH = "kluster_through"

# A proxy that has been without its gateway for long looks for new routes every 15 s.
_NO_ROUTE_YET = 20
_NO_CONNECTION = 3
_NO_ANSWER = 5
# Which of these it is depends on the releases of Python and OpenSSL.
_HUNG_UP = ssl.SSLEOFError | ssl.SSLZeroReturnError | ConnectionResetError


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


class _Connector(GatewayConnector):
    async def connect(self, address: str, deserialize: bool = True, **arguments: Any) -> Any:
        """If the client's arguments have `THROUGH`, that may give a channel in a socket's place."""
        if not isinstance(context := arguments.get("ssl_context"), ssl.SSLContext):
            return await super().connect(
                address, deserialize, **arguments
            )  # It says what is wrong.
        dial, through = partial(self._dial, address, deserialize, context), arguments.get(THROUGH)
        return (through and await through(dial, deserialize)) or await dial()

    async def _dial(self, address: str, deserialize: bool, context: ssl.SSLContext) -> Any:
        """Dask Gateway's own keeps the socket of each attempt that is given up.

        For an early hang-up it raises no `OSError`, and Dask then stays "connecting" for ever.
        """
        host, port, cluster_id = parse_gateway_address(address)
        with closing(await self.client.connect(host, port)) as plain:
            if plain.closed():
                raise CommClosedError(f"{address} closed the connection")
            name, own = f"daskgateway-{cluster_id}", plain.socket.dup()
        secure = context.wrap_socket(own, server_hostname=name, do_handshake_on_connect=False)
        stream = SSLIOStream(secure, max_buffer_size=tcp.MAX_BUFFER_SIZE)
        try:
            await stream.wait_for_handshake()
            if stream.closed():
                raise CommClosedError(f"{address} closed the connection")
        except BaseException as error:
            stream.close()
            if isinstance(error, OSError):
                tcp.convert_stream_closed_error(address, error)
            raise
        ends = f"tls://{tcp.get_stream_address(stream)}", f"gateway://{address}"
        return tcp.TLS(stream, *ends, deserialize)


class _Backend(GatewayBackend):
    def get_connector(self) -> Any:
        return _Connector()


backends["gateway"] = _Backend()
