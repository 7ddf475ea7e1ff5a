"""When each cluster is reconciled: when something has happened to it, or a timer of its is due."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterator

from ...backends.slices import in_slices
from ..model.cluster import Cluster

RETRY = 1.0
"""The seconds after which a reconcile that has failed, or has changed something, is repeated."""
_CLUSTERS_A_SECOND = 100
_SHORTEST_REST = 0.25  # An agent rests for this long after a report, unasked.


def pace(clusters: int) -> float:
    """The seconds between two rounds of work on so many clusters, so that its rate is bounded."""
    return clusters / _CLUSTERS_A_SECOND


class ReconcileQueue:
    """Woken clusters take turns with those whose timers are due, so neither holds up the other."""

    def __init__(self, reconcile: Callable[[Cluster], None]) -> None:
        self._reconcile = reconcile
        # Each has the time since when a cluster has waited.
        self._woken: dict[Cluster, float] = {}
        self._due: dict[Cluster, float] = {}
        self._timers: dict[Cluster, tuple[float, asyncio.TimerHandle]] = {}
        self._has_work = asyncio.Event()
        self._last_wait = 0.0

    @property
    def delay(self) -> float:
        """How long the latest cluster waited for its turn, or one that has waited longer."""
        now = time.monotonic()
        oldest = min(next(iter(it.values()), now) for it in (self._woken, self._due))
        return max(self._last_wait, now - oldest)

    def wake(self, cluster: Cluster) -> None:
        self._add(self._woken, cluster)

    def wake_by(self, cluster: Cluster, moment: float) -> None:
        """Reconcile the cluster at this time of day, unless its timer is set to an earlier one."""
        if moment < self._timers.get(cluster, (math.inf,))[0]:
            self._cancel_timer(cluster)
            later = asyncio.get_running_loop().call_later
            self._timers[cluster] = moment, later(moment - time.time(), self._ring, cluster)

    def forget(self, cluster: Cluster) -> None:
        """Drop the cluster's place in the queue, and its timer."""
        self._woken.pop(cluster, None)
        self._due.pop(cluster, None)
        self._cancel_timer(cluster)

    def _cancel_timer(self, cluster: Cluster) -> None:
        if timer := self._timers.pop(cluster, None):
            timer[1].cancel()

    def _ring(self, cluster: Cluster) -> None:
        del self._timers[cluster]
        self._add(self._due, cluster)

    def _add(self, waiting: dict[Cluster, float], cluster: Cluster) -> None:
        waiting.setdefault(cluster, time.monotonic())
        self._has_work.set()

    async def serve(self) -> None:
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            async for cluster in in_slices(self._in_turn()):
                self._visit(cluster)

    def _in_turn(self) -> Iterator[Cluster]:
        while self._woken or self._due:
            for waiting in (self._woken, self._due):
                if waiting:
                    cluster, since = next(iter(waiting.items()))
                    self._last_wait = time.monotonic() - since
                    yield cluster

    def _visit(self, cluster: Cluster) -> None:
        self.forget(cluster)
        if debt := cluster.plan_budget.debt:  # It has had more than its share.
            self.wake_by(cluster, time.time() + debt)
            return
        try:
            with cluster.plan_budget:
                self._reconcile(cluster)
        except Exception:
            cluster.log(logging.ERROR, "could not be reconciled", exc_info=True)
            self.wake_by(cluster, time.time() + RETRY)


class ReportPace:
    """Spaces out the reports of busy schedulers, once there are many. Quiet ones do not count."""

    def __init__(self) -> None:
        self._resting: dict[Cluster, asyncio.TimerHandle] = {}

    def count(self, cluster: Cluster) -> None:
        """Take in that the scheduler has reported, and so rests now for as long as it was told."""
        if earlier := self._resting.get(cluster):
            earlier.cancel()
        rest = 1.25 * max(_SHORTEST_REST, cluster.pace)  # Agents add up to a quarter, at random.
        later = asyncio.get_running_loop().call_later
        self._resting[cluster] = later(rest, self._resting.pop, cluster)

    def assign(self, cluster: Cluster, now: float) -> None:
        """Set the cluster's pace. One that has gone quiet gets none, and so hears of no change."""
        rest = self.seconds
        is_paced = rest and not cluster.has_come(cluster.reported_at + 10 + 4 * rest, now)
        cluster.pace = rest if is_paced else 0

    @property
    def seconds(self) -> float:
        """The rest to ask for. It moves in steps, since each change is an order to send."""
        rest = 2.0 ** round(math.log2(pace(len(self._resting) + 1)))
        return rest if rest > _SHORTEST_REST else 0
