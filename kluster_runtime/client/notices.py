"""Tells the user why a cluster waits, and what went wrong in it."""

import logging
import time
from collections.abc import Callable

from .api import Description

log = logging.getLogger("kluster")

# Every job waits for a moment, and that is not news.
_QUIET_SECONDS = 2


class Notices:
    def __init__(
        self, say: Callable[[str], None] = log.warning, *, from_start: bool = True
    ) -> None:
        """Without `from_start`, what happened before the first look is left unsaid."""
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

        reasons = {f"group {name}": group["reason"] for name, group in cluster["groups"].items()}
        for part, reason in {"scheduler": cluster["reason"], **reasons}.items():
            if not reason.startswith(("waiting: ", "at the site's limit")):
                self._waiting_since.pop(part, None)
                continue
            waited = time.monotonic() - self._waiting_since.setdefault(part, time.monotonic())
            if waited >= _QUIET_SECONDS and self._said.get(part) != reason:
                self._said[part] = reason
                self._say(f"{prefix}: {part}: {reason}")
