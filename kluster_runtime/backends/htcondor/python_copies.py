"""Sends a copy of this Python to jobs whose machines cannot see it.

Such a job ends at once, and HTCondor holds it. Only then is the copy made, once for a cluster. So a
pool with a shared disk pays nothing.
"""

import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from ..account import Account
from ..base import JobRef, Seen, State
from . import pack, replies
from .replies import Ad
from .sandbox import PYTHON_COPY


class PythonCopies:
    def __init__(self) -> None:
        self._packer = ThreadPoolExecutor(1, thread_name_prefix="pack")
        self._packings: dict[Path, Future[subprocess.CompletedProcess[str]]] = {}

    def disk(self, folder: Path) -> int:
        """The KiB that the folder's copy takes in a job, if one has been made."""
        packing = self._packings.get(folder)
        done = packing.result() if packing and packing.done() else None
        return int(done.stdout.split()[-1]) if done and not done.returncode else 0

    async def send(self, viewer: Account, held: Mapping[JobRef, Ad]) -> dict[JobRef, Seen]:
        """Release the jobs whose copy is ready. Returns those for which there will be none."""
        by_folder: dict[Path, dict[JobRef, str]] = defaultdict(dict)
        failed: dict[JobRef, Seen] = {}
        for job, ad in held.items():
            # Another user's ad could name any folder.
            if job.account.uid == os.getuid() and "Iwd" in ad:
                by_folder[Path(ad["Iwd"])][job] = replies.job_id(ad)
        for folder, ids in by_folder.items():
            if folder not in self._packings:
                self._packings[folder] = self._packer.submit(_pack, folder, viewer.env)
            if not self._packings[folder].done():
                continue
            if (done := self._packings[folder].result()).returncode:
                why = (
                    f"the pool's machines cannot see {sys.executable}, and no copy can be sent: "
                    f"{done.stderr.strip().rpartition(chr(10))[2]}; set environment to an image, "
                    "or to a Python that they have"
                )
                failed |= {it: Seen(State.PENDING, why, ids[it], hopeless=True) for it in ids}
                continue
            changes = "KlusterRestarts=1", f"KlusterPythonDisk={self.disk(folder)}"
            if (await viewer.run(["condor_qedit", *ids.values(), *changes])).code == 0:
                await viewer.run(["condor_release", *ids.values()])
        return failed


def _pack(folder: Path, env: Mapping[str, str]) -> "subprocess.CompletedProcess[str]":
    """In a new process, which has the `sys.path` that a job would have."""
    command = [sys.executable, "-P", pack.__file__, str(folder / PYTHON_COPY)]
    return subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
