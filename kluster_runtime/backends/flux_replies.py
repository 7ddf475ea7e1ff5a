"""What Flux's commands print."""

import json
import re
from typing import Any

from .account import Reply
from .base import BackendError, Seen, State

Job = dict[str, Any]

# Where the locale allows it, an id starts with a hooked f. Flux reads both spellings.
_ID = "[f\u0192]([1-9A-HJ-NP-Za-km-z]{1,11})"
_ID_LINE = re.compile(rf"^{_ID}$", re.M)
_UNKNOWN = re.compile(rf"^JobID {_ID} unknown$", re.M)
QUOTA = re.compile(r"max(imum)?[ _](number of )?active[ _]jobs", re.I)
NO_ANSWER = re.compile(r"timed out|Connection re|Broken pipe|No route to host", re.I)
GONE = re.compile(r"job is inactive|unknown job id", re.I)

_WAITS = {
    "NEW": "submitted",
    "DEPEND": "waiting for a dependency",
    "PRIORITY": "waiting for a priority",
    "SCHED": "queued",
}
_ENDINGS = {"COMPLETED": "completed", "CANCELED": "cancelled", "TIMEOUT": "out of time"}


def ids(reply: Reply) -> list[str]:
    """What may be ids among the lines of `flux submit`. A banner can have such a line too."""
    return [f"f{digits}" for digits in _ID_LINE.findall(reply.out)]


def document(reply: Reply) -> dict[str, Any]:
    """The JSON object among a command's lines."""
    for line in reply.out.split("\n") if reply.code == 0 else ():
        if line.startswith("{"):
            try:
                return dict(json.loads(line))
            except ValueError:
                continue
    raise BackendError(reply.message)


def jobs(reply: Reply) -> tuple[dict[str, Job], set[str]]:
    """From `flux jobs --json`: the jobs shown, by id, and the ids that Flux does not know."""
    unknown = {f"f{digits}" for digits in _UNKNOWN.findall(reply.err)}
    if unknown and reply.code == 1:  # It fails only if it knows none.
        return {}, unknown
    found = document(reply)
    try:
        # Asked for one id, it gives that job alone.
        return {f"f{job['jobid'][1:]}": job for job in found.get("jobs", [found])}, unknown
    except (KeyError, TypeError):
        raise BackendError(f"flux jobs gave no jobs: {reply.out[-300:]!r}") from None


def seen(job: Job, job_id: str) -> Seen:
    state = job.get("state")
    if state == "INACTIVE":
        status = f"failed (exit status {job.get('returncode')})"
        how, note = _ENDINGS.get(job.get("result", "")), job.get("exception", {}).get("note")
        return Seen(State.ENDED, f"{how or 'failed'} ({note})" if note else how or status, job_id)
    if state in _WAITS:
        notes = job.get("annotations", {}).get("sched", {})
        reason = ", ".join(job.get("dependencies", ())) or notes.get("reason_pending")
        reason = "held" if job.get("urgency") == 0 else reason
        return Seen(
            State.PENDING, f"{_WAITS[state]}: {reason}" if reason else _WAITS[state], job_id
        )
    # In CLEANUP a job still holds its resources, and one that never ran passes through it too.
    return Seen(State.RUNNING if state == "RUN" else State.UNKNOWN, "", job_id)
