"""What Flux's commands print."""

import json
import re
from contextlib import suppress
from typing import Any

from ...spec.units import NEVER
from ..account import Reply
from ..base import BackendError, Seen, State

Job = dict[str, Any]

# Where the locale allows it, an id starts with a hooked f. Flux reads both spellings.
_ID = "[f\u0192]([1-9A-HJ-NP-Za-km-z]{1,11})"
_ID_LINE = re.compile(rf"^{_ID}$", re.M)
_UNKNOWN = re.compile(rf"^JobID {_ID} unknown$", re.M)
QUOTA = re.compile(r"max(imum)?[ _](number of )?active[ _]jobs|submission is disabled", re.I)
# The dependencies by which flux-accounting holds a job back for a limit on its user.
OWN_LIMIT = re.compile(r"max-(run-jobs|running-jobs|resources)-(user-limit|queue)")
NO_ANSWER = re.compile(r"timed out|Connection re|Broken pipe|No route to host", re.I)
GONE = re.compile(r"job is inactive|unknown job id", re.I)

_FIELDS = {"userid": int, "name": str, "state": str, "result": str, "dependencies": list}
_WAITS = {
    "NEW": "submitted",
    "DEPEND": "waiting for a dependency",
    "PRIORITY": "waiting for a priority",
    "SCHED": "queued",
}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_INTERRUPTIONS = ("node-failure", "preempt")
_ENDINGS = {"COMPLETED": "completed", "CANCELED": "cancelled", "TIMEOUT": "out of time"}


def duration(text: str, bare_unit: str = "s") -> float | None:
    """Seconds, from a duration such as `1.5h` or `inf`. None for what is no time."""
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+)(ms|[smhd]?)|inf(inity)?", text)):
        return None
    return float(match[1] or 0) * _SECONDS[match[2] or bare_unit] or NEVER


def ids(reply: Reply) -> list[str]:
    """The lines of `flux submit` that may be ids. A banner can have such a line too."""
    return [f"f{digits}" for digits in _ID_LINE.findall(reply.out)]


def document(reply: Reply) -> dict[str, Any]:
    """The JSON object among a command's lines."""
    for line in reply.out.split("\n") if reply.code == 0 else ():
        if line.startswith("{"):
            with suppress(ValueError, RecursionError):
                return dict(json.loads(line))
    raise BackendError(reply.message)


def jobs(reply: Reply) -> tuple[dict[str, Job], set[str]]:
    """Read `flux jobs --json`: the jobs shown, by id, and the ids that Flux does not know."""
    unknown = {f"f{digits}" for digits in _UNKNOWN.findall(reply.err)}
    if unknown and reply.code == 1:  # It fails only if it knows none.
        return {}, unknown
    found = document(reply)
    listed = found.get("jobs", [found])  # Asked for one id, it gives that job alone.
    if not (isinstance(listed, list) and all(map(_is_job, listed))):
        raise BackendError(f"flux jobs gave no jobs: {reply.out[-300:]!r}")
    return {f"f{job['jobid'][1:]}": job for job in listed}, unknown


def _is_job(job: object) -> bool:
    fits = (isinstance(lookup(job, key), kind | None) for key, kind in _FIELDS.items())
    return isinstance(lookup(job, "jobid"), str) and all(fits)


def lookup(table: object, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def seen(job: Job, job_id: str) -> Seen:
    state = job.get("state")
    if state == "INACTIVE":
        status = f"failed (exit status {job.get('returncode')})"
        how, note = _ENDINGS.get(job.get("result", "")), lookup(job, "exception", "note")
        how = f"{how or 'failed'} ({note})" if note else how or status
        cancelled, kind = job.get("result") == "CANCELED", lookup(job, "exception", "type")
        taken, ran = cancelled or kind in _INTERRUPTIONS, _number(job, "runtime")
        return Seen(State.ENDED, how, job_id, interrupted=taken, ran=ran)
    if state in _WAITS:
        reason = ", ".join(map(str, job.get("dependencies") or ()))
        reason = reason or lookup(job, "annotations", "sched", "reason_pending")
        reason = "held" if job.get("urgency") == 0 else reason
        words = _WAITS[state] + (f": {reason}" if reason else "")
        starts, began = lookup(job, "annotations", "sched", "t_estimate"), _number(job, "t_submit")
        wait = starts - began if isinstance(starts, int | float) and starts and began else None
        return Seen(State.PENDING, words, job_id, expected_wait=wait)
    # In CLEANUP a job still holds its resources, and one that never ran passes through it too.
    began, ends = job.get("t_run"), job.get("expiration")
    timed = isinstance(began, int | float) and isinstance(ends, int | float) and 0 < began < ends
    granted = round(job["expiration"] - job["t_run"], 0) if timed else None
    size = {"cores": cores} if (cores := _number(job, "ncores")) else {}
    return Seen(State.RUNNING if state == "RUN" else State.UNKNOWN, "", job_id, granted, size=size)


def _number(job: Job, key: str) -> float | None:
    value = job.get(key)
    return value if isinstance(value, int | float) and 0 <= value < 1e12 else None
