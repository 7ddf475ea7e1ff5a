"""Whether any of the pool's machines could run an idle job. HTCondor lets it wait for ever."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress

from ...spec.units import format_memory
from ..account import Account
from ..base import BackendError, JobRef, Seen, State
from . import directives, replies
from .replies import Ad

# Seconds. A machine may be restarting, or be started for the job.
_PATIENCE, _PATIENCE_IF_IT_GROWS = 120, 3600
_FIRST_LOOK, _ANSWERS_LAST = 3, 30
_QUERIES_IN_A_POLL = 8
_GROWS = "GLIDEIN_Site isnt undefined || EC2InstanceID isnt undefined || Offline =?= true"
_IMAGES = {
    "WantSIF": "HasSIF",
    "WantDockerImage": "HasDockerURL",
    "WantSandboxImage": "HasSandboxImage",
}
# Such a requirement depends on the job's ad, or on what is free at the moment.
_NOT_OF_A_MACHINE = re.compile(
    r"\b(MY\.|Request|Job|Num|Owner|(Memory|Cpus|Disk|GPUs|State|Activity|LoadAvg)\b)", re.I
)


class Machines:
    """Each question is for one slot at most, and its answer serves all jobs for a while."""

    def __init__(self) -> None:
        self._answers: dict[tuple[str, ...], tuple[float, bool]] = {}
        self._queries_left = 0

    async def summary(self, account: Account) -> str:
        reply = await account.run(["condor_status", "-compact", "-af", "Machine"])
        if reply.code != 0:
            raise BackendError(reply.message)
        count = len(set(reply.out.split()))
        return f"{count} machine{'s' * (count != 1)} in its pool"

    async def unmatched(self, viewer: Account, idle: Mapping[JobRef, Ad]) -> dict[JobRef, Seen]:
        """What to tell of the jobs that no machine fits, however free it may become."""
        now, self._queries_left = time.monotonic(), _QUERIES_IN_A_POLL
        self._answers = {key: it for key, it in self._answers.items() if now < it[0]}
        seen: dict[JobRef, Seen] = {}
        lacks: dict[str, tuple[str, bool]] = {}
        for job, ad in idle.items():
            if (waited := replies.seconds_in_state(ad)) < _FIRST_LOOK:
                continue
            if job.tag not in lacks:
                lacks[job.tag] = "", False
                with suppress(BackendError, OSError):
                    lack = await self._lack(viewer, job, ad)
                    lacks[job.tag] = lack, bool(lack) and await self._may_grow(viewer)
            lack, grows = lacks[job.tag]
            if lack:
                usual = _PATIENCE_IF_IT_GROWS if grows else _PATIENCE
                hopeless = waited >= ad.get("KlusterPatience", usual)
                longer = ". If such machines start on demand, add '+KlusterPatience = SECONDS'"
                words = f"no machine in the pool {lack}{f'{longer} to directives' * hopeless}"
                seen[job] = Seen(State.PENDING, words, replies.job_id(ad), hopeless=hopeless)
        return seen

    async def _lack(self, viewer: Account, job: JobRef, ad: Ad) -> str:
        cores, memory = ad.get("RequestCpus", 1), ad.get("RequestMemory", 0)
        gpus, disk = ad.get("RequestGPUs", 0), ad.get("RequestDisk", 0)
        sizes = {
            f"TotalSlotCpus >= {cores}": f"has {cores} cores; lower cores or processes",
            f"TotalSlotMemory >= {memory}": (
                f"has {format_memory(memory * 2**20)} of memory; lower memory or processes"
            ),
            f"(TotalSlotGPUs ?: 0) >= {gpus}": f"has {gpus} GPUs; lower gpus or processes",
            f"TotalSlotDisk >= {disk}": (
                f"has {format_memory(disk * 2**10)} of disk; lower request_disk in directives"
            ),
        }
        if not await self._has(viewer, " && ".join(sizes)):
            if not await self._has(viewer, "true"):
                return "is running at present"
            for needed, lack in sizes.items():
                if not await self._has(viewer, needed):
                    return lack
            return "has the job's cores, memory, GPUs and disk together; lower one of them"
        others = {
            re.sub(r"\bTARGET\.", "", value, flags=re.I): f"meets '{value}'; change that directive"
            for key, value in directives.parse(job.directives)
            if key == "requirements" and not _NOT_OF_A_MACHINE.search(value)
        }
        if kind := re.fullmatch(r"/Expr\((.*)\)/", ad.get("RequireGPUs", "")):
            others[f"countMatches({kind[1]}, AvailableGPUs) > 0"] = "has such GPUs; change gpu_type"
        for ability in (_IMAGES[it] for it in _IMAGES if ad.get(it)):
            others[ability] = f"runs such an image ({ability}); change environment"
        for needed, lack in others.items():
            if not await self._has(viewer, needed):
                return lack
        return ""

    async def _may_grow(self, viewer: Account) -> bool:
        """Whether machines come and go, or jobs can flock to other pools."""
        if await self._has(viewer, _GROWS) or not await self._has(viewer, "true"):
            return True
        with suppress(OSError):
            return await self._prints(viewer, "condor_config_val", "FLOCK_TO")
        return False

    async def _has(self, viewer: Account, slot: str) -> bool:
        which = "-constraint", f"({slot})"
        return await self._prints(viewer, "condor_status", "-limit", "1", *which, "-af", "Name")

    async def _prints(self, viewer: Account, *command: str) -> bool:
        if command not in self._answers:
            if not self._queries_left:
                raise BackendError("the question waits for the next poll")
            self._queries_left -= 1
            reply = await viewer.run(command)
            if reply.code != 0 and not reply.err.startswith("Not defined"):
                self._queries_left = 0
                raise BackendError(reply.message)
            self._answers[command] = time.monotonic() + _ANSWERS_LAST, bool(reply.out.strip())
        return self._answers[command][1]
