"""How workers fit on an allocation's nodes: the groups that fill them, and each job's place."""

import glob
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ...errors import SpecError
from ...spec.cluster import DEFAULT_GROUP, ClusterSpec, Group, JobShape
from ...spec.gpus import VENDORS
from ...spec.units import format_memory
from ..base import Node

_SIZE_KEYS = {
    "cores", "memory", "gpus", "processes", "nodes", "job_cpu", "job_mem", "minimum", "maximum",
}  # fmt: skip


class _Room(NamedTuple):
    """In the order of scarcity, by which nodes are compared."""

    gpus: int
    cores: int
    memory: int

    @classmethod
    def of(cls, node: Node) -> "_Room":
        return cls(node.gpus, node.cores, node.memory)

    def less(self, shape: JobShape) -> "_Room":
        return _Room(*(have - need for have, need in zip(self, _needs(shape), strict=True)))

    def holds(self, shape: JobShape) -> int:
        return min(have // need for have, need in zip(self, _needs(shape), strict=True) if need)


def _needs(shape: JobShape) -> _Room:
    return _Room(shape.job_gpus, shape.job_cpu, shape.job_mem)


def _of_its_type(shape: JobShape, nodes: Sequence[Node]) -> list[Node]:
    return [it for it in nodes if not shape.gpu_type or it.gpu_type in ("", shape.gpu_type)]


def choose(
    shape: JobShape,
    count: int,
    nodes: Sequence[Node],
    placed: Iterable[tuple[JobShape, Sequence[Node]]],
) -> list[list[Node]]:
    """The nodes for each of `count` more jobs, or nothing if they do not all fit.

    A job takes the fullest node that holds it, which leaves the others to larger jobs. Jobs of
    several nodes take the emptiest, or the last ones would find all the room on one node.
    Nodes without GPUs go first.
    """
    free = {node: _Room.of(node) for node in nodes}
    for other, its_nodes in placed:
        free |= {node: free[node].less(other) for node in its_nodes}
    chosen = []
    for _ in range(count):
        able = [node for node in _of_its_type(shape, nodes) if free[node].holds(shape)]
        able.sort(key=free.__getitem__, reverse=shape.job_nodes > 1)
        best = sorted(able, key=lambda node: bool(node.gpus))[: shape.job_nodes]
        if len(best) < shape.job_nodes:
            return []
        free |= {node: free[node].less(shape) for node in best}
        chosen.append(best)
    return chosen


def capacity(group: Group, nodes: Sequence[Node]) -> int:
    """How many of the group's workers the nodes hold. Raises if not even its minimum."""
    places = [_Room.of(node).holds(group) for node in _of_its_type(group, nodes)]
    jobs = sum(places) // group.nodes
    while sum(min(it, jobs) for it in places) < jobs * group.nodes:  # Each is on a node only once.
        jobs -= 1
    if not jobs or jobs * group.per_job < group.minimum:
        key = "minimum" if jobs else _lacking(group, nodes)
        raise SpecError(
            f"{key}: the allocation has room for {jobs * group.per_job or 'none'} of these "
            f"workers: it has {described(nodes)}; ask for less, or make a larger one"
        )
    return jobs * group.per_job


def _lacking(group: Group, nodes: Sequence[Node]) -> str:
    for key, need in _needs(group)._asdict().items():
        if all(getattr(node, key) < need for node in nodes):
            return key
    return "gpu_type" if group.gpu_type and group.nodes == 1 else "nodes"


def described(nodes: Sequence[Node]) -> str:
    def words(room: _Room, gpu_type: str, count: int) -> str:
        gpus = f", {room.gpus} {gpu_type or 'GPU'}" * bool(room.gpus)
        size = f"{room.cores} core{'s' * (room.cores > 1)}, {format_memory(room.memory)}{gpus}"
        return f"{count} node{'s' * (count > 1)} of {size}"

    kinds = Counter((_Room.of(node), node.gpu_type) for node in nodes)
    return " and ".join(words(*kind, count) for kind, count in kinds.items())


def sized_groups(spec: ClusterSpec, nodes: Sequence[Node]) -> dict[str, Group]:
    """The spec's groups with defaults that suit the nodes. With none given, those that fill them.

    Keys such as `env` that are given without a size hold for all of those.
    """
    groups = spec.groups or {DEFAULT_GROUP: Group()}
    here = [name for name, it in groups.items() if it.backend in (None, spec.backend)]
    if not (nodes and here):
        return groups
    if list(groups) == [DEFAULT_GROUP] and not groups[DEFAULT_GROUP].model_fields_set & _SIZE_KEYS:
        given, kinds = groups[DEFAULT_GROUP].set_keys(), Counter(map(_Room.of, nodes))
        names = [DEFAULT_GROUP, *(f"{DEFAULT_GROUP}-{n + 1}" for n in range(1, len(kinds)))]
        filling = (Group().changed(**_filling(*kind) | given) for kind in kinds.most_common())
        return dict(zip(names, filling, strict=True))
    for_a_core = min(node.memory // node.cores for node in nodes)
    return groups | {
        name: group.changed(memory=min(group.memory, group.cores * for_a_core))
        for name, group in groups.items()
        if name in here and not group.model_fields_set & {"memory", "job_mem"}
    }


def _filling(room: _Room, count: int) -> dict[str, Any]:
    """A group with one job on each of `count` nodes. Without GPUs, as a `LocalCluster` divides."""
    even = (n for n in range(math.isqrt(room.cores - 1) + 1, room.cores + 1) if not room.cores % n)
    processes = room.gpus or (room.cores if room.cores <= 4 else next(even))
    keys: dict[str, Any] = {
        "processes": processes,
        "cores": max(1, room.cores // processes),
        "memory": room.memory // processes,
        **dict.fromkeys(("minimum", "maximum"), count * processes),
    }
    if room.gpus > room.cores:
        keys["job_cpu"] = room.cores
    if room.gpus:
        here = (name for name, it in VENDORS.items() if glob.glob(it.device_files))  # noqa: PTH207
        keys |= {"gpus": 1, "gpu_vendor": next(here, Group().gpu_vendor)}
    return keys
