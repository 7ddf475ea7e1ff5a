"""Dask's private interfaces, and the features that need them. No other module names one.

Each is probed on import. A feature whose interface is missing or has changed is off, `notice` says
so, and the cluster computes without it. This module imports `distributed`, so the gateway and the
command line must not import it.
"""

import inspect
import os
import pkgutil
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import dask
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.utils import parse_bytes
from distributed import Client, Nanny, Scheduler, Worker
from distributed.comm import Comm

from . import tls
from .patches import override
from .startup import versions, workdir

tls.forget_errors_of_closed_streams()  # Here, since every client, scheduler and worker comes by.

Method = TypeVar("Method", bound=Callable[..., Any])

_LONGEST_NOTICE = 500
_IS_OLD = versions.release(versions.here()["dask"]) < (2025, 5)


class _Missing:
    """Stands in for what this Dask lacks, so that modules which name it can still be imported."""


def _find(path: str, default: Any = _Missing) -> Any:
    """The object at `module:name.name`."""
    try:
        return pkgutil.resolve_name(path)
    except Exception:
        return default


@cache
def has(interface: str) -> bool:
    """Whether Dask has `module:name`, or `module:name(a, b)` with those parameters in that order.

    Other parameters must be optional, unless the list ends in `...`: we then only pass them on.
    """
    path, _, listed = interface.removesuffix(")").partition("(")
    if (found := _find(path)) is _Missing:
        owner, _, attribute = path.rpartition(".")
        return "(" not in interface and ":" in owner and _init_sets(_find(owner), attribute)
    if "(" not in interface:
        return True
    try:
        parameters = inspect.signature(found).parameters.values()
    except (TypeError, ValueError):
        return False
    wanted = listed.replace(",", " ").split()
    named = [it for it in parameters if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
    required = set() if "..." in wanted else {it.name for it in named if it.default is it.empty}
    relevant = [it.name for it in named if it.name in {*wanted, *required} - {"self"}]
    return relevant == [it for it in wanted if it != "..."]


def _init_sets(owner: Any, attribute: str) -> bool:
    """An instance's attribute cannot be found on its class, but is named in a constructor."""
    constructors = (inspect.unwrap(it.__init__) for it in getattr(owner, "__mro__", ()))
    codes = [it.__code__ for it in constructors if hasattr(it, "__code__")]
    return any(attribute in (*it.co_names, *it.co_varnames) for it in codes)


class Feature:
    """Something that Kluster can do without. Unless `quiet`, each start says if `name` is off."""

    def __init__(
        self, name: str, *interfaces: str, on_old_dask: bool = False, quiet: bool = False
    ) -> None:
        self.name, self.interfaces = name, interfaces
        # Releases before 2025.5 have many of the names, with other meanings.
        too_old = _IS_OLD and not on_old_dask
        self.missing = [] if too_old else [it for it in interfaces if not has(it)]
        self.is_on = not (too_old or self.missing)
        if not quiet:
            FEATURES.append(self)

    def overrides(self, base: type) -> Callable[[Method], Method]:
        """Decorate a method, so that `base` keeps its own while this feature is off."""
        return lambda method: method if self.is_on else getattr(base, method.__name__, method)


FEATURES: list[Feature] = []

_TASKS, _SHUFFLE = "dask._task_spec:", "distributed.shuffle._core:"
_CLIENT, _SCHEDULER = "distributed:Client.", "distributed:Scheduler."
_SHUFFLE_PLUGIN = "distributed.shuffle._scheduler_plugin:ShuffleSchedulerPlugin."
_SEND = _CLIENT + "_send_to_scheduler(msg)"
_GRAPHS = (
    _CLIENT + "_graph_to_futures(expr, keys, internal_priority, resources, ...)",
    "distributed.client:_MapExpr.deterministic_token",
    "dask._expr:LLGExpr.__new__(_determ_token, ...)",
    "dask._expr:HLGExpr.__dask_annotations__()",
    _TASKS + "convert_legacy_graph(dsk)",
    _TASKS + "cull(dsk, keys)",
    _TASKS + "Task(key, func, _data_producer)",
    _TASKS + "GraphNode.substitute(subs, key)",
    _TASKS + "DataNode(key, value)",
    _TASKS + "Alias(key, target)",
    _TASKS + "TaskRef(key)",
)
_FAILING = (
    _SCHEDULER + "_transition(key, finish, stimulus_id)",
    *(
        f"{_SCHEDULER}_transition_{state}_erred(cause, exception, exception_text, ...)"
        for state in ("no_worker", "queued", "processing")
    ),
    _SCHEDULER + "send_all(client_msgs, worker_msgs)",
    _SCHEDULER + "valid_workers(ts)",
)

ROUTING = Feature(
    "on()",
    *_GRAPHS,
    _CLIENT + "_scheduler_identity",
    _TASKS + "Task.has_subgraph()",
    _TASKS + "NestedContainer",
)
SEALING = Feature(
    "sealing",
    *_GRAPHS,
    _SEND,
    _SCHEDULER + "update_graph(client, expr_ser, keys, annotations, ...)",
    _TASKS + "GraphNode._dependencies",
    _SHUFFLE + "P2PBarrierTask(key, func, spec)",
    _SHUFFLE + "ShuffleSpec(id, disk)",
    _SHUFFLE + "ShuffleSpec.pick_worker(partition, workers)",
    _SHUFFLE + "ShuffleSpec.output_partitions",
    _SHUFFLE + "ShuffleSpec.create_run_on_worker(...)",
    "distributed:Worker.execute(key, ...)",
    "distributed.core:error_message(e)",
)
NESTED = Feature("sealing inside tasks", *_GRAPHS, "distributed:Worker._get_client(...)")
PLACEMENT = Feature(
    "queuing of tasks with resources",
    _SCHEDULER + "valid_workers(ts)",
    _SCHEDULER + "is_rootish(ts)",
    _SCHEDULER + "bulk_schedule_unrunnable_after_adding_worker(ws)",
    _SCHEDULER + "handle_long_running(...)",
    _SCHEDULER + "_check_no_workers()",
    "distributed.scheduler:TaskPrefix.duration_average",
    "distributed.collections:HeapSet(key)",
)
BACK_PRESSURE = Feature(
    "back-pressure",
    *PLACEMENT.interfaces,
    _SCHEDULER + "stimulus_queue_slots_maybe_opened(stimulus_id)",
)
STAGES = Feature(
    "asking ahead",
    "distributed.collections:HeapSet(key)",
    "distributed.scheduler:TaskPrefix.duration_average",
    "distributed.scheduler:TaskPrefix.states",
)
DEATHS = Feature(
    "retries after preemption or walltime",
    *_FAILING,
    *PLACEMENT.interfaces,
    _SCHEDULER + "remove_worker(address, stimulus_id, expected)",
)
MEMORY = Feature(
    "moving of tasks that run out of memory",
    *DEATHS.interfaces,
    _SCHEDULER + "handle_task_erred(key, stimulus_id)",
    _SCHEDULER + "stimulus_queue_slots_maybe_opened(stimulus_id)",
    "distributed.scheduler:TaskState.get_nbytes_deps()",
    "distributed.scheduler:TaskGroup.states",
    "distributed.worker_state_machine:WorkerState.long_running",
    "distributed:Worker.execute(key, ...)",
    "distributed:Nanny._on_worker_exit(exitcode)",
)
RESERVING = Feature(
    "keeping tasks off reserved workers",
    *PLACEMENT.interfaces,
    _SCHEDULER + "check_idle_saturated(ws, ...)",
    _SCHEDULER + "idle_task_count",
    _SCHEDULER + "stimulus_queue_slots_maybe_opened(stimulus_id)",
    _SCHEDULER + "get_ncores_running(workers)",
    _SCHEDULER + "decide_worker_rootish_queuing_disabled(ts)",
    _SCHEDULER + "decide_worker_non_rootish(ts)",
)
SHUFFLES = Feature(
    "placing of shuffles",
    _SCHEDULER + "valid_workers(ts)",
    _SHUFFLE_PLUGIN + "_calculate_worker_for(spec)",
    _SHUFFLE_PLUGIN + "_restart_shuffle(id, scheduler, stimulus_id)",
    _SHUFFLE_PLUGIN + "active_shuffles",
    _SHUFFLE + "SchedulerShuffleState.participating_workers",
    _SHUFFLE + "SchedulerShuffleState.run_spec",
    _SHUFFLE + "ShuffleRunSpec.worker_for",
    _SHUFFLE + "barrier_key(shuffle_id)",
    _SHUFFLE + "id_from_key(key)",
)
HAND_OVER = Feature("hand_over", _CLIENT + "register_plugin(plugin, name)")
REFUSALS = Feature("NoWorkerGroup", *_FAILING, _SCHEDULER + "coerce_hostname(host)")
IMPORTS = Feature(
    "imports from the client's folder",
    _CLIENT + "_start(...)",
    _SCHEDULER + "register_worker_plugin(comm, plugin, name, idempotent)",
)
DRAINING = Feature(
    "draining of busy workers",
    _SCHEDULER + "handle_worker_status_change(status, worker, stimulus_id)",
    _SCHEDULER + "gather_on_worker(worker_address, who_has)",
    on_old_dask=True,
)
VERSION_CHECK = Feature(
    "the check of clients' versions",
    _SCHEDULER + "add_client(comm, client, versions)",
    on_old_dask=True,
)
CRASH_LIMIT = Feature(
    "the limit on crashes", "distributed:Nanny._on_worker_exit(exitcode)", on_old_dask=True
)
PREFORK = Feature(
    "forking of workers",
    "distributed:Nanny.instantiate()",
    "distributed:Nanny.pre_spawn_env",
    on_old_dask=True,
)
DASHBOARD = Feature(
    "the dashboard", "distributed.http:get_handlers(server, modules)", on_old_dask=True
)
FOLLOWING = Feature(
    "following the client's folder",
    _SEND,
    _CLIENT + "_ensure_connected(...)",
    _CLIENT + "_run(...)",
    _CLIENT + "_stream_handlers",
    on_old_dask=True,
)
ENDINGS = Feature(
    "errors that say why a cluster ended",
    _SEND,
    _CLIENT + "_reconnect()",
    _CLIENT + "_update_scheduler_info(...)",
    _CLIENT + "_periodic_callbacks",
    "distributed.core:PooledRPCCall",
    on_old_dask=True,
)
RESUMING = Feature(
    "resuming after a cut",
    *ENDINGS.interfaces,
    _SCHEDULER + "handle_comm(comm)",
    "distributed.comm.utils:to_frames(msg, allow_offload)",
    "distributed.comm.utils:from_frames(frames, deserialize, deserializers, allow_offload)",
    "distributed.utils:ensure_memoryview(obj)",
    "distributed.semaphore:SemaphoreExtension.acquire(name, timeout, lease_id)",
    "distributed.semaphore:SemaphoreExtension.refresh_leases(name, lease_ids)",
    "distributed.semaphore:SemaphoreExtension.leases",
    "distributed.comm:Comm.handshake_info()",
    "distributed.comm:Comm.handshake_configuration(local, remote)",
    *(f"distributed.comm.tcp:TLS.{it}" for it in ("stream", "_local_addr", "_peer_addr")),
    on_old_dask=True,
)
DIRECT_GATHER = Feature(
    "gathering from workers over SSH",
    "distributed.worker:get_data_from_worker(rpc, keys, worker)",
    "distributed.core:ConnectionPool.remove(addr)",
    "distributed.core:PooledRPCCall.__getattr__(key)",
    quiet=True,
)
OLD_RESULTS = Feature(
    "the check for results from before a reload",
    _SCHEDULER + "_create_taskstate_from_graph(dsk, client, ...)",
    quiet=True,  # A reload says so.
)
IN_CLIENTS = [ROUTING, SEALING, HAND_OVER, IMPORTS, FOLLOWING, ENDINGS, RESUMING]
IN_JOBS = [it for it in FEATURES if it not in (FOLLOWING, ENDINGS, RESUMING)]


def notice(features: Iterable[Feature]) -> str:
    """Which of these features are off, and why. Empty if all are on."""
    # With that variable, jobs have the client's folder in any release.
    unneeded = IMPORTS if workdir.VARIABLE in os.environ else None
    if not (off := [it for it in features if not it.is_on and it is not unneeded]):
        return ""
    *others, last = (it.name for it in off)
    listed = f"{', '.join(others)}, and {last} are" if others else f"{last} is"
    if _IS_OLD:
        why = "is older than 2025.5"
    else:
        first, *more = dict.fromkeys(it for feature in off for it in feature.missing)
        why = f"has changed {first.partition(':')[2].partition('(')[0]}" + " and more" * bool(more)
    return f"Dask {versions.here()['dask']} {why}, so {listed} off"[:_LONGEST_NOTICE]


Alias = _find(_TASKS + "Alias")
DataNode = _find(_TASKS + "DataNode")
GraphNode: Any = _find(_TASKS + "GraphNode")
NestedContainer = _find(_TASKS + "NestedContainer")
Task = _find(_TASKS + "Task")
TaskRef = _find(_TASKS + "TaskRef")
P2PBarrierTask = _find(_SHUFFLE + "P2PBarrierTask")
ShuffleSpec = _find(_SHUFFLE + "ShuffleSpec")
_barrier_key = _find(_SHUFFLE + "barrier_key")
_shuffle_id = _find(_SHUFFLE + "id_from_key")
HeapSet = _find("distributed.collections:HeapSet")
PooledRPCCall = _find("distributed.core:PooledRPCCall")
error_message = _find("distributed.core:error_message")
get_handlers = _find("distributed.http:get_handlers")
# Older releases of Dask have neither.
FutureCancelledError = _find("distributed.client:FutureCancelledError", CancelledError)
ClosedClientError = _find("distributed.client:ClosedClientError", CancelledError)


# Graphs

_LARGE_GRAPH = "distributed.admin.large-graph-warning-threshold"
_USUAL_TASK_BYTES = 2000
_changing_config = threading.Lock()


class Graph(NamedTuple):
    nodes: dict[Any, Any]
    annotations: dict[str, dict[Any, Any]]
    """The tasks' annotations, by kind and then by key."""


class OpaqueTask(GraphNode):
    """A node of which Dask knows only the key and the dependencies."""

    __slots__ = ("_dependencies", "key")

    def __init__(self, key: Any, dependencies: frozenset[Any]) -> None:
        self.key, self._dependencies = key, dependencies


def graph_of(expr: Any, keys: list[Any]) -> Graph:
    """The tasks that an expression needs for `keys`, spelled out."""
    from dask._task_spec import convert_legacy_graph, cull
    from distributed.client import _MapExpr

    if isinstance(expr, dict):  # From `recreate_task_locally`.
        return Graph(expr, {})
    nodes = cull(convert_legacy_graph(expr.__dask_graph__()), keys)
    if isinstance(expr, _MapExpr):
        nodes = _with_own_keywords(nodes, expr)
    return Graph(nodes, expr.__dask_annotations__())


def task_like(model: Any, key: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A new task, which Dask orders as a producer of data if it does `model`."""
    return Task(key, function, *args, _data_producer=model.data_producer, **kwargs)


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
    from dask._expr import HLGExpr, LLGExpr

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


# Clients

KLUSTER_IDENTITY = "kluster"
"""The key that Kluster adds to what a scheduler says of itself."""

_CLIENT_METHODS = {
    "connect": "_ensure_connected",
    "reconnect": "_reconnect",
    "run": "_run",
    "send": "_send_to_scheduler",
}


class HookedClient(Client):
    """Calls a subclass's `after_start` and `before_send`."""

    @IMPORTS.overrides(Client)
    async def _start(self, *args: Any, **kwargs: Any) -> Any:
        await super()._start(*args, **kwargs)
        await self.after_start()
        return self

    @SEALING.overrides(Client)
    def _send_to_scheduler(self, msg: dict[str, Any]) -> None:
        self.before_send(msg)
        super()._send_to_scheduler(msg)


def rewrite_graphs(
    rewrite: Callable[[Any, Graph, Any], Graph], where: Callable[[Any], bool]
) -> None:
    """Send `rewrite(client, graph, resources)` from clients of any class, `where` that holds."""

    def send(client: Any, original: Any, expr: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
        keys = list(keys)
        before = graph_of(expr, keys)
        graph = rewrite(client, before, kwargs.get("resources"))
        if graph is before:
            return original(expr, keys, *args, **kwargs)
        if len(kwargs.get("internal_priority") or ()) != len(graph.nodes):
            kwargs["internal_priority"] = None  # The caller's order lacks some tasks.
        with _allowing_for(len(graph.nodes)):
            return original(_expression(graph, keys), keys, *args, **kwargs)

    if ROUTING.is_on or SEALING.is_on:
        override(Client, "_graph_to_futures", send, where=where)


def has_klusters_scheduler(client: Any) -> bool:
    """Whether the client's scheduler has said that Kluster's agent runs in it."""
    return KLUSTER_IDENTITY in getattr(client, "_scheduler_identity", ())


def supply_security(find: Callable[[str], Any]) -> None:
    """Give `find(address)` to each client that is made from an address and has no security."""
    if has("distributed.client:_maybe_call_security_loader(address)"):
        module = _find("distributed.client")
        configured = module._maybe_call_security_loader
        module._maybe_call_security_loader = lambda address: configured(address) or find(address)


def before_start_by_address(prepare: Callable[[Any, str], None]) -> None:
    """Call `prepare(client, address)` in its loop, for each client with a gateway's address."""

    def is_by_address(client: Any) -> bool:
        address = getattr(client, "_start_arg", None)
        return isinstance(address, str) and address.startswith("gateway://") and not client.cluster

    async def start(client: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
        prepare(client, client._start_arg)
        return await original(*args, **kwargs)

    if has(_CLIENT + "_start(...)"):
        override(Client, "_start", start, where=is_by_address)


def klusters_clients() -> Iterator[tuple[Any, set[str]]]:
    """This process's running clients of Kluster's schedulers, each with that one's addresses."""
    # Other threads make and close clients meanwhile, and only a plain set is copied in one step.
    for reference in _find(_CLIENT + "_instances.data", set()).copy():
        client = reference()
        if getattr(client, "status", "") == "running":
            scheduler, identity = client.scheduler, getattr(client, "_scheduler_identity", {})
            if scheduler is not None and KLUSTER_IDENTITY in identity:
                yield client, {scheduler.address, identity["address"]}


def replace_method(client: Any, role: str, replacement: Callable[..., Any]) -> Any:
    """Replace one of `_CLIENT_METHODS` in this client alone. Returns the method that it had."""
    original = getattr(client, _CLIENT_METHODS[role])
    setattr(client, _CLIENT_METHODS[role], replacement)
    return original


def on_message(client: Any, op: str, handler: Callable[..., None]) -> None:
    client._stream_handlers[op] = handler


def does_background_work(client: Any) -> bool:
    """False from the moment that a client begins to close."""
    return any(it.is_running() for it in client._periodic_callbacks.values())


def stop_background_work(client: Any, ask_scheduler: Callable[..., Any]) -> None:
    """Stop a client's heartbeats and its listening. `scheduler_info` then calls `ask_scheduler`."""
    for callback in client._periodic_callbacks.values():
        callback.stop()
    if listening := getattr(client, "_handle_report_task", None):
        listening.cancel()
    client._update_scheduler_info = ask_scheduler


# Connections

_to_frames = _find("distributed.comm.utils:to_frames")
_from_frames = _find("distributed.comm.utils:from_frames")
_as_bytes = _find("distributed.utils:ensure_memoryview")
get_data_from_worker = _find("distributed.worker:get_data_from_worker")
# Dask's own buffers are not filled with zeros first. It has moved the function once.
new_buffer: Callable[[int], memoryview] = _find(
    "distributed.comm.tcp:host_array",
    _find("distributed.protocol.utils:host_array", lambda size: memoryview(bytearray(size))),
)


class CommLike(Comm):
    """A connection with the addresses and settings of `model`. A subclass moves its frames."""

    def __init__(self, model: Any, deserialize: bool) -> None:
        super().__init__(deserialize=deserialize)
        self._local_addr, self._peer_addr = model.local_address, model.peer_address
        self.local_info, self.remote_info = model.local_info, model.remote_info
        self.handshake_options = model.handshake_options

    @property
    def local_address(self) -> Any:
        return self._local_addr

    @property
    def peer_address(self) -> Any:
        return self._peer_addr

    def handshake_info(self) -> dict[str, Any]:
        """Dask's own looks up the other host's name, which fails during a cut."""
        return dict(self.local_info)

    async def dump(self, msg: Any, serializers: Any, on_error: str) -> list[memoryview]:
        ends = {"sender": self.local_info, "recipient": self.remote_info}
        options = {"serializers": serializers, "on_error": on_error}
        context = ends | self.handshake_options
        frames = await _to_frames(msg, self.allow_offload, context=context, **options)
        return list(map(_as_bytes, frames))

    async def load(self, frames: list[memoryview], deserializers: Any) -> Any:
        return await _from_frames(frames, self.deserialize, deserializers, self.allow_offload)


# Workers


class HookedWorker(Worker):
    """Calls a subclass's `adapt_client` with the client that its tasks get."""

    @NESTED.overrides(Worker)
    def _get_client(self, *args: Any, **kwargs: Any) -> Any:
        self.adapt_client(client := super()._get_client(*args, **kwargs))
        return client


class HookedNanny(Nanny):
    """Closes when its worker exits, unless a subclass's `should_restart` leaves that to Dask."""

    @CRASH_LIMIT.overrides(Nanny)
    async def _on_worker_exit(self, exitcode: int | None) -> None:
        if await self.should_restart(exitcode):
            await super()._on_worker_exit(exitcode)
        else:
            await self.close()


def forget_loaded_functions() -> None:
    """Workers of older releases keep each function that they have loaded, by its pickle."""
    _find("distributed.worker:cache_loads", {}).clear()


# The scheduler


class HookedScheduler(Scheduler):
    """Calls a subclass's `before_no_workers_check`."""

    @PLACEMENT.overrides(Scheduler)
    def _check_no_workers(self) -> None:
        self.before_no_workers_check()
        super()._check_no_workers()

    if _IS_OLD:

        def identity(self, n_workers: int = -1) -> Any:
            """Newer clients give the argument, and must get as far as hearing of the mismatch."""
            return super().identity()


def before_each_graph(scheduler: Any, look: Callable[[str, dict[Any, Any]], None]) -> None:
    """Call `look(client, tasks)`. A plugin cannot tell a graph's tasks from its futures."""
    original = scheduler._create_taskstate_from_graph

    def take(**arguments: Any) -> Any:
        look(arguments["client"], arguments["dsk"])
        return original(**arguments)

    scheduler._create_taskstate_from_graph = take


def fail_task(scheduler: Any, task: Any, error: bytes, text: str) -> None:
    """Fail an unfinished task and its dependents. `error` is pickled; pages show `text`."""
    # A task's page shows its exception only if there is a traceback too.
    task.exception_text, task.traceback_text = text, "The scheduler raised this error."
    if task.state == "waiting":  # Dask fails such a task only on another's behalf.
        task.exception, task.exception_blame, details = error, task, {}
    else:
        where = {"worker": task.processing_on.address} if task.processing_on else {}
        details = {"exception": error, "exception_text": text, "cause": task.key, **where}
    stimulus = "kluster-no-worker-group"
    recommendations, to_clients, to_workers = scheduler._transition(
        task.key, "erred", stimulus, **details
    )
    scheduler.send_all(to_clients, to_workers)
    scheduler.transitions(recommendations, stimulus)


async def remove_without_blame(scheduler: Any, address: str, stimulus: str) -> None:
    """Remove a worker, so that its tasks are not blamed and do not end as `KilledWorker`."""
    known = [it for it in ("expected", "safe") if has(f"{_SCHEDULER}remove_worker({it}, ...)")]
    await scheduler.remove_worker(address, stimulus_id=stimulus, **dict.fromkeys(known[:1], True))


# Shuffles. Elsewhere, a shuffle is known by the key of its barrier.

_output_holders: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


def around_shuffle_placement(scheduler: Any, around: Callable[[Any], Any]) -> None:
    """Enter the context `around(barrier)` whenever Dask picks workers for a shuffle's outputs."""
    plugin = scheduler.plugins["shuffle"]
    original = plugin._calculate_worker_for

    def place(spec: Any) -> Any:
        with around(_barrier_key(spec.id)):
            return original(spec)

    plugin._calculate_worker_for = place


def barriers_before(task: Any) -> set[str]:
    """The shuffles that this task is an output of, once Dask has pinned it to a worker."""
    if "shuffle_original_restrictions" not in (task.annotations or ()):
        return set()
    return barriers_among(task.dependencies)


def barriers_among(tasks: Iterable[Any]) -> set[str]:
    return {it.key for it in tasks if _shuffle_id(it.key)}


def restart_shuffle(scheduler: Any, barrier: str) -> None:
    plugin = scheduler.plugins["shuffle"]
    plugin._restart_shuffle(_shuffle_id(barrier), scheduler, stimulus_id="kluster-shuffle")


def shuffles_on(scheduler: Any, address: str) -> list[str]:
    """The running shuffles that a worker has had a part in."""
    running = _running_shuffles(scheduler).items()
    return [_barrier_key(name) for name, it in running if address in it.participating_workers]


def shuffle_workers(scheduler: Any) -> set[str]:
    """The workers that running shuffles need: past a barrier, only those that hold outputs."""
    needed: set[str] = set()
    for name, shuffle in _running_shuffles(scheduler).items():
        if SHUFFLES.is_on and scheduler.tasks[_barrier_key(name)].state == "memory":
            if shuffle not in _output_holders:
                _output_holders[shuffle] = set(shuffle.run_spec.worker_for.values())
            needed |= _output_holders[shuffle]
        else:
            needed |= shuffle.participating_workers
    return needed


def drop_from_shuffles(scheduler: Any, addresses: list[str]) -> None:
    """For workers that no shuffle needs. Dask would start over for any that ever had a part."""
    for shuffle in _running_shuffles(scheduler).values():
        shuffle.participating_workers.difference_update(addresses)


def _running_shuffles(scheduler: Any) -> dict[str, Any]:
    """By id. With `SHUFFLES` off, drains still respect those that can be seen."""
    shuffles = getattr(scheduler.plugins.get("shuffle"), "active_shuffles", {})
    return {name: it for name, it in shuffles.items() if hasattr(it, "participating_workers")}
