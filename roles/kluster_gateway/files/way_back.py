"""keep-files FOLDER FILE... | put-files FOLDER | keep-store COPY | put-store COPY [left]

Keeps what an old release runs with, and puts it back. It uses nothing of Kluster's, since the
new release may not even import, and the old one may be any.
"""

import fcntl
import filecmp
import json
import os
import shutil
import signal
import sqlite3
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

PATIENCE = 10


def keep_files(folder: Path, *files: Path) -> None:
    draft = folder.with_suffix(".part")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    for number, file in enumerate(files):
        if file.exists():
            copy(file, draft / str(number))
    (draft / "files.json").write_text(json.dumps(list(map(str, files))))
    draft.rename(folder)


def put_files(folder: Path) -> None:
    """Prints those that had changed."""
    for number, name in enumerate(json.loads((folder / "files.json").read_text())):
        file, kept = Path(name), folder / str(number)
        if not kept.exists():
            file.unlink(missing_ok=True)
        elif not (file.exists() and filecmp.cmp(kept, file, shallow=False)):
            # Neither sudo nor systemd reads a file whose name starts with a dot.
            copy(kept, draft := file.with_name(f".{file.name}.part"))
            draft.replace(file)
            print(file)
    shutil.rmtree(folder)


def copy(source: Path, target: Path) -> None:
    shutil.copy2(source, target)
    os.chown(target, source.stat().st_uid, source.stat().st_gid)


def keep_store(kept: Path) -> None:
    store, draft = kept.with_name("store.sqlite"), kept.with_suffix(".part")
    with without_gateway(kept.parent):
        # After an interrupted run, the new release may have migrated the store already.
        if store.exists() and not (kept.exists() and format_of(kept) < format_of(store)):
            draft.unlink(missing_ok=True)
            with closing(sqlite3.connect(store)) as old, closing(sqlite3.connect(draft)) as new:
                old.backup(new)
            draft.replace(kept)


def put_store(kept: Path, left: object = None) -> None:
    """A copy that an interrupted run has `left` may be months behind the store."""
    store = kept.with_name("store.sqlite")
    with without_gateway(kept.parent):
        try:
            usable = store.exists() and format_of(store) == format_of(kept)
        except sqlite3.DatabaseError:
            usable = False
        if left and usable:
            return kept.unlink()
        for end in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                if not usable:
                    Path(f"{store}{end}").replace(kept.with_name(f"store.undone{end}"))
                elif end:
                    Path(f"{store}{end}").unlink()
        kept.replace(store)


def format_of(store: Path) -> int:
    with closing(sqlite3.connect(store)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


@contextmanager
def without_gateway(state: Path) -> Any:
    """Ends the gateway and holds its lock, as its account.

    Stopping its unit would not do: the proxy's next request starts it again.
    """
    owner = state.stat()
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)
    with (state / "gateway.lock").open("a+") as lock:
        told: dict[int, float] = {}
        deadline = time.monotonic() + 3 * PATIENCE
        while not take(lock):
            if time.monotonic() > deadline:
                sys.exit(f"the gateway that uses {state} does not end")
            # A gateway that has just taken the lock has yet to write its process id.
            with suppress(ValueError, ProcessLookupError):
                pid = int(os.pread(lock.fileno(), 20, 0))
                if pid not in told:
                    told[pid] = time.monotonic()
                    os.kill(pid, signal.SIGTERM)
                elif time.monotonic() > told[pid] + PATIENCE:
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.01)
        yield


def take(lock: Any) -> bool:
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


os.umask(0o077)
VERBS = {
    "keep-files": keep_files,
    "put-files": put_files,
    "keep-store": keep_store,
    "put-store": put_store,
}
VERBS[sys.argv[1]](*map(Path, sys.argv[2:]))
