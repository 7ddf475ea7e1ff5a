"""Which of a group's jobs go, and where their results are moved to."""

from collections.abc import Iterator

from .group_plan import GroupPlan, cut_off_at, is_busy, is_due, nears_walltime, size_of
from .model import Action, JobView, Keep, Retire, Warn
from .sizing import most_jobs


def shrink(group: GroupPlan, costlier: list[GroupPlan], now: float) -> Iterator[Action]:
    """Retire the jobs that the group can spare."""
    _make_room(group, [job for job in group.view.jobs if job.name in group.expiring])
    yield from _undo(group, now)
    keeper = _keeper(group, [*group.cheaper, *costlier], now)
    if keeper and keeper in group.draining:
        group.draining.remove(keeper)
        group.staying.append(keeper)
        yield Keep(keeper.name)
    _choose(group, keeper, now)
    _make_room(group, [job for job in group.draining if job.name not in group.expiring])

    for job in group.draining:
        due = is_due(job, group.view, now)
        recipients = _recipients_for(group, job, group.draining, group.lasting)
        if due and not recipients:
            recipients = _last_resort(job, [group, *group.cheaper, *costlier])
        for other in (group, *group.cheaper):
            other.receiving.update(recipients)
        deadline = cut_off_at(job, group.view, now)
        if not job.draining or recipients != job.recipients or deadline:
            yield Retire(job.name, recipients, deadline)
        alone = group.for_tasks and not any(other.workers for other in group.lasting)
        if due and deadline and (alone or (job.results and not recipients)):
            yield Warn(job.name, "its replacement has not started, so work waits or is redone")
    for job in group.staying:
        if job is keeper:
            yield Warn(job.name, "it stays for its results, until a replacement can start")
        elif is_due(job, group.view, now):
            yield Warn(job.name, f"it cannot be drained: {job.must_stay}")


def _keeper(group: GroupPlan, others: list[GroupPlan], now: float) -> JobView | None:
    """The outdated job that works on and takes the others' results, while none can replace them."""
    view, lasting = group.view, group.lasting
    can_start = not (view.failing or view.blocked) and (lasting or group.may_add)
    holders = [it for it in view.jobs if it.outdated and it.results and not it.leaving]
    if can_start or not (holders and most_jobs(view)):
        return None
    if any(job.workers for it in (group, *others) for job in it.lasting):
        return None
    able = (it for it in holders if not (it.departing or nears_walltime(it, view, now)))
    return max(able, key=lambda it: (not it.draining, it.result_bytes), default=None)


def _undo(group: GroupPlan, now: float) -> Iterator[Keep]:
    """A drain is undone if its job is needed again, or if its results have nowhere to go."""
    for job in list(group.draining):
        if job.name in group.expiring or len(group.lasting) >= most_jobs(group.view):
            continue
        if job.queued and len(group.queued) >= group.most_queued:
            continue
        stranded = job.results and not _has_a_home(group, job, group.draining, group.lasting)
        if stranded or len(group.lasting) < group.wanted_with(job, now):
            group.draining.remove(job)
            group.staying.append(job)
            yield Keep(job.name)


def _choose(group: GroupPlan, keeper: JobView | None, now: float) -> None:
    for job in [job for place, job in enumerate(group.queued) if place >= group.most_queued]:
        group.staying.remove(job)
        group.draining.append(job)
    if len(group.staying) > group.foreseen:
        since = group.view.surplus_since
        group.surplus_since = now if since is None else since
    elif len(group.staying) <= group.wanted and not group.expiring:
        return
    newest_first = [job for job in group.staying[::-1] if job is not keeper]
    for job in sorted(newest_first, key=_worth):
        if not job.must_stay and (is_due(job, group.view, now) or _may_go(group, job, now)):
            group.staying.remove(job)
            group.draining.append(job)


def _worth(job: JobView) -> tuple[object, ...]:
    """A key to sort jobs by: pending jobs go first, then empty workers, then idle ones."""
    return (
        bool(job.workers),
        not job.queued,
        job.needed,
        is_busy(job),
        job.results > 0,
        job.result_bytes,
    )


