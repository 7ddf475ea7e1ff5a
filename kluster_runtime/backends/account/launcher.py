"""Everything that the gateway does in a Unix account: run a command, and keep a cluster's files.

With `run_as: sudo`, a root-owned copy of this file is the one program that the sudo rule names.
It has no privilege: sudo starts it as the user. It reads one JSON request, and prints one reply.
It needs only the standard library of Python 3.9.
"""

from __future__ import annotations

import base64
import grp
import json
import os
import pwd
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

TYPE_CHECKING = False  # Importing typing would slow every call.
if TYPE_CHECKING:
    from typing import Any

_NOBODY = 65534


def run(argv: list[str], env: dict[str, str], cwd: str, timeout: float) -> dict[str, Any]:
    # Not in a `with`, which would wait for ever for a process that hangs on a disk.
    process = subprocess.Popen(
        argv,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    )
    try:
        out, err = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        err = ""
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL)
            _, err = process.communicate(timeout=1)
        return {"code": None, "out": "", "err": f"{err}{argv[0]} gave no answer in {timeout:g} s"}
    return {"code": process.returncode, "out": out, "err": err}


def write(folder: str, files: dict[str, str]) -> None:
    Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        # A job may be reading the file, and another submit writing it, so it is replaced whole.
        draft = Path(folder, f".{name}.{os.urandom(4).hex()}")
        try:
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(base64.b64decode(content))
            draft.replace(Path(folder, name))
        finally:
            draft.unlink(missing_ok=True)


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


def is_deleted(folder: Path) -> bool:
    """Whether the folder is gone. Raises if it may only be on a disk that is not mounted."""
    with suppress(FileNotFoundError):
        folder.lstat()
        return False
    with suppress(FileNotFoundError):
        # With nothing mounted on it, a mount point is empty, and root's.
        if folder.parent.stat().st_uid == os.getuid() or any(folder.parent.iterdir()):
            return True
    raise FileNotFoundError(f"{folder.parent} is missing or empty; its disk may not be mounted")


def discard(folder: str) -> None:
    """Remove the whole folder. A link, in it or in its place, is removed and never followed."""
    import shutil  # At the top, it would slow every call.

    if Path(folder).is_symlink():
        Path(folder).unlink()
    elif not is_deleted(Path(folder)):
        shutil.rmtree(folder)


VERBS: dict[str, Any] = {verb.__name__: verb for verb in (run, write, tails, remove, discard)}


def refusal(user: pwd.struct_passwd, rules: dict[str, Any]) -> str:
    """Why jobs may not run as this user. Empty if they may."""
    if user.pw_uid < rules["min_uid"] or user.pw_uid in (0, _NOBODY):
        return f"{user.pw_name} is root or a system account"
    with suppress(KeyError):
        if grp.getgrnam(rules["group"]).gr_gid in os.getgrouplist(user.pw_name, user.pw_gid):
            return ""
    return f"{user.pw_name} is not in the group {rules['group']}"


def jobs_dir(user: pwd.struct_passwd, rules: dict[str, Any]) -> Path:
    return Path(user.pw_dir, rules["jobs_dir"].removeprefix("~/").replace("{user}", user.pw_name))


def _confined(verb: str, arguments: dict[str, Any], rules: dict[str, Any]) -> Any:
    user = pwd.getpwuid(os.getuid())
    if reason := refusal(user, rules):
        raise PermissionError(reason)
    if verb == "run":
        backend = rules["backends"][arguments.pop("backend")] if "backend" in arguments else rules
        if arguments["argv"][0] not in backend["commands"]:
            raise PermissionError(f"the launcher runs only {', '.join(backend['commands'])}")
        names = {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}
        arguments["env"] = {**backend["env"], **names, "SHELL": user.pw_shell}
    else:
        folder = Path(arguments["folder"])
        parts = [folder.name, *arguments.get("files", ()), *arguments.get("patterns", ())]
        plain = all(re.fullmatch(r"[\w*][\w.*-]*", name) for name in parts)
        if folder.parent != jobs_dir(user, rules) or not plain:
            raise PermissionError(f"the launcher keeps files only in {jobs_dir(user, rules)}")
    return VERBS[verb](**arguments)


def main(rules: dict[str, Any]) -> None:
    """Serve one request. `kluster gateway launcher` appends a call with the site's rules."""
    try:
        request = json.load(sys.stdin)
        json.dump(_confined(request["verb"], request["arguments"], rules), sys.stdout)
    except (OSError, ValueError, LookupError, TypeError) as error:
        sys.exit(f"kluster-launcher: {error}")
