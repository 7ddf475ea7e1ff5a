"""A usage report: what is asked for, and the sums. Gateways and personal mode share it."""

import re
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import PlainValidator, model_validator

from .cluster import SCHEDULER
from .model import Model, refuse
from .units import NEVER, parse_time

KEYS = ("user", "app", "group")
HOURS = ("core_hours_held", "core_hours_busy", "gpu_hours_held", "gpu_hours_busy")
MEMORY_HOURS, PEAK = "memory_gib_hours_held", "memory_peak"
_FROM_REPORT = {"cluster": "name", "cluster_id": "id"}


def _moment(value: object) -> float:
    text = str(value).strip()
    with suppress(ValueError):
        if re.match(r"\d{4}-\d\d", text):
            moment = datetime.fromisoformat(f"{text}-01" if len(text) == len("2026-03") else text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        # 12:00:00 could be a time of day.
        if re.match(r"[\d.]+\s*[a-zA-Z]", text):
            return time.time() - parse_time(text)
    raise ValueError("is no date or time ago; write it as in 2026-03, 2026-03-15T12:00 or 30d")


def _keys(value: object) -> tuple[str, ...]:
    keys = tuple(dict.fromkeys(str(value).lower().replace(",", " ").split()))
    if not keys or set(keys) - {*KEYS, "cluster"}:
        raise ValueError("must be some of user, app, group and cluster, as in user,app")
    return keys


class UsageQuery(Model):
    since: Annotated[float, PlainValidator(_moment)] = -NEVER
    until: Annotated[float, PlainValidator(_moment)] = NEVER
    by: Annotated[tuple[str, ...], PlainValidator(_keys)] = KEYS

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.since >= self.until:
            raise refuse("until", "must be later than since")
        return self

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns that tell rows apart. Clusters may share a name, so they have their id."""
        return (*self.by, *["cluster_id"] * ("cluster" in self.by))


class Totals:
    def __init__(self, query: UsageQuery, now: float) -> None:
        self.query = query
        self.now = now
        self._sums: dict[tuple[str, ...], dict[str, Any]] = defaultdict(
            lambda: dict.fromkeys(("clusters", *HOURS), 0) | dict.fromkeys((MEMORY_HOURS, PEAK))
        )

    def add(self, cluster: Mapping[str, Any]) -> None:
        """Add a cluster's report. Only totals are kept, so they are spread evenly over its life."""
        start = cluster["start_time"]
        stop = max(cluster["stop_time"] or self.now, start + 0.001)
        share = (min(stop, self.query.until) - max(start, self.query.since)) / (stop - start)
        if share <= 0:
            return
        rows = set()
        scheduler = {SCHEDULER: cluster[SCHEDULER]} if cluster[SCHEDULER] else {}
        for name, group in (scheduler | cluster["groups"]).items():
            about = {**cluster, "group": name}
            rows.add(row := tuple(about[_FROM_REPORT.get(key, key)] for key in self.query.keys))
            sums = self._sums[row]
            for column in (*HOURS, MEMORY_HOURS):
                kind, _, use = column.rpartition("_")
                if (hours := group["usage"][kind][use]) is not None:
                    sums[column] = (sums[column] or 0) + hours * share
            if peak := group["memory"]["peak"]:
                sums[PEAK] = max(sums[PEAK] or 0, peak)
        for row in rows:
            self._sums[row]["clusters"] += 1

    def rows(self) -> list[dict[str, Any]]:
        return [
            dict(zip(self.query.keys, row, strict=True))
            | {column: it and round(it, 6) for column, it in sums.items()}
            for row, sums in sorted(self._sums.items())
        ]
