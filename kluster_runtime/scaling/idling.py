"""How long a group keeps workers and waiting jobs that it does not need.

Waiting costs the user, and idling costs the site. So `idle_timeout: auto` keeps a worker for about
as long as a new one would take, and for twice that where the group's past says that it will pay.
"""

from dataclasses import replace

from ..spec.units import AUTO, Auto
from .group_plan import GroupPlan

# Tasks pause for this long between two steps of a program, and no job is given up for that.
_PAUSE = 5.0
_SHORTEST_GAP = 1
_GAPS = 3


def longest_worth_it(delay: float) -> float:
    return 2 * delay + _PAUSE


def note_use(groups: list[GroupPlan], awaited: list[GroupPlan], now: float) -> None:
    """Bring each group's `use` up to date. A pause is no gap while the graph has tasks for it."""
    for group in groups:
        use = group.use
        if not group.share.tasks:
            if use.since is not None and use.unused_since is None and group not in awaited:
                group.use = replace(use, unused_since=now)
            continue
        if use.unused_since is not None:
            gap = now - use.unused_since
            gaps = (*use.gaps, gap)[-_GAPS:] if gap >= _SHORTEST_GAP else use.gaps
            goes_on = gap <= longest_worth_it(group.view.delay or 0)
            use = replace(use, since=use.since if goes_on else None, unused_since=None, gaps=gaps)
        if use.since is None and any(job.workers for job in group.view.jobs):
            use = replace(use, since=now)
        group.use = use


def is_in_steady_use(group: GroupPlan, now: float) -> bool:
    """Whether its work has lasted for a delay, or has come back after a short gap."""
    use, delay = group.use, group.view.delay or 0
    came_back = bool(use.gaps) and use.gaps[-1] <= longest_worth_it(delay)
    return use.since is not None and (came_back or now >= use.since + delay)


def choose_timeouts(group: GroupPlan, cap: float, graph_lasts: float, *, in_the_way: bool) -> None:
    """Set the group's `idle_timeout` and `patience`."""
    asked, delay = group.view.shape.idle_timeout, group.view.delay
    if not delay:
        timeout, patience = float(AUTO), _PAUSE
    elif in_the_way:
        timeout = patience = _PAUSE
    else:
        timeout = patience = _worth_keeping_for(group, delay, graph_lasts)
    if isinstance(asked, Auto):
        group.idle_timeout, group.patience = min(timeout, cap), max(patience, _PAUSE)
    else:
        group.patience = min(asked, max(patience, _PAUSE))


def _worth_keeping_for(group: GroupPlan, delay: float, graph_lasts: float) -> float:
    """The time for the jobs beyond those that `soon` keeps."""
    longest, gaps = longest_worth_it(delay), group.use.gaps
    usual = max(_PAUSE, min(2 * delay, max(delay, AUTO)))
    if group.soon.jobs:  # How many it needs varies from moment to moment.
        return usual
    if short := [gap for gap in gaps if gap <= longest]:
        return min(max(usual if graph_lasts <= longest else 0, 1.25 * max(short) + 2), longest)
    if graph_lasts > longest:
        return 0
    if group.view.shape.gpus and not group.share.tasks and graph_lasts > max(_PAUSE, delay / 4):
        return 0
    return _PAUSE if len(gaps) > 1 else usual
