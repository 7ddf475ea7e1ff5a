"""Behind a queue that holds each job for some seconds, or for as long as a test wants."""

import os
import sys
import time
from pathlib import Path

import dask
import pytest

from kluster_runtime import Cluster, on
from kluster_runtime.client.api import Api

from ..harness import eventually, group_of, run
from .conftest import own_site, queue
from .test_personal import SPEC, commands  # noqa: F401

DELAY = 8
GPU = {"gpus": 1, "queue": "gpu", "gpu_check": False, "maximum": 1}


def slow_down(wrappers):
    wrappers.fault("sbatch", f'set -- --begin=now+{DELAY} "$@"')


def jobs(state):
    """The ids of the jobs in a state, by their group."""
    rows = map(str.split, queue("%j %i", "--states", state))
    return {name.split("-")[1].partition(".")[0]: number for name, number in rows}


def release(group):
    run("scontrol", "release", jobs("PENDING")[group])


def submits(wrappers):
    calls = (it for it in wrappers.calls("sbatch") if "--test-only" not in it)
    return [Path(it).stem for it in calls]


@pytest.fixture(params=["site", "personal"])
def mode(request, slurm, tmp_path, monkeypatch):
    """An API that does not wait, Slurm's wrappers, the spec's keys, and how to attach."""
    if request.param == "personal":
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
        yield Api(), request.getfixturevalue("commands"), SPEC, {}
        return
    with own_site(tmp_path) as site:
        yield site.api(), site.commands, {}, {"gateway": site.url, "token": site.token()}


def test_a_worker_queues_beside_the_scheduler_and_may_start_before_it(mode):
    api, wrappers, spec, where = mode
    wrappers.fault("sbatch", 'set -- --hold "$@"')
    name = api.create(spec | {"groups": {"cpu": {}, "gpu": GPU}}, leased=False)["name"]
    group = eventually(lambda: (it := api.describe(name)["groups"]["cpu"])["pending"] and it)
    assert group["cause"] == {"code": "beside_scheduler"}
    eventually(lambda: len(jobs("PENDING")) == 2)
    release("cpu")
    worker = eventually(lambda: jobs("RUNNING").get("cpu"))
    release("head" if spec else "scheduler")
    with Cluster.from_name(name, **where) as cluster, cluster.get_client() as client:
        assert client.submit(os.getenv, "SLURM_JOB_ID").result(60) == worker
        assert submits(wrappers)[1:] == ["cpu.1"]
        cluster.close()


def test_a_minimum_queues_at_once_and_ends_with_a_cluster_that_never_ran(mode):
    api, wrappers, spec, _ = mode
    wrappers.fault("sbatch", 'set -- --hold "$@"')
    groups = {"cpu": {"ahead": False}, "gpu": GPU | {"minimum": 1}}
    name = api.create(spec | {"groups": groups}, leased=False)["name"]
    eventually(lambda: api.describe(name) and "gpu" in jobs("PENDING"))
    until = time.monotonic() + 5
    eventually(lambda: api.describe(name) and time.monotonic() > until)
    assert submits(wrappers)[1:] == ["gpu.1"]
    assert api.stop(name)["status"] == "STOPPED"
    eventually(lambda: not queue())


def test_a_worker_gives_up_on_a_scheduler_that_does_not_come(slurm, tmp_path):
    with own_site(tmp_path, limits={"auto_idle_timeout": "1s"}) as site:
        site.commands.fault("sbatch", '[[ $1 != *scheduler.sh ]] || set -- --hold "$@"')
        api = site.api()
        name = api.create({"minimum": 1, "death_timeout": "2s"}, leased=False)["name"]
        (event,) = eventually(lambda: api.describe(name)["events"])
        assert "the scheduler has not started in 2 s" in event["text"]
        release("scheduler")
        eventually(lambda: api.describe(name)["groups"]["default"]["running"])
        assert submits(site.commands) == ["scheduler", "default.1", "default.2"]
        api.stop(name)


def test_the_delay_is_forecast_then_measured_and_outlives_its_cluster(mode):
    api, wrappers, spec, _ = mode
    slow_down(wrappers)
    name = api.create(spec | {"minimum": 1}, leased=False)["name"]
    first = eventually(lambda: (it := api.describe(name).get("scheduler", {})).get("delay") and it)
    assert first["delay_from"] == "forecast" and DELAY <= first["delay"] <= DELAY + 3
    assert 0 < first["expected_start"] - time.time() <= DELAY + 1
    group = eventually(lambda: (it := api.describe(name)["groups"]["default"])["running"] and it)
    assert group["delay_from"] == "own jobs" and group["delay"] >= DELAY - 1
    assert group["expected_start"] is None
    api.stop(name)

    name = api.create(spec | {"groups": {"cpu": {}, "gpu": GPU}}, leased=False)["name"]
    eventually(lambda: api.describe(name)["groups"]["cpu"]["pending"])
    groups = api.describe(name)["groups"]
    assert [it["delay_from"] for it in groups.values()] == ["like jobs", "other jobs"]
    assert all(it["delay"] >= DELAY for it in groups.values())
    api.stop(name)


def test_a_gpu_is_asked_for_while_the_stage_before_it_runs(slurm, tmp_path):
    with own_site(tmp_path) as site:
        slow_down(site.commands)
        groups = {"cpu": {"minimum": 1, "maximum": 1}, "gpu": GPU}
        with site.cluster(groups=groups) as cluster, cluster.get_client() as client:
            eventually((site.state / "queue-delays.json").exists)
            site.kill()  # The next gateway knows how slow the queue is, too.
            site.start()
            before = [dask.delayed(time.sleep, pure=False)(1) for _ in range(3 * DELAY)]
            barrier = dask.delayed(lambda _: time.time())(before)
            future = client.compute(dask.delayed(on("gpu")(lambda it: it))(barrier))
            eventually(lambda: group_of(cluster, "gpu")["pending"])
            asked_at = time.time()
            eventually(lambda: "asked ahead: 1 task is ready" in group_of(cluster, "gpu")["reason"])
            assert DELAY / 2 < future.result(90) - asked_at < 2.5 * DELAY


def test_a_client_in_a_job_keeps_its_scheduler_there(commands, tmp_path):  # noqa: F811
    program = """
import os
from kluster_runtime import Cluster
with Cluster(backend="slurm", scheduler={"backend": "local", "interface": "lo"}) as cluster:
    worker = cluster.get_client().submit(os.getenv, "SLURM_JOB_ID").result(60)
assert worker != os.environ["SLURM_JOB_ID"]
"""
    run("srun", "--quiet", sys.executable, "-c", program, cwd=tmp_path, timeout=120)
    assert submits(commands) == ["default.1"]
