"""What PBS's commands print.

The text of `qstat -f` is read, not its JSON: Torque has none, and PBS's can be invalid.
"""

import re
import time
from collections import Counter

from ...spec.units import NEVER
from ..account import Reply
from ..base import BackendError, Seen, State
from ..batch import check_submitted

Record = dict[str, str]

_ID = r"\d+(?:\[\d*\])?(?:\.[\w.:@-]+)?"
_ID_LINE = re.compile(rf"^[ \t\r]*({_ID})[ \t\r]*$", re.M | re.ASCII)
_UNKNOWN = re.compile(rf"^qstat: Unknown Job Id (?:Error )?({_ID})[ \t\r]*$", re.M)
_FINISHED = re.compile(rf"^qstat: ({_ID}) Job has finished", re.M)
_HIDDEN = re.compile(r"^qstat: Unauthorized Request", re.M)
# With these PBS has taken no job, and may take it later.
_LATER = re.compile(
    r"would exceed|Maximum number of jobs|Array job exceeds|Queue is not enabled"
    r"|Server shutting down|temporarily unavailable",
    re.I,
)
OWN_LIMIT = re.compile(r"User has reached|per-user|for user |user \S+ limit")
_NO_ANSWER = re.compile(
    r"cannot connect|timed? ?out|Connection re|End of File|Communication fail|protocol error"
    r"|Failed to recv",
    re.I,
)
NOT_FROM_HERE = re.compile(
    r"Bad UID|Unauthorized|not (allowed|permitted)|cannot connect|login|compute node", re.I
)
GONE = re.compile(r"Unknown Job Id|nonexistent job|Job has finished|invalid for (state|finished)")

_WAITS = {
    "Q": "queued", "H": "held", "W": "waiting for its start time", "T": "in transit",
    "S": "suspended", "U": "suspended",
}  # fmt: skip
_ENDINGS = {
    "0": "completed",
    "-1": "it could not start",
    "-2": "it could not start",
    "-24": "over its cores",
    "-25": "over its cores",
    "-26": "out of virtual memory",
    "-27": "out of memory",
    "-28": "out of CPU time",
    "-29": "out of time",
    "265": "killed",
    "271": "cancelled",
}
_TORQUE_ENDINGS = _ENDINGS | {
    "-10": "out of memory",
    "-11": "out of time",
    "-12": "out of CPU time",
}
# A job that is deleted may still exit with 0, and an array's may show no status of its own.
_INTERRUPTED = {"": None, "0": None, "271": True}
_FINISHED_SUBSTATE = "92"
_TIME_TO_ADD_A_NODE = 20 * 60
_COUNTED = {"cores": "ncpus", "gpus": "ngpus"}


def number(job_id: str) -> str:
    """A job's id without its server, which commands do not all spell alike: `4711`, `4711[3]`."""
    return job_id.partition(".")[0]


def duration(text: str) -> float | None:
    """Seconds, from `[[hours:]minutes:]seconds`, to which Torque adds days. None for no time."""
    if not re.fullmatch(r"(\d{1,9}:){0,3}\d{1,9}(\.\d{1,9})?", text, re.ASCII):
        return None
    parts = zip(reversed(text.split(":")), (1, 60, 3600, 86400), strict=False)
    return sum(float(part) * unit for part, unit in parts) or NEVER


def ids(reply: Reply) -> list[str]:
    if reply.code != 0:
        raise BackendError(reply.message)
    return _ID_LINE.findall(reply.out)


def submitted(reply: Reply) -> str:
    check_submitted(reply, _NO_ANSWER, _LATER)
    found = set(ids(reply))
    # A line of a banner may be a bare number, too.
    found = {it for it in found if re.search(r"[A-Za-z\[]", it)} or found
    if len(found) != 1:
        raise BackendError(f"cannot tell the job's id from qsub's answer {reply.out[-300:]!r}")
    return found.pop()


