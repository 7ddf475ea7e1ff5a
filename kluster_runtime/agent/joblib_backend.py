"""Fits joblib's `dask` backend to a cluster that grows. It never imports joblib.

joblib counts the threads that are there. With one, it runs everything in the caller's process, and
with few, it sends too few batches for the cluster to grow. It also waits for ever for a batch that
Dask itself has failed. So for a client of Kluster, these methods replace the backend's own.
"""

import asyncio
import concurrent.futures
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

from . import compat
from .marks import Mark, marks_in, on
from .patches import override
from .routing import merged_needs

# With one, joblib would not use the backend.
_FEWEST_JOBS = 2
# scikit-learn cuts its data into as many pieces, so a vast maximum does not count in full.
_MOST_JOBS_AHEAD = 1000
# The default of `wait_for_workers_timeout`, which no queue meets. Any other value is the user's.
_JOBLIBS_TIMEOUT = 10


def adapt(module: ModuleType, where: Callable[[Any], bool]) -> None:
    """Change the backend in joblib's module, for the clients for which `where` holds."""
    backend = getattr(module, "DaskDistributedBackend", object)
    methods: dict[str, Callable[..., Any]] = {"effective_n_jobs": _effective_n_jobs}
    wrapper = getattr(module, "_TracebackCapturingWrapper", None)
    if wrapper and {"_to_func_args", "retrieve_result_callback"} <= vars(backend).keys():
        submit = partial(_submit, wrapper)
        # Before joblib 1.5, `submit` is `apply_async`.
        methods |= {"submit": submit, "apply_async": submit, "abort_everything": _abort}
    for name in methods.keys() & vars(backend).keys():
        override(backend, name, methods[name], where=lambda it: where(it.client))


class _Batches:
    """What Kluster keeps on one backend."""

    def __init__(self) -> None:
        self.unfinished: set[asyncio.Task[None]] = set()
        self.probe_name = ""
        """The name of the tasks that wait for the first worker. Empty once there is one."""

    @staticmethod
    def of(backend: Any) -> "_Batches":
        batches: _Batches = vars(backend).setdefault("_kluster_batches", _Batches())
        return batches


def _effective_n_jobs(backend: Any, original: Any, n_jobs: int | None = None) -> int:
    """The threads that the cluster may grow to. Like joblib's own, it ignores `n_jobs`."""
    client = backend.client
    # Someone may be about to scale the cluster, or to join it.
    give_up_at = time.monotonic() + (backend.wait_for_workers_timeout or 0)
    while True:
        present = sum(client.nthreads().values())
        # A scheduler of an earlier release cannot say.
        can_say = compat.has_klusters_scheduler(client)
        most = client.sync(client.scheduler.kluster_most_threads) if can_say else 1
        if present or most:
            break
        if time.monotonic() >= give_up_at:
            raise _no_workers()
        time.sleep(0.2)
    # A new name each time, since Dask would remember that such tasks are short.
    _Batches.of(backend).probe_name = "" if present else f"joblib_waits_{uuid.uuid4().hex[:8]}"
    return int(max(_FEWEST_JOBS, present, min(most, _MOST_JOBS_AHEAD)))


def _no_workers() -> Exception:
    try:
        kind: type[Exception] = import_module("kluster_runtime.errors").NoWorkerGroup
    except ImportError:  # In a job that has only the agent.
        kind = RuntimeError
    return kind(
        "joblib has no worker to run on, and none will come: every group's maximum is 0. "
        "Call cluster.scale(n) or cluster.adapt(maximum=n) first"
    )


def _submit(wrapper: Any, backend: Any, original: Any, func: Any, callback: Any = None) -> Any:
    """Start a batch. Its callback gets a list of results, or else the error to raise."""
    future: Any = concurrent.futures.Future()
    future.get = future.result
    unfinished = _Batches.of(backend).unfinished

    async def run() -> None:
        try:
            outcome = await _run_batch(backend, func.items, wrapper)
        except Exception as error:
            outcome = error
        future.set_result(outcome)
        callback(outcome)

    def start() -> None:
        unfinished.add(task := asyncio.create_task(run()))
        task.add_done_callback(unfinished.discard)

    backend.client.loop.add_callback(start)
    return future


def _abort(backend: Any, original: Any, *args: Any, **kwargs: Any) -> None:
    """Drop the batches that nobody waits for any more, so that they ask for no workers."""
    original(*args, **kwargs)

    def cancel() -> None:
        for task in _Batches.of(backend).unfinished:
            task.cancel()

    backend.client.loop.add_callback(cancel)


async def _run_batch(backend: Any, calls: list[Any], wrapper: Any) -> Any:
    """Run a batch as one task for each mark, since joblib batches whatever comes in turn."""
    places = defaultdict(list)
    for place, call in enumerate(calls):
        needs = merged_needs("joblib", marks_in(call)) if Mark.in_use else {}
        places[tuple(sorted(needs.items()))].append(place)
    parts = (
        _run_calls(backend, [calls[it] for it in some], dict(needs), wrapper)
        for needs, some in places.items()
    )
    results: dict[int, Any] = {}
    for some, outcome in zip(places.values(), await asyncio.gather(*parts), strict=True):
        if not isinstance(outcome, list):  # A call has raised.
            return outcome
        results.update(zip(some, outcome, strict=True))
    return [results[place] for place in range(len(calls))]


async def _run_calls(backend: Any, calls: list[Any], needs: dict[str, float], wrapper: Any) -> Any:
    batches = _Batches.of(backend)

    async def run(name: str, function: Any, **arguments: Any) -> Any:
        key = f"{name}-{uuid.uuid4().hex}"
        future = backend.client.submit(function, key=key, **arguments, **backend.submit_kwargs)
        try:
            return await future
        finally:
            future.release()  # An error's traceback would keep it.

    # joblib first scatters large arguments, which asks for just one worker, and of any group.
    # So an empty task stands for each batch in the meantime, and all workers queue together.
    if batches.probe_name:
        probe = run(batches.probe_name, on(resources=needs)(bool) if needs else bool)
        given = backend.wait_for_workers_timeout
        try:
            await asyncio.wait_for(probe, None if given == _JOBLIBS_TIMEOUT else given)
        except asyncio.TimeoutError:
            if batches.probe_name:
                raise TimeoutError(
                    f"no worker has come in {given} s; raise joblib's wait_for_workers_timeout, "
                    "or leave it out to wait for as long as the queue takes"
                ) from None
        batches.probe_name = ""
    batch, tasks = await backend._to_func_args(SimpleNamespace(items=calls))
    return await run(repr(batch), wrapper(batch), tasks=tasks)
