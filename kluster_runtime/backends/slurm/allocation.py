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
OVER_MEMORY = r"exceeded (virtual )?memory limit \(\d+ > \d+\)"


async def own_job(account: Account, job_id: str) -> OwnJob:
    reply = await account.run(["scontrol", "--details", "show", "job", job_id])
    nodes = []
    # A heterogeneous job has a record for each part. An array's other jobs may be shown too.
    for shown in re.split(r"^JobId=", reply.out, flags=re.M):
        part = re.match(rf"\d+ HetJobId={re.escape(job_id)} HetJobOffset=(\d+)", shown)
        if (part or shown.split()[:1] == [job_id]) and "JobState=RUNNING" in shown:
            step = [f"--jobid={job_id}", *([f"--het-group={part[1]}"] if part else [])]
            nodes += await _nodes(account, shown, step)
    if not nodes:
        raise BackendError(f"Slurm's job {job_id} is not running: {reply.err.strip()}".strip(": "))
    return OwnJob(f"Slurm's job {job_id}", nodes, f"{OVER_MEMORY}|task 0: Out Of Memory")


async def _nodes(account: Account, shown: str, step: list[str]) -> list[Node]:
    nodes = []
    for names, cpus, mebibytes, gres in _NODES.findall(shown):
        cores, gpus = len(numbers(cpus)) or 1, _GPUS.findall(gres)
        memory = int(mebibytes) * 2**20 or memory_share(cores)
        count, types = sum(int(it) for _, it in gpus), {it for it, _ in gpus}
        size = [
            "--nodes=1",
            "--ntasks=1",
            "--mem=0",
            f"--gres={f'gpu:{count}' if count else 'none'}",
        ]
        gpu_type = types.pop() if len(types) == 1 else ""
        for name in (await account.run(["scontrol", "show", "hostnames", names])).out.split():
            launcher = (*SRUN, *step, *size, f"--nodelist={name}")
            nodes.append(Node(launcher, cores, memory, count, gpu_type))
    return nodes
