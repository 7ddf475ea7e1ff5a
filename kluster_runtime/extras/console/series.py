"""A cluster's charts as data: each group's workers and tasks, in a bounded number of points."""

from collections.abc import Iterable, Mapping, Sequence

from pydantic import BaseModel

from ...control.model.records import FOREVER

SPANS = (900, 2 * 3600, 24 * 3600)
STEPS = 300
"""The steps in each span. At some 25 bytes a point, a group's three spans take under 25 kB."""
_MOST_GAPS = 300
_LARGEST = 2**32 - 1

Values = tuple[int, int, int]
"""Running workers, all workers, and tasks."""
Sample = Mapping[str, Values] | None
"""By group. None while nothing is known of the cluster."""
Point = tuple[int, int, int, int]
"""A time, and the values that hold from then until the next point."""
Shown = Sequence[float | None]
Gap = tuple[float, float]


class Charts(BaseModel):
    series: dict[str, dict[int, list[Point]]] = {}
    """By group and span."""
    gaps: list[Gap] = []
    """The times in which nothing was known. The last ends at `FOREVER` while it lasts."""

    def add(self, now: float, sample: Sample) -> None:
        in_gap = bool(self.gaps) and self.gaps[-1][1] == FOREVER
        if sample is None:
            if not in_gap:
                add_gap(self.gaps, now, FOREVER)
            # The gap hides these, and they keep old values out of the peaks of its last step.
            sample = dict.fromkeys(self.series, (0, 0, 0))
        elif in_gap:
            self.gaps[-1] = self.gaps[-1][0], now
        for name, values in sample.items():
            for span in SPANS:
                points = self.series.setdefault(name, {}).setdefault(span, [])
                add_point(points, span // STEPS, now, values)

    def shown(self, group: str, span: int, until: float, more_gaps: Iterable[Gap]) -> list[Shown]:
        """The span's points. Each gap begins with one that has None for its values."""
        points = self.series.get(group, {}).get(span)
        if not points:
            return []
        start = max(until - span, points[0][0])
        gaps = [it for it in (*self.gaps, *more_gaps) if start < it[1] and it[0] < until]
        held: dict[float, Values] = {it[0]: it[1:] for it in points}
        changes = {start, *held, *(time for gap in gaps for time in gap)} - {FOREVER}
        shown: list[Shown] = []
        values, unknown, hidden_until = points[0][1:], (None, None, None), 0.0
        gaps.sort(reverse=True)
        for time in sorted(changes):
            values = held.get(time, values)
            while gaps and gaps[-1][0] <= time:
                hidden_until = max(hidden_until, gaps.pop()[1])
            point = (time, *(unknown if time < hidden_until else values))
            if time >= start and not (shown and shown[-1][1:] == point[1:]):
                shown.append(point)
        return shown


def add_point(points: list[Point], step: int, now: float, values: Values) -> None:
    """A step has the peaks of what it saw, and steps with no change take no room."""
    start = int(now // step * step)
    peaks = latest = [min(value, _LARGEST) for value in values]
    # The points end with the last step that saw a change, and then what held after it.
    if points and list(points[-1][1:]) == latest:
        return
    if points and points[-1][0] > start:
        points.pop()
    if points:
        then, *held = points[-1]
        peaks = list(map(max, held, latest))
        if then >= start:  # Beyond it only if the clock was put back.
            start = points.pop()[0]
    for time, (running, workers, tasks) in ((start, peaks), (start + step, latest)):
        points.append((time, running, workers, tasks))
    del points[: -(STEPS + 2)]


def add_gap(gaps: list[Gap], start: float, end: float) -> None:
    """With too many gaps, the oldest two become one: forgetting either would invent values."""
    gaps.append((start, end))
    if len(gaps) > _MOST_GAPS:
        gaps[:2] = [(gaps[0][0], gaps[1][1])]
