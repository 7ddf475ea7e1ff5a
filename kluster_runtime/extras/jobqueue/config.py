"""Reads dask-jobqueue's settings as defaults for a personal cluster."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from ...errors import SpecError
from ...spec.cluster import ClusterSpec, Group, JobShape
from ...spec.effective import layered
from .dialects import Dialect, dialect_of

_SIZE = {"cores", "memory", "processes", "threads", "job_cpu", "job_mem"}
_FOR_SCHEDULER = (
    "queue", "account", "interface", "local_directory", "environment", "setup", "skip_directives",
)  # fmt: skip
_SAME = ("queue", "account", "interface", "local_directory", "setup", "skip_directives", "job_cpu")
_CONVERTED = (
    "cores", "memory", "processes", "python", "directives", "death_timeout", "walltime",
    "worker_extra_args", "extra", "scheduler_options",
)  # fmt: skip
_AS_GOOD_AS_UNSET: dict[str, list[object]] = {
    "name": ["dask-worker"],
    "shebang": ["#!/usr/bin/env bash", "#!/bin/bash", "#!/usr/bin/env condor_submit"],
    "worker_command": ["distributed.cli.dask_worker"],
}
_WORKER_OPTIONS = {
    "--nthreads": "threads",
    "--interface": "interface",
    "--worker-port": "worker_port",
    "--nanny-port": "nanny_port",
    "--local-directory": "local_directory",
}


def settings_for(backend: str) -> list[str]:
    return [f"{_source(backend)}.{key}" for key in own_jobqueue_keys(backend)]


def own_jobqueue_keys(backend: str | None) -> list[str]:
    """The keys of the backend's section that are not as dask-jobqueue ships them."""
    import dask.config

    defaults = dask.config.merge(*dask.config.defaults)
    shipped = dask.config.get(_source(backend), {}, config=defaults)
    usual = _AS_GOOD_AS_UNSET | {Group.key_for(key): [value] for key, value in shipped.items()}
    section = _section(backend)
    return [key for key in section if section[key] not in usual.get(Group.key_for(key), ())]


def _source(backend: str | None) -> str:
    return f"jobqueue.{dialect_of(backend).section}"


def _section(backend: str | None) -> dict[str, Any]:
    import dask.config

    section = dask.config.get(_source(backend), None) or {}
    return {key: value for key, value in section.items() if value not in (None, [], {})}


def with_jobqueue(spec: ClusterSpec) -> tuple[ClusterSpec, list[str]]:
    """Lay the spec over dask-jobqueue's settings. Also returns a notice of those not followed."""
    source, dialect = _source(spec.backend), dialect_of(spec.backend)
    typed = {Group.key_for(key): value for key, value in _section(spec.backend).items()}
    if not typed:
        return spec, []
    followed = {*_SAME, *_CONVERTED, *dialect.own_keys}
    left = [key for key in own_jobqueue_keys(spec.backend) if Group.key_for(key) not in followed]
    try:
        defaults = Group.parse(_group_keys(typed, dialect, left), source).set_keys()
        options = typed.get("scheduler_options", {})
        left += [f"scheduler-options.{it}" for it in options if it != "interface"]
    except (TypeError, ValueError) as error:
        raise error if isinstance(error, SpecError) else SpecError(f"{source}: {error}") from None
    if spec.environment:
        defaults.pop("environment", None)

    def beneath(group: Group) -> dict[str, Any]:
        # A group that has a size of its own takes no part of another.
        if not group.model_fields_set & _SIZE:
            return defaults
        unsized = {key: it for key, it in defaults.items() if key not in _SIZE}
        return unsized | {"directives": _without(dialect.size, defaults.get("directives", ()))}

    groups = {name: layered(it, beneath(it)) for name, it in spec.groups.items()}
    shared = {key: defaults[key] for key in _FOR_SCHEDULER if key in defaults}
    shared["directives"] = _without(dialect.workers_only, defaults.get("directives", ()))
    interface = {"interface": options.get("interface")}
    scheduler = layered(spec.scheduler, shared, JobShape.parse(interface, source).set_keys())
    notices = [f"{source}: Kluster does not follow {'; '.join(left)}"] if left else []
    return spec.changed(groups=groups, scheduler=scheduler), notices


