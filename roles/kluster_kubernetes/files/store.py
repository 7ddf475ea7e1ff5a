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
    """Return to the copy, unless the store still has its format. No gateway may be running."""
    if COPY.exists() and format_of(STORE) != format_of(COPY):
        for end in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                Path(f"{STORE}{end}").replace(STATE / f"store.undone{end}")
        # As a backup, so that the gateway expects jobs that the copy does not know.
        made = datetime.fromtimestamp(COPY.stat().st_mtime, UTC).isoformat(timespec="seconds")
        with tempfile.TemporaryDirectory() as folder:
            (manifest := Path(folder, "backup.json")).write_text(
                json.dumps({"format": 1, "time": made})
            )
            with tarfile.open(file := f"{folder}/backup.tar.gz", "w:gz") as tar:
                tar.add(manifest, manifest.name)
                tar.add(COPY, STORE.name)
            gateway("restore", file, stdout=subprocess.DEVNULL)
        print(f"Its store is the copy of {made}, since it cannot read the newer one.")
    else:
        print("The store is kept as it is.")
    COPY.unlink(missing_ok=True)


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
