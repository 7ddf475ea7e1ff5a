"""Core-hours and GPU-hours: for `kluster usage`, and for the metrics."""

import time
from typing import Any
from weakref import WeakKeyDictionary

from ...spec.usage import Totals, UsageQuery
from ..model.cluster import Cluster
from ..model.description import seconds_used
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
    for cluster in held.values():
        add(cluster)
    whose = None if caller.admin else caller.user
    async for record in controller.store.ended_since(query.since, whose):
        if record.id not in held:
            add(Cluster(record, now))
    return totals.rows()


class GpuMeter:
    """GPU-seconds since this gateway started, held and busy. Neither figure ever falls."""

    def __init__(self, controller: Controller, now: float) -> None:
        self.controller = controller
        self._held = self._busy = 0.0
        self._held_before = self._held_ever(now)
        # None where an earlier gateway has counted part of it. The first report then says how much.
        self._counted: WeakKeyDictionary[Cluster, float | None] = WeakKeyDictionary(
            dict.fromkeys(controller.clusters.values())
        )

    def held(self, now: float) -> float:
        # A job's start is put right when its worker joins, and a clock can be set back.
        self._held = max(self._held, self._held_ever(now) - self._held_before)
        return self._held

    def busy(self, now: float) -> float:
        for cluster in self.controller.clusters.values():
            if cluster.linked:
                self.count(cluster, now)
        return self._busy

    def count(self, cluster: Cluster, now: float) -> None:
        """Add the cluster's busy time since the last count. Call it as a cluster ends, too."""
        groups = [name for name, it in cluster.record.spec.groups.items() if it.gpus]
        busy = sum(seconds_used(cluster, name, now)["gpu"][1] for name in groups)
        counted = self._counted.get(cluster, 0)
        if counted is None or busy > counted:
            self._busy += 0 if counted is None else busy - counted
            self._counted[cluster] = busy

    def _held_ever(self, now: float) -> float:
        return self.controller.counters.gpu_seconds_ended + sum(
            (now - job.started_at) * cluster.size(job.group, job).gpus
            for cluster in self.controller.clusters.values()
            for job in cluster.record.jobs.values()
            if job.started_at
        )
