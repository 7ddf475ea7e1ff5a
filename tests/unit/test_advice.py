"""Advice comes only where the numbers support it, and takes effect when it is followed."""

from types import SimpleNamespace

import pytest

from kluster_runtime.backends import make_backend
from kluster_runtime.control.accounting.advice import advise
from kluster_runtime.control.model import grants, jobs
from kluster_runtime.control.model.records import GroupState
from kluster_runtime.control.model.reports import Report, StageReport, UseReport
from kluster_runtime.control.model.timeline import Point
from kluster_runtime.spec.cluster import load_spec
from kluster_runtime.spec.effective import effective_spec
from kluster_runtime.spec.site import SiteConfig

from .records import running_cluster

MIB, GIB = 2**20, 2**30
DIED = {"peak": 2 * GIB, "too_small": 2 * GIB, "deaths": 1, "out_of_memory": 1}
ROOMY = {"peak": 300 * MIB, "threads": 60}


class Case:
    """A cluster whose group `a` has these keys. Nothing runs: Slurm only reads directives."""

    def __init__(self, site=None, others=None, **keys):
        config = {"listen": "127.0.0.1:1", "backend": "slurm", "state_dir": "/", "run_as": "self"}
        config |= site or {}
        kinds = {"slurm": make_backend("slurm")}
        self.backends = SimpleNamespace(site=SiteConfig.parse(config), kinds=kinds, named=kinds)
        self.groups = {"a": keys, **(others or {})}
        self.cluster = running_cluster(jobs.external("a.1", "a", 0))
        self.record = self.cluster.record
        self.record.groups |= {name: GroupState(minimum=0, maximum=1) for name in self.groups}
        self._fill_in()

    def _fill_in(self):
        asked = load_spec(groups=self.groups)
        self.record.asked = asked.given()
        self.record.spec = effective_spec(asked, self.backends.site, self.backends.kinds)
        return self.record.spec.groups["a"]

    def update(self, keys):
        before = self.record.spec.groups["a"]
        self.groups["a"] |= keys
        grants.rebase(self.record.groups["a"], before, after := self._fill_in())
        return after

    def run(self, seconds, *, busy, at_once=0):
        """One worker runs. Its finished tasks have held `at_once` threads all along."""
        timeline = self.record.timeline
        for age in range(int(timeline.sampled_at) + 1, int(timeline.sampled_at) + seconds + 1):
            points = {"a": Point(1, 1, busy, 0, 0)}
            timeline.extend(age, points)
            timeline.add(age, points, {"a": at_once * min(age, 600)})
        return self

    def advice(self, **use):
        if use:
            self.cluster.report = Report(use=self.cluster.report.use | {"a": UseReport(**use)})
        advice, why = advise(self.cluster, "a", self.backends)
        self.why = " ".join(why)
        return advice


def test_less_memory_is_not_advised_while_tasks_are_left():
    case = Case()
    assert "memory" in case.advice(**ROOMY)
    case.cluster.linked, case.cluster.report.stages = True, [StageReport.model_construct()]
    assert case.advice() == {}


@pytest.mark.parametrize(
    ("use", "memory"),
    [
        (ROOMY, "640MiB"),
        (ROOMY | {"peak": 100 * MIB}, "512MiB"),
        (DIED, "4GiB"),
        (DIED | {"too_small": 2 * GIB - 4096}, "4GiB"),
        (DIED | {"refused": 2, "moved": 1}, "4GiB"),
        ({"peak": 1700 * MIB}, "3GiB"),
        ({"peak": 1400 * MIB, "spilled": GIB}, "4GiB"),
        ({"peak": 1400 * MIB, "spilled": 2**62}, "8GiB"),
    ],
)
def test_memory_is_fitted_to_the_peak_and_once_is_enough(use, memory):
    case = Case()
    assert case.advice(**use) == {"memory": memory} and case.why
    case.update(case.advice())
    assert case.advice() == {}


