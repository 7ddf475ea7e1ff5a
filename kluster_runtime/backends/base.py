"""What a backend is: three verbs, each on many jobs at once."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from ..spec.cluster import Group, JobShape
from ..spec.policy import Policy
from ..spec.units import NEVER
from .account import Account
from .courier import Courier


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    ENDED = "ended"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Step:
    """Like jobs that go out together. Job `i` logs to `NAME.i.log` in `folder`."""

    account: Account
    folder: Path
    name: str
    tag: str
    count: int
    shape: JobShape
    command: Sequence[str]
    """The job's name is appended to it."""
    env_file: str
    setup_file: str
    restartable: bool
    image: str | None = None
    """The container image that the command runs in."""
    files: Sequence[str] = ()
    """What else the jobs read in `folder`, for a courier."""
    submits: bool = False
    """Whether the job submits jobs itself, as a personal head does."""

    @property
    def script(self) -> Path:
        return self.folder / f"{self.name}.sh"


@dataclass(frozen=True)
class JobRef:
    """Anyone can copy a tag, and ids are reused: a job is its owner, tag and id together."""

    account: Account
    tag: str
    index: int
    id: str | None
    """None where the submit's answer was lost."""
    queue: str | None = field(default=None, compare=False)
    directives: Sequence[str] = field(default=(), compare=False)
    """As in its shape. They may have sent it to another cluster or server."""


@dataclass(frozen=True)
class Seen:
    state: State
    reason: str = ""
    id: str | None = None
    walltime: float | None = field(default=None, compare=False)
    """The time that the job was granted, where the backend tells it."""
    interrupted: bool | None = field(default=None, compare=False)
    """For an ended job: True if it was cancelled or preempted, or lost its node. False if it
    failed, or passed one of its own limits. None where the backend cannot tell."""


class BackendError(Exception):
    """A command failed. After a submit, the jobs may or may not exist."""


class Refused(BackendError):
    """The resource manager said no."""


class OverQuota(Refused):
    """The resource manager may take fewer jobs, or take these later."""


class Backend(ABC):
    commands: tuple[str, ...]
    """The programs that it runs in a user's account."""
    has_walltime = True
    has_pods = False
    largest_step = 1000
    courier: Courier | None = None
    """Where jobs see none of their submitter's files."""

    @abstractmethod
    async def submit(self, step: Step) -> list[str]:
        """The new jobs' ids, in order."""

    @abstractmethod
    async def poll(self, viewer: Account, jobs: Sequence[JobRef]) -> dict[JobRef, Seen]:
        """Each job's state. One that never was has ended.

        A job that is left out is unknown, or hidden from a `viewer` that is not its owner.
        """

    @abstractmethod
    async def cancel(self, account: Account, ids: Sequence[str]) -> None:
        """End jobs that the last poll saw alive. One that is gone already is no error."""

    @abstractmethod
    async def check(self, account: Account, policy: Policy) -> str:
        """Show that the resource manager answers, and describe it in a line."""

    @abstractmethod
    def check_directives(self, shape: JobShape, policy: Policy) -> None:
        """See `BackendRules`, as for `capacity`, `directed_memory` and `directed_keys`."""

    async def place(self, account: Account) -> str:
        """Tells this system from others that share its users' homes. Raises if it cannot."""
        return socket.gethostname()

    async def longest_walltime(self, account: Account, queue: str | None) -> float:
        return NEVER

    async def try_submit(self, account: Account, script: Path) -> None:  # noqa: B027
        """Raise what submitting this job's script from this host would, and submit nothing."""

    def listen(self, changed: Callable[[], None] | None) -> None:  # noqa: B027
        """A backend that hears of changes calls it, from any thread, for a poll. None ends that."""

    def capacity(self, group: Group) -> int | None:
        return None

    def directed_memory(self, shape: JobShape) -> int | None:
        return None

    def directed_keys(self, shape: JobShape) -> dict[str, Any]:
        return {}
