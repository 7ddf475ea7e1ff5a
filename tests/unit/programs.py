"""Seeded programs and queues for the simulator: graphs with durations, and how long jobs wait."""

import math
import random
from dataclasses import dataclass, field

HOUR = 3600


@dataclass(eq=False)
class Task:
    """It has the attributes that the agent reads from one of Dask's."""

    key: tuple
    name: str
    seconds: float
    resource_restrictions: dict
    dependencies: list
    dependents: list = field(default_factory=list)
    state: str = "released"
    prefix: object = None
    began: float = 0
    who_wants = waiters = annotations = None


def _spread(pick, least, most):
    return math.exp(pick.uniform(math.log(least), math.log(most)))


class Program:
    """One to four runs of a graph of CPU and GPU stages, with time for thought between them."""

    def __init__(self, seed):
        pick = random.Random(f"program {seed}")
        self.seed = seed
        self.maximum = {"cpu": pick.choice([2, 4, 16]), "gpu": pick.choice([1, 2, 4])}
        self.runs = pick.choice([1, 1, 2, 4])
        self.thought = _spread(pick, 2, 600)
        kinds = pick.choice(["cg", "cgc", "cgc", "cgcgc", "ccg", "gc", "g"])
        # The kind, whether a barrier comes first, the number of tasks, and the seconds for all.
        self.stages = [
            (kind, pick.random() < 0.6, int(_spread(pick, 2, 120)), _spread(pick, 10, 1200))
            for kind in kinds
        ]

    def graph(self, run):
        """The tasks, each after its dependencies."""
        pick, tasks, before = random.Random(f"graph {self.seed} {run}"), [], []
        for place, (kind, barrier, count, seconds) in enumerate(self.stages):
            if barrier and before:
                before = [Task((run, place), f"barrier{place}", 0.01, {}, before)]
                tasks += before
            count = len(before) if len(before) > 1 else count
            needs = {"GPU": 1} if kind == "g" else {}
            seconds /= math.ceil(count / self.maximum["gpu" if needs else "cpu"])
            before = [
                Task(
                    (run, place, n),
                    f"step{place}",
                    seconds * pick.lognormvariate(0, 0.25),
                    needs,
                    before[n % len(before) :][:1] if before else [],
                )
                for n in range(count)
            ]
            tasks += before
        for task in tasks:
            for dependency in task.dependencies:
                dependency.dependents.append(task)
        return tasks


class Queue:
    """Delays from 1 s to 1 h. Each group has a usual one, and one job in ten waits far longer.

    A job's delay depends only on when it is submitted, so that every policy meets the same queue.
    No job is passed by a later one of its group.
    """

    def __init__(self, seed):
        pick = random.Random(f"queue {seed}")
        usual = _spread(pick, 2, 1200)
        self.seed, self.usual = seed, {"cpu": usual, "gpu": usual * _spread(pick, 1, 3)}

    def delay(self, group, now):
        turn = 3 * self.usual[group]
        start, later = now + self._unhurried(group, now), (now // turn + 1) * turn
        while later < start:
            start, later = min(start, later + self._unhurried(group, later)), later + turn
        return start - now

    def _unhurried(self, group, now):
        """The queue changes slowly: over a few of its usual delays."""
        turn, part = divmod(now / (3 * self.usual[group]) + 100, 1)
        mixed = (1 - part) * self._factor(group, turn) + part * self._factor(group, turn + 1)
        return min(max(self.usual[group] * mixed, 1), HOUR)

    def _factor(self, group, turn):
        pick = random.Random(f"{self.seed} {group} {turn:.0f}")
        tail = 2 * pick.paretovariate(1.5) if pick.random() < 0.1 else 1
        return pick.lognormvariate(0, 0.3) * tail
