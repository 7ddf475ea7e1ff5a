"""A scheduler's stand-in on loopback, for Dask clients that know nothing of gateways.

The gateway's proxy routes on a name in the TLS handshake, which a plain client does not send. So
each connection is decrypted here and encrypted anew, and both halves demand the cluster's key.
"""

import asyncio
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from ...client.progress.notices import log
from ...client.route import RELAY_BYTES, check_route, relay
from ...protocol import cluster_context


@contextmanager
def forwarding(address: str, cert: str, key: str) -> Iterator[str]:
    """Yield a tls:// address on loopback that leads to the gateway:// address."""
    outward = cluster_context(cert, key)
    check_route(address, outward)
    target = urlsplit(address)

    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            far_reader, far_writer = await asyncio.open_connection(
                target.hostname,
                target.port,
                ssl=outward,
                server_hostname=f"daskgateway-{target.path.strip('/')}",
                limit=RELAY_BYTES,
            )
        except OSError as error:
            log.info("the scheduler cannot be reached at %s: %s", target.netloc, error)
            writer.close()
            return
        _keep_alive(far_writer)
        await relay((reader, writer), (far_reader, far_writer))

    # A daemon thread, never joined: its connections end with the process.
    loop = asyncio.new_event_loop()
    inward = cluster_context(cert, key, ssl.PROTOCOL_TLS_SERVER)
    starting = asyncio.start_server(forward, "127.0.0.1", 0, ssl=inward, limit=RELAY_BYTES)
    server = loop.run_until_complete(starting)
    threading.Thread(target=loop.run_forever, name="kluster-forwarder", daemon=True).start()
    try:
        yield f"tls://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(server.close)


def _keep_alive(writer: asyncio.StreamWriter) -> None:
    """Turn on TCP keep-alive, as Dask does: the client's own probes end at loopback."""
    connection = writer.get_extra_info("socket")
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
