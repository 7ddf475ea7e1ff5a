"""Estimates each group's delay: the time from a submit until the job's workers have joined.

The waits of earlier jobs are kept in a file, which a site's clusters share, or one user's personal
clusters. Only a backend's word goes into it, and never a scheduler's. Losing it loses no cluster.
"""

import hashlib
import statistics
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pydantic import TypeAdapter, ValidationError

from ...private_files import write_private
from ...spec.cluster import JobShape
from ..model.reports import Seconds

if TYPE_CHECKING:
    from ..model.cluster import Cluster

FILE = "queue-delays.json"
STARTING = 2
"""The seconds that a job takes to start Dask, until its group has shown otherwise."""
_LATEST = 3
_MOST_KINDS = 2000
_TOO_OLD = 7 * 86400

Waits = dict[str, list[tuple[Seconds, Seconds]]]
"""By kind of job: when its latest jobs started, and how long each had waited."""
_WAITS = TypeAdapter(Waits)


class Delay(NamedTuple):
    seconds: float
    source: str


class Forecast(NamedTuple):
    """What the backend expects of a group's first waiting job."""

    starts_at: float
    wait: float


class QueueDelays:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._waits = self._read()
        self._unsaved: Waits = {}

    def note(self, backend: str, shape: JobShape, waited: float, now: float) -> None:
        """A job has started, as the first of its batch."""
        sample = {kind: [(now, max(0, waited))] for kind in _kinds(backend, shape)}
        self._waits, self._unsaved = _merged(self._waits, sample), _merged(self._unsaved, sample)

    def estimate(self, cluster: "Cluster", group: str, now: float) -> Delay | None:
        if own := cluster.record.groups[group].queue_delay:
            return Delay(own, "own jobs")
        *alike, any_job = _kinds(cluster.record.spec.backend_of(group), cluster.shape(group))
        for kind in alike:
            if delay := self._usual(kind, now):
                return Delay(delay, "like jobs")
        if forecast := cluster.forecasts.get(group):
            return Delay(forecast.wait + STARTING, "forecast")
        return Delay(delay, "other jobs") if (delay := self._usual(any_job, now)) else None

    def _usual(self, kind: str, now: float) -> float | None:
        waits = [wait for at, wait in self._waits.get(kind, ()) if now < at + _TOO_OLD]
        return statistics.median(waits) + STARTING if waits else None

    def take_unsaved(self) -> Waits:
        unsaved, self._unsaved = self._unsaved, {}
        return unsaved

    def save(self, unsaved: Waits) -> None:
        """Add to the file, which another head may have added to. It can run in a thread."""
        with suppress(OSError):
            write_private(self.path, _WAITS.dump_json(_merged(self._read(), unsaved)).decode())

    def _read(self) -> Waits:
        with suppress(OSError, ValidationError):
            return _WAITS.validate_json(self.path.read_bytes())
        return {}


def _kinds(backend: str, shape: JobShape) -> list[str]:
    """What the job is like, from the closest match to the loosest."""
    queue = f"{backend} {shape.queue or ''} {shape.qos or ''} {'gpu' * bool(shape.gpus)}"
    size = (int(it).bit_length() for it in (shape.job_cpu, shape.job_mem, shape.job_gpus))
    rest = *size, shape.gpu_type, shape.account, shape.directives, shape.node_selector
    if shape.job_nodes > 1:  # Wide jobs wait in another way than those beside them.
        queue += f" {shape.job_nodes.bit_length()}"
    return [f"{queue} {hashlib.sha256(repr(rest).encode()).hexdigest()[:12]}", queue, backend]


def _merged(waits: Waits, newer: Waits) -> Waits:
    """Add the newer waits. The kinds that have long had none are dropped first."""
    for kind, more in newer.items():
        waits[kind] = [*waits.pop(kind, ()), *more][-_LATEST:]
    while len(waits) > _MOST_KINDS:
        del waits[next(iter(waits))]
    return waits
