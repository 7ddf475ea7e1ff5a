"""Grid Engine and its descendants. Every batch is an array, so a job's id is like `4711.3`."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...spec.cluster import JobShape
from ...spec.policy import Policy
from ...spec.units import NEVER
from ..account import Account, Reply
from ..base import Backend, BackendError, JobBatch, JobRef, Refused, Seen, State
from ..batch import check_queues, submit_within_quota, time_limit, user_name, write_self_contained
from ..nodes import NodeLauncher
from . import directives, probes, replies, request
from .cell import Cell, NotAnAdminHost, ParallelEnvironment, describe
from .directives import Options
from .replies import Details, Row

# Submitted as a command, a script is neither searched for `#$` lines nor given to the queue's
# shell. With -notify, USR2 comes ahead of a kill, and USR1 ahead of a suspension.
_QSUB = (
    "qsub", "-terse", "-b", "y", "-shell", "n", "-now", "n", "-notify",
    "-wd", "/", "-j", "y", "-o", "/dev/null",
)  # fmt: skip
_WARNINGS = ("USR1", "USR2", "XCPU")
# qrsh hands its words to a shell. A host has a line in the file for each of its queues.
_QRSH = NodeLauncher(
    'if ((node == 0)); then "$@"; else qrsh -inherit -nostdin '
    '"$(awk -v node=$node \'!seen[$1]++ && hosts++ == node { print $1 }\' "$PE_HOSTFILE")" '
    '"$(printf "%q " "$@")"; fi'
)
_CELL_SECONDS = 300
_MOST_EXPLAINED = 200
_FIRST_WHY, _NEXT_WHY = 5, 60
# By default the master writes its accounting file every 15 s.
_RECORD_SECONDS = 20
_RECORD_BYTES = 2**21


class GridEngine(Backend):
    # PBS has all of these but qconf.
    commands = ("qsub", "qstat", "qdel", "qconf", "qselect")
    optional_commands = ("qalter",)
    lists_tags = True
    has_nodes = True
    check_directives = staticmethod(directives.check)
    directed_memory = staticmethod(directives.memory)
    directed_keys = staticmethod(directives.directed_keys)

    def __init__(self) -> None:
        self._cells: dict[int, tuple[float, frozenset[str], Cell]] = {}
        self._whys: dict[str, tuple[float, str]] = {}
        self._record_due: dict[tuple[str, str], float] = {}
        """By tag and id of a job that has run: until when a poll waits for its record."""

    async def submit(self, batch: JobBatch) -> list[str]:
        try:
            send = partial(_send, *await self._write(batch))
            return await submit_within_quota(batch, send, _filling_the_quota)
        except Refused:
            self._cells.pop(batch.account.uid, None)  # The admin may be about to mend it.
            raise

    async def write_batch(self, batch: JobBatch) -> list[str]:
        return _qsub(*await self._write(batch), batch)

    async def _write(self, batch: JobBatch) -> tuple[Options, list[str]]:
        """Write the script. Returns what to ask qsub for, and the command that the jobs run."""
        account, shape = batch.account, batch.shape
        cell = await self._cell(account, request.resources_used(shape))
        asked = request.options(shape, cell, await _environment(account, shape, cell))
        if not batch.restartable:
            asked["-r"] = "n"
        shell = await write_self_contained(
            batch,
            [],
            "$((SGE_TASK_ID - 1))",
            launcher=_QRSH if shape.job_nodes > 1 else None,
            warnings=_WARNINGS,
            prologue=request.prologue(shape, asked),
        )
        return asked, [*shell, str(batch.script)]

    async def poll(self, viewer: Account, jobs: Sequence[JobRef]) -> dict[JobRef, Seen]:
        # Grid Engine knows owners by name. A deleted account's jobs are unknown.
        owners = {job: name for job in jobs if (name := user_name(job.account.uid))}
        rows = await _rows(viewer, set(owners.values()))
        batches = defaultdict(list)
        for it in rows:
            batches[it.owner, it.name].append(it)
        found = {job: _row_of(job, batches[owner, job.tag]) for job, owner in owners.items()}
        # A filter in a file of qstat's defaults hides jobs from the list, and none from -j.
        unlisted = {job.tag for job, owner in owners.items() if not batches[owner, job.tag]}
        waiting = {row.number: row for row in found.values() if row and row.waits}
        details = {}
        if asked := ",".join([*sorted(waiting)[:_MOST_EXPLAINED], *sorted(unlisted)]):
            details = replies.details(await viewer.run(["qstat", "-xml", "-j", asked]))
        for it in waiting.values():
            is_own = it.owner == user_name(viewer.uid)
            if is_own and it.state == "qw" and details.get((it.owner, it.name)) == Details():
                details[it.owner, it.name] = Details(await self._ask_why(viewer, it.number))

        seen, gone = {}, []
        for job, row in found.items():
            about = details.get((owners[job], job.tag))
            if row:
                job_id = f"{row.number}.{job.index + 1}"
                seen[job] = replies.alive(row, job_id, about or Details())
                if not row.waits:
                    self._record_due.setdefault((job.tag, job_id), math.inf)
            elif about and not batches[owners[job], job.tag]:
                seen[job] = Seen(State.UNKNOWN, id=job.id)
            else:
                gone.append(job)
        limited = [job for job, it in seen.items() if replies.OWN_LIMIT.search(it.reason)]
        running = {
            owner: frozenset(_ids(it for it in rows if it.owner == owner and not it.waits))
            for owner in {owners[job] for job in limited}
        }
        seen |= {job: replace(seen[job], held_by=running[owners[job]]) for job in limited}
        return seen | await self._endings(viewer, gone)

    async def cancel(self, account: Account, ids: Sequence[str]) -> None:
        reply = await account.run(["qdel", *ids])
        lines = (reply.out + reply.err).strip().splitlines()
        if reply.code != 0 and not (reply.code and lines and all(map(replies.GONE.search, lines))):
            raise BackendError(reply.message)
        cancelled = set(ids)  # Nobody needs to hear why these end.
        self._record_due |= {key: 0 for key in self._record_due if key[1] in cancelled}

    async def check(self, account: Account, policy: Policy) -> str:
        versions = [(await account.run([it, "-help"])).out for it in self.commands]
        shown = replies.document(await account.run(["qstat", "-xml", "-g", "c", "-q", "*"]))
        queues = [it.text or "" for it in shown.iterfind("cluster_queue_summary/name")]
        check_queues(policy, queues, "Grid Engine has no queue", elsewhere="@")
        version = versions[0].partition("\n")[0][:40]
        return f"GridEngine ({version}), with the queues {', '.join(queues)}"

    async def place(self, account: Account) -> str:
        # The master's host would not do, since a shadow master may take over.
        name = (await _common_file(account, "cluster_name", 100) or "").strip()
        return f"the Grid Engine cell {name or _common(account).parent}"

    async def longest_walltime(self, account: Account, queue: str | None) -> float:
        user = user_name(account.uid) or "*"
        chosen = ["-q", queue or "*", "-U", user, "-u", user, "-s", "s"]
        shown = replies.document(await account.run(["qstat", "-xml", "-F", "h_rt,s_rt", *chosen]))
        limits = [
            [time_limit(it.text or "", replies.duration) for it in instance.iter("resource")]
            for instance in shown.iter("Queue-List")
        ]
        return max((min(it, default=NEVER) for it in limits), default=NEVER)

    async def try_submit(self, account: Account, script: Path) -> None:
        reply = await probes.verify(account)  # The master checks the host before anything else.
        if re.search("(is no|not a) submit host", reply.err):
            raise BackendError(reply.message)

    async def _cell(self, account: Account, wanted: frozenset[str]) -> Cell:
        # Kept for each user, since a reply through sudo is that user's word.
        until, known, cell = self._cells.get(account.uid, (0, frozenset(), None))
        if not cell or time.monotonic() > until or not wanted <= known:
            try:
                cell = await describe(account)
            except NotAnAdminHost:
                cell = await probes.describe(account, wanted)
            self._cells[account.uid] = time.monotonic() + _CELL_SECONDS, wanted, cell
        return cell

    async def _ask_why(self, owner: Account, number: str) -> str:
        """Have the master try to place a job. That is work for it, so the answer is kept."""
        now = time.monotonic()
        due, words = self._whys.setdefault(number, (now + _FIRST_WHY, ""))
        if now >= due:
            with suppress(OSError):
                reply = await owner.run(["qalter", "-w", "p", number])
                lines = (reply.out + reply.err).splitlines()
                words = replies.summary(it for it in lines if it.startswith(("Job ", "queue ")))
            self._whys = {key: it for key, it in self._whys.items() if it[0] > now - _NEXT_WHY}
            self._whys[number] = now + _NEXT_WHY, words
        return words

    async def _endings(self, viewer: Account, gone: Sequence[JobRef]) -> dict[JobRef, Seen]:
        """Why jobs have ended. qacct would read all of the accounting file, which takes minutes."""
        numbers = {job.id.partition(".")[0] for job in gone if job.id}
        records = await _common_file(viewer, "accounting", _RECORD_BYTES) if numbers else None
        endings, seen, now = replies.endings(records or "", numbers), {}, time.monotonic()
        for job in gone:
            job_id = job.id or ""
            due = min(self._record_due.pop((job.tag, job_id), 0), now + _RECORD_SECONDS)
            if ending := endings.get((user_name(job.account.uid), job.tag, job_id)):
                seen[job] = ending
            elif records is not None and now < due:
                self._record_due[job.tag, job_id] = due
                seen[job] = Seen(State.UNKNOWN, id=job_id)
            else:
                seen[job] = Seen(State.ENDED, "no longer known to Grid Engine" if job.id else "")
        return seen


async def _environment(account: Account, shape: JobShape, cell: Cell) -> ParallelEnvironment | None:
    """The best parallel environment of those that the user has in the job's queue."""
    fitting = request.environments(shape, cell)
    usable = ["-q", shape.queue or "*", "-U", user_name(account.uid) or "*"]
    for it in fitting if len(fitting) > 1 else ():
        if (await account.run(["qselect", "-pe", it.name, *usable])).code == 0:
            return it
    return fitting[0] if fitting else None


