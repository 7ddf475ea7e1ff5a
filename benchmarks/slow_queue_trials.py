"""What is done to a cluster behind a slow queue. Each trial gives its figures by name.

Tasks are local functions, so that they are sent whole: workers cannot import this module.
The test Slurm is one host, so the tasks' `time.monotonic()` is the client's too.
"""

import operator
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.delayed import delayed
from distributed import Client, SchedulerPlugin
from systems import Maker, Samples, area, gpus_held, queue, sampled, until

from kluster_runtime import on

Figures = dict[str, Any]
Span = tuple[float, float]
"""When a task started and ended."""

LOOP_WORKERS = 3

_GPU = {"gpus": 1, "queue": "gpu", "gpu_check": False}
_PEER_GPU = {"queue": "gpu", "job_extra_directives": ["--gres=gpu:1"]}
# Name, tasks, and seconds for each. Two workers take 75 s, 60 s and 20 s.
_STAGES = (("read", 30, 5), ("infer", 30, 4), ("reduce", 8, 5))
_SMALL_TASKS = 2000
_BLOCKS, _BLOCK_BYTES = 200, 20_000_000


@dataclass(frozen=True)
class Bench:
    make: Maker
    is_peer: bool
    delay: int
    submitted: Callable[[], int]
    """Counts the jobs of this trial so far."""

    def on_gpu(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The peer has no marks: it has one kind of worker, which then has a GPU."""
        return function if self.is_peer else on("gpu")(function)


def _check(found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError("the results are wrong")


@contextmanager
def _adaptive(bench: Bench, **groups: dict[str, Any]) -> Iterator[Client]:
    """Starts once every `minimum` is up. The peer gets the GPU group if there is one."""
    with bench.make(
        **((_PEER_GPU if "gpu" in groups else {}) if bench.is_peer else {"groups": groups})
    ) as cluster:
        if bench.is_peer:
            group = groups.get("gpu") or groups["cpu"]
            cluster.adapt(minimum=group.get("minimum", 0), maximum=group.get("maximum", 10))
        with cluster.get_client() as client:
            workers = sum(it.get("minimum", 0) for it in groups.values())
            until(lambda: len(client.nthreads()) >= workers, 3 * bench.delay + 60)
            yield client


def first_result(bench: Bench) -> Figures:
    started = time.monotonic()
    with bench.make() as cluster:
        if bench.is_peer:
            cluster.scale(1)
        with cluster.get_client() as client:
            _check(client.submit(operator.neg, 1).result(), -1)
            return {"seconds": time.monotonic() - started}


def _staged_graph(bench: Bench) -> Any:
    """Gives the spans of every stage and barrier, by name. Each barrier hands on those so far."""

    def step(index: int, seconds: float, before: object) -> tuple[int, Span]:
        started = time.monotonic()
        time.sleep(seconds)
        return index, (started, time.monotonic())

    def barrier(name: str, steps: list[tuple[int, Span]], before: Figures) -> Figures:
        if [index for index, _ in steps] != list(range(len(steps))):
            raise AssertionError("the results are wrong")
        stage = {"tasks": [span for _, span in steps], "barrier_end": time.monotonic()}
        return before | {name: stage}

    graph: Any = {}
    for name, count, seconds in _STAGES:
        task = delayed(bench.on_gpu(step) if name == "infer" else step)
        # Dask measures durations by the key's prefix, so each stage has its own.
        steps = [task(it, seconds, graph, dask_key_name=f"{name}-{it}") for it in range(count)]
        graph = delayed(barrier)(name, steps, graph, dask_key_name=f"after_{name}-0")
    return graph


def pipeline(bench: Bench) -> Figures:
    """Times count from before the cluster, so Kluster's include its scheduler's wait."""
    started = time.monotonic()
    with (
        sampled(gpus_held) as held,
        sampled(lambda: len(queue("-p", "gpu", "-t", "PD"))) as waiting,
    ):
        with _adaptive(bench, cpu={"maximum": 2}, gpu={**_GPU, "maximum": 2}) as client:
            stages = client.compute(_staged_graph(bench)).result()
            seconds = time.monotonic() - started
        until(lambda: not gpus_held())
    _check([len(it["tasks"]) for it in stages.values()], [count for _, count, _ in _STAGES])

    def wait(earlier: str, later: str) -> float:
        return float(min(stages[later]["tasks"])[0] - stages[earlier]["barrier_end"])

    def changes(samples: Samples) -> Samples:
        kept = [it for n, it in enumerate(samples[:-1]) if not n or it[1] != samples[n - 1][1]]
        return [(round(at - started, 2), count) for at, count in (*kept, samples[-1])]

    return {
        "seconds": seconds,
        "wait_for_gpu": wait("read", "infer"),
        "wait_for_cpu": wait("infer", "reduce"),
        "gpu_seconds_held": area(held),
        "gpu_seconds_used": sum(end - start for start, end in stages["infer"]["tasks"]),
        "waiting": changes(waiting),
        "held": changes(held),
        "tasks": {
            name: [[round(at - started, 2) for at in span] for span in stage["tasks"]]
            for name, stage in stages.items()
        },
    }


def notebook(bench: Bench) -> Figures:
    def infer(index: int) -> tuple[int, float]:
        started = time.monotonic()
        time.sleep(1)
        return index, started

    waits = []
    with _adaptive(bench, gpu=_GPU) as client:
        for call in range(4):
            time.sleep(35 if call else 0)
            called = time.monotonic()
            # The future is dropped at once: a worker that held its result could not leave.
            index, started = client.submit(bench.on_gpu(infer), call).result()
            _check(index, call)
            waits.append(started - called)
    return {"waits": waits}


def small_tasks(bench: Bench) -> Figures:
    def small(index: int) -> int:
        time.sleep(0.001)
        return index

    with _adaptive(bench, cpu={"minimum": 1, "maximum": 50}) as client:
        before, started = bench.submitted(), time.monotonic()
        _check(client.gather(client.map(small, range(_SMALL_TASKS))), list(range(_SMALL_TASKS)))
        seconds = time.monotonic() - started
        time.sleep(3)  # Jobs that were decided on meanwhile may not be submitted yet.
    return {"jobs": bench.submitted() - before, "seconds": seconds}


def loop(bench: Bench) -> Figures:
    """The seconds are until the cluster was full, or else for how long it was watched."""

    def step(index: int) -> int:
        time.sleep(1)
        return index

    with (
        _adaptive(bench, cpu={"minimum": 1, "maximum": LOOP_WORKERS}) as client,
        sampled(lambda: len(client.nthreads())) as workers,
    ):
        started = time.monotonic()
        while time.monotonic() - started < 4 * bench.delay + 10:
            _check(client.gather(client.map(step, range(10), pure=False)), list(range(10)))
            if any(count >= LOOP_WORKERS for _, count in workers):
                break
            time.sleep(7)
    full = next((at for at, count in workers if count >= LOOP_WORKERS), workers[-1][0])
    return {"seconds": full - started, "workers": max(count for _, count in workers)}


def _blocks(bench: Bench, gpus_up: int) -> Figures:
    size = _BLOCK_BYTES // 8

    def load(index: int) -> Any:
        return np.full(size, index, dtype=np.int64)

    def infer(block: Any) -> int:
        time.sleep(0.1)
        return int(block.sum())

    class Held(SchedulerPlugin):
        """Sees every change, where polling could miss the peak. A spilled block counts."""

        name = "held-blocks"
        now = most = 0

        def transition(self, key: Any, start: str, finish: str, *_: Any, **__: Any) -> None:
            if str(key).startswith("load-"):
                self.now += (finish == "memory") - (start == "memory")
                self.most = max(self.most, self.now)

    blocks = [delayed(load)(it, dask_key_name=f"load-{it}") for it in range(_BLOCKS)]
    graph = delayed(list)([delayed(on("gpu")(infer))(it) for it in blocks])
    gpu = {**_GPU, "minimum": gpus_up, "maximum": 1}
    with _adaptive(bench, cpu={"minimum": 2, "maximum": 2}, gpu=gpu) as client:
        client.register_plugin(Held())
        started = time.monotonic()
        _check(client.compute(graph).result(), [size * it for it in range(_BLOCKS)])
        seconds = time.monotonic() - started
        most = client.run_on_scheduler(
            lambda dask_scheduler: dask_scheduler.plugins["held-blocks"].most
        )
    return {"blocks": most, "seconds": seconds}


def blocks_gpu_up(bench: Bench) -> Figures:
    return _blocks(bench, 1)


def blocks_gpu_queued(bench: Bench) -> Figures:
    return _blocks(bench, 0)
