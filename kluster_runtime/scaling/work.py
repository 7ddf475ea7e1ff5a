"""Sizing by work: a group asks for as many workers as will still find work when they arrive."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from .group_plan import GroupPlan
from .idling import is_in_steady_use
from .model import Demand, Snapshot, Stage
from .sizing import may_start, most_jobs, share_demand, slots_for

Needs = frozenset[tuple[str, float]]

# The least work, in seconds, that is worth starting a worker for.
_WORTH_A_START = 3
# A first task's time says little, since it imports modules. So while tasks are of a new kind,
# the workers that run them grow fourfold at most in this many seconds.
_TRIAL = 0.6


@dataclass
class Pool:
    """The workers for tasks with some needs. It counts slots, each of which runs one task."""

    group: GroupPlan
    """The group that grows first."""
    per_job: int
    present: int
    asked: int
    """Those that are present, or on their way."""
    most: int
    arrives_in: float
    """When those on their way arrive, or else those that would be asked for now."""

    def worth_asking_for(self, work: float, now: float, *, starts_in: float = 0) -> float:
        """The slots for so many seconds of work, beyond what the present ones do in one delay."""
        delay = self.group.view.delay or 0
        if not is_in_steady_use(self.group, now):  # Else more work will come after this.
            work -= self.present * max(0, delay - starts_in)
        return max(1, self.present, math.ceil(work / max(min(_WORTH_A_START, delay), 0.1)))


def pools_of(groups: list[GroupPlan], snapshot: Snapshot) -> dict[Needs, Pool]:
    """A pool for each kind of needs among the stages, unless no group can grow for it."""
    pools, fitting, now = {}, slots_for(snapshot), snapshot.now
    views = [group.view for group in groups]
    for needs in {key(it) for stage in snapshot.stages for it in (stage.needs, stage.held_for)}:
        fits = fitting(dict(needs))
        names = {view.name for view in may_start(views, dict(needs), fits) if most_jobs(view)}
        if members := [group for group in groups if group.view.name in names]:
            present = asked = most = 0
            for group in members:
                per_job = fits[group.view.name] * group.view.shape.per_job
                present += per_job * sum(bool(job.workers) for job in group.staying)
                asked += per_job * len(group.staying)
                most += per_job * most_jobs(group.view)
            first = members[0].view
            left = (first.delay or 0) - max(0, now - first.waiting_since)
            starting = asked > present and first.waiting_since > now
            # A job that is overdue is expected to take as long again.
            arrives_in = 0 if starting else abs(left)
            per_job = fits[first.name] * first.shape.per_job
            pools[needs] = Pool(members[0], per_job, present, asked, most, arrives_in)
    return pools


def groups_awaited(snapshot: Snapshot, pools: dict[Needs, Pool]) -> list[GroupPlan]:
    """The groups for which the graph has tasks that are not ready yet."""
    later = {key(stage.needs) for stage in snapshot.stages if stage.waiting or stage.held}
    return [pools[needs].group for needs in later & pools.keys()]


def key(needs: Mapping[str, float]) -> Needs:
    return frozenset(needs.items())


def seconds_each(stage: Stage) -> float | None:
    """How long the stage's tasks take. Ones that are overdue will take as long again."""
    so_far = stage.spent / max(1, stage.running)
    if stage.seconds is None or so_far <= 1.5 * stage.seconds:
        return stage.seconds
    return 2 * so_far


def without_held_tasks(snapshot: Snapshot) -> Snapshot:
    """Tasks that are held back want no worker now."""
    held: Counter[Needs] = Counter()
    for stage in snapshot.stages:
        held[key(stage.needs)] += stage.held
    if not held.total():
        return snapshot
    demand = (replace(it, tasks=it.tasks - held[key(it.needs)]) for it in snapshot.demand)
    return replace(snapshot, demand=tuple(it for it in demand if it.tasks > 0))


def size_groups(groups: list[GroupPlan], snapshot: Snapshot, pools: dict[Needs, Pool]) -> None:
    """Set each group's `for_work`."""
    stages = defaultdict(list)
    for stage in snapshot.stages:
        stages[needs := key(stage.needs)].append(stage)
        if needs in pools:
            pools[needs].group.held_tasks += stage.held
    demand = tuple(
        _worth_a_worker(it, stages[needs], pools[needs], snapshot.now)
        if (needs := key(it.needs)) in pools
        else it
        for it in snapshot.demand
    )
    if demand != snapshot.demand:
        shares = share_demand(replace(snapshot, demand=demand))
        for group in groups:
            group.for_work = min(group.for_tasks, shares[group.view.name].jobs(group.view))


def _worth_a_worker(demand: Demand, stages: list[Stage], pool: Pool, now: float) -> Demand:
    """The demand, cut to the slots that its work can fill. A task of unknown length fills one."""
    if pool.group.view.delay is None:
        return demand
    unknown, work = demand.tasks, 0.0
    for stage in stages:
        if (seconds := seconds_each(stage)) is not None:
            unknown -= stage.ready
            work += max(0, stage.ready * seconds - stage.spent)
    slots = max(unknown, 0) + (pool.worth_asking_for(work, now) if unknown < demand.tasks else 0)
    tried = [it for it in stages if it.new_for is not None]
    if tried and pool.present:
        trials = min(max(it.new_for or 0 for it in tried) // _TRIAL, 20)
        others = max(0, demand.tasks - sum(it.ready for it in tried))
        slots = min(slots, others + pool.present * 4**trials)
    return replace(demand, tasks=int(min(demand.tasks, slots)))
