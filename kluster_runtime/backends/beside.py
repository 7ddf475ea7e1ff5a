"""For a personal head: its scheduler is a process beside it, and its workers are jobs."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..spec.cluster import SCHEDULER, Group, JobShape
from ..spec.policy import Policy
from .account import Account, OwnAccount
from .base import Backend, JobRef, Seen, Step
from .local import Local
from .standby import Standby

_PROCESS = "process "


class SchedulerBeside(Backend):
    def __init__(self, batch: Backend, *, in_job: bool, standby: Standby | None = None) -> None:
        self.standby = standby
        self.in_job = in_job
        self.batch = batch
        self.local = Local()
        self.commands = batch.commands
        self.has_walltime = batch.has_walltime
        self.has_pods = batch.has_pods
        self.courier = batch.courier
        self.largest_step = batch.largest_step
        self._local_tags: set[str] = set()

    async def submit(self, step: Step) -> list[str]:
        if step.name != SCHEDULER:
            return await self.batch.submit(step)
        if self.courier:  # The image is for jobs, and this host may be inside it.
            step = replace(step, image=None, command=[sys.executable, *step.command[1:]])
        if self.in_job:
            # It shares the head's job, with that job's variables and its setup already run.
            shape = step.shape.model_copy(update={"setup": []})
            step = replace(step, shape=shape, account=OwnAccount(os.environ, step.account.timeout))
        if self.standby and self.standby.fits(step):
            self.local = self.standby
        elif self.standby:
            self.standby.dismiss()
            self.local = Local()
        self._local_tags.add(step.tag)
        return [_PROCESS + pid for pid in await self.local.submit(step)]

    async def poll(self, viewer: Account, jobs: Sequence[JobRef]) -> dict[JobRef, Seen]:
        seen = {}
        for job in jobs:
            if job.tag in self._local_tags:
                process = replace(job, id=job.id and job.id.removeprefix(_PROCESS))
                found = (await self.local.poll(viewer, [process]))[process]
                seen[job] = replace(found, id=found.id and _PROCESS + found.id)
        if others := [job for job in jobs if job not in seen]:
            seen |= await self.batch.poll(viewer, others)
        return seen

    async def cancel(self, account: Account, ids: Sequence[str]) -> None:
        if pids := [it.removeprefix(_PROCESS) for it in ids if it.startswith(_PROCESS)]:
            await self.local.cancel(account, pids)
        if others := [it for it in ids if not it.startswith(_PROCESS)]:
            await self.batch.cancel(account, others)

    async def check(self, account: Account, policy: Policy) -> str:
        return await self.batch.check(account, policy)

    def check_directives(self, shape: JobShape, policy: Policy) -> None:
        self.batch.check_directives(shape, policy)

    def listen(self, changed: Callable[[], None] | None) -> None:
        self.batch.listen(changed)

    def capacity(self, group: Group) -> int | None:
        return self.batch.capacity(group)

    def directed_memory(self, shape: JobShape) -> int | None:
        return self.batch.directed_memory(shape)

    def directed_keys(self, shape: JobShape) -> dict[str, Any]:
        return self.batch.directed_keys(shape)
