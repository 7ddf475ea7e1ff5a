"""When a wait for workers is over: they have come, or they never will."""

import time

from ..errors import ClusterFailed, WaitTimeout
from .api import Description, require_active
from .notices import log

# Time for another thread, or another terminal, to scale the cluster or to join it.
_PATIENCE = 10


class EnoughWorkers:
    def __init__(self, count: int, *, has_timeout: bool) -> None:
        self.count = count
        self.has_timeout = has_timeout
        self._hopeful_at = time.monotonic()
        self._said = ""

    def __call__(self, cluster: Description) -> bool:
        groups = require_active(cluster)["groups"]
        running = sum(group["running"] for group in groups.values())
        if running >= self.count:
            return True
        failing = [name for name, group in groups.items() if group["failing"]]
        awaited = (it["running" if name in failing else "minimum"] for name, it in groups.items())
        if failing and sum(awaited) < self.count:
            raise ClusterFailed(f"group {failing[0]}: {groups[failing[0]]['reason']}")
        self._check_outlook(
            cluster, running + sum(it["pending"] for it in groups.values()), running
        )
        return False

    def _check_outlook(self, cluster: Description, coming: int, running: int) -> None:
        outlook = cluster.get("outlook")  # A gateway of an earlier release gives none.
        if not outlook or max(coming, outlook["workers"]) >= self.count:
            self._hopeful_at = time.monotonic()
        elif time.monotonic() > self._hopeful_at + _PATIENCE:
            text = f"{self.count} workers will not come: {outlook['reason']}"
            if not self.has_timeout:
                raise ClusterFailed(text)
            # The caller may mean to go on with as many as there are at the timeout.
            if running == coming >= max(outlook["most"], 1):
                raise WaitTimeout(text)
            if text != self._said:
                self._said = text
                log.warning("Cluster %s: %s", cluster["name"], text)
