"""Runs seeded programs behind slow queues, under the real plan and the agent's real stages.

`python -m tests.unit.graph_simulation` compares the plan with the last release's and an oracle.
"""

import importlib.util
import math
import random
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

from kluster_runtime.agent.scheduler import stages
from kluster_runtime.agent.scheduler.guard import Outbox
from kluster_runtime.control.model.records import GroupState
from kluster_runtime.control.model.reports import StageReport
from kluster_runtime.scaling import model, plan
from kluster_runtime.spec.cluster import Group

from ..harness import LAST_RELEASE, ROOT
from .programs import Program, Queue

SHAPES = {"cpu": {"cost": 1}, "gpu": {"cost": 1000, "gpus": 1}}
# A job holds its GPU for this long before its worker joins, and after it has left.
STARTING, LEAVING = 1, 1


class Policy(NamedTuple):
    plan: object
    model: object
    group: type


TODAY = Policy(plan.plan, model, Group)


def last_release(folder):
    """The last release's policy, from git. None in a clone that lacks it."""
    command = ["git", "archive", LAST_RELEASE, "kluster_runtime"]
    if (archive := subprocess.run(command, cwd=ROOT, capture_output=True)).returncode:
        return None
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    spec = importlib.util.spec_from_file_location("release", folder / "kluster_runtime/__init__.py")
    sys.modules["release"] = importlib.util.module_from_spec(spec)
    old, its_model, specs = (
        importlib.import_module(f"release.{it}")
        for it in ("scaling.plan", "scaling.model", "spec.cluster")
    )
    return Policy(old.plan, its_model, specs.Group)


class Outcome(NamedTuple):
    seconds: float
    gpu_seconds: float


@dataclass(eq=False)
class Job:
    name: str
    group: str
    submitted_at: float
    joins_at: float
    joined: bool = False
    idle_since: float | None = None
    task: object = None
    results: set = field(default_factory=set)
    order: object = None


