"""Which gateway to use, and with which token."""

import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from ..errors import AuthError, GatewayError, SpecError
from ..private_files import write_private
from ..protocol import is_loopback

PERSONAL = "personal"


def setting(key: str) -> Any:
    """From Dask's config: `kluster.KEY` in a file, or `DASK_KLUSTER__KEY` in the environment."""
    import dask.config

    return dask.config.get(f"kluster.{key}", None)


def configured_gateway(gateway: str | None) -> str | None:
    """The gateway's URL, or None if there is none."""
    url = gateway or setting("gateway") or PERSONAL
    if url == PERSONAL:
        return None
    try:
        parts = urlsplit(url := str(url).strip().rstrip("/"))
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not url.isascii() or any(mark in url for mark in " @?#"):
        raise SpecError("gateway: this is not a plain URL; write it as in https://host:8000")
    if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise SpecError(f"gateway: {url!r} would send your token in the clear; use https://")
    return url


def gateway_url(gateway: str | None) -> str:
    url = configured_gateway(gateway)
    if url is None:
        raise GatewayError(
            "no gateway is configured; give its URL as gateway= or --gateway, set Dask's config "
            "key kluster.gateway, or start one with `make up`"
        )
    return url


def login_file(url: str) -> Path:
    """One for each gateway, so that no token goes to a gateway that it is not for."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return config / "kluster" / "logins" / f"{quote(url, safe='')}.json"


def save_login(url: str, token: str) -> None:
    write_private(login_file(url), json.dumps({"format": 1, "token": token}))


def find_token(url: str, token: str | None) -> str:
    token = (token or os.environ.get("KLUSTER_TOKEN") or _saved_token(url)).strip()
    if not (token.isascii() and token.isprintable()):
        raise AuthError("format: the token is malformed; it must be one line of ASCII")
    return token


def _saved_token(url: str) -> str:
    path = login_file(url)
    try:
        return str(json.loads(path.read_bytes())["token"])
    except FileNotFoundError:
        raise AuthError(
            f"there is no token for {url}; set KLUSTER_TOKEN, or save one with `kluster login`"
        ) from None
    except (OSError, ValueError, LookupError, TypeError):
        raise AuthError(f"{path} cannot be read; save it again with `kluster login`") from None
