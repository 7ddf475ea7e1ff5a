"""What a head finds out about the batch job that it runs in, and shares with its scheduler."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from ..agent.startup.node import job_start
from ..backends.base import BackendError, Seen, State
from ..control.accounting.delays import QueueDelays
from ..control.model import jobs
from ..control.model.cluster import Cluster
from ..control.model.records import Status
from ..control.reconcile.backends import BackendInstance
from ..reasons import Reason
from ..spec.cluster import SCHEDULER
from .files import Record

# A job that has had its SIGTERM is killed some seconds later.
_PATIENCE_AT_THE_END = 2
_NEAR_ITS_END = 90


def note_wait(cluster: Cluster, delays: QueueDelays, folder: Path) -> None:
    """Count the job's wait in the queue, which is all that is known of it for the first workers."""
    if record := Record.read(folder):
        spec, started = cluster.record.spec, job_start()
        waited = started - (record.tried_at or record.description["start_time"])
        delays.note(spec.backend_of(SCHEDULER), spec.scheduler, waited, started)


async def note_grant(cluster: Cluster, backend: BackendInstance, folder: Path) -> None:
    """Count the job's real time and size as the scheduler's."""
    await cluster.until(lambda: cluster.record.status is not Status.PENDING, None)
    while not (seen := await _look(backend, folder, None)).id:
        await asyncio.sleep(60)
    cluster.head_job = seen.id
    for job in cluster.jobs_of(SCHEDULER):
        jobs.granted(cluster, job, seen, time.time())


async def why_terminated(backend: BackendInstance, folder: Path, ends_by: float | None) -> Reason:
    seen = await _look(backend, folder, _PATIENCE_AT_THE_END)
    is_due = ends_by and time.time() > ends_by - _NEAR_ITS_END
    return Reason("head_cancelled", how=seen.reason or ("out of time" if is_due else "cancelled"))


async def _look(backend: BackendInstance, folder: Path, timeout: float | None) -> Seen:
    with suppress(BackendError, OSError, KeyError):
        if (record := Record.read(folder)) and record.runs_on == backend.name:
            job = record.job(backend.own)
            return (await asyncio.wait_for(backend.kind.poll(backend.own, [job]), timeout))[job]
    return Seen(State.UNKNOWN)
