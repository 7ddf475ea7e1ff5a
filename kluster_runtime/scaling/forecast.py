"""When each stage of the graph will become ready, on the workers that there are or will be."""

import math
from collections import defaultdict
from typing import NamedTuple

from .model import Stage
from .work import Needs, Pool, key, seconds_each

# What a task counts as, if none of its kind has finished. `_SHORT` is Dask's own guess.
_LONG = 300
_SHORT = 0.5
NEVER = 1e12
"""When a stage is done that no group can grow for. It is finite, so that it can be subtracted."""


class Timing(NamedTuple):
    """Seconds from now."""

    first_ready: float
    """Of the tasks that are not ready yet, as is `last_ready`."""
    last_ready: float
    first_done: float
    last_done: float


def forecast(stages: tuple[Stage, ...], pools: dict[Needs, Pool], *, hopeful: bool) -> list[Timing]:
    """A timing for each stage. If `hopeful`, tasks of unknown length count as short."""
    timings: list[Timing] = []
    busy_until: dict[str, float] = defaultdict(float)
    for stage in stages:
        first = last = 0.0
        for place, read in stage.inputs.items() if stage.waiting else ():
            if place < len(timings):
                before = timings[place]
                share = min(1, max(0, read - 1) / max(1, _unfinished(stages[place]) - 1))
                done = before.first_done + share * (before.last_done - before.first_done)
                first, last = max(first, done), max(last, before.last_done)
        if stage.held:  # They go on when the tasks that read them have a worker.
            readers = pools.get(key(stage.held_for))
            first = NEVER if not readers else 0 if readers.present else readers.arrives_in
            last = max(last, first)
        if not (pool := pools.get(key(stage.needs))):
            timings.append(Timing(first, last, NEVER, NEVER))
            continue

        start = max(0 if stage.ready else first, 0 if pool.present else pool.arrives_in)
        one, each = _durations(stage, hopeful)
        tasks, so_far = _unfinished(stage), stage.spent / max(1, stage.running)
        first_done = start + max(0, one - so_far)
        name = pool.group.view.name
        work = max(0, tasks * each - stage.spent)
        busy_until[name] = _done_at(pool, work, max(start, busy_until[name]))
        rounds = math.ceil(tasks / (pool.asked or pool.most))
        ends = busy_until[name], start + rounds * each - so_far, last + each - so_far
        timings.append(Timing(first, last, first_done, max(first_done, *ends)))
    return timings


def _unfinished(stage: Stage) -> int:
    return stage.ready + stage.waiting + stage.held


def _durations(stage: Stage, hopeful: bool) -> tuple[float, float]:
    """The seconds for the stage's next task, and for each when all of them are awaited."""
    if (known := seconds_each(stage)) is not None:
        return known, known
    guess = max(_SHORT, 2 * stage.spent / max(1, stage.running))
    if hopeful:
        return guess, guess
    if stage.ready:
        return max(_LONG, guess), max(_LONG, guess)
    # A barrier or a reduction's last step is first measured when it is too late to ask ahead.
    gathers = _unfinished(stage) == 1 or any(read > 1 for read in stage.inputs.values())
    return guess, guess if gathers else _LONG


def _done_at(pool: Pool, work: float, start: float) -> float:
    if not pool.present:
        return start + work / (pool.asked or pool.most)
    alone = start + work / pool.present
    joined = min(max(start, pool.arrives_in), alone)
    return joined + (alone - joined) * pool.present / pool.asked
