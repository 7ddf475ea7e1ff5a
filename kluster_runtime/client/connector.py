"""Dask's connections to `gateway://` addresses. Importing this replaces Dask Gateway's way."""

import ssl
from contextlib import closing
from functools import partial
from typing import Any

from dask_gateway.comm import GatewayBackend, GatewayConnector, parse_gateway_address
from distributed.comm import CommClosedError, tcp
from distributed.comm.registry import backends
from tornado.iostream import SSLIOStream

THROUGH = "kluster_through"


class _Connector(GatewayConnector):
    async def connect(self, address: str, deserialize: bool = True, **arguments: Any) -> Any:
        """If the client's arguments have `THROUGH`, that may give a channel in a socket's place."""
        if not isinstance(context := arguments.get("ssl_context"), ssl.SSLContext):
            # It says what is wrong.
            return await super().connect(address, deserialize, **arguments)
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
