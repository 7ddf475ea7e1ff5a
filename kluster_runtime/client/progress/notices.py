"""Tells the user why a cluster waits, and ends a wait for workers that cannot come."""

import logging
import time
from collections.abc import Callable
from contextvars import Context

from ...errors import ClusterFailed, WaitTimeout
from ..api import Description, require_active

log = logging.getLogger("kluster")
Say = Callable[[str], None]

# Every job waits for a moment, and that is not news.
_QUIET_SECONDS = 2


def warn_from_loop(text: str, *values: object) -> None:
    """Warn from a client's loop, whose own context leads to the notebook's cell that made it."""
    Context().run(log.warning, text, *values)


def _is_held_up(about: Description) -> bool:
    """Whether a cluster's scheduler, or a group, waits for the queue, a limit or a build."""
    if "cause" not in about:  # A gateway of an earlier release gives no code.
        return bool(about.get("pending") or about.get("status") == "PENDING")
    return bool(about["cause"] and about["cause"]["code"] in ("waiting", "limit", "building"))


class Notices:
    """Call it with each description of a cluster, and it says what is new."""

    def __init__(self, say: Say = log.warning, *, from_start: bool = True) -> None:
        """Without `from_start`, notices from before the first description are left out."""
        self._say = say
        self._last_event: int | None = 0 if from_start else None
        self._waiting_since: dict[str, float] = {}
        self._said: dict[str, str] = {}

    def __call__(self, cluster: Description) -> None:
        prefix = f"Cluster {cluster['name']}"
        for event in cluster["events"] if self._last_event is not None else ():
            if event["number"] > (self._last_event or 0):
                self._say(f"{prefix}: {event['text']}")
        # A description that is read from files may have none.
        self._last_event = max([self._last_event or 0, *(it["number"] for it in cluster["events"])])

        parts = {f"group {name}": group for name, group in cluster["groups"].items()}
        for part, about in {"scheduler": cluster, **parts}.items():
            reason = about["reason"]
            if not _is_held_up(about):
                self._waiting_since.pop(part, None)
                continue
            waited = time.monotonic() - self._waiting_since.setdefault(part, time.monotonic())
            if waited >= _QUIET_SECONDS and self._said.get(part) != reason:
                self._said[part] = reason
                self._say(f"{prefix}: {part}: {reason}")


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
        self._check_outlook(cluster, running)
        return False

    def _check_outlook(self, cluster: Description, running: int) -> None:
        coming = running + sum(it["pending"] for it in cluster["groups"].values())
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
