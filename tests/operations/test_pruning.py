import asyncio
import json
import os
import shutil
import time
from types import SimpleNamespace

import dask.config
import pytest

from kluster_runtime import SpecError
from kluster_runtime.backends.account import OwnAccount
from kluster_runtime.control.storage.pruning import Pruner, rotate
from kluster_runtime.personal.records import Records
from kluster_runtime.spec.site import Retention

from ..harness import Site, eventually
from .conftest import SAMPLES

DAY = 86400


@pytest.fixture
def ended(store, sample, tmp_path):
    def add(name, days_ago, uid=0):
        (folder := tmp_path / "clusters" / name).mkdir(parents=True)
        (folder / "scheduler.0.log").touch()
        when = time.time() - days_ago * DAY
        store.save(sample("ended", id=name, folder=folder, stop_time=when, uid=uid))
        return folder

    return add


def prune(store, others=None, until=None, **retention):
    """One pass, or with `until` as many as it takes. `others` has accounts by uid."""
    own = OwnAccount({}, 5)
    backends = SimpleNamespace(folders=lambda it: {it.folder: (others or {}).get(it.uid, own)})
    pruner = Pruner(Retention.parse(retention), store, backends)

    async def passes():
        async with asyncio.timeout(20), asyncio.TaskGroup() as users:
            await pruner.start_pass(users)
            while until and not until():
                await pruner.start_pass(users)
                await asyncio.sleep(0.01)

    asyncio.run(passes())


def test_folders_and_records_go_each_at_their_time(store, ended, sample, tmp_path):
    for name, age in {"new": 1, "middle": 40, "old": 100}.items():
        ended(name, age)
    store.save(sample("analysis", id="running", start_time=0, folder=ended("x", 0).parent / "x"))
    prune(store)
    assert len(list((tmp_path / "clusters").iterdir())) == 4

    prune(store, logs="30d", records="90d")
    assert sorted(it.name for it in (tmp_path / "clusters").iterdir()) == ["new", "x"]
    assert [it for it in ("new", "middle", "old", "running") if not store.get(it)] == ["old"]
    prune(store, records="12h")
    assert [it.name for it in (tmp_path / "clusters").iterdir()] == ["x"]
    assert [it for it in ("new", "middle", "running") if store.get(it)] == ["running"]


def test_no_link_is_followed(store, ended, tmp_path):
    (precious := tmp_path / "precious").mkdir()
    (precious / "thesis.log").write_text("mine")
    (ended("inner", 9) / "link").symlink_to(precious)
    shutil.rmtree(outer := ended("outer", 9))
    outer.symlink_to(precious)
    prune(store, records="1d")
    assert list((tmp_path / "clusters").iterdir()) == []
    assert (precious / "thesis.log").read_text() == "mine"


def test_a_hanging_home_delays_nobody_and_is_asked_once(store, ended):
    asked, answer = [], asyncio.Event()

    async def hang(folder):
        asked.append(folder.name)
        await answer.wait()

    def others_are_done():
        if not store.get("first") and not store.get("second"):
            if len(rounds) == 0:
                ended("second", 9)
            rounds.append(list(asked))
        if len(rounds) == 2:
            answer.set()
        return answer.is_set()

    rounds = []
    ended("stuck", 9, uid=7)
    ended("first", 9)
    prune(store, {7: SimpleNamespace(discard=hang)}, others_are_done, records="1d")
    assert rounds == [["stuck"], ["stuck"]]


def test_a_record_waits_a_month_for_a_folder_that_cannot_be_removed(store, ended, caplog):
    async def refuse(folder):
        raise OSError("no such user")

    ended("recent", 9, uid=7)
    folder = ended("hopeless", 40, uid=7)
    prune(store, {7: SimpleNamespace(discard=refuse)}, records="1d")
    assert (store.get("recent").pruned, store.get("hopeless")) == (False, None)
    assert f"{folder} cannot be pruned: no such user" in caplog.text


