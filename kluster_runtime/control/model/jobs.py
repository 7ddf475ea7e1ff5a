"""The life of a job. No other module changes a `Job`, or takes one out of its cluster's record.

Three things are known of a job: its `Stage` (whether the backend has it), its `State` (whether it
runs) and its `Intent` (what Kluster wants of it). Each `Event` changes one of the three, as
`TRANSITIONS` says. Submits, polls, agents' reports, restarts and stops race each other, so an event
may come when its row has no entry for the job. It then changes nothing.
"""

from collections.abc import Mapping
from enum import Enum, StrEnum, auto
from typing import TYPE_CHECKING, Any

from ...backends.base import Backend, Seen, State
from ...spec.cluster import SCHEDULER
from ..accounting.delays import STARTING
from . import grants
from .records import (
    ACTIVE,
    FOREVER,
    ClusterRecord,
    FormerShape,
    Intent,
    Job,
    Status,
    UnconfirmedSubmit,
)
from .reports import DrainReport, Report, WorkerReport

if TYPE_CHECKING:
    from .cluster import Cluster

# Time for a drained job to exit by itself, so that accounting shows it completed.
_EXIT_GRACE = 15
_CANCEL_AGAIN = 10
_RETRY_DRAIN = 60
_EXTERNAL_PATIENCE = 30
_ABANDONED_SECONDS = 3600
_UNSEEN = Seen(State.ENDED)
MOST_EXTERNAL = 1000


class Stage(StrEnum):
    SUBMITTING = auto()
    """Stored, with its submit under way."""
    UNCONFIRMED = auto()
    """The submit gave no id. Only a poll can tell whether the job exists."""
    KNOWN = auto()
    """The backend has it, under its id."""
    ABANDONED = auto()
    """Given up for lost, and replaced. Polls still look for it."""
    GONE = auto()


class Event(Enum):
    FOUND = auto()
    UNANSWERED = auto()
    REFUSED = auto()
    GIVEN_UP = auto()
    TURNED_UP = auto()
    ENDED = auto()
    REQUEUED = auto()
    STARTED = auto()
    RETIRED = auto()
    KEPT = auto()
    STOPPED = auto()


TRANSITIONS: dict[Event, Mapping[Any, Any]] = {
    # The submit's answer or a poll gave its id. A poll may also correct the submit's spelling.
    Event.FOUND: dict.fromkeys((Stage.SUBMITTING, Stage.UNCONFIRMED, Stage.KNOWN), Stage.KNOWN),
    # The submit failed, or the gateway restarted during it.
    Event.UNANSWERED: {Stage.SUBMITTING: Stage.UNCONFIRMED},
    # The backend said no, and a poll agrees.
    Event.REFUSED: {Stage.UNCONFIRMED: Stage.GONE},
    # Nothing shows that it exists, and nothing rules that out.
    Event.GIVEN_UP: {Stage.UNCONFIRMED: Stage.ABANDONED},
    Event.TURNED_UP: {Stage.ABANDONED: Stage.KNOWN},
    Event.ENDED: {Stage.KNOWN: Stage.GONE, Stage.ABANDONED: Stage.GONE},
    # A poll saw it wait or run. A worker that joins shows that it runs, too.
    Event.REQUEUED: {State.RUNNING: State.PENDING},
    Event.STARTED: {State.PENDING: State.RUNNING},
    # The plan gives it up, or takes that back. A drain that fails does the same.
    Event.RETIRED: {Intent.KEEP: Intent.DRAIN, Intent.DRAIN: Intent.DRAIN},
    Event.KEPT: {Intent.DRAIN: Intent.KEEP},
    # Its drain is done, it is stuck, or its cluster stops. There is no way back.
    Event.STOPPED: {Intent.KEEP: Intent.END, Intent.DRAIN: Intent.END, Intent.END: Intent.END},
}


