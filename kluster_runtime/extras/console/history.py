"""Samples the clusters for the console's charts, and keeps those in `state_dir/charts`.

A cluster's file is written only when its values change. The gateway's own absences are in one
file for all, so a restart rewrites no quiet cluster's. A lost file loses only charts.
"""

import asyncio
import json
import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from aiohttp import web
from pydantic import TypeAdapter

from ...backends.slices import in_slices
from ...control.model.cluster import Cluster
from ...control.model.description import workers
from ...control.model.records import Status
from ...control.reconcile.controller import Controller
from ...control.reconcile.snapshot import snapshot
from ...gateway.web import SERVICE
from ...scaling.sizing import share_demand
from .series import Charts, Gap, Sample, Shown, add_gap

log = logging.getLogger("kluster")

MOST_ENDED = 2000
_SAMPLE_SECONDS, _SAVE_SECONDS = 1, 5
# After a longer pause the gateway was frozen, or its clock was set.
_ABSENCE = 15
# After a restart, schedulers have this long to connect before their silence is worth a write.
_RECONNECT = 60
_MOST_UNSAVED = 100
_ENDS_BETWEEN_SWEEPS = 100
_GAPS = TypeAdapter(list[Gap])


@dataclass
class _Seen:
    cause: object = None
    sample: Sample = None


