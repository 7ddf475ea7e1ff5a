from dataclasses import replace
from itertools import pairwise

import pytest

from kluster_runtime.reasons import Reason
from kluster_runtime.scaling.group_plan import drain_at
from kluster_runtime.scaling.model import (
    Amount,
    Blocked,
    Demand,
    GroupView,
    JobView,
    Keep,
    Note,
    Refuse,
    Retire,
    Snapshot,
    Submit,
    Warn,
)
from kluster_runtime.scaling.plan import plan
from kluster_runtime.spec.cluster import Group

NOW, GiB = 1000.0, 2**30


def group(*jobs, name="g", minimum=0, maximum=10, surplus_since=0.0, view=None, **shape):
    return GroupView(
        name, Group(**shape), minimum, maximum, jobs, surplus_since=surplus_since, **(view or {})
    )


def pending(name, **keys):
    return JobView(name, queued=True, **keys)


def busy(name, **keys):
    return JobView(name, (f"{name}.0",), **keys)


def idle(name, since=0.0, **keys):
    return busy(name, idle_since=since, **keys)


def planned(*groups, tasks=0, needs=None, **keys):
    demand = (Demand(tasks, needs or {}),) if tasks else ()
    return plan(Snapshot(NOW, groups, demand, **keys))


def acts(*groups, **keys):
    return [action for action in planned(*groups, **keys) if not isinstance(action, Note)]


def test_a_group_is_sized_from_the_backlog():
    assert acts(group(), tasks=1000) == [Submit("g", 10)]
    assert acts(group(), tasks=3) == [Submit("g", 3)]
    assert acts(group(threads=4), tasks=5) == [Submit("g", 2)]
    assert acts(group(pending("a"), busy("b")), tasks=3) == [Submit("g", 1)]
    assert acts(group()) == []


def test_pending_jobs_go_first():
    waiting = [pending(f"p{n}") for n in range(30)]
    actions = acts(group(idle("run"), *waiting, maximum=40), tasks=1)
    assert {action.job for action in actions} == {job.name for job in waiting}


def test_a_dip_in_the_backlog_does_not_cost_a_place_in_the_queue():
    assert acts(group(idle("a"), pending("b"), surplus_since=None), tasks=1) == []


def test_whole_jobs_cause_no_submit_and_cancel_loop():
    assert acts(group(processes=4), tasks=5) == [Submit("g", 2)]
    assert acts(group(pending("a"), pending("b"), processes=4), tasks=5) == []
    assert acts(group(pending("a"), pending("b"), processes=4), tasks=500) == []
    assert acts(group(pending("a"), processes=4, minimum=3, maximum=3)) == []


def test_a_worker_goes_only_after_its_idle_timeout():
    assert acts(group(idle("a", NOW - 29), surplus_since=NOW - 29)) == []
    assert acts(group(idle("a", NOW - 30))) == [Retire("a")]
    assert acts(group(idle("a"), minimum=1)) == []


def test_results_gather_on_the_last_holder_which_stays():
    holders = idle("a", results=1, result_bytes=900), idle("b", results=1, result_bytes=5)
    assert acts(group(*holders, idle("c"))) == [Retire("c"), Retire("b", ("a.0",))]
    assert planned(group(holders[0])) == [Note("g", Reason("holding_results"), 0)]


def test_results_that_fit_nowhere_stay():
    assert acts(group(*(idle(name, results=1, result_bytes=GiB) for name in "ab"))) == []


def test_scaling_down_drains_busy_workers_without_waiting():
    assert acts(group(busy("a"), busy("b"), minimum=1, maximum=1), tasks=9) == [
        Retire("b", ("a.0",))
    ]


def test_new_demand_undoes_a_drain_before_it_submits():
    assert acts(group(idle("a", draining=True)), tasks=2) == [Keep("a"), Submit("g", 1)]


def test_tasks_start_the_cheapest_group_that_fits():
    groups = group(name="gpu", gpus=1, cost=9, threads=8), group(name="cpu", maximum=2)
    assert acts(*groups, tasks=50) == [Submit("cpu", 2)]
    assert acts(*groups, tasks=3, needs={"GPU": 1}) == [Submit("gpu", 3)]


