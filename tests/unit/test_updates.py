"""An update on a cluster's record, and the plan for the jobs that it leaves behind."""

import shutil
from contextlib import closing

import pytest

from kluster_runtime import LimitError, SpecError
from kluster_runtime.control.model import jobs
from kluster_runtime.control.model.cluster import Cluster
from kluster_runtime.control.model.description import seconds_used
from kluster_runtime.control.model.records import FormerShape, GroupState, Job
from kluster_runtime.control.reconcile.backends import Backends
from kluster_runtime.control.storage.record_text import read_record, record_text
from kluster_runtime.control.storage.store import Store
from kluster_runtime.control.updates import CheckedUpdate
from kluster_runtime.scaling.model import Amount, Keep, Refuse, Retire, Submit, Warn
from kluster_runtime.spec.cluster import load_spec
from kluster_runtime.spec.effective import effective_spec
from kluster_runtime.spec.site import SiteConfig
from kluster_runtime.spec.update import Update

from ..operations.conftest import SAMPLES
from .records import running_cluster
from .test_plan import GiB, acts, busy, group, idle, pending

SLURM = {
    "backend": "slurm",
    "backends": {"here": {"kind": "local"}},
    "defaults": {"group": {"setup": ["module load x"], "directives": ["--exclusive"]}},
    "allow": {"queues": ["cpu"]},
    "profiles": {"a100": {"gpus": 1, "queue": "gpu", "maximum": 2}},
}


class Admin:
    def __init__(self, **config):
        site = {"listen": "127.0.0.1:1", "state_dir": "/unused", "run_as": "self"}
        self.backends = Backends(SiteConfig.parse(site | config))

    def in_effect(self, asked):
        return effective_spec(asked, self.backends.site, self.backends.kinds)

    def record(self, *, keeps_asked=True, **groups):
        record = running_cluster(
            Job(name="x", group="a", tag="", index=0, since=0, submitted_at=0)
        ).record
        record.jobs, record.spec = {}, self.in_effect(asked := load_spec(groups=groups))
        record.asked = asked.given() if keeps_asked else None
        for name, it in record.spec.groups.items():
            record.groups[name] = GroupState(minimum=it.minimum, maximum=it.maximum)
        return read_record(record_text(record))

    def update(self, record, **groups):
        return CheckedUpdate(record, Update.load(groups=groups), self.backends, self.in_effect)


@pytest.mark.parametrize("keeps_asked", [True, False], ids=["today", "migrated"])
def test_an_updated_group_is_what_a_new_one_would_be(keeps_asked):
    admin = Admin(**SLURM)
    groups = {"a": {"setup": ["mine"], "cost": 7, "processes": 2}, "b": {"profile": "a100"}}
    record, change = admin.record(keeps_asked=keeps_asked, **groups), {"cores": 4, "memory": "9GiB"}
    new = admin.update(record, a=change, c={})
    fresh = admin.record(**groups | {"a": groups["a"] | change, "c": {}})
    stored = read_record(record_text(new.record))
    assert stored.spec.model_dump()["groups"] == fresh.spec.model_dump()["groups"]
    assert list(new.replaced) == ["a"] and record.spec.groups["a"].cores == 1
    assert not admin.update(record, **groups).replaced
    with pytest.raises(SpecError, match=r"groups\.b\.memory: the profile 'a100' fixes it"):
        admin.update(record, b={"memory": "99GiB"})


def test_a_cluster_of_format_1_takes_an_update(tmp_path):
    with closing(Store(shutil.copy(SAMPLES / "1/store.sqlite", tmp_path / "copy"))) as store:
        (record,) = store.not_ended()
        store.save(Admin(backend="local").update(record, cpu={"cores": 3}, gpu=None).record)
        (stored,) = store.not_ended()
    derived = {"cores": 3, "threads": 3, "job_cpu": 3, "cost": 3.25, "backend": "local"}
    assert list(stored.live_groups) == ["cpu"]
    assert dict(stored.spec.groups["cpu"]) == dict(record.spec.groups["cpu"]) | derived


def test_a_group_keeps_its_backend_and_its_profiles_maximum():
    admin = Admin(**SLURM)
    record = admin.record(a={}, b={"profile": "a100"})
    with pytest.raises(SpecError, match=r"groups\.a\.backend: a group stays on slurm"):
        admin.update(record, a={"backend": "here"})
    record.groups["a"].maximum = 5  # As `adapt` leaves it.
    with pytest.raises(LimitError, match="allows 2 workers"):
        admin.update(record, a={"profile": "a100"})


def test_usage_counts_each_job_at_its_own_size():
    admin = Admin(backend="local")
    cluster = Cluster(admin.record(a={"cores": 2}), 0)
    times = {"since": 0, "submitted_at": 0, "started_at": 100}
    first, second = (Job(name=it, id=it, group="a", tag=it, index=0, **times) for it in "12")
    cluster.record.jobs = {"1": first, "2": second}
    jobs.ended(cluster, first, 110)
    new = admin.update(cluster.record, a={"cores": 16})
    cluster.record = new.record
    jobs.outdate(new.record, second, new.replaced)
    assert read_record(record_text(new.record)).jobs["2"].former == new.replaced["a"]
    assert isinstance(second.former, FormerShape) and cluster.size("a", second).cores == 2
    assert seconds_used(cluster, "a", 120)["core"][0] == 2 * 10 + 2 * 20
    jobs.ended(cluster, second, 130)
    assert seconds_used(cluster, "a", 999)["core"][0] == 2 * 10 + 2 * 30


def test_outdated_jobs_go_at_once_unless_they_are_busy():
    old = {"outdated": True}
    jobs = pending("queued", **old), idle("idle", 999, **old), busy("busy", **old)
    assert set(acts(group(*jobs), tasks=1)) == {Retire("queued"), Retire("idle"), Submit("g", 1)}
    assert acts(group(busy("busy", **old), busy("new")), tasks=1) == [Retire("busy", ("new.0",))]


def test_with_no_room_for_a_replacement_the_holder_stays_and_what_it_cannot_run_is_refused():
    holder = idle("old", outdated=True, results=1, result_bytes=1, draining=True)
    full = {"room": Amount(9, 0, 0), "held": {"g": Amount(1, GiB, 0)}}
    assert [type(it) for it in acts(group(holder), **full)] == [Keep, Warn]
    holder.draining = False
    assert Refuse in map(type, acts(group(holder), tasks=1, needs={"memory": 2 * GiB}, **full))


@pytest.mark.parametrize(
    ("needs", "started"),
    [
        ({}, {"g"}),
        ({"memory": GiB}, {"g"}),
        ({"memory": 9 * GiB}, {"big"}),
        ({"group:big": 1}, {"big"}),
    ],
)
def test_a_reserved_group_starts_only_for_tasks_that_need_it(needs, started):
    big = group(name="big", memory=60 * GiB, reserved=True, cost=9)
    gpu = group(name="gpu", memory=64 * GiB, gpus=1, cost=1000)
    assert {it.group for it in acts(group(), big, gpu, tasks=30, needs=needs)} == started
