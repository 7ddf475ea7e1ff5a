"""The way from a Dask client to its scheduler, through the gateway's proxy."""

import socket
import ssl
import time
from typing import Any
from urllib.parse import urlsplit

from ..errors import GatewayError
from ..protocol import scheduler_address
from .api import Api
from .settings import setting
from .site import Site

# A proxy that has been without its gateway for long looks for new routes every 15 s.
_NO_ROUTE_YET = 20
_NO_CONNECTION = 3
# Which of these it is depends on the releases of Python and OpenSSL.
_HUNG_UP = ssl.SSLEOFError | ssl.SSLZeroReturnError | ConnectionResetError


def address_of(api: Api, cluster_id: str, connection: dict[str, Any]) -> str:
    if connection["adopted"]:
        return str(connection["adopted"]["address"])
    own_choice = isinstance(api.way, Site) and setting("proxy-address")
    advertised = own_choice or connection["proxy_address"]
    return scheduler_address(api.way.locate(cluster_id)[0], advertised, cluster_id)


def check_route(address: str, context: ssl.SSLContext) -> None:
    """Dask would try for 30 s, and then say only that it timed out."""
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
