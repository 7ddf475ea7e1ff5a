"""Seeded histories. The world checks limits and lost work at every step."""

import math

import pytest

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


@pytest.mark.parametrize(
    "seeds",
    [
        range(100),
        *(pytest.param(range(n, n + 250), marks=pytest.mark.slow) for n in range(100, 1100, 250)),
    ],
    ids=str,
)
def test_histories(seeds):
    for seed in seeds:
        try:
            live_through(seed)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
