"""`on()`, and finding its marks in whatever a task holds."""

import functools
import inspect
import math
import numbers
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from types import FunctionType
from typing import Any, ClassVar, TypeVar, cast

from . import prefect_tasks
from .bytecode import names_in

Function = TypeVar("Function", bound=Callable[..., Any])

GROUP_RESOURCE = "group:"
# A function that uses one of these hands its marked functions on, and does not call them.
_SUBMITTERS = {"worker_client", "get_client"}


class Mark:
    """The Dask resources that a function needs."""

    in_use: ClassVar[bool] = False
    """Until this process has seen a mark, no graph is searched for one."""

    def __init__(self, needs: tuple[tuple[str, float], ...]) -> None:
        self.needs = needs
        if not Mark.in_use:
            _hook_clients()
            Mark.in_use = True

    def __reduce__(self) -> tuple[Any, ...]:
        return Mark, (self.needs,)

    def __str__(self) -> str:
        return _spelled(dict(self.needs))

    def check(self, name: str) -> None:
        """Raise on the wrong worker. Outside one, as when Dask infers a type, any call passes."""
        from distributed import get_worker

        try:
            worker = get_worker()
        except ValueError:
            return
        offers = worker.state.total_resources
        if any(offers.get(resource, 0) < amount for resource, amount in self.needs):
            raise RuntimeError(
                f"{name} is marked {self}, and ran on the wrong worker, {worker.name}. Mark "
                "the function that calls this one, and submit it to a cluster of Kluster's."
            )


def _hook_clients() -> None:
    """A script may use `on()` and no `Cluster`. Not at the top, since the CLI needs no Dask."""
    import_module(".client", __package__)


@dataclass(eq=False)
class _Block:
    needs: dict[str, float]
    has_submitted: bool = False
    is_open: bool = True
    """An async task that is started inside a block still sees it after its end."""


_BLOCKS: ContextVar[tuple[_Block, ...]] = ContextVar("kluster_blocks", default=())


class On:
    """What `on()` returns: a decorator, which can also open a `with` block."""

    def __init__(self, needs: dict[str, float]) -> None:
        self.needs = needs

    def __call__(self, function: Function) -> Function:
        return _marked(function, self.needs)

    def __enter__(self) -> None:
        _hook_clients()
        _BLOCKS.set((*_BLOCKS.get(), _Block(self.needs)))

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        *outer, block = _BLOCKS.get()
        _BLOCKS.set(tuple(outer))
        block.is_open = False
        if not (error or block.has_submitted):
            warnings.warn(
                f"no task was submitted inside `with {_spelled(self.needs)}`, so it had no effect. "
                "Lazy work is placed when it is computed: call persist() or compute() inside the "
                "block, with a client of a cluster of Kluster's",
                stacklevel=2,
            )


def is_in_a_block() -> bool:
    return any(it.is_open for it in _BLOCKS.get())


def submit_in_blocks() -> dict[str, float]:
    """Note a submission in the open blocks of this thread or async task, and give their needs."""
    needs: dict[str, float] = {}
    for block in _BLOCKS.get():
        if block.is_open:
            block.has_submitted, needs = True, laid_over(needs, block.needs)
    return needs


def laid_over(earlier: Mapping[str, float], later: Mapping[str, float]) -> dict[str, float]:
    """Resources add up, and a second group replaces the first."""
    moves = any(name.startswith(GROUP_RESOURCE) for name in later)
    kept = {k: v for k, v in earlier.items() if not (moves and k.startswith(GROUP_RESOURCE))}
    return {**kept, **later}


def _spelled(needs: Mapping[str, float]) -> str:
    groups = [name for name in needs if name.startswith(GROUP_RESOURCE)]
    rest = {name: amount for name, amount in needs.items() if name not in groups}
    parts = [repr(name.removeprefix(GROUP_RESOURCE)) for name in groups]
    return f"on({', '.join(parts + [f'resources={rest}'] * bool(rest))})"


def on(group: str | None = None, *, resources: Mapping[str, float] | None = None) -> On:
    """Mark a function to run in the named group, or in any whose workers have `resources`.

    `with on(...):` does the same for each task that is submitted inside the block, and has no mark
    of its own. In a group with GPUs, each task takes one GPU, unless `resources` says otherwise.
    """
    if not (isinstance(group, str) or (group is None and resources)):
        raise TypeError('on() takes the name of a group, as in @on("gpu"), or resources={...}')
    needs = {GROUP_RESOURCE + group: 1.0} if group is not None else {}
    for name, amount in (resources or {}).items():
        if not (isinstance(amount, numbers.Real) and 0 < float(amount) < math.inf):
            raise ValueError(f"resources: {name} must be a number above zero; memory is in bytes")
        needs[str(name)] = float(amount)
    return On(needs)


def _marked(function: Function, needs: dict[str, float]) -> Function:
    if prefect_tasks.is_task(function):  # It must stay a task, to be submitted.
        return cast(Function, prefect_tasks.with_function(function, On(needs)))
    earlier = _mark_of(function)
    # Another decorator copies the mark to its own wrapper, which must not be dropped.
    if earlier and not _mark_of(cast(Any, function).__wrapped__):
        function, needs = cast(Any, function).__wrapped__, laid_over(dict(earlier.needs), needs)
    mark = Mark(tuple(sorted(needs.items())))
    name = getattr(function, "__name__", type(function).__name__)

    def call(*args: Any, **kwargs: Any) -> Any:
        mark.check(name)
        return function(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    marked = call_async if inspect.iscoroutinefunction(function) else call
    functools.update_wrapper(marked, function, updated=())
    marked.__name__ = name
    vars(marked)["_kluster_mark"] = mark
    return cast(Function, marked)


def _mark_of(value: object) -> Mark | None:
    mark = vars(value).get("_kluster_mark") if isinstance(value, FunctionType) else None
    return cast("Mark | None", mark)


def marks_in(value: object) -> dict[tuple[tuple[str, float], ...], Mark]:
    """The marks that would travel with `value`: in a partial, a closure, an object's attribute."""
    import cloudpickle

    from .parcels import Nowhere

    found = {}

    class Finder(cloudpickle.Pickler):
        def persistent_id(self, obj: object) -> object:
            # Of a class's methods, only the one that is called says where a task belongs.
            is_class = isinstance(obj, type)
            if mark := _mark_of(inspect.getattr_static(obj, "__call__", None) if is_class else obj):
                found[mark.needs] = mark
            if mark or is_class:
                return 0
            submits = isinstance(obj, FunctionType) and _SUBMITTERS & names_in(obj)
            return 0 if submits or prefect_tasks.submits_others(obj) else None

    with suppress(Exception):  # Dask says why, when it comes to send what cannot be pickled.
        Finder(Nowhere(), protocol=5, buffer_callback=lambda buffer: None).dump(value)
    return found
