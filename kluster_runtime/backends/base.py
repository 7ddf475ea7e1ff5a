"""What a backend is: submit, poll and cancel, each on many jobs at once."""

import re
import secrets
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from operator import attrgetter
from pathlib import Path
from typing import Any

from ..spec.cluster import ClusterSpec, JobShape
from ..spec.effective import BackendRules
from ..spec.policy import Policy
from ..spec.units import NEVER
from .account import Account


class FileTransport(ABC):
    """Carries files and logs for jobs that see none of their submitter's files, such as pods.

    The first submit from a folder makes a copy of it that jobs can read. Failures are
    `BackendError`s.
    """

    ends_with_host = False
    """Set by a personal head, so that copies and their jobs are removed when its own pod is."""

    @abstractmethod
    async def send(self, account: Account, folder: Path, names: Sequence[str]) -> None:
        """Put files into the folder's copy, if it has one."""

    @abstractmethod
    async def receive(self, account: Account, folder: Path, names: Sequence[str]) -> bool:
        """Fetch the named files that the folder's copy has. Returns False if there is no copy."""

    @abstractmethod
    async def fetch_logs(self, account: Account, folder: Path, job: str | None = None) -> None:
        """Fetch the logs of the running jobs, or of one. Ended jobs' logs are there already."""

    @abstractmethod
    async def release(self, account: Account, folder: Path) -> None:
        """Remove the copy, and every job that is left of it."""

    @abstractmethod
    def inside(self, folder: Path) -> Path:
        """A folder that a job can write in, and that shares its copy with `folder`."""

    @abstractmethod
    async def neighbour(self, account: Account) -> str:
        """A host near the jobs. The interface that leads there is the one that jobs can reach."""

    @abstractmethod
    async def reach(self, account: Account, job_id: str, url: str) -> str:
        """The URL at which this process reaches what the job serves at `url`."""


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    ENDED = "ended"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class JobBatch:
    """Identical jobs that are submitted together. Job `i` logs to `NAME.i.log` in `folder`."""

    account: Account
    folder: Path
    name: str
    tag: str
    count: int
    shape: JobShape
    command: Sequence[str]
    """Each job runs this, with its own name as the last argument."""
    env_file: str
    setup_file: str
    restartable: bool
    image: str | None = None
    """The container image that the command runs in."""
    files: Sequence[str] = ()
    """What else the jobs read in `folder`, where they cannot see it."""
    submits: bool = False
    """Whether the job submits jobs itself, as a personal head does."""

    @property
    def script(self) -> Path:
        return self.folder / f"{self.name}.sh"


Step = JobBatch
"""The earlier name, which other packages' backends import."""


def new_tag(name: str) -> str:
    """The name by which a batch's jobs are found in the queue, even with no id."""
    return f"kluster-{name}-{secrets.token_hex(6)}"


@dataclass(frozen=True)
class JobRef:
    """A job to poll for. It takes owner, tag and id: anyone can copy a tag, and ids are reused."""

    account: Account
    tag: str
    index: int
    id: str | None
    """None where the submit's answer was lost."""
    queue: str | None = field(default=None, compare=False)
    directives: Sequence[str] = field(default=(), compare=False)
    """The job's queue and directives, which may have sent it to another cluster or server."""


@dataclass(frozen=True)
class Seen:
    """What a poll found out about one job."""

    state: State
    reason: str = ""
    id: str | None = None
    walltime: float | None = field(default=None, compare=False)
    """The time that the job was granted, where the backend tells it."""
    interrupted: bool | None = field(default=None, compare=False)
    """For an ended job: True if it was cancelled or preempted, or lost its node. False if it
    failed, or passed one of its own limits. None where the backend cannot tell."""
    out_of_memory: bool = field(default=False, compare=False, kw_only=True)
    """For an ended job: whether it was killed for passing its memory."""
    unreachable: bool = field(default=False, compare=False, kw_only=True)
    """For a running job: whether the system has lost touch with its node, and waits for it."""
    size: Mapping[str, float] = field(default_factory=dict, compare=False)
    """The `cores`, `memory` and `gpus` that the job was granted, where the backend tells them."""
    ran: float | None = field(default=None, compare=False)
    """The seconds that the job has run since it last started, where the backend tells them."""
    expected_wait: float | None = field(default=None, compare=False)
    """For a waiting job: the seconds from its submit to its start, if the backend forecasts it."""
    hopeless: bool = field(default=False, compare=False)
    """For a waiting job: whether it can never start. `reason` then names the key to change."""
    held_by: frozenset[str] | None = field(default=None, compare=False)
    """For a job that waits for a limit on its owner: the ids of the jobs that fill that limit."""


@dataclass(frozen=True)
class Node:
    """What a running job has on one of its nodes."""

    launcher: tuple[str, ...]
    """The start of a command line that runs the rest of it there."""
    cores: int
    memory: int
    gpus: int
    gpu_type: str = ""
    """Empty where that is not known."""


