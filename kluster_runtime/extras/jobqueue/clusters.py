"""The classes of `kluster_runtime.jobqueue`: a personal `Cluster` with dask-jobqueue's manners."""

import asyncio
import math
import secrets
import threading
import warnings
import weakref
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

import dask.config
import dask_jobqueue
from dask.utils import parse_bytes, parse_timedelta
from distributed.core import Status
from distributed.utils import Log, Logs

from ... import plugins
from ...client.api import Api, Description, in_a_thread
from ...client.cluster import Cluster
from ...client.settings import PERSONAL
from ...errors import SpecError
from ...spec.cluster import DEFAULT_GROUP, load_spec
from ...spec.units import NEVER
from ...spec.values import MAX_WORKERS
from . import log_directory
from .arguments import Arguments
from .resting import rest_while_unused
from .views import Adaptivity, Done, SchedulerView, as_dask_jobqueues

# A script may keep only the scheduler's address. At its exit, the clusters stop all the same.
_running: set[Cluster] = set()


class JobQueueCluster(Cluster):
    """Takes the arguments of dask-jobqueue's class of the same name, with their meanings.

    Those describe the group `default`. `groups` adds others, with Kluster's own keys, in which
    sizes are for one worker. These start only for tasks that need them, as with `@on("gpu")`.
    """

    job_cls: Any = None

    def __init__(
        self,
        n_workers: int = 0,
        job_cls: Any = None,
        loop: Any = None,
        *,
        name: str | None = None,
        asynchronous: bool = False,
        groups: Mapping[str, Any] | None = None,
        **arguments: Any,
    ) -> None:
        self.job_cls = job_cls or self.job_cls
        self._arguments = given = Arguments(self.job_cls, arguments)
        self._dummy_job = given.job
        if loop:  # A client takes its cluster's.
            self.loop = loop
        fixed = {"minimum": 0, "maximum": 0}
        others = {key: {"reserved": True} | dict(it or {}) for key, it in (groups or {}).items()}
        if DEFAULT_GROUP in others:
            raise SpecError(
                f"groups: the arguments describe {DEFAULT_GROUP!r}; choose another name"
            )
        self._asked = load_spec(given.spec(name, {DEFAULT_GROUP: fixed, **others})).given()
        _warn_of(given.left)
        api = Api(PERSONAL)
        # With no check of the batch system, `job_script()` works on any host.
        api.mode = plugins.require("personal mode")(given.beneath, checks_backends=False)
        first = api.validate(self._asked)["groups"][DEFAULT_GROUP]
        self._per_job: int = first["processes"] * first["nodes"]
        self._walltime = NEVER if first["walltime"] == "never" else first["walltime"]
        self._fixed = self._jobs_for(n_workers or 0) * self._per_job
        self._bounds = self._fixed, self._fixed
        self._begin(api, partial(self._create, name), True, asynchronous)

    def _create(self, name: str | None) -> Description:
        """Names need not be unique to dask-jobqueue, so one that is taken gets an ending."""
        minimum, maximum = self._bounds
        first = self._asked["groups"][DEFAULT_GROUP] | {"minimum": minimum, "maximum": maximum}
        asked = self._asked | {"groups": self._asked["groups"] | {DEFAULT_GROUP: first}}
        if name:
            return self._api.create_under_free_name(asked)
        unique = f"{asked.get('name', 'cluster')}-{secrets.token_hex(3)}"
        return self._api.create(asked | {"name": unique}, leased=True)

    def _wait_for_start(self) -> None:
        super()._wait_for_start()
        _running.add(self)
        resting = self._monitor, self._walltime, lambda: self._fixed
        threading.Thread(target=rest_while_unused, args=resting, daemon=True).start()
        if self.asynchronous:  # It may have been scaled while it started.
            self._resize(*self._bounds)
        if logs := self._dummy_job.log_directory:
            shown_at = Path(logs, f"{self.name}-{self.id[:6]}").absolute()
            log_directory.link(self._api.mode.folder(self.id), shown_at)
            self._keep_logs = weakref.finalize(self, log_directory.keep, shown_at)

    async def _started(self, client: Any) -> Self:
        await super()._started(client)
        if self.asynchronous:
            await self._submitted()
        return self

    async def _submitted(self) -> None:
        """Give the head a few seconds to submit what is asked for. A limit may hold some back."""
        for _ in range(50):
            if await asyncio.to_thread(self._jobs) * self._per_job >= self._bounds[0]:
                return
            await asyncio.sleep(0.1)

    def _stop(self) -> None:
        super()._stop()
        _running.discard(self)
        if hasattr(self, "_keep_logs"):
            self._keep_logs()

    @classmethod
    def from_name(cls, name_or_id: str, **keys: Any) -> Cluster:  # type: ignore[override]
        """Borrow a personal cluster, as a plain `Cluster`."""
        return Cluster.from_name(name_or_id, gateway=keys.pop("gateway", PERSONAL), **keys)

    def scale(  # type: ignore[override]
        self,
        n: int | None = None,
        jobs: int = 0,
        memory: str | int | None = None,
        cores: int | None = None,
        *,
        group: str | None = None,
    ) -> Any:
        """Keep `jobs` jobs, or enough of them for `n` workers, `memory` and `cores`."""
        if group not in (None, DEFAULT_GROUP):
            if n is None or jobs or memory or cores:
                raise SpecError(
                    f"give the group {group!r} a number of workers, as in scale(2, ...)"
                )
            return super().adapt(n, n, group)
        wanted = [jobs if n is None else self._jobs_for(n), *self._jobs_worth(cores, memory)]
        workers = math.ceil(max(wanted)) * self._per_job
        self._resize(workers, workers)
        self._fixed = workers
        return Done() if self.asynchronous else None

    scale_up = scale

    def adapt(
        self,
        *args: Any,
        minimum: float | None = None,
        maximum: float | None = None,
        minimum_jobs: int | None = None,
        maximum_jobs: int | None = None,
        minimum_cores: int | None = None,
        maximum_cores: int | None = None,
        minimum_memory: str | int | None = None,
        maximum_memory: str | int | None = None,
        interval: str | float | None = None,
        wait_count: int | None = None,
        group: str | None = None,
        **others: Any,
    ) -> Any:
        """Let the jobs follow the tasks. An idle job leaves after `interval` times `wait_count`."""
        others |= dict(zip(["Adaptive"], args, strict=False))
        _warn_of([f"{key} (Kluster plans the jobs)" for key in others])
        if args[1:] or not all(map(callable, args)):
            raise TypeError("give the bounds by name, as in adapt(minimum=0, maximum_jobs=10)")
        if group not in (None, DEFAULT_GROUP):
            sizes = minimum_cores, maximum_cores, minimum_memory, maximum_memory
            if {minimum_jobs, maximum_jobs, *sizes, interval, wait_count} != {None}:
                raise SpecError(f"the group {group!r} takes only minimum and maximum, in workers")
            return super().adapt(minimum, maximum, group)  # type: ignore[arg-type]
        if minimum_jobs is None:
            minimum_jobs = self._jobs_for(minimum or 0)
        if maximum_jobs is None:
            maximum_jobs = self._jobs_for(MAX_WORKERS if maximum is None else maximum)
        fewest = math.ceil(max([minimum_jobs, *self._jobs_worth(minimum_cores, minimum_memory)]))
        most = min([maximum_jobs, *self._jobs_worth(maximum_cores, maximum_memory)])
        most = math.floor(min(most, MAX_WORKERS // self._per_job))
        if interval is not None or wait_count is not None:
            usual = dask.config.get("distributed.adaptive")
            seconds = parse_timedelta(interval or usual["interval"]) * (
                wait_count or usual["wait-count"]
            )
            self._change(idle_timeout=f"{max(1, seconds):g}s")
        self._resize(fewest * self._per_job, most * self._per_job)
        self._fixed = 0
        return Adaptivity(*self._bounds, lambda: self.scale(jobs=self._jobs()), self._submitted)

    def _jobs_for(self, workers: float) -> int:
        return math.ceil(min(workers, MAX_WORKERS) / self._per_job)

    def _jobs_worth(self, cores: int | None, memory: str | int | None) -> list[float]:
        """How many jobs have these cores, and how many this memory, for each that is given."""
        job = self._dummy_job
        nodes = self._per_job / job.worker_processes
        amounts = (cores, job.worker_cores), (memory, job.worker_memory)
        return [parse_bytes(it) / (each * nodes) for it, each in amounts if it is not None]

    def _resize(self, minimum: int, maximum: int) -> None:
        """This takes a moment on this host, so it is not awaited, and calls keep their order."""
        if self.scheduler_address and self.status is not Status.closed:
            # With no worker left to take its results, a drain would never end.
            self._api.resize(self.id, DEFAULT_GROUP, minimum, maximum, cancel=not maximum)
        self._bounds = minimum, maximum

    def _change(self, **keys: Any) -> None:
        if self.scheduler_address:
            self._api.update(self.id, {"groups": {DEFAULT_GROUP: keys}})
        else:
            self._asked["groups"][DEFAULT_GROUP] |= keys

    def job_script(self, group: str = DEFAULT_GROUP) -> str:
        """The script of one job, as it would be submitted."""
        scripts = self._api.scripts(self._asked | {"name": self.name or None})
        if group not in scripts:
            raise SpecError(f"group: there is no {group!r}; choose among {', '.join(scripts)}")
        return scripts[group]

    @property
    def job_header(self) -> str:
        """The header that dask-jobqueue would write, from which Kluster takes its request."""
        return str(self._dummy_job.job_header)

    @property
    def job_name(self) -> str:
        return str(self._dummy_job.job_name)

    @property
    def workers(self) -> dict[str, Any]:
        """As in dask-jobqueue, these are the jobs that wait or run, and not Dask's workers."""
        jobs = self._api.jobs(self.id) if self.status is Status.running else []
        kept = (it for it in jobs if it["id"] and not it["leaving"])
        return {it["name"]: as_dask_jobqueues(self._dummy_job, it) for it in kept}

    @property
    def worker_spec(self) -> dict[int, dict[str, Any]]:
        """One item for each job that the group `default` is to have."""
        fewest, most = (it // self._per_job for it in self._bounds)
        return {at: {"cls": self.job_cls} for at in range(min(max(fewest, self._jobs()), most))}

    def _jobs(self) -> int:
        return sum(it.group == DEFAULT_GROUP for it in self.workers.values())

    @property
    def requested(self) -> set[str]:
        """The names of the workers whose jobs have been submitted."""
        groups = self._api.validate(self._asked)["groups"]
        each = {name: it["processes"] * it["nodes"] for name, it in groups.items()}
        jobs = self.workers.values()
        return {f"{job.name}.{at}" for job in jobs for at in range(each.get(job.group, 1))}

    plan = requested

    @property
    def observed(self) -> set[str]:
        """The names of the workers that have joined."""
        return {it["name"] for it in self.scheduler_info["workers"].values()}

    @property
    def scheduler(self) -> SchedulerView:
        return SchedulerView(self)

    def get_logs(
        self, cluster: bool = True, scheduler: bool = True, workers: bool | Iterable[str] = True
    ) -> Any:
        """Dask's logs, by `Cluster`, `Scheduler` and each worker's address."""
        self._started_id()
        answer = in_a_thread(partial(self._logs, cluster, scheduler, workers))
        return asyncio.wrap_future(answer) if self.asynchronous else answer.result()

    def _logs(self, cluster: bool, scheduler: bool, workers: bool | Iterable[str]) -> Any:
        async def ask(remote: Any) -> dict[str, str]:
            found = {"Scheduler": await remote.get_logs()} if scheduler else {}
            if workers:
                found |= await remote.worker_logs(workers=None if workers is True else [*workers])
            return {key: "\n".join(text for _, text in it) for key, it in found.items()}

        texts = {}
        if cluster:
            texts["Cluster"] = "\n".join(it["text"] for it in self._api.describe(self.id)["events"])
        if self.status is Status.closed:  # Only the jobs' own logs are left.
            texts |= self._api.logs(self.id)
        else:
            texts |= self._ask_scheduler(ask).result()
        return Logs({key: Log(it) for key, it in texts.items()})

    def close(self, timeout: float | None = None) -> Any:
        """Stop the cluster. The wait for its jobs has a limit of its own, in place of `timeout`."""
        closing = super().close()
        return closing if self.asynchronous else Done()  # `Client.shutdown` awaits either.

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}, {self.status.name}>"


def _warn_of(left: list[str]) -> None:
    if left:
        warnings.warn(f"Kluster does not follow {'; '.join(left)}", stacklevel=3)


class SLURMCluster(JobQueueCluster):
    """As `dask_jobqueue.SLURMCluster`, and with `groups`."""

    job_cls = dask_jobqueue.SLURMCluster.job_cls


class PBSCluster(JobQueueCluster):
    """As `dask_jobqueue.PBSCluster`, and with `groups`."""

    job_cls = dask_jobqueue.PBSCluster.job_cls


class HTCondorCluster(JobQueueCluster):
    """As `dask_jobqueue.HTCondorCluster`, and with `groups`."""

    job_cls = dask_jobqueue.HTCondorCluster.job_cls


class SGECluster(JobQueueCluster):
    """As `dask_jobqueue.SGECluster`, and with `groups`."""

    job_cls = dask_jobqueue.SGECluster.job_cls


class LSFCluster(JobQueueCluster):
    """As `dask_jobqueue.LSFCluster`, and with `groups`."""

    job_cls = dask_jobqueue.LSFCluster.job_cls
