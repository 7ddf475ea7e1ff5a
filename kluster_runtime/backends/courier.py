"""For a backend whose jobs run in images, and see none of their submitter's files."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from .account import Account


class Courier(ABC):
    """A folder gets a copy with its first submit. Failures are `BackendError`s."""

    ends_with_host = False
    """Set by a personal head: where possible, copies and their jobs go when its own host does."""

    @abstractmethod
    async def send(self, account: Account, folder: Path, names: Sequence[str]) -> None:
        """Put files into the folder's copy, if it has one."""

    @abstractmethod
    async def receive(self, account: Account, folder: Path, names: Sequence[str]) -> bool:
        """Take those of the files that the copy has. False if there is no copy."""

    @abstractmethod
    async def fetch_logs(self, account: Account, folder: Path, job: str | None = None) -> None:
        """Bring in the logs of running jobs, or of one. Those of ended jobs are there already."""

    @abstractmethod
    async def release(self, account: Account, folder: Path) -> None:
        """Remove the copy, and every job that is left of it."""

    @abstractmethod
    def inside(self, folder: Path) -> Path:
        """A path that a job can write in, and that has the same copy as `folder`."""

    @abstractmethod
    async def neighbour(self, account: Account) -> str:
        """A host near the jobs. They are likely to reach this one by the way that leads there."""

    @abstractmethod
    async def reach(self, account: Account, job_id: str, url: str) -> str:
        """Where this process finds what the job serves at `url`."""
