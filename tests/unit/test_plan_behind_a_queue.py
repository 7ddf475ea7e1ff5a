"""The plan's decisions that depend on a group's delay."""

from dataclasses import replace

import pytest

from kluster_runtime.scaling.model import (
    Amount,
    Blocked,
    Demand,
    Note,
    Retire,
    Snapshot,
    Stage,
    Submit,
    Use,
)
from kluster_runtime.scaling.plan import plan

from .test_plan import NOW, GiB, acts, busy, group, idle, pending, planned

GPU = {"GPU": 1}


def cpu(*jobs, delay=20, use=None, **keys):
    view = {"delay": delay, "use": use or Use(), **keys.pop("view", {})}
    return group(*jobs, name="cpu", view=view, **{"surplus_since": None, **keys})


def gpu(*jobs, **keys):
    return replace(cpu(*jobs, gpus=1, cost=1000, **keys), name="gpu")


def note_of(name, *groups, **keys):
    return next(it for it in planned(*groups, **keys) if isinstance(it, Note) and it.group == name)


def barrier_after(tasks, seconds=5, then=15):
    """CPU tasks, one task that reads them all, and GPU tasks that read that one."""
    stages = (
        Stage(ready=tasks, seconds=seconds),
        Stage(waiting=1, inputs={0: 30}),
        Stage(GPU, waiting=then, inputs={1: 1}),
    )
    return {"tasks": tasks, "stages": stages}


WORKING = cpu(busy("a"), busy("b"), maximum=2)


def test_workers_are_asked_for_one_delay_before_their_tasks_are_ready():
    assert acts(WORKING, gpu(), **barrier_after(12)) == []
    assert acts(WORKING, gpu(), **barrier_after(8)) == [Submit("gpu", 10)]
    assert acts(WORKING, gpu(), **barrier_after(8, then=3)) == [Submit("gpu", 3)]
    assert str(note_of("gpu", WORKING, gpu(delay=24), **barrier_after(8)).reason) == (
        "asked ahead: 15 tasks are ready in about 20 s, and the queue takes about 24 s"
    )


@pytest.mark.parametrize("keys", [{"ahead": False}, {"delay": None}, {"view": {"failing": True}}])
def test_nothing_is_asked_ahead_against_the_spec_or_without_an_estimate(keys):
    assert acts(WORKING, gpu(**keys), **barrier_after(2)) == []


def test_tasks_of_unknown_length_count_as_long():
    assert acts(WORKING, gpu(), **barrier_after(2, seconds=None)) == []


def test_a_chain_of_tasks_gets_one_worker():
    chain = [Stage(GPU, waiting=1, inputs={n: 1}, seconds=1) for n in range(10)]
    stages = (Stage(ready=1, seconds=5), *chain)
    assert acts(cpu(busy("a")), gpu(), tasks=1, stages=stages) == [Submit("gpu", 1)]


def test_a_pipeline_gets_the_workers_that_keep_up_with_its_input():
    stages = Stage(ready=200, seconds=1), Stage(GPU, waiting=200, inputs={0: 1}, seconds=1.4)
    assert acts(WORKING, gpu(), tasks=200, stages=stages) == [Submit("gpu", 3)]


def test_a_wrong_guess_costs_a_bounded_amount():
    soon = barrier_after(2, then=1)
    assert acts(WORKING, gpu(idle("g", NOW - 44)), **soon) == []
    assert acts(WORKING, gpu(idle("g", NOW - 46)), **soon)[0] == Retire("g")
    assert note_of("gpu", WORKING, gpu(use=Use(guessed=1)), **soon).use.guessed == 2
    assert acts(WORKING, gpu(use=Use(guessed=2)), **soon) == []


def test_guesses_count_against_limits_and_give_way_to_ready_tasks():
    assert acts(WORKING, gpu(), **barrier_after(8), room=Amount(9, 99 * GiB, 2)) == [
        Submit("gpu", 2)
    ]
    short = cpu(busy("a"), busy("b"), maximum=4, delay=1)
    assert acts(short, gpu(), **barrier_after(8), room=Amount(1, 99 * GiB, 9)) == [Submit("cpu", 1)]
    in_the_way = gpu(idle("g", NOW - 6))
    assert acts(short, in_the_way, **barrier_after(8), room=Amount(0, 0, 0)) == [Retire("g")]


@pytest.mark.parametrize(
    ("tasks", "seconds", "jobs"),
    [(2000, 0.001, 0), (15, 1, 0), (50, 1, 9), (5, 600, 4), (2000, None, 49)],
)
def test_a_group_asks_for_as_many_as_will_still_find_work(tasks, seconds, jobs):
    stages = (Stage(ready=tasks, seconds=seconds),)
    actions = acts(cpu(busy("a"), maximum=50), tasks=tasks, stages=stages)
    assert sum(it.jobs for it in actions) == jobs


def test_new_tasks_get_a_moment_to_show_their_length():
    def jobs(new_for, *workers):
        stages = (Stage(ready=2000, new_for=new_for),)
        return sum(it.jobs for it in acts(cpu(*workers, maximum=50), tasks=2000, stages=stages))

    assert [jobs(it, busy("a")) for it in (0, 0.5, 0.7, 1.3, 1.9)] == [0, 0, 3, 15, 49]
    assert jobs(0) == 50


