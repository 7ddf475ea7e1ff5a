"""The text of `/metrics`. No label's value comes from a user, so the series are always the same."""

import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, product
from typing import Any

from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ...backends.slices import in_slices
from ...control.accounting.counters import WAIT_BOUNDS, Failure
from ...control.accounting.usage import GpuMeter
from ...control.model.records import ACTIVE, Status
from ...control.reconcile.controller import Controller
from .census import KINDS, Census, Counts


async def exposition(
    controller: Controller, census: Census, meter: GpuMeter, ready: dict[str, bool]
) -> bytes:
    counts, now = await census.take(), time.time()
    async for cluster in in_slices(counts.with_gpus):
        meter.count(cluster, time.time())
    figures = [*_present(counts, now), *_totals(controller, meter), *_of_gateway(controller, ready)]
    return generate_latest(_Figures([*figures, *ProcessCollector(registry=None).collect()]))


@dataclass
class _Figures(Collector):
    figures: list[Metric]

    def collect(self) -> list[Metric]:
        return self.figures


def _present(counts: Counts, now: float) -> Iterator[Metric]:
    """The clusters, workers and demand that there are now."""
    sums = counts.sums
    statuses = {(it.value,): sums[it] for it in (*ACTIVE, Status.STOPPING)}
    yield _gauges("clusters", "Clusters that have not ended.", statuses, "status")
    meaning = "Running clusters whose scheduler is not linked."
    yield _gauge("silent_clusters", meaning, sums["silent"])
    workers = {it: sums[it] for it in product(KINDS, ("running", "pending"))}
    yield _gauges("workers", "Workers of groups with and without GPUs.", workers, "kind", "state")
    yield _gauge("failing_groups", "Groups that back off after a failure.", sums["failing"])
    demand = {(kind,): sums[kind, "tasks"] for kind in KINDS}
    yield _gauges("demand_tasks", "Ready and running tasks, by what they need.", demand, "kind")
    yield _gauge("gpus", "GPUs in running jobs.", sums["gpus"])
    wait = max(0, now - counts.queued_at)
    yield _gauge("longest_pending_seconds", "The wait of the oldest job.", wait)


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
