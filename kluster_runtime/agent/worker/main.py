"""The worker job: starts its workers, and ends when they have closed."""

import asyncio
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import dask
from distributed import Client, Worker
from distributed.comm import get_address_host
from distributed.core import Status
from tornado.ioloop import PeriodicCallback

from .. import compat
from ..imports import alias_as_kluster_runtime, routing_client
from ..scheduler.folders import WORK_IN
from ..scheduler.needs import MEMORY_EVENT
from ..startup import builder, meeting, versions, workdir
from ..startup.node import (
    Fatal,
    Settings,
    dask_security,
    first_of,
    ignore_leave_signals,
    job_start,
    own_address,
)
from ..startup.ports import ListensInRange, PortRange
from ..startup.prespawn import has_nannies
from . import devices, leaving, memory, prefork
from .reloading import WorkerCode
from .successor import Succession, enter_todays_build

# More than the four workers that Dask lets one task kill.
_MOST_CRASHES_A_MINUTE = 5
_MOST_REFUSALS = 3
_CLOSING_TOGETHER = 3
_SCHEDULER_GONE = ("scheduler-close", "worker-handle-scheduler-connection-broken")


class GroupWorker(ListensInRange, compat.HookedWorker):
    was_terminated = False
    """Whether the process has had a SIGTERM, which may have ended what its tasks had started."""

    def __init__(
        self, *args: Any, about: dict[str, Any], port_range: PortRange, build: Any, **kwargs: Any
    ) -> None:
        self.port_range = port_range
        alias_as_kluster_runtime()
        if about["by_hand"]:
            ignore_leave_signals()
        dask.config.set({"distributed.worker.http.routes": []})
        self.code = WorkerCode(self, build)
        super().__init__(*args, **kwargs)
        if self.nanny and not about["by_hand"]:
            leaving.outlast_sigterm(self, lambda: self.status is Status.closing_gracefully)
        self._seals = about["seal"]
        self._task_memory = memory.TaskMemory(self) if compat.MEMORY.is_on else None
        self.code.serve()
        self.handlers["kluster_hold"] = self.hold
        self.stream_handlers[WORK_IN] = self._work_in
        self.startup_information["kluster"] = lambda _: about

    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        """Start no HTTP server: it would give logs and metrics to anyone on the node."""

    async def close(self, *args: Any, **kwargs: Any) -> Any:
        """Close quickly once the scheduler has gone. Dask would give running tasks 30 s."""
        if kwargs.get("reason") in _SCHEDULER_GONE:
            kwargs["timeout"] = 1
        return await super().close(*args, **kwargs)

    def _work_in(self, folder: str, inode: int | None, **kwargs: Any) -> None:
        if trouble := workdir.follow(folder, inode):
            self.log_event(WORK_IN, {"trouble": f"the node {socket.gethostname()} {trouble}"})

    def hold(self) -> list[object]:
        """Start no more tasks, and name those that have not started."""
        if self.status in (Status.running, Status.paused):
            self.status: Any = Status.closing_gracefully
        unstarted = ("waiting", "ready", "constrained")
        return [key for key, task in self.state.tasks.items() if task.state in unstarted]

    @(compat.SEALING if compat.SEALING.is_on else compat.MEMORY).overrides(Worker)
    async def execute(self, key: Any, **kwargs: Any) -> Any:
        """Unseal a task that names an executor: that may be a process pool, which could not."""
        await self.code.settled.wait()
        task, number = self.state.tasks.get(key), self.code.switches
        if task and "executor" in (task.annotations or ()):
            with suppress(AttributeError, ImportError):  # Not sealed, or running it will say why.
                task.run_spec = task.run_spec.opened()
        dasks_execute = super().execute

        async def execute() -> Any:
            outcome = await dasks_execute(key, **kwargs)
            if self.was_terminated:  # The outcome may be wrong, so another worker gets the task.
                await asyncio.Event().wait()
            if self.code.switches != number:
                await self.code.renew_outcome(outcome)
            return outcome

        watched = task and self._task_memory
        return await (watched.run(task, execute) if watched else execute())

    def adapt_client(self, client: Any) -> None:
        """Make marks and seals hold for tasks that tasks submit, too."""
        if type(client) is Client:
            client.__class__ = routing_client()
            client.seals = self._seals


