"""Builds a cluster's environments on this host if it is a login node: nodes may reach no index.

A gateway or a head writes a script for each build (`control/reconcile/builds.py`). A client that
finds such a script on its own disks shares those with the jobs, and runs it.
"""

import logging
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...errors import GatewayError, KlusterError
from ...spec.units import format_time

log = logging.getLogger("kluster")

_PROGRESS_EVERY = 30
_PREFIX = "kluster: "
# A build must land where jobs look for it, so only the script may set these.
_BUILD_FOLDERS = ("KLUSTER_BUILDS", "XDG_CACHE_HOME")


def before_create(call: Callable[..., Any], spec: Mapping[str, Any]) -> None:
    """Build for a site's new cluster. It has no lease yet that a long build could outlast."""
    # An earlier release has no such route, and another machine no such folder.
    with suppress(GatewayError, OSError):
        if not (sys.platform == "linux" and _names_an_environment(spec)):
            return
        if not (offered := call("POST", "/builds", {"spec": spec})["folder"]):
            return
        folder = Path(os.path.normpath(offered))
        if not (folder.is_relative_to(Path.home()) or any(map(_is_own, folder.parents[:2]))):
            return
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700)
        try:
            (folder / "shared").touch()  # The gateway writes only where it finds this.
            answer = call("POST", "/builds", {"spec": spec, "folder": folder.name})
            run_builds(answer["scripts"], folder.name)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def before_jobs(ask: Callable[[str, str, Any], Any], method: str, rest: str, body: Any) -> Any:
    """Pass a request about a cluster on to `ask`, and build what that request calls for."""
    if method == "PATCH" and _names_an_environment(body["spec"]):
        with suppress(GatewayError):  # An earlier release has no such route.
            before_jobs(ask, "POST", "/builds", body)
    answer = ask(method, rest, body)
    if rest == "/builds":
        run_builds(answer.pop("scripts"), answer["id"])
    return answer


def run_builds(scripts: Iterable[str], folder: str) -> None:
    """Run the scripts. A failure is a warning: a node may have a compiler that this host lacks."""
    prefix = f"On {socket.gethostname()}"
    for script in map(Path, scripts):
        is_a_build = re.fullmatch(r"build-\w+\.sh", script.name) and script.parent.name == folder
        if is_a_build and _is_own(script) and (trouble := _run(script, prefix)):
            log.warning("%s, %s. The jobs will try for themselves", prefix, trouble.rstrip("."))


def _names_an_environment(spec: Mapping[str, Any]) -> bool:
    """Whether any part of the spec has an `environment` that is more than a site's name."""
    inner = {key: it for key, it in spec.items() if isinstance(it, Mapping)}
    return "environment" in inner or any(map(_names_an_environment, inner.values()))


def _is_own(path: Path) -> bool:
    with suppress(OSError):
        return sys.platform == "linux" and path.stat().st_uid == os.getuid()
    return False


def _run(script: Path, prefix: str) -> str:
    """Show how the build goes, and return why it has failed, if it has."""
    began, lines, shown_at = time.monotonic(), [], 0.0
    output = script.with_suffix(".0.log")
    with output.open("w") as written, output.open(errors="replace") as read:
        process = subprocess.Popen(
            ["bash", script, "0"],
            env={name: it for name, it in os.environ.items() if name not in _BUILD_FOLDERS},
            stdin=subprocess.DEVNULL,
            stdout=written,
            stderr=written,
        )
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
            lines += read.read().splitlines()
            now = time.monotonic()
            if not shown_at and any(it.startswith(f"{_PREFIX}building") for it in lines):
                log.warning("%s, building an environment, which later clusters reuse", prefix)
                shown_at = now
            elif now > (shown_at or began) + _PROGRESS_EVERY:
                log.warning("%s, still building after %s", prefix, format_time(round(now - began)))
                shown_at = now
    if process.returncode in (-signal.SIGINT, 128 + signal.SIGINT):
        raise KlusterError("the build of the environment was interrupted")
    last = lines[-1].removeprefix(_PREFIX) if lines else "the build was ended"
    return last.removeprefix("environment: ") if process.returncode else ""