def test_short_tasks_that_have_stopped_ending_are_not_short():
    stages = (Stage(ready=4, seconds=0.001, running=1, spent=10),)
    assert acts(cpu(busy("a")), tasks=4, stages=stages) == [Submit("cpu", 3)]


@pytest.mark.parametrize("use", [Use(since=NOW - 21), Use(since=NOW - 17, unused_since=NOW - 7)])
def test_work_that_keeps_coming_is_worth_more_workers(use):
    burst = {"tasks": 10, "stages": (Stage(ready=10, seconds=1),)}
    assert note_of("cpu", cpu(busy("a"), maximum=3), **burst).reason["code"] == "enough_workers"
    assert acts(cpu(busy("a"), maximum=3, use=use), **burst) == [Submit("cpu", 2)]


def stays_for(make, *others, job=idle, **keys):
    """The whole seconds for which a job stays without tasks."""

    def leaves(seconds):
        made = job("x", NOW - seconds) if job is idle else job("x")
        mine = replace(make(made), surplus_since=NOW - seconds)
        return Retire("x") in acts(mine, *others, **keys)

    return next(filter(leaves, range(4000)))


@pytest.mark.parametrize(
    ("delay", "gaps", "seconds"),
    [
        (None, (), 30),
        (1, (), 5),
        (20, (), 30),
        (100, (), 100),
        (3600, (), 300),
        (20, (35,), 45),
        (20, (600, 900), 5),
        (20, (600, 900, 10), 30),
    ],
)
def test_the_automatic_idle_timeout_follows_the_delay_and_the_gaps(delay, gaps, seconds):
    assert stays_for(lambda it: gpu(it, delay=delay, use=Use(gaps=gaps))) == seconds


def test_a_site_caps_auto_and_a_time_means_that_time():
    assert stays_for(lambda it: gpu(it, delay=3600), longest_idle=60) == 60
    assert stays_for(lambda it: gpu(it, delay=3600, idle_timeout="7s")) == 7
    assert stays_for(lambda it: gpu(it, delay=1, idle_timeout="10m"), longest_idle=60) == 600


def test_a_waiting_job_keeps_its_place_for_as_long_as_a_worker_would_stay():
    assert stays_for(lambda it: gpu(it, delay=100), job=pending) == 100
    assert stays_for(lambda it: gpu(it, delay=None), job=pending) == 5
    assert stays_for(lambda it: gpu(it, delay=100, idle_timeout="2s"), job=pending) == 2


def test_a_worker_leaves_at_once_if_a_long_graph_has_no_use_for_it_soon():
    cpu_only = {"tasks": 8, "stages": (Stage(ready=8, seconds=5),)}
    assert stays_for(gpu, WORKING, **cpu_only) == 0
    assert stays_for(gpu, WORKING, **barrier_after(30)) == 0
    assert stays_for(gpu, WORKING, **barrier_after(16)) == 45
    kept = note_of("gpu", WORKING, gpu(idle("g", NOW)), **barrier_after(16))
    assert kept.reason["code"] == "kept_for_graph"


def test_a_long_task_elsewhere_takes_no_worker_from_a_group_in_regular_use():
    elsewhere = {"tasks": 1, "stages": (Stage(ready=1, running=1, spent=300),)}
    assert stays_for(lambda it: gpu(it, use=Use(gaps=(8,))), WORKING, **elsewhere) == 12
    assert stays_for(gpu, stages=(Stage({"TPU": 1}, ready=1),)) == 30


def test_a_pause_that_the_graph_has_announced_is_no_gap():
    used = gpu(idle("g", NOW), use=Use(since=0))
    assert note_of("gpu", WORKING, used, **barrier_after(2)).use.unused_since is None
    assert note_of("gpu", WORKING, used).use.unused_since == NOW


def test_a_barrier_that_runs_for_the_first_time_does_not_drop_the_workers_that_wait_for_it():
    stages = Stage(ready=1), Stage(GPU, waiting=15, inputs={0: 1})
    waiting = gpu(idle("g", NOW - 10), idle_timeout="2s", use=Use(guessed=1))
    assert acts(cpu(busy("a")), waiting, tasks=1, stages=stages) == []


def test_held_tasks_keep_no_group_from_making_way():
    stages = Stage(held=150, held_for=GPU, seconds=1), Stage(GPU, ready=20)
    shut_out = gpu(pending("g"), maximum=1, view={"blocked": Blocked("", frozenset({"cpu"}))})
    demand = Demand(150), Demand(20, GPU)
    actions = plan(Snapshot(NOW, (cpu(idle("a", NOW)), shut_out), demand, stages=stages))
    assert actions[0] == Retire("a")
    alone = note_of("cpu", cpu(idle("a", NOW), maximum=1), gpu(), tasks=150, stages=stages)
    assert alone.reason == {"code": "tasks_held_back", "tasks": 150}


@pytest.mark.parametrize(
    ("groups", "wait", "expected"),
    [
        ((cpu(delay=None), gpu(delay=None)), 1, []),
        ((cpu(delay=None), gpu(delay=None)), 3, [Submit("cpu", 1)]),
        ((cpu(), gpu()), 0, [Submit("cpu", 1)]),
        ((cpu(ahead=False), gpu()), 9, []),
        ((gpu(),), 9, []),
        ((cpu(delay=None, ahead=False, minimum=2),), 0, [Submit("cpu", 2)]),
    ],
)
def test_workers_queue_beside_the_scheduler(groups, wait, expected):
    assert acts(*groups, scheduler_wait=wait) == expected