def test_limits_cut_a_batch_and_say_so():
    assert planned(group(), tasks=9, room=Amount(2, 99 * GiB, 0)) == [
        Submit("g", 2),
        Note("g", Reason("limit", resource="cores", limit=2, needed=1, held={}), None),
    ]
    assert acts(group(pending("a")), tasks=9, queued_jobs=3) == [Submit("g", 2)]
    assert acts(group(view={"submit_after": NOW + 1}), tasks=9) == []


def test_the_reason_is_the_resource_managers():
    (note,) = planned(group(pending("a", waits_for="Priority")), tasks=1)
    assert note.reason == {"code": "waiting", "why": ["Priority"]}
    assert str(note.reason) == "waiting: Priority"


def costly(*jobs, **keys):
    return group(*jobs, name="gpu", gpus=1, cost=1000, **keys)


def test_a_kept_future_starts_a_cheap_worker_and_not_the_other_way_round():
    holder = idle("a", results=1, result_bytes=9)
    assert acts(costly(holder), group()) == [Retire("a"), Submit("g", 1)]
    waiting = replace(holder, draining=True)
    assert acts(costly(waiting), group(pending("b"))) == []
    assert acts(costly(waiting), group(idle("b"))) == [Retire("a", ("b.0",))]
    assert acts(costly(), group(holder)) == []


def test_a_result_with_nowhere_cheaper_to_go_stays():
    large, unloadable = (
        idle("a", results=1, result_bytes=2 * GiB),
        idle("a", results=1, results_stay_in_group=True),
    )
    assert acts(costly(large, memory="64G"), group()) == []
    assert acts(costly(unloadable), group(idle("b"), minimum=1)) == []
    assert acts(costly(idle("a", must_stay="holding an actor")), group()) == []
    stranded = idle("a", results=1, draining=True)
    assert acts(costly(stranded), group(view={"failing": True})) == [Keep("a")]


def test_a_gpu_that_is_busy_with_unmarked_tasks_counts_as_idle():
    assert acts(costly(busy("a")), group(busy("b"), maximum=1), tasks=50) == [Retire("a", ("b.0",))]
    assert acts(costly(busy("a")), group(maximum=0), tasks=1, needs={"GPU": 1}) == []


@pytest.mark.parametrize(
    ("cheap", "expected"),
    [
        ({}, [Submit("g", 4)]),
        ({"maximum": 3}, [Submit("g", 3), Submit("big", 1)]),
        ({"view": {"paused": "paused"}}, [Submit("big", 4)]),
        ({"view": {"failing": True, "largest_batch": 1}}, [Submit("g", 1), Submit("big", 4)]),
    ],
    ids=["fits", "full", "paused", "failing"],
)
def test_work_spills_over(cheap, expected):
    assert acts(group(name="big", cost=5), group(**cheap), tasks=4, needs={"memory": 1}) == expected


def test_a_fixed_group_is_filled_first_and_never_shrunk_for_another():
    fixed = group(idle("a"), idle("b"), name="fixed", cost=5, minimum=2, maximum=2)
    assert acts(fixed, group(), tasks=3) == [Submit("g", 1)]
    assert acts(fixed, group(idle("c"))) == [Retire("c")]


def test_a_paused_group_is_drained_whatever_its_minimum():
    paused = group(busy("a"), pending("b"), minimum=2, view={"paused": "paused"})
    assert acts(paused, tasks=5) == [Retire("b"), Retire("a")]


def test_what_no_group_can_run_is_refused_naming_what_exists():
    (refusal,) = acts(group(), costly(), tasks=1, needs={"GPU": 2})
    assert refusal.text.endswith(
        "needs GPU=2: g has memory=2GiB; gpu has memory=2GiB, GPU=1. "
        "To get one, call cluster.update(groups={'gpu2': {'gpus': 2}})"
    )
    assert "the group 'gup'" in acts(group(), tasks=1, needs={"group:gup": 1})[0].text


def test_a_worker_is_replaced_ahead_by_the_queue_delay_and_then_drained():
    def ending(seconds, *others, delay=0):
        old = busy("old", ends_at=NOW + seconds)
        return acts(group(old, *others, maximum=1, view={"queue_delay": delay}), tasks=9)

    assert ending(1000) == []
    assert ending(1000, delay=600) == [Submit("g", 1)]
    assert ending(1000, pending("new"), delay=600) == []
    assert ending(1000, busy("new"), delay=600) == [Retire("old", ("new.0",), NOW + 940)]
    assert [type(action) for action in ending(300, pending("new"))] == [Retire, Warn]


