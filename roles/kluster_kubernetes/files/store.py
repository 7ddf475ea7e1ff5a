"""backup | restore | restore-if-lost | keep | put-back

Works on the gateway's store, in a pod that has its volume and its config. That pod's release may be
any, so this imports nothing of Kluster's, and runs only commands that every release has.
"""

import hashlib
import json
import os
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import yaml

STATE = Path(yaml.safe_load(Path(os.environ["KLUSTER_CONFIG"]).read_text())["state_dir"])
STORE, COPY = STATE / "store.sqlite", STATE / "store.previous"


def backup() -> None:
    """Print a backup, and its checksum to standard error."""
    with tempfile.TemporaryDirectory() as folder:
        gateway("backup", file := f"{folder}/backup.tar.gz", stdout=subprocess.DEVNULL)
        content = Path(file).read_bytes()
    sys.stdout.buffer.write(content)
    print(hashlib.sha256(content).hexdigest(), file=sys.stderr)


def restore() -> None:
    gateway("restore", "-")


def restore_if_lost() -> None:
    if STORE.exists():
        sys.stdin.buffer.read()
    else:
        restore()


def keep() -> None:
    """Copy the store, and say so. A gateway that has never run has none."""
    if not STORE.exists():
        return
    (draft := STATE / "store.part").unlink(missing_ok=True)
    with closing(sqlite3.connect(STORE)) as old, closing(sqlite3.connect(draft)) as new:
        old.backup(new)
    draft.replace(COPY)
    print("Kept")


def put_back() -> None:
    """Leave a store that this pod's release can read. No gateway may be running."""
    if not COPY.exists():
        print("The store is kept as it is.")
    elif format_of(STORE) != format_of(COPY):
        for end in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                Path(f"{STORE}{end}").replace(STATE / f"store.undone{end}")
        print(f"The store had a newer format, so it is now the copy of {restore_copy()}.")
    elif is_readable():
        print("The store is kept as it is.")
    else:
        print(f"The records that it cannot read are replaced from the copy of {restore_copy()}.")
    COPY.unlink(missing_ok=True)


def is_readable() -> bool:
    """A faulty release may write records that this one refuses. A backup reads every record."""
    with tempfile.TemporaryDirectory() as folder:
        command = "kluster", "gateway", "backup", f"{folder}/backup.tar.gz"
        return subprocess.run(command, capture_output=True).returncode == 0


def restore_copy() -> str:
    """Restore it as a backup, so that the gateway expects later jobs. Return when it was made."""
    made = datetime.fromtimestamp(COPY.stat().st_mtime, UTC).isoformat(timespec="seconds")
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "backup.json")
        manifest.write_text(json.dumps({"format": 1, "time": made}))
        with tarfile.open(file := f"{folder}/backup.tar.gz", "w:gz") as tar:
            tar.add(manifest, manifest.name)
            tar.add(COPY, STORE.name)
        gateway("restore", file, stdout=subprocess.DEVNULL)
    return made


def format_of(store: Path) -> int | None:
    if store.exists():
        with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(store)) as db:
            return int(db.execute("PRAGMA user_version").fetchone()[0])
    return None


def gateway(*arguments: str, stdout: int | None = None) -> None:
    if status := subprocess.call(["kluster", "gateway", *arguments], stdout=stdout):
        sys.exit(status)


os.umask(0o077)
VERBS = {
    "backup": backup,
    "restore": restore,
    "restore-if-lost": restore_if_lost,
    "keep": keep,
    "put-back": put_back,
}
try:
    VERBS[sys.argv[1]]()
except (OSError, sqlite3.Error) as error:
    sys.exit(f"Error: {error}, in {STATE}. If its disk is full or the store damaged, mend that.")
