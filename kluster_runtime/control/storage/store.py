"""The gateway's state, in SQLite."""

import asyncio
import json
import os
import sqlite3
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...errors import GatewayError
from ..model.identity import User
from ..model.records import ENDED, ClusterRecord
from .record_text import read_record, record_text

# Entry N takes a store from format N to N + 1. Released entries never change.
MIGRATIONS = [
    """
    CREATE TABLE clusters (
        id TEXT PRIMARY KEY,
        user TEXT NOT NULL,
        issuer TEXT NOT NULL,
        name TEXT NOT NULL,
        ended INTEGER NOT NULL,
        record TEXT NOT NULL
    );
    CREATE INDEX clusters_by_user ON clusters (user, issuer, name);
    CREATE INDEX clusters_not_ended ON clusters (ended) WHERE NOT ended;
    CREATE TABLE paused_profiles (name TEXT PRIMARY KEY, until REAL NOT NULL);
    CREATE TABLE spent_tickets (ticket TEXT PRIMARY KEY, expires REAL NOT NULL);
    """,
]
FORMAT = len(MIGRATIONS)
PRUNED_IDS = "pruned-ids.txt"
"""The clusters whose records were deleted. It is beside the store, to outlast damage to that."""
_MOST_ENDED = 200
_MOST_KEYS = 1000
_BATCH = 50
_STOP_TIME = "json_extract(record, '$.stop_time')"


class NewerStore(GatewayError):
    pass


def require_known_format(path: Path) -> None:
    """Refuse a newer release's store."""
    # One that is missing or damaged is left to whoever opens it.
    with suppress(sqlite3.Error), _untouched(path) as db:
        _known_format(db, path)


def read_not_ended(path: Path) -> list[ClusterRecord]:
    """The clusters that have not ended, whether or not a gateway has the store open."""
    try:
        path.stat()
    except FileNotFoundError:
        return []
    with _explained(path), _untouched(path) as db:
        if not _known_format(db, path):
            return []
        rows = db.execute("SELECT record FROM clusters WHERE NOT ended")
        return [read_record(text) for (text,) in rows]


def _untouched(path: Path) -> closing[sqlite3.Connection]:
    """Open the store read-only, or closing it would change it, and make no file beside it."""
    how = "mode=ro" if Path(f"{path}-wal").exists() else "mode=ro&immutable=1"
    return closing(_connect(path, how))


def _known_format(db: sqlite3.Connection, path: Path) -> int:
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT:
        raise NewerStore(
            f"{path} has format {found}, and this release reads up to {FORMAT}; "
            "install the release that wrote it"
        )
    return found


def copy_store(path: Path, copy: Path) -> None:
    """Copy the store as it is at one moment, even while a gateway writes to it."""
    try:
        with closing(_connect(path, "mode=ro")) as db:
            db.execute("VACUUM INTO ?", (str(copy),))
    except sqlite3.Error as error:
        raise GatewayError(f"the store {path} cannot be copied: {error}") from None


