"""Has dask-jobqueue's own classes resolve arguments and config. They start and submit nothing."""

import re
import threading
import warnings
from dataclasses import dataclass
from typing import Any

import dask.config
import dask_jobqueue
from dask.utils import parse_bytes
from distributed.core import Status
from distributed.deploy.spec import SpecCluster

from .dialects import DIALECTS, Dialect

THEIRS = {it.cluster_class: getattr(dask_jobqueue, it.cluster_class) for it in DIALECTS.values()}
"""Taken now, since a program may put Kluster's classes in their place, for a library's sake."""
_resolving = threading.Lock()


class _NoStart(SpecCluster):
    """Comes between dask-jobqueue's class and Dask's, which would start a scheduler."""

    status = Status.closed

    def __init__(self, scheduler: dict[str, Any], **others: Any) -> None:
        self.scheduler_spec = scheduler

    def __del__(self) -> None:
        """There is nothing to close, even if an argument was refused."""


@dataclass(frozen=True)
class Resolved:
    dialect: Dialect
    job: Any
    """The `dask_jobqueue.core.Job` that would be submitted."""
    unskipped: Any
    """The same job, were no line of its header skipped."""
    scheduler_options: dict[str, Any]
    given: dict[str, Any]
    """The arguments that the user has chosen, in the call or in the config."""


def resolve(
    dialect: Dialect, section: str, arguments: dict[str, Any], given: dict[str, Any]
) -> Resolved:
    """Raises and warns as dask-jobqueue does."""
    theirs = THEIRS[dialect.cluster_class]
    resolver = type(theirs.__name__, (theirs, _NoStart), {})
    # The classes need every key of a section, and one that replaces theirs may lack some.
    settings = dask.config.get(f"jobqueue.{section}", None) or {}
    whole = dask.config.merge(shipped(dialect), _tidied(settings))
    whole["walltime"] = settings.get("walltime", whole.get("walltime"))  # None stands for no limit.
    with _resolving, dask.config.set({"jobqueue.kluster": whole}):
        cluster = resolver(**arguments | {"config_name": "kluster"})
        with warnings.catch_warnings():  # Each has just been given.
            warnings.simplefilter("ignore")
            job = cluster._dummy_job
            cluster._job_kwargs |= {"job_directives_skip": [], "header_skip": []}
            unskipped = cluster._dummy_job
    return Resolved(dialect, job, unskipped, cluster.scheduler_spec["options"], given)


def shipped(dialect: Dialect) -> dict[str, Any]:
    """The section that dask-jobqueue ships for the dialect's class."""
    section = THEIRS[dialect.cluster_class].job_cls.config_name
    return dict(dask.config.merge(*dask.config.defaults)["jobqueue"][section])


def _tidied(settings: dict[str, Any]) -> dict[str, Any]:
    """A section's values in the types that the classes need, which YAML does not always give."""
    tidied = {}
    for key, value in settings.items():
        if isinstance(value, str) and re.search("extra|skip|prologue", key):
            value = [value]
        elif isinstance(value, str) and key in ("cores", "processes", "mem"):
            value = parse_bytes(value)
        if value is not None:
            tidied[key] = value
    return tidied
