import gzip
import io
import json
import shutil
import sqlite3
import tarfile
import time
from contextlib import closing

import pytest

from kluster_runtime import ClusterNotFound, GatewayError
from kluster_runtime.control.model.records import Status
from kluster_runtime.control.storage.audit import audit
from kluster_runtime.control.storage.pruning import rotate
from kluster_runtime.control.storage.store import FORMAT, Store
from kluster_runtime.gateway.admin import backup
from kluster_runtime.gateway.process.state import StateDir

from ..harness import Site, eventually, processes_in


def backed_up(state):
    backup.write_backup(state, archive := io.BytesIO())
    return archive.getvalue()


def restore(state, content):
    backup.stage_restore(state, io.BytesIO(content))
    backup.finish_restore(state)


def repacked(content, changes):
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        files = {it.name: tar.extractfile(it).read() for it in tar} | changes
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        for name, data in files.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return archive.getvalue()


@pytest.fixture
def state(tmp_path, sample):
    """With one running cluster."""
    state = StateDir(tmp_path / "state")
    state.secret("issuer")
    with closing(Store(state.store)) as store:
        store.save(sample("analysis", id="first"))
    return state


def test_a_lost_state_comes_back_and_what_came_after_the_backup_ends(tmp_path):
    def workers():
        return sorted(it["name"] for it in client.scheduler_info(n_workers=-1)["workers"].values())

    def ends_by_itself(cluster_id):
        eventually(lambda: not processes_in(site.state / "clusters" / cluster_id))

    with Site(tmp_path) as site:
        api, file = site.api(), tmp_path / "backup.tar.gz"
        kept = site.cluster(nanny=False, maximum=1, idle_timeout="1h")
        client = kept.get_client()
        ended = api.create({"name": "ended"}, leased=False)["id"]
        api.wait(ended, lambda it: it["status"] == "RUNNING")
        site.gateway("backup", file)
        assert file.stat().st_mode & 0o777 == 0o600
        assert "exists" in site.gateway("backup", file, check=False).stderr

        api.stop(ended)
        late = api.create({"name": "late"}, leased=False)["id"]
        kept.scale(1)
        result = client.submit(time.time)
        first, before = result.result(), workers()
        assert processes_in(site.folder_of(kept) / "default.1.sh")
        api.wait(late, lambda it: it["status"] == "RUNNING")

        site.kill()
        shutil.rmtree(site.state / "keys")
        for path in site.state.glob("store.sqlite*"):
            path.unlink()
        assert "Restored" in site.gateway("restore", file).stdout
        site.start()

        eventually(lambda: api.describe(ended)["status"] == "FAILED")
        with pytest.raises(ClusterNotFound):
            api.describe(late)
        ends_by_itself(late)
        # The worker that the backup knows nothing of hands its result to one that it does.
        eventually(lambda: len(workers()) == 1 and workers() != before)
        assert result.result() == first
        eventually(lambda: not processes_in(site.folder_of(kept) / "default.1.sh"))

        assert "when the gateway is restarted" in site.gateway("restore", file).stdout
        site.gateway("stop", "--keep-proxy")
        site.start()
        assert not StateDir(site.state).restore.exists()
        assert client.submit(abs, -3).result() == 3
        kept.close()
        ends_by_itself(kept.id)


def test_a_restore_keeps_what_the_store_has_learned_since(state, sample):
    state.secret("proxy")
    issuer, content = state.secret("issuer"), backed_up(state)
    state.rotate("issuer")
    state.rotate("proxy")
    proxy = state.secret("proxy")
    with closing(Store(state.store)) as store:
        store.save(sample("ended", id="first"))
        store.save(later := sample("analysis", id="later"))
        store.spend("ticket", 2, 1)
    restore(state, content)
    with closing(Store(state.store)) as store:
        assert (store.get("first").status, store.not_ended()) == (Status.STOPPED, [later])
        assert not store.spend("ticket", 2, 1)
    assert (state.secret("issuer"), state.secret("proxy")) == (issuer, proxy)
    assert {it.stat().st_mode & 0o077 for it in state.path.rglob("*")} == {0}


