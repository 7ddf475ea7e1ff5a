"""The Unix account that a user's jobs run in."""

import asyncio
import base64
import getpass
import os
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from . import launcher

Result = TypeVar("Result")

# All that commands and jobs inherit. Leaving out the rest keeps secrets away from jobs, and keeps
# SBATCH_*, SQUEUE_* and an enclosing job's SLURM_* from changing a request or a reply.
_INHERITED = (
    "HOME", "LANG", "LD_LIBRARY_PATH", "LOGNAME", "PATH", "PYTHONPATH", "TMPDIR", "TZ", "USER",
    "SLURM_CONF", "SLURM_CONF_SERVER", "PBS_CONF_FILE", "PBS_DEFAULT", "PBS_SERVER", "FLUX_URI",
    "KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "CONDOR_CONFIG",
    "SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT",
    "LSF_ENVDIR", "LSF_BINDIR", "LSF_LIBDIR", "LSF_SERVERDIR",
)  # fmt: skip


@dataclass(frozen=True)
class Reply:
    code: int | None
    """None where the command ran out of time."""
    out: str
    err: str

    @property
    def message(self) -> str:
        lines = (self.err.strip() or self.out.strip()).splitlines()
        return "; ".join(lines[-5:])[-1000:] or f"exit status {self.code}, with no message"


@dataclass(frozen=True)
class Lockout:
    """Attempts in a row to start a command in an account, all of which failed."""

    first_at: float
    last_at: float
    message: str


class Account(ABC):
    """Runs commands and keeps files as one Unix user. Failures are `OSError`s."""

    uid: int
    env: dict[str, str]
    timeout: float
    lockout: Lockout | None = None
    """Set while the way into the account fails. A command that starts and then fails clears it."""

    async def run(self, argv: Sequence[str], cwd: Path = Path("/")) -> Reply:
        arguments = {"argv": list(argv), "env": self.env, "cwd": str(cwd), "timeout": self.timeout}
        return Reply(**await self._do("run", arguments))

    async def write(self, folder: Path, files: Mapping[str, bytes]) -> None:
        encoded = {name: base64.b64encode(content).decode() for name, content in files.items()}
        await self._do("write", {"folder": str(folder), "files": encoded})

    async def tails(
        self, folder: Path, patterns: Sequence[str], most_files: int, most_bytes: int
    ) -> dict[str, str]:
        which = {"folder": str(folder), "patterns": patterns}
        limits = {"most_files": most_files, "most_bytes": most_bytes}
        return dict(await self._do("tails", which | limits))

    async def remove(self, folder: Path, patterns: Sequence[str]) -> None:
        await self._do("remove", {"folder": str(folder), "patterns": patterns})

    async def discard(self, folder: Path) -> None:
        await self._do("discard", {"folder": str(folder)})

    @abstractmethod
    async def _do(self, verb: str, arguments: dict[str, Any]) -> Any:
        """Call the function of `launcher.py` that `verb` names, as this user."""


class OwnAccount(Account):
    """The account that the gateway itself runs in."""

    def __init__(self, env: Mapping[str, str], timeout: float) -> None:
        self.uid = os.getuid()
        self.timeout = timeout
        inherited = {key: os.environ[key] for key in _INHERITED if key in os.environ}
        self.env = {"PATH": os.defpath, **inherited, **env}
        # Threads of its own, so that its commands can hang without holding up anything else.
        # They start as they are needed, and one user's clusters get only a few.
        self._threads = ThreadPoolExecutor(256, thread_name_prefix="account")

    async def _do(self, verb: str, arguments: dict[str, Any]) -> Any:
        work = partial(launcher.VERBS[verb], **arguments)
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)


class BlockingAccount(Account):
    """A client's own account. With it, a backend's methods need no event loop or thread."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.uid = os.getuid()
        self.timeout = 60
        self.env = {"PATH": os.defpath, **env}

    async def _do(self, verb: str, arguments: dict[str, Any]) -> Any:
        return launcher.VERBS[verb](**arguments)


def own_name() -> str:
    """This user's name. In a container the uid may have none, and then stands for it."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid-{os.getuid()}"


def blocking(work: Coroutine[Any, Any, Result]) -> Result:
    """Run a backend's method that was given a `BlockingAccount`, even inside a loop or at exit."""
    try:
        while work.send(None) is None:  # It only gave other tasks a turn.
            pass
    except StopIteration as done:
        return cast(Result, done.value)
    raise RuntimeError("a backend waited for something other than its account")
