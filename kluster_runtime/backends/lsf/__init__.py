"""IBM Spectrum LSF. A job's id is `4711`, or `4711[1]` for the first job of an array."""

import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...spec.policy import Policy
from ...spec.units import NEVER
from ..account import Account, Reply
from ..base import Backend, BackendError, JobBatch, JobRef, Seen, State
from ..batch import (
    check_cancelled,
    check_queues,
    submit_within_quota,
    user_name,
    write_self_contained,
)
from ..nodes import NodeLauncher
from . import directives, replies
from .replies import Job

# An array counts from 1, and a job outside one has 0.
_INDEX = "$((LSB_JOBINDEX ? LSB_JOBINDEX - 1 : 0))"
# bkill starts with SIGINT, and the run limit with SIGUSR2.
_WARNINGS = ("INT", "USR2")
# $LSB_MCPU_HOSTS is like `a 4 b 4`. Unless given hosts, blaunch starts a task for each slot.
_BLAUNCH = NodeLauncher(
    """hosts=($(printf '%s %.0s' $LSB_MCPU_HOSTS)); blaunch -n -z "${hosts[*]}" -no-shell "$@\"""",
    rank="((LSF_PM_TASKID - 1))",
)


class Lsf(Backend):
    commands = ("bsub", "bjobs", "bkill", "bqueues", "lsid")
    lists_tags = True
    has_nodes = True
    check_directives = staticmethod(directives.check)
    directed_memory = staticmethod(directives.memory)
    directed_keys = staticmethod(directives.directed_keys)

    async def write_batch(self, batch: JobBatch) -> list[str]:
        launcher = _BLAUNCH if batch.shape.job_nodes > 1 else None
        shell = await write_self_contained(batch, [], _INDEX, launcher=launcher, warnings=_WARNINGS)
        return ["bsub", *directives.options(batch), *_command([*shell, str(batch.script)])]

    async def submit(self, batch: JobBatch) -> list[str]:
        bsub = await self.write_batch(batch)

        async def send(batch: JobBatch) -> str:
            return replies.submitted(await _run(batch.account, bsub))

        job_id = await submit_within_quota(batch, send, _filling_the_quota)
        if batch.count == 1:
            return [job_id]
        return [f"{job_id}[{index + 1}]" for index in range(batch.count)]

    async def poll(self, viewer: Account, jobs: Sequence[JobRef]) -> dict[JobRef, Seen]:
        shown: dict[str, Job] = {}
        answered: set[str] = set()
        if numbers := sorted({replies.number(job.id) for job in jobs if job.id}):
            shown, unknown = await _bjobs(viewer, "-a", *numbers)
            answered = unknown | set(map(replies.number, shown))
        for tag in {job.tag for job in jobs if job.id is None}:
            shown |= (await _bjobs(viewer, "-a", "-u", "all", "-J", f"{tag}*"))[0]
        whose = {job_id: (it["USER"], it["JOB_NAME"]) for job_id, it in shown.items()}
        named = {owner_and_name: job_id for job_id, owner_and_name in whose.items()}

        seen = {}
        # LSF knows owners by name. A deleted account's jobs are unknown, and hide no others.
        owners = {uid: user_name(uid) for uid in {job.account.uid for job in jobs}}
        for job in (job for job in jobs if owners[job.account.uid]):
            owner = owners[job.account.uid]
            wanted = (owner, f"{job.tag}[{job.index + 1}]"), (owner, job.tag)
            job_id = job.id or named.get(wanted[0]) or named.get(wanted[1], "")
            if whose.get(job_id) in wanted:
                seen[job] = replies.seen(shown[job_id], job_id)
            elif job.account is not viewer:
                continue  # Under SECURE_JOB_INFO_LEVEL, only the owner's word counts.
            elif job.id is None:
                seen[job] = Seen(State.ENDED)
            elif replies.number(job.id) in answered:
                seen[job] = Seen(State.ENDED, "no longer known to LSF")

        limited = [job for job, it in seen.items() if replies.is_at_a_limit(shown.get(it.id or ""))]
        for uid in {job.account.uid for job in limited}:
            with suppress(BackendError):  # They then wait as for any other reason.
                held_by = await _owners_jobs(viewer, owners[uid], ("RUN", "SSUSP", "USUSP"))
                theirs = (job for job in limited if job.account.uid == uid)
                seen |= {job: replace(seen[job], held_by=held_by) for job in theirs}
        return seen

    async def cancel(self, account: Account, ids: Sequence[str]) -> None:
        check_cancelled(await _run(account, ["bkill", *ids]), replies.GONE, "Job <")

    async def check(self, account: Account, policy: Policy) -> str:
        limits, _ = replies.queues(await _run(account, ["bqueues", "-l"]))
        check_queues(policy, limits, "LSF has no queue")
        name = replies.cluster_name(await _run(account, ["lsid"]))
        return f"LSF's cluster {name}, with the queues {', '.join(limits)}"

    async def place(self, account: Account) -> str:
        return f"the LSF cluster {replies.cluster_name(await _run(account, ['lsid']))}"

    async def longest_walltime(self, account: Account, queue: str | None) -> float:
        limits, defaults = replies.queues(await _run(account, ["bqueues", "-l"]))
        named = (queue or account.env.get("LSB_DEFAULTQUEUE", "")).replace(",", " ").split()
        # Of several queues, LSF takes the first whose limits the job fits.
        return max((limits.get(name, NEVER) for name in named or defaults), default=NEVER)

    async def try_submit(self, account: Account, script: Path) -> None:
        # bsub has no dry run. A held job never starts.
        held = ["-H", "-J", "kluster-trial", "-o", "/dev/null", "-env", "none", "true"]
        reply = await _run(account, ["bsub", *held])
        if reply.code == 0:
            await self.cancel(account, [replies.submitted(reply)])
        elif replies.NOT_FROM_HERE.search(reply.err):
            raise BackendError(reply.message)


async def _run(account: Account, argv: list[str]) -> Reply:
    # Otherwise a command retries without end while LSF is down, and bsub at a limit on jobs.
    account.env.setdefault("LSB_NTRIES", "1")
    return await account.run(argv)


def _command(words: list[str]) -> list[str]:
    """bsub copies its first word into a shell script as it is, and quotes the others in part."""
    line = shlex.join(words)
    return words if line == " ".join(words) else [line]


async def _bjobs(viewer: Account, *which: str) -> tuple[dict[str, Job], set[str]]:
    fields = " ".join(replies.FIELDS).lower()
    return replies.jobs(await _run(viewer, ["bjobs", "-json", "-o", fields, *which]))


async def _owners_jobs(viewer: Account, owner: str, states: Sequence[str]) -> frozenset[str]:
    shown, _ = await _bjobs(viewer, "-u", owner)
    return frozenset(job_id for job_id, it in shown.items() if it["STAT"] in states)


async def _filling_the_quota(batch: JobBatch, refusal: str) -> Iterable[str] | None:
    """The limit is on waiting jobs, which make room as they start. With none, nothing will."""
    owner = user_name(batch.account.uid)
    if not re.search(rf"User <{re.escape(owner)}>: Pending job", refusal):
        return None
    return None if await _owners_jobs(batch.account, owner, ("PEND", "PSUSP")) else ()
