"""What Slurm's commands print."""

import math
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from ...spec.units import NEVER
from ..account import Reply
from ..base import BackendError, OverQuota, Seen, State
from ..batch import check_submitted
from ..slices import in_slices
from .waits import Wait, explain

QUEUE_FORMAT = (
    "JobArrayID:|,UserID:|,State: ,TimeLimit: ,TimeUsed: ,PreemptTime: ,tres-alloc: ,"
    "QOS: ,Partition: ,Account:;,SubmitTime:;,StartTime:|,Reason:|,Name:"
)
_LINES_AT_ONCE = 500

# Users write parts of these lines, so no pattern may try one stretch again and again.
_ROW = re.compile(
    r"\s*(\d{1,20})(?:_(\d{1,9}|\[[^\]|]*\]?))?\|(\d{1,20})\|([A-Z_]++) ?([^|]*)"
    r"\|(.*)\|([^|]*)",
    re.ASCII,
)
_SHOWN = re.compile(
    r"^JobId=(\d+) (?>(?:ArrayJobId=(\d+) ArrayTaskId=(\S+) )?.*?JobName=)"
    r"(?>(.*?) UserId=\S*\((\d{1,20})\) ).*?JobState=(\w+) Reason=(\S+)",
    re.M | re.ASCII,
)
_SPAN = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?(?::(\d{1,9}))?", re.ASCII)
_CLUSTER = re.compile(r"CLUSTER: ([\w.-]+)\s*", re.ASCII)
_TIME = re.compile(r"(?:(\d{1,4})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?", re.ASCII)
_WORDED_ID = re.compile(
    r"^[ \t\r]*Submitted batch job (\d+)(?: on cluster ([\w.-]+))?[ \t\r]*$", re.M
)
_BARE_ID = re.compile(r"^[ \t\r]*(\d+)(?:;([\w.-]+))?[ \t\r]*$", re.M)
_GRANTED = re.compile(r"(?:^|,)(cpu|mem|gres/gpu)=(\d{1,15}(?:\.\d+)?)([KMGTP]?)(?=,|$)", re.ASCII)
_RESOURCES = {"cpu": "cores", "mem": "memory", "gres/gpu": "gpus"}
# From Slurm's list of errors. With these it has taken no job, and may take it later.
_LATER = re.compile(
    r"MaxSubmit|GrpSubmit|MaxJobCount|temporarily (un|dis)|Invalid job array spec|standby mode"
    r"|Rate limit|altered now|submissions disabled|presently disabled|nodes are busy"
    r"|not available \((inactive|down)|Partition in DOWN|Licenses currently|connect to database"
    r"|No eligible clusters|maintenance reservation|error writing script|ports are in use",
    re.I,
)
# With these, the request or its answer was lost on the way.
_NO_ANSWER = re.compile(
    r"timed out|Unable to contact|Zero Bytes|Connection (re|fail|forced)|missing socket"
    r"|Message (send|receive) failure|Communication shutdown|Unexpected message|message length"
    r"|authentication error|credential expired|shutting down|Broken pipe|delayed socket error"
    r"|Transport endpoint|Header lengths|No route to host|Network is unreachable",
    re.I,
)
BUSY = re.compile(r"standby mode|Rate limit|missing socket")
OWN_QUOTA = re.compile(r"QOSMaxSubmitJobPerUser|AssocMaxSubmitJob")
_ERROR = re.compile(r"^(\w+: (error|fatal)|slurm_load_\w+)", re.M)
NOT_FROM_HERE = re.compile(
    r"denied|not (allowed|permitted)|forbid|disabled|contact|login|compute node", re.I
)
PARTITION = re.compile(
    r"^PartitionName=(\S+) (?>.*? Default=(\w+) QoS=(\S+)).*? MaxTime=(\S+)", re.M
)
GONE = re.compile(r"Invalid job id|already complet|Job \S+ not found")

_ENDINGS = {
    "BOOT_FAIL": "its node did not boot",
    "CANCELLED": "cancelled",
    "COMPLETED": "completed",
    "DEADLINE": "past its deadline",
    "FAILED": "failed",
    "NODE_FAIL": "its node failed",
    "OUT_OF_MEMORY": "out of memory",
    "PREEMPTED": "preempted",
    "REVOKED": "moved to another cluster",
    "TIMEOUT": "out of time",
}
# A job that ends itself when it is warned of its preemption counts as completed.
_INTERRUPTED = {"COMPLETED": None} | dict.fromkeys(
    ("BOOT_FAIL", "CANCELLED", "DEADLINE", "NODE_FAIL", "PREEMPTED", "REVOKED"), True
)
_BUDGET = "the budget of its account or QOS ran out"
_PAUSES = {
    "CONFIGURING", "EXPEDITING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD",
    "SPECIAL_EXIT", "STOPPED", "SUSPENDED",
}  # fmt: skip


