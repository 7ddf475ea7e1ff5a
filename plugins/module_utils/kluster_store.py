"""Copies the gateway's store for an upgrade, and puts the copy back.

It uses nothing of Kluster's, since the new release may not even import, and the old one may be any.
"""

from __future__ import annotations

import fcntl
import os
import signal
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TextIO

PATIENCE = 10
STORE = "store.sqlite"


def as_owner(step: Callable[[Path], object], kept: Path) -> None:
    """Run one of the steps below in the gateway's account, which can write what they read."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        status = 1
        try:
            os.umask(0o077)
            if os.geteuid() == 0:
                owner = kept.parent.stat()
                os.setgroups([])
                os.setgid(owner.st_gid)
                os.setuid(owner.st_uid)
            step(kept)
            status = 0
        except Exception as error:
            os.write(writer, str(error).encode())
        finally:
            os._exit(status)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        said = pipe.read()
    if os.waitpid(child, 0)[1]:
        raise OSError(said)


def keep_store(kept: Path) -> None:
    """End the gateway, and copy its store to `kept`."""
    store, draft = kept.with_name(STORE), kept.with_suffix(".part")
    with without_gateway(kept.parent):
        # After an interrupted run, the new release may have migrated the store already.
        if store.exists() and not (kept.exists() and format_of(kept) < format_of(store)):
            draft.unlink(missing_ok=True)
            with closing(sqlite3.connect(store)) as old, closing(sqlite3.connect(draft)) as new:
                old.backup(new)
            draft.replace(kept)


def require_same_format(kept: Path) -> None:
    if kept.exists() and not suits_old_release(kept):
        day = time.strftime("%Y-%m-%d %H:%M", time.localtime(kept.stat().st_mtime))
        raise OSError(
            f"the earlier release cannot read today's store, only its copy of {day}. Clusters that "
            "began after that would be told to end. If you accept that, set kluster_gateway_force."
        )


def put_store(kept: Path, *, always: bool = False) -> None:
    """End the gateway, and put the copy back if the old release cannot read today's store."""
    with without_gateway(kept.parent):
        if not kept.exists():
            return
        if (suits := suits_old_release(kept)) and not always:
            return kept.unlink()
        for end in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                if not suits:
                    kept.with_name(STORE + end).replace(kept.with_name(f"store.undone{end}"))
                elif end:
                    kept.with_name(STORE + end).unlink()
        kept.replace(kept.with_name(STORE))


def suits_old_release(kept: Path) -> bool:
    store = kept.with_name(STORE)
    try:
        return store.exists() and format_of(store) == format_of(kept)
    except sqlite3.DatabaseError:
        return False


def format_of(store: Path) -> int:
    with closing(sqlite3.connect(store)) as db:
        return int(db.execute("PRAGMA user_version").fetchone()[0])


@contextmanager
def without_gateway(state: Path) -> Iterator[None]:
    """Ends the gateway and holds its lock.

    Stopping its unit would not do: the proxy's next request starts it again.
    """
    with (state / "gateway.lock").open("a+") as lock:
        told: dict[int, float] = {}
        deadline = time.monotonic() + 3 * PATIENCE
        while not take(lock):
            if time.monotonic() > deadline:
                raise OSError(f"the gateway that uses {state} does not end")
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


def take(lock: TextIO) -> bool:
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