class CrashLimitNanny(ListensInRange, compat.HookedNanny):
    """Tells the scheduler why its worker has died.

    It gives up on one that keeps dying, so that the job ends and its log is shown.
    """

    crashes: tuple[float, ...] = ()
    gave_up = False
    _killed_for_memory = False
    _kernel_kills: memory.KernelKills | None = None

    async def instantiate(self) -> Any:
        prefork.discard_if_stale(self)
        if not self._kernel_kills:
            self._kernel_kills = memory.KernelKills()
            self.periodic_callbacks["kluster"] = PeriodicCallback(self._kernel_kills.look, 1000)
        return await super().instantiate()

    def log_event(self, topic: Any, msg: Any) -> None:
        """Dask logs this before it sends SIGTERM, which our workers would outlast."""
        if topic == "worker-restart-memory":
            self._killed_for_memory = True
            with suppress(ProcessLookupError):
                os.kill(msg["pid"], signal.SIGKILL)
        super().log_event(topic, msg)

    def close_gracefully(self, *args: Any, **kwargs: Any) -> None:
        """Close when the worker does. Dask's nanny would linger, and log a false alarm."""
        super().close_gracefully(*args, **kwargs)
        self.loop.add_callback(self.close)

    async def should_restart(self, exitcode: int | None) -> bool:
        how, running = "", memory.tasks_at_death(self.name)
        if self._killed_for_memory:
            how, self._killed_for_memory = "its nanny killed it", False
        elif exitcode == -signal.SIGKILL and self._kernel_kills and self._kernel_kills.just_now():
            how = "the kernel killed it"
        if exitcode and compat.MEMORY.is_on:
            facts = {"died": self.worker_address, "out_of_memory": how, "running": running}
            with suppress(OSError, asyncio.TimeoutError):
                await asyncio.wait_for(self.scheduler.log_event(topic=MEMORY_EVENT, msg=facts), 5)
        # The scheduler moves or fails a task that takes all the memory, so that comes to an end.
        if exitcode and not (how and running):
            self.crashes = (*self.crashes, time.monotonic())[-_MOST_CRASHES_A_MINUTE:]
        if len(self.crashes) == _MOST_CRASHES_A_MINUTE and self.crashes[-1] - self.crashes[0] < 60:
            self.gave_up = True
        return not self.gave_up


async def run(settings: Settings, job: str) -> None:
    if not settings["scheduler"]:
        settings = settings | await meeting.find_scheduler(settings)
    if (required := settings["versions"]) and versions.differ(required, versions.here()):
        raise Fatal(
            f"environment: this worker has {versions.named(versions.here())}, and its scheduler "
            f"has {versions.named(required)}; give both the same versions"
        )
    await enter_todays_build(settings)
    succession = Succession(lambda: devices.shares(settings))
    masks = succession.masks
    if settings["gpus"] and settings["gpus"]["check"]:
        await asyncio.gather(*(devices.check(settings["gpus"], mask) for mask in masks))
    host = own_address(settings["interface"], get_address_host(settings["scheduler"]))
    about = {
        "group": settings["group"],
        "started": job_start(),
        "walltime": settings["walltime"],
        "by_hand": settings.get("joined", False),
        "seal": settings["seal"],
        "notice": compat.notice(compat.IN_JOBS),
        "unmatched": builder.notes(),
        "sync": settings["sync"],
        **succession.about,
    }
    # A daemon process may have no children, and tasks start processes.
    if "DASK_DISTRIBUTED__WORKER__DAEMON" not in os.environ:
        dask.config.set({"distributed.worker.daemon": False})
    options = {
        "host": host,
        "protocol": settings["scheduler"].partition("://")[0],
        "security": dask_security(settings),
        "nthreads": settings["threads"],
        "memory_limit": settings["memory"],
        "death_timeout": settings["death_timeout"],
        "about": about,
        "build": settings["build"],
        "port_range": _port_range(settings, "worker_port", "nanny_port"),
    }

    # In a job of several nodes, each node's workers are numbered after those of the one before.
    node = os.environ.pop("KLUSTER_NODE", None)
    first = int(node or 0) * len(masks)

    def make(process: int) -> Any:
        name = f"{job}.{first + process}{succession.suffix}"
        made = _worker(settings, masks[process], options | {"name": name})
        made.handlers["kluster_succeed"] = succession.start
        if isinstance(made, CrashLimitNanny):
            made.port_range = _port_range(settings, "nanny_port", "worker_port")
        return made

    workers = list(map(make, range(len(masks))))
    try:
        joined = about["by_hand"]
        # What a launcher has started gets the warning as a SIGTERM.
        async with leaving.watching(None if node else settings.get("warning_command")) as watch:
            told = [] if joined else [leaving.leave_when_told(settings, job, workers, watch)]
            refused = _watch_for_refusal(settings["scheduler"], workers)
            await first_of(_serve(workers, make, joined, succession), refused, *told)
    finally:
        await succession.end()
        with suppress(Exception):
            closing = asyncio.gather(*(worker.close(timeout=1) for worker in workers))
            await asyncio.wait_for(closing, 3)


