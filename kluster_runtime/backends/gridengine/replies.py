"""What Grid Engine's commands print, and what its accounting file says of jobs that have ended."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from xml.etree import ElementTree

from ...spec.units import NEVER
from ..account import Reply
from ..base import BackendError, Refused, Seen, State
from ..batch import check_submitted

# qsub starts these with "Unable to run job", as it does a refusal.
NO_ANSWER = re.compile(r"commlib|unable to (send|contact)|failed receiving|timeout|unreachable")
# With these Grid Engine has taken no job, and may take it later.
_LATER = re.compile(r"jobs are allowed per|job with more than \d+ tasks")
OWN_QUOTA = re.compile(r"allowed per user")
# A quota's rule shows whom it counts as USER/////, where it holds for every queue and host.
OWN_LIMIT = re.compile(r'because of user limitations|exceeds limit "[^/"]{1,256}/////"')
GONE = re.compile(r"does not exist|has (deleted|registered)|already in deletion")
_BESIDE_THE_POINT = re.compile(
    r"hard queue list|not in PE list|is turned off|not available for every|no messages available"
    r"|^verification:"
)
_UNITS = {"": 1} | {
    letter: base ** (power + 1)
    for letters, base in (("kmgt", 1000), ("KMGT", 1024))
    for power, letter in enumerate(letters)
}
_STATUS_AT_A_WARNING = ("138", "140", "143")
_WHOLE = "[0-9]{1,12}"


@dataclass(frozen=True)
class Row:
    """A line of qstat: one task of an array, or all of those that wait alike."""

    number: str
    name: str
    owner: str
    state: str
    tasks: list[range]
    slots: int
    walltime: float | None

    @property
    def waits(self) -> bool:
        return "q" in self.state

    def ids(self) -> list[str]:
        tasks = (task for span in self.tasks for task in span[:1000])
        return [f"{self.number}.{task}" for task in tasks] or [self.number]


@dataclass(frozen=True)
class Details:
    waits_for: str = ""
    """Empty unless the site has turned on `schedd_job_info`."""
    error: str = ""


def duration(text: str) -> float | None:
    """Seconds, from seconds or from `hours:minutes:seconds`. None for anything else."""
    if text.lower() == "infinity":
        return NEVER
    if not re.fullmatch(r"(\d{0,9}:){2,3}\d{0,9}|\d{1,9}", text, re.ASCII):
        return None
    parts = zip(reversed(text.split(":")), (1, 60, 3600, 86400), strict=False)
    return sum(int(part or 0) * unit for part, unit in parts) or None


def size(text: str) -> int | None:
    """Bytes. To Grid Engine, G is binary and g is decimal."""
    found = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?)([kmgtKMGT]?)", text, re.ASCII)
    return int(float(found[1]) * _UNITS[found[2]]) if found else None


def submitted(reply: Reply, count: int) -> list[str]:
    if reply.code == 1 and re.search(r'project "\S{1,512}" does not exist', reply.err):
        raise Refused(
            f"account: name one of the cell's projects, or if it has none, write the directive "
            f"-A NAME in place of this key ({reply.message})"
        )
    check_submitted(reply, NO_ANSWER, _LATER)
    found = set(re.findall(rf"^({_WHOLE})\.1-{count}:1$", reply.out, re.M))
    if len(found) != 1:
        raise BackendError(f"cannot tell the job's id from qsub's answer {reply.out[-300:]!r}")
    return [f"{number}.{index + 1}" for number in found for index in range(count)]


def never_runs(verdict: Reply, request: str) -> BackendError:
    """The error for a request that `qsub -w v` has not passed."""
    if verdict.code is None or NO_ANSWER.search(verdict.err):
        return BackendError(verdict.message)
    causes = summary(it for it in verdict.err.splitlines() if it != "Exiting.")
    return Refused(
        f"no queue can ever run a job with {request}; check cores, memory, gpus, walltime and "
        f"directives, or choose another queue ({causes or 'no suitable queues'})"
    )


def document(reply: Reply, root: str = "job_info") -> ElementTree.Element:
    # A site's wrapper may print a banner. One odd byte in one job must not hide all the others.
    text = re.sub(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]", "", reply.out)
    start, end = text.find(f"<{root}"), text.rfind(f"</{root}>")
    if reply.code != 0 or not 0 <= start < end:
        raise BackendError(reply.message)
    try:
        return ElementTree.fromstring(f"{text[start:end]}</{root}>")
    except (ElementTree.ParseError, ValueError) as error:
        raise BackendError(f"cannot read qstat's answer: {error}") from None


def rows(reply: Reply) -> list[Row]:
    found = []
    for job in document(reply).iter("job_list"):
        spans = re.findall(
            rf"({_WHOLE})(?:-({_WHOLE})(?::([1-9][0-9]{{0,9}}))?)?", job.findtext("tasks", "")
        )
        slots = job.findtext("slots", "")
        found.append(
            Row(
                job.findtext("JB_job_number", ""),
                job.findtext("JB_name", ""),
                job.findtext("JB_owner", ""),
                job.findtext("state", ""),
                [range(int(a), int(b or a) + 1, int(step or 1)) for a, b, step in spans],
                int(slots) if re.fullmatch(_WHOLE, slots) else 1,
                duration(job.findtext("hard_request[@name='h_rt']", "")),
            )
        )
    return found


def details(reply: Reply) -> dict[tuple[str, str], Details]:
    """Read `qstat -xml -j`, by owner and name. Some releases print XML that is not well formed."""
    if reply.code != 0:
        raise BackendError(reply.message)
    try:
        shown = document(reply, "detailed_job_info")
    except BackendError:
        return {}
    messages = defaultdict(list)
    for it in shown.iterfind(".//SME_message_list/*"):
        for number in it.iter("ULNG_value"):
            messages[number.text or ""].append(it.findtext("MES_message", ""))
    for_all = [it.text or "" for it in shown.iterfind(".//SME_global_message_list/*/MES_message")]
    return {
        (job.findtext("JB_owner", ""), job.findtext("JB_job_name", "")): Details(
            summary([*messages[job.findtext("JB_job_number", "")], *for_all]),
            job.findtext(".//QIM_message", "").split("]: ")[-1],
        )
        for job in shown.iterfind("djob_info/*")
    }


def summary(messages: Iterable[str]) -> str:
    """The scheduler's first few messages. It has one for each queue on each host."""
    kinds: dict[str, str] = {}
    for message in map(str.strip, messages):
        if message and not _BESIDE_THE_POINT.search(message):
            message = re.sub(r"^(Unable to run job: )?(Job \d+ )?", "", message)[:200]
            kinds.setdefault(re.sub(r'"[^"]*"|[\d.]+', "", message), message)
    return "; ".join(sorted(kinds.values(), key=lambda it: not OWN_LIMIT.search(it))[:3])


