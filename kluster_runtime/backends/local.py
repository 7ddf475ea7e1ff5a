"""Jobs as processes on this host. Each has its own process group, and outlives the gateway."""

import glob
import os
from collections.abc import Sequence
from contextlib import suppress

import psutil

from ..errors import SpecError
from ..spec.cluster import Group, JobShape
from ..spec.gpus import VENDORS
from ..spec.policy import Policy
from ..spec.units import NEVER, format_memory
from .account import Account
from .base import Backend, BackendError, JobBatch, JobRef, Seen, State
from .script import job_script

# Does for one job what a batch system would: enforce its time, and leave no process behind.
# It holds the starter's output open until its first line, so a poll after the submit finds it.
# Arguments: tag, index, script, seconds.
_KEEPER = """\
exec >>"${3%.sh}.$2.log" 2>&1
trap '(sleep 5; kill -KILL 0) &' TERM
if [ "$4" != 0 ]; then (sleep "$4"; echo "kluster: the walltime is over"; kill -TERM 0) & fi
read -r shebang <"$3"
${shebang#??} "$3" "$2" & job=$!
while kill -0 $job 2>/dev/null; do wait $job; status=$?; done
echo "kluster: the job ended with status $status"
kill -KILL 0
"""
# Arguments: keeper, tag, count, script, seconds. `set -m` gives each job its process group.
_START = """\
set -m
for ((index = 0; index < $3; index++)); do
  bash -c "$1" kluster-job "$2" $index "$4" "$5" </dev/null &
  echo $!
done
"""


class Local(Backend):
    commands = ("bash",)
    has_walltime = has_queues = assigns_gpus = False

    async def submit(self, batch: JobBatch) -> list[str]:
        await self.write_batch(batch)
        return await self._start(batch)

    async def write_batch(self, batch: JobBatch) -> list[str]:
        await batch.account.write(batch.folder, {batch.script.name: job_script(batch, [], "$1")})
        return ["bash", str(batch.script), "0"]

    async def _start(self, batch: JobBatch) -> list[str]:
        """Run the batch's script once for each of its jobs."""
        seconds = 0 if batch.shape.walltime == NEVER else batch.shape.walltime
        arguments = [_KEEPER, batch.tag, str(batch.count), str(batch.script), f"{seconds:.10g}"]
        reply = await batch.account.run(["bash", "-c", _START, "kluster", *arguments], batch.folder)
        if reply.code != 0 or len(reply.out.split()) != batch.count:
            raise BackendError(reply.message)
        return reply.out.split()

    async def poll(self, viewer: Account, jobs: Sequence[JobRef]) -> dict[JobRef, Seen]:
        pids = [int(job.id) for job in jobs if job.id]
        keepers = _keepers(pids if len(pids) == len(jobs) else None)
        seen = {}
        for job in jobs:
            pid = keepers.get((job.account.uid, job.tag, str(job.index)))
            alive = pid is not None and job.id in (None, pid)
            seen[job] = Seen(State.RUNNING, id=pid) if alive else Seen(State.ENDED)
        return seen

    async def cancel(self, account: Account, ids: Sequence[str]) -> None:
        await account.run(["bash", "-c", 'kill -TERM -- "$@"', "kluster", *(f"-{i}" for i in ids)])

    async def check(self, account: Account, policy: Policy) -> str:
        await account.run(["bash", "-c", "true"])
        return f"local, {_cores()} cores and {format_memory(psutil.virtual_memory().total)}"

    def capacity(self, group: Group) -> int:
        fitting = min(_cores() // group.cores, psutil.virtual_memory().total // group.memory)
        # With no device in sight, the GPUs are only declared, or gpu_check will say what is wrong.
        devices = group.gpus and len(glob.glob(VENDORS[group.gpu_vendor].device_files))  # noqa: PTH207
        return min(fitting, max(1, devices // group.gpus)) if devices else fitting

    def check_directives(self, shape: JobShape, policy: Policy) -> None:
        if shape.directives:
            raise SpecError(
                f"directives: {shape.directives[0]!r} has no batch system to go to; "
                "remove it, or choose another backend"
            )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _keepers(pids: Sequence[int] | None) -> dict[tuple[int, str, str], str]:
    """The keepers among `pids`, or among all processes, by owner, tag and index."""
    found = {}
    for pid in psutil.pids() if pids is None else pids:
        with suppress(psutil.Error, ProcessLookupError):
            process = psutil.Process(pid)
            argv = process.cmdline()
            # A keeper's subshells have its arguments too, but do not lead the group.
            if argv[3:4] == ["kluster-job"] and len(argv) > 5 and os.getpgid(pid) == pid:
                found[process.uids().real, argv[4], argv[5]] = str(pid)
    return found