@pytest.mark.parametrize(
    "use",
    [
        pytest.param({"threads": 60}, id="no peak"),
        pytest.param(ROOMY | {"threads": 0.5}, id="hardly ran"),
        pytest.param(ROOMY | {"deaths": 1}, id="crashed"),
        pytest.param(ROOMY | {"spilled": 1}, id="spilled"),
        pytest.param(ROOMY | {"peak": GIB}, id="fits"),
        pytest.param(DIED | {"moved": 1}, id="moved"),
    ],
)
def test_memory_is_left_alone(use):
    assert Case().advice(**use) == {}


def test_deaths_at_a_size_that_was_left_behind_change_nothing():
    case = Case()
    case.update({"memory": "2100MiB"})
    assert case.advice(**DIED, spilled=GIB, threads=60) == {}


def test_a_group_stays_larger_than_the_one_whose_tasks_it_takes():
    case = Case(memory="16GiB", others={"small": {}})
    case.cluster.report = Report(use={"small": UseReport(**DIED, moved=1)})
    assert case.advice(**ROOMY) == {"memory": "4GiB"}


@pytest.mark.parametrize(
    ("site", "keys", "job_mem"),
    [
        ({}, {"processes": 2}, 8),
        ({}, {"job_mem": "2GiB"}, 4),
        ({}, {"memory": "2GiB", "processes": 2, "job_mem": "5GiB"}, 9),
        ({"defaults": {"group": {"job_mem": "2GiB"}}}, {}, 4),
    ],
)
def test_advised_memory_takes_effect(site, keys, job_mem):
    case = Case(site, **keys)
    after = case.update(case.advice(**DIED))
    assert (after.memory, after.job_mem) == (4 * GIB, job_mem * GIB)


@pytest.mark.parametrize(
    ("site", "keys", "obstacle"),
    [
        ({"profiles": {"p": {"memory": "2GiB"}}}, {"profile": "p"}, "profile p"),
        ({"allow": {"directives": ["--mem"]}}, {"directives": ["--mem=2G"]}, "directive"),
        ({"limits": {"per_user": {"memory": "5GiB"}}}, {}, "limit"),
    ],
)
def test_what_could_not_take_effect_is_only_explained(site, keys, obstacle):
    case = Case(site, **keys)
    assert case.advice(**DIED) == {}
    assert "ran out" in case.why and obstacle in case.why


def test_a_removed_group_gets_no_keys_that_would_bring_it_back():
    case = Case()
    case.record.groups["a"].removed = True
    assert case.advice(**DIED) == {}


def test_idle_workers_are_not_kept_by_a_minimum():
    assert Case(minimum=1).run(600, busy=0).advice() == {"minimum": 0}
    assert Case(minimum=1).run(60, busy=0).advice() == {}
    assert Case(minimum=1).run(600, busy=1).advice() == {}  # No task has finished yet.


def test_cores_that_busy_workers_leave_unused_are_cut_once():
    case = Case(cores=8, threads=8, job_cpu=8).run(600, busy=1, at_once=1)
    after = case.update(case.advice(threads=600))
    assert (after.cores, after.threads, after.job_cpu) == (2, 2, 2)
    case = Case(cores=8).run(600, busy=1, at_once=1)
    case.update({"cores": 6})
    assert case.advice(threads=600) == {}


@pytest.mark.parametrize("busy", [0, 1], ids=["idle", "in unfinished tasks"])
def test_cores_that_tasks_have_filled_stay(busy):
    case = Case(cores=8).run(600, busy=1, at_once=6).run(6000, busy=busy, at_once=6)
    assert case.advice(threads=3600) == {}


def test_gpus_are_reserved_where_other_tasks_hold_them_and_could_run_elsewhere():
    def advice(gpus, others):
        return Case(gpus=1, others=others).advice(threads=600, gpus=gpus)

    assert advice(10, {"cpu": {}}) == {"reserved": True}
    assert advice(500, {"cpu": {}}) == advice(10, {}) == {}
