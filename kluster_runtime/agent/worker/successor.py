"""New worker processes within the job, for packages that no running process can replace.

The job starts its own program once more. The scheduler drains the old workers to the new ones, and
the old program then waits for the new, since the batch system watches the old one.
"""

import asyncio
import json
import os
import secrets
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import Popen

from distributed.core import rpc

from ..startup.builder import build
from ..startup.node import Fatal, Settings, dask_security
from ..startup.restart import become, first_start, todays_request

_VARIABLE = "KLUSTER_SUCCEEDS"
_SECONDS_TO_END = 5


async def enter_todays_build(settings: Settings) -> None:
    """A job's settings have the packages of the time when it was submitted."""
    if not settings["build"] or settings["adopted"]:
        return
    reloaded, security = None, dask_security(settings).get_connection_args("worker")
    with suppress(Exception):  # The workers say why, if the scheduler is out of reach.
        async with rpc(settings["scheduler"], connection_args=security, timeout=2) as scheduler:
            reloaded = await scheduler.kluster_build()
    python = build(todays_request(settings["build"], reloaded)) if reloaded else None
    if python and python != Path(sys.executable):
        shutil.rmtree(os.environ["DASK_TEMPORARY_DIRECTORY"], ignore_errors=True)
        become(python)


class Succession:
    def __init__(self, find_masks: Callable[[], list[dict[str, str]]]) -> None:
        given = json.loads(os.environ.pop(_VARIABLE, "{}"))
        # The first program goes on holding its claims to the devices.
        self.masks: list[dict[str, str]] = given.get("masks") or find_masks()
        self._number: int = given.get("number", 0)
        self.suffix = f"r{self._number}" if self._number else ""
        """Ends the workers' names, since the old workers still have theirs."""
        self.about = {
            "program": secrets.token_hex(8),
            "succeeds": given.get("program"),
            "processes": len(self.masks),
        }
        self._next: Popen[bytes] | None = None

    def start(self) -> bool:
        """Start the next program, once. False if it has ended."""
        if not self._next:
            command, variables, folder = first_start()
            told = {**self.about, "masks": self.masks, "number": self._number + 1}
            self._next = Popen(command, env=variables | {_VARIABLE: json.dumps(told)}, cwd=folder)
        if not self.is_running():
            self._next = None
        return bool(self._next)

    def is_running(self) -> bool:
        return bool(self._next and self._next.poll() is None)

    async def wait(self) -> None:
        while self.is_running():
            await asyncio.sleep(0.2)
        if self._next and self._next.returncode:
            raise Fatal("the workers that were started for a reload have failed")

    async def end(self) -> None:
        if self._next and self.is_running():
            self._next.terminate()
            with suppress(asyncio.TimeoutError, Fatal):
                await asyncio.wait_for(self.wait(), _SECONDS_TO_END)
            self._next.kill()
