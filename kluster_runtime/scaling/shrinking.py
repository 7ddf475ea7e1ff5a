"""Which of a group's jobs can go without losing work."""

from .model import GroupView, JobView, Retire
from .sizing import most_jobs

# Dask starts spilling to disk at this share of a worker's memory.
_USABLE_MEMORY = 0.6
# A backlog dips between the stages of a computation, and a place in the queue is worth keeping.
_QUEUE_PATIENCE = 5.0


def shrink(group: GroupView, wanted: int, surplus_for: float, now: float) -> list[Retire]:
    staying = [job for job in group.jobs if not job.draining and not job.leaving]
    draining = [job for job in group.jobs if job.draining]
    receiving = {worker for job in draining for worker in job.recipients}
    moving = sum(job.result_bytes for job in draining)
    going: list[JobView] = []

    newest_first = staying[::-1]
    for job in sorted(newest_first, key=_worth):
        if len(staying) <= wanted:
            break
        if len(staying) <= most_jobs(group) and not _has_idled(job, group, surplus_for, now):
            if job.workers:
                continue
            break  # A running worker never makes way for one that has yet to start.
        if job.must_stay or receiving.intersection(job.workers):
            continue
        others = [other for other in staying if other is not job]
        if (_has_work(job) or any(map(_has_work, going))) and not _can_take(
            others, moving + job.result_bytes, group
        ):
            continue
        staying, moving = others, moving + job.result_bytes
        going.append(job)

    recipients = tuple(worker for job in staying for worker in job.workers)
    return [Retire(job.name, recipients if _has_work(job) else ()) for job in going]


def _worth(job: JobView) -> tuple[object, ...]:
    """Pending jobs go first, then empty workers, then idle holders; among equals, the newest."""
    busy = bool(job.workers) and job.idle_since is None
    return bool(job.workers), not job.queued, busy, job.results > 0, job.result_bytes


def _has_work(job: JobView) -> bool:
    return bool(job.workers) and (job.results > 0 or job.idle_since is None)


def _has_idled(job: JobView, group: GroupView, surplus_for: float, now: float) -> bool:
    if not job.workers:
        return surplus_for >= min(group.shape.idle_timeout, _QUEUE_PATIENCE)
    return job.idle_since is not None and now - job.idle_since >= group.shape.idle_timeout


def _can_take(jobs: list[JobView], size: int, group: GroupView) -> bool:
    workers = sum(len(job.workers) for job in jobs)
    held = sum(job.result_bytes for job in jobs)
    return workers > 0 and held + size <= _USABLE_MEMORY * group.shape.memory * workers
