"""Asks for workers before their tasks are ready, and keeps those that the graph soon needs."""

import math
from collections import Counter
from dataclasses import replace

from ..spec.units import Auto
from . import idling
from .forecast import NEVER, Timing, forecast
from .group_plan import GroupPlan, Outlook
from .model import Snapshot, Stage
from .sizing import may_start, most_jobs
from .work import Needs, Pool, key, seconds_each

# A queue is slow once a scheduler's job has waited for this long, or if its delay is known to be
# that long. An empty one takes a second or two, and Dask as much again.
LONG_WAIT = 3
_LONG_DELAY = 7
# Between two uses, a group asks ahead for this many times the jobs that it expects to need.
_MOST_GUESSES = 2


def look_ahead(groups: list[GroupPlan], snapshot: Snapshot, pools: dict[Needs, Pool]) -> None:
    """Set each group's `ahead` and `soon`, and then how long it keeps what it does not need."""
    stages = snapshot.stages
    cautious, hopeful = (forecast(stages, pools, hopeful=it) for it in (False, True))
    graph_lasts = max((it.last_done for it in hopeful if it.last_done < NEVER), default=0)
    for group in groups:
        view, in_the_way = group.view, _is_in_the_way(group, groups, snapshot)
        group.longest_idle = min(idling.longest_worth_it(view.delay or 0), snapshot.longest_idle)
        if view.delay and not in_the_way:
            # A worker that is a little early costs less than one that is late.
            lead = 1.1 * view.delay + 1
            if view.use.guessed or isinstance(view.shape.idle_timeout, Auto):
                horizon = max(group.longest_idle, lead if view.use.guessed else 0)
                group.soon = _outlook(group, snapshot, pools, hopeful, horizon)
            if view.shape.ahead and not view.failing:
                group.ahead = _outlook(group, snapshot, pools, cautious, lead)
                _limit_guesses(group)
        idling.choose_timeouts(group, snapshot.longest_idle, graph_lasts, in_the_way=in_the_way)
    if snapshot.scheduler_wait is not None:
        _ask_beside_scheduler(groups, snapshot.scheduler_wait, snapshot.scheduler_delay)


def _ask_beside_scheduler(groups: list[GroupPlan], waited: float, delay: float) -> None:
    """Behind a slow queue, the first tasks get a worker that has waited beside the scheduler."""
    starting = may_start([it.view for it in groups], {}, {it.view.name: 1 for it in groups})
    plain = [it for it in groups if it.view in starting and most_jobs(it.view)]
    plain = [it for it in plain if not it.view.shape.gpus]
    # A worker that a minimum brings will do as well.
    if plain and plain[0].view.shape.ahead and not any(it.wanted for it in plain):
        first = plain[0]
        is_slow = waited >= LONG_WAIT or max(delay, first.view.delay or 0) >= _LONG_DELAY
        if first.staying or (is_slow and first.view.submit_after < math.inf):
            first.ahead = Outlook(jobs=1)


def _outlook(
    group: GroupPlan,
    snapshot: Snapshot,
    pools: dict[Needs, Pool],
    timings: list[Timing],
    horizon: float,
) -> Outlook:
    """The most jobs that the group needs for tasks that become ready within the horizon."""
    jobs: dict[float, float] = {}  # Stages that start together run side by side.
    tasks: Counter[float] = Counter()
    for stage, timing in zip(snapshot.stages, timings, strict=True):
        pool, starts_in = pools.get(key(stage.needs)), timing.first_ready
        if pool and pool.group is group and stage.waiting + stage.held and starts_in <= horizon:
            due, slots = _due(stage, timing, pool, horizon, snapshot.now)
            jobs[starts_in] = jobs.get(starts_in, 0) + slots / pool.per_job
            tasks[starts_in] += due
    if not jobs:
        return Outlook()
    starts_in = max(jobs, key=jobs.__getitem__)
    count = min(math.ceil(round(jobs[starts_in], 6)), most_jobs(group.view))
    return Outlook(count, tasks[starts_in], starts_in)


def _due(stage: Stage, timing: Timing, pool: Pool, horizon: float, now: float) -> tuple[int, float]:
    """How many of the stage's tasks become ready within the horizon, and the slots for them."""
    first, spread = timing.first_ready, timing.last_ready - timing.first_ready
    tasks = stage.waiting + stage.held
    due = tasks if first + spread <= horizon else max(1, int(tasks * (horizon - first) / spread))
    if (seconds := seconds_each(stage)) is None:
        # Tasks that trickle in will soon have been measured by the workers that are there.
        return due, min(due, pool.present) if pool.present and spread else due
    work = tasks * seconds
    keeping_up = math.ceil(min(due, work / spread)) if spread else due
    return due, min(due, keeping_up, pool.worth_asking_for(work, now, starts_in=first))


def _limit_guesses(group: GroupPlan) -> None:
    if group.share.tasks and group.for_tasks >= group.ahead.jobs:
        group.use = replace(group.use, guessed=0)
    allowed = len(group.lasting) + max(0, _MOST_GUESSES * group.ahead.jobs - group.use.guessed)
    group.ahead = group.ahead._replace(jobs=min(group.ahead.jobs, allowed))


def _is_in_the_way(group: GroupPlan, groups: list[GroupPlan], snapshot: Snapshot) -> bool:
    """Whether another group has tasks now, and is short of something that this one's jobs take."""
    for other in groups:
        view = other.view
        if other is group or not other.for_tasks:
            continue
        if view.blocked:
            return True
        if other.missing > 0:
            fitting, resource = snapshot.room.holds(view.job_size)
            if fitting < other.missing and getattr(group.view.job_size, resource):
                return True
            beside = [it for it in groups if it.view.shape.backend == view.shape.backend]
            if group in beside and sum(len(it.queued) for it in beside) >= snapshot.queued_jobs:
                return True
    return False
