"""What a refused submit or a lost job means for its group: a pause, a fault, or the end."""

import logging
from collections import defaultdict

from ...backends.base import Seen, State
from ...reasons import Reason
from ...spec.cluster import SCHEDULER
from ...spec.site import Timers
from ...spec.units import format_time
from ..accounting.counters import Failure
from . import jobs
from .cluster import Cluster
from .records import ACTIVE, GroupState, Intent, Job

# A job that worked for this long shows that its group's spec is sound.
_PROVEN = 30
# So many young jobs in a row may be lost before their group counts as failing.
_BAD_LUCK = 3
_LONGEST_QUOTA_WAIT = 60
_WAIT_FOR_A_POLL = 5


def why_stuck(cluster: Cluster, job: Job, seen: Seen, timers: Timers, now: float) -> str:
    """How the job has run for too long with no sign of Dask, on all its nodes or on one."""
    if job.intent is not Intent.KEEP or job.state is not State.RUNNING:
        return ""
    waited = now - max(job.since, cluster.watched_since)
    if cluster.linked and cluster.lacks_a_node(job) and not job.lost_a_node:
        patience = cluster.record.spec.groups[job.group].death_timeout
        how = "has not started Dask on all its nodes" if job.partial else "has lost a node"
        return f"{how} (death_timeout is {format_time(patience)})" if waited > patience else ""
    if job.group == SCHEDULER:
        silent = not cluster.linked if seen.unreachable else job.joined_at is None
    else:
        silent = cluster.linked and job.name not in cluster.workers
    if silent and seen.unreachable and waited > timers.reach_gateway:
        return "is on a machine that no longer answers"
    how = f"ran for {format_time(timers.start)} without starting Dask"
    return how if silent and waited > timers.start else ""


def accepted(cluster: Cluster, name: str) -> None:
    """The backend took a batch, so the next may be twice as large."""
    group = cluster.record.groups[name]
    if not any(job.waits_for for job in cluster.jobs_of(name)):
        cluster.own_limits.pop(name, None)
    if not group.failing:
        group.trouble = ""
        if group.largest_batch:
            group.largest_batch, group.failures = group.largest_batch * 2, 0