@pytest.mark.parametrize("since", ["stayed whole", "was damaged", "was lost", "moved by a backup"])
def test_a_restore_revives_no_cluster_that_was_pruned(state, sample, since):
    with closing(Store(state.store)) as store:
        store.save(sample("ended", id="old"))
        store.save(sample("ended", id="kept"))
        content = backed_up(state)
        store.save(sample("ended", id="first"))
        store.delete("first")
        store.delete("old")
    if since == "was damaged":
        state.store.write_bytes(b"rubbish" * 1000)
    elif since == "was lost":
        state.store.unlink()
    elif since == "moved by a backup":
        later = backed_up(state)
        shutil.rmtree(state.path)
        restore(state, later)
    restore(state, content)
    with closing(Store(state.store)) as store:
        assert [it for it in ("first", "old", "kept") if store.get(it)] == ["kept"]


@pytest.mark.parametrize("since", ["went on", "was cut", "was lost", "began anew"])
def test_a_restore_leaves_each_line_of_the_audit_log_there_once(state, since):
    audit(state.path, "before", "alice")
    content = backed_up(state)
    if since == "was cut":
        rotate(state.audit_log, 3600, held_open=False)
    elif since != "went on":
        state.audit_log.unlink()
    later = ["later"] * (since in ("went on", "began anew"))
    for action in later:
        audit(state.path, action, "alice")
    for _ in range(2):
        restore(state, content)
        lines = "".join(it.read_text() for it in sorted(state.path.glob("audit*"))).splitlines()
        assert [json.loads(it)["action"] for it in lines] == ["before", *later]


def test_a_cluster_ends_without_waiting_for_a_backup_that_reads(state, sample):
    with closing(Store(state.store)) as store, closing(sqlite3.connect(state.store)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM clusters")
        began = time.monotonic()
        store.save(sample("ended", id="first"))
        assert time.monotonic() - began < 4  # SQLite would wait for 5.
        reader.rollback()
        store.save(sample("ended", id="second"))
        assert state.path.joinpath("store.sqlite-wal").stat().st_size == 0


def test_a_damaged_store_is_set_aside(state):
    content = backed_up(state)
    state.store.write_bytes(rubbish := b"rubbish" * 1000)
    with pytest.raises(GatewayError, match="cannot be copied"):
        backed_up(state)
    restore(state, content)
    assert (state.path / "store.damaged").read_bytes() == rubbish
    with closing(Store(state.store)) as store:
        assert store.get("first").restored


def test_a_damaged_record_comes_from_the_backup_and_the_others_stay(state, sample):
    content = backed_up(state)
    with closing(Store(state.store)) as store:
        store.save(sample("analysis", id="later"))
    with closing(sqlite3.connect(state.store)) as db, db:
        db.execute("UPDATE clusters SET record = replace(record, 'RUN', '') WHERE id = 'first'")
    with closing(Store(state.store)) as store, pytest.raises(GatewayError) as refusal:
        store.not_ended()
    assert "at status" in str(refusal.value)
    restore(state, content)
    with closing(Store(state.store)) as store:
        assert [(it.id, it.restored) for it in store.not_ended()] == [("first", 1), ("later", 0)]


def newer_store(content):
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        old = tar.extractfile("store.sqlite").read()
    return repacked(content, {"store.sqlite": old[:60] + (FORMAT + 1).to_bytes(4) + old[64:]})


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda it: b"", "not a whole backup"),
        (lambda it: it[:-4], "not a whole backup"),
        (lambda it: it[:-8] + bytes(4) + it[-4:], "not a whole backup"),
        (lambda it: gzip.compress(b"text"), "not a whole backup"),
        (lambda it: repacked(it, {"store.sqlite": b""}), "not a whole backup"),
        (lambda it: repacked(it, {"store.sqlite": b"rubbish" * 99}), "the backup's store"),
        (lambda it: repacked(it, {"backup.json": json.dumps({"format": 9}).encode()}), "format 9"),
        (newer_store, "the backup's store has format"),
    ],
)
def test_a_bad_backup_is_refused_and_changes_nothing(state, spoil, words):
    def files():
        return {it: it.is_file() and it.read_bytes() for it in state.path.rglob("*")}

    content = spoil(backed_up(state))
    before = files()
    with pytest.raises(GatewayError, match=words):
        restore(state, content)
    assert files().keys() == before.keys()
    assert files()[state.store] == before[state.store]


def test_only_a_backups_own_files_are_unpacked(state, tmp_path):
    restore(state, repacked(backed_up(state), {"../../../outside": b"x", "keys/../x.key": b"x"}))
    assert [*tmp_path.rglob("outside"), *tmp_path.rglob("x.key")] == []