class Run:
    """One program under one policy. With no policy, it has every worker as soon as it can."""

    def __init__(self, seed, policy, *, lie=None, **limits):
        self.program, self.queue, self.policy = Program(seed), Queue(seed), policy
        self.lie, self.limits = lie, limits
        self.now = self.gpu_seconds = self.gpu_used = self.longest_idle = 0.0
        self.jobs, self.submitted, self.notes = [], Counter(), {}
        self.ready, self.unfinished, self.tasks = [], 0, {}
        self.states = {name: GroupState(minimum=0, maximum=0) for name in SHAPES}
        self.shapes = {name: (policy or TODAY).group(**keys) for name, keys in SHAPES.items()}
        # All that is known at first is how long the scheduler's job has waited.
        self.first_guess = self.queue.delay("cpu", -self.queue.usual["cpu"])
        self.prefixes, self.tick = {}, max(1, self.queue.usual["cpu"] / 20)
        nothing_held = SimpleNamespace(back_pressure=SimpleNamespace(held={}))
        self.scheduler = SimpleNamespace(
            tasks=self.tasks, workers={}, outbox=Outbox(), placement=nothing_held, add_plugin=id
        )
        self.tracker = stages.StageTracker(self.scheduler)
        for name, count in () if policy else self.program.maximum.items():
            self._submit(name, count)

    def outcome(self):
        with mock.patch.object(stages, "time", SimpleNamespace(monotonic=lambda: self.now)):
            for run in range(self.program.runs):
                self._run_until(self.now + self.program.thought * bool(run))
                self._add(self.program.graph(run))
                self._run_until(None)
        assert not self.tracker.guard.has_failed and not self.tracker.report()
        seconds = self.now
        for job in list(self.jobs):  # The cluster is closed.
            self._end(job)
        return Outcome(seconds, self.gpu_seconds if self.policy else self.gpu_used)

    def _run_until(self, end):
        while self.now < end if end is not None else self.unfinished:
            assert self.now < 1e7, "the program does not finish"
            self._assign()
            acted = self.policy and self._plan()
            events = [job.joins_at for job in self.jobs if not job.joined]
            events += [job.task.began + job.task.seconds for job in self.jobs if job.task]
            # The gateway plans once a second. Where all is slow, fewer plans change little.
            tick = 1 if acted else self.tick
            idlers = [job.idle_since for job in self.jobs if job.idle_since is not None]
            events += [at for it in idlers for at in (it + 5.01, it + 30.01) if at > self.now]
            self.now = min(self.now + tick, end or math.inf, *events)
            self._advance()

    def _add(self, tasks):
        self.unfinished += len(tasks)
        for task in tasks:
            blank = SimpleNamespace(name=task.name, duration_average=-1, states=Counter())
            self.tasks[task.key], task.prefix = task, self.prefixes.setdefault(task.name, blank)
        for task in reversed(tasks):  # Dask begins with the outputs.
            self._move(task, "waiting")
        for task in tasks:
            if not task.dependencies:
                self._make_ready(task)

    def _move(self, task, state, **more):
        task.prefix.states.update({task.state: -1, state: 1})
        before, task.state = task.state, state
        self.tracker.transition(task.key, before, state, **more)

    def _make_ready(self, task):
        self._move(task, "queued")
        self.ready.append(task)

    def _assign(self):
        """As in Dask, the tasks that were last to become ready go first."""
        for job in sorted(self.jobs, key=lambda it: it.group):
            if job.joined and not (job.task or job.order):
                fitting = [it for it in self.ready if job.group == "gpu" or not _is_marked(it)]
                if task := max(fitting[::-1], key=_is_marked, default=None):
                    self.ready.remove(task)
                    self._move(task, "processing")
                    job.task, job.idle_since, task.began = task, None, self.now

    def _advance(self):
        for job in list(self.jobs):
            if not job.joined and self.now >= job.joins_at:
                job.joined, job.idle_since = True, self.now
                self.states[job.group].note_delay(job.submitted_at, self.now - job.submitted_at)
            if job.task and self.now >= job.task.began + job.task.seconds:
                self._finish(job, job.task)
            if job.group == "gpu" and job.idle_since is not None and not job.results:
                self.longest_idle = max(self.longest_idle, self.now - job.idle_since)
            if job.order:
                self._drain(job)

    def _finish(self, job, task):
        job.task, job.idle_since = None, self.now
        self.unfinished -= 1
        self.gpu_used += task.seconds * _is_marked(task)
        average = task.prefix.duration_average
        task.prefix.duration_average = task.seconds if average < 0 else (average + task.seconds) / 2
        span = {"action": "compute", "start": task.began, "stop": self.now}
        self._move(task, "memory", startstops=[span])
        job.results.add(task)
        done = {it for it in (task, *task.dependencies) if _are_done(it.dependents)}
        for holder in self.jobs:
            holder.results -= done
        for dependent in task.dependents:
            if _are_done(dependent.dependencies):
                self._make_ready(dependent)

    def _drain(self, job):
        for other in self.jobs:
            if f"{other.name}.0" in job.order.recipients and not other.order:
                other.results |= job.results
                job.results = set()
        if not (job.task or job.results):
            self._end(job)

    def _end(self, job):
        self.jobs.remove(job)
        if job.group == "gpu" and self.now > job.joins_at - STARTING:
            self.gpu_seconds += self.now + LEAVING - (job.joins_at - STARTING)

    def _submit(self, group, count):
        joins_at = self.now + self.queue.delay(group, self.now)
        for _ in range(count):
            self.submitted[group] += 1
            self.jobs.append(Job(f"{group}.{self.submitted[group]}", group, self.now, joins_at))

    def _plan(self):
        """Returns whether the plan changed anything."""
        acted, jobs = False, {job.name: job for job in self.jobs}
        snapshot = self._snapshot()
        for action in self.policy.plan(self.lie(snapshot) if self.lie else snapshot):
            match type(action).__name__:
                case "Submit":
                    self._submit(action.group, action.jobs)
                case "Retire":
                    jobs[action.job].order = action
                case "Keep":
                    jobs[action.job].order = None
                case "Note":
                    self.notes[action.group] = action
                    continue
            acted = True
        for name, most in self.program.maximum.items():
            assert sum(job.group == name for job in self.jobs) <= most
        assert self._room().cores >= 0
        assert sum(not job.joined for job in self.jobs) <= self.limits.get("queued_jobs", 100)
        return acted

    def _room(self):
        cores = self.limits.get("cores", math.inf) - len(self.jobs)
        return self.policy.model.Amount(cores, math.inf, math.inf)

    def _snapshot(self):
        running = [job.task for job in self.jobs if job.task]
        counts = Counter(map(_is_marked, self.ready + running))
        executing = {task: self.now - task.began for task in running}
        self.scheduler.workers = {"all": SimpleNamespace(executing=executing)}
        reported = self.tracker.report() if self.policy is TODAY else ()
        return self._make(
            "Snapshot",
            now=self.now,
            groups=tuple(map(self._group_view, SHAPES)),
            demand=tuple(
                self._make("Demand", tasks=count, needs={"GPU": 1} if marked else {})
                for marked, count in counts.items()
            ),
            stages=tuple(model.Stage(**vars(StageReport(**it))) for it in reported),
            room=self._room(),
            queued_jobs=self.limits.get("queued_jobs", 100),
        )

    def _group_view(self, name):
        jobs, note = [it for it in self.jobs if it.group == name], self.notes.get(name)
        views = (
            self._make(
                "JobView",
                name=job.name,
                workers=(f"{job.name}.0",) * job.joined,
                queued=not job.joined,
                idle_since=job.idle_since,
                results=len(job.results),
                result_bytes=len(job.results) * 2**20,
                needed=bool(job.task and _is_marked(job.task)),
                draining=bool(job.order),
                recipients=job.order.recipients if job.order else (),
            )
            for job in jobs
        )
        measured = self.states[name].queue_delay
        return self._make(
            "GroupView",
            name=name,
            shape=self.shapes[name],
            minimum=0,
            maximum=self.program.maximum[name],
            jobs=tuple(views),
            surplus_since=note and note.surplus_since,
            use=getattr(note, "use", model.Use()),
            queue_delay=measured,
            delay=measured or self.first_guess,
            waiting_since=min((it.submitted_at for it in jobs if not it.joined), default=math.inf),
        )

    def _make(self, kind, **values):
        """One of the policy's own classes, with the fields that its release has."""
        made = getattr(self.policy.model, kind)
        return made(**{it.name: values[it.name] for it in fields(made) if it.name in values})