def stage(record: ClusterRecord, job: Job) -> Stage:
    if record.jobs.get(job.name) is not job:
        return Stage.ABANDONED if record.abandoned.get(job.key) is job else Stage.GONE
    return Stage.KNOWN if job.id else Stage.UNCONFIRMED if job.unconfirmed else Stage.SUBMITTING


def _apply(record: ClusterRecord, job: Job, event: Event) -> bool:
    """Make the event's transition. Returns False, and changes nothing, if it has none."""
    row, before = TRANSITIONS[event], stage(record, job)
    if before in row:
        if before is Stage.ABANDONED:
            del record.abandoned[job.key]
        elif row[before] in (Stage.ABANDONED, Stage.GONE):
            del record.jobs[job.name]
        if row[before] is Stage.ABANDONED:
            record.abandoned[job.key] = job
        elif before is Stage.ABANDONED and row[before] is Stage.KNOWN:
            job.name = job.key if job.name in record.jobs else job.name
            record.jobs[job.name] = job
    elif before in (Stage.ABANDONED, Stage.GONE):
        return False
    elif job.state in row:
        job.state = row[job.state]
    elif job.intent in row:
        job.intent = row[job.intent]
    else:
        return False
    return True


def new_batch(
    record: ClusterRecord, group: str, kind: Backend, count: int, now: float
) -> list[Job]:
    """The group's next jobs, as many as `kind` takes at once. They are not yet in the record."""
    name = SCHEDULER if group == SCHEDULER else f"{group}.{record.groups[group].batches + 1}"
    early = group != SCHEDULER and record.status is Status.PENDING
    alike: dict[str, Any] = {"group": group, "tag": kind.tag_for(record.name, name), "early": early}
    return [
        Job(name=f"{name}.{at}", index=at, since=now, submitted_at=now, **alike)
        for at in range(min(count, kind.largest_batch))
    ]


# What a submit tells.


def found(record: ClusterRecord, job: Job, job_id: str | None) -> None:
    """The backend has the job. If another has taken its place meanwhile, it is to be ended."""
    if job_id and _apply(record, job, Event.TURNED_UP):
        stop(record, job)
    elif not (job_id and _apply(record, job, Event.FOUND)):
        return
    job.id, job.unconfirmed = job_id, None


def unanswered(record: ClusterRecord, job: Job, submit: UnconfirmedSubmit) -> None:
    if _apply(record, job, Event.UNANSWERED):
        job.unconfirmed = submit


def not_submitted(record: ClusterRecord, job: Job, now: float, *, certain: bool) -> None:
    if _apply(record, job, Event.REFUSED if certain else Event.GIVEN_UP):
        job.since = now


# What a poll tells.


def seen_alive(cluster: "Cluster", job: Job, seen: Seen, asked_at: float, now: float) -> None:
    """Take in a poll that began at `asked_at`, and did not see the job end."""
    record = cluster.record
    granted(cluster, job, seen, now)
    as_before = (job.id, job.state, job.reason) == (seen.id, seen.state, seen.reason)
    if as_before and job.seen_running and job.started_at and seen.state is State.RUNNING:
        return  # Most are, and a record's fields are slow to set.
    found(record, job, seen.id)
    job.seen_running = seen.state is not State.PENDING
    # A worker that joined after the poll began is newer evidence.
    if seen.state is not State.UNKNOWN and job.since <= asked_at:
        running, job.reason = seen.state is State.RUNNING, seen.reason
        if _apply(record, job, Event.STARTED if running else Event.REQUEUED):
            job.since = now
            if not (running or seen.ran):  # It will start afresh, as a suspended job does not.
                grants.count_run(cluster, job, now - (job.started_at or now))
                job.started_at = None
        if running:
            job.started_at = job.started_at or now - (seen.ran or 0)


