"""A cluster as its user sees it: plain data."""

import math
import time
from typing import Any

from ...backends.base import State
from ...reasons import Reason, described
from ...scaling.model import Amount
from ...scaling.sizing import job_bounds
from ...spec.cluster import SCHEDULER
from ...spec.units import NEVER, format_time
from .cluster import Cluster
from .records import ACTIVE, ENDED, FOREVER, Intent, Status


def describe(cluster: Cluster, now: float | None) -> dict[str, Any]:
    """What the API answers. Without `now` it leaves out usage, which changes with every look."""
    record = cluster.record
    groups = {name: _group(cluster, name) for name in record.live_groups}
    for name, group in groups.items() if now else ():
        group["usage"] = usage(cluster, name, now or 0)
    stopped = {"reason": record.reason, "cause": record.cause}
    return {
        "id": record.id,
        "name": record.name,
        "status": record.status.value,
        **(described(_why_pending(cluster)) if record.status is Status.PENDING else stopped),
        "groups": groups,
        SCHEDULER: _queue(cluster, SCHEDULER)
        | {"last_crash": record.groups[SCHEDULER].last_crash or None}
        | ({"usage": usage(cluster, SCHEDULER, now)} if now else {}),
        "user": str(record.user),
        "app": record.app,
        "backend": record.spec.backend,
        "lease": record.spec.lease,
        "idle_timeout": format_time(record.spec.idle_timeout),
        "start_time": record.start_time,
        "stop_time": record.stop_time,
        "ends_by": scheduler_ends_by(cluster),
        "outlook": _outlook(cluster),
        "events": [event.model_dump() for event in record.events],
    }


def scheduler_ends_by(cluster: Cluster) -> float | None:
    running = (job for job in cluster.jobs_of(SCHEDULER) if job.started_at)
    ends_by = min(((job.started_at or 0) + cluster.walltime(job) for job in running), default=NEVER)
    return None if ends_by == NEVER else ends_by


def _outlook(cluster: Cluster) -> dict[str, Any]:
    """How many workers there can be now, and why no more. `most` is how many with enough tasks."""
    most = fewest = 0
    reason = "the groups' maximum allows {}; raise maximum"
    for name, shape in cluster.record.live_groups.items():
        state = cluster.record.groups[name]
        fitting, limit = cluster.fitting.get(name, (math.inf, ""))
        at_minimum, allowed = job_bounds(state.minimum, state.maximum, shape.per_job)
        if fitting < allowed:
            reason = f"{limit} allows {{}} beside the scheduler; ask for fewer, or for smaller ones"
        most += int(min(allowed, fitting)) * shape.per_job
        fewest += int(min(at_minimum, fitting)) * shape.per_job
    if fewest < most and cluster.linked and not cluster.report.demand:
        reason = "workers come with tasks, and there are none; set minimum, or call scale()"
        return {"workers": fewest, "most": most, "reason": reason}
    return {"workers": most, "most": most, "reason": reason.format(most)}


def _why_pending(cluster: Cluster) -> Reason:
    if SCHEDULER in cluster.building:
        return Reason("building")
    why = [job.waits_for for job in cluster.jobs_of(SCHEDULER) if job.waits_for]
    trouble = cluster.record.groups[SCHEDULER].trouble_reason()
    if trouble or why:
        return trouble or Reason("waiting", why=why[:1])
    choice = cluster.record.spec.scheduler.environment
    runs = any(job.state is State.RUNNING for job in cluster.jobs_of(SCHEDULER))
    return Reason("preparing" if runs and choice and choice.dask else "starting")


def workers(cluster: Cluster, name: str) -> dict[str, int]:
    running = pending = 0
    usual = cluster.shape(name).per_job
    for job in () if cluster.record.status in ENDED else cluster.jobs_of(name):
        per_job = job.former.per_job if job.former else usual
        if cluster.linked:
            present = min(per_job, len(cluster.workers.get(job.name, ())))
        else:
            present = per_job * bool(job.joined_at)
        running += present
        if present < per_job and job.intent is not Intent.END:
            pending += per_job - present
    return {"running": running, "pending": pending}


