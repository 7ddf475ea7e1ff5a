"""OpenPBS, PBS Professional and Torque. A job's id is `4711.server` or `4711[3].server`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...spec.policy import Policy
from ..account import Account
from ..base import Backend, BackendError, JobBatch, JobRef, OwnJob, Seen, State
from ..batch import (
    check_cancelled,
    check_queues,
    submit_within_quota,
    time_limit,
    user_name,
    write_self_contained,
)
from ..nodes import NodeLauncher
from . import allocation, directives, replies
from .replies import Record, number

# qstat connects anew for each id.
_MOST_LOOKUPS = 100
# pbsdsh counts the lines of the node file, of which each node has as many. It passes a SIGTERM on
# and exits, and PBS kills the nodes as soon as the script has gone, so that waits for its own end.
_PBSDSH = """\
trap 'exec sleep 600' TERM
pbsdsh -n $((node * $(wc -l <"$PBS_NODEFILE") / {nodes})) -- "$@\""""


class Pbs(Backend):
    commands = ("qsub", "qstat", "qselect", "qdel")
    lists_tags = has_nodes = True
    check_directives = staticmethod(directives.check)
    directed_memory = staticmethod(directives.memory)
    directed_keys = staticmethod(directives.directed_keys)

    def __init__(self) -> None:
        self._torque: bool | None = None

    async def submit(self, batch: JobBatch) -> list[str]:
        qsub = await self.write_batch(batch)

        async def send(batch: JobBatch) -> str:
            return replies.submitted(await batch.account.run(qsub, batch.folder))

        job_id = await submit_within_quota(batch, send, self._filling_the_quota)
        if ("[]" in job_id) != (batch.count > 1):
            raise BackendError(f"qsub answered {job_id} for {batch.count} jobs")
        return [_subjob_id(job_id, index) for index in range(batch.count)]

    async def write_batch(self, batch: JobBatch) -> list[str]:
        header = directives.header(batch, torque=await self._is_torque(batch.account))
        index, nodes = "${PBS_ARRAY_INDEX:-${PBS_ARRAYID:-0}}", batch.shape.job_nodes
        launcher = NodeLauncher(_PBSDSH.format(nodes=nodes)) if nodes > 1 else None
        await write_self_contained(batch, header, index, launcher=launcher)
        return [*await self._qsub(batch.account), str(batch.script)]

    async def poll(self, viewer: Account, jobs: Sequence[JobRef]) -> dict[JobRef, Seen]:
        if not user_name(viewer.uid):
            await viewer.run(["qstat", "--version"])  # It raises, if the account has gone.
        # PBS knows owners by name. A deleted account's jobs are unknown, and hide no others.
        others = {job.account.uid for job in jobs} - {viewer.uid}
        nameless = {uid for uid in others if not user_name(uid)}
        jobs, tagged = [job for job in jobs if job.account.uid not in nameless], {}
        lost = {(job.tag, job.account.uid): job for job in jobs if job.id is None}
        for (tag, uid), job in lost.items():
            # Torque gives each job of an array another name.
            named = [] if await self._is_torque(viewer) else ["-N", tag]
            server = directives.server(job.queue, job.directives)
            tagged[tag, uid] = sorted(
                set(map(_array_id, await _select(viewer, uid, server, named)))
            )
        candidates = {
            job: [job.id]
            if job.id
            else [_subjob_id(it, job.index) for it in tagged[job.tag, job.account.uid]]
            for job in jobs
        }
        shown, gone = await _look_up(viewer, {it for ids in candidates.values() for it in ids})

        seen = {}
        for job, ids in candidates.items():
            ours = [it for it in ids if _matches(job, shown.get(number(it), {}))]
            if ours:
                seen[job] = replies.seen(shown[number(ours[0])], ours[0])
            elif not all(it in gone or "job_state" in shown.get(number(it), ()) for it in ids):
                continue
            elif job.id:
                seen[job] = Seen(State.ENDED, "no longer known to PBS")
            elif job.account is viewer:  # With query_other_jobs off, qselect hides the others'.
                seen[job] = Seen(State.ENDED)
        known = {number(job.id): job.id for job in jobs if job.id}
        limited = defaultdict(list)
        for job in (job for job, it in seen.items() if replies.OWN_LIMIT.search(it.reason)):
            limited[job.account.uid, directives.server(job.queue, job.directives)].append(job)
        for (uid, server), waiting in limited.items():
            with suppress(BackendError):  # They then wait as for any other reason.
                running = await self._owners_jobs(viewer, uid, server, "-s", "RE")
                held_by = frozenset(known.get(number(it), it) for it in running)
                seen |= {job: replace(seen[job], held_by=held_by) for job in waiting}
        return seen

    async def cancel(self, account: Account, ids: Sequence[str]) -> None:
        check_cancelled(await account.run(["qdel", *ids]), replies.GONE, "qdel")

    async def check(self, account: Account, policy: Policy) -> str:
        for command in self.commands:
            await account.run([command, "--version"])
        queues = await _listing(account, "Queue")
        check_queues(policy, queues, "PBS has no queue", elsewhere="@")
        kind = "Torque's PBS" if await self._is_torque(account) else "PBS"
        return f"{kind}, with the queues {', '.join(queues)}"

    async def place(self, account: Account) -> str:
        return f"the PBS server {next(iter(await _listing(account, 'Server'))).partition('.')[0]}"

    async def longest_walltime(self, account: Account, queue: str | None) -> float:
        server = next(iter((await _listing(account, "Server")).values()))
        queues = await _listing(account, "Queue")
        limits = server | queues.get(queue or server.get("default_queue", ""), {})
        return time_limit(limits.get("resources_max.walltime", ""), replies.duration)

    async def own_job(self, account: Account, environ: Mapping[str, str]) -> OwnJob | None:
        job_id, nodes = environ.get("PBS_JOBID"), environ.get("PBS_NODEFILE")
        return await allocation.own_job(account, job_id, nodes) if job_id and nodes else None

    async def try_submit(self, account: Account, script: Path) -> None:
        # qsub has no dry run. A held job never starts.
        qsub = await self._qsub(account)
        reply = await account.run([*qsub, "-h", "-N", "kluster-trial", str(script)])
        if reply.code == 0:
            await self.cancel(account, [replies.submitted(reply)])
        elif replies.NOT_FROM_HERE.search(reply.err):
            raise BackendError(reply.message)

    async def _qsub(self, account: Account) -> list[str]:
        # Without -f, qsub leaves a copy of itself running. To Torque, -f means fault tolerant.
        return ["qsub"] if await self._is_torque(account) else ["qsub", "-f"]

    async def _is_torque(self, account: Account) -> bool:
        if self._torque is None:
            reply = await account.run(["qstat", "--version"])
            if reply.code is None:
                raise BackendError(reply.message)
            if reply.code:  # A site's wrapper may not know the option.
                return False
            # The others answer `pbs_version = ...`.
            self._torque = bool(re.search(r"^[Vv]ersion: \d", f"{reply.out}\n{reply.err}", re.M))
        return self._torque

    async def _filling_the_quota(self, batch: JobBatch, refusal: str) -> Iterable[str] | None:
        if not replies.OWN_LIMIT.search(refusal):
            return None
        server = directives.server(batch.shape.queue, batch.shape.directives)
        return await self._owners_jobs(batch.account, batch.account.uid, server)

    async def _owners_jobs(
        self, viewer: Account, uid: int, server: str, *options: str
    ) -> list[str]:
        """The ids of a user's jobs, with those of arrays one by one."""
        one_by_one = [] if await self._is_torque(viewer) else ["-T"]  # Torque has no such option.
        found = await _select(viewer, uid, server, [*one_by_one, *options])
        return [it for it in found if "[]" not in it]