def granted(cluster: "Cluster", job: Job, seen: Seen, now: float) -> None:
    """Take in the time and the resources that the backend has given the job."""
    if seen.walltime and job.granted != (walltime := min(seen.walltime, FOREVER)):
        job.granted = walltime
    if seen.size:
        size, group = grants.beyond_asked(cluster, job, seen.size), cluster.record.groups[job.group]
        if job.former:  # It says nothing of the group's next jobs.
            job.size = size
        elif size != job.size or (size != group.size and not job.seen_running):
            if not group.size:
                grants.tell_if_much_larger(cluster, job, size, now)
            job.size = group.size = size


def ended(cluster: "Cluster", job: Job, now: float, seen: Seen = _UNSEEN) -> None:
    """Take the job out of its cluster, and count the time that it held."""
    record, ran = cluster.record, seen.ran
    if not _apply(record, job, Event.ENDED):
        return
    if job.intent is not Intent.END or job.signalled:
        cluster.lost_jobs[job.name] = now, seen
    cluster.hidden &= {other.tag for other in record.jobs.values()}
    grants.count_run(cluster, job, now - (job.started_at or now) if ran is None else ran)
    cluster.keep_use()
    for name, limit in cluster.own_limits.items():
        if job.id in limit.held_by:  # It has made room.
            record.groups[name].submit_after = record.groups[name].failures = 0


# What the scheduler's agent tells.


def joined(cluster: "Cluster", job: Job, started: float | None, now: float) -> None:
    """Dask runs in the job. `started` is when the job did, by its node's clock."""
    _apply(cluster.record, job, Event.STARTED)
    job.reason, job.since = "", now
    if started is not None:  # A requeued job starts afresh.
        job.started_at = min(max(started, job.submitted_at), now)
    if job.joined_at is None and not job.external:
        # The time that it waited for its scheduler was not the queue's.
        ready_at = min(now, job.started_at + STARTING) if job.early and job.started_at else now
        cluster.counters.waited(delay := ready_at - job.submitted_at)
        cluster.record.groups[job.group].note_wait(delay)
        job.partial = cluster.lacks_a_node(job)
        _note_start(cluster, job)
        if not (job.former or job.group in cluster.own_limits):
            cluster.record.groups[job.group].note_delay(job.submitted_at, delay)
    job.joined_at = job.joined_at or now


def _note_start(cluster: "Cluster", job: Job) -> None:
    """A job in which Dask runs on every node shows that its group can start."""
    if not (job.former or job.partial):
        cluster.false_starts.pop(job.group, None)
        cluster.record.groups[job.group].note_start()


def reported(
    cluster: "Cluster", job: Job, before: Mapping[str, WorkerReport], report: Report, now: float
) -> bool:
    """Take in a report. `before` has the job's workers until now. True if the job is ending."""
    workers, ending = cluster.workers.get(job.name, {}), False
    if workers and not before:
        joined(cluster, job, next(iter(workers.values())).started, now)
    elif before and not workers:
        job.since, ending = now, True
    elif job.name in report.joined and not job.joined_at:
        joined(cluster, job, None, now)
        ending = True
    elif len(workers) != len(before) and cluster.shape_of(job).job_nodes > 1:
        job.since, ending = now, len(workers) < len(before)
    if job.partial and workers and not cluster.lacks_a_node(job):
        job.partial = False
        _note_start(cluster, job)
    if job.stays_until and _results(workers) < _results(before):
        job.stays_because, job.stays_until = "", min(job.stays_until, now + 1)
    if drain := report.drains.get(job.name):
        ending |= _drain_reported(cluster, job, drain, now)
    return ending


def _results(workers: Mapping[str, WorkerReport]) -> int:
    return sum(worker.results for worker in workers.values())


