"""dask-ctl's entry point."""

import asyncio
from collections.abc import AsyncIterator

from .api import list_clusters
from .cluster import Cluster


async def discover() -> AsyncIterator[tuple[str, type[Cluster]]]:
    # dask-ctl attaches to each, which for one in the queue would wait.
    for cluster in await asyncio.to_thread(list_clusters):
        if cluster["status"] == "RUNNING":
            yield cluster["name"], Cluster
