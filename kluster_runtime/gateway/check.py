"""`kluster gateway check`: everything about a config that can be known without serving it."""

import asyncio
import os
import ssl

from ..backends import make_backend
from ..backends.base import BackendError
from ..control import workspace
from ..control.accounts import Accounts
from ..errors import GatewayError, SpecError
from ..spec.cluster import ClusterSpec
from ..spec.effective import effective_spec
from ..spec.site import SiteConfig
from .tokens import Verifier


def check_config(site: SiteConfig) -> None:
    """The files that it names, and its defaults. Writes nothing."""
    backend = make_backend(site.backend)
    try:
        workspace.check_runnable(effective_spec(ClusterSpec(), site, backend), site)
    except SpecError as error:
        raise SpecError(f"defaults: {str(error).replace('groups.default', 'group')}") from None
    Verifier(site)
    for key, folder in (("state_dir", site.state_dir), ("jobs_dir", site.jobs_dir)):
        nearest = folder and next(it for it in (folder, *folder.parents) if os.path.lexists(it))
        if nearest and not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise SpecError(f"{key}: cannot write in {nearest}; choose a folder of this account's")
    if site.tls:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(site.tls.cert_file, site.tls.key_file, password="")
            context.load_verify_locations(site.tls.ca_file or site.tls.cert_file)
        except OSError as error:
            raise SpecError(
                f"tls: cannot load {site.tls.cert_file} with {site.tls.key_file} ({error}); "
                "give a PEM certificate and its key, without a password, readable by this account"
            ) from None


def check_backend(site: SiteConfig) -> str:
    """Ask the resource manager."""
    try:
        return asyncio.run(make_backend(site.backend).check(Accounts(site).own, site))
    except FileNotFoundError as error:
        raise GatewayError(
            f"backend: {error.filename} is not on the gateway's PATH; "
            "install it, or give its folder as PATH under command_env"
        ) from None
    except (BackendError, OSError) as error:
        raise GatewayError(f"backend: {error}") from None