def refused(
    cluster: Cluster, batch: list[Job], timers: Timers, now: float, *, polled: bool = True
) -> None:
    """The backend did not take these jobs. Unless a poll agrees, it may have taken some."""
    record, submit, name = cluster.record, batch[0].unconfirmed, batch[0].group
    assert submit, "only a submit that gave no id is refused"
    group, certain = record.groups[name], submit.final and polled
    cluster.counters.failures[Failure.SUBMIT] += not submit.over_quota
    for job in batch:
        jobs.not_submitted(record, job, now, certain=certain)
    # The batch's name and script serve the next attempt, unless some of its jobs were taken.
    group.batches -= certain and all(it.tag != batch[0].tag for it in record.jobs.values())
    if submit.over_quota:
        group.trouble, group.failing = submit.message, False
        group.largest_batch = max(1, len(batch) // 2)
        if len(batch) > 1:
            group.submit_after = now
        else:
            _back_off(group, timers, now, _LONGEST_QUOTA_WAIT)
    elif name == SCHEDULER and submit.final:
        cluster.stop(Reason("scheduler_refused", message=submit.message), failed=True)
    elif not (submit.final or group.trouble):
        # One submit that was lost in an outage or a restart says nothing against the group.
        group.trouble = submit.message or "the submit got no answer"
    else:
        cluster.false_starts[name] += submit.final
        _fail(cluster, name, f"a submit failed: {submit.message}", timers, now)


def never_starts(cluster: Cluster, batch: list[Job], why: str, timers: Timers, now: float) -> None:
    """The backend has taken these jobs of one group, and will never run them."""
    name = batch[0].group
    for job in batch:
        jobs.stop(cluster.record, job)
    cluster.counters.failures[Failure.SUBMIT] += 1
    if name == SCHEDULER:
        cluster.stop(Reason("scheduler_never_starts", message=why), failed=True)
    elif any(job.submitted_at >= cluster.record.groups[name].failed_at for job in batch):
        cluster.false_starts[name] += 1
        _fail(cluster, name, f"its jobs can never start: {why}", timers, now)


def settle_refusals(cluster: Cluster, timers: Timers, now: float) -> None:
    """Believe the refusals that no poll has confirmed in time, since none gets an answer."""
    batches = defaultdict(list)
    for job in cluster.record.jobs.values():
        submit = job.unconfirmed
        if submit and submit.final and cluster.has_come(submit.settles_at + _WAIT_FOR_A_POLL, now):
            batches[job.tag].append(job)
    for batch in batches.values():
        refused(cluster, batch, timers, now, polled=False)


def lost(cluster: Cluster, job: Job, seen: Seen, log: str, timers: Timers, now: float) -> None:
    """A job that was meant to go on has ended or is stuck, as `seen.reason` says."""
    if cluster.record.status not in ACTIVE:
        return
    story = f"job {job.label} {seen.reason}" + (f". The end of its log:\n{log}" if log else "")
    group, siblings = cluster.record.groups[job.group], cluster.jobs_of(job.group)
    cluster.counters.failures[Failure.WORKER] += job.group != SCHEDULER
    if not (seen.interrupted or _may_have_given_up(cluster, job, seen, now)):
        group.last_crash = story
    if job.group == SCHEDULER:
        cluster.stop(Reason("scheduler_ended", message=story), failed=True)
    # It says nothing of today's spec, or it may only have given up on its scheduler.
    elif job.former or (job.early and not job.joined_at):
        cluster.tell(f"group {job.group}: {story}", now)
    # Memory that runs out under tasks is their doing, and the agent moves them or fails them.
    elif _is_proven(job, now) or (seen.out_of_memory and job.joined_at and cluster.report.demand):
        group.failures = 0
        cluster.tell(f"group {job.group}: {story}", now)
    elif job.submitted_at >= group.failed_at:  # Jobs from before the last failure are part of it.
        if any(_is_proven(it, now) and it.submitted_at > group.failed_at for it in siblings):
            group.failures = 0
        # One that was taken away, or that did start Dask, says little against the group's spec.
        is_excused = seen.interrupted or (job.joined_at and not job.partial)
        if is_excused and group.failures < _BAD_LUCK:
            group.failed_at = now
            _back_off(group, timers, now, timers.longest_retry)
            cluster.tell(f"group {job.group}: {story}", now)
        else:
            cluster.false_starts[job.group] += not is_excused
            _fail(cluster, job.group, story, timers, now)


def _may_have_given_up(cluster: Cluster, job: Job, seen: Seen, now: float) -> bool:
    """Whether workers that queued beside their scheduler have run long enough to stop waiting."""
    if job.group == SCHEDULER or job.joined_at or not job.early:
        return False
    ran = now - (job.started_at or job.submitted_at) if seen.ran is None else seen.ran
    return ran >= cluster.record.spec.groups[job.group].death_timeout


def give_up(cluster: Cluster, backend: str, left: list[Job], why: str, now: float) -> None:
    """Let a stopping cluster end without these jobs, and name them for an admin to cancel."""
    # Without an id, a job is found by its name in the queue.
    record, ids = cluster.record, list(dict.fromkeys(job.id or job.tag for job in left))
    cluster.jobs_left += [(backend, it) for it in ids]
    for job in left:
        jobs.write_off(cluster, job, now)
    where = {"user": str(record.user), "backend": backend, "jobs": ids}
    reason = Reason("jobs_left", before=record.reason, **where, message=" ".join(why.split()))
    record.reason, record.cause = str(reason), reason
    cluster.counters.failures[Failure.CLEANUP] += 1
    cluster.log(logging.WARNING, "ends with jobs left: %r", record.reason.partition("\n")[0])


def _is_proven(job: Job, now: float) -> bool:
    return bool(job.joined_at and not job.partial and now > job.joined_at + _PROVEN)


def _fail(cluster: Cluster, name: str, trouble: str, timers: Timers, now: float) -> None:
    group = cluster.record.groups[name]
    # Until a worker joins, one job at a time finds out whether the fault is still there.
    group.trouble, group.failing, group.largest_batch = trouble, True, 1
    group.failed_at = now
    _back_off(group, timers, now, timers.longest_retry)
    cluster.tell(f"{'the' if name == SCHEDULER else 'group'} {name}: {trouble}", now)


def _back_off(group: GroupState, timers: Timers, now: float, longest: float) -> None:
    delay = timers.first_retry * 2 ** min(group.failures, 30)
    group.submit_after = now + min(delay, longest, timers.longest_retry)
    group.failures += 1