class Row(NamedTuple):
    number: str
    indices: str | None
    """One index, or a list such as `[3-4,7%2]`. None outside an array, or if all of it ended."""
    uid: int
    tag: str
    state: str
    reason: str
    cluster: str = ""
    """The job's cluster, which squeue names when it is asked about several."""
    limit: str = ""
    used: str = ""
    preempted_at: str = ""
    granted: str = ""
    qos: str = ""
    partition: str = ""
    account: str = ""
    times: str = ""
    """When it was submitted, and when it is expected to start, as `SUBMIT;START`."""

    def covers(self, index: int) -> bool:
        if self.indices is None:
            return index == 0 or self.has_ended
        if self.single_index:
            return self.single_index == str(index)
        if "..." in self.indices or self.indices.count("[") > self.indices.count("]"):
            return True  # Slurm cut the list short.
        spans = _SPAN.findall(self.indices.partition("%")[0])
        return any(index in range(int(a), int(b or a) + 1, int(c or 1) or 1) for a, b, c in spans)

    @property
    def single_index(self) -> str | None:
        """The row's index, if the row stands for one job of an array."""
        return self.indices if self.indices and self.indices.isdigit() else None

    @property
    def partitions(self) -> list[str]:
        return self.partition.split(",")

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDINGS

    @property
    def waits_for_owner(self) -> bool:
        return self.state == "PENDING" and explain(self.reason.strip())[0] is Wait.OWN_LIMIT

    def seen(self, job_id: str, running: Iterable["Row"], qos_of: Mapping[str, str]) -> Seen:
        """`running` has the rows of the owner's running jobs, and `qos_of` each partition's QOS."""
        reason = "" if self.reason == "None" else self.reason.strip()
        if self.state == "PENDING":
            return self._waiting(job_id, reason or "queued", running, qos_of)
        ran, cause = _seconds(self.used), self._why_it_ends(reason)
        if self.state in _PAUSES:
            return Seen(State.PENDING, self.state.lower(), job_id, ran=ran)
        if not self.has_ended:
            # COMPLETING is unknown too: a requeued job passes through it.
            state = State.RUNNING if self.state == "RUNNING" else State.UNKNOWN
            return Seen(state, cause, job_id, time_limit(self.limit), size=self._size(), ran=ran)
        detail = f"{self.state}, {reason}" if self.state == "FAILED" and reason else self.state
        how = f"{cause or _ENDINGS[self.state]} ({detail})"
        taken = cause in ("preempted", _BUDGET) or _INTERRUPTED.get(self.state, False)
        size = self._size() if ran else {}
        return Seen(
            State.ENDED,
            how,
            job_id,
            interrupted=taken,
            size=size,
            ran=ran,
            out_of_memory=self.state == "OUT_OF_MEMORY",
        )

    def _why_it_ends(self, reason: str) -> str:
        """The cause, where the state does not give it: a job that is ending shows none."""
        if self.preempted_at not in ("", "N/A", "None"):
            return "preempted"
        if reason != "TimeLimit":
            return ""
        early = (_seconds(self.used) or NEVER) + 60 < (time_limit(self.limit) or 0)
        return _BUDGET if early else _ENDINGS["TIMEOUT"]

    def _size(self) -> dict[str, float]:
        return {
            _RESOURCES[name]: float(number) * 1024 ** " KMGTP".index(unit or " ")
            for name, number, unit in _GRANTED.findall(self.granted)
        }

    def _waiting(
        self, job_id: str, reason: str, running: Iterable["Row"], qos_of: Mapping[str, str]
    ) -> Seen:
        wait, words = explain(reason)
        # A job in several partitions shows the reason of one, and may yet start in another.
        # A row from scontrol lacks what it takes to judge.
        in_all = reason.startswith("Assoc") or (
            reason.startswith("QOS") and not self._partition_qos(qos_of)
        )
        if ("," in self.partition and not in_all) or not self.limit:
            wait = Wait.PASSING
        held_by = None
        if wait is Wait.OWN_LIMIT:
            held_by = frozenset(it.id for it in running if self._shares_limit(it, reason, qos_of))
        about: dict[str, Any] = {"hopeless": wait is Wait.HOPELESS, "held_by": held_by}
        return Seen(State.PENDING, words, job_id, expected_wait=self._expected_wait(), **about)

    def _expected_wait(self) -> float | None:
        with suppress(ValueError, TypeError):  # "N/A", until the backfill scheduler has looked.
            submitted, starts = map(datetime.fromisoformat, self.times.split(";"))
            return (starts - submitted).total_seconds()
        return None

    def _shares_limit(self, other: "Row", reason: str, qos_of: Mapping[str, str]) -> bool:
        if reason.startswith("Assoc"):
            return other.account == self.account
        if "GRES" in reason and "gres/" not in other.granted:
            return False
        if other.qos == self.qos:
            return True
        own, others = ({it.qos, *it._partition_qos(qos_of)} for it in (self, other))
        return bool(own & others)

    def _partition_qos(self, qos_of: Mapping[str, str]) -> set[str]:
        """The QOSs of its partitions. A partition that is not known may have one of its own."""
        return {qos_of.get(it, it) for it in self.partitions} - {"N/A"}

    @property
    def id(self) -> str:
        return job_id(self.number, self.indices, self.cluster)


