"""dask-jobqueue's settings as the keys that lie beneath a spec's own."""

import os
import shlex
import sys
import warnings
from dataclasses import dataclass
from typing import Any

from ...errors import SpecError
from ...spec.cluster import ClusterSpec, Group, JobShape
from ...spec.effective import layered
from ...spec.units import format_time
from .command import worker_keys
from .dialects import Dialect
from .header import request_keys, without
from .resolving import Resolved, resolve, shipped

_SIZE = {"cores", "memory", "processes", "threads", "job_cpu", "job_mem"}
_FOR_SCHEDULER = (
    "queue", "account", "interface", "local_directory", "environment", "setup", "skip_directives",
)  # fmt: skip
_NOT_FOLLOWED = ("name", "shebang", "log_directory", "submit_command_extra", "cancel_command_extra")
_OLDER_NAMES = ("project", "header_skip")
# Kluster takes these in any section, though dask-jobqueue reads them only in some, or in none.
_OWN_KEYS = ("queue", "account", "walltime", "job_cpu", "setup", "directives", "skip_directives")


@dataclass(frozen=True)
class Defaults:
    dialect: Dialect
    keys: dict[str, Any]
    scheduler_interface: str | None = None

    def beneath(self, spec: ClusterSpec) -> ClusterSpec:
        keys = {k: it for k, it in self.keys.items() if k != "environment" or not spec.environment}
        directives = keys["directives"]
        # A group that has a size of its own takes no part of another.
        unsized = {key: it for key, it in keys.items() if key not in _SIZE}
        unsized["directives"] = without(self.dialect.size, directives)
        groups = {
            name: layered(it, unsized if it.model_fields_set & _SIZE else keys)
            for name, it in spec.groups.items()
        }
        shared = {key: keys[key] for key in _FOR_SCHEDULER if key in keys}
        shared["directives"] = without(self.dialect.workers_only, directives)
        own = JobShape.parse({"interface": self.scheduler_interface}, "scheduler_options")
        return spec.changed(
            groups=groups, scheduler=layered(spec.scheduler, shared, own.set_keys())
        )


def group_keys(resolved: Resolved, left: list[str], *, whole: bool) -> tuple[str, dict[str, Any]]:
    """The shell's words for Python, and a group's keys. `whole` is as for `request_keys`."""
    job, given = resolved.job, resolved.given
    python, keys = worker_keys(job, str(given.get("local_directory", "")), left)
    if "cores" in given:
        keys["job_cpu"] = job.worker_cores
    keys = {key: it for key, it in keys.items() if key in given or key not in ("cores", "memory")}
    prologue = job._job_script_prologue or []
    keys["setup"] = prologue if isinstance(prologue, str) else list(filter(None, prologue))
    request = request_keys(resolved, left, whole=whole)
    env = keys.get("env", {}) | request.get("env", {})
    return python, keys | request | ({"env": env} if env else {})


def doubt_about_walltime(setting: object, keys: dict[str, Any]) -> str:
    """YAML turns an unquoted 12:00:00 into 43200, which Slurm and LSF take for minutes."""
    if not isinstance(setting, int) or keys.get("walltime") in (None, setting):
        return ""
    return (
        f"walltime: the number {setting} stands for {format_time(keys['walltime'])}; "
        'quote it, and a clock time too, as in "12:00:00"'
    )


def from_config(dialect: Dialect, settings: dict[str, Any]) -> tuple[Defaults, list[str]]:
    """The defaults from a section of jobqueue.yaml, and what in it is not followed."""
    source = f"jobqueue.{dialect.section}"
    read = {key.replace("-", "_") for key in shipped(dialect)}
    read |= set(_OLDER_NAMES if "queue" in read else _OLDER_NAMES[1:])
    own = {key: it for key, it in settings.items() if key not in read}
    own = {key: it for key, it in own.items() if Group.key_for(key) in _OWN_KEYS}
    followed = read.difference(_NOT_FOLLOWED).union(own)
    left = [key.replace("_", "-") for key in settings if key not in followed]
    # The class insists on a size. One that the user has not given is not used.
    needed = {"cores": 1, "memory": "1GB"} | ({"disk": "1GB"} if "disk" in read else {})
    arguments = {key: it for key, it in needed.items() if key not in settings}
    try:
        with warnings.catch_warnings():  # Kluster takes the older names too.
            warnings.simplefilter("ignore", FutureWarning)
            # Given no folder that exists, the class would make one.
            arguments["log_directory"] = "."
            if "disk" in read and isinstance(settings.get("job_extra_directives"), list):
                own["directives"] = settings["job_extra_directives"]  # HTCondor's wants a mapping.
                arguments["job_extra_directives"] = {}
            resolved = resolve(dialect, dialect.section, arguments, settings)
        python, typed = group_keys(resolved, left, whole=False)
        theirs = Group.parse(typed | _plain_python(python, left)).set_keys()
        keys = layered(Group.parse(own), theirs).set_keys()
        if doubt := doubt_about_walltime(settings.get("walltime"), keys):
            raise SpecError(doubt)
        options = settings.get("scheduler_options", {})
        left += [f"scheduler-options.{it}" for it in options if it != "interface"]
        return Defaults(dialect, keys, options.get("interface")), left
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise SpecError(f"{source}: {error}") from None


def is_plain_path(python: str) -> bool:
    return len(shlex.split(python)) == 1 and "$" not in python


def _plain_python(command: str, left: list[str]) -> dict[str, Any]:
    """To dask-jobqueue, `python` is a shell command. A scheduler's job can take only a path."""
    if command == sys.executable:
        return {}
    *_, python = shlex.split(expanded := os.path.expandvars(command)) or [""]
    if is_plain_path(expanded):
        return {"python": python}
    usable = python.startswith("/") and os.access(python, os.X_OK)
    left.append(f"python: {command} (jobs run {python if usable else 'this Python'})")
    return {"python": python} if usable else {}
