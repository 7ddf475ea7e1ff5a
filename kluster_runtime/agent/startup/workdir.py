"""The folder that a job's tasks run in."""

import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from .node import Fatal, Settings

VARIABLE = "KLUSTER_WORKDIR"
"""JSON: the folder that the cluster was created from, and then others to import from."""
STAYS = "KLUSTER_STAYS"
"""Set in a job that has a folder of its own: from `working_directory`, or a `cd` in `setup`."""
SANDBOX = "KLUSTER_SANDBOX"
"""The folder to which the batch system has brought the job's input files, if it does that."""


def creators_folders() -> list[str]:
    """Over SSH, the creator has no folder here and gives `~`."""
    return list(map(os.path.expanduser, json.loads(os.environ.get(VARIABLE, "[]"))))


def enter_workdir(settings: Settings) -> None:
    """Enter the job's first folder. A node that lacks the creator's folders goes on without."""
    folders = creators_folders()
    # At the end, so that they shadow nothing in the environment.
    sys.path.extend(filter(None, [*folders, os.environ.get(SANDBOX)]))
    if not (chosen := settings["working_directory"]):
        if folders:
            follow(folders[0])
        return
    path = Path(*folders[:1], Path(os.path.expandvars(chosen)).expanduser())
    try:
        _enter(str(path))
        os.environ[STAYS] = "1"
    except OSError as error:
        if settings["role"] == "worker":  # The scheduler's node need not have the workers' disks.
            raise Fatal(
                f"working_directory: {socket.gethostname()} cannot enter {path}: {error.strerror}"
            ) from None


def follow(folder: str, inode: int | None = None) -> str:
    """Enter a client's folder, unless the job has its own. Returns what went wrong, if anything."""
    if os.environ.get(STAYS):
        return ""
    try:
        _enter(folder)
    except OSError as error:
        sandbox = os.environ.get(SANDBOX)
        with suppress(OSError, RuntimeError):
            _enter(sandbox or str(Path.home()))
        instead = "a sandbox, with only the files that the job was sent" if sandbox else "its home"
        return f"cannot enter your folder {folder} ({error.strerror}), so tasks run in {instead}"
    # A shared folder has the same number on every host. One like /tmp only has the same name.
    if inode not in (None, Path().stat().st_ino):
        return f"seems to have a folder {folder} of its own, so tasks may not see your files"
    return ""


def _enter(folder: str) -> None:
    os.chdir(folder)
    os.environ["PWD"] = folder
