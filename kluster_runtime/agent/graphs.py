"""Dask's private graph interfaces, which date from 2025.5. No other module imports them."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import dask
from dask._expr import HLGExpr, LLGExpr
from dask._task_spec import (
    Alias,
    DataNode,
    GraphNode,
    NestedContainer,
    Task,
    TaskRef,
    convert_legacy_graph,
    cull,
)
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.utils import parse_bytes
from distributed import Client
from distributed.client import _MapExpr
from distributed.shuffle._core import P2PBarrierTask, ShuffleSpec

__all__ = [
    "Alias",
    "DataNode",
    "Graph",
    "GraphClient",
    "GraphNode",
    "NestedContainer",
    "P2PBarrierTask",
    "ShuffleSpec",
    "Task",
    "TaskRef",
    "graph_of",
]

_LARGE_GRAPH = "distributed.admin.large-graph-warning-threshold"
_USUAL_TASK_BYTES = 2000
_changing_config = threading.Lock()


class Graph(NamedTuple):
    nodes: dict[Any, Any]
    annotations: dict[str, dict[Any, Any]]
    """By kind, and then by key."""


class GraphClient(Client):
    """Lets a subclass change each graph on its way to the scheduler."""

    def _is_rewriting(self) -> bool:
        raise NotImplementedError

    def _rewritten(self, graph: Graph, resources: Any) -> Graph:
        raise NotImplementedError

    def _graph_to_futures(self, expr: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._is_rewriting():
            return super()._graph_to_futures(expr, keys, *args, **kwargs)
        keys = list(keys)
        before = graph_of(expr, keys)
        graph = self._rewritten(before, kwargs.get("resources"))
        if graph is before:
            return super()._graph_to_futures(expr, keys, *args, **kwargs)
        if len(kwargs.get("internal_priority") or ()) != len(graph.nodes):
            kwargs["internal_priority"] = None  # The caller's order lacks some tasks.
        with _allowing_for(len(graph.nodes)):
            return super()._graph_to_futures(_expression(graph, keys), keys, *args, **kwargs)


def graph_of(expr: Any, keys: list[Any]) -> Graph:
    if isinstance(expr, dict):  # From `recreate_task_locally`.
        return Graph(expr, {})
    nodes = cull(convert_legacy_graph(expr.__dask_graph__()), keys)
    if isinstance(expr, _MapExpr):
        nodes = _with_own_keywords(nodes, expr)
    return Graph(nodes, expr.__dask_annotations__())


def _with_own_keywords(nodes: dict[Any, Any], expr: Any) -> dict[Any, Any]:
    """`map` keys a large keyword argument by its bare name, so two calls would share one value."""
    token = expr.deterministic_token
    names = {it: f"{it}-{token}" for it in expr.kwargs if isinstance(nodes.get(it), DataNode)}
    if not names:
        return nodes
    return {
        names.get(key, key): node.substitute(names, key=names.get(key))
        for key, node in nodes.items()
    }


def _expression(graph: Graph, keys: list[Any]) -> Any:
    name = uuid.uuid4().hex
    if not graph.annotations:
        return LLGExpr(graph.nodes, _determ_token=name)
    lookups = {kind: by_key.get for kind, by_key in graph.annotations.items()}
    layers = {name: MaterializedLayer(graph.nodes, annotations=lookups)}
    return HLGExpr(dsk=HighLevelGraph(layers, {name: set()}), output_keys=keys)


@contextmanager
def _allowing_for(tasks: int) -> Iterator[None]:
    """Dask's warning of a large graph is about data in it, not about tasks that are spelled out."""
    if tasks < 1000:
        yield
        return
    with _changing_config:
        allowed = parse_bytes(dask.config.get(_LARGE_GRAPH)) + tasks * _USUAL_TASK_BYTES
        with dask.config.set({_LARGE_GRAPH: allowed}):
            yield
