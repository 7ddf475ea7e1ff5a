"""What an admin watches, counted since this gateway started."""

import math
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

WAIT_BOUNDS = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600, math.inf)


class Failure(StrEnum):
    SUBMIT = "submit"
    POLL = "poll"
    WORKER = "worker"
    CLUSTER = "cluster"
    CLEANUP = "cleanup"


@dataclass
class Counters:
    store_trouble: str = ""
    """Why the latest write failed, if it did."""
    failures: Counter[Failure] = field(default_factory=Counter)
    waits: Counter[float] = field(default_factory=Counter)
    """Jobs, by the least of `WAIT_BOUNDS` that holds the time from their submit to joining."""
    waited_seconds: float = 0

    def waited(self, seconds: float) -> None:
        self.waits[WAIT_BOUNDS[bisect_left(WAIT_BOUNDS, seconds)]] += 1
        self.waited_seconds += seconds
