"""What jobs take over from the process that creates their cluster: its folder and Dask's config."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..agent.startup import workdir
from ..spec.cluster import DEFAULT_GROUP, INHERITED, ClusterSpec

Key = tuple[str, ...]

# These steer a client, or other ways to start a cluster, and may hold their passwords.
_NOT_FOR_JOBS = (
    "kluster", "jobqueue", "gateway", "kubernetes", "cloudprovider", "coiled", "yarn", "ctl",
    "labextension", "scheduler", "scheduler-address", "scheduler-uri", "shuffle", "config",
    "root-config", "internal-inherit-config", "temporary-directory", "distributed.client",
)  # fmt: skip
_OWN_TLS = "each cluster has TLS keys of its own"
_DECIDED_BY_KLUSTER = {
    "distributed.adaptive": "set minimum, maximum and idle_timeout in the spec",
    "distributed.comm.default-scheme": _OWN_TLS,
    "distributed.comm.tls.ca-file": _OWN_TLS,
    "distributed.comm.tls.client": _OWN_TLS,
    "distributed.comm.tls.scheduler": _OWN_TLS,
    "distributed.comm.tls.worker": _OWN_TLS,
    "distributed.worker.http": "workers serve no HTTP",
    "distributed.worker.resources": "set resources in the spec",
}
# A variable may hold 128 KiB, and the config is sent in base64.
_ROOM = 32_000


def with_surroundings(
    spec: Mapping[str, Any], shares_files: bool = True
) -> tuple[dict[str, Any], list[str]]:
    """Add the folder and config to every job's `env`. Also return notices of what is left out."""
    import dask.config

    config: dict[str, Any] = {}
    variables, notices = {}, []
    defaults = _by_name(dask.config.merge(*dask.config.defaults))
    for key, value in _own_config(defaults).items():
        if why_not := _why_not(key, value, _ROOM - len(json.dumps(config))):
            notices.append(f"Dask's setting {'.'.join(key)} does not reach jobs: {why_not}")
            continue
        section = config
        for part in key[:-1]:
            section = section.setdefault(part, {})
        section[key[-1]] = value
        # A variable goes before the rest, and a job may get one from its site or this process.
        name = "DASK_" + "__".join(key).upper().replace("-", "_")
        if name in os.environ or (_dotted(key) in defaults and name.isidentifier()):
            variables[name] = repr(value)
    if workdir.STAYS in os.environ:  # This process is itself a worker.
        variables[workdir.STAYS] = ""
    if config:
        variables["DASK_INTERNAL_INHERIT_CONFIG"] = dask.config.serialize(config)
    with suppress(FileNotFoundError):  # The folder has been removed.
        variables[workdir.VARIABLE] = json.dumps([str(Path.cwd()) if shares_files else "~"])
    asked = ClusterSpec.parse(spec)
    own = {name for group in asked.groups.values() for name in group.env}
    variables[INHERITED] = " ".join(name for name in variables if name not in own)
    return with_env(asked.given(), variables), notices


def with_env(keys: dict[str, Any], variables: Mapping[str, str]) -> dict[str, Any]:
    """Add variables beneath the `env` of the scheduler, and of every group."""

    def added(shape: dict[str, Any], *, leave: Mapping[str, str]) -> dict[str, Any]:
        own = {name: value for name, value in variables.items() if name not in leave}
        return shape | {"env": own | shape.get("env", {})}

    groups = keys.get("groups") or {DEFAULT_GROUP: {}}
    # The scheduler gets its groups' DASK_ variables anyway, and those may be the spec's own.
    of_dask = {name: value for name, value in variables.items() if name.startswith("DASK_")}
    return keys | {
        "scheduler": added(keys.get("scheduler", {}), leave=of_dask),
        "groups": {name: added(group, leave={}) for name, group in groups.items()},
    }


def _own_config(defaults: Mapping[str, Any]) -> dict[Key, Any]:
    """The settings for jobs that are not Dask's defaults, or that replace a file's."""
    import dask.config

    in_files = _by_name(dask.config.collect())

    def is_own(name: str, value: object) -> bool:
        known = defaults.get(name), in_files.get(name, value)
        return any(repr(it) != repr(value) for it in known)  # An array's == gives no one answer.

    return {
        key: value
        for key, value in _flat(dask.config.config)
        if not _section_among(key, _NOT_FOR_JOBS) and is_own(_dotted(key), value)
    }


def _why_not(key: Key, value: object, room: int) -> str:
    if section := _section_among(key, _DECIDED_BY_KLUSTER):
        return _DECIDED_BY_KLUSTER[section]
    try:
        too_long = len(json.dumps(value)) > room
    except (TypeError, ValueError):
        return "it is not plain data; set it in a worker plugin"
    return "it is too long; set it in a worker plugin" if too_long else ""


def _by_name(config: Mapping[Any, Any]) -> dict[str, Any]:
    return {_dotted(key): value for key, value in _flat(config)}


def _flat(config: Mapping[Any, Any], above: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in list(config.items()):
        if isinstance(value, Mapping):
            yield from _flat(value, (*above, str(name)))
        else:
            yield (*above, str(name)), value


def _dotted(key: Key) -> str:
    """A key's name in one spelling: to Dask, `a_b` and `a-b` are the same."""
    return ".".join(key).replace("_", "-")


def _section_among(key: Key, sections: Iterable[str]) -> str:
    return next((it for it in sections if f"{_dotted(key)}.".startswith(f"{it}.")), "")
