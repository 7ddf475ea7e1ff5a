"""Counts what all clusters have now, for the metrics. A quiet cluster is counted only once."""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from ...backends.base import State
from ...backends.slices import in_slices
from ...control.model.cluster import Cluster
from ...control.model.description import workers
from ...control.model.records import ACTIVE, ENDED, Intent, Status
from ...control.reconcile.controller import Controller

KINDS = ("cpu", "gpu")


@dataclass
class Counts:
    sums: Counter[Hashable] = field(default_factory=Counter)
    queued_at: float = math.inf
    """Since when the oldest waiting job has waited."""
    with_gpus: list[Cluster] = field(default_factory=list)
    """The clusters whose GPU time may have grown since the last census."""


class Census:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._known: WeakKeyDictionary[Cluster, Counts] = controller.new_cache()

    async def take(self) -> Counts:
        total = Counts()
        async for cluster in in_slices(list(self._controller.clusters.values())):
            if cluster.record.status in ENDED:  # It has ended during the count.
                continue
            known = self._known.get(cluster)
            counts = known or self._known.setdefault(cluster, _count(cluster))
            total.sums.update(counts.sums)
            total.queued_at = min(total.queued_at, counts.queued_at)
            if counts.sums["gpus"] or not known:
                total.with_gpus.append(cluster)
        return total


def _count(cluster: Cluster) -> Counts:
    record, sums = cluster.record, Counter[Hashable]()
    sums[record.status] = 1
    sums["silent"] = record.status is Status.RUNNING and not cluster.linked
    sums["failing"] = record.status in ACTIVE and sum(it.failing for it in record.groups.values())
    for name, group in record.spec.groups.items():
        for state, count in workers(cluster, name).items():
            sums[KINDS[bool(group.gpus)], state] += count
    for wanted in cluster.report.demand if cluster.linked else ():
        sums[KINDS[bool(wanted.needs.get("GPU"))], "tasks"] += wanted.tasks
    for name in record.groups:
        running = (job for job in cluster.jobs_of(name) if job.state is State.RUNNING)
        sums["gpus"] += int(cluster.total_size(name, running).gpus)
    waiting = (it for it in record.jobs.values() if it.state is State.PENDING)
    queued_at = min((it.since for it in waiting if it.intent is Intent.KEEP), default=math.inf)
    return Counts(+sums, queued_at)
