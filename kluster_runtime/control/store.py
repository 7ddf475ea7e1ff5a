"""The gateway's state, in SQLite."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import GatewayError
from .identity import User
from .records import ENDED, ClusterRecord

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
_MOST_ENDED = 200


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch(mode=0o600)
        with self._explained():
            self._db = sqlite3.connect(path, isolation_level=None)
            (found,) = self._db.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                self._db.close()
                raise GatewayError(
                    f"{path} has format {found}, and this release reads up to {FORMAT}; "
                    "install the release that wrote it"
                )
            self._db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"
            )
            for done, script in enumerate(MIGRATIONS[found:], start=found + 1):
                self._db.executescript(f"BEGIN; {script}; PRAGMA user_version = {done}; COMMIT")

    def close(self) -> None:
        self._db.close()

    def save(self, record: ClusterRecord) -> None:
        user, ended = record.user, record.status in ENDED
        with self._explained():
            self._db.execute(
                "INSERT INTO clusters VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) "
                "DO UPDATE SET ended = excluded.ended, record = excluded.record",
                (record.id, user.name, user.issuer, record.name, ended, record.model_dump_json()),
            )
            if ended:  # Its keys and variables are still in the write-ahead log.
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def get(self, cluster_id: str) -> ClusterRecord | None:
        return next(iter(self._select("id = ?", cluster_id)), None)

    def not_ended(self) -> list[ClusterRecord]:
        return self._select("NOT ended ORDER BY rowid")

    def ended(self, user: User, name: str | None = None) -> list[ClusterRecord]:
        """The user's latest, newest first."""
        where = "ended AND user = ? AND issuer = ? AND name = coalesce(?, name)"
        order = "ORDER BY rowid DESC LIMIT ?"
        return self._select(f"{where} {order}", user.name, user.issuer, name, _MOST_ENDED)

    def paused_profiles(self) -> dict[str, float]:
        with self._explained():
            return dict(self._db.execute("SELECT name, until FROM paused_profiles"))

    def pause_profile(self, name: str, until: float) -> None:
        with self._explained():
            self._db.execute("INSERT OR REPLACE INTO paused_profiles VALUES (?, ?)", (name, until))

    def spend(self, ticket: str, expires: float, now: float) -> bool:
        """Whether this is the ticket's first use."""
        with self._explained():
            self._db.execute("DELETE FROM spent_tickets WHERE expires < ?", (now,))
            insert = "INSERT OR IGNORE INTO spent_tickets VALUES (?, ?)"
            return self._db.execute(insert, (ticket, expires)).rowcount == 1

    def _select(self, condition: str, *values: object) -> list[ClusterRecord]:
        with self._explained():
            rows = self._db.execute(f"SELECT record FROM clusters WHERE {condition}", values)
            return [ClusterRecord.model_validate_json(text) for (text,) in rows]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise GatewayError(f"the gateway cannot use its store {self.path}: {error}") from None
