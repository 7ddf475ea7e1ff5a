"""The PBS job that this process is in."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from ..account import Account
from ..base import BackendError, Node, OwnJob
from ..nodes import memory_share
from . import replies

_RESOURCE = re.compile(r"(ncpus|ngpus|mem)=(\d{1,20})([kmgt]?)", re.I)


async def own_job(account: Account, job_id: str, node_file: str) -> OwnJob:
    """The node file has a line for each place that pbsdsh can start a command in."""
    reply = await account.run(["qstat", "-f", job_id])
    job = replies.jobs(reply)[0].get(replies.number(job_id), {})
    if job.get("job_state") != "R":
        raise BackendError(f"PBS's job {job_id} is not running")
    lines = Path(node_file).read_text().split()
    hosts = list(dict.fromkeys(lines))
    granted = _in_chunks(job) if "exec_vnode" in job else _by_torque(job, lines)
    if len(granted) != len(hosts) or not hosts:
        raise BackendError(f"the nodes in {node_file} are not those of PBS's job {job_id}")
    nodes = []
    for host, has in zip(hosts, granted, strict=True):
        launcher, cores = ("pbsdsh", "-n", str(lines.index(host)), "--"), has["ncpus"] or 1
        nodes.append(Node(launcher, cores, has["mem"] or memory_share(cores), has["ngpus"]))
    return OwnJob(f"PBS's job {job_id}", nodes)


def _in_chunks(job: replies.Record) -> list[Counter[str]]:
    """Each host's resources. `exec_host` and `exec_vnode` both list the job's chunks in order."""
    granted = defaultdict[str, Counter[str]](Counter)
    chunks = re.findall(r"\(([^()]*)\)", job["exec_vnode"])
    for host, chunk in zip(job.get("exec_host", "").split("+"), chunks, strict=False):
        granted[host.partition("/")[0]] += _amounts(chunk)
    return list(granted.values())


def _by_torque(job: replies.Record, lines: list[str]) -> list[Counter[str]]:
    """Torque's node file has a line for each core, and its `mem` is for the whole job."""
    gpus = Counter(re.findall(r"([^+]+)-gpu/", job.get("exec_gpus", "")))
    memory = _amounts(f"mem={job.get('Resource_List.mem')}")["mem"]
    return [
        Counter(ncpus=cores, mem=memory * cores // len(lines), ngpus=gpus[host])
        for host, cores in Counter(lines).items()
    ]


def _amounts(text: str) -> Counter[str]:
    found = Counter[str]()
    for name, number, unit in _RESOURCE.findall(text):
        found[name] += int(number) * 1024 ** " kmgt".index(unit.lower() or " ")
    return found
