"""Seeded histories. The world checks limits and lost work at every step."""

import math

import pytest

from .memory_simulation import HungryWorld
from .simulation import World


def within(world, seconds, condition):
    for _ in range(seconds):
        if condition():
            return True
        world.step(stormy=False)
    return False


def at_minimum(pool):
    return len(pool.jobs) == math.ceil(pool.shape.minimum / pool.shape.processes)


def live_through(seed):
    world = World(seed)
    for _ in range(200):
        world.step(stormy=True)
    assert within(world, 3000, lambda: not world.unfinished()), "feasible work did not finish"
    assert all("TPU" in task.needs for task in world.refused)

    gpu = world.pools[-1]
    assert within(world, 200, lambda: at_minimum(gpu)), "kept results hold a GPU"
    assert within(world, 3000, lambda: not world.unfinished())

    world.release()
    assert within(world, 300, lambda: all(map(at_minimum, world.pools))), "it did not shrink"
    if not any(pool.shape.minimum for pool in world.pools):
        assert not within(world, 30, world.jobs), "an idle cluster submitted"


def live_with_hunger(seed):
    world = HungryWorld(seed)
    for _ in range(200):
        world.step(stormy=True)
    assert within(world, 6000, lambda: not world.unfinished()), "a task has no end"
    assert not world.refused
    for task in world.tasks:
        most = max(world.sizes(task).values())
        if task in world.out_of_memory:
            assert task.takes > most or world.updates, "a task that fits has failed"
            assert task.deaths_with_nowhere_to_go <= 2 or world.updates
        else:  # A GPU's worker that ran anyway may have had room.
            assert task.takes <= most or not task.asked, "a task that fits nowhere has a result"

    world.release()
    assert within(world, 300, lambda: all(map(at_minimum, world.pools))), "it did not shrink"
    assert within(
        world, 300, lambda: all(world.shapes[job] is it.shape for it, job in world.jobs())
    )


@pytest.mark.parametrize("live", [live_through, live_with_hunger])
@pytest.mark.parametrize(
    "seeds",
    [
        range(100),
        *(pytest.param(range(n, n + 250), marks=pytest.mark.slow) for n in range(100, 1100, 250)),
    ],
    ids=str,
)
def test_histories(live, seeds):
    for seed in seeds:
        try:
            live(seed)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
