"""What can be found out about a cell where qconf is denied.

Son of Grid Engine 8.1.9 answers qconf only on admin hosts. Any submit host may list queues'
resources, and have requests verified against an empty cell.
"""

import re
from collections.abc import Collection

from ..account import Account, Reply
from ..base import BackendError
from .cell import USUAL_ENVIRONMENTS, Cell, ParallelEnvironment, Resource
from .directives import MEMORY
from .replies import NO_ANSWER, size

_MOST_HOSTS = 4


async def describe(account: Account, wanted: Collection[str]) -> Cell:
    """Only the resources that are `wanted`, by name in lower case, are tried as consumables."""
    shown = await account.run(["qstat", "-F", "-q", "*", "-s", "s"])
    if shown.code != 0:
        raise BackendError(shown.message)
    values = re.findall(r"^\t[ghq](\w):([\w.-]+)=(.*)", shown.out, re.M)
    counted = {name for source, name, _ in values if source == "c"}
    flags = {name for _, name, value in values if value in ("1.000000", "true")}
    resources = {}
    for name in sorted({name for _, name, _ in values}):
        kind = "MEMORY" if name.lower() in MEMORY else "BOOL" if name in flags else ""
        # A lower limit or load report hides the count. No consumable may be a soft request.
        consumable = name.lower() in wanted and (
            name in counted
            or "consumable" in (await verify(account, "-soft", "-l", f"{name}=1")).err
        )
        counting = await _counting(account, name) if consumable else "NO"
        resources[name] = Resource(name, kind, counting)

    refusal = await verify(account, "-q", "*", "-pe", "*", "9999999")
    names = sorted(set(re.findall(r'in PE "([\w.-]+)"', refusal.err))) or [
        it for it in USUAL_ENVIRONMENTS if (await account.run(["qselect", "-pe", it])).code == 0
    ]
    environments = [
        ParallelEnvironment(it, "$pe_slots" if it in USUAL_ENVIRONMENTS else None) for it in names
    ]
    return Cell(resources, environments, [], from_qconf=False)


async def verify(account: Account, *options: str) -> Reply:
    """The master's verdict on a request. Nothing is submitted. Some sites insist on a walltime."""
    request = ["-b", "y", "-w", "v", "-hard", "-l", "h_rt=60", *options, "true"]
    reply = await account.run(["qsub", *request])
    if reply.code is None or reply.code < 0 or NO_ANSWER.search(reply.err):
        raise BackendError(reply.message)
    return reply


async def _counting(account: Account, name: str) -> str:
    """A job of two slots can have most of what a host has only if that is counted once."""
    too_much = f"{name}=999999999{'G' if name.lower() in MEMORY else ''}"
    refusal = await verify(account, "-q", "*", "-l", too_much)
    offer = rf'"([\w.@-]+)" because it offers only [hq]c:{re.escape(name)}=([\d.]+\w?)'
    offers = [(place, size(it) or 0) for place, it in re.findall(offer, refusal.err) if size(it)]
    for place, amount in offers[:_MOST_HOSTS]:
        there = ["-q", place if "@" in place else f"*@{place}", "-pe", "*", "2"]
        for counting, share in (("JOB", 0.75), ("YES", 0.25)):
            if (await verify(account, *there, "-l", f"{name}={amount * share}")).code == 0:
                return counting
    return "UNKNOWN"
