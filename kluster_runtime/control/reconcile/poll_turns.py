"""Which clusters each poll asks about, so that its cost does not grow with the site."""

import time
from itertools import islice
from weakref import WeakKeyDictionary

from ..model.cluster import Cluster
from ..model.records import ENDED

# Their agents tell what becomes of quiet clusters' jobs, so they need few polls.
QUIET_A_SECOND, AWAITING_A_SECOND = 10, 50
_NEWS_LASTS = 20


class PollTurns:
    """A cluster *awaits* a poll if only that can tell what becomes of one of its jobs.

    One that awaits a poll and has had news lately is in every poll. All others take turns.
    """

    def __init__(self) -> None:
        # These two are in the order of their turns.
        self.all: dict[Cluster, None] = {}
        self.awaiting: dict[Cluster, None] = {}
        self._news_at = WeakKeyDictionary[Cluster, float]()
        self._taken_at = time.monotonic()

    def add(self, cluster: Cluster, *, has_news: bool = False) -> None:
        """The cluster awaits a poll. After that one it is quiet, unless it is added again."""
        self.all.setdefault(cluster)
        self.awaiting.setdefault(cluster)
        if has_news:
            self._news_at[cluster] = time.monotonic()

    def take(self) -> list[Cluster]:
        now = time.monotonic()
        seconds, self._taken_at = max(1, round(now - self._taken_at)), now
        lately = min(now - _NEWS_LASTS, now - seconds - 1)
        taken = {it for it in self.awaiting if self._news_at.get(it, lately) > lately}
        taken.update(islice(self.awaiting, seconds * AWAITING_A_SECOND))
        taken.update(islice(self.all, seconds * QUIET_A_SECOND))
        for cluster in taken:
            self.awaiting.pop(cluster, None)
            del self.all[cluster]
            if cluster.record.status not in ENDED:
                self.all[cluster] = None
        return [it for it in taken if it in self.all]
