"""The files through which a client and a personal cluster's head find each other.

They may be on NFS, so each is written whole, by one writer, and nothing is locked.
"""

import os
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ValidationError

from ..backends.account import Account
from ..backends.base import JobRef
from ..errors import KlusterError
from ..private_files import write_private
from ..reasons import Reason
from ..spec.cluster import Adopted

FORMAT = 1


class HeadFile(BaseModel):
    file: ClassVar[str]
    format: int = FORMAT

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Read this file from a cluster's folder. None if it is not there."""
        path = folder / "head" / cls.file
        try:
            # Listing the folder makes NFS drop its memory that the file was not there.
            if cls.file not in os.listdir(path.parent):  # noqa: PTH208
                return None
            content = path.read_bytes()
            if (found := HeadFile.model_validate_json(content).format) > FORMAT:
                raise KlusterError(f"{path} has format {found}; use the release that wrote it")
            return cls.model_validate_json(content)
        except FileNotFoundError:
            return None
        except ValidationError:
            raise KlusterError(f"{path} is damaged; remove {path.parent.parent}") from None

    @classmethod
    def remove(cls, folder: Path) -> None:
        (folder / "head" / cls.file).unlink(missing_ok=True)

    def write(self, folder: Path, *, replace: bool = True) -> None:
        write_private(folder / "head" / self.file, self.model_dump_json(), replace=replace)


class Record(HeadFile):
    """Written by the creator, before and after it submits the head."""

    file: ClassVar = "record.json"
    runs_on: str
    """The backend that has the head's job."""
    tag: str
    job_id: str | None = None
    place: str
    """Which system that is, as `Backend.place` names it. From another, the job would look gone."""
    queue: str | None = None
    directives: list[str] = []
    """The queue and directives of the head's job, to find it if the submit's answer is lost."""
    trouble: str = ""
    tried_at: float = 0
    """Why the latest submit gave no id, and when that was."""
    description: dict[str, Any]
    """What to show until the head can be asked."""

    def job(self, account: Account) -> JobRef:
        return JobRef(account, self.tag, 0, self.job_id, self.queue, self.directives)


class Orders(HeadFile):
    """What the head is to run. Written by the creator, and removed by the head as it starts."""

    file: ClassVar = "orders.json"
    spec: dict[str, Any]
    place: Literal["job", "here"]
    leased: bool
    environ: dict[str, str]
    """The creator's variables, for every job. The head's own include those of its allocation."""
    peer: str
    adopted: Adopted | None = None
    standby: bool = False
    """Whether the scheduler runs beside the head, and so can import Dask while the head starts."""


class EarlyJobs(HeadFile):
    """The workers that queue beside the head. Written by the creator, before each submit."""

    file: ClassVar = "early.json"
    jobs: list[dict[str, Any]]


class Address(HeadFile):
    """Written by the head once it serves."""

    file: ClassVar = "address.json"
    url: str
    host: str
    ca: str | None
    token: str


class Lease(HeadFile):
    """Renewed by an owner until the head runs and keeps the lease itself."""

    file: ClassVar = "lease.json"
    until: float


class Pulse(HeadFile):
    """Renewed by the head, for clients on hosts that cannot see its process."""

    file: ClassVar = "pulse.json"
    until: float


class StopAsked(HeadFile):
    """Written by a client that could not ask the head. The head looks for it every second."""

    file: ClassVar = "stop.json"
    reason: str = "stopped on request"
    cause: dict[str, Any] = Reason("stopped_on_request")
    failed: bool = False


class LastLogs(HeadFile):
    """Sent with its ending by a head whose folder its clients cannot see."""

    file: ClassVar = "logs.json"
    logs: dict[str, str]


class LastReport(HeadFile):
    """Renewed by the head, so that a crash loses little of it, and again before its ending."""

    file: ClassVar = "report.json"
    report: dict[str, Any]


class Ending(HeadFile):
    """Written by the head, or by the first client to see that its job has gone."""

    file: ClassVar = "ending.json"
    description: dict[str, Any]
