"""Slurm. A job's id is `4711` or `4711_3`, followed by `;west` if it is on another cluster."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...spec.cluster import JobShape
from ...spec.policy import Policy
from ...spec.units import NEVER
from ..account import Account, Reply
from ..base import Backend, BackendError, JobBatch, JobRef, OverQuota, OwnJob, Seen, State
from ..batch import check_queues, submit_within_quota
from ..nodes import NodeLauncher, launch_script, node_script_name
from ..script import job_script
from ..slices import in_slices
from . import allocation, directives, limits, replies
from .replies import GONE, Row, job_id

_MOST_LOOKUPS = 10
_NO_JOBS = "your limit on jobs is 0 there; choose another account, qos or queue"
# Slurm warns a job's steps of its preemption, and not its script. This step takes no resources.
_WAIT_FOR_WARNING = [
    "srun", "--job-name=preemption-watch", "--overlap", "--nodes=1", "--ntasks=1", "--mem=0",
    "--gres=none", "--mpi=none", "--quiet", "cat",
]  # fmt: skip


class Slurm(Backend):
    commands = ("sbatch", "squeue", "scancel", "scontrol")
    optional_commands = ("sacctmgr",)
    lists_tags = has_nodes = True
    # With OverMemoryKill, the job's state does not tell.
    logs_out_of_memory = allocation.OVER_MEMORY
    check_directives = staticmethod(directives.check)
    directed_memory = staticmethod(directives.memory)
    directed_keys = staticmethod(directives.directed_keys)

    def __init__(self) -> None:
        self._config: dict[str, str] = {}
        self._partition_qos: dict[str, str] = {}

    async def submit(self, batch: JobBatch) -> list[str]:
        sbatch = partial(_sbatch, await self.write_batch(batch))
        number, cluster = await submit_within_quota(batch, sbatch, self._filling_the_quota)
        indices = range(batch.count) if batch.count > 1 else [None]
        return [job_id(number, index, cluster) for index in indices]

    async def write_batch(self, batch: JobBatch) -> list[str]:
        await batch.account.write(batch.folder, _scripts(batch))
        return ["sbatch", str(batch.script)]

    async def poll(self, viewer: Account, jobs: Sequence[JobRef]) -> dict[JobRef, Seen]:
        seen = await self._squeue(viewer, jobs, "")
        absent = [job async for job in in_slices(jobs) if job not in seen]
        elsewhere, unknown = defaultdict(list), set()
        for job in absent:
            # With no id, a job is wherever its directives may have sent it.
            places = [_cluster_of(job.id)] if job.id else directives.clusters(job.directives)
            for cluster in filter(None, places):
                elsewhere[cluster].append(job)
        for cluster, there in elsewhere.items():
            try:
                seen |= await self._squeue(viewer, there, cluster)
            except BackendError:  # One cluster that is away must not hide the others' jobs.
                if len(there) == len(jobs) and len(elsewhere) == 1:
                    raise
                unknown.update(there)

        # A short list can be a fault, so a job that had an id is gone only if scontrol agrees.
        absent_batches = defaultdict(list)
        for job in absent:
            if job.account is not viewer or job in unknown:
                continue  # With PrivateData=jobs, only the owner's word counts.
            if job.id is None:
                seen.setdefault(job, Seen(State.ENDED))
            elif job not in seen:
                absent_batches[re.sub(r"_\d+", "", job.id), job.tag].append(job)
        for (batch_id, tag), members in list(absent_batches.items())[:_MOST_LOOKUPS]:
            number, _, cluster = batch_id.partition(";")
            show = ["scontrol", *_clusters_option(cluster), "--oneliner", "show", "job", number]
            rows = replies.shown_jobs(await viewer.run(show))
            for job in members if rows is not None else ():
                # An id may be another job's by now, and an array keeps no record of a job that
                # was cancelled while it waited.
                ours = [row for row in rows or () if (row.uid, row.tag) == (viewer.uid, tag)]
                how = "cancelled" if ours else "no longer known to Slurm"
                gone = Seen(State.ENDED, how, interrupted=bool(ours) or None)
                seen[job] = _find(job, ours, cluster, [], {}) or gone
        return seen

    async def cancel(self, account: Account, ids: Sequence[str]) -> None:
        # By id alone: given a filter as well, scancel 22.05 ends every pending job of the array.
        for cluster in set(map(_cluster_of, ids)):
            numbers = [it.partition(";")[0] for it in ids if _cluster_of(it) == cluster]
            reply = await account.run(["scancel", *_clusters_option(cluster), *numbers])
            if reply.code != 0 and not GONE.search(reply.err):
                raise BackendError(reply.message)

    async def check(self, account: Account, policy: Policy) -> str:
        for command in self.commands:
            await account.run([command, "--version"])
        reply = await account.run(["scontrol", "--oneliner", "--all", "show", "partition"])
        queues = re.findall(r"^PartitionName=(\S+)", reply.out, re.M)
        if reply.code != 0 or not queues:
            raise BackendError(f"Slurm does not answer: {reply.message}")
        check_queues(policy, queues, "Slurm has no partition")
        return f"Slurm, with the partitions {', '.join(queues)}"

    async def gpu_types(self, account: Account) -> set[str] | None:
        reply = await account.run(["scontrol", "--oneliner", "--all", "show", "node"])
        return replies.gpu_types(reply.out)

    async def place(self, account: Account) -> str:
        return f"the Slurm cluster {(await self._settings(account))['ClusterName']}"

    async def longest_walltime(self, account: Account, queue: str | None) -> float:
        return await limits.longest_walltime(account, JobShape(queue=queue), None)

    async def longest_walltime_for(self, account: Account, shape: JobShape) -> float:
        if directives.clusters(shape.directives):
            return NEVER
        return await limits.longest_walltime(account, shape, await self._accounted_as(account))

    async def warning_command(self, account: Account) -> list[str]:
        kind = (await self._settings(account)).get("PreemptType")
        return _WAIT_FOR_WARNING if kind in ("preempt/qos", "preempt/partition_prio") else []

    async def _settings(self, account: Account) -> dict[str, str]:
        """Slurm's own configuration, which is read once."""
        if "ClusterName" not in self._config:
            reply = await account.run(["scontrol", "show", "config"])
            self._config = dict(re.findall(r"^(\w+) *= (\S+)", reply.out, re.M))
            if "ClusterName" not in self._config:
                raise (OverQuota if replies.BUSY.search(reply.message) else BackendError)(
                    reply.message
                )
        return self._config

    async def _accounted_as(self, account: Account) -> str | None:
        """The cluster's name in the accounting database, if Slurm enforces the limits there."""
        settings = await self._settings(account)
        enforced = "limits" in settings.get("AccountingStorageEnforce", "")
        return settings["ClusterName"] if enforced else None

    async def own_job(self, account: Account, environ: Mapping[str, str]) -> OwnJob | None:
        job_id = environ.get("SLURM_JOB_ID")
        return await allocation.own_job(account, job_id) if job_id else None

    async def try_submit(self, account: Account, script: Path) -> None:
        reply = await account.run(["sbatch", "--test-only", str(script)])
        # Slurm also refuses a job that it could not start now, which says nothing of this host.
        if reply.code != 0 and replies.NOT_FROM_HERE.search(reply.err):
            raise BackendError(reply.message)

    async def _squeue(
        self, viewer: Account, jobs: Sequence[JobRef], cluster: str
    ) -> dict[JobRef, Seen]:
        rows, of_owner, waited_in = defaultdict(list), defaultdict(list), set[str]()
        listed, at_a_limit = await _list(viewer, {it.account.uid for it in jobs}, cluster), False
        async for row in in_slices(await replies.tagged_rows(listed, {it.tag for it in jobs})):
            rows[row.uid, row.tag, row.single_index].append(row)
            at_a_limit |= row.waits_for_owner
            if row.reason.startswith("QOS"):
                waited_in.update(row.partitions)
        # Where all jobs have one owner, these are the whole site's.
        async for row in in_slices(replies.queue(listed) if at_a_limit else ()):
            if row.state != "PENDING" and not row.has_ended:
                of_owner[row.uid].append(row)
        qos_of = {} if cluster else await self._qos_of_partitions(viewer, waited_in)
        found, barred = {}, {}
        async for job in in_slices(jobs):
            batch = job.account.uid, job.tag
            likely = [*rows.get((*batch, str(job.index)), ()), *rows.get((*batch, None), ())]
            seen = _find(job, likely, cluster, of_owner[job.account.uid], qos_of)
            # No job fills the limit. It is either 0, or the reason is left from an earlier job.
            if seen and seen.held_by == frozenset() and not cluster:
                if batch not in barred:
                    row = likely[0]
                    shape = JobShape(queue=row.partition, qos=row.qos, account=row.account)
                    barred[batch] = await self._allows_no_job(viewer, job.account.uid, shape)
                if barred[batch]:
                    seen = replace(seen, reason=_NO_JOBS, hopeless=True, held_by=None)
            if seen:
                found[job] = seen
        return found

    async def _qos_of_partitions(self, viewer: Account, needed: set[str]) -> dict[str, str]:
        """Each partition's QOS. Slurm is asked only if a needed partition is not yet known."""
        if not needed <= self._partition_qos.keys():
            self._partition_qos = {name: qos for name, _, qos, _ in await limits.partitions(viewer)}
        return self._partition_qos

    async def _allows_no_job(self, viewer: Account, uid: int, shape: JobShape) -> bool:
        try:
            return await limits.allows_no_job(viewer, uid, shape, await self._accounted_as(viewer))
        except BackendError:
            return False

    async def _filling_the_quota(self, batch: JobBatch, refusal: str) -> Iterable[str] | None:
        account = batch.account
        if not replies.OWN_QUOTA.search(refusal) or directives.clusters(batch.shape.directives):
            return None
        if await self._allows_no_job(account, account.uid, batch.shape):
            return []
        rows = replies.queue(await _list(account, [account.uid], ""))
        return [row.id for row in rows if not row.has_ended]


