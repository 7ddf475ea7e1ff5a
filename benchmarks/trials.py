"""What is done to a cluster, the same for every system. Each trial gives its figures by name."""

import operator
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import psutil
from batch_systems import BatchSystem
from distributed import Client
from systems import Maker, kluster, output_of, queue, until

Figures = dict[str, float]

_TASKS = 20_000


@dataclass(frozen=True)
class Turn:
    batch: BatchSystem
    phase: float
    """The same for every system in a round. The rounds spread it evenly from 0 to 1."""

    def rest(self) -> None:
        self.batch.rest(self.phase)


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _one_result(client: Client) -> None:
    if client.submit(operator.neg, 1).result(120) != -1:
        raise AssertionError("the result is wrong")


def _grow(cluster: Any, client: Client, workers: int) -> None:
    cluster.scale(workers)
    until(lambda: len(client.nthreads()) == workers)


def new_cluster(make: Maker, turn: Turn) -> Figures:
    turn.rest()
    started = time.perf_counter()
    with make() as cluster:
        cluster.scale(1)
        with cluster.get_client() as client:
            _one_result(client)
            return {"first": time.perf_counter() - started}


def adaptive(make: Maker, turn: Turn) -> Figures:
    with make() as cluster, cluster.get_client() as client:
        cluster.adapt(minimum=0, maximum=8)
        turn.rest()
        return {"adaptive": _seconds(lambda: _one_result(client))}


def many_jobs(make: Maker, turn: Turn) -> Figures:
    with make() as cluster, cluster.get_client() as client:
        others = set(turn.batch.queue())

        def shrink() -> None:
            cluster.scale(0)
            until(lambda: others.issuperset(turn.batch.queue()))

        turn.rest()
        up = _seconds(lambda: _grow(cluster, client, 8))
        time.sleep(1 + turn.phase)
        return {"up": up, "down": _seconds(shrink)}


def one_job(make: Maker, turn: Turn) -> Figures:
    with make(processes=8) as cluster, cluster.get_client() as client:
        turn.rest()
        return {"up_in_one": _seconds(lambda: _grow(cluster, client, 8))}


def submit_calls(make: Maker, turn: Turn) -> Figures:
    """Slurm gives each call one number, which the jobs of an array share."""
    with make(queue="closed", maximum=500) as cluster:
        cluster.scale(500)
        until(lambda: len(queue("-p", "closed")) == 500)
        return {"submits": len(set(queue("-p", "closed", field="%F")))}


def idle_worker(make: Maker, turn: Turn) -> Figures:
    """The nanny, the worker, and whatever else the nanny has started."""
    with make() as cluster, cluster.get_client() as client:
        _grow(cluster, client, 1)
        time.sleep(1)
        (pid,) = client.run(os.getpid, nanny=True).values()
        nanny = psutil.Process(pid)
        used = [it.memory_full_info() for it in (nanny, *nanny.children(recursive=True))]
        return {kind: sum(getattr(it, kind) for it in used) / 2**20 for kind in ("pss", "rss")}


def small_tasks(make: Maker, turn: Turn) -> Figures:
    with make() as cluster, cluster.get_client() as client:
        _grow(cluster, client, 2)
        started = time.perf_counter()
        results = client.gather(client.map(operator.neg, range(_TASKS)))
        seconds = time.perf_counter() - started
        if results != list(range(0, -_TASKS, -1)):
            raise AssertionError("the results are wrong")
        return {"tasks": _TASKS / seconds}


def listing(make: Maker, turn: Turn) -> Figures:
    def show() -> None:
        if "listed" not in kluster("list"):
            raise AssertionError("the list lacks the cluster")

    with make(name="listed"):
        return {"list": _seconds(show)}


def importing(make: None, turn: Turn) -> Figures:
    return {"list": _seconds(lambda: output_of(sys.executable, "-c", "import distributed"))}
