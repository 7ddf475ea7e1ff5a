"""The text of `/metrics`. No label's value comes from a user, so the series are always the same."""

import shutil
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate, product
from typing import Any

from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ...backends.base import State
from ...backends.slices import in_slices
from ...control.accounting.counters import WAIT_BOUNDS, Failure
from ...control.accounting.usage import GpuMeter
from ...control.model.cluster import Cluster
from ...control.model.description import workers
from ...control.model.records import ACTIVE, ENDED, Intent, Status
from ...control.reconcile.controller import Controller

_KINDS = ("cpu", "gpu")


async def exposition(controller: Controller, meter: GpuMeter, ready: dict[str, bool]) -> bytes:
    census = _Census()
    async for cluster in in_slices(list(controller.clusters.values())):
        if cluster.record.status not in ENDED:  # It may have ended during the count.
            census.count(cluster)
            meter.count(cluster, time.time())
    figures = [*_totals(controller, meter), *_of_gateway(controller, ready)]
    census.others = [*figures, *ProcessCollector(registry=None).collect()]
    return generate_latest(census)


class _Census(Collector):
    """Counts the clusters, workers and demand that there are now."""

    def __init__(self) -> None:
        self.statuses = Counter({(it.value,): 0 for it in (*ACTIVE, Status.STOPPING)})
        self.workers = Counter(dict.fromkeys(product(_KINDS, ("running", "pending")), 0))
        self.demand = Counter({(kind,): 0 for kind in _KINDS})
        self.others: list[Metric] = []
        self.silent = self.failing = self.gpus = 0
        self.now = self.queued_at = time.time()

    def count(self, cluster: Cluster) -> None:
        record = cluster.record
        self.statuses[record.status.value,] += 1
        self.silent += record.status is Status.RUNNING and not cluster.linked
        self.failing += record.status in ACTIVE and sum(it.failing for it in record.groups.values())
        for name, group in record.spec.groups.items():
            for state, count in workers(cluster, name).items():
                self.workers[_KINDS[bool(group.gpus)], state] += count
        for wanted in cluster.report.demand if cluster.linked else ():
            self.demand[_KINDS[bool(wanted.needs.get("GPU"))],] += wanted.tasks
        for name in record.groups:
            running = (job for job in cluster.jobs_of(name) if job.state is State.RUNNING)
            self.gpus += int(cluster.total_size(name, running).gpus)
        for job in record.jobs.values():
            if job.state is State.PENDING and job.intent is Intent.KEEP:
                self.queued_at = min(self.queued_at, job.since)

    def collect(self) -> Iterator[Metric]:
        silent, demand, wait = self.silent, self.demand, self.now - self.queued_at
        yield _gauges("clusters", "Clusters that have not ended.", self.statuses, "status")
        yield _gauge("silent_clusters", "Running clusters whose scheduler is not linked.", silent)
        meaning = "Workers of groups with and without GPUs."
        yield _gauges("workers", meaning, self.workers, "kind", "state")
        yield _gauge("failing_groups", "Groups that back off after a failure.", self.failing)
        yield _gauges("demand_tasks", "Ready and running tasks, by what they need.", demand, "kind")
        yield _gauge("gpus", "GPUs in running jobs.", self.gpus)
        yield _gauge("longest_pending_seconds", "The wait of the oldest job.", wait)
        yield from self.others


def _totals(controller: Controller, meter: GpuMeter) -> Iterator[Metric]:
    counters = controller.counters
    jobs = accumulate(counters.waits[bound] for bound in WAIT_BOUNDS)
    yield HistogramMetricFamily(
        "kluster_queue_wait_seconds",
        "From a job's submit until Dask runs in it.",
        buckets=list(zip(map(floatToGoString, WAIT_BOUNDS), jobs, strict=True)),
        sum_value=counters.waited_seconds,
    )
    failures = CounterMetricFamily("kluster_failures", "By what failed.", labels=["kind"])
    for kind in Failure:
        failures.add_metric([kind.value], counters.failures[kind])
    yield failures
    held, busy = meter.held, meter.busy
    yield CounterMetricFamily("kluster_gpu_held_seconds", "GPU-seconds in jobs.", held)
    yield CounterMetricFamily("kluster_gpu_busy_seconds", "GPU-seconds in ended tasks.", busy)


def _of_gateway(controller: Controller, ready: dict[str, bool]) -> Iterator[Metric]:
    delay = controller.queue.delay
    yield _gauge("loop_delay_seconds", "How long a cluster waits to be reconciled.", delay)
    parts = {(part,): int(works) for part, works in ready.items()}
    yield _gauges("ready", "1 if the part works.", parts, "part")
    with suppress(OSError):
        free = shutil.disk_usage(controller.site.state_dir).free
        yield _gauge("state_free_bytes", "Free space where the store is.", free)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"kluster_{name}", meaning, value)


def _gauges(name: str, meaning: str, values: Mapping[Any, int], *labels: str) -> Metric:
    family = GaugeMetricFamily(f"kluster_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family
