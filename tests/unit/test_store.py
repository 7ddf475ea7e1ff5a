from contextlib import closing

from kluster_runtime.control.model.records import CreateRequest, Job, Status
from kluster_runtime.control.storage import store as storage
from kluster_runtime.control.storage.store import Store

from .records import running_cluster


def test_an_old_cluster_that_has_just_ended_is_among_the_latest(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_MOST_ENDED", 2)
    monkeypatch.setattr(storage, "_MOST_KEYS", 2)
    job = Job(name="j", group="default", tag="", index=0, since=0, submitted_at=0)
    old = running_cluster(job).record
    old.request, ended = CreateRequest.of("key", "app", {}), {"status": Status.STOPPED}
    others = [
        old.model_copy(update=ended | {"id": str(it), "start_time": it, "request": None})
        for it in (1, 2, 3)
    ]
    with closing(Store(tmp_path / "store.sqlite")) as store:
        # Pruning saves an ended record again.
        for record in (old, *others, old.model_copy(update=ended), others[0]):
            store.save(record)
        assert [it.id for it in store.ended(old.user)] == ["3", old.id]
        assert store.created_with(old.user, old.request.key).id == old.id
