"""The client's settings, which live in Dask's config."""

import re
from typing import Any

from ..errors import GatewayError, SpecError
from ..protocol import is_protected

PERSONAL = "personal"
ALLOCATION = "allocation"
# No part starts with a dash, or holds what a ProxyCommand's shell would act on.
_SSH_URL = re.compile(
    r"ssh://((?P<user>\w[\w.@+-]*)@)?(?P<host>\w[\w.+-]*|\[[0-9A-Fa-f:.]+\])(:(?P<port>\d{1,5}))?",
    re.ASCII,
)


def setting(key: str) -> Any:
    """Read `kluster.KEY` from Dask's config files, or the variable `DASK_KLUSTER__KEY`."""
    import dask.config

    return dask.config.get(f"kluster.{key}", None)


def chosen_gateway(gateway: str | None) -> str:
    """The given gateway or the configured one: a site's URL, an ssh:// one, or `personal`."""
    return str(gateway or setting("gateway") or PERSONAL).strip().rstrip("/")


def ssh_gateway(gateway: str | None) -> str | None:
    """The ssh:// URL, or None if the gateway is of another kind."""
    url = chosen_gateway(gateway)
    return url if url.startswith("ssh:") and ssh_destination(url) else None


def ssh_destination(url: str) -> list[str]:
    """The arguments that tell ssh where to go."""
    found = _SSH_URL.fullmatch(url)
    if not found or not 0 < int(found["port"] or 22) < 2**16:
        raise SpecError(
            "gateway: write it as ssh://[USER@]HOST[:PORT], with no password and no path"
        )
    user = ["-l", found["user"]] if found["user"] else []
    port = ["-p", found["port"]] if found["port"] else []
    return [*user, *port, found["host"].strip("[]")]


def configured_gateway(gateway: str | None) -> str | None:
    """The URL of the site's gateway, or None if there is none."""
    url = chosen_gateway(gateway)
    if url == PERSONAL or ssh_gateway(url):
        return None
    if not re.fullmatch(r"https?://[!-~]+", url) or re.search("[@?#]", url):
        raise SpecError(
            "gateway: this is not a plain URL; write it as in https://host:8000, "
            "or as in ssh://host for a login node"
        )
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
