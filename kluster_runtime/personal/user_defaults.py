"""What a user has set up for their batch system, as defaults beneath a personal cluster's spec."""

import os
from collections.abc import Callable
from typing import Any

from .. import plugins
from ..errors import SpecError
from ..spec.cluster import DEFAULT_GROUP, SCHEDULER, ClusterSpec, Group
from ..spec.effective import SCHEDULER_WALLTIME, layered
from ..spec.units import format_time

UserDefaults = Callable[[ClusterSpec], tuple[ClusterSpec, list[str]]] | None
"""A function that takes the place of the plugins for `user defaults`."""

_KEYS = {
    "SBATCH_ACCOUNT": "account",
    "SBATCH_PARTITION": "queue",
    "SBATCH_QOS": "qos",
    "SBATCH_TIMELIMIT": "walltime",
    "PBS_ACCOUNT": "account",
}
_DIRECTIVES = {
    "SBATCH_CLUSTERS": "--clusters",
    "SBATCH_CONSTRAINT": "--constraint",
    "SBATCH_RESERVATION": "--reservation",
    "SBATCH_WCKEY": "--wckey",
}
# How the variables start that would change a job that the user submitted.
_PREFIXES = {
    "slurm": ("SBATCH_", "SLURM_CLUSTERS", "SLURM_HINT"),
    "pbs": ("PBS_ACCOUNT",),
}


def with_user_defaults(
    spec: ClusterSpec, user_defaults: UserDefaults = None
) -> tuple[ClusterSpec, list[str]]:
    """Lay the spec over `jobqueue.yaml`, over the shell's variables, for each backend in turn.

    Also returns notices of the settings that cannot be followed.
    """
    spec = spec.changed(groups=spec.groups or {DEFAULT_GROUP: Group()})
    notices: list[str] = []
    layers = [user_defaults] if user_defaults else plugins.load("user defaults")
    for backend in spec.backends():
        groups = {name: it for name, it in spec.groups.items() if spec.backend_of(name) == backend}
        part = spec.changed(backend=backend, groups=groups)
        for with_defaults in (*layers, _with_variables):
            part, unfollowed = with_defaults(part)
            notices += unfollowed
        spec = spec.changed(groups=spec.groups | {name: part.groups[name] for name in groups})
        if spec.backend_of(SCHEDULER) == backend:
            spec = spec.changed(scheduler=part.scheduler)
        elif spec.backend_of(SCHEDULER) == "local" and part.scheduler.interface:
            # That is where dask-jobqueue has its own.
            spec = spec.with_shape(SCHEDULER, interface=part.scheduler.interface)
    return spec, notices


def _with_variables(spec: ClusterSpec) -> tuple[ClusterSpec, list[str]]:
    notices = []
    defaults: dict[str, Any] = {"local_directory": folder} if (folder := _temporary()) else {}
    unfollowed = []
    for name, value in _variables(spec.backend).items():
        if name in _KEYS or name in _DIRECTIVES:
            defaults = layered(Group(), defaults, _keys_for(name, value)).set_keys()
        else:
            unfollowed.append(name)
    if unfollowed:
        notices.append(
            f"Kluster does not follow {', '.join(unfollowed)}; "
            "ask for the same in the spec, with a key or in directives"
        )
    if not defaults:
        return spec, notices
    # The scheduler must outlive its workers, and takes the account that all groups name.
    shared = {
        key: it for key, it in defaults.items() if key != "walltime" or it > SCHEDULER_WALLTIME
    }
    accounts = {group.account for group in spec.groups.values()}
    if len(accounts) == 1 and all(accounts):
        shared.pop("account", None)
    groups = {name: layered(it, defaults) for name, it in spec.groups.items()}
    return spec.changed(groups=groups, scheduler=layered(spec.scheduler, shared)), notices


def settings_for(backend: str) -> list[str]:
    """The names of the user's settings that `with_user_defaults` looks at."""
    return [*_variables(backend), *(["Dask's temporary-directory"] if _temporary() else [])]


def _variables(backend: str | None) -> dict[str, str]:
    prefixes = _PREFIXES.get(str(backend), ())
    return {name: it for name, it in sorted(os.environ.items()) if it and name.startswith(prefixes)}


def _keys_for(name: str, value: str) -> dict[str, Any]:
    from ..backends.slurm.replies import time_limit

    if name in _DIRECTIVES:
        return Group.parse({"directives": f"{_DIRECTIVES[name]}={value}"}, name).set_keys()
    if _KEYS[name] == "walltime":
        if (seconds := time_limit(value)) is None:
            raise SpecError(f"{name}: {value!r} is not a time; write it as in 01:30:00")
        value = format_time(seconds)
    return Group.parse({_KEYS[name]: value}, name).set_keys()


def _temporary() -> str | None:
    import dask.config

    folder = dask.config.get("temporary-directory", None)
    return str(folder) if folder else None
