"""The local projects and wheels among a build's requirements, which change under one name."""

import hashlib
import os
import re
import shutil
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from .installer import Installer, UvFailed
from .node import Fatal

_LOCAL = re.compile(
    r"(-e +|--find-links +)?([\w.-]+ *(\[.*?\])? *@ *)?"
    r"((?P<git>git\+)?file:(//(localhost)?)?(?P<url>/[^#\[;]*)|(?P<path>/[^\[;]*))"
)
# What tools and runs leave in a project. No wheel has it.
_LEFT_BEHIND = re.compile(r"\..*|__pycache__|.*\.(egg-info|pyc|ipynb|log|out)")
_OUTPUT = ("build", "dist")
_OF_A_TOOL = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
# An editable project's Python is read from its folder, so only these call for a new build.
_COMPILED = re.compile(
    r"setup\.(py|cfg)|(pyproject|Cargo)\.toml|CMakeLists\.txt|meson\.build"
    r"|.*\.(c|cc|cpp|cxx|cu|h|hpp|pyx|pxd|pxi|rs|[fF](90|95)?)"
)
_LARGEST_READ = 2**20


def path_in(line: str) -> Path | None:
    # uv expands variables, and options such as --hash may follow.
    if not (found := _LOCAL.match(os.path.expandvars(line).partition(" --")[0].strip())):
        return None
    url = found["url"] and (found["url"].partition("@")[0] if found["git"] else found["url"])
    return Path((unquote(url) if url else found["path"]).strip())


def stamps(lines: Sequence[str]) -> Iterator[str]:
    """For each local line, a text that changes with what the line would install."""
    for line in lines:
        if not (path := path_in(line)):
            continue
        digest = hashlib.sha256()
        if "git+file:" in line:
            with suppress(OSError):
                digest.update(
                    subprocess.run(["git", "ls-remote", path], capture_output=True).stdout
                )
        else:
            for file in _files(path):
                if not line.startswith("-e") or _COMPILED.fullmatch(file.name):
                    with suppress(OSError):
                        digest.update(os.fsencode(f"{file}\0") + _state(file))
        yield digest.hexdigest()


def install(uv: Installer, lines: Sequence[str]) -> None:
    """Install the local ones as they are today. uv would take a project's last wheel."""
    local = {it: path for it in lines if (path := path_in(it)) and not it.startswith("--")}
    if not local:
        return
    # setuptools would add what an earlier build has left in `build`, such as a deleted module.
    scratch = f".kluster-{uv.draft.name}"
    (config := uv.draft / "setup.cfg").write_text(f"[build]\nbuild_base = {scratch}\n")
    uv.variables["DIST_EXTRA_CONFIG"] = str(config)
    try:
        uv.install(local, "--no-deps", "--reinstall")
    except UvFailed:
        if missing := next((it for it in local.values() if not it.exists()), None):
            raise Fatal(
                f"environment: the build failed: {socket.gethostname()} has no {missing}. Put it "
                "on a shared disk; or install it where your client runs, and set sync: true"
            ) from None
        raise
    finally:
        del uv.variables["DIST_EXTRA_CONFIG"]
        for path in local.values():
            shutil.rmtree(path / scratch, ignore_errors=True)


def without_cache(lines: Sequence[str]) -> list[str]:
    """uv's flags to read the wheels of --find-links folders anew. It caches them by name alone."""
    folders = filter(None, (path_in(it) for it in lines if it.startswith("--find-links")))
    names = {wheel.name.partition("-")[0] for it in folders for wheel in it.glob("*.whl")}
    return [f"--reinstall-package={it}" for it in sorted(names) if re.fullmatch(r"[\w.]+", it)]


def _files(top: Path) -> Iterator[Path]:
    if top.is_file():
        yield top
    seen = set()
    for name, folders, files in os.walk(top, followlinks=True):
        folder = Path(name)
        is_output = folder.parent == top and folder.name in _OUTPUT
        is_a_tools = folder != top and _OF_A_TOOL.intersection([*folders, *files])
        if is_output or is_a_tools or folder.resolve() in seen:
            folders.clear()
            continue
        seen.add(folder.resolve())
        folders[:] = sorted(it for it in folders if not _LEFT_BEHIND.fullmatch(it))
        named = (folder / it for it in sorted(files) if not _LEFT_BEHIND.fullmatch(it))
        yield from filter(os.path.isfile, named)


def _state(file: Path) -> bytes:
    """Not a small file's time: a build may write a file of its own again, such as `_version.py`."""
    stat = file.stat()
    if stat.st_size > _LARGEST_READ:
        return f"{stat.st_size} {stat.st_mtime_ns}".encode()
    return hashlib.sha256(file.read_bytes()).digest()
