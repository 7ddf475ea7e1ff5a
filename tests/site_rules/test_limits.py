"""A site's limits on jobs: defaults fit them, and a wait that can never end is an error."""

import asyncio

import pytest
import yaml

from kluster_runtime import ClusterFailed, NoWorkerGroup, on
from kluster_runtime.backends.account import OwnAccount
from kluster_runtime.backends.slurm import Slurm
from kluster_runtime.client.api import Api
from kluster_runtime.personal.spec import validate_offline
from kluster_runtime.spec.cluster import load_spec
from kluster_runtime.spec.units import NEVER

from ..harness import eventually, group_of, kluster, run
from .conftest import queue

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("keys", "minutes"),
    [
        ({}, NEVER),
        ({"qos": "wall"}, 120),
        ({"directives": ["--qos=brief"]}, 20),
        ({"queue": "capped"}, 120),
        ({"queue": "capped", "qos": "brief"}, 120),  # The partition's QOS goes first.
        ({"account": "small"}, 90),
        ({"account": "small", "qos": "wall"}, 120),
        ({"account": "course"}, 120),  # By its default QOS.
        ({"queue": "short", "qos": "wall"}, 60),
    ],
)
def test_the_longest_walltime_is_the_longest_that_slurm_starts(accounting, keys, minutes):
    shape = validate_offline(load_spec(backend="slurm", **keys)).groups["default"]
    assert asyncio.run(Slurm().longest_walltime_for(OwnAccount({}, 30), shape)) == 60 * minutes

    def starts(minutes):
        asked = {"partition": shape.queue, "account": shape.account, "qos": shape.qos}
        options = [f"--{name}={value}" for name, value in asked.items() if value]
        sbatch = ["sbatch", "--parsable", "-o/dev/null", f"--time={minutes}", "--wrap=sleep 30"]
        if job := run(*sbatch, *options, check=False).stdout.strip():
            verdict = eventually(lambda: set(queue("%T %r", "-j", job)) - {"PENDING None"})
            run("scancel", job)
        return bool(job) and verdict.pop().startswith("RUNNING")

    assert starts(min(minutes, 100_000))
    assert minutes == NEVER or not starts(minutes + 1)


def test_default_walltimes_are_cut_to_the_limit(create):
    with create(scheduler={"qos": "wall"}, qos="brief") as cluster:
        assert cluster.get_client().submit(abs, -1).result(60) == 1
        assert sorted(queue("%l")) == ["20:00", "2:00:00"]


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ({"qos": "wall", "walltime": "3h"}, "lower walltime"),
        ({"qos": "submit0"}, "may submit no jobs"),
        pytest.param({"queue": "short", "walltime": "3h"}, "lower walltime", marks=slow),
        pytest.param({"queue": "wide"}, "choose another queue", marks=slow),
        pytest.param({"qos": "gpus"}, "raise gpus", marks=slow),
        pytest.param({"account": "spent"}, "choose another account", marks=slow),
        pytest.param({"queue": "paid"}, "account", marks=slow),
    ],
)
def test_a_scheduler_that_can_never_start_is_an_error_with_the_remedy(create, keys, remedy):
    with pytest.raises(ClusterFailed, match=remedy):
        create(scheduler=keys)


@pytest.mark.parametrize("qos", ["run0", "submit0"])
def test_a_limit_of_no_jobs_is_an_error_beside_the_users_other_job(create, qos):
    other = run("sbatch", "--parsable", "-o/dev/null", "-qwall", "--wrap=sleep 100").stdout.strip()
    try:
        with pytest.raises(ClusterFailed, match="choose another account, qos or queue"):
            create(scheduler={"qos": qos})
    finally:
        run("scancel", other)


def test_tasks_fail_if_their_group_can_never_start(site):
    with site.cluster(qos="gpus") as cluster:
        with pytest.raises(NoWorkerGroup, match=r"raise gpus.*QOSMinGRES"):
            cluster.get_client().submit(abs, -1).result(60)
        assert group_of(cluster)["failing"]


@pytest.mark.parametrize("part", ["scheduler", "group default"])
def test_the_doctor_tries_the_real_requests(personal, tmp_path, part):
    def doctor(**keys):
        spec = {"backend": "slurm", "scheduler": {"interface": "lo"}}
        (spec["scheduler"] if part == "scheduler" else spec).update(qos="wall", **keys)
        (tmp_path / "spec.yml").write_text(yaml.dump(spec))
        return kluster("doctor", "-f", tmp_path / "spec.yml", check=False, cwd=tmp_path)

    assert doctor().returncode == 0
    failed = doctor(walltime="3h")
    assert failed.returncode and part in failed.stderr and "lower walltime" in failed.stderr


def test_a_scheduler_that_holds_the_one_job_is_named(create):
    with create(scheduler={"qos": "run1"}, qos="run1") as cluster:
        with pytest.raises(NoWorkerGroup, match=r"scheduler holds the one job.*backend: local"):
            cluster.get_client().submit(abs, -1).result(60)
        cluster.scale(1)
        with pytest.raises(ClusterFailed, match="scheduler holds the one job"):
            cluster.wait_for_workers(1, 30)


def test_a_limit_that_the_users_other_job_fills_is_waited_for(site):
    other = run("sbatch", "--parsable", "-o/dev/null", "-qrun2", "--wrap=sleep 100").stdout.strip()
    with site.cluster(scheduler={"qos": "run2"}, qos="run2") as cluster:
        future = cluster.get_client().submit(abs, -1)
        with pytest.raises(TimeoutError):
            future.result(8)
        assert "your limit on running jobs" in group_of(cluster)["reason"]
        run("scancel", other)
        assert future.result(60) == 1


@pytest.mark.parametrize("qos", ["run2", "submit2"])
def test_two_groups_with_one_place_take_turns_or_fail_with_the_cause(site, qos):
    groups = {name: {"qos": qos, "idle_timeout": "1h"} for name in ("first", "second")}
    with site.cluster(scheduler={"qos": qos}, groups=groups) as cluster:
        client = cluster.get_client()
        assert client.submit(on("second")(abs), -1).result(60) == 1
        # The idle worker makes way, long before its idle timeout.
        held = client.submit(on("first")(abs), -2)
        assert held.result(60) == 2
        with pytest.raises(NoWorkerGroup, match="the scheduler and the group first hold all"):
            client.submit(on("second")(str), held).result(60)


@pytest.mark.parametrize("mode", ["site", "personal"])
def test_workers_that_start_first_make_room_for_their_scheduler(request, mode):
    made = request.getfixturevalue(mode)
    api = made.api() if mode == "site" else Api()
    scheduler = {"qos": "run1", "interface": "lo", "directives": ["--begin=now+5"]}
    spec = {"backend": "slurm", "scheduler": scheduler, "qos": "run1", "minimum": 2}
    name = api.create(spec, leased=False)["name"]
    eventually(lambda: "default" in str(queue("%j", "--states=RUNNING")))
    eventually(lambda: api.describe(name)["status"] == "RUNNING", 90)
    api.stop(name)
