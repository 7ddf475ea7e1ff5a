"""The nodes of the batch job that the caller is in. Nothing is submitted.

A job here is a `local` one, whose script starts its workers on the nodes chosen for it. The
batch system's own launcher does that, so they end when the allocation does.
"""

import os
import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from ...errors import SpecError
from ...spec.cluster import ClusterSpec, Group, JobShape
from ...spec.policy import Policy
from .. import find_own_job, own_job
from ..account import Account, variables
from ..base import BackendError, JobBatch, JobRef, Node, OverQuota, OwnJob, Seen, State
from ..batch import write_self_contained
from ..local import Local
from ..nodes import NodeLauncher
from ..script import env_file
from . import fitting


class Allocation(Local):
    assigns_gpus = has_nodes = True

    def __init__(self) -> None:
        self._placed: dict[JobRef, tuple[JobShape, Sequence[Node]]] = {}
        """The jobs that hold room. One that is being started has no id yet."""
        self._schedulers_tag = ""
        self._endings = Counter[Node]()
        """How many jobs have ended on each node. A faulty node soon comes after its equals."""

    @cached_property
    def _job(self) -> OwnJob:
        if not (job := own_job()):
            raise BackendError(
                "this process is in no job of Slurm, PBS or Flux; start it under sbatch, salloc, "
                "qsub or flux batch, or choose a backend that submits jobs"
            )
        return job

    @property
    def _nodes(self) -> Sequence[Node]:
        """Empty outside a job, where a spec can still be checked."""
        with suppress(BackendError, OSError):
            return self._job.nodes
        return ()

    def for_personal_use(self, spec: ClusterSpec) -> ClusterSpec:
        return spec.changed(head="here", groups=fitting.sized_groups(spec, self._nodes))

    def capacity(self, group: Group) -> int:
        return fitting.capacity(group, self._nodes) if self._nodes else group.maximum

    def check_directives(self, shape: JobShape, policy: Policy) -> None:
        if shape.directives:
            raise SpecError(
                f"directives: the allocation is made already; give {shape.directives[0]!r} to the "
                "command that makes it"
            )

    async def check(self, account: Account, policy: Policy) -> str:
        return f"the allocation of {self._job.name}, with {fitting.described(self._job.nodes)}"

    async def place(self, account: Account) -> str:
        return self._job.name

    async def submit(self, batch: JobBatch) -> list[str]:
        started = [job for job in self._placed if job.id]
        for job, seen in (await super().poll(batch.account, started)).items():
            if seen.state is State.ENDED and job in self._placed:
                self._endings.update(self._placed.pop(job)[1])
        self.logs_out_of_memory = self._job.logs_out_of_memory
        jobs = [JobRef(batch.account, batch.tag, index, None) for index in range(batch.count)]
        # The scheduler and the doctor's job are small, and share the first node with its workers.
        if not isinstance(batch.shape, Group):
            self._schedulers_tag = batch.tag
            return await self._start_on(batch, [self._job.nodes[:1]])
        in_turn = sorted(self._job.nodes, key=self._endings.__getitem__)
        chosen = fitting.choose(batch.shape, batch.count, in_turn, self._placed.values())
        if not chosen:
            full = OverQuota("the allocation is full")
            full.held_by = frozenset(job.id or job.tag for job in self._placed)
            raise full
        self._placed |= {job: (batch.shape, nodes) for job, nodes in zip(jobs, chosen, strict=True)}
        try:
            ids = await self._start_on(batch, chosen)
        finally:
            held = [self._placed.pop(job) for job in jobs]
        for index, job_id in enumerate(ids):
            self._placed[JobRef(batch.account, batch.tag, index, job_id)] = held[index]
        return ids

    async def poll(self, viewer: Account, jobs: Sequence[JobRef]) -> dict[JobRef, Seen]:
        """A scheduler that has ended has most likely done so with the whole allocation."""
        seen = await super().poll(viewer, jobs)
        for job in jobs:
            if job.tag == self._schedulers_tag and job.id and seen[job].state is State.ENDED:
                try:
                    await find_own_job(viewer)
                except (BackendError, OSError) as error:
                    seen[job] = Seen(State.ENDED, str(error), interrupted=True)
        return seen

    async def _start_on(self, batch: JobBatch, chosen: Sequence[Sequence[Node]]) -> list[str]:
        """Start the batch. `chosen` has the nodes of each of its jobs."""
        commands = (shlex.join(node.launcher) for nodes in chosen for node in nodes)
        opening = [
            env_file(variables.of_own_job(os.environ)).decode(),
            f"commands=({shlex.join(commands)})",
            f"first=$(($1 * {batch.shape.job_nodes}))",
        ]
        launcher = NodeLauncher("""eval "${commands[first + node]}" '"$@"'""")
        named = env_file({"KLUSTER_ALLOCATION": self._job.name}).decode()
        await write_self_contained(batch, opening, "$1", launcher=launcher, prologue=[named])
        return await self._start(batch)