def _without(pattern: str, directives: Iterable[Any]) -> list[Any]:
    return [it for it in directives if not re.match(pattern, str(it))]


def _group_keys(typed: dict[str, Any], dialect: Dialect, left: list[str]) -> dict[str, Any]:
    """A group's keys from dask-jobqueue's. What cannot be followed is added to `left`."""
    from dask.utils import parse_bytes
    from distributed.deploy.utils import nprocesses_nthreads

    keys = {key: typed[key] for key in _SAME if key in typed}
    if "python" in typed:
        keys |= _python(str(typed["python"]), left)
    directives = typed.get("directives", ())
    if isinstance(directives, Mapping):  # HTCondor's.
        directives = [f"{name} = {value}" for name, value in directives.items()]
    keys["directives"] = _without(dialect.naming, directives)
    left += [f"the directive {it}" for it in directives if it not in keys["directives"]]
    if "skip_directives" in keys:
        keys["skip_directives"] = _without(dialect.naming, keys["skip_directives"])
    for key in typed.keys() & dialect.own_keys:
        given = dialect.own_keys[key](typed[key])
        keys |= given | {"directives": given.get("directives", []) + keys["directives"]}
    if "death_timeout" in typed:
        keys["death_timeout"] = re.sub(r"^[\d.]+$", r"\g<0>s", str(typed["death_timeout"]))
    if "walltime" in typed:
        keys["walltime"] = _batch_time(typed["walltime"], dialect)

    # There, cores and memory are a job's; here, a worker's.
    cores = int(typed.get("cores", 0))
    processes = int(typed.get("processes") or (nprocesses_nthreads(cores)[0] if cores else 1))
    keys["processes"] = processes
    if cores:
        keys["cores"] = max(1, cores // processes)
        keys.setdefault("job_cpu", cores)
    if "memory" in typed:
        keys["memory"] = parse_bytes(str(typed["memory"])) // processes
    return keys | _worker_options(typed.get("worker_extra_args") or typed.get("extra", []), left)


def _python(command: str, left: list[str]) -> dict[str, Any]:
    """To dask-jobqueue, `python` is a shell command. Kluster takes only the path in it."""
    *launcher, python = shlex.split(os.path.expandvars(command)) or [""]
    if not launcher and "$" not in python:
        return {"python": python}
    usable = python.startswith("/") and os.access(python, os.X_OK)
    instead = python if usable else "this process's Python"
    left.append(f"python: {command} (jobs run {instead})")
    return {"python": python} if usable else {}


def _batch_time(value: object, dialect: Dialect) -> object:
    """A walltime as the batch system reads it. A number may have been a clock time, so it fails."""
    if isinstance(value, str) and (short := re.fullmatch(r"(\d+)(?::(\d+))?", value.strip())):
        units = dialect.short_time if short[2] else dialect.bare_time
        return "".join(number + unit for number, unit in zip(short.groups(), units, strict=False))
    return value


def _worker_options(arguments: list[object] | str, left: list[str]) -> dict[str, Any]:
    line = arguments if isinstance(arguments, str) else " ".join(map(str, arguments))
    options: list[list[str]] = []
    for word in shlex.split(line):
        if word.startswith("--") or not options:
            options.append(word.split("=", 1))
        else:
            options[-1].append(word)
    keys: dict[str, Any] = {}
    for option, *values in options:
        if option.endswith("-port") and values == ["0"]:  # Any free one, as it is by default.
            continue
        if option in _WORKER_OPTIONS and len(values) == 1:
            keys[_WORKER_OPTIONS[option]] = values[0]
        elif option in ("--nanny", "--no-nanny"):
            keys["nanny"] = option == "--nanny"
        elif option == "--resources":
            pairs = " ".join(values).replace(",", " ").split()
            keys["resources"] = dict(it.split("=") for it in pairs)
        elif option != "--no-dashboard":
            left.append(f"the worker's option {' '.join([option, *values])}")
    return keys
