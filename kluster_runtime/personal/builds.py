"""Builds a new personal cluster's environments on this host, before there is a head to ask."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ..backends.account import blocking
from ..backends.base import Backend
from ..client.sync.building import run_builds
from ..spec.cluster import ClusterSpec


def build_before_start(spec: ClusterSpec, kinds: Mapping[str, Backend], cluster_id: str) -> None:
    """The cluster has no record yet, and so no lease that a long build could outlast."""
    if not any(it.environment and it.environment.dask for it in spec.shapes().values()):
        return
    from ..control.model.records import unsaved_record  # Most clusters do without these imports.
    from ..control.reconcile.builds import builds_of, write_scripts
    from .own_backends import own_backends

    with tempfile.TemporaryDirectory(prefix="kluster-build-") as scratch:
        record = unsaved_record(spec, os.getuid(), Path(scratch, cluster_id))
        builds = builds_of(record, spec.shapes(), own_backends(spec, kinds))
        run_builds(blocking(write_scripts(builds)), cluster_id)