def _is_marked(task):
    return bool(task.resource_restrictions)


def _are_done(tasks):
    return all(it.state == "memory" for it in tasks)


def liar(seed):
    """A function that gives a snapshot wild delays, and stages that are made up."""
    pick = random.Random(seed)

    def wild():
        return pick.choice([0, 0.001, 1, 30, 1e4, 1e14])

    def stage():
        counts = {key: int(wild()) for key in ("ready", "waiting", "running")}
        inputs = {pick.randrange(4): wild() for _ in range(pick.randrange(3))}
        needs, held_for = (pick.choice([{}, {"GPU": 1}, {"TPU": 1}]) for _ in range(2))
        times = {key: pick.choice([None, wild()]) for key in ("seconds", "new_for")}
        held = {"held": int(wild()) * (pick.random() < 0.2), "held_for": held_for}
        return model.Stage(needs, inputs=inputs, spent=wild(), **counts, **times, **held)

    def lie(snapshot):
        groups = tuple(replace(it, delay=wild()) for it in snapshot.groups)
        made_up = tuple(stage() for _ in range(pick.randrange(4)))
        return replace(snapshot, groups=groups, stages=made_up)

    return lie


def compare(seeds, old):
    """For each seed: the outcomes of today's policy, of `old`, and of the oracle."""
    return {seed: [Run(seed, policy).outcome() for policy in (TODAY, old, None)] for seed in seeds}


def is_worse_on_both(new, old):
    return new.seconds > 1.1 * old.seconds and new.gpu_seconds > 1.1 * old.gpu_seconds


def main(count):
    with tempfile.TemporaryDirectory() as folder:
        outcomes = compare(range(count), last_release(Path(folder)))
    bands = defaultdict(list)
    for seed, three in outcomes.items():
        usual = Queue(seed).usual["cpu"]
        bands["all"].append(three)
        bands["under 20 s" if usual < 20 else "to 3 min" if usual < 180 else "longer"].append(three)
    print("| Usual delay | Histories | Policy | Makespan | GPU-seconds |\n|---|---|---|---|---|")
    for band, rows in bands.items():
        for place, name in enumerate(("today", "last release")):
            ratios = ([row[place][n] / row[2][n] for row in rows] for n in range(2))
            cells = (
                f"{statistics.median(it):.2f} ({statistics.quantiles(it, n=10)[-1]:.2f})"
                for it in ratios
            )
            print("|", " | ".join((band, str(len(rows)), name, *cells)), "|")
    worse = [seed for seed, (new, old, _) in outcomes.items() if is_worse_on_both(new, old)]
    print("More than 10% worse than the last release on both:", worse or "none")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
