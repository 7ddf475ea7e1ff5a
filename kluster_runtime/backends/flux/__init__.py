"""Flux: the site's, or the instance that FLUX_URI names. Job `i` of a batch is named `TAG.i`."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...spec.policy import Policy
from ...spec.units import NEVER
from ..account import Account
from ..base import Backend, BackendError, JobBatch, JobRef, OwnJob, Refused, Seen, State
from ..batch import check_cancelled, check_queues, check_submitted, time_limit, write_self_contained
from ..nodes import NodeLauncher
from . import allocation, directives, replies
from .replies import NO_ANSWER, OWN_LIMIT, QUOTA, Job, lookup

# Flux refuses a job that would outlast its instance, and the submit is still to come.
_MARGIN = 10
_EACH_TASK = NodeLauncher("", rank="FLUX_TASK_RANK")


class Flux(Backend):
    commands = ("flux",)
    lists_tags = has_nodes = True
    check_directives = staticmethod(directives.check)
    directed_keys = staticmethod(directives.directed_keys)

    def __init__(self) -> None:
        self._endless = False

    async def write_batch(self, batch: JobBatch) -> list[str]:
        if re.search("[{}]", str(batch.folder)):
            raise Refused(f"Flux takes the braces in {batch.folder} for a template; use another")
        launcher = _EACH_TASK if batch.shape.job_nodes > 1 else None
        shell = await write_self_contained(batch, [], "$1", launcher=launcher)
        walltime = min(batch.shape.walltime, await self._time_left(batch.account))
        options = directives.options(batch, walltime)
        return ["flux", "submit", *options, *shell, str(batch.script), "{cc}"]

    async def submit(self, batch: JobBatch) -> list[str]:
        reply = await batch.account.run(await self.write_batch(batch), batch.folder)
        check_submitted(reply, NO_ANSWER, QUOTA)
        printed = replies.ids(reply)  # They come in any order.
        if batch.count == len(printed) == 1:
            return printed
        shown, _ = await _by_id(batch.account, printed)
        named = {job.get("name"): job_id for job_id, job in shown.items()}
        try:
            return [named[f"{batch.tag}.{index}"] for index in range(batch.count)]
        except KeyError:
            raise BackendError(f"cannot tell the jobs' ids from {reply.out[-300:]!r}") from None

    async def poll(self, viewer: Account, jobs: Sequence[JobRef]) -> dict[JobRef, Seen]:
        shown, unknown = await _by_id(viewer, {job.id for job in jobs if job.id})
        limited = {it.get("userid") for it in shown.values() if _is_at_a_limit(it)}
        for uid in {it.account.uid for it in jobs if it.id is None or it.account.uid in limited}:
            active = await viewer.run(["flux", "jobs", "--json", "--count=0", f"--user={uid}"])
            shown |= replies.jobs(active)[0]
        whose = {job_id: (it.get("userid"), it.get("name")) for job_id, it in shown.items()}
        named = {owner_and_name: job_id for job_id, owner_and_name in whose.items()}

        seen = {}
        for job in jobs:
            wanted = job.account.uid, f"{job.tag}.{job.index}"
            job_id = job.id or named.get(wanted, "")
            if whose.get(job_id) == wanted:
                seen[job] = replies.seen(shown[job_id], job_id)
                if _is_at_a_limit(shown[job_id]):
                    running = (it for it in shown if shown[it].get("state") in ("RUN", "CLEANUP"))
                    held_by = frozenset(it for it in running if whose[it][0] == job.account.uid)
                    seen[job] = replace(seen[job], held_by=held_by)
            elif job.account is not viewer:
                continue  # In private mode, only the owner's word counts.
            elif job.id is None:
                seen[job] = Seen(State.ENDED)
            elif job.id in unknown or job.id in shown:
                seen[job] = Seen(State.ENDED, "no longer known to Flux")
        return seen

    async def cancel(self, account: Account, ids: Sequence[str]) -> None:
        reply = await account.run(["flux", "cancel", *ids])
        check_cancelled(reply, replies.GONE, "flux-cancel")

    async def check(self, account: Account, policy: Policy) -> str:
        queues = lookup(await _config(account), "queues")
        queues = list(queues) if isinstance(queues, dict) else []
        check_queues(policy, queues, "Flux has no queue")
        return f"Flux, with the queues {', '.join(queues)}" if queues else "Flux, with one queue"

    async def place(self, account: Account) -> str:
        # A user's instance can have the same hosts as another, but never the same socket.
        hosts, socket = [await _attribute(account, name) for name in ("hostlist", "local-uri")]
        return f"the Flux instance at {socket} on {hosts}"

    async def longest_walltime(self, account: Account, queue: str | None) -> float:
        config = await _config(account)
        queue = queue or lookup(config, "policy", "jobspec", "defaults", "system", "queue")
        path = "policy", "limits", "duration"
        limit = lookup(config, "queues", str(queue), *path)
        limit = lookup(config, *path) if limit is None else limit
        return min(time_limit(str(limit), replies.duration), await self._time_left(account))

    async def own_job(self, account: Account, environ: Mapping[str, str]) -> OwnJob | None:
        return await allocation.own_job(account) if "FLUX_URI" in account.env else None

    async def try_submit(self, account: Account, script: Path) -> None:
        await _attribute(account, "rank")  # Whoever reaches a broker can submit there.

    async def _time_left(self, account: Account) -> float:
        """The time until the instance ends. In an allocation it has an end, which can be moved."""
        if self._endless:
            return NEVER
        resources = replies.document(await account.run(["flux", "resource", "R"]))
        ends = lookup(resources, "execution", "expiration")
        if isinstance(ends, int | float) and 0 < ends < NEVER:
            return max(1, int(ends - time.time()) - _MARGIN)
        self._endless = True
        return NEVER


def _is_at_a_limit(job: Job) -> bool:
    return job.get("state") == "DEPEND" and bool(OWN_LIMIT.search(str(job.get("dependencies"))))


async def _attribute(account: Account, name: str) -> str:
    reply = await account.run(["flux", "getattr", name])
    if reply.code != 0 or not reply.out.split():
        raise BackendError(reply.message)
    return reply.out.splitlines()[-1]


async def _by_id(viewer: Account, ids: Iterable[str]) -> tuple[dict[str, Job], set[str]]:
    if not (ids := sorted(ids)):
        return {}, set()
    return replies.jobs(await viewer.run(["flux", "jobs", "--json", "--count=0", *ids]))


async def _config(account: Account) -> dict[str, Any]:
    return replies.document(await account.run(["flux", "config", "get"]))
