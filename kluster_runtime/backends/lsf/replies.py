"""What LSF's commands print."""

import json
import re
from contextlib import suppress

from ...spec.units import NEVER
from ..account import Reply
from ..base import BackendError, OverQuota, Refused, Seen, State
from ..batch import time_limit

Job = dict[str, str]

FIELDS = (
    "JOBID", "JOBINDEX", "USER", "JOB_NAME", "STAT", "PEND_REASON", "PEND_TIME", "EXIT_REASON",
    "EXIT_CODE", "RUN_TIME", "RUNTIMELIMIT", "NALLOC_SLOT",
)  # fmt: skip
GONE = re.compile(r"already finished|No matching job|is being terminated|is in progress")
NOT_FROM_HERE = re.compile(r"non-LSF host|permission denied|not (allowed|permitted)", re.I)

_SUBMITTED = re.compile(r"^Job <([0-9]{1,19})> is submitted to", re.M)
_NO_ANSWER = re.compile(
    r"is down|Please wait|still trying|Retrying in|Cannot connect|LSF library call|timeout"
    r"|Connection re|System call failed|End of file|protocol error|XDR|internal error",
    re.I,
)
# With these LSF has taken no job, and may take fewer, or take it later.
_LATER = re.compile(r"Pending job \w* ?threshold|array index too large|Queue has been closed")
_NOT_FOUND = re.compile(r"^(?:Job <([^>\n]*)> is not found|No \w* ?job found)", re.M)
_OWN_LIMIT = re.compile(
    r"per-user job slots? (limit )?of the queue|user has reached (his/her|the|their) job slot"
    r"|user has not enough job slots",
    re.I,
)
_NO_HOST = "no suitable hosts"
# A host that is closed is not suitable either, and some sites add hosts for a job that waits.
_TIME_TO_ADD_A_HOST = 20 * 60
_NEVER_STARTS = {
    _NO_HOST: "check cores, memory, gpus, gpu_type, nodes and directives, or choose another queue",
    "no longer satisfies queue": "change cores or nodes, or choose another queue",
    "never satisfied": "remove -w from directives",
}
_WAITS = {
    "PEND": "queued", "PSUSP": "held", "WAIT": "waiting for its turn in a chunk of jobs",
    "PROV": "waiting for its host to wake",
}  # fmt: skip
_SUSPENSIONS = {"USUSP": "suspended by its owner or an admin", "SSUSP": "suspended by LSF"}
_ENDINGS = {
    "TERM_MEMLIMIT": "out of memory", "TERM_SWAP": "out of virtual memory",
    "TERM_RUNLIMIT": "out of time", "TERM_CPULIMIT": "out of CPU time",
    "TERM_OWNER": "cancelled", "TERM_ADMIN": "cancelled by an admin", "TERM_PREEMPT": "preempted",
}  # fmt: skip
_INTERRUPTIONS = re.compile(r"OWNER|ADMIN|PREEMPT|WINDOW|LOAD|ZOMBIE|HUNG|RECALL|BUCKET_KILL")


def number(job_id: str) -> str:
    """A job's id without its index."""
    return job_id.partition("[")[0]


def duration(text: str) -> float | None:
    """Seconds, from a time as bjobs shows it: `90 second(s)`, minutes as `1.5/host`, `00:01:30`."""
    if clock := re.fullmatch(r"([0-9]{1,9}):([0-9]{2}):([0-9]{2})", text):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    if plain := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(?:( second\(s\))|/\S+)?", text):
        return float(plain[1]) * (1 if plain[2] else 60)
    return None


def submitted(reply: Reply) -> str:
    """The id that bsub gave. A site's esub may print anything before bsub's own last line."""
    if len(found := set(_SUBMITTED.findall(f"{reply.out}\n{reply.err}"))) == 1:
        return str(found.pop())
    if found or reply.code == 0:
        raise BackendError(f"cannot tell the job's id from bsub's answer {reply.out[-300:]!r}")
    last = reply.err.strip().rpartition("\n")[2]
    if reply.code is None or reply.code < 0 or _NO_ANSWER.search(last):
        raise BackendError(reply.message)
    raise (OverQuota if _LATER.search(last) else Refused)(reply.message)


def jobs(reply: Reply) -> tuple[dict[str, Job], set[str]]:
    """Read `bjobs -json`: the jobs shown, by id, and the numbers that LSF does not know."""
    records = _records(reply.out)
    errors = [it["ERROR"] for it in records or () if it.get("ERROR")]
    unknown = _NOT_FOUND.findall("\n".join([*errors, reply.err]))
    # It fails if it lacks one of the jobs, and shows the others all the same.
    answered = unknown or (reply.code == 0 and records is not None)
    cut_off = reply.code is None or reply.code < 0 or (records is None and "{" in reply.out)
    if cut_off or not answered or not all(map(_NOT_FOUND.match, errors)):
        raise BackendError(f"bjobs gave no jobs: {errors[0] if errors else reply.message}")
    shown = {}
    for record in (it for it in records or () if not it.get("ERROR")):
        if not all(map(record.get, ("JOBID", "USER", "JOB_NAME", "STAT"))):
            raise BackendError(f"bjobs left out fields: {str(record)[:300]}")
        job = dict.fromkeys(FIELDS, "") | record
        index = f"[{job['JOBINDEX']}]" if job["JOBINDEX"] not in ("", "0", "-") else ""
        shown[number(job["JOBID"]) + index] = job
    return shown, set(unknown)


