"""Core-hours and GPU-hours: for `kluster usage`, and for the metrics."""

import time
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from ...backends.slices import in_slices
from ...spec.usage import Totals, UsageQuery
from ..model.cluster import Cluster
from ..model.description import seconds_held, seconds_used
from ..model.identity import Caller, Verb
from ..reconcile.controller import Controller
from .report import summary


async def report(controller: Controller, caller: Caller, query: UsageQuery) -> list[dict[str, Any]]:
    """What the caller's clusters have used, or everyone's for an admin."""
    totals = Totals(query, now := time.time())

    def add(cluster: Cluster) -> None:
        record = cluster.record
        if caller.admin or caller.may(Verb.CHANGE, record.user, record.app):
            totals.add(summary(cluster, now))

    held = dict(controller.clusters)
    async for cluster in in_slices(held.values()):
        add(cluster)
    whose = None if caller.admin else caller.user
    async for record in controller.store.ended_since(query.since, whose):
        if record.id not in held:
            add(Cluster(record, now))
    return totals.rows()


class GpuMeter:
    """GPU-seconds since this gateway started, held and busy. Neither figure ever falls."""

    def __init__(self, clusters: Iterable[Cluster], now: float) -> None:
        self.held = self.busy = 0.0
        # An earlier gateway has counted these clusters' time until now.
        self._held = WeakKeyDictionary({it: _held_gpu_seconds(it, now) for it in clusters})
        self._busy = WeakKeyDictionary[Cluster, float]()
        self._unheard = WeakSet(self._held)
        """Those whose first report has yet to say how much busy time that was."""

    def count(self, cluster: Cluster, now: float) -> None:
        """Add the cluster's time since its last count. Call it as a cluster ends, too."""
        # A job's start is put right when its worker joins, and a clock can be set back.
        held, counted = _held_gpu_seconds(cluster, now), self._held.get(cluster, 0)
        self.held += max(0, held - counted)
        self._held[cluster] = max(held, counted)
        if cluster.linked or not cluster.record.jobs:
            groups = [name for name, it in cluster.record.spec.groups.items() if it.gpus]
            busy = sum(seconds_used(cluster, name, now)["gpu"][1] for name in groups)
            counted = busy if cluster in self._unheard else self._busy.get(cluster, 0)
            self._unheard.discard(cluster)
            self.busy += max(0, busy - counted)
            self._busy[cluster] = max(busy, counted)


def _held_gpu_seconds(cluster: Cluster, now: float) -> float:
    return sum(seconds_held(cluster, name, now).gpus for name in cluster.record.groups)
