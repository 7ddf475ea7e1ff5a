"""Clears up after a `kluster run` that was killed, so that nothing waits for the lease.

The guard is a process of its own, which reads what there is to clear up from a pipe. The pipe
closes however its parent ends.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import psutil

from ...errors import KlusterError

MARK = "KLUSTER_RUN"
"""A variable that marks the command's descendants, also once their parent is gone."""


class ProcessTree:
    """A process and its descendants. psutil never mistakes a reused id for one of them."""

    def __init__(self, pid: int, session: int, mark: str) -> None:
        self._session, self._mark = session, mark
        self._known: set[psutil.Process] = set()
        with suppress(psutil.Error):
            self._known.add(psutil.Process(pid))

    def send(self, number: int) -> None:
        """By id, which puts parents first. A shell whose child ended first would skip its trap."""
        for process in sorted(self._living(), key=lambda it: it.pid):
            with suppress(psutil.Error):
                process.send_signal(number)

    def kill_after(self, grace: float, unless_sooner: Callable[[], bool] = bool) -> None:
        deadline = time.monotonic() + grace
        while self._living() and time.monotonic() < deadline and not unless_sooner():
            time.sleep(0.1)
        self.send(signal.SIGKILL)

    def _living(self) -> set[psutil.Process]:
        """The processes that still run. Each is remembered: it may lose its parent and mark."""
        living: set[psutil.Process] = set()
        for process in {*self._known, *self._marked()}:
            with suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    living |= {process, *process.children(recursive=True)}
        self._known = living
        return living

    def _marked(self) -> Iterator[psutil.Process]:
        """The session's marked processes. Daemons, like tmux or a shared ssh, have left it."""
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == self._session:
                    process = psutil.Process(pid)
                    if process.environ().get(MARK) == self._mark:
                        yield process


class Guard:
    def __init__(self, gateway: str | None, grace: float) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # A signal to the whole process group passes it by.
        )
        self.watch(gateway=gateway, grace=grace)

    def watch(self, **facts: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # The lease still holds.
            self._process.stdin.write(json.dumps(facts).encode() + b"\n")

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def _guard() -> None:
    facts: dict[str, Any] = {}
    tree = None
    for line in sys.stdin:
        facts |= json.loads(line)
        if "tree" in facts:
            tree = tree or ProcessTree(*facts["tree"])
    if tree:
        tree.send(signal.SIGTERM)
    if "folder" in facts:
        shutil.rmtree(facts["folder"], ignore_errors=True)
    if "cluster" in facts:
        from ...client.api import Api

        with suppress(KlusterError):
            Api(facts["gateway"]).stop(facts["cluster"], wait=False)
    if tree:
        tree.kill_after(facts["grace"])


if __name__ == "__main__":
    _guard()