def _scripts(batch: JobBatch) -> dict[str, bytes]:
    header, index = directives.header(batch), "${SLURM_ARRAY_TASK_ID:-0}"
    if batch.shape.job_nodes == 1:
        return {batch.script.name: job_script(batch, header, index)}
    counts = f"--nodes={batch.shape.job_nodes} --ntasks={batch.shape.job_nodes}"
    launcher = NodeLauncher(f'{" ".join(allocation.SRUN)} {counts} "$@"', rank="SLURM_NODEID")
    return {
        batch.script.name: launch_script(batch, header, index, launcher),
        node_script_name(batch): job_script(batch, [launcher.opening], "$1"),
    }


async def _sbatch(command: list[str], batch: JobBatch) -> tuple[str, str]:
    return replies.submitted(await batch.account.run(command, batch.folder))


async def _list(viewer: Account, uids: Iterable[int], cluster: str) -> Reply:
    users = ",".join(sorted(map(str, uids)))
    squeue = ["squeue", *_clusters_option(cluster), "--noheader", "--all", "--array"]
    squeue += ["--states=all", f"--Format={replies.QUEUE_FORMAT}"]
    reply = await viewer.run([*squeue, f"--user={users}"])
    # squeue takes no uid whose account was deleted, though it still lists that uid's jobs.
    return await viewer.run(squeue) if "Invalid user" in reply.err else reply


def _find(
    job: JobRef, tagged: list[Row], cluster: str, running: list[Row], qos_of: dict[str, str]
) -> Seen | None:
    """Find the job among the rows with its tag. `running` has all of its owner's running jobs."""
    number = job.id.partition("_")[0].partition(";")[0] if job.id else None
    covering = [row for row in tagged if number in (None, row.number) and row.covers(job.index)]
    if not covering:
        return None
    row = max(covering, key=lambda row: row.indices is not None)
    cluster = row.cluster if cluster == "all" else cluster
    full_id = job_id(row.number, job.index if row.indices else None, cluster)
    return row.seen(full_id, running, qos_of)


def _cluster_of(full_id: str | None) -> str:
    return (full_id or "").partition(";")[2]


def _clusters_option(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []
