"""The store's part in undoing an upgrade."""

import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from ..harness import ROOT, run
from .conftest import SAMPLES


def way_back(*args):
    run(sys.executable, "-I", ROOT / "roles/kluster_gateway/files/way_back.py", *args)


def clusters(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT count(*) FROM clusters").fetchone()[0]


@pytest.mark.parametrize(
    ("migrated", "left", "expected"),
    [
        (False, [], {"store.sqlite": 3}),
        (False, ["left"], {"store.sqlite": 1}),
        (True, [], {"store.sqlite": 3, "store.undone": 1}),
        (True, ["left"], {"store.sqlite": 3, "store.undone": 1}),
    ],
)
def test_an_old_copy_never_takes_the_only_later_store_away(tmp_path, migrated, left, expected):
    store = shutil.copy(SAMPLES / "1/store.sqlite", tmp_path)
    way_back("keep-store", kept := tmp_path / "store.previous")
    with closing(sqlite3.connect(store)) as db:
        db.executescript(f"DELETE FROM clusters WHERE ended; PRAGMA user_version = {1 + migrated}")
    way_back("put-store", kept, *left)
    assert {it.name: clusters(it) for it in list(tmp_path.glob("store*"))} == expected
