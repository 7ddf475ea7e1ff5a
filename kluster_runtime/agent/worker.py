"""A worker job."""

import asyncio
import os
import time
from collections import deque
from contextlib import suppress
from typing import Any

import dask
from distributed import Client, Nanny, Worker
from distributed.comm import get_address_host
from distributed.core import Status

from .imports import routing_client, stand_in_for_kluster
from .node import (
    Fatal,
    Settings,
    dask_security,
    first_of,
    job_start,
    outlast_signals,
    own_address,
    terminated,
)

# More than the four workers that Dask lets one task kill.
_MOST_CRASHES_A_MINUTE = 5


class GroupWorker(Worker):
    def __init__(self, *args: Any, about: dict[str, Any], **kwargs: Any) -> None:
        stand_in_for_kluster()
        if about["by_hand"]:
            outlast_signals()
        super().__init__(*args, **kwargs)
        self.handlers["kluster_hold"] = self._hold
        self.startup_information["kluster"] = lambda _: about

    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        """It would give logs and metrics to anyone on the node."""

    def _hold(self) -> list[object]:
        """Start no more tasks, and name those that have not started."""
        if self.status in (Status.running, Status.paused):
            self.status: Any = Status.closing_gracefully
        unstarted = ("waiting", "ready", "constrained")
        return [key for key, task in self.state.tasks.items() if task.state in unstarted]

    def _get_client(self, *args: Any, **kwargs: Any) -> Any:
        """Marks hold for tasks that tasks submit, too."""
        client = super()._get_client(*args, **kwargs)
        if type(client) is Client:
            client.__class__ = routing_client()
        return client


class ImpatientNanny(Nanny):
    """Gives up on a worker that keeps dying, so that the job ends and its log is shown."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.crashes: deque[float] = deque(maxlen=_MOST_CRASHES_A_MINUTE)
        self.gave_up = False
        super().__init__(*args, worker_class=GroupWorker, **kwargs)

    def close_gracefully(self, *args: Any, **kwargs: Any) -> None:
        """The worker says that it is closing. Left alone, it lingers and logs a false alarm."""
        super().close_gracefully(*args, **kwargs)
        self.loop.add_callback(self.close)

    async def _on_worker_exit(self, exitcode: int | None) -> None:
        if exitcode:
            self.crashes.append(time.monotonic())
        if len(self.crashes) == self.crashes.maxlen and self.crashes[-1] - self.crashes[0] < 60:
            self.gave_up = True
            await self.close()
        else:
            await super()._on_worker_exit(exitcode)


async def run(settings: Settings, job: str) -> None:
    host = own_address(settings["interface"], get_address_host(settings["scheduler"]))
    about = {
        "group": settings["group"],
        "started": job_start(),
        "walltime": settings["walltime"],
        "by_hand": settings.get("joined", False),
    }
    # A daemon process may have no children, and tasks start processes.
    if "DASK_DISTRIBUTED__WORKER__DAEMON" not in os.environ:
        dask.config.set({"distributed.worker.daemon": False})
    # Without nannies, a job's workers would be threads of one process.
    apart = settings["nanny"] or settings["processes"] > 1
    workers = [
        (ImpatientNanny if apart else GroupWorker)(
            settings["scheduler"],
            name=f"{job}.{process}",
            host=host,
            protocol=settings["scheduler"].partition("://")[0],
            security=dask_security(settings),
            nthreads=settings["threads"],
            memory_limit=settings["memory"],
            resources=settings["resources"],
            death_timeout=settings["death_timeout"],
            about=about,
        )
        for process in range(settings["processes"])
    ]
    try:
        joined = about["by_hand"]
        await first_of(_serve(workers, joined), *([] if joined else [terminated()]))
    finally:
        with suppress(Exception):
            await asyncio.wait_for(
                asyncio.gather(*(worker.close(timeout=1) for worker in workers)), 3
            )


async def _serve(workers: list[Any], check: bool) -> None:
    async def serve(worker: Any) -> None:
        await worker
        if check:
            await _check_reachable(worker)
        await worker.finished()
        if getattr(worker, "gave_up", False):
            raise Fatal("the worker keeps dying; if it ran out of memory, raise memory")

    await asyncio.gather(*map(serve, workers))


async def _check_reachable(worker: Any) -> None:
    address = getattr(worker, "worker_address", None) or worker.address
    try:
        asked = worker.scheduler.broadcast(msg={"op": "identity"}, workers=[address])
        await asyncio.wait_for(asked, 10)
    except (OSError, asyncio.TimeoutError):
        raise Fatal(
            f"the scheduler cannot connect back to {address}, and other workers must too; "
            "name another interface with --interface, or open this host's ports to the cluster"
        ) from None
