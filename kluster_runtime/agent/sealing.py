"""Turns each task into bytes that only a worker opens. The scheduler sees keys and edges."""

import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .compat import Alias, DataNode, Graph, OpaqueTask, P2PBarrierTask, ShuffleSpec
from .parcels import Parcel, pack

# So many workers that a partition's place among them fixes its place among any real ones.
_IMAGINED_WORKERS = range(2**60)
_BUILT_IN = frozenset({str, int, float, bool, bytes, type(None)})


def seal(graph: Graph) -> Graph:
    keys = {key: plain(key) for key in graph.nodes}
    contents = {
        key: node.spec if isinstance(node, P2PBarrierTask) else node
        for key, node in graph.nodes.items()
        if not isinstance(node, Alias)
    }
    parcels = _packed(contents)
    nodes: dict[Any, Any] = {}
    for key, node in zip(keys.values(), graph.nodes.values(), strict=True):
        if isinstance(node, Alias):
            nodes[key] = Alias(key, plain(node.target))
        elif isinstance(node, DataNode):
            nodes[key] = SealedData(key, parcels[key])
        elif isinstance(node, P2PBarrierTask):
            spec = _sealed_shuffle(node.spec, parcels[key])
            nodes[key] = P2PBarrierTask(key, node.func, *node.args, spec=spec)
        else:
            edges = frozenset([keys.get(it) or plain(it) for it in node.dependencies])
            nodes[key] = SealedTask(key, edges, parcels[key], node.data_producer, node.is_coro)
    return Graph(nodes, plain(graph.annotations))


def plain(value: Any) -> Any:
    """A key or an annotation, with Python's numbers and text in place of any of NumPy's."""
    kind = type(value)
    if kind in _BUILT_IN:
        return value
    if kind in (tuple, list, set):
        return value if _BUILT_IN.issuperset(map(type, value)) else kind(map(plain, value))
    if kind is dict:
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return str.__str__(value) if isinstance(value, str) else value


def _packed(contents: dict[Any, Any]) -> dict[Any, Parcel]:
    parcels, packing = {}, pack(list(contents.values()))
    for key in contents:
        try:
            parcels[key] = next(packing)
        except Exception as error:
            raise TypeError(
                f"Could not serialize the task {key!r}: {error}. Make that object inside the task"
            ) from error
    return parcels


def _opened(parcel: Parcel) -> Any:
    try:
        return parcel.open()
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error} on the worker that was given this task. Add it to that group's "
            "environment, or mark the function with on() for a group that has it. If it is newer "
            "than the cluster, call cluster.reload()",
            name=error.name,
        ) from error


class SealedTask(OpaqueTask):
    __slots__ = ("data_producer", "is_coro", "parcel")

    def __init__(
        self, key: Any, edges: frozenset[Any], parcel: Parcel, data_producer: bool, is_coro: bool
    ) -> None:
        super().__init__(key, edges)
        self.parcel, self.data_producer, self.is_coro = parcel, data_producer, is_coro

    def __reduce__(self) -> tuple[Any, ...]:
        known = self.key, self.dependencies, self.parcel, self.data_producer, self.is_coro
        return SealedTask, known

    def __call__(self, values: Any = ()) -> Any:
        return self.opened()(values)

    def opened(self) -> Any:
        return _opened(self.parcel)

    def __repr__(self) -> str:
        return f"<sealed task {self.key!r}>"


class SealedData(DataNode):
    """Sealed data stays a `DataNode`, since Dask orders a graph's data apart from its tasks."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return SealedData, (self.key, self.value)

    def __call__(self, values: Any = ()) -> Any:
        return _opened(self.value)()


@dataclass(frozen=True)
class SealedShuffle(ShuffleSpec):
    """A shuffle whose outputs the scheduler can spread without knowing its columns."""

    places: dict[Any, int]
    parcel: Parcel

    @property
    def output_partitions(self) -> Iterator[Any]:
        yield from self.places

    def pick_worker(self, partition: Any, workers: Sequence[str]) -> str:
        return workers[len(workers) * (self.places[partition] + 1) // len(_IMAGINED_WORKERS)]

    def create_run_on_worker(self, *args: Any, **kwargs: Any) -> Any:
        return _opened(self.parcel).create_run_on_worker(*args, **kwargs)


def _sealed_shuffle(spec: Any, parcel: Parcel) -> SealedShuffle:
    partitions = plain([*spec.output_partitions])
    places = {it: spec.pick_worker(it, _IMAGINED_WORKERS) for it in partitions}
    return SealedShuffle(spec.id, spec.disk, places, parcel)
