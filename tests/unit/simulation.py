"""A batch system, a scheduler and a user, one second at a time, around the real plan."""

import math
import random
from dataclasses import dataclass, field

from kluster_runtime.scaling.model import (
    Amount,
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

GiB = 2**30
NEEDS = [{}, {}, {"GPU": 1}, {"memory": 20 * GiB}, {"group:cpu": 1}, {"TPU": 1}]


@dataclass(eq=False)
class Task:
    needs: dict
    seconds: int
    done_at: float = 0


@dataclass(eq=False)
class Job:
    name: str
    place: int
    starts_at: float
    submitted_at: float
    joined: bool = False
    ends_at: float = math.inf
    idle_since: float | None = None
    running: list = field(default_factory=list)
    results: list = field(default_factory=list)
    order: Retire | None = None
    stalled_for: int = 0
    gone_at: float = math.inf
    warned: bool = False


@dataclass(eq=False)
class Pool:
    name: str
    shape: Group
    jobs: list = field(default_factory=list)
    submit_after: float = 0
    failures: int = 0
    paused_until: float = 0
    surplus_since: float | None = None
    queue_delay: float = 0

    def slots(self, needs):
        offers = self.shape.offers(self.name)
        each = min([self.shape.threads, *(offers.get(name, 0) // it for name, it in needs.items())])
        return each * self.shape.processes


class World:
    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        self.now, self.submitted = 0.0, 0
        self.waiting, self.refused = [], []
        self.pools = [
            self._pool("cpu", 1, threads=pick.choice([1, 2])),
            self._pool("big", 9, memory=32 * GiB),
            self._pool("gpu", 1000, gpus=1),
        ]
        # At the least, enough for the minimums, a holder of results, and one job more.
        least = 4 + sum(
            math.ceil(it.shape.minimum / it.shape.processes) * it.shape.job_cpu for it in self.pools
        )
        cores, gpus = (
            pick.choice([least, least, least + 5, math.inf]),
            pick.choice([2, 4, math.inf]),
        )
        self.limit = Amount(cores, math.inf, gpus)
        self.queued_jobs = pick.choice([3, 100])
        self.delay = pick.choice([1, 4, 15])
        self.hazard = pick.choice([0, 0.002, 0.01])

    def _pool(self, name, cost, **keys):
        pick = self.random
        processes, minimum = pick.choice([1, 1, 2]), pick.choice([0, 0, 0, 1])
        bounds = {"minimum": minimum, "maximum": minimum + pick.choice([2, 3, 6])}
        times = {
            "walltime": pick.choice(["never", "2m", "4m"]),
            "idle_timeout": pick.choice(["0s", "5s"]),
        }
        return Pool(
            name,
            Group(cost=cost, processes=processes, job_cpu=processes, **bounds, **times, **keys),
        )

    def jobs(self):
        return [(pool, job) for pool in self.pools for job in pool.jobs]

    def unfinished(self):
        return self.waiting + [task for _, job in self.jobs() for task in job.running]

    def step(self, *, stormy):
        self.now += 1
        if stormy:
            self._disturb()
        for pool, job in self.jobs():
            self._advance(pool, job, stormy)
        snapshot = self._snapshot()
        self._schedule()
        # A lost report means no plan. Any other is a moment old: tasks have been placed since.
        if not (stormy and self.random.random() < 0.1):
            for action in plan(snapshot):
                self._act(action, snapshot, stormy)
        self._check_limits()

    def _disturb(self):
        pick = self.random
        if pick.random() < 0.04:
            needs, seconds = pick.choice(NEEDS), pick.choice([1, 3, 9])
            self.waiting += [Task(needs, seconds) for _ in range(pick.choice([1, 3, 20]))]
        if pick.random() < 0.02:
            self.release()
        if pick.random() < 0.005:
            pick.choice(self.pools).paused_until = self.now + 20
        for pool, job in self.jobs():
            if job.joined and pick.random() < self.hazard:
                self._lose(pool, job)

    def release(self):
        for _, job in self.jobs():
            job.results.clear()

    def _lose(self, pool, job):
        """As in Dask, what was running or held there is computed again."""
        self.waiting += job.running + job.results
        pool.jobs.remove(job)

    def _advance(self, pool, job, stormy):
        now = self.now
        if now >= job.gone_at:
            pool.jobs.remove(job)
        elif job.gone_at < math.inf:
            return
        elif job.order:
            self._finish_tasks(job)
            self._drain(pool, job)
            # Results that only wait for a recipient must get one, or get their worker back.
            waits = not (stormy or job.running or job.order.deadline or now < pool.paused_until)
            job.stalled_for = job.stalled_for + 1 if waits else 0
            assert job.stalled_for < 100, "a drain neither ends nor is undone"
        elif job.joined:
            assert now < job.ends_at, "a job reached its walltime undrained"
            self._finish_tasks(job)
        elif now >= job.starts_at and stormy and self.random.random() < 10 * self.hazard:
            pool.jobs.remove(job)
            pool.failures += 1
            pool.submit_after = now + min(2**pool.failures, 16)
        elif now >= job.starts_at:
            job.joined, job.ends_at, job.idle_since = True, now + pool.shape.walltime, now
            pool.failures, pool.queue_delay = 0, now - job.submitted_at

    def _finish_tasks(self, job):
        for task in [task for task in job.running if task.done_at <= self.now]:
            job.running.remove(task)
            job.results.append(task)
            job.idle_since = None if job.running else self.now

    def _drain(self, pool, job):
        """Does only what the order says: nothing here looks for a better recipient."""
        named = {worker.rpartition(".")[0] for worker in job.order.recipients}
        takers = [it for _, it in self.jobs() if it.name in named and not it.order]
        if takers:
            takers[0].results += job.results
            job.results = []
        if not (job.running or job.results):
            job.joined, job.gone_at = False, self.now + 2
        elif self.now >= (job.order.deadline or math.inf):
            assert job.warned or not job.results, "a result was lost without a warning"
            self._lose(pool, job)

    def _schedule(self):
        for pool, job in self.jobs():
            for task in list(self.waiting) if job.joined and not job.order else ():
                if len(job.running) < pool.slots(task.needs):
                    self.waiting.remove(task)
                    job.running.append(task)
                    task.done_at, job.idle_since = self.now + task.seconds, None

    def _snapshot(self):
        tasks = self.unfinished()
        counts = ((sum(task.needs == needs for task in tasks), needs) for needs in NEEDS[1:])
        groups = tuple(
            GroupView(
                pool.name,
                pool.shape,
                pool.shape.minimum,
                pool.shape.maximum,
                tuple(self._view(pool, job) for job in pool.jobs),
                submit_after=pool.submit_after,
                largest_batch=1 if pool.failures else None,
                failing=pool.failures > 0,
                paused="paused" * (self.now < pool.paused_until),
                surplus_since=pool.surplus_since,
                queue_delay=pool.queue_delay,
                task_seconds=9,
            )
            for pool in self.pools
        )
        demand = tuple(Demand(count, needs) for count, needs in counts if count)
        return Snapshot(self.now, groups, demand, self._room(), self.queued_jobs)

    def _view(self, pool, job):
        leaving = job.gone_at < math.inf
        return JobView(
            job.name,
            tuple(f"{job.name}.{n}" for n in range(pool.shape.processes * job.joined)),
            queued=job.idle_since is None and not job.joined and not leaving,
            idle_since=job.idle_since,
            results=len(job.results),
            result_bytes=len(job.results) * 2**20,
            needed=any(task.needs for task in job.running),
            ends_at=job.ends_at,
            index=job.place,
            draining=bool(job.order) and not leaving,
            recipients=job.order.recipients if job.order else (),
            leaving=leaving,
        )

    def _room(self):
        room = self.limit
        for pool in self.pools:
            room = room - Amount.of_job(pool.shape) * len(pool.jobs)
        return room

    def _act(self, action, snapshot, stormy):
        pools, jobs = {it.name: it for it in self.pools}, {it.name: it for _, it in self.jobs()}
        match action:
            case Submit(name, count):
                self._submit(pools[name], count, stormy)
            case Retire(name):
                self._check_retire(action, snapshot)
                jobs[name].order = action
            case Keep(name):
                jobs[name].order = None
            case Note(name):
                pools[name].surplus_since = action.surplus_since
            case Warn(name):
                jobs[name].warned = True
            case Refuse(needs):
                self.refused += [task for task in self.waiting if task.needs == needs]
                self.waiting = [task for task in self.waiting if task.needs != needs]

    def _submit(self, pool, count, stormy):
        assert self.now >= pool.paused_until
        if pool.shape.gpus:
            marked = any("GPU" in task.needs for task in self.unfinished())
            holding = any(job.results for job in pool.jobs)
            assert marked or holding or pool.shape.minimum, "unmarked work started a GPU"
        lost_reply = stormy and self.random.random() < 0.1
        pool.submit_after = self.now + (8 if lost_reply else 1)
        if lost_reply and self.random.random() < 0.5:
            return
        for place in range(count):
            self.submitted += 1
            starts_at = self.now + self.random.uniform(0.5, 1.5) * self.delay
            pool.jobs.append(Job(f"{pool.name}.{self.submitted}", place, starts_at, self.now))

    def _check_retire(self, action, snapshot):
        """A last holder is told to go only where somewhere cheaper exists, or it must."""
        group, job = next(
            (it, job) for it in snapshot.groups for job in it.jobs if job.name == action.job
        )
        costs = {it.name: it.shape.cost for it in snapshot.groups}
        assert action.deadline or all(
            costs[it.partition(".")[0]] <= group.shape.cost for it in action.recipients
        )
        if job.results and not (
            action.recipients or job.draining or action.deadline or group.paused
        ):
            cheaper = [it for it in snapshot.groups if it.shape.cost < group.shape.cost]
            assert any(not (it.paused or it.failing) for it in cheaper), "a last holder was retired"

    def _check_limits(self):
        assert min(self._room().cores, self._room().gpus) >= 0
        assert sum(self._view(pool, job).queued for pool, job in self.jobs()) <= self.queued_jobs
        for pool in self.pools:
            shape = pool.shape
            most = max(shape.maximum // shape.processes, math.ceil(shape.minimum / shape.processes))
            assert sum(not self._is_being_replaced(pool, job) for job in pool.jobs) <= most

    def _is_being_replaced(self, pool, job):
        return job.ends_at < math.inf and job.ends_at - self.now <= 0.75 * pool.shape.walltime
