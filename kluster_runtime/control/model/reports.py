"""What a scheduler's agent may say. None of it is trusted further than its own cluster."""

from ipaddress import IPv4Address
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, TypeAdapter

from ...spec.cluster import Versions

Number = Annotated[int, Field(ge=0, lt=2**63)]
Seconds = Annotated[float, Field(ge=0, lt=1e15)]
Needs = dict[str, Annotated[float, Field(allow_inf_nan=False)]]
Notices = Annotated[list[Annotated[str, Field(max_length=2000)]], Field(max_length=10)]
Port = Annotated[int, Field(gt=0, lt=65536)]


class Endpoint(BaseModel):
    host: Annotated[str, AfterValidator(lambda host: str(IPv4Address(host)))]
    port: Port
    dashboard_port: Port


class Hello(BaseModel):
    op: Literal["hello"]
    protocol: Literal[1]
    started: Seconds
    endpoint: Endpoint | None
    """None from an adopted scheduler, which the gateway never contacts."""
    versions: Versions | None = None
    notice: Annotated[str, Field(max_length=500)] = ""
    notices: Notices = []
    """Those that the user must have by the time that the cluster runs."""


class Goodbye(BaseModel):
    op: Literal["goodbye"]


class DemandReport(BaseModel):
    needs: Needs
    tasks: Number


class StageReport(BaseModel):
    """The fields of the plan's `Stage`."""

    needs: Needs
    ready: Number
    waiting: Number
    inputs: Annotated[dict[Number, Seconds], Field(max_length=16)]
    seconds: Seconds | None
    running: Number
    spent: Seconds
    new_for: Seconds | None
    held: Number
    held_for: Needs


class WorkerReport(BaseModel):
    busy: bool
    needed: bool
    started: Seconds | None
    results: Number
    bytes: Number
    actors: bool
    shuffling: bool
    named: bool = False
    """Whether a task waits or runs that names this worker, and that no other can run."""
    stuck: bool = False
    """Whether Dask has paused it for good, so that it is to be replaced."""


class UseReport(BaseModel):
    """What a group's workers have done since the cluster started."""

    threads: Seconds = 0
    gpus: Seconds = 0
    """The seconds that finished tasks have held threads, and GPUs."""
    longest: Seconds = 0
    memory: Number = 0
    """The bytes that all of its workers use now, to a twentieth of each one's memory."""
    peak: Number = 0
    """The most bytes that one worker has used. For one that ran out, all that it had."""
    spilled: Number = 0
    """The most bytes of results that one worker has had on disk."""
    deaths: Number = 0
    """The workers that have crashed or run out of memory. Preemption and walltimes are not."""
    out_of_memory: Number = 0
    """How often a worker has run out of memory: deaths, and tasks that raised `MemoryError`."""
    too_small: Number = 0
    """The largest memory of a worker that has run out."""
    moved: Number = 0
    """The tasks that ran out of memory here, and were sent to a larger group."""
    refused: Number = 0
    """The tasks that ran out of memory here, and failed with `OutOfMemory`."""


class DrainReport(BaseModel):
    state: Literal["draining", "done", "failed"]
    reason: str
    """Why the drain failed. Empty where an actor or a shuffle stopped it."""
    signalled: bool = False
    """Whether the job itself asked for the drain, since it has been told to end."""


class Report(BaseModel):
    op: Literal["report"] = "report"
    demand: Annotated[list[DemandReport], Field(max_length=1000)] = []
    stages: Annotated[list[StageReport], Field(max_length=100)] = []
    workers: dict[str, WorkerReport] = {}
    drains: dict[str, DrainReport] = {}
    use: dict[str, UseReport] = {}
    joined: set[str] = set()
    """The jobs whose workers came since the last report. A task may have killed them already."""
    published: bool = False
    updated_at: Seconds = 0
    """The time of the latest update that the agent has heard of."""
    clients: Number = 0
    """How many clients are connected, without those inside tasks."""
    keeps_futures: bool = False
    """Whether a client that is cut off has futures, and may yet return for them."""
    notices: Notices = []
    """Notices for the user, who is told each once."""


MESSAGE: TypeAdapter[Hello | Goodbye | Report] = TypeAdapter(
    Annotated[Hello | Goodbye | Report, Field(discriminator="op")]
)