def records(text: str, kind: str) -> dict[str, Record]:
    """Read the full listing of each `Job Id`, `Queue` or `Server`, by name.

    A value can hold line breaks, and so pose as another record or attribute. So a record that is
    there twice is left out, and an attribute's first value counts.
    """
    _, *parts = re.split(rf"^{kind}: *(\S+) *$", text.replace("\n\t", ""), flags=re.M)
    identity = number if kind == "Job Id" else str
    times = Counter(map(identity, parts[::2]))
    return {
        name: dict(reversed(re.findall(r"^    ([\w.]+) = (.*)$", body, re.M)))
        for name, body in zip(parts[::2], parts[1::2], strict=True)
        if times[identity(name)] == 1
    }


def jobs(reply: Reply) -> tuple[dict[str, Record], set[str], set[str]]:
    """Read `qstat -f`: the jobs shown, those unknown, and those only in the history, by number.

    An id of the last two kinds makes qstat fail, but it shows the other jobs all the same.
    """
    shown = {number(name): it for name, it in records(reply.out, "Job Id").items()}
    unknown, finished = (set(map(number, it.findall(reply.err))) for it in (_UNKNOWN, _FINISHED))
    if reply.code != 0 and not (shown or unknown or finished or _HIDDEN.search(reply.err)):
        raise BackendError(reply.message)
    return shown, unknown, finished


def seen(job: Record, job_id: str) -> Seen:
    state, comment = job.get("job_state", ""), job.get("comment", "")
    used = duration(job.get("resources_used.walltime", ""))
    ran = 0 if used == NEVER else used
    if state in ("X", "F", "C") or (state, job.get("substate")) == ("M", _FINISHED_SUBSTATE):
        status = job.get("Exit_status") or job.get("exit_status") or ""
        interrupted = _INTERRUPTED.get(status, False)
        is_torque = "exit_status" in job
        out_of_memory = status in ("-26", "-27") or (is_torque and status == "-10")
        return Seen(
            State.ENDED,
            _ending(job),
            job_id,
            interrupted=interrupted,
            ran=ran,
            out_of_memory=out_of_memory,
        )
    if state in _WAITS:
        # A comment may be left from the job's last run, or from its array's.
        fresh = "" if re.match(r"Job (Array Began|run) at", comment) else comment
        if state == "Q" and fresh.startswith("Can Never Run"):
            remedy = "check cores, memory, gpus and directives, or choose another queue"
            return Seen(State.PENDING, f"{remedy} ({fresh})", job_id, hopeless=_is_for_good(job))
        # The jobs of a held array are shown as queued.
        words = fresh or _WAITS["H" if job.get("Hold_Types", "n") != "n" else state]
        if state in "SU":
            return Seen(State.PENDING, words, job_id, ran=ran or 1)
        return Seen(State.PENDING, words, job_id, expected_wait=_expected_wait(job))
    granted = duration(job.get("Resource_List.walltime", ""))
    counts = {key: job.get(f"Resource_List.{name}", "") for key, name in _COUNTED.items()}
    size = {key: int(it) for key, it in counts.items() if re.fullmatch("[0-9]{1,9}", it)}
    running = State.RUNNING if state in ("R", "E", "B") else State.UNKNOWN
    return Seen(running, "", job_id, granted, size=size)


def _expected_wait(job: Record) -> float | None:
    """PBS forecasts a start only for the jobs at the top of its queue."""
    try:
        times = (time.mktime(time.strptime(job[it])) for it in ("estimated.start_time", "ctime"))
        return next(times) - next(times)
    except (KeyError, ValueError):
        return None


def _is_for_good(job: Record) -> bool:
    """PBS judges by the nodes that it has now, and some sites add nodes for such a job."""
    if re.search("(queue|server) resource", job["comment"]):
        return True
    try:
        return time.time() > time.mktime(time.strptime(job["qtime"])) + _TIME_TO_ADD_A_NODE
    except (KeyError, ValueError):
        return False


def _ending(job: Record) -> str:
    comment = job.get("comment", "")
    if comment.startswith("Subjob "):  # PBS has dropped its record, and shows its array's status.
        return comment
    for key, endings in (("Exit_status", _ENDINGS), ("exit_status", _TORQUE_ENDINGS)):
        if status := job.get(key):
            return f"{endings.get(status, 'failed')} (exit status {status})"
    return "deleted"