async def _select(viewer: Account, uid: int, server: str, options: list[str]) -> list[str]:
    there = ["-q", f"@{server}"] if server else []
    return replies.ids(await viewer.run(["qselect", *there, *options, "-u", _user(uid)]))


async def _look_up(viewer: Account, ids: set[str]) -> tuple[dict[str, Record], set[str]]:
    """The jobs that qstat shows, by number, and the ids that it says are gone."""
    shown: dict[str, Record] = {}
    unknown: set[str] = set()
    finished: set[str] = set()

    async def ask(options: list[str], asked: Iterable[str]) -> None:
        if asked := sorted(asked):
            found = replies.jobs(await viewer.run(["qstat", "-f", *options, *asked]))
            shown.update(found[0])
            unknown.update(found[1])
            finished.update(found[2])

    def among(numbers: set[str]) -> set[str]:
        return {it for it in ids if not numbers.isdisjoint((number(it), number(_array_id(it))))}

    await ask(["-t"], set(map(_array_id, ids)))
    # An array's listing may lack a job that has ended. Only qstat's own word makes it gone.
    listed = {_array_id(it) for it in shown}
    lacking = ids - among(unknown | finished)
    lacking = {it for it in lacking if number(it) not in shown and number(_array_id(it)) in listed}
    await ask([], sorted(lacking)[:_MOST_LOOKUPS])
    # Only a server that keeps a history calls a job finished. To Torque, -x means XML.
    await ask(["-x", "-t"], set(map(_array_id, among(finished))))
    return shown, among(unknown | finished)


async def _listing(account: Account, kind: str) -> dict[str, Record]:
    reply = await account.run(["qstat", "-B" if kind == "Server" else "-Q", "-f"])
    if reply.code != 0 or not (found := replies.records(reply.out, kind)):
        raise BackendError(f"PBS does not answer: {reply.message}")
    return found


def _matches(job: JobRef, record: Record) -> bool:
    # Torque adds the index to the name of an array's job.
    named = record.get("Job_Name") in (job.tag, f"{job.tag}-{job.index}")
    return named and record.get("Job_Owner", "").rpartition("@")[0] == _user(job.account.uid)


def _subjob_id(job_id: str, index: int) -> str:
    return re.sub(r"\[\d*\]", f"[{index}]", job_id)


def _array_id(job_id: str) -> str:
    return re.sub(r"\[\d+\]", "[]", job_id)


def _user(uid: int) -> str:
    if not (name := user_name(uid)):
        raise BackendError(f"PBS knows users by name, and uid {uid} has none here")
    return name
