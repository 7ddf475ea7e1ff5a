"""Which of a group's jobs go, and where their results do."""

from collections.abc import Iterator

from .draft import Draft, is_busy, size_of
from .model import JobView, Keep, Retire, Warn
from .sizing import most_jobs
from .walltime import cut_off_at, is_due

# A backlog dips between the stages of a computation, and a place in the queue is worth keeping.
_QUEUE_PATIENCE = 5.0


def shrink(
    group: Draft, cheaper: list[Draft], costlier: list[Draft], now: float
) -> Iterator[Retire | Keep | Warn]:
    """`cheaper` groups are planned after this one, and may be told to grow for its results."""
    _house(group, cheaper, [job for job in group.view.jobs if job.name in group.expiring])
    yield from _undo(group, cheaper)
    _choose(group, cheaper, now)
    _house(group, cheaper, [job for job in group.draining if job.name not in group.expiring])

    for job in group.draining:
        recipients = _recipients(group, cheaper, job, group.draining, group.lasting)
        if (
            job.results
            and not job.results_stay_in_group
            and not recipients
            and is_due(job, group.view, now)
        ):
            # Any worker at all is better than losing them. It also frees room for a replacement.
            anyone = (it for draft in (group, *cheaper, *costlier) for it in draft.staying)
            recipients = tuple(worker for it in anyone for worker in it.workers)
        for other in (group, *cheaper):
            other.receiving.update(recipients)
        deadline = cut_off_at(job, group.view) if job.name in group.expiring else None
        if not job.draining or recipients != job.recipients or deadline:
            yield Retire(job.name, recipients, deadline)
        alone = group.for_tasks and not any(other.workers for other in group.lasting)
        if (
            deadline
            and is_due(job, group.view, now)
            and (alone or (job.results and not recipients))
        ):
            yield Warn(job.name, "its replacement has not started, so work waits or is redone")
    for job in group.staying:
        if is_due(job, group.view, now):
            yield Warn(job.name, f"it cannot be drained: {job.must_stay}")


def _undo(group: Draft, cheaper: list[Draft]) -> Iterator[Keep]:
    """A drain is undone if its job is needed again, or if its results have nowhere to go."""
    for job in list(group.draining):
        if job.name in group.expiring or len(group.lasting) >= most_jobs(group.view):
            continue
        stranded = job.results and not _has_a_home(
            group, cheaper, job, group.draining, group.lasting
        )
        if stranded or len(group.lasting) < group.wanted:
            group.draining.remove(job)
            group.staying.append(job)
            yield Keep(job.name)


def _choose(group: Draft, cheaper: list[Draft], now: float) -> None:
    if len(group.staying) > group.wanted:
        since = group.view.surplus_since
        group.surplus_since = now if since is None else since
    newest_first = group.staying[::-1]
    for job in sorted(newest_first, key=_worth):
        if not job.must_stay and (
            is_due(job, group.view, now) or _may_go(group, cheaper, job, now)
        ):
            group.staying.remove(job)
            group.draining.append(job)


def _worth(job: JobView) -> tuple[object, ...]:
    """Pending jobs go first, then empty workers, then idle holders; among equals, the newest."""
    return (
        bool(job.workers),
        not job.queued,
        job.needed,
        is_busy(job),
        job.results > 0,
        job.result_bytes,
    )


def _may_go(group: Draft, cheaper: list[Draft], job: JobView, now: float) -> bool:
    view, lasting = group.view, group.lasting
    running = sum(bool(other.workers) for other in group.staying)
    if job.name in group.expiring:
        forced, replaced = not most_jobs(view), any(other.workers for other in lasting)
        surplus = running > group.wanted
    else:
        forced, replaced = len(lasting) > most_jobs(view), False
        # A running worker never makes way for one that has yet to start.
        peers = [other for other in lasting if other.workers] if job.workers else lasting
        surplus = len(peers) > group.wanted
    if not surplus or group.receiving.intersection(job.workers):
        return False
    if forced:
        return True
    if not (replaced or _has_idled(group, job, now)):
        return False
    if not (job.results or is_busy(job)):
        # It may be the one that other jobs' results are going to.
        others = [other for other in lasting if other is not job]
        return all(
            _has_a_home(group, cheaper, it, group.draining, others)
            for it in group.draining
            if it.results
        )
    others = [other for other in lasting if other is not job]
    return _has_a_home(group, cheaper, job, [*group.draining, job], others)


def _has_idled(group: Draft, job: JobView, now: float) -> bool:
    timeout = group.view.shape.idle_timeout
    surplus_for = 0 if group.surplus_since is None else now - group.surplus_since
    if not job.workers:
        return surplus_for >= min(timeout, _QUEUE_PATIENCE)
    # Busy with tasks that others could run, it is as good as idle.
    return surplus_for >= timeout or (
        job.idle_since is not None and now - job.idle_since >= timeout
    )


def _has_a_home(
    group: Draft, cheaper: list[Draft], job: JobView, going: list[JobView], own: list[JobView]
) -> bool:
    """Now, or once a cheaper group has grown."""
    if _recipients(group, cheaper, job, going, own):
        return True
    return (
        not (group.for_tasks or (is_busy(job) and not job.results))
        and _host(group, cheaper, going) is not None
    )


def _recipients(
    group: Draft, cheaper: list[Draft], job: JobView, going: list[JobView], own: list[JobView]
) -> tuple[str, ...]:
    """The group's own workers while it has tasks, and else the cheaper groups'."""
    if not (job.results or is_busy(job)):
        return ()
    near, far = (
        [(group, own)],
        [(other, other.lasting) for other in cheaper if not other.view.paused],
    )
    choices = (
        [near]
        if job.results_stay_in_group
        else [near, near + far]
        if group.for_tasks
        else [far, near + far]
    )
    for choice in choices:
        present = [(draft, it) for draft, jobs in choice for it in jobs if it.workers]
        room = sum(
            draft.room_in_a_worker * len(it.workers) - it.result_bytes for draft, it in present
        )
        # Before a walltime ends, a worker that spills to disk is better than a lost result.
        if present and (
            room >= size_of(going) or (job.name in group.expiring and choice is choices[-1])
        ):
            return tuple(worker for _, it in present for worker in it.workers)
    return ()


def _host(group: Draft, cheaper: list[Draft], holders: list[JobView]) -> Draft | None:
    """The cheapest group that could be grown to hold these jobs' results."""
    if any(job.results_stay_in_group for job in holders):
        return None
    costs_less = (it for it in cheaper if it.view.shape.cost < group.view.shape.cost)
    return next((it for it in costs_less if not it.view.failing and it.could_hold(holders)), None)


def _house(group: Draft, cheaper: list[Draft], going: list[JobView]) -> None:
    """Ask for workers to take the results of jobs that are going, where tasks bring none."""
    holders = [job for job in going if job.results and not job.leaving]
    if not holders or group.for_tasks:
        return
    host = _host(group, cheaper, holders)
    if host is None and holders[0].name in group.expiring:
        host = group
    if host:
        host.wanted = max(
            host.wanted, min(host.jobs_to_hold(size_of(holders)), most_jobs(host.view))
        )
        host.taking_in += size_of(holders)
