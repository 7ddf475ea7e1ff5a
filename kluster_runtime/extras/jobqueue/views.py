"""What scripts read of dask-jobqueue's jobs, scheduler and adaptivity, which live in the head."""

import copy
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from distributed.core import Status
from distributed.utils import NoOpAwaitable

from ...client.cluster import Cluster


def as_dask_jobqueues(model: Any, job: dict[str, Any]) -> Any:
    """A copy of a dask-jobqueue `Job`, with the `name`, `group` and `job_id` of one of ours."""
    shown = copy.copy(model)
    shown.name, shown.group, shown.job_id = job["name"], job["group"], job["id"]
    shown.status = Status.running  # To dask-jobqueue, a job runs once it has been submitted.
    return shown


@dataclass(frozen=True)
class SchedulerView:
    _cluster: Cluster

    @property
    def address(self) -> str:
        return self._cluster.scheduler_address

    @property
    def workers(self) -> dict[str, SimpleNamespace]:
        workers = self._cluster.scheduler_info["workers"]
        return {address: SimpleNamespace(**it, address=address) for address, it in workers.items()}

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"the scheduler is in another process, so its {name!r} cannot be read here; "
            "use client.run_on_scheduler() or client.register_plugin()"
        )


class Done(NoOpAwaitable):
    def _ipython_display_(self) -> None:
        """A notebook shows nothing for it, as for None."""


@dataclass(frozen=True)
class Adaptivity(NoOpAwaitable):
    """What `adapt()` returns. The bounds count workers."""

    minimum: int
    maximum: int
    stop: Callable[[], object]
    """Keep the jobs that there are now."""
    adapt: Callable[[], Awaitable[None]]
    """Wait for the submits. The head does the adapting, all the time."""
