"""How much memory a task gets after it has run out, and what that says about its siblings.

A task's need is the part of a worker's `memory` resource that it holds. A task that holds more
than half of it runs alone. So one number says "alone on a worker" and "in a larger group", and
scaling treats it as any other resource. This module knows nothing of Dask.
"""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .needs import fits

Resources = Mapping[str, float]
Groups = Mapping[str, Mapping[str, Any]]

# A task that takes this much of its need leaves enough for the worker itself.
_USABLE = 0.7
# Dask pauses a worker at this share of its memory.
_PAUSES = 0.8
# A task that has failed more often is taken for the cause, whatever else its workers were doing.
_MOST_DOUBTS = 3
_LATEST = 16
_HUNGRY = math.inf


class Step(NamedTuple):
    memory: float
    group: str | None = None
    """The larger group that has this memory. None where the task is only to run alone."""


def choices(groups: Groups, asked: Resources) -> dict[str, float]:
    """The memory of each group that may be started for a task. It takes no GPU that it lacks."""
    return {
        name: it["offers"]["memory"]
        for name, it in groups.items()
        if fits(asked, it["offers"]) and it.get("may_grow", True)
        if "GPU" in asked or "GPU" not in it["offers"]
    }


def next_step(sizes: Resources, had: float, *, was_alone: bool, failures: int) -> Step | None:
    """What to try after a worker with `had` has run out under a task. None if nothing is left.

    `sizes` are the task's `choices`. Its `failures` include this one.
    """
    was_alone |= failures > _MOST_DOUBTS
    larger = {name: it for name, it in sizes.items() if it > had}
    if was_alone and larger:
        name = min(larger, key=larger.__getitem__)
        return Step(min(larger[name], 2 * had), name)
    if was_alone and failures > 1:
        return None
    return Step(min(had, max(sizes.values(), default=had)))


def step_for_shuffle(sizes: Resources, had: float, failures: int) -> Step | None:
    """The same for a whole shuffle. Any one of its failures may be another task's doing."""
    step = next_step(sizes, had, was_alone=failures > 1, failures=failures)
    return step or (Step(had) if failures <= _MOST_DOUBTS else None)


def for_inputs(sizes: Resources, inputs: float) -> float:
    """The need of a task whose inputs alone would fill one of these groups' workers. Else zero."""
    smallest, largest = min(sizes.values(), default=0), max(sizes.values(), default=0)
    return (
        min(inputs / _USABLE, largest) if _PAUSES * smallest < inputs and smallest < largest else 0
    )


@dataclass
class Kind:
    """What is known of sibling tasks: those with one name, and inputs of about one size.

    Once two have needed more memory, the others get it at once. But where most of them do without,
    as in skewed data, only the few are moved.
    """

    needed: dict[object, float] = field(default_factory=dict)
    """By key: the need of each task that ran out, or that was seen to take much once it had."""
    usual: float = 0
    """The memory for one thread of the workers on which they ran out."""
    latest: deque[float] = field(default_factory=lambda: deque(maxlen=_LATEST))
    """For each of the latest tasks, a memory that was enough. `_HUNGRY` if `usual` was not."""
    memory: float = 0
    """The need that siblings get."""

    def note_failure(self, key: object, step: Step, usual: float) -> None:
        """A task was running as memory ran out. Only one that moves is known to be the cause."""
        self.usual = min(self.usual or math.inf, usual)
        if step.group:
            self._note_need(key, step.memory)

    def _note_need(self, key: object, memory: float) -> None:
        if key not in self.needed:
            self.latest.append(_HUNGRY)
        self.needed[key] = memory
        self._judge()

    def note_success(self, within: float) -> None:
        """A task with no need of its own has finished on a thread that had this memory."""
        self.latest.append(within)
        if self.needed:
            self._judge()

    def note_measure(self, key: object, took: float, had: float, *, was_suspect: bool) -> bool:
        """A task with a need has finished, and `took` so much. False if it can do without."""
        enough = min(took / _USABLE, had)
        if key in self.needed or (was_suspect and enough > self.usual):
            self._note_need(key, max(enough, self.needed.get(key, 0)))
            return True
        # The measure misses memory that the process had kept, so a sibling needs a clear margin.
        is_small = was_suspect or took < self.usual / 2
        self.note_success(self.usual if is_small else _HUNGRY)
        return not is_small

    def _judge(self) -> None:
        hungry = self.latest.count(_HUNGRY)
        modest = sum(it <= self.usual for it in self.latest)
        # Between the two bounds it stays as it is, since a change places every sibling again.
        is_hungry = 3 * hungry > modest if self.memory else hungry >= max(modest, 2)
        highest = sorted(self.needed.values())[-2:]
        self.memory = highest[0] if is_hungry and len(highest) == 2 else 0


def size_class(input_bytes: int) -> int:
    """Inputs are alike within a factor of four, and all under 4 MiB are."""
    return (input_bytes >> 20).bit_length() // 2 if input_bytes >> 22 else 0
