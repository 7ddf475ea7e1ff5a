"""Kluster's exceptions. The gateway sends them by name, and the client raises them again."""

from importlib import import_module
from typing import cast


class KlusterError(Exception):
    """The base of every error that Kluster raises."""

    http_status = 409


class SpecError(KlusterError, ValueError):
    """A spec, a site config or an argument is wrong."""

    http_status = 422


class AuthError(KlusterError):
    """There is no token, or it failed a check."""

    http_status = 401


class Forbidden(KlusterError):
    """The caller is known, and may not do this."""

    http_status = 403


class ClusterNotFound(KlusterError):
    """The caller has no cluster of that name or id."""

    http_status = 404


class LimitError(KlusterError):
    """The request would pass one of the site's limits."""


class TooManyRequests(LimitError):
    """The caller asks faster than the site allows. Nothing was done, so it can ask again."""

    http_status = 429


class TooLarge(SpecError):
    """A request is past one of the limits on its size."""

    http_status = 413


class ClusterFailed(KlusterError):
    """The cluster, or a job that the caller waits for, did not start or has ended."""

    cluster: dict[str, object] | None = None
    """The cluster's description, where the error is that it has ended."""


class GatewayError(KlusterError):
    """The gateway cannot be reached, or cannot do its work."""

    http_status = 503


class WaitTimeout(KlusterError, TimeoutError):
    """What the caller waited for did not come in time."""


class VersionMismatch(KlusterError):
    """The client's Dask or Python is not the cluster's."""


class NoWorkerGroup(KlusterError):
    """No group of the cluster has what a task needs, or lives long enough for it."""


def __getattr__(name: str) -> type:
    """`OutOfMemory` is a class of Dask's too, so it is loaded only when it is asked for."""
    if name != "OutOfMemory":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return cast(type, getattr(import_module(__package__), name))
