"""A plan holds for as long as its notes say. Until then, the gateway leaves it alone."""

import math
import random
from dataclasses import replace
from unittest import mock

import pytest

from kluster_runtime.scaling.model import Note
from kluster_runtime.scaling.plan import plan

from . import graph_simulation, simulation
from .graph_simulation import TODAY


class CheckedPlan:
    """Plans, and then plans again at later times, as if nothing else had happened."""

    def __init__(self, seed):
        self.random, self.checks = random.Random(seed), 0

    def __call__(self, snapshot):
        actions = plan(snapshot)
        notes = {it.group: it for it in actions if isinstance(it, Note)}
        groups = tuple(
            replace(it, surplus_since=notes[it.name].surplus_since, use=notes[it.name].use)
            for it in snapshot.groups
        )
        # While jobs wait, the forecast moves steadily, and the plan follows it in steps.
        drifts = snapshot.stages and any(it.waiting_since < math.inf for it in groups)
        if groups == snapshot.groups and not drifts:
            lasts = min(1e6, min(it.holds_until for it in notes.values()) - snapshot.now)
            assert lasts > 0
            for share in (self.random.random() ** 4, 0.9999):
                assert plan(replace(snapshot, now=snapshot.now + share * lasts)) == actions
                self.checks += 1
        return actions


def seeds(quick, slow):
    both = range(quick), pytest.param(range(quick, slow), marks=pytest.mark.slow)
    return pytest.mark.parametrize("seeds", both, ids=str)


@seeds(8, 150)
def test_in_stormy_histories(seeds):
    with mock.patch.object(simulation, "plan", checked := CheckedPlan(1)):
        for world in map(simulation.World, seeds):
            for second in range(400):
                world.step(stormy=second < 200)
    assert checked.checks > 400 * len(seeds)


@seeds(6, 80)
@pytest.mark.timeout(600)
def test_in_programs_behind_a_queue(seeds):
    with mock.patch.object(graph_simulation, "TODAY", TODAY._replace(plan=CheckedPlan(1))) as today:
        for seed in seeds:
            graph_simulation.Run(seed, today).outcome()
    assert today.plan.checks > 50 * len(seeds)
