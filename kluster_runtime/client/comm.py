"""Teaches Dask the gateway:// scheme: dask-gateway's, with one fault mended."""

from typing import Any

from dask_gateway.client import GatewaySecurity
from dask_gateway.comm import GatewayBackend, GatewayConnector
from distributed.comm import CommClosedError
from distributed.comm.registry import backends

__all__ = ["GatewaySecurity"]


class _Connector(GatewayConnector):
    async def connect(self, address: str, deserialize: bool = True, **arguments: Any) -> Any:
        """Dask tries again only after an `OSError`, and otherwise stays "connecting" for ever."""
        try:
            return await super().connect(address, deserialize, **arguments)
        except ValueError as error:
            # Tornado's way to say that the other end hung up before TLS began.
            if "not idle" not in str(error):
                raise
            raise CommClosedError(f"{address} closed the connection") from error


class _Backend(GatewayBackend):
    def get_connector(self) -> Any:
        return _Connector()


backends["gateway"] = _Backend()
