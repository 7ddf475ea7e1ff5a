"""The client's settings, which live in Dask's config."""

import re
from typing import Any

from ..errors import GatewayError, SpecError
from ..protocol import is_protected

PERSONAL = "personal"
ALLOCATION = "allocation"


def setting(key: str) -> Any:
    """Read `kluster.KEY` from Dask's config files, or the variable `DASK_KLUSTER__KEY`."""
    import dask.config

    return dask.config.get(f"kluster.{key}", None)


def configured_gateway(gateway: str | None) -> str | None:
    """The gateway's URL, or None if there is none."""
    url = gateway or setting("gateway") or PERSONAL
    if url == PERSONAL:
        return None
    url = str(url).strip().rstrip("/")
    if not re.fullmatch(r"https?://[!-~]+", url) or re.search("[@?#]", url):
        raise SpecError("gateway: this is not a plain URL; write it as in https://host:8000")
    if not is_protected(url):
        raise SpecError(
            f"gateway: {url!r} is malformed, or would send your token in the clear; "
            "write it as in https://host:8000"
        )
    return url


def gateway_for(backend: str | None, gateway: str | None) -> str | None:
    """The gateway to ask for a cluster. No site's gateway has a way into the caller's own job."""
    return gateway or (PERSONAL if backend == ALLOCATION else None)


def gateway_url(gateway: str | None) -> str:
    url = configured_gateway(gateway)
    if url is None:
        raise GatewayError(
            "this needs a site's gateway; give its URL as --gateway, "
            "or as Dask's config key kluster.gateway"
        )
    return url
