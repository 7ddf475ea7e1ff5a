"""What `kluster gateway check` warns of: names in a valid config that the site does not have.

They are no errors, since a group or a kind of node may be on its way.
"""

import asyncio
import difflib
import grp
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ...backends.base import BackendError
from ...control.reconcile.backends import Backends
from ...spec.policy import BackendSettings
from ...spec.site import SiteConfig


def unknown_groups(site: SiteConfig) -> Iterator[str]:
    if site.auth.jupyterhub or any(it.groups_claim for it in site.auth.issuers):
        return  # A token may name any group.
    for name, profile in site.profiles.items():
        for group in profile.user_groups or ():
            try:
                grp.getgrnam(group)
            except KeyError:
                hint = _nearest(group, (it.gr_name for it in grp.getgrall()))
                yield f"profiles.{name}.user_groups: this host has no Unix group {group!r}; {hint}"


def unknown_gpu_types(site: SiteConfig) -> Iterator[str]:
    for name, backend in Backends(site).named.items():
        asked, known = list(_gpu_types(site, name)), None
        with suppress(BackendError, OSError):  # The backend's own check tells of an outage.
            known = asyncio.run(backend.kind.gpu_types(backend.own)) if asked else None
        for key, gpu_type in asked:
            if known is not None and gpu_type not in known:
                yield f"{key}: {name} has no GPU type {gpu_type!r}; {_nearest(gpu_type, known)}"


def _gpu_types(site: SiteConfig, backend: str) -> Iterator[tuple[str, str]]:
    """Each GPU type that the config gives for this backend, with its key."""
    own, policy = site.backends.get(backend, BackendSettings()), site.for_backend(backend)
    prefix = f"backends.{backend}."
    for name, profile in site.profiles.items():
        place = profile.backend or site.defaults.group.backend or site.backend
        if profile.gpu_type and place == backend:
            yield f"profiles.{name}.gpu_type", profile.gpu_type
    for part in ("group", "scheduler"):
        if gpu_type := getattr(policy.defaults, part).gpu_type:
            where = prefix if getattr(own.defaults, part).gpu_type else ""
            yield f"{where}defaults.{part}.gpu_type", gpu_type
    for gpu_type in policy.allow.gpu_types or ():
        yield f"{prefix if own.allow.gpu_types else ''}allow.gpu_types", gpu_type


def _nearest(typed: str, known: Iterable[str]) -> str:
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(typed.lower(), by_lower, n=1, cutoff=0)
    return f"the nearest is {by_lower[close[0]]}" if close else "it names none"
