"""Starts this job's program again, as the batch system started it."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

BUILT = "KLUSTER_BUILT"
"""Set for the Python of a build: the Python that the job began in."""

_variables: dict[str, str] = {}
_folder = "/"


def remember_start() -> None:
    """Call this before the job changes its variables or its folder."""
    global _folder
    _variables.update(os.environ)
    if BUILT in _variables:
        _variables["PATH"] = _variables["PATH"].partition(os.pathsep)[2]
    with suppress(OSError):  # It has been removed.
        _folder = str(Path.cwd())


def first_start() -> tuple[list[str], dict[str, str], str]:
    """The command, the variables and the folder that the job began with."""
    variables = dict(_variables)
    return [variables.pop(BUILT, sys.executable), *sys.argv], variables, _folder


def become(python: Path) -> NoReturn:
    """Go on in the Python of a build."""
    (first, *arguments), variables, folder = first_start()
    path = f"{python.parent}{os.pathsep}{variables.get('PATH', os.defpath)}"
    os.chdir(folder)
    os.execve(python, [str(python), *arguments], variables | {BUILT: first, "PATH": path})


def todays_request(request: Mapping[str, Any], reloaded: Mapping[str, Any]) -> dict[str, Any]:
    """A job's request for its build, with the keys of the latest reload."""
    ours = {key: it for key, it in reloaded.items() if key != "installed" or request.get("sync")}
    return {**request, **ours}
