"""Why Slurm keeps a job waiting, in plain words, and whether that can pass.

The patterns cover the reasons of Slurm 22.05 to 26.05. One that is not here is shown as it is.
"""

import re
from enum import Enum, auto
from functools import lru_cache


class Wait(Enum):
    PASSING = auto()
    OWN_LIMIT = auto()
    """It passes if enough of its owner's other jobs end."""
    HOPELESS = auto()


_NODES = "choose another queue"
_LIMIT = "or choose another queue or qos"
_TABLE = {
    Wait.HOPELESS: {
        r"PartitionTimeLimit|\w+(WallDuration|Minutes)PerJob\w*": (
            f"its walltime is over the limit; lower walltime, {_LIMIT}"
        ),
        r"PartitionNodeLimit|QOSMinNode|\w+MaxNodePerJobLimit": (
            f"jobs with this number of nodes are not taken there; change nodes, {_LIMIT}"
        ),
        r"\w+MaxCpuPer(JobLimit|Node)": f"it has too many cores; lower cores, {_LIMIT}",
        r"\w+MaxMem(ory)?Per(Job|Node)|MaxMemPerLimit": (
            f"it has too much memory; lower memory, {_LIMIT}"
        ),
        r"\w+MaxGRESPer(Job|Node)": f"it has too many GPUs; lower gpus, {_LIMIT}",
        r"\w+Max\w+Per(Job|Node)": f"it is too large; lower cores, memory or gpus, {_LIMIT}",
        r"QOSMinGRES": f"only jobs with more GPUs are taken there; raise gpus, {_LIMIT}",
        r"QOSMin\w+": f"only larger jobs are taken there; raise cores or memory, {_LIMIT}",
        r"AssocGrp\w+(?<!Run)Minutes(Limit)?|AssocGrpWallLimit": (
            "the account's budget does not cover it; choose another account, or lower walltime"
        ),
        r"QOSGrp\w+(?<!Run)Minutes(Limit)?|QOSGrpWallLimit|QOSUsageThreshold": (
            "the QOS's budget does not cover it; choose another qos, or lower walltime"
        ),
        r"AccountNotAllowed|Job's account not permitted.*": (
            "the queue is closed to this account; choose another account or queue"
        ),
        r"QOSNotAllowed|InvalidQOS|Job's QOS not permitted.*": (
            "this QOS may not be used there; choose another qos or queue"
        ),
        r"uid \d+ not in group permitted.*": f"the queue is closed to you; {_NODES}",
        # Right after a submit, Slurm shows this for any of the partition's limits.
        r"PartitionConfig": (
            "it does not fit the queue; lower walltime, cores, memory or gpus, check directives, "
            f"or {_NODES}"
        ),
        r"BadConstraints": (
            f"no node there fits it; check cores, memory, gpus and directives, or {_NODES}"
        ),
        r"DependencyNeverSatisfied|Reservation(Deleted|Invalid)": (
            "the job or the reservation that it waits for is gone; change directives"
        ),
        r"JobHoldMaxRequeue|launch failed requeued held": (
            "Slurm holds it, since it failed to start on its node; ask the admin, or leave that "
            "node out with --exclude in directives"
        ),
    },
    Wait.OWN_LIMIT: {
        r"QOSMaxJobsPerUserLimit|AssocMaxJobsLimit": "you are at your limit on running jobs",
        r"QOSMaxCpuPerUserLimit": "you are at your limit on cores",
        r"QOSMaxMemoryPerUser": "you are at your limit on memory",
        r"QOSMaxGRESPerUser": "you are at your limit on GPUs",
        r"QOSMax\w+PerUser(Limit)?": "you are at one of the QOS's limits for a user",
    },
    # InvalidAccount is here because Slurm 22.05 shows it for sound jobs, at sites with no accounts.
    Wait.PASSING: {
        r"Priority": "other jobs are ahead in the queue",
        r"Resources|MaxPoweredUpNodes": "no node is free yet",
        r"ReqNodeNotAvail.*|Nodes required .*|NodeDown": "the nodes are down or reserved",
        r"Partition(Down|Inactive)": "the queue is closed for now",
        r"Reservation": "its reservation has not begun",
        r"BeginTime": "its start time has not come",
        r"Dependency": "another job must end first",
        r"Licenses": "no license is free yet",
        r"JobHeldUser": "it is held, until `scontrol release`",
        r"JobHeldAdmin": "an admin holds it",
        r"InvalidAccount": "Slurm has not confirmed its account",
        r"Max\w+RunMinsPerUser": "your running jobs have booked all the time that they may",
        r"(AssocGrp|Association)\w+|Max\w+PerAccount": "your account is at one of its limits",
        r"QOSGrp\w+|QOS(Job|Resource|Time)Limit": "the QOS is at a limit that its users share",
        r"Prolog|Cleaning|BurstBuffer\w+": "its node is being prepared",
    },
}
_PATTERNS = [
    (re.compile(pattern), wait, words)
    for wait, reasons in _TABLE.items()
    for pattern, words in reasons.items()
]


@lru_cache(256)
def explain(reason: str) -> tuple[Wait, str]:
    """Sort one of squeue's reasons, and give its words. They end with Slurm's own."""
    for pattern, wait, words in _PATTERNS if len(reason) < 1000 else ():
        if pattern.fullmatch(reason):
            return wait, f"{words} ({reason})"
    return Wait.PASSING, reason