def _connect(path: Path, how: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?{how}", uri=True)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise GatewayError(f"the gateway cannot use its store {path}: {error}") from None
    except ValidationError as error:  # Its own message would quote the record's keys.
        where = ".".join(map(str, error.errors()[0]["loc"])) or "its text"
        raise GatewayError(
            f"the store {path} has a record that this release cannot read, at {where}; "
            "install the release that wrote it, or restore a backup"
        ) from None


def pruned_ids(folder: Path) -> set[str]:
    path = folder / PRUNED_IDS
    return set(path.read_text(errors="replace").split()) if path.exists() else set()


def note_pruned(folder: Path, ids: Collection[str]) -> None:
    try:
        handle = os.open(folder / PRUNED_IDS, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        with os.fdopen(handle, "w") as file:
            # The break comes first, in case a full disk has cut the last line short.
            file.writelines(f"\n{it}" for it in ids)
            file.flush()
            os.fsync(handle)
    except OSError as error:
        raise GatewayError(f"{folder / PRUNED_IDS} cannot be written: {error.strerror}") from None


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.on_delete: list[Callable[[str], None]] = []
        """Each is called with the id of a cluster whose record has been deleted."""
        require_known_format(path)
        path.touch(mode=0o600)
        with _explained(self.path):
            self._db = sqlite3.connect(path, isolation_level=None)
            found = _known_format(self._db, path)
            self._db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"
            )
            for done, script in enumerate(MIGRATIONS[found:], start=found + 1):
                self._db.executescript(f"BEGIN; {script}; PRAGMA user_version = {done}; COMMIT")

    def close(self) -> None:
        self._db.close()

    def save(self, record: ClusterRecord) -> None:
        user, ended = record.user, record.status in ENDED
        # A row moves last as it ends, so that an old cluster is then among its user's latest.
        last = "(SELECT max(rowid) + 1 FROM clusters)"
        self._execute(
            "INSERT INTO clusters VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) "
            "DO UPDATE SET ended = excluded.ended, record = excluded.record, "
            f"rowid = CASE WHEN excluded.ended > ended THEN {last} ELSE rowid END",
            (record.id, user.name, user.issuer, record.name, ended, record_text(record)),
        )
        if ended:  # Its keys and variables are still in the write-ahead log.
            self._empty_log()

    def _empty_log(self) -> None:
        """Empty the write-ahead log, unless a backup is reading it: waiting would halt the loop."""
        [(patience,)] = self._execute("PRAGMA busy_timeout")
        self._execute("PRAGMA busy_timeout = 0")
        try:
            self._execute("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self._execute(f"PRAGMA busy_timeout = {patience}")

    def get(self, cluster_id: str) -> ClusterRecord | None:
        return next(iter(self._select("id = ?", cluster_id)), None)

    def not_ended(self) -> list[ClusterRecord]:
        return self._select("NOT ended ORDER BY rowid")

    def ended(self, user: User, name: str | None = None) -> list[ClusterRecord]:
        """The user's clusters that ended last, newest first."""
        where = "ended AND user = ? AND issuer = ? AND name = coalesce(?, name)"
        order = "ORDER BY rowid DESC LIMIT ?"
        found = self._select(f"{where} {order}", user.name, user.issuer, name, _MOST_ENDED)
        return sorted(found, key=lambda it: -it.start_time)

    def created_with(self, user: User, key: str) -> ClusterRecord | None:
        """The one of the user's latest clusters whose `request` has this key."""
        latest = "SELECT rowid FROM clusters WHERE user = ? AND issuer = ? ORDER BY rowid DESC"
        where = f"rowid IN ({latest} LIMIT {_MOST_KEYS}) AND instr(record, ?)"
        found = self._select(where, user.name, user.issuer, key)
        return next((it for it in found if it.request and it.request.key == key), None)

    def ended_since(self, time: float, user: User | None) -> AsyncIterator[ClusterRecord]:
        return self._walk(user, f"{_STOP_TIME} >= ?", time)

    def to_prune(self, records: float, folders: float) -> AsyncIterator[ClusterRecord]:
        """The clusters that ended before `records`, or before `folders` and still have a folder."""
        has_folder = "json_extract(record, '$.pruned') IS NOT 1"
        due = f"{_STOP_TIME} < ? OR ({_STOP_TIME} < ? AND {has_folder})"
        return self._walk(None, due, records, folders)

    def delete(self, cluster_id: str) -> None:
        """Delete an ended cluster's record for good: no restore brings it back."""
        note_pruned(self.path.parent, [cluster_id])
        self._execute("DELETE FROM clusters WHERE id = ? AND ended", (cluster_id,))
        for hook in self.on_delete:
            hook(cluster_id)

    def drop(self, ids: Collection[str]) -> None:
        """Take these clusters out of a backup's store, in which they may still run."""
        where = "id IN (SELECT value FROM json_each(?))"
        self._execute(f"DELETE FROM clusters WHERE {where}", (json.dumps(list(ids)),))

    def try_write(self) -> None:
        """Raises what a write would, and changes nothing."""
        if not self.path.exists():
            raise GatewayError(f"the store {self.path} has been removed; restore a backup")
        self._execute(f"PRAGMA user_version = {FORMAT}")

    def is_whole(self) -> bool:
        with suppress(sqlite3.DatabaseError, ValidationError):
            for (text,) in self._db.execute("SELECT record FROM clusters"):
                read_record(text)
            return bool(self._db.execute("PRAGMA quick_check").fetchall() == [("ok",)])
        return False

    def take_from(self, other: "Store") -> None:
        """Copy in every row that can still be read in `other`, over the same rows here."""
        with _explained(self.path), self._db:
            self._db.execute("BEGIN")
            for table in ("clusters", "paused_profiles", "spent_tickets"):
                for row in other._readable(table):
                    marks = ", ".join("?" * len(row))
                    self._db.execute(f"INSERT OR REPLACE INTO {table} VALUES ({marks})", row)

    def _readable(self, table: str) -> Iterator[tuple[object, ...]]:
        with suppress(sqlite3.DatabaseError):
            for row in self._db.execute(f"SELECT * FROM {table} ORDER BY rowid"):
                with suppress(ValidationError):
                    if table != "clusters" or read_record(row[-1]):
                        yield row

    def paused_profiles(self) -> dict[str, float]:
        return dict(self._execute("SELECT name, until FROM paused_profiles"))

    def pause_profile(self, name: str, until: float) -> None:
        self._execute("INSERT OR REPLACE INTO paused_profiles VALUES (?, ?)", (name, until))

    def spend(self, ticket: str, expires: float, now: float) -> bool:
        """Whether this is the ticket's first use."""
        with _explained(self.path):
            self._db.execute("DELETE FROM spent_tickets WHERE expires < ?", (now,))
            insert = "INSERT OR IGNORE INTO spent_tickets VALUES (?, ?)"
            return self._db.execute(insert, (ticket, expires)).rowcount == 1

    def _execute(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        with _explained(self.path):
            return self._db.execute(statement, values).fetchall()

    def _select(self, condition: str, *values: object) -> list[ClusterRecord]:
        with _explained(self.path):
            rows = self._db.execute(f"SELECT record FROM clusters WHERE {condition}", values)
            return [read_record(text) for (text,) in rows]

    async def _walk(
        self, user: User | None, condition: str, *values: object
    ) -> AsyncIterator[ClusterRecord]:
        """Ended clusters, a few at a time: years of them must not hold up the loop."""
        whose, names = ("AND user = ? AND issuer = ?", astuple(user)) if user else ("", ())
        found = self._execute(f"SELECT rowid FROM clusters WHERE ended {whose}", names)
        rows = [row for (row,) in found]
        for start in range(0, len(rows), _BATCH):
            some = ", ".join(map(str, rows[start : start + _BATCH]))
            where = f"rowid IN ({some}) AND ended {whose} AND ({condition})"
            for record in self._select(where, *names, *values):
                yield record
            await asyncio.sleep(0)