def worker_jobs(cluster: Cluster) -> list[dict[str, Any]]:
    """The groups' jobs that wait or run. One has no `id` until its submit has been answered."""
    return [
        job.model_dump(mode="json", include={"name", "group", "id", "state"})
        | {"leaving": job.intent is not Intent.KEEP or job.departing}
        for job in cluster.record.jobs.values()
        if job.group != SCHEDULER
    ]


def resources(cluster: Cluster) -> dict[str, int]:
    """The cores, bytes of memory and GPUs of the cluster's running jobs, with its scheduler's."""
    running = (it for it in cluster.record.jobs.values() if it.state is State.RUNNING)
    total = sum((cluster.size(it.group, it) for it in running if not it.external), Amount())
    return {key: round(amount) for key, amount in vars(total).items()}


def _group(cluster: Cluster, name: str) -> dict[str, Any]:
    record, state = cluster.record, cluster.record.groups[name]
    if record.status not in ACTIVE:
        reason = state.trouble_reason() or Reason("stopped")
    elif name in cluster.building:
        reason = Reason("building")
    elif name in cluster.notes:
        reason = _with_time_left(cluster.notes[name].reason)
    else:
        unplanned = Reason("no_report" if record.status is Status.RUNNING else "no_scheduler")
        reason = state.trouble_reason() or unplanned
    return {
        **workers(cluster, name),
        "minimum": state.minimum,
        "maximum": state.maximum,
        **described(reason),
        **_queue(cluster, name),
        "backend": record.spec.backend_of(name),
        "failing": state.failing or reason["code"] == "deadlock",
        "last_crash": state.last_crash or None,
    }


def _with_time_left(reason: Reason) -> Reason:
    if reason["code"] != "paused":
        return reason
    values = dict(reason)
    until, about = values.pop("until"), None
    if until != FOREVER:
        left = max(0, until - time.time())
        about = math.ceil(left) if left < 120 else 60 * round(left / 60)
    return Reason(**values, seconds=about)


def _queue(cluster: Cluster, name: str) -> dict[str, Any]:
    """The estimate of the delay, and when the backend expects the first waiting job to start."""
    delay, forecast = cluster.delays.get(name), cluster.forecasts.get(name)
    states = [job.state for job in cluster.jobs_of(name)]
    # A personal head's job is not in the record.
    waits = State.PENDING in states if states else cluster.record.status is Status.PENDING
    return {
        "delay": delay and round(delay.seconds, 1),
        "delay_from": delay and delay.source,
        "expected_start": forecast.starts_at if forecast and waits else None,
    }


def usage(cluster: Cluster, name: str, now: float) -> dict[str, dict[str, float]]:
    return {
        f"{kind}_hours": {"held": round(held / 3600, 6), "busy": round(busy / 3600, 6)}
        for kind, (held, busy) in seconds_used(cluster, name, now).items()
    }


def seconds_used(cluster: Cluster, name: str, now: float) -> dict[str, tuple[float, float]]:
    """Core-seconds and GPU-seconds: held from jobs' start to end, and busy in finished tasks."""
    held, use = seconds_held(cluster, name, now), cluster.use(name)
    group = cluster.record.spec.groups.get(name)
    cores, gpus = (use.threads * group.cores / group.threads, use.gpus) if group else (0, 0)
    return {"core": (held.cores, min(cores, held.cores)), "gpu": (held.gpus, min(gpus, held.gpus))}


def seconds_held(cluster: Cluster, name: str, now: float) -> Amount:
    """The cores, bytes and GPUs of the group's jobs, times the seconds that they have run."""
    state = cluster.record.groups[name]
    ended = Amount.of_job(cluster.shape(name)) * state.job_seconds + Amount(**state.extra_seconds)
    jobs = cluster.jobs_of(name)
    return ended + cluster.total_size(name, jobs, lambda job: now - (job.started_at or now))
