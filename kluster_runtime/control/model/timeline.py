"""Each group's workers and memory over a cluster's life, in a bounded number of points."""

from collections.abc import Mapping
from typing import NamedTuple

from pydantic import BaseModel

MOST_POINTS = 100
# Points that are up to this many seconds further apart than their steps are still joined.
_LATE = 10


class Point(NamedTuple):
    asked: int
    """The workers that run or wait to."""
    running: int
    busy: int
    memory_held: int
    memory_used: int


class Series(BaseModel):
    points: dict[int, Point] = {}
    """By the number of the step. A point of merged steps has the largest of their values."""
    running_seconds: float = 0
    busy_seconds: float = 0
    """The time that workers have run, and that they have had a task."""
    finished: tuple[float, float] = (0, 0)
    """The seconds in finished tasks, and `busy_seconds` when those last grew."""


class Timeline(BaseModel):
    """Samples in steps of equal length. When the steps run out, each two become one."""

    step: int = 1
    sampled_at: float = 0
    """In seconds since the cluster's start, like `age` below."""
    groups: dict[str, Series] = {}

    @property
    def longest_gap(self) -> float:
        """Between samples that are further apart, the gateway or the scheduler was away."""
        return 2 * self.step + _LATE

    def extend(self, age: float, points: Mapping[str, Point]) -> None:
        """These points have held since the last sample."""
        since = min(self.sampled_at, age)
        self._move_to(age)
        for name, point in points.items():
            series = self._series(name)
            for number in range(int(since // self.step) + 1, int(age // self.step) + 1):
                _merge(series.points, number, point)
            series.running_seconds += (age - since) * point.running
            series.busy_seconds += (age - since) * point.busy

    def add(self, age: float, points: Mapping[str, Point], in_tasks: Mapping[str, float]) -> None:
        self._move_to(age)
        for name, point in points.items():
            series = self._series(name)
            _merge(series.points, int(age // self.step), point)
            if in_tasks[name] != series.finished[0]:
                series.finished = in_tasks[name], series.busy_seconds

    def _series(self, name: str) -> Series:
        return self.groups.get(name) or self.groups.setdefault(name, Series())

    def _move_to(self, age: float) -> None:
        self.sampled_at = age
        while age >= self.step * MOST_POINTS:
            self._thin_out()

    def _thin_out(self) -> None:
        self.step *= 2
        for series in self.groups.values():
            before, series.points = series.points, {}
            for number, point in before.items():
                _merge(series.points, number // 2, point)


def _merge(points: dict[int, Point], number: int, point: Point) -> None:
    if (before := points.setdefault(number, point)) != point:  # Else the steps share one object.
        points[number] = Point(*map(max, before, point))