def _records(printed: str) -> list[Job] | None:
    if start := re.search(r'^\{\s*"COMMAND"', printed, re.M):
        with suppress(ValueError, RecursionError, KeyError, AttributeError):
            document, _ = json.JSONDecoder(strict=False).raw_decode(printed, start.start())
            if isinstance(records := document["RECORDS"], list):
                return [{key: str(value).strip() for key, value in it.items()} for it in records]
    return None


def is_at_a_limit(job: Job | None) -> bool:
    """Whether the job waits for a limit on its owner alone, and not on a group of users."""
    if not job or job["STAT"] != "PEND":
        return False
    reason = job["PEND_REASON"]
    return bool(_OWN_LIMIT.search(reason)) or f"has been reached (User: {job['USER']}," in reason


def seen(job: Job, job_id: str) -> Seen:
    state, ran = job["STAT"], duration(job["RUN_TIME"])
    if state in ("DONE", "EXIT", "ZOMBI"):
        return _ended(job, job_id, ran)
    if state in _SUSPENSIONS:
        return Seen(State.PENDING, _SUSPENSIONS[state], job_id, ran=ran or 1)
    if state in _WAITS:
        reasons = filter(None, map(str.strip, job["PEND_REASON"].split(";")))
        words = "; ".join(reasons if state == "PEND" else ())[:500] or _WAITS[state]
        if cause := next((it for it in _NEVER_STARTS if it in words), None):
            waited = re.match("[0-9]{1,9}$", job["PEND_TIME"])
            seconds = int(waited[0]) if waited else duration(job["PEND_TIME"]) or 0
            hopeless = cause != _NO_HOST or seconds > _TIME_TO_ADD_A_HOST
            words = f"{_NEVER_STARTS[cause]} ({words})"
            return Seen(State.PENDING, words, job_id, hopeless=hopeless)
        return Seen(State.PENDING, words, job_id)
    if state != "RUN":  # UNKWN: LSF has lost touch with its host.
        return Seen(State.UNKNOWN, "", job_id)
    slots = job["NALLOC_SLOT"]
    size = {"cores": int(slots)} if re.fullmatch("[0-9]{1,9}", slots) else {}
    granted = duration(job["RUNTIMELIMIT"]) or None
    return Seen(State.RUNNING, "", job_id, granted, size=size, ran=ran)


def _ended(job: Job, job_id: str, ran: float | None) -> Seen:
    if job["STAT"] == "ZOMBI":
        return Seen(State.ENDED, "its host is lost", job_id, interrupted=True, ran=ran)
    cause, _, told = (it.strip() for it in job["EXIT_REASON"].partition(":"))
    if cause.startswith("TERM_") and cause != "TERM_UNKNOWN":
        words = f"{_ENDINGS.get(cause, told or 'killed')} ({cause})"
        taken = bool(_INTERRUPTIONS.search(cause))
        too_large = cause in ("TERM_MEMLIMIT", "TERM_SWAP")
        return Seen(State.ENDED, words, job_id, interrupted=taken, ran=ran, out_of_memory=too_large)
    if job["STAT"] == "DONE":  # So is a job that was told to end, and did so in good order.
        return Seen(State.ENDED, "completed", job_id, ran=ran)
    status = f" (exit status {job['EXIT_CODE']})" if job["EXIT_CODE"].isdecimal() else ""
    return Seen(State.ENDED, f"failed{status}", job_id, interrupted=False, ran=ran)


def queues(reply: Reply) -> tuple[dict[str, float], list[str]]:
    """Read `bqueues -l`: each queue's longest walltime, and the default queues."""
    _, *parts = re.split(r"^QUEUE: (\S+) *$", reply.out, flags=re.M)
    if reply.code != 0 or not parts:
        raise BackendError(f"LSF does not answer: {reply.message}")
    found = dict(zip(parts[::2], parts[1::2], strict=True))
    is_default = re.compile(r"This is (one of )?the default queue")
    defaults = [name for name, text in found.items() if is_default.search(text)]
    return {name: _run_limit(text) for name, text in found.items()}, defaults


def _run_limit(text: str) -> float:
    """Limits come as a line of names over a line of values, after any default ones."""
    lines = text.rpartition("MAXIMUM LIMITS:")[2].splitlines()
    for names, values in zip(map(str.split, lines), lines[1:], strict=False):
        if "RUNLIMIT" in names[:2] and all(map(str.isupper, names)):
            minutes = re.findall(r"(?<!\S)([0-9.]{1,12}) min", values)[names.index("RUNLIMIT") :]
            return time_limit(minutes[0], duration) if minutes else NEVER
    return NEVER


def cluster_name(reply: Reply) -> str:
    if reply.code != 0 or not (name := re.search(r"^My cluster name is (\S+)", reply.out, re.M)):
        raise BackendError(f"LSF does not answer: {reply.message}")
    return name[1]
