"""Builds a personal cluster's environments on this host, since its nodes may reach no index."""

import logging
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ..backends.account import blocking
from ..backends.base import Backend
from ..errors import KlusterError
from ..spec.cluster import ClusterSpec
from ..spec.units import format_time
from .own_jobs import own_account

log = logging.getLogger("kluster")

_SIGN_OF_LIFE = 30
_SAID = "kluster: "


def build_before_start(spec: ClusterSpec, kinds: Mapping[str, Backend], cluster_id: str) -> None:
    """The cluster has no record yet, and so no lease that a long build could outlast."""
    if not any(it.environment and it.environment.dask for it in spec.shapes().values()):
        return
    from ..control.model.records import unsaved_record  # Most clusters do without these imports.
    from ..control.reconcile.builds import Build, write_scripts
    from .own_backends import own_backends

    with tempfile.TemporaryDirectory(prefix="kluster-build-") as scratch:
        record = unsaved_record(spec, os.getuid(), Path(scratch, cluster_id))
        backends = own_backends(spec, kinds)
        builds = [Build(record, it, backends.of(record, it)) for it in spec.shapes()]
        run_builds(blocking(write_scripts(builds)), str(spec.name))


def run_builds(scripts: Iterable[str], cluster: str) -> None:
    """One that fails stops nothing: a node may have the compiler or the index that this lacks."""
    for script in scripts:
        prefix = f"Cluster {cluster}: on {socket.gethostname()}"
        if trouble := _run(Path(script), prefix):
            log.warning("%s, %s. Its jobs will try for themselves", prefix, trouble.rstrip("."))


def _run(script: Path, prefix: str) -> str:
    """Show how the build goes, and return why it has failed, if it has."""
    began, lines, shown_at = time.monotonic(), [], 0.0
    output = script.with_suffix(".0.log")
    with output.open("w") as written, output.open(errors="replace") as read:
        process = subprocess.Popen(
            ["bash", script, "0"],
            env=own_account().env,
            stdin=subprocess.DEVNULL,
            stdout=written,
            stderr=written,
        )
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
            lines += read.read().splitlines()
            now = time.monotonic()
            if not shown_at and any(it.startswith(f"{_SAID}building") for it in lines):
                log.warning("%s, building an environment, which later clusters reuse", prefix)
                shown_at = now
            elif now > (shown_at or began) + _SIGN_OF_LIFE:
                log.warning("%s, still building after %s", prefix, format_time(round(now - began)))
                shown_at = now
    if process.returncode in (-signal.SIGINT, 128 + signal.SIGINT):
        raise KlusterError("the build of the environment was interrupted")
    last = lines[-1].removeprefix(_SAID) if lines else "the build was ended"
    return last.removeprefix("environment: ") if process.returncode else ""