def _port_range(settings: Settings, own: str, other: str) -> PortRange:
    key = own if settings[own] else "ports"
    return PortRange(settings[key], key, spare=settings[other])


def _worker(settings: Settings, mask: dict[str, str], options: dict[str, Any]) -> Any:
    if settings["gpus"] and settings["gpus"]["dask_cuda"] is not None:
        return _cuda_worker(settings, mask, options)
    options["resources"] = settings["resources"]
    if has_nannies(settings):
        return CrashLimitNanny(settings["scheduler"], worker_class=GroupWorker, env=mask, **options)
    os.environ.update(mask)
    return GroupWorker(settings["scheduler"], **options)


def _cuda_worker(settings: Settings, mask: dict[str, str], options: dict[str, Any]) -> Any:
    """A dask-cuda nanny. dask-cuda makes one for each GPU in its mask, so it is shown only one."""
    masks, (device,) = settings["gpus"]["masks"], mask.values()
    # It and its AMD port look the device up by the node's own numbering.
    shown = dict.fromkeys(masks[1:] or masks, device)
    os.environ.update(shown)
    try:
        from dask_cuda import CUDAWorker

        given = options | {"dashboard": False} | settings["gpus"]["dask_cuda"]
        (nanny,) = CUDAWorker(settings["scheduler"], worker_class=GroupWorker, **given).nannies
    except ImportError as error:
        raise Fatal(f"dask_cuda: {error}; choose an environment that has dask-cuda") from None
    finally:
        for name in shown:
            del os.environ[name]
    nanny.__class__, nanny.resources = CrashLimitNanny, settings["resources"]
    nanny.env = {name: value for name, value in nanny.env.items() if name not in masks} | mask
    return nanny


async def _serve(
    workers: list[Any], make: Callable[[int], Any], check: bool, succession: Succession
) -> None:
    """Run workers until all have closed. One that is retired alone is replaced within the job."""

    async def serve(process: int) -> None:
        while True:
            worker = await workers[process]
            if check:
                await _check_reachable(worker)
            await worker.finished()
            if getattr(worker, "gave_up", False):
                raise Fatal("the worker keeps dying; if it ran out of memory, raise memory")
            with suppress(asyncio.TimeoutError):
                all_closed = asyncio.gather(*(it.finished() for it in workers))
                await asyncio.wait_for(all_closed, _CLOSING_TOGETHER)
                return
            if succession.is_running():
                return
            workers[process] = make(process)

    await asyncio.gather(*map(serve, range(len(workers))))
    await succession.wait()


async def _watch_for_refusal(scheduler: str, workers: list[Any]) -> None:
    """Raises if the scheduler ended while this job waited. Dask would try until `death_timeout`.

    It listened before the job was submitted. Only a refusal shows that it has stopped, and not a
    single one: a new pod's network rules can lag.
    """
    where, refusals = urlsplit(scheduler), 0
    context = workers[0].connection_args["ssl_context"] if where.scheme == "tls" else None
    while refusals < _MOST_REFUSALS:
        await asyncio.sleep(1)
        if any(worker.status is Status.running for worker in workers):
            await asyncio.Event().wait()
        try:
            connecting = asyncio.open_connection(where.hostname, where.port, ssl=context)
            (await asyncio.wait_for(connecting, 10))[1].close()
            refusals = 0
        except (OSError, asyncio.TimeoutError) as error:
            refusals = refusals + 1 if isinstance(error, ConnectionRefusedError) else 0
    raise Fatal(f"{scheduler} refuses connections: the scheduler has ended, or a firewall is shut")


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
