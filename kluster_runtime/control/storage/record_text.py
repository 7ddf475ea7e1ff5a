"""A record as the store holds it: in a form that every release of the store's format can read.

A release refuses a `spec` with a key or a value that it does not know, and ignores a record's
unknown fields. So `spec` holds only what Kluster 0.1 knew, and the rest is in `spec_additions`,
of which each release takes what it knows. A key that an earlier release could not safely
ignore needs a new format instead.
"""

import json
import re
import time
from functools import reduce
from operator import getitem
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from ...errors import SpecError
from ...spec.cluster import SCHEDULER, ClusterSpec, Group, JobShape
from ...spec.model import Model
from ...spec.units import AUTO, format_time
from ...spec.values import MAX_WORKERS
from ..model.records import ACTIVE, ENDED, ClusterRecord

_ADDITIONS = "spec_additions"
_TOP = ""
# The keys of format 1. These never change.
_FIRST_CLUSTER_KEYS = frozenset({
    "name", "backend", "head", "environment", "scheduler", "groups", "idle_timeout", "lease",
    "seal", "client", "match_versions",
})  # fmt: skip
_FIRST_JOB_KEYS = frozenset({
    "cores", "memory", "gpus", "gpu_type", "gpu_vendor", "queue", "account", "qos", "walltime",
    "environment", "interface", "local_directory", "env", "setup", "directives", "skip_directives",
    "job_cpu", "job_mem", "node_selector", "tolerations", "volumes", "pull_secrets",
    "service_account", "pod", "profile", "threads", "processes", "resources", "minimum", "maximum",
    "idle_timeout", "cost", "nanny", "gpu_check", "dask_cuda", "death_timeout",
})  # fmt: skip
# Values that those keys have gained, and what stands in for each in `spec`.
_STAND_INS = [("idle_timeout", "auto", format_time(AUTO))]

_FIRST_ENVIRONMENT_KEYS = frozenset({"name", "python", "dask", "packages", "image"})
# With it, an earlier release's new jobs fail and say why. They must not run with other packages.
_LATER_ENVIRONMENT = {"python": "/this-environment-needs-a-later-release-of-Kluster"}

_LARGEST_SIZE = r"\d{19,}B", "1024PiB"
_SHORTEST_TIME = "0s", "1ms"
# What the first release wrote, and the nearest valid value. Anything else is damage, or newer.
_NEAREST: dict[object, tuple[str, object]] = {
    "job_cpu": (r"\d{6,}", MAX_WORKERS),
    "queue": (r".*[:/=].*", None),
    **dict.fromkeys(("memory", "job_mem"), _LARGEST_SIZE),
    **dict.fromkeys(
        ("walltime", "idle_timeout", "lease", "death_timeout", "published_timeout"), _SHORTEST_TIME
    ),
}

_Data = dict[str, Any]


def record_text(record: ClusterRecord) -> str:
    secrets = {"environments", "asked"} if record.status in ENDED else None
    data, additions = from_json(record.model_dump_json(exclude=secrets)), {}
    for name, part in _parts(data["spec"]).items():
        first = _FIRST_CLUSTER_KEYS if name == _TOP else _FIRST_JOB_KEYS
        additions[name] = {key: part.pop(key) for key in list(part) if key not in first}
        for key, value, stand_in in _STAND_INS:
            if part.get(key) == value:
                additions[name][key], part[key] = value, stand_in
        if isinstance(it := part.get("environment"), dict) and it.keys() - _FIRST_ENVIRONMENT_KEYS:
            additions[name]["environment"], part["environment"] = it, _LATER_ENVIRONMENT
        if re.search("[<>]", "".join(part.get("directives", ()))):  # Kluster 0.1 refuses these.
            additions[name]["directives"] = part.pop("directives")
    return to_json(data | {"timeline": record.timeline, _ADDITIONS: additions}).decode()


def read_record(text: str) -> ClusterRecord:
    """Read any release's record. Raises `ValidationError` for one that is damaged."""
    try:
        data = json.loads(text)
        ignored = _take_additions(data)
    except (ValueError, LookupError, TypeError, AttributeError):
        return ClusterRecord.model_validate_json(text)  # This says where the damage is.
    record = _within_bounds(data)
    if ignored and record.status in ACTIVE:
        what = ", ".join(ignored)
        record.add_notice(
            f"the gateway is back at an earlier release, and ignores {what}", time.time()
        )
    return record


def _parts(spec: _Data) -> dict[str, _Data]:
    return {_TOP: spec, SCHEDULER: spec["scheduler"], **spec["groups"]}


def _take_additions(data: _Data) -> list[str]:
    """Move the additions that this release knows into the spec, and name the others."""
    parts, ignored = _parts(data["spec"]), []
    for name, added in data.pop(_ADDITIONS, {}).items():
        kinds: dict[str, type[Model]] = {_TOP: ClusterSpec, SCHEDULER: JobShape}
        model = kinds.get(name, Group)
        if not _knows(model, added):
            unknown = [key for key, it in added.items() if not _knows(model, {key: it})]
            path = {_TOP: "", SCHEDULER: f"{SCHEDULER}."}.get(name, f"groups.{name}.")
            ignored += [path + key for key in unknown if added.pop(key) is not None]
        parts[name].update(added)
    return ignored


def _knows(model: type[Model], keys: _Data) -> bool:
    try:
        model.parse(keys)
    except SpecError:
        return False
    return keys.keys() <= model.model_fields.keys()


def _within_bounds(data: Any) -> ClusterRecord:
    """The first release wrote some values past its own bounds."""
    try:
        return ClusterRecord.model_validate_json(json.dumps(data))
    except ValidationError as error:
        faults = error.errors()
        if not all(fault["loc"] and fault["loc"][-1] in _NEAREST for fault in faults):
            raise
        for fault in faults:
            *path, key = fault["loc"]
            written, nearest = _NEAREST[key]
            if not re.fullmatch(written, str(fault["input"])):
                raise
            reduce(getitem, path, data)[key] = nearest
    return ClusterRecord.model_validate_json(json.dumps(data))