@dataclass(frozen=True)
class OwnJob:
    """The batch job that this process is in."""

    name: str
    nodes: Sequence[Node]
    logs_out_of_memory: str = ""
    """As for a `Backend`, but of what the launchers start."""


class BackendError(Exception):
    """A command failed. After a submit, the jobs may or may not exist."""


class Refused(BackendError):
    """The resource manager said no."""


class OverQuota(Refused):
    """The resource manager may take fewer jobs, or take these later."""

    held_by: frozenset[str] | None = None
    """If the quota is the owner's own: the ids of the jobs that fill it."""


def _alias(name: str) -> Any:
    return property(attrgetter(name), lambda self, value: setattr(self, name, value))


class Backend(BackendRules):
    """One kind of batch system. `BackendRules` has the members that check a spec."""

    commands: tuple[str, ...]
    """The programs that it runs in a user's account."""
    optional_commands: tuple[str, ...] = ()
    """Further programs that it runs there, and can do without."""
    assigns_gpus = True
    """Whether the system gives each job GPUs of its own."""
    logs_out_of_memory = ""
    """A pattern for what the system writes to a job's log as it kills the job for its memory."""
    lists_tags = False
    """Whether its queue shows a job's tag as the job's name. Tags then start with the cluster's."""
    sends_files = False
    """Whether its jobs may see none of their submitter's files, so that the system itself brings
    them `JobBatch.files`, and takes their logs back."""
    # `largest_batch` and `transport` are kept under their earlier names, which a backend of another
    # package may set in any way that Python has.
    largest_step = 1000
    courier: FileTransport | None = None
    largest_batch: int = _alias("largest_step")
    transport: FileTransport | None = _alias("courier")
    """Set by a backend whose jobs see none of their submitter's files."""

    @property
    def shares_files(self) -> bool:
        """Whether its jobs read and write in their submitter's folders."""
        return not (self.transport or self.sends_files)

    @abstractmethod
    async def submit(self, batch: JobBatch) -> list[str]:
        """The new jobs' ids, in order."""

    @abstractmethod
    async def poll(self, viewer: Account, jobs: Sequence[JobRef]) -> dict[JobRef, Seen]:
        """Each job's state. A job that was never submitted counts as ended.

        A job that is left out is unknown, or hidden from a `viewer` that is not its owner.
        """

    @abstractmethod
    async def cancel(self, account: Account, ids: Sequence[str]) -> None:
        """End jobs that the last poll saw alive. One that is gone already is no error."""

    @abstractmethod
    async def check(self, account: Account, policy: Policy) -> str:
        """Show that the resource manager answers, and describe it in a line."""

    async def write_batch(self, batch: JobBatch) -> list[str]:
        """Write the files of a batch, and return the command that would submit it.

        `kluster validate --script` shows both, so this must submit nothing.
        """
        raise BackendError("it cannot show a job's script without submitting the job")

    async def gpu_types(self, account: Account) -> set[str] | None:
        """The values of `gpu_type` that some node has. None where the system cannot tell."""
        return None

    def for_personal_use(self, spec: ClusterSpec) -> ClusterSpec:
        """Fill in what a spec with this backend leaves open, where there is no site to do so."""
        return spec

    def tag_for(self, cluster: str, batch: str) -> str:
        """A new tag. It holds the batch's name, with which its jobs' names and logs begin."""
        if not self.lists_tags:
            return new_tag(batch)
        # squeue shows 8 characters, and Torque wants a letter first.
        start = re.sub("^(cluster-|(?![A-Za-z]))", "k_", cluster, count=1)
        return f"{start}.{new_tag(batch)}"

    async def place(self, account: Account) -> str:
        """A name that tells this system from others that share its users' homes."""
        return socket.gethostname()

    async def longest_walltime(self, account: Account, queue: str | None) -> float:
        return NEVER

    async def longest_walltime_for(self, account: Account, shape: JobShape) -> float:
        """The same, for a system whose limit depends on more than the queue."""
        return await self.longest_walltime(account, shape.queue)

    async def warning_command(self, account: Account) -> list[str]:
        """For a system that warns of preemption in another way than by SIGTERM to the job.

        Workers run this command. It ends with the status of SIGTERM at the warning, and with 0
        when its input is closed.
        """
        return []

    async def own_job(self, account: Account, environ: Mapping[str, str]) -> OwnJob | None:
        """The job of this system that a process with these variables is in, if any."""
        return None

    async def try_submit(self, account: Account, script: Path) -> None:
        """Raise what submitting this job's script from this host would, and submit nothing."""

    def listen(self, changed: Callable[[], None] | None) -> None:
        """Call `changed`, from any thread, whenever a poll would find news. None ends that."""
