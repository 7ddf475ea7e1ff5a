"""A spec's backends as a head would have them, for a client that does some of a head's work."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ..backends.account import blocking
from ..backends.base import Backend
from ..client.sync.building import run_builds
from ..control.model.records import unsaved_record
from ..control.reconcile import preview
from ..control.reconcile.backends import Backends
from ..control.reconcile.builds import builds_of, write_scripts
from ..spec.cluster import ClusterSpec
from .own_jobs import own_account
from .records import Records
from .spec import HeadConfig, policy_keys


def own_backends(spec: ClusterSpec, kinds: Mapping[str, Backend] | None = None) -> Backends:
    unused = {"listen": "127.0.0.1:1", "state_dir": Records().root, "run_as": "self"}
    backends = Backends(HeadConfig.parse(policy_keys(spec) | unused), kinds)
    for backend in backends.named.values():
        backend.own = own_account()  # type: ignore[assignment]
    return backends


def job_scripts(asked: ClusterSpec, spec: ClusterSpec) -> dict[str, str]:
    """The script of each group. `spec` is what is in effect for `asked`."""
    jobs_dir = Records().folder("any").parent
    return blocking(preview.job_scripts(asked, spec, os.getuid(), jobs_dir, own_backends(spec)))


def build_environments(spec: ClusterSpec, kinds: Mapping[str, Backend], cluster_id: str) -> None:
    """Build a new cluster's environments on this host, before there is a head to ask."""
    with tempfile.TemporaryDirectory(prefix="kluster-build-") as scratch:
        record = unsaved_record(spec, os.getuid(), Path(scratch, cluster_id))
        builds = builds_of(record, spec.shapes(), own_backends(spec, kinds))
        run_builds(blocking(write_scripts(builds)), cluster_id)
