"""Builds a user's environment with uv, once. It needs only the standard library.

The folder may be on NFS, so nothing is locked. A builder holds `KEY.building` by having its draft
in it: a rename onto a folder succeeds only while that folder is empty.
"""

import base64
import hashlib
import json
import os
import platform
import re
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from .node import Fatal
from .versions import release

_HEARTBEAT = 1.0
_SILENT_FOR = 90
"""A build with no heartbeat for this long is dead. NFS keeps a file's old times for less."""
# By release: the packages that an earlier Dask cannot work with, and does not rule out itself.
_TOO_NEW = {
    (2023, 4, 0): ["pandas<2"],
    (2024, 4, 1): ["pandas<2.2"],
    (2024, 6, 0): ["numpy<2"],
    (2025, 1, 0): ["pyarrow<18", "bokeh<3.5"],
    (2026, 1, 0): ["pandas<3"],
}
_GIT_LOGIN = re.compile(r"(?<=git\+)(https?://)([^\s/]+)@([^\s@#;]+)")


def build(request: Mapping[str, Any]) -> Path:
    """The Python of an environment with `dask`, and optionally `packages`, `requirements` (its
    `lines` and `constraints`) and `python`."""
    python = request.get("python") or "{}.{}".format(*sys.version_info)
    dask, packages = request["dask"], sorted(set(request.get("packages", ())))
    # A venv links to its interpreter, which another image or another kind of node may lack.
    place = [platform.machine(), platform.libc_ver(), request.get("image")]
    read = dict(request.get("requirements") or {})
    lines, limits = (list(map(_expanded, read.get(it, ()))) for it in ("lines", "constraints"))
    pins = (request.get("installed") or {}).get("versions", {})
    lines += [f"{name}=={it.partition('+')[0]}" for name, it in pins.items()]
    read = read or pins
    # Without requirements, a build keeps the name that earlier releases gave it.
    inputs = [python, packages, place, *([lines, limits] if read else [])]
    digest = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("KLUSTER_BUILDS") or cache / "kluster" / "environments").absolute()
    target = root / f"dask-{'.'.join(map(str, release(dask)))}-{digest[:16]}"
    if python == "{}.{}".format(*sys.version_info):
        python = sys.executable
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        _once(target, lambda draft: _fill(draft, python, dask, [*packages, *lines], limits))
    except OSError as error:
        raise Fatal(
            f"environment: cannot build in {root}: {error}; set KLUSTER_BUILDS to another folder"
        ) from None
    if not (target / "bin" / "python").exists():
        raise Fatal(f"environment: the Python of {target} is gone; remove that folder")
    return target / "bin" / "python"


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


def _fill(draft: Path, python: str, dask: str, lines: list[str], limits: list[str]) -> None:
    print(f"kluster: building an environment with Dask {dask}", file=sys.stderr, flush=True)
    pinned = {it.partition("==")[0].strip().lower() for it in (*lines, *limits) if "==" in it}
    too_new = [it for before, some in _TOO_NEW.items() if release(dask) < before for it in some]
    limits = [*limits, *(it for it in too_new if it.partition("<")[0] not in pinned)]
    lines, variables = _for_uv(lines)
    if "--require-hashes" not in lines:  # Such a file pins Dask itself.
        lines = [f"dask=={dask}", f"distributed=={dask}", *lines]
    # In files and variables: a URL may hold a secret.
    (draft / "wanted").write_text("\n".join(lines), "utf-8")
    (draft / "limits").write_text("\n".join(limits), "utf-8")
    env = str(draft / "env")
    _uv(draft, {}, "venv", "--relocatable", f"--python={os.path.expanduser(python)}", env)  # noqa: PTH111
    install = "pip", "install", f"--python={env}", "--compile-bytecode", "-rwanted", "-climits"
    _uv(draft, variables, *install)


def _for_uv(lines: list[str]) -> tuple[list[str], dict[str, str]]:
    """Turn into variables what uv would ignore in a file, or read in another way than pip."""
    kept, variables = [], {}
    for line in lines:
        option, _, value = line.partition(" ")
        if option == "--index-url":
            variables["UV_DEFAULT_INDEX"] = value
        elif option == "--pre":
            variables["UV_PRERELEASE"] = "allow"
        elif option == "--trusted-host":
            hosts = variables.get("UV_INSECURE_HOST", os.environ.get("UV_INSECURE_HOST", ""))
            variables["UV_INSECURE_HOST"] = f"{hosts} {value}".strip()
        else:
            kept.append(_GIT_LOGIN.sub(r"\1\3", line))
        if option == "--extra-index-url" and "UV_INDEX_STRATEGY" not in os.environ:
            variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # PyTorch's index relies on it.
    # uv would put a repository's password on git's command line.
    logins = {it[1] + it[3]: unquote(it[2]) for it in _GIT_LOGIN.finditer("\n".join(lines))}
    for at, (url, login) in enumerate(logins.items(), int(os.environ.get("GIT_CONFIG_COUNT") or 0)):
        basic = base64.b64encode((login if ":" in login else f"{login}:").encode()).decode()
        variables |= {
            f"GIT_CONFIG_KEY_{at}": f"http.{url}.extraHeader",
            f"GIT_CONFIG_VALUE_{at}": f"Authorization: Basic {basic}",
            "GIT_CONFIG_COUNT": str(at + 1),
        }
    return kept, variables


def _uv(draft: Path, variables: Mapping[str, str], *arguments: str) -> None:
    beside = Path(sys.executable).parent
    program = shutil.which("uv", path=f"{beside}{os.pathsep}{os.environ.get('PATH', '')}")
    if program is None:
        raise Fatal(f"environment: a build needs uv, in {beside} or on the PATH; install it")
    with (draft / "log").open("w") as log:
        process = subprocess.Popen(
            [program, "--quiet", "--color=never", *arguments],
            cwd=draft,
            # A site's mirror is signed by an authority that only the system knows.
            env={"UV_SYSTEM_CERTS": "1", "UV_NO_WRAP": "1", **os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        while process.poll() is None:
            os.utime(draft)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_HEARTBEAT)
    finally:
        process.kill()
        process.wait()
    if process.returncode:
        said = " ".join((draft / "log").read_text(errors="replace").split())
        said = re.sub(r"://([^\s/]*|[^\s/:]*:(?!\d+/)\S*)@", "://***@", said)
        said = re.sub(r"(://[^\s?]*\?)\S+", r"\1***", said)
        raise Fatal(f"environment: the build failed: {said[-1500:]}")
