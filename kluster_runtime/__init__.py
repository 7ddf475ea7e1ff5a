"""Kluster: a Dask cluster for every user and app of a site."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .agent.marks import on
from .errors import (
    AuthError,
    ClusterFailed,
    ClusterNotFound,
    Forbidden,
    GatewayError,
    KlusterError,
    LimitError,
    NoWorkerGroup,
    SpecError,
    VersionMismatch,
    WaitTimeout,
)

if TYPE_CHECKING:
    from .client.api import list_clusters
    from .client.cluster import Cluster
    from .client.errors import OutOfMemory

__all__ = [
    "AuthError",
    "Cluster",
    "ClusterFailed",
    "ClusterNotFound",
    "Forbidden",
    "GatewayError",
    "KlusterError",
    "LimitError",
    "NoWorkerGroup",
    "OutOfMemory",
    "SpecError",
    "VersionMismatch",
    "WaitTimeout",
    "list_clusters",
    "on",
]

# Loaded on first use, so that the gateway and the CLI do not pay for importing distributed.
_LAZY = {
    "Cluster": ".client.cluster",
    "list_clusters": ".client.api",
    "OutOfMemory": ".client.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