def _qsub(asked: Options, command: list[str], batch: JobBatch) -> list[str]:
    array = ["-N", batch.tag, "-t", f"1-{batch.count}", "-hard"]
    return [*_QSUB, *array, *request.arguments(asked), *command]


async def _send(asked: Options, command: list[str], batch: JobBatch) -> list[str]:
    async def qsub(options: Options) -> Reply:
        return await batch.account.run(_qsub(options, command, batch))

    reply = await qsub(asked)
    if reply.code == 1 and "no suitable queues" in reply.err:
        # That check gives no cause, and fails for whatever hosts only measure, such as mem_free.
        measured = await _measured(batch.account, asked)
        checked = {name: it for name, it in asked.items() if name not in measured}
        if (verdict := await qsub(checked | {"-w": "v"})).code != 0:
            raise replies.never_runs(verdict, request.shown(asked))
        reply = await qsub(asked | {"-w": "n"})
    return replies.submitted(reply, batch.count)


async def _measured(account: Account, asked: Options) -> set[str]:
    """The options for resources whose values are the hosts' load reports."""
    resources = ",".join(["slots", *(name[3:] for name in asked if name.startswith("-l "))])
    shown = replies.document(await account.run(["qstat", "-xml", "-F", resources, "-s", "s"]))
    loads = (it for it in shown.iter("resource") if it.get("type", "").endswith(("l", "L")))
    return {f"-l {it.get('name')}" for it in loads}


