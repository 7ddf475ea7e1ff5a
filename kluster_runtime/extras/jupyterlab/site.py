"""The factory that the client role gives the panel."""

from typing import Any

import dask.config

from ...client.cluster import Cluster


def sites_cluster(*args: Any, **keys: Any) -> Cluster:
    """A `Cluster` whose spec, unless the user gives one, is the site's."""
    return Cluster(*args or [dask.config.get("labextension.factory.spec", None)], **keys)
