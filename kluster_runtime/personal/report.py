"""A personal cluster's report: from its head, or else from what the head has left."""

from contextlib import suppress
from typing import Any

from ..client.api import ENDED
from ..errors import ClusterFailed, GatewayError
from ..spec.cluster import SCHEDULER
from .files import LastReport
from .head_client import Head

_OF_THE_CLUSTER = ("id", "name", "status", "user", "app", "start_time", "stop_time")
_UNKNOWN = (
    "cores", "gpus", "queue_wait", "longest_queue_wait", "deaths", "out_of_memory", "moved",
    "refused",
)  # fmt: skip


def report_of(head: Head) -> Any:
    cluster = head.describe()
    if cluster["status"] not in ENDED and "unreachable_for" not in cluster:
        # It may be queued, have ended just now, or be of Kluster 0.1.
        with suppress(GatewayError, ClusterFailed):
            return head.ask("GET", "/report")
    last = LastReport.read(head.folder)
    report = last.report if last else _from_description(cluster)
    if not report.get("stop_time"):  # The head's last numbers are missing.
        for group in report["groups"].values():
            group.update(advice={}, why=[])
    return report | {key: cluster[key] for key in _OF_THE_CLUSTER}


def _from_description(cluster: dict[str, Any]) -> dict[str, Any]:
    groups: dict[str, Any] = {
        name: {"removed": False, **_used(group), **dict.fromkeys(_UNKNOWN), "timeline": []}
        for name, group in cluster["groups"].items()
    }
    scheduler = _used(cluster[SCHEDULER]) if "usage" in cluster.get(SCHEDULER, ()) else None
    return {"as_of": None, SCHEDULER: scheduler, "groups": groups, "timeline_gap": None}


def _used(part: dict[str, Any]) -> dict[str, Any]:
    hours = part["usage"]
    if not hours["core_hours"]["held"]:  # A description that no head wrote has zeros.
        hours = {kind: dict.fromkeys(it) for kind, it in hours.items()}
    return {
        "memory": dict.fromkeys(("asked", "peak", "spilled")),
        "usage": hours | {"memory_gib_hours": {"held": None}},
    }
