from hypothesis import given
from hypothesis import strategies as st

from kluster_runtime.scaling.model import (
    Amount,
    Demand,
    GroupView,
    JobView,
    Keep,
    Note,
    Retire,
    Snapshot,
    Submit,
)
from kluster_runtime.scaling.plan import plan
from kluster_runtime.scaling.sizing import most_jobs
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
    assert acts(group(idle("a", NOW - 29))) == []
    assert acts(group(idle("a", NOW - 30))) == [Retire("a")]
    assert acts(group(idle("a"), minimum=1)) == []


def test_results_gather_on_the_last_holder_which_stays():
    holders = idle("a", results=1, result_bytes=900), idle("b", results=1, result_bytes=5)
    assert acts(group(*holders, idle("c"))) == [Retire("c"), Retire("b", ("a.0",))]
    assert planned(group(holders[0], maximum=0)) == [Note("g", "holding results", 0)]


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


def test_limits_cut_a_step_and_say_so():
    assert planned(group(), tasks=9, room=Amount(2, 99 * GiB, 0)) == [
        Submit("g", 2),
        Note("g", "at the site's limit on your cores", None),
    ]
    assert acts(group(pending("a")), tasks=9, queued_jobs=3) == [Submit("g", 2)]
    assert acts(group(view={"submit_after": NOW + 1}), tasks=9) == []


def test_the_reason_is_the_resource_managers():
    (note,) = planned(group(pending("a", waits_for="Priority")), tasks=1)
    assert note.reason == "waiting: Priority"


@st.composite
def groups(draw):
    makers = st.sampled_from([pending, busy, idle])
    jobs = []
    for n, make in enumerate(draw(st.lists(makers, max_size=8))):
        results = 0 if make is pending else draw(st.integers(0, 2))
        must_stay = draw(st.sampled_from(["", "", "actor"]))
        draining = draw(st.sampled_from([False, False, True]))
        jobs.append(make(f"j{n}", results=results, must_stay=must_stay, draining=draining))
    minimum = draw(st.integers(0, 4))
    return group(*jobs, minimum=minimum, maximum=minimum + draw(st.integers(0, 6)))


@given(groups(), st.integers(0, 20), st.integers(0, 5))
def test_no_plan_passes_a_limit_or_strands_work(view, tasks, cores):
    actions = acts(view, tasks=tasks, room=Amount(cores, 99 * GiB, 0))
    jobs = {job.name: job for job in view.jobs}
    going = {action.job: action for action in actions if isinstance(action, Retire)}
    submitted = sum(action.jobs for action in actions if isinstance(action, Submit))
    staying = [job for job in view.jobs if not job.draining and job.name not in going]

    assert submitted <= min(cores, max(0, most_jobs(view) - len(jobs)))
    assert not going or (not submitted and len(staying) >= view.minimum)
    for name, action in going.items():
        job = jobs[name]
        assert not job.must_stay
        if job.results or (job.workers and job.idle_since is None):
            assert action.recipients
            assert set(action.recipients) <= {worker for it in staying for worker in it.workers}