def _drain_reported(cluster: "Cluster", job: Job, drain: DrainReport, now: float) -> bool:
    first_heard = drain.signalled and not job.signalled and job.intent is not Intent.END
    if first_heard:
        job.signalled = job.departing = True
    # The order to keep a job can cross the end of its drain.
    left = job.intent is Intent.KEEP and job.joined_at and job.name not in cluster.workers
    if drain.state == "done" and (job.intent is Intent.DRAIN or left):
        stop(cluster.record, job, graceful_at=now)
        return True
    if drain.state == "failed" and _apply(cluster.record, job, Event.KEPT):
        # Never at once: the agent must see the order withdrawn before it comes again.
        pause = min(_RETRY_DRAIN, cluster.shape_of(job).walltime / 20) if drain.reason else 1
        job.stays_until, job.stays_because = now + pause, drain.reason[:200]
    return first_heard


# What the plan, the user and the clock decide.


def retire(
    record: ClusterRecord, job: Job, recipients: tuple[str, ...], deadline: float | None
) -> None:
    if _apply(record, job, Event.RETIRED):
        job.recipients, job.deadline = recipients, deadline


def keep(record: ClusterRecord, job: Job) -> None:
    _apply(record, job, Event.KEPT)


def stop(record: ClusterRecord, job: Job, graceful_at: float | None = None) -> None:
    """Have the job cancelled. With `graceful_at`, its workers first get time to exit from then."""
    if _apply(record, job, Event.STOPPED):
        job.cancel_at = graceful_at + _EXIT_GRACE if graceful_at and job.joined_at else 0


def give_up_on(cluster: "Cluster", job: Job) -> None:
    """End a job that is stuck. One that has only lost a node is replaced first."""
    if cluster.lacks_a_node(job) and not job.partial:
        job.lost_a_node = True
    else:
        stop(cluster.record, job)


def cancel_sent(job: Job, now: float) -> None:
    job.cancel_at = now + _CANCEL_AGAIN


def ask_to_leave(job: Job) -> None:
    """Whoever joined the job wants it back. Other jobs are not theirs to ask for."""
    job.departing = job.external


def outdate(record: ClusterRecord, job: Job, replaced: Mapping[str, FormerShape]) -> Job:
    """Have the job replaced, if its group is among these. One joined by hand cannot be."""
    if job.group in replaced and (not job.external or record.groups[job.group].removed):
        job.former = job.former or replaced[job.group]
    return job


def first_warning(job: Job) -> bool:
    """True the first time that it is called for a job, so that its user is warned once."""
    first, job.warned = not job.warned, True
    return first


def expire(cluster: "Cluster", now: float) -> None:
    """Forget the jobs whose end no poll will ever tell."""
    record = cluster.record
    for job in list(record.abandoned.values()):
        if cluster.has_come(job.since + _ABANDONED_SECONDS, now):
            _apply(record, job, Event.ENDED)
    for job in [it for it in record.jobs.values() if it.external]:
        gone = cluster.linked and job.name not in cluster.workers
        given_up = job.intent is Intent.END or cluster.has_come(job.since + _EXTERNAL_PATIENCE, now)
        if record.status not in ACTIVE or (gone and given_up):
            ended(cluster, job, now)


def write_off(cluster: "Cluster", job: Job, now: float) -> None:
    """Nobody can be asked about the job: its backend, or the way to its account, has gone."""
    found(cluster.record, job, job.id or "unknown")
    ended(cluster, job, now)


def retire_unknown(record: ClusterRecord, report: Report, now: float) -> None:
    """Take in the jobs that a record from a backup does not know, in order to drain them."""
    room = MOST_EXTERNAL - sum(job.external for job in record.jobs.values())
    for worker in report.workers:
        name = worker.rpartition(".")[0]
        # A group's name may hold dots.
        groups = [it for it in record.spec.groups if name.startswith(f"{it}.")]
        if room > 0 and groups and name not in record.jobs and len(name) < 100:
            room -= 1
            record.jobs[name] = external(name, max(groups, key=len), now, departing=True)


def external(name: str, group: str, now: float, *, departing: bool = False) -> Job:
    """A job that runs, and that no backend knows."""
    where = {"tag": "", "index": 0, "id": "joined", "state": State.RUNNING, "external": True}
    return Job(name=name, group=group, since=now, submitted_at=now, departing=departing, **where)