def alive(row: Row, job_id: str, about: Details) -> Seen:
    if "E" in row.state:
        cause = about.error or "it gives no cause"
        words = f"check queue and directives, or tell the admin (it failed to start: {cause})"
        return Seen(State.PENDING, words, job_id, hopeless=True)
    if row.waits:
        words = "held" if "h" in row.state else about.waits_for or "queued"
        return Seen(State.PENDING, words, job_id)
    if re.search("[sST]", row.state):
        return Seen(State.PENDING, "suspended", job_id, ran=1)
    state = State.RUNNING if re.search("[rt]", row.state) else State.UNKNOWN
    return Seen(state, "", job_id, row.walltime, size={"cores": row.slots})


def endings(accounting: str, numbers: set[str]) -> dict[tuple[str, str, str], Seen]:
    """How the jobs with these numbers have ended, by owner, name and id. See accounting(5)."""
    found = {}
    for line in accounting.splitlines():
        start = line.split(":", 6)
        if len(start) < 7 or start[5] not in numbers or len(fields := line.split(":")) < 43:
            continue
        if fields[41] == "NONE":  # The others are for what qrsh has started.
            job_id = f"{fields[5]}.{fields[35]}"
            failed, status, seconds = fields[11:14]
            ending = _ending(job_id, failed, status, seconds, fields[39])
            found[fields[3], fields[4], job_id] = ending
    return found


def _ending(job_id: str, failed: str, status: str, seconds: str, request: str) -> Seen:
    ran = float(seconds) if re.fullmatch(rf"{_WHOLE}(\.[0-9]+)?", seconds) else None
    words = "exited by itself, or at a warning such as qdel's" if status == "0" else "failed"
    # A job that obeys the warning of a qdel has not failed, to Grid Engine.
    deleted = failed == "100" or (failed == "0" and status in _STATUS_AT_A_WARNING)
    if deleted:
        words = "deleted or killed"
    elif failed == "37":  # It stands for any limit.
        limit = re.search(rf"h_rt=({_WHOLE})", request)
        words = "over a limit on its time or memory"
        if limit and ran is not None and "_cpu=" not in request:
            words = "out of time" if ran >= int(limit[1]) - 1 else "out of memory"
    elif failed != "0":
        words = f"Grid Engine could not run it, and gives the code {failed[:20]}"
    return Seen(
        State.ENDED,
        f"{words} (exit status {status[:20]})",
        job_id,
        # A job that leaves in good order at a warning may exit with 0.
        interrupted=None if (failed, status) == ("0", "0") else deleted,
        ran=ran,
        out_of_memory=words == "out of memory",
    )
