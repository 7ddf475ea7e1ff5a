"""The simulated world, with tasks that run out of memory, reserved groups and updates.

The steps for a task are the agent's own, and the workers for them are the real plan's.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from kluster_runtime.agent.scheduler.memory_needs import Kind, choices, next_step
from kluster_runtime.agent.scheduler.needs import fits
from kluster_runtime.scaling.model import Demand

from .simulation import GiB, Task, World

MARKS = [{}, {}, {}, {"GPU": 1}, {"group:cpu": 1}]
TAKES = [0.1 * GiB, 0.1 * GiB, 1.2 * GiB, 5 * GiB, 20 * GiB, 40 * GiB]


@dataclass(eq=False)
class HungryTask(Task):
    takes: float = 0
    kind: Kind = None
    asked: dict = None
    memory: float = 0
    failures: int = 0
    deaths_with_nowhere_to_go: int = 0

    def give(self, memory):
        self.memory, self.needs = memory, self.asked | ({"memory": memory} if memory else {})


class HungryWorld(World):
    def __init__(self, seed):
        super().__init__(seed)
        self.tasks, self.out_of_memory = [], []
        self.updates = self.random.random() < 0.5
        self.shapes = {}
        """By job: the shape that it was submitted with."""

    def _pool(self, name, cost, **keys):
        pool, pick = super()._pool(name, cost, **keys), self.random
        more = {"cpu": {}, "gpu": {"memory": 64 * GiB}}.get(name)
        if more is None:
            more = {"reserved": pick.random() < 0.5, "threads": pick.choice([1, 4])}
        pool.shape = pool.shape.changed(processes=1, job_cpu=1, **more)
        return pool

    def sizes(self, task):
        groups = {it.name: {"offers": it.shape.offers(it.name)} for it in self.pools}
        return choices(groups, task.asked)

    def _disturb(self):
        pick = self.random
        if pick.random() < 0.04:
            kind, asked, seconds = Kind(), pick.choice(MARKS), pick.choice([1, 3, 9])
            usual, rare = pick.choice(TAKES), pick.choice(TAKES)
            for _ in range(pick.choice([1, 3, 20])):
                takes = rare if pick.random() < 0.1 else usual
                self.tasks.append(HungryTask(asked, seconds, takes=takes, kind=kind, asked=asked))
                self.waiting.append(self.tasks[-1])
        if pick.random() < 0.02:
            self.release()
        if self.updates and pick.random() < 0.01:
            pool = pick.choice(self.pools[:2])
            pool.shape = pool.shape.changed(memory=pool.shape.memory + GiB)
        for pool, job in self.jobs():
            if job.joined and pick.random() < self.hazard:
                self._lose(pool, job)

    def _submit(self, pool, count, stormy):
        super()._submit(pool, count, stormy)
        for job in pool.jobs:
            self.shapes.setdefault(job, pool.shape)

    def _advance(self, pool, job, stormy):
        if sum(task.takes for task in job.running) > self.shapes[job].memory:
            self._run_out(pool, job)
        elif job.joined:
            shape = self.shapes[job]
            for task in [it for it in job.running if it.done_at <= self.now]:
                if not task.memory:
                    task.kind.note_success(shape.memory / shape.threads)
                elif not task.kind.note_measure(
                    task, task.takes, shape.memory, was_suspect=bool(task.failures)
                ):
                    task.give(0)
                task.failures = task.deaths_with_nowhere_to_go = 0
        if job in pool.jobs:
            super()._advance(pool, job, stormy)

    def _run_out(self, pool, job):
        shape, suspects, job.running = self.shapes[job], job.running, []
        for task in suspects:
            task.failures += 1
            task.deaths_with_nowhere_to_go += max(self.sizes(task).values()) <= shape.memory
            was_alone = len(suspects) == 1
            step = next_step(
                self.sizes(task), shape.memory, was_alone=was_alone, failures=task.failures
            )
            if not step:
                self.out_of_memory.append(task)
                continue
            task.give(max(step.memory, task.memory))
            task.kind.note_failure(task, step, shape.memory / shape.threads)
            self.waiting.append(task)
        if self.random.random() < 0.5:  # The batch system ends the job.
            self._lose(pool, job)
        else:  # The nanny starts another worker.
            self.waiting += job.results
            job.results, job.idle_since = [], self.now

    def _schedule(self):
        for task in self.waiting:
            learned = min(
                task.kind.needed.get(task, task.kind.memory), max(self.sizes(task).values())
            )
            task.give(max(learned, task.memory * bool(task.failures)))
        for pool, job in self.jobs():
            for task in list(self.waiting) if job.joined and not job.order else ():
                if self._may_run(task, pool, job):
                    self.waiting.remove(task)
                    job.running.append(task)
                    task.done_at, job.idle_since = self.now + task.seconds, None

    def _may_run(self, task, pool, job):
        shape, together = self.shapes[job], [task, *job.running]
        used = sum((Counter(it.needs) for it in together), Counter())
        if len(together) > shape.threads or not fits(used, shape.offers(pool.name)):
            return False
        if shape.reserved and fits(task.needs, self.pools[0].shape.offers("cpu")):
            return False
        return not (job.running and any(it.memory > shape.memory / 2 for it in together))

    def _snapshot(self):
        counts = defaultdict(int)
        for task in self.unfinished():
            counts[frozenset(task.needs.items())] += 1
        demand = tuple(Demand(count, dict(needs)) for needs, count in counts.items())
        return replace(super()._snapshot(), demand=demand)

    def _view(self, pool, job):
        return replace(super()._view(pool, job), outdated=self.shapes[job] is not pool.shape)

    def _check_retire(self, action, snapshot):
        """An outdated job's results may go to any group."""
        jobs = {job.name: job for group in snapshot.groups for job in group.jobs}
        if not jobs[action.job].outdated:
            super()._check_retire(action, snapshot)

    def _is_being_replaced(self, pool, job):
        return self.shapes[job] is not pool.shape or super()._is_being_replaced(pool, job)
