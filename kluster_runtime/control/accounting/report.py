"""What a cluster has asked for and used, as plain data: for `kluster report` and for usage."""

from typing import Any

from ...spec.cluster import SCHEDULER
from ..model.cluster import Cluster
from ..model.description import seconds_held, usage
from ..model.timeline import Series
from ..reconcile.backends import Backends
from .advice import advise
from .sampling import sample

_COUNTS = ("deaths", "out_of_memory", "moved", "refused")


def report(cluster: Cluster, backends: Backends, now: float) -> dict[str, Any]:
    if cluster.points:  # A quiet cluster's last sample may be old.
        sample(cluster, now)
    record, shown = cluster.record, summary(cluster, now)
    timeline = record.timeline
    for name, group in shown["groups"].items():
        group["advice"], group["why"] = advise(cluster, name, backends)
        group["timeline"] = [
            {"time": number * timeline.step, **point._asdict()}
            for number, point in timeline.groups.get(name, Series()).points.items()
        ]
    return shown | {"timeline_gap": timeline.longest_gap}


def summary(cluster: Cluster, now: float) -> dict[str, Any]:
    """The report without its advice and timeline. None stands for what is not known."""
    record = cluster.record
    return {
        "id": record.id,
        "name": record.name,
        "status": record.status.value,
        "user": str(record.user),
        "app": record.app,
        "start_time": record.start_time,
        "stop_time": record.stop_time,
        "as_of": record.stop_time or now,
        SCHEDULER: {
            "memory": {"asked": record.spec.scheduler.memory, "peak": None},
            "usage": _usage(cluster, SCHEDULER, now),
        },
        "groups": {name: _group(cluster, name, now) for name in record.spec.groups},
    }


def _group(cluster: Cluster, name: str, now: float) -> dict[str, Any]:
    shape, state = cluster.record.spec.groups[name], cluster.record.groups[name]
    use, hours = cluster.use(name), _usage(cluster, name, now)
    # The schedulers of Kluster 0.1 count neither memory nor deaths.
    is_known = use.peak or use.deaths or not hours["core_hours"]["held"]
    wait = state.wait_seconds / state.waits if state.waits else state.queue_delay
    return {
        "removed": state.removed,
        "cores": shape.cores,
        "gpus": shape.gpus,
        "memory": {
            "asked": shape.memory,
            "peak": use.peak or None,
            "spilled": use.spilled if is_known else None,
        },
        "usage": hours,
        "queue_wait": round(wait, 3) if state.waits or wait else None,
        "longest_queue_wait": round(state.longest_wait, 3) if state.waits else None,
        **{key: getattr(use, key) if is_known else None for key in _COUNTS},
    }


def _usage(cluster: Cluster, name: str, now: float) -> dict[str, dict[str, float]]:
    held = seconds_held(cluster, name, now).memory / 2**30 / 3600
    return usage(cluster, name, now) | {"memory_gib_hours": {"held": round(held, 6)}}