async def _filling_the_quota(batch: JobBatch, refusal: str) -> Iterable[str] | None:
    if not replies.OWN_QUOTA.search(refusal):
        return None
    return _ids(await _rows(batch.account, {user_name(batch.account.uid)}))


async def _rows(viewer: Account, users: set[str]) -> list[Row]:
    # -s and -u replace those in a file of qstat's defaults.
    whose = ",".join(sorted(users)) or "*"
    return replies.rows(await viewer.run(["qstat", "-xml", "-r", "-s", "prs", "-u", whose]))


def _row_of(job: JobRef, rows: Iterable[Row]) -> Row | None:
    task = job.index + 1
    ours = (row for row in rows if job.id in (None, f"{row.number}.{task}"))
    return next((row for row in ours if any(task in span for span in row.tasks)), None)


def _ids(rows: Iterable[Row]) -> list[str]:
    return [it for row in rows for it in row.ids()]


def _common(account: Account) -> Path:
    root = account.env.get("SGE_ROOT", "/var/lib/gridengine")  # Debian's commands need no variable.
    return Path(root, account.env.get("SGE_CELL", "default"), "common")


async def _common_file(account: Account, name: str, most_bytes: int) -> str | None:
    """The end of a file that the cell shows to all its users, if this host has it."""
    with suppress(OSError):
        return (await account.tails(_common(account), [name], 1, most_bytes)).get(name)
    return None
