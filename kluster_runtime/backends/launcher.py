"""Everything that the gateway does in a Unix account: run a command, and keep a cluster's files.

Requests and replies are JSON data, and only the standard library is used.
"""

import base64
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any


def run(argv: list[str], env: dict[str, str], cwd: str, timeout: float) -> dict[str, Any]:
    with subprocess.Popen(
        argv,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return {"code": None, "out": "", "err": f"{argv[0]} gave no answer in {timeout:g} s"}
    return {"code": process.returncode, "out": out, "err": err}


def write(folder: str, files: dict[str, str]) -> None:
    Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        # A job may be reading the file, so it is replaced whole.
        draft = Path(folder, f".{name}.new")
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(base64.b64decode(content))
        draft.replace(Path(folder, name))


def tails(folder: str, patterns: list[str], most_files: int, most_bytes: int) -> dict[str, str]:
    """The ends of the newest files of each pattern."""
    found = {}
    for pattern in patterns:
        paths = (path for path in Path(folder).glob(pattern) if path.is_file())
        for path in sorted(paths, key=lambda path: path.stat().st_mtime)[-most_files:]:
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - most_bytes))
                found[path.name] = file.read(most_bytes).decode(errors="replace")
    return found


def remove(folder: str, patterns: list[str]) -> None:
    for pattern in patterns:
        for path in Path(folder).glob(pattern):
            path.unlink(missing_ok=True)


VERBS: dict[str, Any] = {"run": run, "write": write, "tails": tails, "remove": remove}
