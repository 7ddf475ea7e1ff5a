"""The first moments of a personal head, before its libraries are loaded.

Run as a module, it is `kluster gateway head` without the imports of the other commands.
"""

import gc
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import KlusterError

# Read as libraries load. A head uses neither their default TLS contexts nor plugins.
_UNNEEDED = {"SSL_CERT_FILE": os.devnull, "PYDANTIC_DISABLE_PLUGINS": "1"}


def start_head(folder: Path, brought: Path | None = None) -> None:
    """Run a head until its cluster has ended."""
    standby = None if brought or not _wants_a_standby(folder) else _start_standby(folder)
    with _loading_quickly():
        from .head import run_head

    run_head(folder, brought, standby)


def _wants_a_standby(folder: Path) -> bool:
    """Whether the scheduler is to run beside the head. `run_head` reports missing orders."""
    with suppress(OSError, ValueError, KeyError):
        return bool(json.loads((folder / "head" / "orders.json").read_text())["standby"])
    return False


def _start_standby(folder: Path) -> "subprocess.Popen[bytes]":
    """Start the process that becomes the scheduler. It is given the folder only for `ps`."""
    command = [sys.executable, "-P", "-m", "kluster_runtime.agent.standby", str(folder)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)


@contextmanager
def _loading_quickly() -> Iterator[None]:
    theirs = {name: os.environ.pop(name) for name in _UNNEEDED if name in os.environ}
    os.environ.update(_UNNEEDED)
    gc.disable()
    yield
    gc.freeze()
    gc.enable()
    for name in _UNNEEDED:
        del os.environ[name]
    os.environ.update(theirs)


if __name__ == "__main__":
    try:
        start_head(Path(sys.argv[1]))
    except (KlusterError, OSError) as error:
        sys.exit(f"Error: {error}")
