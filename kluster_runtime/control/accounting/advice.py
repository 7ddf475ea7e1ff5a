"""The keys that would suit a group better, where its numbers show that."""

import math
from collections.abc import Iterator
from typing import Any

from ...errors import LimitError
from ...spec.units import format_memory, format_time
from ..model.cluster import Cluster
from ..model.timeline import Series
from ..reconcile.backends import Backends
from . import limits

_Keys = dict[str, Any]

_MIB = 2**20
# Dask starts to spill at the first share of a worker's memory, and pauses it at the second.
_SPILLS, _PAUSES = 0.6, 0.8
_LEAST_MEMORY, _MOST_MEMORY = 512 * _MIB, 2**50
# With fewer seconds in tasks, a peak is that of an idle worker.
_ENOUGH_FOR_A_PEAK = 2
# With fewer seconds, a share is mostly the start and the end.
_ENOUGH_FOR_A_SHARE = 300
_HARDLY = 0.25


def advise(cluster: Cluster, name: str, backends: Backends) -> tuple[_Keys, list[str]]:
    """Group keys, and why. Where no key would take effect, the reason says what is in the way."""
    advice: _Keys = {}
    why = []
    if not cluster.record.groups[name].removed:
        for keys, reason in (*_memory(cluster, name), *_idleness(cluster, name)):
            keys = _with_job_keys(cluster, name, keys, backends)
            obstacle = _obstacle(cluster, name, keys, backends)
            advice |= {} if obstacle else keys
            why.append(f"{reason}, but {obstacle}" if obstacle else reason)
    return {key: _size(it) if "mem" in key else it for key, it in advice.items()}, why


def _memory(cluster: Cluster, name: str) -> Iterator[tuple[_Keys, str]]:
    record, use = cluster.record, cluster.use(name)
    memory = record.spec.groups[name].memory
    peak = f"a worker used up to {format_memory(use.peak)} of {format_memory(memory)}"
    # The peak of a worker that ran out is only its size, and spilling may be of an earlier size.
    is_real = use.peak > use.too_small
    spills = use.spilled and (
        use.peak >= _SPILLS * memory or "memory" not in record.groups[name].resized
    )
    has_run_out = use.too_small >= 0.99 * memory  # A container's limit is rounded down.
    if has_run_out and use.moved > use.refused:
        yield {}, "the tasks that ran out of memory moved to a larger group"
    elif has_run_out:
        ran_out = f"workers ran out of memory with {format_memory(use.too_small)}"
        yield {"memory": _rounded(2 * memory)}, ran_out
    elif is_real and (spills or use.peak >= _PAUSES * memory):
        needed = min((use.peak + use.spilled) / _SPILLS, 4 * memory)
        what = f"spilled {format_memory(use.spilled)}" if spills else "Dask pauses it at 80%"
        if needed > memory:
            yield {"memory": _rounded(needed)}, f"{peak}, and {what}"
    elif use.peak and not (use.spilled or use.deaths or use.out_of_memory):
        # Tasks that ran out elsewhere must still find more here.
        too_small = max(cluster.use(other).too_small for other in record.spec.groups)
        enough = _rounded(max(2 * use.peak, 2 * too_small, _LEAST_MEMORY))
        more_to_come = cluster.linked and cluster.report.stages
        if use.threads >= _ENOUGH_FOR_A_PEAK and not more_to_come and enough <= memory / 2:
            yield {"memory": enough}, f"{peak}, so less would do"


def _idleness(cluster: Cluster, name: str) -> Iterator[tuple[_Keys, str]]:
    record, use = cluster.record, cluster.use(name)
    shape, series = record.spec.groups[name], record.timeline.groups.get(name, Series())
    ran, busy = series.running_seconds, series.busy_seconds
    if shape.minimum and ran >= _ENOUGH_FOR_A_SHARE and busy < _HARDLY * ran:
        share = f"{busy / ran:.0%} of their {format_time(round(ran))}"
        yield {"minimum": 0}, f"workers had tasks for {share}, and minimum kept them"
    if use.threads < _ENOUGH_FOR_A_SHARE or use.deaths:
        return
    resized, (in_tasks, with_tasks) = set(record.groups[name].resized), series.finished
    if shape.gpus:
        has_other = any(it.maximum and not it.gpus for it in record.live_groups.values())
        is_open = has_other and not shape.reserved and "gpus" not in resized
        if is_open and use.gpus < _HARDLY * use.threads:
            yield {"reserved": True}, "most of the time in tasks was in those that need no GPU"
    elif shape.threads == shape.cores and with_tasks and not resized & {"cores", "threads"}:
        at_once = in_tasks / with_tasks
        if (cores := math.ceil(2 * at_once)) < shape.cores and at_once <= _HARDLY * shape.cores:
            mean = f"a busy worker ran {at_once:.1f} tasks at once on {shape.cores} cores"
            yield {"cores": cores}, f"{mean}, so fewer would do unless tasks start threads"


def _with_job_keys(cluster: Cluster, name: str, keys: _Keys, backends: Backends) -> _Keys:
    """Add the keys that were given, and so would not follow a new size by themselves."""
    shape, record = cluster.record.spec.groups[name], cluster.record
    given = record.given_keys(name)
    if (backend := record.spec.backend_of(name)) in backends.named:
        given |= backends.site.for_backend(backend).defaults.group.model_fields_set
    keys = dict(keys)
    for key, of_job in (("memory", "job_mem"), ("cores", "job_cpu")):
        spare = getattr(shape, of_job) - getattr(shape, key) * shape.processes
        if key in keys and (spare or of_job in given):
            keys[of_job] = keys[key] * shape.processes + max(0, spare)
    if "cores" in keys and "threads" in given:
        keys["threads"] = keys["cores"]
    return keys


def _obstacle(cluster: Cluster, name: str, keys: _Keys, backends: Backends) -> str:
    spec = cluster.record.spec
    shape, rules = spec.groups[name], backends.kinds.get(spec.backend_of(name))
    if not keys.keys() & {"memory", "cores"}:
        return ""
    if shape.profile:
        return f"the profile {shape.profile} fixes the size"
    has_job_cpu = rules and "cores" in keys and "job_cpu" in rules.directed_keys(shape)
    if has_job_cpu or (rules and rules.directed_memory(shape)):
        return "a directive sets the job's size"
    if keys.get("memory", 0) <= shape.memory:
        return ""
    larger = shape.changed(job_mem=keys.get("job_mem", keys["memory"] * shape.processes))
    try:
        limits.admit_groups(spec.changed(groups={name: larger}), backends.site.limits.per_user)
    except LimitError:
        return "the site's limit on your memory allows no larger job"
    return "no machine has more" if larger.job_mem > _MOST_MEMORY else ""


def _rounded(size: float) -> int:
    """Round up, by a quarter at most, to a size that people would write."""
    unit = max(64 * _MIB, 2 ** int(size).bit_length() // 8)
    return int(math.ceil(size / unit) * unit)


def _size(size: int) -> str:
    mib = math.ceil(size / _MIB)
    return f"{mib}MiB" if mib % 1024 else f"{mib // 1024}GiB"