def job_id(number: str, index: int | str | None, cluster: str) -> str:
    return number + ("" if index is None else f"_{index}") + (f";{cluster}" if cluster else "")


def time_limit(text: str) -> float | None:
    """Read a limit, as sbatch does and as squeue prints one. None for what is no time."""
    seconds = 0 if text.upper() in ("UNLIMITED", "INFINITE", "-1") else _seconds(text)
    return None if seconds is None else 60 * math.ceil(seconds / 60) or NEVER


def _seconds(text: str) -> int | None:
    if not (match := _TIME.fullmatch(text)):
        return None
    days, *clock = match.groups()
    # Without days, a lone number is minutes, and two are minutes and seconds.
    units = (3600, 60, 1) if days or clock[2] else (60, 1, 0)
    seconds = sum(int(part or 0) * unit for part, unit in zip(clock, units, strict=True))
    return 86400 * int(days or 0) + seconds


def submitted(reply: Reply) -> tuple[str, str]:
    """The job's number, and its cluster if sbatch names one."""
    # On a full queue, sbatch goes on trying for longer than a command may take.
    if reply.code is None and _LATER.search(reply.err):
        raise OverQuota(reply.message)
    check_submitted(reply, _NO_ANSWER, _LATER)
    ids = set(_WORDED_ID.findall(reply.out) or _BARE_ID.findall(reply.out))
    if len(ids) != 1:
        raise BackendError(f"cannot tell the job's id from sbatch's answer {reply.out[-300:]!r}")
    number, cluster = ids.pop()
    return number, cluster


def queue(reply: Reply) -> Iterator[Row]:
    """Read squeue's rows. Each line is parsed only when asked for, since there may be very many."""
    return _rows(_lines(reply))


async def tagged_rows(reply: Reply, tags: Container[str]) -> Iterator[Row]:
    """The same for the rows with these tags, which may be few of a whole site's."""
    lines, wanted = _lines(reply), []
    async for at in in_slices(range(0, len(lines), _LINES_AT_ONCE)):
        some = lines[at : at + _LINES_AT_ONCE]
        wanted += [it for it in some if it.rpartition("|")[2].strip() in tags or "|" not in it]
    return _rows(wanted)


def _lines(reply: Reply) -> list[str]:
    lines = reply.out.split("\n")
    # squeue can fail and still exit 0.
    has_rows = any(map(_ROW.fullmatch, lines))
    if reply.code != 0 or (not has_rows and _ERROR.search(f"{reply.err}\n{reply.out}")):
        raise BackendError(reply.message)
    return lines


def _rows(lines: list[str]) -> Iterator[Row]:
    cluster = ""
    for line in lines:
        if it := _ROW.fullmatch(line):
            details, _, times = it[5].partition(";")
            job = it[1], it[2], int(it[3]), it[7].strip(), it[4], it[6], cluster
            yield Row(*job, *details.split(" ", 6))._replace(times=times)
        elif heading := _CLUSTER.fullmatch(line):
            cluster = heading[1]


def shown_jobs(reply: Reply) -> list[Row] | None:
    """Read `scontrol show job`. None if it says neither what the job is nor that it is gone."""
    rows = [
        Row(match[2] or match[1], match[3], int(match[5]), match[4], match[6], match[7])
        for match in _SHOWN.finditer(reply.out)
    ]
    failed = reply.code != 0 or _ERROR.search(reply.err)
    if rows and not failed and len(rows) == reply.out.count("JobName="):
        return rows
    return [] if not rows and GONE.search(reply.err + reply.out) else None


def gpu_types(nodes: str) -> set[str] | None:
    """The types in `scontrol show node`, as in `Gres=gpu:a100:4(S:0-1)`. None with no node."""
    of_nodes = re.findall(r"^NodeName=.*? Gres=(\S*)", nodes, re.M)
    found = re.findall(r"(?:^|,)gpu:(?!no_consume:)([^:,(]+):(?=\d|no_consume)", ",".join(of_nodes))
    return set(found) if of_nodes else None
