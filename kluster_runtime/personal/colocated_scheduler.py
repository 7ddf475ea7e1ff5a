"""Runs a personal cluster's scheduler as a process beside its head, and not as a job."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from subprocess import Popen

from ..backends.account import Account, OwnAccount
from ..backends.base import JobBatch, JobRef, Seen, State
from ..backends.local import Local

_KILL_AFTER = 5


class ColocatedScheduler(Local):
    """`standby` is a process of `agent/standby.py`, which has imported Dask and leads a group."""

    def __init__(self, standby: "Popen[bytes] | None", *, in_job: bool, in_pod: bool) -> None:
        self._standby = standby
        self._in_job = in_job
        self._in_pod = in_pod

    async def submit(self, batch: JobBatch) -> list[str]:
        if self._in_pod:  # The image is for jobs, and this host may be inside it.
            batch = replace(batch, image=None, command=[sys.executable, *batch.command[1:]])
        if self._in_job:
            # It shares the head's job, with that job's variables and its setup already run.
            account = OwnAccount(os.environ, batch.account.timeout)
            batch = replace(batch, shape=batch.shape.changed(setup=[]), account=account)
        if standby := self._standby:
            same_python = batch.command[0] == sys.executable and not batch.image
            pipe = standby.stdin
            if same_python and standby.poll() is None and pipe and not pipe.closed:
                name = f"{batch.name}.0"
                argv, log = [*batch.command[1:], name], str(batch.folder / f"{name}.log")
                orders = {"argv": argv, "env": batch.shape.env, "log": log}
                with pipe:
                    pipe.write(json.dumps(orders).encode())
                return [str(standby.pid)]
            standby.kill()
            standby.wait()
            self._standby = None
        return await super().submit(batch)

    async def poll(self, viewer: Account, jobs: Sequence[JobRef]) -> dict[JobRef, Seen]:
        # A poll may come before the submit, which decides whether the standby gets the job.
        if not (self._standby and self._standby.stdin and self._standby.stdin.closed):
            return await super().poll(viewer, jobs)
        if (status := self._standby.poll()) is None:
            return dict.fromkeys(jobs, Seen(State.RUNNING, id=str(self._standby.pid)))
        return dict.fromkeys(jobs, Seen(State.ENDED, f"status {status}"))

    async def cancel(self, account: Account, ids: Sequence[str]) -> None:
        if not self._standby:
            return await super().cancel(account, ids)
        self._signal(signal.SIGTERM)
        asyncio.get_running_loop().call_later(_KILL_AFTER, self._signal, signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if self._standby and self._standby.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._standby.pid, number)
