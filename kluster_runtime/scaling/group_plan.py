"""One group as the plan works on it: its jobs' walltimes, and its share of the limits."""

import math
from collections import Counter
from typing import NamedTuple

from ..reasons import Reason
from .model import Amount, GroupView, JobView, Snapshot
from .sizing import Share, most_jobs

# Dask starts spilling to disk at this share of a worker's memory.
_USABLE_MEMORY = 0.6


class Outlook(NamedTuple):
    """The jobs that a group needs for `tasks` that become ready in `seconds`."""

    jobs: int = 0
    tasks: int = 0
    seconds: float = 0


class GroupPlan:
    def __init__(
        self, view: GroupView, share: Share, cheaper: list["GroupPlan"], room: Amount, now: float
    ) -> None:
        self.view = view
        self.share = share
        self.cheaper = cheaper
        """The groups that come before it by cost. They may be grown for its results."""
        self.may_add, _ = room.holds(view.job_size)
        self.for_tasks = share.jobs(view)
        """The jobs that would give each of its tasks a worker. It keeps as many."""
        self.for_work = self.for_tasks
        """Of those, the jobs that will still find work when they arrive. It asks for as many."""
        self.for_results = 0
        """The jobs that results need to move to."""
        self.ahead = self.soon = Outlook()
        """What it asks for ahead of the graph, and what it keeps for it."""
        self.held_tasks = 0
        self.use = view.use
        self.idle_timeout = self.patience = view.shape.idle_timeout
        """How long it keeps a worker that it does not need, and how long a waiting job."""
        self.longest_idle = 0.0
        """How long a worker may idle for the sake of the graph."""
        self.taking_in = 0
        """Bytes that are to come from other jobs."""
        self.receiving: set[str] = set()
        self.staying = [job for job in view.jobs if not job.draining and not job.leaving]
        self.draining = [job for job in view.jobs if job.draining]
        self.expiring = {job.name for job in view.jobs if is_expiring(job, view, now)}
        self.surplus_since: float | None = None
        self.held_back: Reason | None = None
        self.deadlock: Reason | None = None
        self.most_queued = math.inf
        """The group's share of the limits, where other groups need theirs."""
        self.short_of = ""
        """The resource that ran out as the shares were made. Empty for places in the queue."""

    @property
    def wanted(self) -> int:
        return max(self.for_tasks, self.for_results)

    @property
    def foreseen(self) -> int:
        return max(self.wanted, self.ahead.jobs, self.soon.jobs)

    @property
    def missing(self) -> int:
        """How many more jobs it needs now."""
        return max(self.for_work, self.for_results) - len(self.lasting)

    def wanted_with(self, job: JobView, now: float) -> int:
        """How many jobs to keep, if this is one of them. A wrong guess holds none for long."""
        is_overdue = job.idle_since is not None and now >= job.idle_since + self.longest_idle
        # One that keeps results may have had to stay, and would only hand them to a new one.
        is_a_keeper = job.results and not self.view.shape.gpus
        return self.wanted if is_overdue and not is_a_keeper else self.foreseen

    @property
    def lasting(self) -> list[JobView]:
        """The jobs that count toward `wanted`."""
        return [job for job in self.staying if job.name not in self.expiring]

    @property
    def queued(self) -> list[JobView]:
        return [job for job in self.staying if job.queued]

    @property
    def room_in_a_worker(self) -> float:
        return _USABLE_MEMORY * self.view.shape.memory

    def jobs_to_hold(self, size: int) -> int:
        """How many jobs it takes to hold `size` more bytes of results."""
        total = sum(job.result_bytes for job in self.lasting) + self.taking_in + size
        return max(1, math.ceil(total / self.room_in_a_worker / self.view.shape.per_job))

    def could_hold(self, holders: list[JobView]) -> bool:
        """Whether these jobs' results fit here, once the group has grown as far as it may."""
        fits = all(job.result_bytes <= self.room_in_a_worker * job.results for job in holders)
        most = min(most_jobs(self.view), len(self.lasting) + self.may_add)
        return fits and self.jobs_to_hold(size_of(holders)) <= most


