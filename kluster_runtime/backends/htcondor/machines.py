"""Whether any of the pool's machines could run an idle job. HTCondor lets it wait for ever."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches

from ...spec.units import format_memory
from ..account import Account
from ..base import BackendError, JobRef, Seen, State
from . import directives, replies
from .replies import Ad

# Seconds. A machine may be restarting, or be started for the job.
_PATIENCE, _PATIENCE_IF_IT_GROWS = 120, 3600
_FIRST_LOOK, _ANSWERS_LAST, _RETRIES = 3, 30, 120
_QUERIES_IN_A_POLL = 8
_GROWS = "GLIDEIN_Site isnt undefined || EC2InstanceID isnt undefined || Offline =?= true"
_IMAGES = {
    "WantSIF": "HasSIF",
    "WantDockerImage": "HasDockerURL",
    "WantSandboxImage": "HasSandboxImage",
}
# Such a requirement may come true later: it depends on the time, or on what is free.
_CHANGES = re.compile(
    r"\b(Job|Num|Child|Remote|Clock|(Memory|Cpus|Disk|GPUs|State|Start|eval|random)\b)"
    r"|Activity|Load|Idle|Time|Free|Avail|Usage",
    re.I,
)
_TEXT = r'"(?:\\.|[^"\\])*"'
_TEXT_OR_NAME = re.compile(rf"{_TEXT}|\b(MY\.|TARGET\.)?([a-z_]\w*)\b(?!\s*\()", re.I)


class Machines:
    """Each question is for one slot at most, and its answer serves all jobs for a while."""

    def __init__(self) -> None:
        self._answers: dict[tuple[str, ...], tuple[float, str]] = {}
        self._queries_left = 0
        self._given_up: dict[tuple[int, str, int], float] = {}
        """By owner, lack and patience: when a job waited in vain. Its retries need not."""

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
        self._given_up = {key: at for key, at in self._given_up.items() if now < at + _RETRIES}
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
                patience = ad.get("KlusterPatience", usual)
                if waited >= patience:
                    self._given_up[job.account.uid, lack, patience] = now
                hopeless = (job.account.uid, lack, patience) in self._given_up
                longer = ". If such machines start on demand, add '+KlusterPatience = SECONDS'"
                words = f"no machine in the pool {lack}{f'{longer} to directives' * hopeless}"
                seen[job] = Seen(State.PENDING, words, replies.job_id(ad), hopeless=hopeless)
        return seen

    async def _lack(self, viewer: Account, job: JobRef, ad: Ad) -> str:
        cores, memory = ad.get("RequestCpus", 1), ad.get("RequestMemory", 0)
        gpus, disk = ad.get("RequestGPUs", 0), replies.disk(ad)
        sizes = {
            f"TotalSlotCpus >= {cores}": f"has {cores} cores; lower cores or processes",
            f"TotalSlotMemory >= {memory}": (
                f"has {format_memory(memory * 2**20)} of memory; lower memory or processes"
            ),
            f"(TotalSlotGPUs ?: 0) >= {gpus}": f"has {gpus} GPUs; lower gpus or processes",
            f"TotalSlotDisk >= {disk}": (
                f"has {format_memory(disk * 2**10)} of disk; ask for less with the directive "
                "request_disk"
            ),
        }
        given = directives.parse(job.directives)
        sizes |= dict(filter(None, (_custom_resource(*it) for it in dict(given).items())))
        if not await self._has(viewer, " && ".join(sizes)):
            if not await self._has(viewer, "true"):
                return "is running at present"
            for needed, lack in sizes.items():
                if not await self._has(viewer, needed):
                    return lack
            return "has the job's cores, memory and other resources together; lower one of them"
        for ability in (_IMAGES[it] for it in _IMAGES if ad.get(it)):
            if not await self._has(viewer, ability):
                return f"runs such an image ({ability}); change environment"
        for value in (value for key, value in given if key == "requirements"):
            if await self._never_true(viewer, ad, value):
                return f"meets '{value}'; change that directive"
        kind = re.fullmatch(r"/Expr\((.*)\)/", ad.get("RequireGPUs", ""))
        if kind and await self._never_true(viewer, ad, kind[1], "countMatches({}, AvailableGPUs)"):
            return "has such GPUs; change gpu_type, or the directives for GPUs"
        return ""

    async def _never_true(self, viewer: Account, ad: Ad, needed: str, slot: str = "{}") -> bool:
        """Whether no slot meets a job's expression, once the job's own values are filled in."""
        own: dict[str, str] = {}

        def filled(word: re.Match[str]) -> str:
            scope, name = (word[1] or "").upper(), word[2] or word[0]
            otherwise = "undefined" if scope == "MY." else name
            return name if scope == "TARGET." else own.get(name.lower(), otherwise)

        async def is_met() -> bool:
            return await self._has(viewer, slot.format(_TEXT_OR_NAME.sub(filled, needed)))

        names = [name for _, name in _TEXT_OR_NAME.findall(needed) if name]
        if _CHANGES.search(re.sub(_TEXT, "", needed)) or await is_met():
            return False
        asked = "-long", "-attributes", ",".join(["ProcId", *names]), replies.job_id(ad)
        shown = await self._prints(viewer, "condor_q", "-allusers", *asked)
        own = {name.lower(): it for name, it in re.findall(r"^(\w+) = (.*)", shown, re.M)}
        plain = (re.fullmatch(rf"{_TEXT}|[\d.E+-]+|true|false", it) for it in own.values())
        return bool(own) and all(plain) and not await is_met()

    async def _may_grow(self, viewer: Account) -> bool:
        """Whether machines come and go, or jobs can flock to other pools."""
        if await self._has(viewer, _GROWS) or not await self._has(viewer, "true"):
            return True
        with suppress(OSError):
            return bool(await self._prints(viewer, "condor_config_val", "FLOCK_TO"))
        return False

    async def _has(self, viewer: Account, slot: str) -> bool:
        which = "-limit", "1", "-constraint", f"({slot})"
        return bool(await self._prints(viewer, "condor_status", *which, "-af", "Name"))

    async def _prints(self, viewer: Account, *command: str) -> str:
        if command not in self._answers:
            if not self._queries_left:
                raise BackendError("the question waits for the next poll")
            self._queries_left -= 1
            reply = await viewer.run(command)
            if reply.code != 0 and not reply.err.startswith("Not defined"):
                self._queries_left = 0
                raise BackendError(reply.message)
            self._answers[command] = time.monotonic() + _ANSWERS_LAST, reply.out.strip()
        return self._answers[command][1]


def _custom_resource(key: str, value: str) -> tuple[str, str] | None:
    """HTCondor takes any unknown `request_NAME` for one. Returns its test, and words for a lack."""
    usual, name = ("cpus", "memory", "gpus", "disk"), key.removeprefix("request_")
    if name in (key, *usual) or not re.fullmatch(r"[a-z]\w* [0-9]+(\.[0-9]+)?", f"{name} {value}"):
        return None
    meant = "".join(f" (did you mean request_{it}?)" for it in get_close_matches(name, usual, 1))
    needed = f"(TotalSlot{name} ?: {name} ?: 0) >= {value}"
    return needed, f"has {value} of the resource {name!r}; change the directive {key}{meant}"