def test_a_replacement_never_passes_a_site_limit():
    old = group(busy("old", ends_at=NOW + 1000), maximum=1, view={"queue_delay": 600})
    assert acts(old, tasks=9, room=Amount(0, 0, 0)) == []


def test_the_workers_of_one_batch_do_not_all_leave_at_once():
    view = group()
    times = sorted(drain_at(busy("a", ends_at=NOW, index=place), view) for place in range(8))
    assert min(later - earlier for earlier, later in pairwise(times)) > 30


def test_at_a_site_limit_costly_holders_first_make_room_for_a_cheap_one():
    holders = costly(idle("a", results=1), idle("b", results=1))
    assert acts(holders, group(), room=Amount(0, 0, 0)) == [Retire("b", ("a.0",))]


def test_with_no_room_for_a_replacement_results_go_to_any_worker():
    due = idle("a", results=1, ends_at=NOW + 100)
    actions = acts(group(due), costly(idle("b"), minimum=1), room=Amount(0, 0, 0))
    assert actions == [Retire("a", ("b.0",), NOW + 40)]


def test_a_group_that_holds_all_queued_jobs_gives_its_newest_to_one_that_needs_it():
    stuck = group(*(pending(f"p{n}") for n in range(4)), name="stuck", minimum=9)
    needed = {"tasks": 1, "needs": {"group:g": 1}, "queued_jobs": 4}
    assert acts(stuck, group(), **needed) == [Retire("p3", ())]
    assert acts(replace(stuck, jobs=stuck.jobs[:3]), group(), **needed) == [Submit("g", 1)]


def test_tasks_are_refused_only_just_after_the_last_group_has_failed_to_start():
    def refusals(*groups):
        return [it.text for it in acts(*groups, tasks=1) if isinstance(it, Refuse)]

    broken = group(view={"false_starts": 3, "failed_at": NOW, "trouble": "no module"})
    assert refusals(broken) == ["the group 'g' failed to start 3 times in a row: no module"]
    assert refusals(broken, costly()) == refusals(broken)
    assert refusals(broken, group(name="other")) == []
    for change in ({"false_starts": 2}, {"failed_at": NOW - 60}, {"jobs": (busy("a"),)}):
        assert refusals(replace(broken, **change)) == []


@pytest.mark.parametrize("minimum", [0, 1])
def test_plain_tasks_go_on_to_the_next_group_when_one_has_stalled(minimum):
    def with_a_wait_of(seconds, usual=0):
        view = {"waiting_since": NOW - seconds, "queue_delay": usual}
        stuck = group(pending("a"), name="stuck", minimum=minimum, view=view)
        return acts(stuck, group(cost=9), costly(), tasks=1)

    assert with_a_wait_of(60) == [Submit("g", 1)]
    assert with_a_wait_of(10) == with_a_wait_of(60, usual=50) == []


def test_a_group_that_its_own_cluster_shuts_out_is_made_way_for_or_refused():
    def with_cpu(job, held_by=("scheduler", "g")):
        blocked = None if held_by is None else Blocked("at your limit", frozenset(held_by))
        shut_out = costly(pending("g"), view={"blocked": blocked})
        return acts(group(job, idle_timeout="1h"), shut_out, tasks=1, needs={"GPU": 1})

    long_idle = replace(idle("a"), idle_since=NOW - 10)
    assert with_cpu(long_idle) == [Retire("a")]
    assert with_cpu(long_idle, held_by=None) == []
    (refusal,) = with_cpu(long_idle, held_by=())
    assert "one of its jobs alone is over" in refusal.text and "scheduler" not in refusal.text
    (refusal,) = with_cpu(replace(long_idle, results=1))
    assert "at your limit; the scheduler and the group g hold all" in refusal.text
    assert with_cpu(replace(long_idle, results=1, idle_since=NOW - 1)) == []
    assert with_cpu(busy("a", results=1)) == []


def test_only_the_groups_that_hold_a_limit_make_way():
    groups = (
        group(idle("cpu", NOW - 1), name="cpu", idle_timeout="1h"),
        group(idle("old", NOW - 1), name="old", gpus=1, idle_timeout="1h"),
        group(name="new", gpus=1, minimum=1),
    )
    held = {"cpu": Amount(1, GiB), "old": Amount(1, GiB, 1)}
    assert acts(*groups, room=Amount(99, 99 * GiB, 0), held=held) == [Retire("old")]
