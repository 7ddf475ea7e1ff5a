"""What a site has named its resources, parallel environments and projects, as qconf tells."""

import re
from dataclasses import dataclass

from ..account import Account
from ..base import BackendError

USUAL_ENVIRONMENTS = ("smp", "threaded", "threads", "openmp", "omp", "sharedmem", "shared", "shm")


class NotAnAdminHost(BackendError):
    """qconf shows nothing to this host."""


@dataclass(frozen=True)
class Resource:
    name: str
    kind: str
    consumable: str
    """NO; YES, for one that counts once for each slot; JOB; HOST; or UNKNOWN."""


@dataclass(frozen=True)
class ParallelEnvironment:
    name: str
    rule: str | None
    """`$pe_slots` for all slots on one host, a number of slots on each host, or a looser rule.
    None if the cell does not tell."""
    starts_tasks: bool = False
    """Whether `qrsh -inherit` may start a command on the job's other hosts."""

    def slots_per_host(self, cores: int, nodes: int) -> int | None:
        """What a job must take on each host to have `cores` there. None if it cannot be sure to."""
        if self.rule is None:  # The user vouches for it, and the job checks what it has got.
            return cores
        if re.fullmatch("[0-9]{1,6}", self.rule):
            fits = int(self.rule) >= cores and (nodes == 1 or self.starts_tasks)
            return int(self.rule) if fits else None
        return cores if nodes == 1 and (self.rule == "$pe_slots" or cores == 1) else None


@dataclass(frozen=True)
class Cell:
    resources: dict[str, Resource]
    """Those that a job may ask for, by name and by short name."""
    environments: list[ParallelEnvironment]
    projects: list[str]
    from_qconf: bool = True
    """If not, projects are unknown, and the rest is what probes have found."""


async def describe(account: Account) -> Cell:
    resources = {}
    for line in (await _qconf(account, "-sc")).splitlines():
        row = line.split()
        if len(row) >= 8 and row[4] in ("YES", "FORCED"):
            resources[row[0]] = resources[row[1]] = Resource(row[0], row[2], row[5])
    shown = [word for name in await _names(account, "-spl") for word in ("-sp", name)]
    environments = []
    for text in (await _qconf(account, *shown)).split("pe_name ")[1:] if shown else ():
        keys = dict(re.findall(r"^(\w+) +(\S+)", f"name {text}", re.M))
        starts_tasks = keys.get("control_slaves") == "TRUE"
        environments.append(
            ParallelEnvironment(keys.get("name", ""), keys.get("allocation_rule", ""), starts_tasks)
        )
    return Cell(resources, environments, await _names(account, "-sprjl"))


async def _names(account: Account, option: str) -> list[str]:
    return re.findall(r"^\w\S*$", await _qconf(account, option), re.M)


async def _qconf(account: Account, *options: str) -> str:
    reply = await account.run(["qconf", *options])
    if reply.code == 1 and re.search(r"^no [\w ]{1,40} defined", reply.err, re.M):
        return ""
    if reply.code == 1 and re.search("is (no|not an) admin host", reply.err):
        raise NotAnAdminHost(reply.message)
    if reply.code != 0:
        raise BackendError(f"Grid Engine does not answer: {reply.message}")
    return reply.out
