"""Submits a batch of jobs that are stored already, and takes in the answer, or the lack of one."""

import logging
import time
from contextlib import suppress

from ...backends.base import BackendError, OverQuota, Refused
from ...errors import KlusterError
from ..model import failures, jobs, own_limits
from ..model.cluster import Cluster
from ..model.records import ClusterRecord, Job, UnconfirmedSubmit
from . import job_files
from .backends import BackendInstance, Backends


async def submit_batch(cluster: Cluster, batch: list[Job], backends: Backends) -> None:
    group, record = batch[0].group, cluster.record
    backend = backends.of(record, group)
    try:
        async with backend.submits.of(record.user):
            await _fit_walltime(record, group, backend)
            prepared = await job_files.prepare(record, batch, backends)
            ids = await backend.kind.submit(prepared)
        for job, job_id in zip(batch, ids, strict=True):
            jobs.found(record, job, job.id or job_id)
        failures.accepted(cluster, group)
    except Exception as error:  # Whatever it is, a poll must be left to settle these jobs.
        final = isinstance(error, Refused | KlusterError | OSError)
        if not (final or isinstance(error, BackendError)):
            cluster.log(logging.ERROR, "a submit failed", exc_info=True)
        submit = UnconfirmedSubmit(
            message=str(error),
            settles_at=time.time() + (0 if final else backends.site.timers.lost_submit),
            final=final,
            over_quota=isinstance(error, OverQuota),
        )
        for job in batch:
            jobs.unanswered(record, job, submit)
        if isinstance(error, OverQuota) and len(batch) == 1:
            own_limits.refused(cluster, group, str(error), error.held_by, time.time())


async def _fit_walltime(record: ClusterRecord, group: str, backend: BackendInstance) -> None:
    """Cut a default walltime to what the backend allows. A longer job might wait for ever."""
    if record.groups[group].fit_walltime:
        with suppress(BackendError):  # The submit will tell what is wrong.
            shape = record.spec.shapes()[group]
            longest = await backend.kind.longest_walltime_for(backend.account(record), shape)
            if shape is record.spec.shapes()[group]:  # No update has come meanwhile.
                walltime = min(longest, shape.walltime)
                record.spec = record.spec.with_shape(group, walltime=walltime)
                record.groups[group].fit_walltime = False
