"""Each group's workers and demand over time, for the console's charts. It lives in memory."""

from array import array
from collections import deque
from dataclasses import dataclass, field

from ...control.model.cluster import Cluster
from ...control.model.description import workers
from ...control.model.records import Status
from ...control.reconcile.snapshot import snapshot
from ...scaling.sizing import share_demand

SPANS = (900, 2 * 3600, 24 * 3600)
STEPS = 300
"""The steps in each span. With four numbers of four bytes a step, a group takes at most 15 kB."""
MOST_ENDED = 200
_LARGEST = 2**32 - 1
_WIDTH = 4


class Series:
    """Points of time, running workers, all workers and tasks. Each holds until the next.

    A step has the peaks of what it saw, and steps with no change take no room.
    """

    def __init__(self, span: int) -> None:
        self._step = span // STEPS
        self._numbers = array("I")

    def add(self, now: float, *values: int) -> None:
        numbers, start = self._numbers, int(now // self._step * self._step)
        peaks = latest = [min(value, _LARGEST) for value in values]
        # The points end with the last step that saw a change, and then what held after it.
        if numbers and numbers[-_WIDTH] > start:
            del numbers[-_WIDTH:]
        if numbers:
            then, *held = numbers[-_WIDTH:]
            peaks = list(map(max, held, latest))
            if then >= start:  # Beyond it only if the clock was put back.
                start = then
                del numbers[-_WIDTH:]
        numbers.extend([start, *peaks, start + self._step, *latest])
        del numbers[: -_WIDTH * (STEPS + 2)]

    def since(self, start: float) -> list[list[int]]:
        numbers = self._numbers
        points = [numbers[at : at + _WIDTH].tolist() for at in range(0, len(numbers), _WIDTH)]
        before = sum(point[0] <= start for point in points)
        return points[max(0, before - 1) :]


@dataclass
class _Kept:
    cause: object = None
    latest: dict[str, tuple[int, ...]] = field(default_factory=dict)
    series: dict[tuple[str, int], Series] = field(default_factory=dict)


class History:
    def __init__(self) -> None:
        self._kept: dict[str, _Kept] = {}
        self._ended: deque[str] = deque()

    def sample(self, cluster: Cluster, paused_profiles: dict[str, float], now: float) -> None:
        """Add a point for each changed group. An unchanged cluster costs one comparison."""
        kept = self._kept.get(cluster.record.id) or _Kept()
        if (cause := (cluster.version, cluster.linked, cluster.report.demand)) == kept.cause:
            return
        self._kept[cluster.record.id], kept.cause = kept, cause
        tasks = _demand_of(cluster, paused_profiles, now)
        for name in cluster.record.live_groups:
            group = workers(cluster, name)
            # The sum, since the peaks of its parts would count a worker twice as it starts.
            values = group["running"], group["running"] + group["pending"], tasks[name]
            if values != kept.latest.get(name):
                kept.latest[name] = values
                for span in SPANS:
                    kept.series.setdefault((name, span), Series(span)).add(now, *values)

    def note_ends(self, present: set[str]) -> None:
        """Drop the history of ended clusters, which are those not `present`, but for the latest."""
        self._ended += self._kept.keys() - present - set(self._ended)
        while len(self._ended) > MOST_ENDED:
            del self._kept[self._ended.popleft()]

    def tasks(self, cluster_id: str, group: str) -> int:
        """The group's tasks at the latest sample. This runs no plan, so anyone may ask often."""
        return self._kept.get(cluster_id, _Kept()).latest.get(group, (0,))[-1]

    def of(self, cluster_id: str, group: str, span: int, until: float) -> list[list[int]]:
        series = self._kept.get(cluster_id, _Kept()).series.get((group, span))
        return series.since(until - span) if series else []


def _demand_of(cluster: Cluster, paused_profiles: dict[str, float], now: float) -> dict[str, int]:
    """Ready and running tasks, each counted for the group that the plan has in mind for it."""
    if not (cluster.linked and cluster.report.demand and cluster.record.status is Status.RUNNING):
        return dict.fromkeys(cluster.record.live_groups, 0)
    shares = share_demand(snapshot(cluster, now, paused_profiles))
    return {name: share.tasks + share.waiting for name, share in shares.items()}
