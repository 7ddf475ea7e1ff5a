"""A personal head's scheduler, in the process that `agent/standby.py` has made ready for it."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from .account import Account
from .base import JobRef, Seen, State, Step
from .local import Local

_KILL_AFTER = 5


class Standby(Local):
    """One job, within the head's own. The process leads a group, and has the job's variables."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process

    def fits(self, step: Step) -> bool:
        unused = self._process.stdin and not self._process.stdin.closed
        same_python = step.command[0] == sys.executable and not step.image
        return bool(unused and same_python and self._process.poll() is None)

    def dismiss(self) -> None:
        self._process.kill()
        self._process.wait()

    async def submit(self, step: Step) -> list[str]:
        name = f"{step.name}.0"
        job = {
            "argv": [*step.command[1:], name],
            "env": step.shape.env,
            "log": str(step.folder / f"{name}.log"),
        }
        assert self._process.stdin
        with self._process.stdin as orders:
            orders.write(json.dumps(job).encode())
        return [str(self._process.pid)]

    async def poll(self, viewer: Account, jobs: Sequence[JobRef]) -> dict[JobRef, Seen]:
        if (status := self._process.poll()) is None:
            return dict.fromkeys(jobs, Seen(State.RUNNING, id=str(self._process.pid)))
        return dict.fromkeys(jobs, Seen(State.ENDED, f"status {status}"))

    async def cancel(self, account: Account, ids: Sequence[str]) -> None:
        self._signal(signal.SIGTERM)
        asyncio.get_running_loop().call_later(_KILL_AFTER, self._signal, signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)
