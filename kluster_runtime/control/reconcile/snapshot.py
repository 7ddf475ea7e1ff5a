"""A cluster as the plan sees it."""

import math
from collections.abc import Mapping

from ...backends.base import State
from ...reasons import Reason
from ...scaling.model import UNLIMITED, Amount, Demand, GroupView, JobView, Snapshot, Stage, Use
from ...spec.cluster import SCHEDULER
from ..model import own_limits
from ..model.cluster import Cluster
from ..model.records import Intent, Job, Status
from ..model.reports import UseReport

_TRY_OTHERS_AGAIN = 900


def snapshot(
    cluster: Cluster,
    now: float,
    paused_profiles: Mapping[str, float],
    room: Amount = UNLIMITED,
    queued_jobs: int = 0,
) -> Snapshot:
    record = cluster.record
    names = (
        it for it in record.spec.groups if not record.groups[it].removed or cluster.jobs_of(it)
    )
    groups = (_group_view(cluster, name, paused_profiles, room, now) for name in names)
    demand = (Demand(entry.tasks, entry.needs) for entry in cluster.report.demand)
    starting, delay = record.status is Status.PENDING, cluster.delays.get(SCHEDULER)
    queued_at = [it.submitted_at for it in cluster.jobs_of(SCHEDULER) if _is_queued(cluster, it)]
    return Snapshot(
        now,
        tuple(groups),
        tuple(demand),
        room,
        queued_jobs,
        stages=tuple(Stage(**vars(it)) for it in cluster.report.stages),
        scheduler_wait=now - min(queued_at, default=now) if starting else None,
        scheduler_delay=delay.seconds if delay else 0,
    )


def _group_view(
    cluster: Cluster, name: str, paused_profiles: Mapping[str, float], room: Amount, now: float
) -> GroupView:
    shape, state = cluster.record.spec.groups[name], cluster.record.groups[name]
    jobs, note = cluster.jobs_of(name), cluster.notes.get(name)
    admins_until = paused_profiles.get(shape.profile or "", 0)
    by_admin = not cluster.has_come(admins_until, now)
    paused_until = admins_until if by_admin else state.paused_until
    is_paused = not cluster.has_come(paused_until, now)
    views = tuple(_job_view(cluster, job, now, is_paused) for job in jobs)
    unsettled = name in cluster.submitting or any(job.id is None for job in jobs)
    queued_at = (job.submitted_at for job in jobs if _is_queued(cluster, job))
    maximum = state.maximum
    if state.removed:  # Any other group may take its results.
        shape = shape.changed(cost=math.inf)
    if state.size and min(vars(room).values()) < 0:  # Jobs were granted more than the limits allow.
        fitting, _ = (room + cluster.size(name) * len(jobs)).holds(cluster.size(name))
        maximum = int(min(maximum, max(1, fitting) * shape.per_job))
    return GroupView(
        name,
        shape,
        min(state.minimum, maximum),
        maximum,
        views,
        submit_after=math.inf if unsettled else state.submit_after,
        largest_batch=state.largest_batch,
        trouble=state.trouble_reason(),
        failing=bool(state.trouble),
        false_starts=cluster.false_starts[name],
        failed_at=state.failed_at,
        unproven=sum(
            not (it.seen_running or it.external or _is_queued(cluster, it)) for it in jobs
        ),
        waiting_since=min(queued_at, default=math.inf),
        paused=_paused(paused_until, by_admin, views) if is_paused else None,
        surplus_since=note.surplus_since if note else None,
        queue_delay=state.queue_delay,
        delay=delay.seconds if (delay := cluster.delays.get(name)) else None,
        use=note.use if note else Use(),
        task_seconds=cluster.report.use.get(name, UseReport()).longest,
        granted=cluster.size(name) if state.size else None,
        blocked=own_limits.blocking(cluster, name, now),
        removed=state.removed,
    )


def _is_queued(cluster: Cluster, job: Job) -> bool:
    return job.state is State.PENDING and job.name not in cluster.workers


def _paused(until: float, by_admin: bool, jobs: tuple[JobView, ...]) -> Reason:
    """A description turns `until` into the time that is left, so no plan has to count that down."""
    holding = any(job.results for job in jobs)
    return Reason("paused", by_admin=by_admin, until=until, holding_results=holding)


def _job_view(cluster: Cluster, job: Job, now: float, paused: bool) -> JobView:
    workers, must_stay = cluster.workers.get(job.name, {}), None
    results = result_bytes = 0
    needed = actors = shuffling = named = stuck = False
    for worker in workers.values():
        results += worker.results
        result_bytes += worker.bytes
        needed |= worker.needed
        actors |= worker.actors
        shuffling |= worker.shuffling
        named |= worker.named
        stuck |= worker.stuck
    if actors:
        must_stay = Reason("holding_actor")
    elif shuffling:
        must_stay = Reason("holding_shuffle")
    elif named:
        must_stay = Reason("named_by_tasks")
    elif job.external and not (job.departing or job.former or paused):
        must_stay = Reason("joined_by_hand")
    elif not cluster.has_come(job.stays_until, now):
        why = job.stays_because
        must_stay = Reason("drain_failed", message=why) if why else Reason("drain_put_off")
    timed = job.joined_at and job.state is State.RUNNING and not job.external
    started = job.started_at if timed else None
    return JobView(
        job.name,
        tuple(workers),
        queued=_is_queued(cluster, job),
        waits_for=job.waits_for,
        idle_since=cluster.job_idle_since.get(job.name),
        results=results,
        result_bytes=result_bytes,
        needed=needed,
        must_stay=must_stay,
        results_stay_in_group=bool(job.stays_because)
        and not cluster.has_come(job.stays_until + _TRY_OTHERS_AGAIN, now),
        ends_at=(started or math.inf) + cluster.walltime(job),
        walltime=cluster.walltime(job),
        index=job.index,
        departing=job.departing or stuck,
        lost_a_node=job.lost_a_node,
        outdated=bool(job.former),
        draining=job.intent is Intent.DRAIN,
        recipients=job.recipients,
        leaving=job.intent is Intent.END,
    )
