"""What the store keeps of a cluster. A change that old records do not fit needs a migration."""

import hmac
import json
import time
from enum import StrEnum
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from ...backends.base import State
from ...reasons import Reason
from ...spec.cluster import SCHEDULER, Adopted, ClusterSpec, Group, Versions
from ...spec.units import NEVER
from ...spec.values import Walltime
from .identity import User
from .reports import Endpoint, UseReport
from .timeline import Timeline


class Status(StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    STOPPING = "STOPPING"
    STOPPED = "STOPPED"
    FAILED = "FAILED"


FOREVER = 1e15
"""A time that never comes, and that JSON can hold."""
_MOST_EVENTS = 50
ACTIVE = (Status.PENDING, Status.RUNNING)
ENDED = (Status.STOPPED, Status.FAILED)


class Intent(StrEnum):
    KEEP = "keep"
    DRAIN = "drain"
    END = "end"


class _Stored(BaseModel):
    """A field's alias is its name in the store, which the store's format fixes."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class UnconfirmedSubmit(BaseModel):
    """A submit that gave no id. Until `settles_at`, its job may still turn up."""

    message: str
    settles_at: float
    final: bool = False
    """Whether the resource manager said no, and did not just fail to answer."""
    over_quota: bool = False


class FormerShape(BaseModel):
    """What a job has asked for, once an update has changed its group."""

    job_cpu: int
    job_mem: int
    job_gpus: int
    job_nodes: int = 1
    per_job: int
    walltime: Walltime
    queue: str | None
    directives: list[str]

    @classmethod
    def of(cls, group: Group) -> "FormerShape":
        return cls.model_construct(**{key: getattr(group, key) for key in cls.model_fields})


class Job(_Stored):
    """One batch job or pod. Only `jobs.py` changes it."""

    name: str
    group: str
    tag: str
    index: int
    id: str | None = None
    unconfirmed: UnconfirmedSubmit | None = Field(None, alias="doubt")
    state: State = State.PENDING
    seen_running: bool = False
    """Whether the latest poll saw it run. A scheduler's word sets `state`, but lifts no limit."""
    reason: str = ""
    since: float
    """When the job last changed state, or lost its workers, or those of a node came or went."""
    submitted_at: float
    started_at: float | None = None
    joined_at: float | None = None
    partial: bool = False
    """Whether Dask has started on some of its nodes, and never yet on all."""
    lost_a_node: bool = False
    granted: float | None = None
    """The walltime that the backend says it has. `FOREVER` stands for no limit."""
    size: dict[str, float] = {}
    """The cores, memory and GPUs that the backend says it has, where that is more than asked."""
    intent: Intent = Intent.KEEP
    recipients: tuple[str, ...] = ()
    deadline: float | None = None
    cancel_at: float = 0
    stays_until: float = 0
    stays_because: str = ""
    """Why its last drain failed. It is cleared when one of the job's results is released."""
    warned: bool = False
    external: bool = Field(False, alias="visitor")
    """Whether it came by `kluster join`. No backend knows it, and no limit counts it."""
    early: bool = False
    """Whether it was submitted before its scheduler ran, and so may have to wait for that."""
    departing: bool = False
    signalled: bool = False
    """Whether its workers were told to end, and not by Kluster."""
    former: FormerShape | None = None
    """Set if the job is older than an update of its group, and so is to be replaced."""

    @property
    def waits_for(self) -> str:
        """What the backend last said holds the job up."""
        return self.unconfirmed.message if self.unconfirmed else self.reason

    @property
    def label(self) -> str:
        """What users are told: its log's name, and its id in the queue. A scheduler's is plain."""
        return str(self.id) if self.group == SCHEDULER else f"{self.name} (id {self.id})"

    @property
    def key(self) -> str:
        """Tells the job from every other. Its name is used again if its submit is refused."""
        return f"{self.tag}.{self.index}"


class GroupState(_Stored):
    """What changes about a group while its cluster runs. The scheduler has one too."""

    minimum: int
    maximum: int
    batches: int = Field(0, alias="steps")
    submit_after: float = 0
    largest_batch: int | None = Field(None, alias="largest_step")
    failures: int = 0
    failed_at: float = 0
    trouble: str = ""
    failing: bool = False
    """Whether `trouble` is a fault, and not just a reason to wait."""
    last_crash: str = ""
    """How the latest job ended that failed by itself, and was not taken away."""
    paused_until: float = 0
    queue_delay: float = 0
    timed_batch: float = -1
    """When the latest batch was submitted that `queue_delay` has taken in."""
    waits: int = 0
    wait_seconds: float = 0
    longest_wait: float = 0
    """How many jobs have joined, and the sum and the longest of their times from submit to that."""
    job_seconds: float = 0
    """The time that the group's ended jobs have run."""
    extra_seconds: dict[str, float] = {}
    """Their cores, memory and GPUs times seconds, beyond what the group asks for today."""
    size: dict[str, float] = {}
    """The latest `Job.size`. Jobs that have yet to start are expected to get the same."""
    fit_walltime: bool = False
    """Whether its walltime is a default, which is yet to be cut to what the backend allows."""
    removed: bool = False
    """Whether an update has removed the group. It stays in the spec, for its jobs and its usage."""
    resized: list[str] = []
    """The keys of its size that updates have changed. `use` mixes the sizes before and after."""
    given: list[str] = []
    """The names of the keys that the user gave, once the cluster has ended and `asked` is gone."""
    use: UseReport = UseReport()
    """The time in tasks when this was last stored. A running cluster's report is newer."""

    def note_delay(self, submitted_at: float, delay: float) -> None:
        """Only a batch's first job counts: the others may have waited for it to end."""
        if submitted_at > self.timed_batch:
            self.timed_batch = submitted_at
            self.queue_delay = (self.queue_delay + delay) / 2 if self.queue_delay else delay

    def note_wait(self, seconds: float) -> None:
        self.waits, self.wait_seconds = self.waits + 1, self.wait_seconds + seconds
        self.longest_wait = max(self.longest_wait, seconds)

    def note_start(self) -> None:
        """Dask runs in one of the group's jobs."""
        if self.failing:
            self.trouble, self.failing, self.largest_batch = "", False, None

    def trouble_reason(self) -> Reason | None:
        if self.failing:
            return Reason("failing", message=self.trouble)
        return Reason("waiting", why=[self.trouble]) if self.trouble else None


class Notice(BaseModel):
    """Something that the cluster's user is told."""

    number: int
    time: float
    text: str


class JobEnvironment(BaseModel):
    """What a job starts in. `env` and `setup` may hold the site's secrets, so no API shows it."""

    python: str
    image: str | None = None
    env: dict[str, str] = {}
    setup: list[str] = []


class CreateRequest(BaseModel):
    """Digests of the idempotency key that a cluster was created with, and of what was asked."""

    key: str
    body: str

    @classmethod
    def of(cls, key: str, app: str, body: object) -> "CreateRequest":
        # The body may hold secrets, so it cannot be guessed from its digest without the key.
        def digest(value: object) -> str:
            text = json.dumps(value, sort_keys=True)
            return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()

        return cls(key=digest(app), body=digest(body))


class ClusterRecord(_Stored):
    id: str
    name: str
    user: User
    app: str
    app_is_certain: bool = False
    """False in records of Kluster 0.1, which took most Keycloak and Entra apps for `default`."""
    request: CreateRequest | None = None
    workers_can_wait: bool = False
    """Whether its workers can queue beside its scheduler. Those of Kluster 0.1's agent cannot."""
    spec: ClusterSpec
    asked: dict[str, Any] | None = Field(None, repr=False)
    """The keys that the user gave, which an update starts from. Kluster 0.1's records lack them."""
    environments: dict[str, JobEnvironment] = Field({}, repr=False)
    """By group, as they were when the cluster was created. The store drops them at its end."""
    uid: int
    folder: Path
    status: Status = Status.PENDING
    failed: bool = False
    reason: str = ""
    cause: dict[str, Any] | None = None
    """Why it was stopped, as a `Reason`'s data. `reason` has the words."""
    start_time: float
    stop_time: float | None = None
    leased: bool
    published_timeout: Walltime | None
    """The idle timeout while a dataset is published. None where the spec's own holds."""
    tls_cert: str
    tls_key: str = Field(repr=False)
    token: str = Field(repr=False)
    scheduler: Endpoint | None = None
    versions: Versions | None = None
    adopted: Adopted | None = None
    groups: dict[str, GroupState]
    jobs: dict[str, Job] = {}
    abandoned: dict[str, Job] = Field({}, alias="strays")
    """Jobs that were given up for lost, by key. One that turns up after all is cancelled."""
    events: list[Notice] = []
    timeline: Timeline = Field(default_factory=Timeline, exclude=True, repr=False)
    """It is left out of dumps, so that a sample is no change to store. `record_text` adds it."""
    restored: bool = False
    """Whether the record came from a backup, so that there may be jobs beyond `jobs`."""
    pruned: bool = False
    """Whether the cluster's folder has been removed."""

    def add_notice(self, text: str, now: float) -> bool:
        """False, and nothing is added, if it repeats the last one."""
        events = self.events
        if events and events[-1].text == text:
            return False
        number = events[-1].number + 1 if events else 1
        events[:] = [*events, Notice(number=number, time=now, text=text)][-_MOST_EVENTS:]
        return True

    def groups_with(self, group: str, **fields: object) -> dict[str, GroupState]:
        """A copy of `groups`, with one of them changed."""
        return self.groups | {group: self.groups[group].model_copy(update=fields)}

    def given_keys(self, group: str) -> set[str]:
        """The names of the keys that the user gave for a group, as far as they are known."""
        return {*(self.asked or {}).get("groups", {}).get(group, self.groups[group].given)}

    @property
    def live_groups(self) -> dict[str, Group]:
        """The spec's groups, without those that an update has removed."""
        return {name: it for name, it in self.spec.groups.items() if not self.groups[name].removed}

    def groups_for_agent(self) -> dict[str, dict[str, Any]]:
        """What the scheduler's agent knows of each group, to place tasks by."""
        return {
            name: {
                "offers": it.offers(name),
                "walltime": None if it.walltime == NEVER else it.walltime,
                "reserved": it.reserved,
                "may_grow": self.groups[name].maximum > 0,
                "most_threads": self.groups[name].maximum * it.threads,
            }
            for name, it in self.live_groups.items()
        }

    @property
    def seals(self) -> bool:
        """Whether clients seal tasks. An adopted scheduler could not load a sealed one."""
        return self.spec.seal and not self.adopted

    @property
    def scheduler_address(self) -> str:
        """The address at which workers reach the scheduler."""
        if self.adopted:
            return self.adopted.address
        assert self.scheduler, "workers start once the scheduler runs"
        return f"tls://{self.scheduler.host}:{self.scheduler.port}"


def unsaved_record(spec: ClusterSpec, uid: int, folder: Path) -> ClusterRecord:
    """A record with no owner and no keys, which is enough to write its workers' scripts."""
    blank: dict[str, Any] = dict.fromkeys(("app", "tls_cert", "tls_key", "token"), "")
    groups = {
        name: GroupState(minimum=it.minimum, maximum=it.maximum) for name, it in spec.groups.items()
    }
    return ClusterRecord(
        **blank,
        id=folder.name,
        name=spec.name or "",
        leased=False,
        published_timeout=None,
        user=User(""),
        spec=spec,
        uid=uid,
        folder=folder,
        start_time=time.time(),
        groups={SCHEDULER: GroupState(minimum=1, maximum=1), **groups},
    )
