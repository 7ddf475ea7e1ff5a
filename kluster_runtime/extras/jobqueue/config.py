"""Reads dask-jobqueue's settings as defaults for a personal cluster.

dask-jobqueue is imported only for a user who has such settings, since it loads all of Dask.
"""

from typing import Any

from ...spec.cluster import ClusterSpec
from .dialects import dialect_of

_AS_GOOD_AS_UNSET: dict[str, list[object]] = {
    "name": ["dask-worker"],
    "shebang": ["#!/usr/bin/env bash", "#!/bin/bash", "#!/usr/bin/env condor_submit"],
    "worker_command": ["distributed.cli.dask_worker"],
}


def settings_for(backend: str) -> list[str]:
    section = dialect_of(backend).section
    return [f"jobqueue.{section}.{key.replace('_', '-')}" for key in own_settings(section)]


def own_settings(section: str) -> dict[str, Any]:
    """What the user has set in a section, by the names of dask-jobqueue's arguments."""
    import dask.config

    name = f"jobqueue.{section}"
    shipped = dask.config.get(name, {}, config=dask.config.merge(*dask.config.defaults))
    # By identity, since a user may have chosen the very walltime that dask-jobqueue ships.
    own = {
        key.replace("-", "_"): value
        for key, value in (dask.config.get(name, None) or {}).items()
        if value not in (None, [], {}) and value is not shipped.get(key)
    }
    return {key: it for key, it in own.items() if it not in _AS_GOOD_AS_UNSET.get(key, ())}


def with_jobqueue(spec: ClusterSpec) -> tuple[ClusterSpec, list[str]]:
    """Lay the spec over dask-jobqueue's settings. Also returns a notice of those not followed."""
    if not (settings := own_settings((dialect := dialect_of(spec.backend)).section)):
        return spec, []
    from .defaults import from_config

    defaults, left = from_config(dialect, settings)
    notice = f"jobqueue.{dialect.section}: Kluster does not follow {'; '.join(left)}"
    return defaults.beneath(spec), [notice] if left else []
