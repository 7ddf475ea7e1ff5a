"""What the plan sees of a cluster, and what it can ask for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from ..reasons import Reason
from ..spec.cluster import Group


class JobSize(Protocol):
    @property
    def job_cpu(self) -> int: ...
    @property
    def job_mem(self) -> int: ...
    @property
    def job_gpus(self) -> int: ...
    @property
    def job_nodes(self) -> int: ...


@dataclass(frozen=True)
class Amount:
    """Cores, memory and GPUs, as the site's limits count them."""

    cores: float = 0
    memory: float = 0
    gpus: float = 0

    @classmethod
    def of_job(cls, shape: JobSize) -> "Amount":
        nodes = shape.job_nodes
        return cls(shape.job_cpu * nodes, shape.job_mem * nodes, shape.job_gpus * nodes)

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.cores + other.cores, self.memory + other.memory, self.gpus + other.gpus)

    def __mul__(self, times: float) -> "Amount":
        return Amount(self.cores * times, self.memory * times, self.gpus * times)

    def __sub__(self, other: "Amount") -> "Amount":
        return self + other * -1

    def holds(self, other: "Amount") -> tuple[float, str]:
        """How many times `other` fits in this, and which resource runs out first."""
        return min(
            (have if have == math.inf else max(0, have // vars(other)[key]), key)
            for key, have in vars(self).items()
            if vars(other)[key]
        )


UNLIMITED = Amount(math.inf, math.inf, math.inf)


@dataclass(frozen=True)
class Demand:
    """Ready and running tasks that require the same resources."""

    tasks: int
    needs: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Stage:
    """Unfinished tasks that are alike: of one name and needs, and equally deep in the graph."""

    needs: Mapping[str, float] = field(default_factory=dict)
    ready: int = 0
    """Those that are ready or running."""
    waiting: int = 0
    """Those that wait for other tasks."""
    inputs: Mapping[int, float] = field(default_factory=dict)
    """For each earlier stage, by its place in the list: how many of its tasks one here reads."""
    seconds: float | None = None
    """How long one takes. None until one has finished."""
    running: int = 0
    spent: float = 0
    """The seconds that the running ones have taken so far, in all."""
    new_for: float | None = None
    """For tasks of a kind that the cluster has only just met: the seconds since the first began."""
    held: int = 0
    """Ready ones that are held back, since tasks that need `held_for` have input enough."""
    held_for: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Use:
    """What the plan remembers of how a group has been used."""

    since: float | None = None
    """When its workers began to work, with no long gap after that."""
    unused_since: float | None = None
    gaps: tuple[float, ...] = ()
    """The latest pauses between its tasks."""
    guessed: int = 0
    """The jobs that were asked for ahead, and that have not yet met the tasks they were for."""


@dataclass(slots=True)
class JobView:
    """One job. It is not frozen, which would triple the cost of making one at every look."""

    name: str
    workers: tuple[str, ...] = ()
    """The job's workers that have joined the scheduler."""
    queued: bool = False
    waits_for: str = ""
    idle_since: float | None = None
    """None while a worker of the job has a task."""
    results: int = 0
    result_bytes: int = 0
    needed: bool = False
    """Whether the job runs a task that needs resources."""
    must_stay: Reason | None = None
    """Why the job cannot be drained, if it cannot."""
    results_stay_in_group: bool = False
    """Whether a worker of another group has failed to load the job's results."""
    ends_at: float = math.inf
    walltime: float | None = None
    """The time that the job was granted. By default, the time that its group asks for."""
    index: int = 0
    """The job's index in its batch."""
    departing: bool = False
    """Whether it is to go as soon as nothing would be lost: it is wanted back, or is of no use."""
    lost_a_node: bool = False
    """Its other nodes work on until it is replaced, since its replacement may need them."""
    outdated: bool = False
    """Whether an update has changed or removed the job's group since its submit."""
    draining: bool = False
    recipients: tuple[str, ...] = ()
    leaving: bool = False
    """Drained or cancelled, and not yet gone."""


@dataclass(frozen=True)
class Blocked:
    """A limit that only this cluster's jobs fill."""

    words: str
    held_by: frozenset[str]
    """The groups of those jobs. The scheduler counts as one."""


@dataclass(frozen=True)
class GroupView:
    name: str
    shape: Group
    minimum: int
    maximum: int
    jobs: tuple[JobView, ...] = ()
    """Oldest first."""
    submit_after: float = 0
    largest_batch: int | None = None
    trouble: Reason | None = None
    failing: bool = False
    paused: Reason | None = None
    surplus_since: float | None = None
    queue_delay: float = 0
    """The measured time from a submit until its workers join."""
    delay: float | None = None
    """The time that its next job is expected to take, which other jobs' times can stand in for."""
    use: Use = Use()
    task_seconds: float = 0
    """How long the group's longer tasks have lately taken."""
    false_starts: int = 0
    """How often in a row its jobs were refused, or failed before Dask ran."""
    failed_at: float = 0
    waiting_since: float = math.inf
    """When the oldest of its queued jobs was submitted."""
    unproven: int = 0
    """Jobs that only their scheduler says are running. They still take a place in the queue."""
    granted: Amount | None = None
    """What its jobs get, where that is more than they ask for."""
    blocked: Blocked | None = None
    """The backend's limit that it waits for."""
    removed: bool = False
    """Whether an update has removed it, so that it only waits for its jobs to go."""

    @property
    def job_size(self) -> Amount:
        return self.granted or Amount.of_job(self.shape)


@dataclass(frozen=True)
class Snapshot:
    now: float
    groups: tuple[GroupView, ...]
    demand: tuple[Demand, ...] = ()
    room: Amount = UNLIMITED
    """What the owner may still add, over all of their clusters."""
    queued_jobs: int = 100
    """How many of the cluster's jobs may wait on each backend."""
    held: Mapping[str, Amount] = field(default_factory=dict)
    """The rest of the owner's limits, by its holder: a group, or "other clusters"."""
    stages: tuple[Stage, ...] = ()
    """The front of the graph, with each stage after its inputs."""
    longest_idle: float = 300
    """The site's cap on `idle_timeout: auto`."""
    scheduler_wait: float | None = None
    """Until the scheduler runs: how long its job has waited in the queue."""
    scheduler_delay: float = 0


@dataclass(frozen=True)
class Submit:
    group: str
    jobs: int


@dataclass(frozen=True)
class Retire:
    """Take a job's workers out of service, with their results going to `recipients`.

    With results and no recipients, they take no more tasks and wait. At `deadline` they go
    whatever is left. A pending job is retired the same way: it may have started since the poll.
    """

    job: str
    recipients: tuple[str, ...] = ()
    deadline: float | None = None


@dataclass(frozen=True)
class Keep:
    """Undo a `Retire` that has not finished."""

    job: str


@dataclass(frozen=True)
class Note:
    """Why a group has its size. `surplus_since` and `use` come back in the next snapshot."""

    group: str
    reason: Reason
    surplus_since: float | None
    use: Use = field(default=Use(), compare=False)
    holds_until: float = field(default=math.inf, compare=False)
    """When to plan again, if nothing happens before."""


@dataclass(frozen=True)
class Warn:
    """Tell the user, once, that this job nears its walltime and cannot be replaced in time."""

    job: str
    text: str


@dataclass(frozen=True)
class Refuse:
    """Fail the tasks that have waited with these requirements."""

    needs: Mapping[str, float]
    text: str


Action = Submit | Retire | Keep | Note | Warn | Refuse
