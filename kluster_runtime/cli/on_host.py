"""On the gateway's host, Dask's config key `kluster.site-config` names the site config."""

import os
from pathlib import Path

import click

from ..client import settings
from ..client.api import Api
from ..client.http import Http
from ..client.sign_in import Credentials, chosen_credentials
from ..errors import SpecError
from .output import say


def default_config() -> Path:
    """What `kluster gateway ...` uses without --config and KLUSTER_CONFIG."""
    if path := _site_config():
        return path
    raise click.UsageError(
        "give the site config as --config, KLUSTER_CONFIG or Dask's config key kluster.site-config"
    )


def open_api(gateway: str | None) -> Api:
    """The gateway's API. An account that can read the gateway's key is an admin, with no login."""
    return Api(gateway, _admin_credentials(gateway))


def _admin_credentials(gateway: str | None) -> Credentials | None:
    url, path = settings.configured_gateway(gateway), _site_config()
    if not (url and path and os.access(path, os.R_OK)) or chosen_credentials(Http(url)):
        return None
    from ..gateway.auth.sign_in import on_host
    from ..spec.site import load_site

    try:
        site = load_site(path)
    except SpecError as error:
        say(f"kluster.site-config is not used: {error}")
        return None
    grant = on_host(site, url)
    return Credentials(lambda stale: on_host(site, url) or grant) if grant else None


def _site_config() -> Path | None:
    path = settings.setting("site-config")
    return Path(str(path)).expanduser() if path else None
