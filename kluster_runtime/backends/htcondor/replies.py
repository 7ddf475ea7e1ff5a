"""What HTCondor's commands print, and what a job's ad says about it."""

import json
import re
from dataclasses import replace
from typing import Any

from ..account import Reply
from ..base import BackendError, Seen, State
from .sandbox import NO_PYTHON

Ad = dict[str, Any]

NO_ANSWER = re.compile(
    r"Can't find address|Failed to connect|timed? ?out|CEDAR:|SECMAN:2007"
    r"|Failed to commit job submission into the queue\.\s*$",
    re.I,
)
QUOTA = re.compile(r"MAX_JOBS_(PER_OWNER|PER_SUBMISSION|SUBMITTED)")
GONE = re.compile(r"not found|already (marked|completed)|Couldn't find/remove", re.I)
UNUSED = re.compile(r"the line '(\S+) = .*' was unused")
LEFT = "left the queue"
"""A key that marks an ad from the history."""
PAUSES = (1, 15, 16)
"""The holds that are no failures: by condor_hold, by a directive, and for spooling."""

_NUMBER = int | float
ATTRIBUTES: dict[str, Any] = {
    "ClusterId": int, "ProcId": int, "JobStatus": int, "Owner": str, "KlusterTag": str,
    "KlusterRestarts": int, "KlusterPatience": int, "NumJobStarts": int, "Iwd": str,
    "HoldReason": str, "HoldReasonCode": int, "HoldReasonSubCode": int,
    "LastHoldReason": str, "LastHoldReasonCode": int, "LastHoldReasonSubCode": int,
    "VacateReason": str, "JobDisconnectedDate": int,
    "RemoveReason": str, "ExitCode": int, "ExitSignal": int, "LastRejMatchReason": str,
    "ServerTime": int, "EnteredCurrentStatus": int, "JobCurrentStartDate": int,
    "RemoteWallClockTime": _NUMBER, "AllowedJobDuration": int, "RequestCpus": int,
    "RequestMemory": int, "RequestDisk": int | str, "RequestGPUs": int, "RequireGPUs": str,
    "TransferInputSizeMB": int, "KlusterPythonDisk": int,
    "WantSIF": bool, "WantDockerImage": bool, "WantSandboxImage": bool,
}  # fmt: skip
_IDLE, _RUNNING, _REMOVED, _COMPLETED, _HELD, _SENDING_OUTPUT, _SUSPENDED = range(1, 8)
_SIZE = {
    "cores": ("RequestCpus", 1),
    "memory": ("RequestMemory", 2**20),
    "gpus": ("RequestGPUs", 1),
}
_OUT_OF_MEMORY = "out of memory"
_HOLDS = {
    6: "its script could not be started",
    13: "its input files could not be sent",
    14: "its folder is missing",
    32: "its input files are too large for this pool",
    34: _OUT_OF_MEMORY,
    46: "out of time",
    47: "out of time",
}
# A removed job stays in the queue while its processes end, or its machine does not answer.
_LONGEST_REMOVAL = 600
_TIME_TO_RECONNECT = 30


def submitted(reply: Reply, count: int) -> list[str]:
    """The ids in the answer of `condor_submit -terse`."""
    match = re.search(rf"^([0-9]+)\.0 - \1\.{count - 1}$", reply.out, re.M)
    if not match:
        raise BackendError(f"cannot tell the jobs' ids from {reply.out[-300:]!r}")
    return [f"{match[1]}.{index}" for index in range(count)]


def ads(reply: Reply) -> list[Ad]:
    """Read `-json`, which prints nothing for no jobs. Values of another type are left out."""
    if reply.code != 0:
        raise BackendError(reply.message)
    start = re.search(r"^\[\s*(\{|\]|$)", reply.out, re.M)
    if not (start or reply.out.strip()):
        return []
    try:
        listed = json.JSONDecoder().raw_decode(reply.out[start.start() if start else 0 :])[0]
        found = [_typed(ad) for ad in listed]
        if all(ad.keys() >= {"ClusterId", "ProcId", "JobStatus"} for ad in found):
            return found
    except (ValueError, TypeError, AttributeError, RecursionError):
        pass
    raise BackendError(f"HTCondor's answer is no list of jobs: {reply.out[-300:]!r}")


def _typed(ad: Ad) -> Ad:
    any_case = {key.lower(): value for key, value in ad.items()}
    found = {name: any_case.get(name.lower()) for name in ATTRIBUTES}
    return {
        name: value
        for name, value in found.items()
        if isinstance(value, ATTRIBUTES[name]) and (isinstance(value, str) or 0 <= value < 1e15)
    }


def job_id(ad: Ad) -> str:
    return f"{ad['ClusterId']}.{ad['ProcId']}"


def seconds_in_state(ad: Ad) -> int:
    return int(ad.get("ServerTime", 0) - ad.get("EnteredCurrentStatus", 0))


def disk(ad: Ad) -> int:
    """The KiB that a job asks for. Of expressions, only Kluster's own is worked out."""
    if isinstance(asked := ad.get("RequestDisk", 0), int):
        return asked
    ours = re.fullmatch(r"/Expr\(([0-9]{1,15}) \+ TransferInputSizeMB .*PythonDisk\)/", asked)
    sent: int = ad.get("TransferInputSizeMB", 0) * 1024 + ad.get("KlusterPythonDisk", 0)
    return int(ours[1]) + sent if ours else 0


