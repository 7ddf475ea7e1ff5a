"""The store's part in undoing an upgrade."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from plugins.module_utils.kluster_store import as_owner, keep_store, put_store, require_same_format

from .conftest import SAMPLES


def clusters(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT count(*) FROM clusters").fetchone()[0]


@pytest.mark.parametrize(
    ("migrated", "always", "expected"),
    [
        (False, True, {"store.sqlite": 3}),
        (False, False, {"store.sqlite": 1}),
        (True, True, {"store.sqlite": 3, "store.undone": 1}),
        (True, False, {"store.sqlite": 3, "store.undone": 1}),
    ],
)
def test_an_old_copy_never_takes_the_only_later_store_away(tmp_path, migrated, always, expected):
    store = shutil.copy(SAMPLES / "1/store.sqlite", tmp_path)
    as_owner(keep_store, kept := tmp_path / "store.previous")
    with closing(sqlite3.connect(store)) as db:
        db.executescript(f"DELETE FROM clusters WHERE ended; PRAGMA user_version = {1 + migrated}")
    as_owner(partial(put_store, always=always), kept)
    assert {it.name: clusters(it) for it in list(tmp_path.glob("store*"))} == expected


def test_a_rollback_that_would_lose_clusters_must_be_forced(tmp_path):
    store = shutil.copy(SAMPLES / "1/store.sqlite", tmp_path)
    as_owner(keep_store, kept := tmp_path / "store.previous")
    as_owner(require_same_format, kept)
    with closing(sqlite3.connect(store)) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(OSError, match="set kluster_gateway_force"):
        as_owner(require_same_format, kept)
