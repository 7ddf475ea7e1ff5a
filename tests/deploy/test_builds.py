"""Builds stand side by side: which one a link names, and when one is deleted."""

import os
import shutil
import subprocess
import time

import pytest

from plugins.module_utils.kluster_builds import NEWEST, Builds, point
from plugins.modules.kluster_environments import describe, switch, withdraw

DAY = 86400


@pytest.fixture
def builds(tmp_path):
    return Builds(tmp_path / "cpu", tmp_path / ".builds/cpu")


def make(folder):
    (folder / "bin").mkdir(parents=True)
    (folder / "lib/python3.12/site-packages/distributed-2026.7.1.dist-info").mkdir(parents=True)
    (folder / "pyvenv.cfg").touch()
    return folder


def build(builds, name):
    point(builds.folder / NEWEST, make(builds.folder / name))
    return builds.folder / name


def follow(builds, offered, *in_use, grace_days=0):
    pythons = [str(it / "bin/python") for it in (offered, *in_use)]
    switch(builds, {"offered": pythons[:1], "in_use": pythons, "grace_days": grace_days})
    return [it.name for it in builds.all()]


def test_the_link_follows_the_offer_and_only_unused_builds_go(builds):
    _, used, offered, _ = (build(builds, it) for it in "abcd")
    assert follow(builds, offered, used) == ["b", "c", "d"]
    assert builds.link.resolve() == offered


def test_the_grace_starts_when_a_build_was_last_needed(builds):
    old, new = build(builds, "a"), build(builds, "b")

    def a_week_passes():
        for mark in builds.folder.glob("*.spare"):
            os.utime(mark, (time.time() - 7 * DAY,) * 2)

    follow(builds, new, grace_days=7)
    a_week_passes()
    follow(builds, new, old, grace_days=7)
    assert follow(builds, new, grace_days=7) == ["a", "b"]
    a_week_passes()
    assert follow(builds, new, grace_days=7) == ["b"]


def test_a_build_that_a_process_runs_from_stays(builds):
    old, new = build(builds, "a"), build(builds, "b")
    with subprocess.Popen([shutil.copy("/bin/cat", old / "bin")], stdin=subprocess.PIPE) as process:
        process.stdin.write(b"\n")
        assert follow(builds, new) == ["a", "b"]
    assert follow(builds, new) == ["b"]


def test_an_earlier_releases_folder_stays_in_place_until_it_is_unused(builds):
    former, new = make(builds.link), build(builds, "a")
    assert describe(builds) == {
        "python": f"{new}/bin/python",
        "former_python": f"{former}/bin/python",
        "dask": "2026.7.1",
        "python_version": "3.12",
    }
    follow(builds, new, former)
    assert not former.is_symlink()
    follow(builds, new)
    assert (former.resolve(), describe(builds).get("former_python")) == (new, None)


def test_a_folder_that_is_no_virtual_environment_is_never_pruned(builds):
    (builds.link / "bin").mkdir(parents=True)
    follow(builds, build(builds, "a"))
    assert (builds.link.is_symlink(), (builds.link / "bin").exists()) == (False, True)


def test_an_environment_that_has_left_the_inventory_goes_after_its_last_cluster(builds, tmp_path):
    follow(builds, only := build(builds, "a"))
    withdraw(builds, {"in_use": [f"{only}/bin/python"], "grace_days": 0})
    assert builds.link.resolve() == only
    withdraw(builds, {"in_use": [], "grace_days": 0})
    assert [it.name for it in tmp_path.rglob("*")] == [".builds"]


def test_check_mode_names_what_it_would_delete(builds):
    old, new = build(builds, "a"), build(builds, "b")
    builds.check_mode = True
    assert follow(builds, new) == ["a", "b"]
    assert builds.changes == [f"deleted {old}", f"{builds.link} -> {new}"]
    assert not builds.link.exists()


def test_a_prune_that_is_cut_short_is_finished_later(builds, monkeypatch):
    def cut_short(folder):
        (folder / "pyvenv.cfg").unlink()
        raise OSError("busy")

    make(builds.link)
    new = build(builds, "a")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="busy"):
        patch.setattr(shutil, "rmtree", cut_short)
        follow(builds, new)
    assert (follow(builds, new), builds.link.resolve()) == (["a"], new)