@pytest.mark.parametrize("mount_point_stays", [False, True])
def test_a_folder_on_an_unmounted_disk_is_pruned_once_that_is_back(
    store, ended, tmp_path, monkeypatch, caplog, mount_point_stays
):
    folder = ended("away", 9)
    disk = folder.parent.rename(tmp_path / "unmounted")
    if mount_point_stays:
        folder.parent.mkdir()
        monkeypatch.setattr(os, "getuid", lambda: folder.parent.stat().st_uid + 1)
    prune(store, logs="1d", records="2d")
    assert not store.get("away").pruned and "may not be mounted" in caplog.text
    disk.replace(folder.parent)
    prune(store, logs="1d")
    assert store.get("away").pruned and not folder.exists()


def test_a_folder_that_its_owner_has_deleted_counts_as_pruned(store, ended):
    shutil.rmtree(ended("deleted", 9))
    prune(store, logs="1d")
    assert store.get("deleted").pruned


def test_personal_clusters_on_an_unmounted_disk_keep_their_names(tmp_path):
    with dask.config.set({"kluster.state-dir": str(tmp_path), "kluster.retention": "1d"}):
        records = Records()
        folder = records.new_folder("away")
        records.claim("cluster-00beef", "away", lambda other: False)
        disk = folder.parent.rename(tmp_path / "unmounted")
        records.prune()
    disk.rename(folder.parent)
    assert records.all_ids() == ["away"]


@pytest.mark.parametrize("held_open", [True, False])
def test_a_log_is_cut_daily_and_its_pieces_go_when_old(tmp_path, monkeypatch, held_open):
    log, start = tmp_path / "audit.log", time.time()
    (tmp_path / "audit.log.1").write_text("logrotate's\n")
    with log.open("a", buffering=1) as held:
        for hour in range(0, 24 * 6, 5):
            with log.open("a") as fresh:
                print(hour, file=held if held_open else fresh)
            monkeypatch.setattr(time, "time", lambda hour=hour: start + hour * 3600)
            rotate(log, 2 * DAY, held_open=held_open)
    left = sorted(int(line) for it in tmp_path.glob("*.log") for line in it.read_text().split())
    assert left == list(range(80, 141, 5))
    assert (tmp_path / "audit.log.1").exists()


def test_a_gateway_prunes_by_its_config(tmp_path):
    with Site(tmp_path, retention=dict.fromkeys(("records", "logs", "audit"), "1s")) as site:
        api = site.api()
        cluster_id = api.create({}, leased=False)["id"]
        eventually((site.state / "clusters" / cluster_id).exists)
        api.stop(cluster_id, wait=False)
        eventually(lambda: api.clusters(ended=True) == [])
        assert list((site.state / "clusters").iterdir()) == []
        eventually(lambda: not list(site.state.glob("audit*")))
        eventually(lambda: not list(site.state.glob("gateway-*")))
        assert (site.state / "gateway.log").read_text() == ""


def test_old_personal_clusters_go_and_their_names_stay_usable(tmp_path):
    (source,) = (SAMPLES / "1/personal/clusters").iterdir()

    def add(name, cluster_id, days_ago):
        ending = shutil.copytree(source, records.folder(cluster_id)) / "head/ending.json"
        content = json.loads(ending.read_text())
        content["description"]["stop_time"] = time.time() - (days_ago or 0) * DAY
        ending.write_text(json.dumps(content)) if days_ago else ending.unlink()
        records.claim(name, cluster_id, lambda other: False)

    with dask.config.set({"kluster.state-dir": str(tmp_path)}):
        records = Records()
    for entry in ("a", "a1", 50), ("a", "a2", 1), ("b", "b1", 50), ("c", "runs", None):
        add(*entry)
    add("cluster-00beef", "unnamed", 50)
    records.prune()
    assert len(records.all_ids()) == 5
    with dask.config.set({"kluster.retention": 30}), pytest.raises(SpecError, match="no unit"):
        records.prune()

    with dask.config.set({"kluster.retention": "30d"}):
        records.prune()
    assert sorted(it.name for it in tmp_path.glob("[cp]*/*")) == ["a2", "runs"]
    assert sorted(it.name for it in tmp_path.glob("names/*")) == ["a", "b", "c"]
    assert (records.find("a"), records.find("b")) == ("a2", None)
    add("b", "b2", None)
    assert records.find("b") == "b2"