class ChartHistory:
    def __init__(self, controller: Controller, now: float) -> None:
        self._controller = controller
        self._folder = controller.site.state_dir / "charts"
        self._absences_file = self._folder / "absences.json"
        """Its time of modification is the time up to which all samples are saved."""
        self._settled: set[Cluster] = set()
        self._seen: WeakKeyDictionary[Cluster, _Seen] = WeakKeyDictionary()
        self._unsaved: dict[str, list[tuple[float, Sample]]] = {}
        self._absences: list[Gap] = []
        self._saved_absences: list[Gap] | None = None
        self._ends, self._failing = 0, False
        self._started_at = self._left_at = self._present_at = now
        with suppress(OSError, ValueError):
            self._left_at = min(now, self._absences_file.stat().st_mtime)
            self._absences = _GAPS.validate_json(self._absences_file.read_bytes())
        if self._left_at < now:
            add_gap(self._absences, self._left_at, now)

    def of(self, cluster: Cluster, span: int, now: float) -> dict[str, list[Shown]]:
        """Each group's points, up to the cluster's end. See `Charts.shown`."""
        record = cluster.record
        charts, until = self._load(record.id), record.stop_time or now
        # The first point is at the start of its step, which may be before the cluster's.
        absences = [it for it in self._absences if it[1] > record.start_time]
        return {it: charts.shown(it, span, until, absences) for it in record.spec.groups}

    def tasks(self, cluster: Cluster, group: str) -> int:
        """The group's tasks at the latest sample. This runs no plan, so anyone may ask often."""
        return (self._seen.get(cluster, _Seen()).sample or {}).get(group, (0,))[-1]

    def note_settled(self, cluster: Cluster, now: float) -> None:
        self._settled.add(cluster)

    async def note_end(self, cluster: Cluster) -> None:
        if self._ends % _ENDS_BETWEEN_SWEEPS == 0:
            self._controller.spawn(asyncio.to_thread(self._sweep, set(self._controller.clusters)))
        self._ends += 1

    def forget(self, cluster_id: str) -> None:
        self._unsaved.pop(cluster_id, None)
        with suppress(OSError):
            (self._folder / cluster_id).unlink()

    async def run(self) -> None:
        while True:
            for _ in range(_SAVE_SECONDS // _SAMPLE_SECONDS):
                await self.sample(time.time())
                await asyncio.sleep(_SAMPLE_SECONDS)
            await self.save()

    async def sample(self, now: float) -> None:
        """Sample the clusters that were reconciled since the last call, however often that was."""
        if now > self._present_at + _ABSENCE:
            add_gap(self._absences, self._present_at, now)
        self._present_at = now
        async for cluster in in_slices(list(self._settled)):
            self._settled.discard(cluster)
            try:
                # A debt only puts off the next reconcile, or a busy cluster would get no sample.
                with cluster.plan_budget:
                    self._sample(cluster, now)
            except Exception:
                cluster.log(logging.ERROR, "could not be sampled", exc_info=True)

    def _sample(self, cluster: Cluster, now: float) -> None:
        record = cluster.record
        is_older = record.start_time < self._started_at
        if cluster not in self._seen:
            self._seen[cluster] = _Seen()
            if is_older:
                self._unsaved[record.id] = [(self._left_at, None)]
        seen = self._seen[cluster]
        if (cause := (cluster.version, cluster.linked, cluster.report.demand)) == seen.cause:
            return
        # A new scheduler's first report comes a moment after its cluster runs.
        is_due = record.status is Status.RUNNING and (is_older or cluster.reported_at)
        paused = self._controller.paused_profiles
        sample = None if is_due and not cluster.linked else _values(cluster, paused, now)
        if sample != seen.sample:
            self._unsaved.setdefault(record.id, []).append((now, sample))
        seen.cause, seen.sample = cause, sample

    async def save(self) -> None:
        sampled_at, trouble = self._present_at, None
        async for cluster_id in in_slices(list(self._unsaved)):
            try:
                self._save(cluster_id)
            except OSError as error:
                trouble, unsaved = error, self._unsaved[cluster_id]
                if cluster_id not in self._controller.clusters:
                    self.forget(cluster_id)
                elif len(unsaved) > _MOST_UNSAVED:
                    unsaved[:-_MOST_UNSAVED] = [(unsaved[0][0], None)]
        try:
            if not trouble:  # Otherwise, the next gateway is to show this time as a gap.
                self._save_absences(sampled_at)
        except OSError as error:
            trouble, self._saved_absences = error, None
        if trouble and not self._failing:
            log.warning("the console's charts cannot be saved: %s", trouble)
        self._failing = bool(trouble)

    def _save(self, cluster_id: str) -> None:
        """A file's first line is its latest sample, so that telling it is unchanged is cheap."""
        path, unsaved = self._folder / cluster_id, self._unsaved.get(cluster_id)
        if not unsaved:
            return
        latest = json.dumps(unsaved[-1][1]) + "\n"
        just_restarted = unsaved[0][0] == self._left_at and not self._failing
        may_connect = self._present_at < self._started_at + _RECONNECT
        if just_restarted and len(unsaved) == 1 and may_connect:
            return
        if not (just_restarted and len(unsaved) == 2 and _begins_with(path, latest)):
            _write(path, latest + self._load(cluster_id).model_dump_json())
        del self._unsaved[cluster_id]

    def _save_absences(self, sampled_at: float) -> None:
        if self._absences != self._saved_absences:
            _write(self._absences_file, json.dumps(self._absences))
            self._saved_absences = list(self._absences)
        os.utime(self._absences_file, (sampled_at, sampled_at))

    def _load(self, cluster_id: str) -> Charts:
        charts = Charts()
        with suppress(OSError, ValueError):
            text = (self._folder / cluster_id).read_bytes().partition(b"\n")[2]
            charts = Charts.model_validate_json(text)
        for sampled_at, sample in self._unsaved.get(cluster_id, ()):
            charts.add(sampled_at, sample)
        return charts

    def _sweep(self, present: set[str]) -> None:
        """Keep the charts of only the clusters that ended last: records may be kept for ever."""
        with suppress(OSError):
            ended = [
                it for it in self._folder.iterdir() if not (it.name in present or "." in it.name)
            ]
            for path in sorted(ended, key=os.path.getmtime)[:-MOST_ENDED]:
                path.unlink()


HISTORY = web.AppKey("charts", ChartHistory)


def attach(app: web.Application) -> None:
    controller = app[SERVICE].controller
    history = app[HISTORY] = ChartHistory(controller, time.time())
    controller.on_settled.append(history.note_settled)
    controller.on_end.append(history.note_end)
    controller.store.on_delete.append(history.forget)
    running = controller.spawn(history.run())

    async def close(app: web.Application) -> None:
        """This comes before the schedulers' sockets are closed, which would change every chart."""
        running.cancel()
        await history.sample(time.time())
        await history.save()

    app.on_shutdown.insert(0, close)


def _values(cluster: Cluster, paused_profiles: dict[str, float], now: float) -> Sample:
    """Ready and running tasks count for the group that the plan has in mind for them."""
    tasks, values = {}, {}
    if cluster.linked and cluster.report.demand and cluster.record.status is Status.RUNNING:
        shares = share_demand(snapshot(cluster, now, paused_profiles))
        tasks = {name: share.tasks + share.waiting for name, share in shares.items()}
    for name in cluster.record.spec.groups:
        group = workers(cluster, name)
        # The sum, since the peaks of its parts would count a worker twice as it starts.
        values[name] = group["running"], group["running"] + group["pending"], tasks.get(name, 0)
    return values


def _begins_with(path: Path, text: str) -> bool:
    with suppress(OSError), path.open("rb", buffering=0) as file:
        return file.read(len(text)) == text.encode()
    return False


def _write(path: Path, text: str) -> None:
    """Atomic, but not flushed as by `write_private`: a chart is not worth a wait for the disk."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    draft = path.with_name(".draft")
    draft.touch(mode=0o600)
    draft.write_text(text)
    draft.replace(path)