def size_of(jobs: list[JobView]) -> int:
    return sum(job.result_bytes for job in jobs)


def is_busy(job: JobView) -> bool:
    return bool(job.workers) and job.idle_since is None


def share_limits(groups: list[GroupPlan], snapshot: Snapshot) -> None:
    """Set `most_queued` for each group that cannot have all the jobs that it wants.

    Queued jobs count against the limits. Without a share for each group, the jobs of a group in a
    closed partition would keep every other group from starting.
    """
    wants = {group: count for group in groups if (count := _wants_queued(group)) > 0}
    if len(wants) < 2:
        return
    # A job that has not started can be taken back, so its room is shared out anew.
    room, taken = snapshot.room, Counter[str | None]()  # The places in each backend's queue.
    for view in snapshot.groups:
        room += view.job_size * sum(job.queued for job in view.jobs)
        taken[view.shape.backend] += view.unproven

    # One job each, in turns. A group that waits already goes first, so it keeps its oldest job.
    in_turn = sorted(wants, key=lambda it: (not it.queued, not it.share.restricted))
    given: Counter[GroupPlan] = Counter()
    while in_turn:
        group = in_turn.pop(0)
        job = group.view.job_size
        has_place = taken[group.view.shape.backend] < snapshot.queued_jobs
        if given[group] < wants[group] and has_place and room.holds(job)[0]:
            taken[group.view.shape.backend] += 1
            given[group] += 1
            room -= job
            in_turn.append(group)
    for group, count in wants.items():
        if given[group] < count:
            group.most_queued = given[group]
            fitting, resource = room.holds(group.view.job_size)
            group.short_of = "" if fitting else resource


def _wants_queued(group: GroupPlan) -> int:
    """A group in trouble tries few jobs at a time, so it could not use more."""
    jobs = min(group.wanted, len(group.lasting) + max(0, group.missing))
    count = jobs - sum(not job.queued for job in group.lasting)
    return min(count, len(group.queued) + 1) if group.view.failing else count


# Multiples of it fall evenly between 0 and 1, however many jobs there are.
_GOLDEN = 0.618


def cut_off_at(job: JobView, group: GroupView, now: float) -> float | None:
    if job.departing or not nears_walltime(job, group, now):
        return None
    return job.ends_at - min(max(0.02 * _walltime(job, group), 2), 60)


def drain_at(job: JobView, group: GroupView) -> float:
    """When to drain: in time to finish a task and copy results, and one job after another."""
    walltime = _walltime(job, group)
    copying = min(max(0.1 * walltime, 8), 600, walltime / 4)
    finishing = min(1.2 * group.task_seconds, walltime / 3)
    return job.ends_at - copying - finishing - 0.15 * walltime * (job.index * _GOLDEN % 1)


def is_expiring(job: JobView, group: GroupView, now: float) -> bool:
    """Whether to ask for the job's replacement."""
    return job.departing or job.outdated or job.lost_a_node or nears_walltime(job, group, now)


def nears_walltime(job: JobView, group: GroupView, now: float) -> bool:
    return job.ends_at < math.inf and now >= replace_at(job, group)


def replace_at(job: JobView, group: GroupView) -> float:
    """When its replacement would only just be in time. It first gets a quarter of its life."""
    ahead = drain_at(job, group) - 1.5 * group.queue_delay - 2
    return max(ahead, job.ends_at - 0.75 * _walltime(job, group))


def is_due(job: JobView, group: GroupView, now: float) -> bool:
    """Whether the job goes, replaced or not. An outdated one that is busy waits for that."""
    has_no_use = job.outdated or (job.lost_a_node and not job.results)
    if job.departing or (has_no_use and not is_busy(job)):
        return True
    return nears_walltime(job, group, now) and now >= drain_at(job, group)


def _walltime(job: JobView, group: GroupView) -> float:
    return job.walltime or group.shape.walltime