def lacks_python(ad: Ad) -> bool:
    is_held = ad["JobStatus"] == _HELD and LEFT not in ad
    return is_held and ad.get("HoldReasonSubCode") == NO_PYTHON


def _is_cut_off(ad: Ad) -> bool:
    """HTCondor waits for such a job's machine until its lease ends, by default after 40 minutes."""
    now = ad.get("ServerTime", 0)
    return bool(now - ad.get("JobDisconnectedDate", now) > _TIME_TO_RECONNECT)


def will_not_leave(ad: Ad) -> bool:
    return ad["JobStatus"] == _REMOVED and LEFT not in ad and _is_cut_off(ad)


def is_idle(ad: Ad) -> bool:
    return ad["JobStatus"] == _IDLE and not _is_over(ad)


def _has_run(ad: Ad) -> bool:
    return bool(ad.get("NumJobStarts", 0) > ad.get("KlusterRestarts", 0))


def _hold(ad: Ad) -> tuple[int, int, str] | None:
    """The code, subcode and words of the job's hold, if that was for a failure."""
    name = "HoldReason" if "HoldReasonCode" in ad else "LastHoldReason"
    code, subcode = ad.get(f"{name}Code", PAUSES[0]), ad.get(f"{name}SubCode", 0)
    return None if code in PAUSES or subcode == NO_PYTHON else (code, subcode, ad.get(name, ""))


def _is_over(ad: Ad) -> bool:
    """Whether a job that is not running never will. Its own policy then has HTCondor remove it."""
    return (
        LEFT in ad or ad["JobStatus"] in (_REMOVED, _COMPLETED) or _has_run(ad) or bool(_hold(ad))
    )


def seen(ad: Ad) -> Seen:
    status, its_id = None if LEFT in ad else ad["JobStatus"], job_id(ad)
    if status in (_RUNNING, _SENDING_OUTPUT, _SUSPENDED):
        now = ad.get("ServerTime", 0)
        ran = max(0, now - ad.get("JobCurrentStartDate", now))
        if status == _SUSPENDED:
            return Seen(State.PENDING, "suspended by its machine", its_id, ran=ran or 1)
        # A directive, or the pool, may have changed the request.
        size = {key: ad[name] * unit for key, (name, unit) in _SIZE.items() if name in ad}
        running = Seen(State.RUNNING, "", its_id, ad.get("AllowedJobDuration"), size=size, ran=ran)
        return replace(running, unreachable=_is_cut_off(ad))
    if lacks_python(ad):
        return Seen(State.PENDING, "its machine is being sent a copy of your Python", its_id)
    if status == _REMOVED and seconds_in_state(ad) < _LONGEST_REMOVAL:
        return Seen(State.UNKNOWN, "", its_id)
    if _is_over(ad):
        return _ending(ad)
    if status == _HELD:
        return Seen(State.PENDING, f"held: {ad.get('HoldReason', 'no reason given')}", its_id)
    rejected = ad.get("LastRejMatchReason", "").strip()
    why = "no free machine fits it" if rejected == "no match found" else rejected
    state = State.PENDING if status == _IDLE else State.UNKNOWN
    return Seen(state, f"queued: {why}" if why else "queued", its_id)


def _ending(ad: Ad) -> Seen:
    removal, interrupted, out_of_memory = ad.get("RemoveReason", ""), False, False
    if hold := _hold(ad):
        code, subcode, words = hold
        cause = _HOLDS.get(code) or (_OUT_OF_MEMORY if (code, subcode) == (21, 102) else "")
        cause = cause or _by_policy(words) or "held by HTCondor"
        how, out_of_memory = f"{cause} ({words})", cause == _OUT_OF_MEMORY
    elif ad["JobStatus"] == _COMPLETED:
        status, signal = ad.get("ExitCode"), ad.get("ExitSignal")
        how = f"failed (exit status {status})" if status else "completed"
        how = f"killed by signal {signal}" if status is None and signal else how
    elif ad["JobStatus"] == _REMOVED and "KlusterIsOver" not in removal:
        cause = "" if "condor_rm" in removal else _by_policy(removal)
        how = f"{cause or 'removed'} ({removal})"
        interrupted, out_of_memory = not cause, cause == _OUT_OF_MEMORY
    elif (vacated := ad.get("VacateReason", "")).startswith("Error from"):
        how = f"failed on its machine ({vacated})"
    else:
        paused = ad.get("HoldReason") or ad.get("LastHoldReasonCode") == 1
        how, interrupted = "held by condor_hold" if paused else "evicted from its machine", True
    ran = ad.get("RemoteWallClockTime")
    return Seen(
        State.ENDED, how, job_id(ad), interrupted=interrupted, out_of_memory=out_of_memory, ran=ran
    )


def _by_policy(words: str) -> str:
    """The limit that a pool's own policy names. Such policies share no codes."""
    limits = {
        r"\bmemory\b|MemoryUsage|ResidentSetSize": _OUT_OF_MEMORY,
        "disk": "out of disk; raise request_disk in directives",
        "(wall|run) ?time": "out of time",
    }
    return next((cause for sign, cause in limits.items() if re.search(sign, words, re.I)), "")