def _may_go(group: GroupPlan, job: JobView, now: float) -> bool:
    view, lasting = group.view, group.lasting
    running = sum(bool(other.workers) for other in group.staying)
    if job.name in group.expiring:
        forced, replaced = not most_jobs(view), any(other.workers for other in lasting)
        surplus = running > group.wanted
    else:
        forced, replaced = len(lasting) > most_jobs(view), False
        # A running worker never makes way for one that has yet to start.
        peers = [other for other in lasting if other.workers] if job.workers else lasting
        surplus = len(peers) > group.wanted_with(job, now)
    if not surplus or group.receiving.intersection(job.workers):
        return False
    if forced:
        return True
    if not (replaced or _has_idled(group, job, now)):
        return False
    others = [other for other in lasting if other is not job]
    going = [*group.draining, job]
    if is_busy(job) and any(it.for_tasks for it in group.cheaper):  # It works until they come.
        return bool(_recipients_for(group, job, going, others))
    if job.results or is_busy(job):
        return _has_a_home(group, job, going, others)
    # It may be the one that other jobs' results are going to.
    holders = (it for it in group.draining if it.results)
    return all(_has_a_home(group, it, group.draining, others) for it in holders)


def _has_idled(group: GroupPlan, job: JobView, now: float) -> bool:
    timeout = group.idle_timeout
    surplus_since = now if group.surplus_since is None else group.surplus_since
    if not job.workers:
        return now >= surplus_since + group.patience
    # Busy with tasks that others could run, it is as good as idle.
    has_idled = job.idle_since is not None and now >= job.idle_since + timeout
    return has_idled or now >= surplus_since + timeout


# Below, `going` are the group's jobs whose results move, and `own` its jobs that could take them.


def _has_a_home(group: GroupPlan, job: JobView, going: list[JobView], own: list[JobView]) -> bool:
    """Whether the job's results have somewhere to go, now or once a cheaper group has grown."""
    if _recipients_for(group, job, going, own):
        return True
    return bool(job.results and not group.for_tasks and _host(group, going))


def _recipients_for(
    group: GroupPlan, job: JobView, going: list[JobView], own: list[JobView]
) -> tuple[str, ...]:
    """The workers to move results to: the group's own while it has tasks, else cheaper ones."""
    if not (job.results or is_busy(job)):
        return ()
    near = [(group, it) for it in own if it.workers]
    others = [] if job.results_stay_in_group else filter(_takes_results, group.cheaper)
    far = [(other, it) for other in others for it in other.lasting if it.workers]
    for choice in (near if group.for_tasks else far, near + far):
        room = sum(
            owner.room_in_a_worker * len(it.workers) - it.result_bytes for owner, it in choice
        )
        if choice and room >= size_of(going):
            return _workers([it for _, it in choice])
    # Before a walltime ends, a worker that spills to disk is better than a lost result.
    return _workers([it for _, it in near + far]) if job.name in group.expiring else ()


def _last_resort(job: JobView, groups: list[GroupPlan]) -> tuple[str, ...]:
    """Every worker that stays. Moving results to one also frees room for the job's replacement."""
    if not job.results or job.results_stay_in_group:
        return ()
    return _workers([it for group in groups for it in group.staying])


def _make_room(group: GroupPlan, going: list[JobView]) -> None:
    """Ask for workers to take these jobs' results, where tasks bring none."""
    holders = [job for job in going if job.results and not job.leaving]
    if not holders or group.for_tasks:
        return
    host = _host(group, holders)
    if host is None and holders[0].name in group.expiring:
        host = group
    if host:
        jobs = min(host.jobs_to_hold(size_of(holders)), most_jobs(host.view))
        host.for_results = max(host.for_results, jobs)
        host.taking_in += size_of(holders)


def _host(group: GroupPlan, holders: list[JobView]) -> GroupPlan | None:
    """The cheapest group that could be grown to hold these jobs' results."""
    if any(job.results_stay_in_group for job in holders):
        return None
    costs_less = (it for it in group.cheaper if it.view.shape.cost < group.view.shape.cost)
    able = (it for it in costs_less if _takes_results(it) and not it.view.failing)
    return next((it for it in able if it.could_hold(holders)), None)


def _takes_results(group: GroupPlan) -> bool:
    return not (group.view.paused or group.view.shape.reserved)


def _workers(jobs: list[JobView]) -> tuple[str, ...]:
    return tuple(worker for job in jobs for worker in job.workers)
