"""Builds a user's environment with uv, once. It needs only the standard library.

The folder may be on NFS, so nothing is locked. A builder holds `KEY.building` by having its draft
in it: a rename onto a folder succeeds only while that folder is empty.
"""

import hashlib
import json
import os
import platform
import re
import secrets
import shutil
import signal
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import projects
from .installer import Installer
from .matching import Matching
from .node import Fatal
from .versions import release

_SILENT_FOR = 90
"""A build with no heartbeat for this long is dead. NFS keeps a file's old times for less."""
_NOTES = "unmatched.json"
_MOST_NOTES = 10
"""The most notices that a gateway takes at once."""
# By release: the packages that an earlier Dask cannot work with, and does not rule out itself.
_TOO_NEW = {
    (2023, 4, 0): ["pandas<2"],
    (2024, 4, 1): ["pandas<2.2"],
    (2024, 6, 0): ["numpy<2"],
    (2025, 1, 0): ["pyarrow<18", "bokeh<3.5"],
    (2026, 1, 0): ["pandas<3"],
}


def build(request: Mapping[str, Any]) -> Path:
    """The Python of an environment with `dask`, and optionally `packages`, `requirements` (its
    `lines` and `constraints`), `python` and what the client has `installed`.

    Requests with the same `revision` get one build, even if a local project is edited between them.
    """
    python = request.get("python") or "{}.{}".format(*sys.version_info)
    dask, packages = request["dask"], sorted(set(request.get("packages", ())))
    # A venv links to its interpreter, which another image or another kind of node may lack.
    place = [platform.machine(), platform.libc_ver(), request.get("image")]
    read, installed = dict(request.get("requirements") or {}), dict(request.get("installed") or {})
    lines, limits = (list(map(_expanded, read.get(it, ()))) for it in ("lines", "constraints"))
    # With only packages, a build keeps the name that earlier releases gave it.
    inputs = [python, packages, place, *([lines, limits] if read else [])]
    # Another index may have what this one has left unmatched.
    inputs += [installed, request.get("indexes") or {}] if installed else []
    lines = [*packages, *lines]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("KLUSTER_BUILDS") or cache / "kluster" / "environments").absolute()
    if python == "{}.{}".format(*sys.version_info):
        python = sys.executable

    def name(*more: object) -> str:
        digest = hashlib.sha256(json.dumps([*inputs, *more], sort_keys=True).encode()).hexdigest()
        return f"dask-{'.'.join(map(str, release(dask)))}-{digest[:16]}"

    def today() -> Path:
        target = root / name(*projects.stamps(lines))
        _once(target, lambda draft: _fill(draft, python, dask, lines, limits, installed))
        return target

    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        revision = any(map(projects.path_in, lines)) and request.get("revision")
        target = _remembered(root / "revisions" / name(revision), today) if revision else today()
    except OSError as error:
        raise Fatal(
            f"environment: cannot build in {root}: {error}; set KLUSTER_BUILDS to another folder"
        ) from None
    if not (target / "bin" / "python").exists():
        raise Fatal(
            f"environment: the Python of {target} is gone, or is not on this node; remove that "
            "folder, or name a Python on a shared disk as python: PATH"
        )
    return target / "bin" / "python"


def notes(python: Path | str = "") -> list[str]:
    """Notices of what the build of a Python, by default this one, has not matched."""
    folder = Path(python or sys.executable).parent.parent
    with suppress(OSError, ValueError):
        if found := json.loads((folder / _NOTES).read_text()):
            return [f"sync: {it.replace('{build}', str(folder))}" for it in found[:_MOST_NOTES]]
    return []


def main() -> None:
    """Build ahead of a job. The second argument is a file with the request, removed once met."""
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    request = Path(sys.argv[2])
    try:
        build(json.loads(request.read_text()))
    except Fatal as error:
        sys.exit(f"kluster: {error}")
    request.unlink(missing_ok=True)


def _remembered(link: Path, today: Callable[[], Path]) -> Path:
    """The build that the link leads to. Without one, today's."""
    link.parent.mkdir(exist_ok=True)
    if link not in link.parent.iterdir() or not link.exists():
        target = today()
        if not link.exists():  # Its build may have been removed.
            link.unlink(missing_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(Path("..", target.name))
    return link.parents[1] / link.readlink().name


def _expanded(line: str) -> str:
    try:
        return re.sub(r"\$\{(\w+)\}", lambda it: os.environ[it[1]], line)
    except KeyError as error:
        raise Fatal(
            f"environment: the requirements use ${{{error.args[0]}}}, which is not set; "
            "export it before you create the cluster, or put it in env"
        ) from None


def _once(target: Path, fill: Callable[[Path], None]) -> None:
    claim = target.with_name(f"{target.name}.building")
    last_beat: tuple[object, float] = None, 0
    # Listing the folder makes NFS drop its memory that the target was not there.
    while target not in target.parent.iterdir():
        if draft := _claimed(claim):
            try:
                if target not in target.parent.iterdir():
                    fill(draft)
                    (draft / "env").rename(target)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
                with suppress(OSError):
                    claim.rmdir()
            return
        with suppress(FileNotFoundError, StopIteration):
            theirs = next(claim.iterdir())
            # By our own clock: the file server's may differ.
            if (beat := (theirs, theirs.stat().st_mtime_ns)) != last_beat[0]:
                last_beat = beat, time.monotonic()
            elif time.monotonic() > last_beat[1] + _SILENT_FOR:
                shutil.rmtree(theirs, ignore_errors=True)
        time.sleep(0.2)


def _claimed(claim: Path) -> Path | None:
    name = secrets.token_hex(8)
    offer = claim.with_name(f".{name}")
    (offer / name).mkdir(parents=True)
    try:
        return offer.rename(claim) / name
    except OSError:
        shutil.rmtree(offer)
        return None


def _fill(
    draft: Path,
    python: str,
    dask: str,
    lines: list[str],
    limits: list[str],
    installed: Mapping[str, Any],
) -> None:
    print(f"kluster: building an environment with Dask {dask}", file=sys.stderr, flush=True)
    uv = Installer(draft, lines)
    uv.create(python)
    # A file with hashes pins Dask itself.
    own = [] if "--require-hashes" in lines else [f"dask=={dask}", f"distributed=={dask}"]
    matching = Matching(uv, installed, dask) if installed else None
    if matching:
        matching.install()
    else:
        pinned = {it.partition("==")[0].strip().lower() for it in (*lines, *limits) if "==" in it}
        caps = [it for before, some in _TOO_NEW.items() if release(dask) < before for it in some]
        limits = [*limits, *(it for it in caps if it.partition("<")[0] not in pinned)]
    if lines or limits or not matching:
        projects.install(uv, lines)
        excludes = matching.not_named(lines) if matching else []
        flags = projects.without_cache(lines)
        uv.install([*own, *lines], *flags, constraints=limits, excludes=excludes)
    if matching:
        (uv.env / _NOTES).write_text(json.dumps(matching.notes()))
