"""Turns the marks in a graph into Dask's resources, task by task."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import dask
from dask.utils import key_split

from .compat import Alias, DataNode, Graph, GraphNode, NestedContainer, Task, TaskRef, task_like
from .marks import GROUP_RESOURCE, Mark, laid_over, marks_in, submit_in_blocks
from .prefect_tasks import users_part

Marks = dict[tuple[tuple[str, float], ...], Mark]

_PLAIN = (str, bytes, int, float, complex, bool, slice, range, type(None))


def route(graph: Graph, resources: Any) -> Graph:
    """Give each marked call a task of its own, with its resources. `resources` apply to all.

    Inside `with on(...)`, the other tasks get the block's.
    """
    of_block = submit_in_blocks()
    router = _Router(graph.nodes if Mark.in_use else {})
    if not (router.needs or of_block):
        return graph
    nodes = router.graph if router.needs else graph.nodes

    annotations = {kind: dict(by_key) for kind, by_key in graph.annotations.items()}
    for by_key in annotations.values():
        by_key |= {part: by_key[whole] for part, whole in router.parts.items() if whole in by_key}
    own = annotations.setdefault("resources", {})
    everywhere = resources or dask.get_annotations().get("resources") or {}
    for key in nodes if of_block else router.needs:
        given = own.get(key) or (everywhere(key) if callable(everywhere) else everywhere) or {}
        marked = router.needs.get(key)
        own[key] = {**given, **marked} if marked else laid_over(of_block, given)
    return Graph(nodes, annotations)


class _Router:
    """Takes apart each task that holds a mark. Dask's fusion joins a marked function to its
    neighbours, to other marks, and to a shuffle's output, which is pinned to a worker."""

    def __init__(self, graph: dict[Any, Any]) -> None:
        self.graph: dict[Any, Any] = {}
        self.needs: dict[Any, dict[str, float]] = {}
        self.parts: dict[Any, Any] = {}
        """The key that each new task was split from."""
        # The value is kept too, so that its id is not reused.
        self._searched: dict[int, tuple[object, Marks]] = {}
        for key, node in graph.items():
            self._add(key, node)

    def _add(self, key: Any, node: Any) -> None:
        if not (isinstance(node, Task) and self._marks(node)):
            self.graph[key] = node
        elif node.has_subgraph():
            self._unfuse(key, node)
        else:
            self.graph[key] = node = self._hoisted(key, node, [0])
            if marks := self._marks(node):
                self.needs[key] = merged_needs(key, marks)

    def _unfuse(self, key: Any, task: Any) -> None:
        inner, last, inputs, *arguments = task.args
        names: dict[Any, Any] = {name: self._part(key, name) for name in inner if name != last}
        for name, argument in zip(inputs, arguments, strict=True):
            if isinstance(argument, Task):
                names[name] = self._part(key, name)
                self._add_part(names[name], argument)
            elif isinstance(argument, TaskRef | Alias):
                names[name] = argument.key if isinstance(argument, TaskRef) else argument.target
            else:
                names[name] = (
                    argument if isinstance(argument, GraphNode) else DataNode(None, argument)
                )
        for name, node in inner.items():
            if name == last:
                self._add(key, _keyed(key, node.substitute(names)))
            else:
                self._add_part(names[name], node.substitute(names))

    def _hoisted(self, key: Any, task: Any, count: list[int]) -> Any:
        """`task`, with each call nested in its arguments as a task of its own."""

        def hoist(argument: Any) -> Any:
            if isinstance(argument, NestedContainer):
                return self._hoisted(key, argument, count)
            is_call = isinstance(argument, Task)
            if not (is_call and (argument.dependencies or self._marks(argument))):
                return argument
            count[0] += 1
            part = self._part(key, (key_split(key), count[0]))
            self._add_part(part, argument)
            return TaskRef(part)

        args = [hoist(argument) for argument in task.args]
        kwargs = {name: hoist(argument) for name, argument in task.kwargs.items()}
        before = (*task.args, *task.kwargs.values())
        if all(new is old for new, old in zip((*args, *kwargs.values()), before, strict=True)):
            return task
        return Task(task.key, task.func, *args, **kwargs)

    def _add_part(self, key: Any, node: Any) -> None:
        self._add(key, _keyed(key, node))
        if isinstance(task := self.graph[key], Task) and not isinstance(task, NestedContainer):
            self.graph[key] = task_like(task, key, settled, task)

    def _part(self, whole: Any, name: Any) -> Any:
        """The key for a part of `whole`: the same each time, and in its siblings' task group."""
        (outer, *place), (inner, *inner_place) = (
            it if isinstance(it, tuple) else (it,) for it in (whole, name)
        )
        digest = hashlib.blake2b(repr((outer, inner)).encode(), digest_size=16).hexdigest()
        key = (f"{key_split(name)}-{digest}", *place, *inner_place)
        self.parts[key] = self.parts.get(whole, whole)
        return key

    def _marks(self, value: Any) -> Marks:
        if type(value) in _PLAIN or isinstance(value, TaskRef | Alias):
            return {}
        if isinstance(value, Task):
            whole = (value.func, *value.args, *value.kwargs.values())
            members: Iterable[Any] = users_part(value.kwargs) or whole
        elif isinstance(value, DataNode):
            members = (value.value,)
        else:
            if id(value) not in self._searched:
                self._searched[id(value)] = value, self._search(value)
            return self._searched[id(value)][1]
        return {needs: mark for member in members for needs, mark in self._marks(member).items()}

    def _search(self, value: Any) -> Marks:
        if type(value) not in (list, tuple, dict):
            return marks_in(value)
        members = value.values() if isinstance(value, dict) else value
        return {needs: mark for member in members for needs, mark in self._marks(member).items()}


def settled(result: Any) -> Any:
    """Run an iterator out. A bag's fused steps return them, and would do their work elsewhere."""
    return list(result) if isinstance(result, Iterator) else result


def _keyed(key: Any, node: Any) -> Any:
    if isinstance(node, Task):
        return task_like(node, key, node.func, *node.args, **node.kwargs)
    if isinstance(node, DataNode):
        return DataNode(key, node.value)
    return Alias(key, node.target if isinstance(node, Alias) else node.key)


def merged_needs(key: Any, marks: Marks) -> dict[str, float]:
    """The needs of a task that holds all these marks."""
    needs: dict[str, float] = {}
    for name, amount in (need for mark in marks for need in mark):
        needs[name] = max(amount, needs.get(name, 0))
    if sum(name.startswith(GROUP_RESOURCE) for name in needs) > 1:
        raise ValueError(
            f"the task {key_split(key)} holds functions marked "
            f"{' and '.join(map(str, marks.values()))}; give each a task of its own"
        )
    return needs
