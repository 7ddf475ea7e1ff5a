"""The Slurm job that this process is in, and starting a command on a job's nodes."""

import re

from ..account import Account
from ..base import BackendError, Node, OwnJob
from ..nodes import memory_share, numbers

# The step has all of the job's resources on its nodes, beside any other. Kluster decides what
# the end of one node means for the rest.
SRUN = [
    "srun", "--job-name=workers", "--ntasks-per-node=1", "--overlap", "--whole", "--cpu-bind=none",
    "--mpi=none", "--kill-on-bad-exit=0", "--wait=0", "--export=ALL", "--input=none", "--quiet",
]  # fmt: skip
_NODES = re.compile(r"^ +Nodes=(\S+) CPU_IDs=([\d,-]+) Mem=(\d+) GRES(?:_IDX)?=(\S*)$", re.M)
# As in `gpu:a100:2(IDX:0-1)`.
_GPUS = re.compile(r"(?:^|,)gpu(?::([^:(,]+))?:(\d+)(?=[(,]|$)")


async def own_job(account: Account, job_id: str) -> OwnJob:
    reply = await account.run(["scontrol", "--details", "show", "job", job_id])
    # The id of an array's last job is also that of the array, so others may be shown too.
    records = (
        it for it in re.split(r"^JobId=", reply.out, flags=re.M) if it.split()[:1] == [job_id]
    )
    shown, nodes = next(records, ""), []
    if "JobState=RUNNING" not in shown:
        raise BackendError(f"Slurm's job {job_id} is not running: {reply.err.strip()}".strip(": "))
    for names, cpus, mebibytes, gres in _NODES.findall(shown):
        cores, gpus = len(numbers(cpus)), _GPUS.findall(gres)
        memory = int(mebibytes) * 2**20 or memory_share(cores)
        count, types = sum(int(it) for _, it in gpus), {it for it, _ in gpus}
        step = [f"--jobid={job_id}", "--nodes=1", "--ntasks=1", "--mem=0"]
        step += [f"--gres=gpu:{count}" if count else "--gres=none"]
        for name in (await account.run(["scontrol", "show", "hostnames", names])).out.split():
            launcher = (*SRUN, *step, f"--nodelist={name}")
            nodes.append(
                Node(launcher, cores, memory, count, min(types) if len(types) == 1 else "")
            )
    if not nodes:
        raise BackendError(f"cannot tell the nodes of Slurm's job {job_id} from {shown[-300:]!r}")
    return OwnJob(f"Slurm's job {job_id}", nodes)
