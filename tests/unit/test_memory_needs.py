"""The next step for a task that ran out of memory, the tasks to blame, and what siblings get."""

from unittest.mock import Mock

import pytest

from kluster_runtime.agent.scheduler.memory_needs import (
    Kind,
    Step,
    choices,
    next_step,
    size_class,
    step_for_shuffle,
)
from kluster_runtime.agent.scheduler.suspects import Evidence

GROUPS = {
    "small": {"offers": {"memory": 1, "group:small": 1}},
    "big": {"offers": {"memory": 8}},
    "huge": {"offers": {"memory": 12}},
    "off": {"offers": {"memory": 99}, "may_grow": False},
    "gpu": {"offers": {"memory": 64, "GPU": 1}},
}


@pytest.mark.parametrize(
    ("asked", "had", "was_alone", "failures", "step"),
    [
        ({}, 1, False, 1, Step(1)),
        ({}, 1, False, 4, Step(2, "big")),
        ({}, 1, True, 1, Step(2, "big")),
        ({}, 8, True, 2, Step(12, "huge")),
        ({}, 12, True, 1, Step(12)),
        ({}, 12, True, 2, None),
        ({}, 64, False, 1, Step(12)),  # It had strayed to a GPU's worker.
        ({"group:small": 1}, 1, True, 2, None),
        ({"GPU": 1}, 8, True, 1, Step(16, "gpu")),
    ],
)
def test_the_next_step(asked, had, was_alone, failures, step):
    assert next_step(choices(GROUPS, asked), had, was_alone=was_alone, failures=failures) == step


def test_a_shuffle_moves_at_its_second_failure_or_fails_at_its_fourth():
    assert [step_for_shuffle({"a": 1, "b": 8}, 1, n) for n in (1, 2)] == [Step(1), Step(2, "b")]
    assert [step_for_shuffle({"a": 1}, 1, n) for n in (3, 4)] == [Step(1), None]


def after(*outcomes):
    """A kind whose tasks ran out of memory (False) or did not, on workers with a memory of 1."""
    kind = Kind()
    for key, fitted in enumerate(outcomes):
        kind.note_success(1) if fitted else kind.note_failure(key, Step(2, "big"), 1)
    return kind


def test_siblings_get_more_after_two_have_needed_it_unless_most_do_without():
    assert after(False).memory == 0
    assert after(False, False).memory == after(True, False, True, False).memory == 2
    assert after(*([True] * 19 + [False]) * 10).memory == 0
    assert after(*[True] * 1000, *[False] * 8).memory == 2


def test_siblings_that_turn_out_small_lose_it_again():
    kind = after(False, False)
    assert kind.note_measure("large", 1.5, 8, was_suspect=False) and kind.memory == 2
    for key in range(10, 19):
        assert not kind.note_measure(key, 0.1, 8, was_suspect=False)
    assert kind.memory == 0


def test_a_task_that_only_shared_the_worker_teaches_nothing():
    kind = Kind()
    for key in range(5):
        kind.note_failure(key, Step(1), 0.5)
        assert not kind.note_measure(key, 0.01, 1, was_suspect=True)
    assert (kind.memory, kind.needed) == (0, {})


def test_an_input_five_times_as_large_makes_another_kind():
    assert all(size_class(5 * 2**n) > size_class(2**n) for n in range(20, 40))
    assert size_class(28) == size_class(2**20)


def test_the_suspects_are_those_that_ran_or_whose_inputs_were_arriving():
    tasks = [Mock(key=n, priority=n, actor=False, dependencies=[]) for n in range(6)]
    worker = Mock(processing=tasks, nthreads=1, long_running=[], resources={"memory": 100})
    worker.executing = {tasks[4]: 1}

    def suspects(running, alone=None):
        found = Evidence(worker, alone, []).suspects(running)
        return [it.key for it in found], any(found.values())

    assert suspects(["3"]) == ([3], True)
    assert suspects(["3", "'cancelled'"]) == ([3], False)
    assert suspects(None) == ([0, 1, 4], False)
    assert suspects(None, tasks[5]) == ([5], True)
    tasks[1].dependencies = [Mock(get_nbytes=lambda: 60, who_has=None)]
    assert suspects(["0"]) == suspects(["0"], tasks[0]) == ([0, 1], False)
    tasks[1].dependencies, worker.long_running = [], [tasks[2]]
    assert Evidence(worker, None, []).suspects(["2", "3"]) == {tasks[2]: False, tasks[3]: True}
