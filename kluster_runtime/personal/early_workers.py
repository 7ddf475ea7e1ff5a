"""Submits the workers that queue beside a head's job. The head takes them over as it starts."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..backends.account import blocking
from ..backends.base import Backend, BackendError, Refused, Seen
from ..control.accounting import delays
from ..control.model import jobs
from ..control.model.cluster import Cluster
from ..control.model.description import describe
from ..control.model.records import unsaved_record
from ..control.reconcile import job_files
from ..control.reconcile.snapshot import snapshot
from ..scaling.model import Note, Submit
from ..scaling.plan import plan
from ..spec.cluster import SCHEDULER, ClusterSpec
from .files import EarlyJobs, Orders
from .own_backends import own_backends
from .own_jobs import with_allowed_walltime
from .spec import validate_personal


class EarlyWorkers:
    """Call it with each poll that sees the head's job wait. It runs the head's own plan."""

    def __init__(self, folder: Path, asked: ClusterSpec, kinds: Mapping[str, Backend]) -> None:
        self.folder, self.asked, spec = folder, asked, validate_personal(asked)
        self.backends = own_backends(spec, kinds)
        self.backend = self.backends.named[spec.backend_of(SCHEDULER)]
        # The head makes the real record, with the keys.
        record = unsaved_record(spec, self.backend.own.uid, folder)
        self.cluster = Cluster(record, record.start_time)
        self.delays = delays.QueueDelays(folder.parents[1] / delays.FILE)

    def __call__(self, head: Seen) -> dict[str, object]:
        """Returns what the cluster's description is to say of its scheduler and its groups."""
        cluster, record, now = self.cluster, self.cluster.record, time.time()
        if head.expected_wait is not None:
            starts_at = record.start_time + head.expected_wait
            cluster.forecasts[SCHEDULER] = delays.Forecast(starts_at, head.expected_wait)
        if head.held_by and any(it.id in head.held_by for it in record.jobs.values()):
            self._make_room()
        cluster.delays = {it: self.delays.estimate(cluster, it, now) for it in record.groups}
        view = snapshot(cluster, now, {}, queued_jobs=self.backends.site.limits.queued_jobs)
        for action in plan(replace(view, scheduler_wait=now - record.start_time)):
            if isinstance(action, Note):
                cluster.notes[action.group] = action
            elif isinstance(action, Submit):
                record.groups[action.group].submit_after = math.inf
                with suppress(BackendError, OSError):  # The head will try again, and tell why.
                    self._submit(action.group, action.jobs, now)
        description = describe(cluster, now)
        return {key: description[key] for key in ("groups", SCHEDULER)}

    def _submit(self, group: str, count: int, now: float) -> None:
        record, kind = self.cluster.record, self.backend.kind
        self.asked = with_allowed_walltime(self.asked, group, kind)
        record.spec = validate_personal(self.asked)
        if not (self.folder / "agent.zip").exists():
            blocking(self.backend.own.write(self.folder, {"agent.zip": job_files.agent_archive()}))
        batch = jobs.new_batch(record, group, kind, count, now)
        prepared = blocking(job_files.prepare(record, batch, self.backends))
        before = record.jobs
        record.jobs = before | {job.name: job for job in batch}
        try:
            # A head removes its orders and then reads this file, so it misses no job.
            self._write()
            if not Orders.read(self.folder):
                raise Refused("the head has started")
            for job, job_id in zip(batch, blocking(kind.submit(prepared)), strict=True):
                jobs.found(record, job, job_id)
        except (Refused, OSError):
            record.jobs = before
        self._write()

    def _make_room(self) -> None:
        """The workers have started first, and fill a limit that the head's job waits for."""
        record = self.cluster.record
        with suppress(BackendError, OSError):
            ids = [job.id for job in record.jobs.values() if job.id]
            blocking(self.backend.kind.cancel(self.backend.own, ids))
            for job in record.jobs.values():
                jobs.stop(record, job)
            self._write()

    def _write(self) -> None:
        submitted = [job.model_dump(mode="json") for job in self.cluster.record.jobs.values()]
        EarlyJobs(jobs=submitted).write(self.folder)
