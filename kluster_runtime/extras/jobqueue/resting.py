"""Gives back the jobs of a fixed cluster that nobody uses.

With dask-jobqueue, the walltime ends the jobs of a forgotten notebook. Kluster replaces such jobs,
and would use up the allocation.
"""

import time
from collections.abc import Callable
from contextlib import suppress

from ...client.monitor import ClusterMonitor
from ...client.progress.notices import log
from ...errors import KlusterError
from ...spec.cluster import DEFAULT_GROUP
from ...spec.units import format_time

SHORTEST_WAIT = 3600.0


def rest_while_unused(
    monitor: ClusterMonitor, walltime: float, fixed: Callable[[], int], pause: float = 5
) -> None:
    """Drop the minimum once no task has ended for a walltime, and restore it when one has.

    `fixed` gives the workers that `scale()` has asked for, and 0 after `adapt()`.
    """
    wait, seen, unused_since = max(walltime, SHORTEST_WAIT), None, time.monotonic()
    while not monitor.released.wait(pause):
        group, workers = monitor.latest["groups"][DEFAULT_GROUP], fixed()
        now = workers, group["usage"]["core_hours"]["busy"]
        is_resting = group["minimum"] < workers
        with suppress(KlusterError):
            if now != seen and is_resting:
                monitor.api.resize(monitor.latest["id"], DEFAULT_GROUP, workers, workers)
            if now != seen or is_resting or not group["running"]:
                seen, unused_since = now, time.monotonic()
            elif workers and time.monotonic() > unused_since + wait:
                monitor.api.resize(monitor.latest["id"], DEFAULT_GROUP, 0, workers)
                unused_since = time.monotonic()
                log.warning(
                    "Cluster %s has finished no task for %s, so its idle jobs end. "
                    "They come back with your next task, or with scale()",
                    monitor.latest["name"],
                    format_time(wait),
                )
