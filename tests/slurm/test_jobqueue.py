"""Scripts for dask-jobqueue, with one import changed, on real Slurm."""

import asyncio
import gc
import os
import re
import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

import dask_jobqueue
import pytest
from distributed import Client, get_worker

from kluster_runtime import list_clusters, on
from kluster_runtime.extras.jobqueue import clusters, resting
from kluster_runtime.jobqueue import SLURMCluster

from ..harness import eventually, free_port, run
from .conftest import queue

SMALL = {"cores": 1, "memory": "1GiB", "nanny": False}


@pytest.fixture(autouse=True)
def folder(slurm, tmp_path, monkeypatch):
    (here := tmp_path / "my work").mkdir()
    monkeypatch.chdir(here)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))  # A prologue runs in a login shell.
    yield here
    eventually(lambda: queue() == [])


def test_a_script_gets_the_jobs_that_it_got_before(folder):
    (folder / "env.sh").write_text("export FROM_PROLOGUE=$PWD\n")
    arguments = {
        "cores": 4,
        "memory": "3GB",
        "queue": "cpu",
        "job_extra_directives": ["--comment=mine"],
        "job_script_prologue": ["module load nothing", "source env.sh"],
        "worker_extra_args": ["--resources LICENCE=1"],
        "log_directory": "logs",
    }
    fields = "%P %c %C %m %l %k"
    theirs = dask_jobqueue.SLURMCluster.job_cls("tcp://127.0.0.1:1", **arguments).job_script()
    held = run("sbatch", "--parsable", "--hold", input=theirs).stdout.strip()
    (asked_before,) = queue(fields)
    run("scancel", held)
    eventually(lambda: queue() == [])

    with SLURMCluster(**arguments) as cluster, Client(cluster) as client:
        early = client.submit(os.getenv, "FROM_PROLOGUE", resources={"LICENCE": 1})
        time.sleep(3)
        assert (queue(), cluster.workers) == ([], {})
        cluster.scale(jobs=1)
        assert early.result(60) == str(folder)
        assert queue(fields) == [asked_before]
        assert [it.job_id for it in cluster.workers.values()] == queue()
        client.wait_for_workers(4)
        sizes = {(it.nthreads, it.memory_limit) for it in cluster.scheduler.workers.values()}
        assert sizes == {(1, 750_000_000)}
        assert cluster.observed == cluster.requested
        logs = cluster.get_logs()
        assert logs.keys() == {"Cluster", "Scheduler", *cluster.scheduler.workers}
        assert "Register worker" in logs["Scheduler"]
        assert cluster.dashboard_link.startswith("http")
        # What was shown is what ran, but for the names that each submit gets.
        (log,) = Path("logs").glob("*/default.1.0.log")
        ran, shown = log.with_name("default.1.sh").read_text(), cluster.job_script()
        unnamed = re.compile(r"[0-9a-f]{32}|\bID\b|-[0-9a-f]{12}\b")
        assert {*unnamed.sub("", ran).splitlines()} <= {*unnamed.sub("", shown).splitlines()}
        cluster.scale(0)  # The only copy of a result keeps no job.
        eventually(lambda: queue() == [])
        assert cluster.workers == {}
    assert "module" in log.read_text()
    assert not log.parent.is_symlink()


def test_jobs_follow_the_tasks_after_adapt_and_a_gpu_group_only_its_own():
    gpu = {"gpu": {"gpus": 1, "queue": "gpu", "gpu_check": False, "memory": "1GiB"}}

    def name():
        return get_worker().name

    with SLURMCluster(**SMALL, groups=gpu) as cluster, Client(cluster) as client:
        plain = client.submit(name)
        assert client.submit(on("gpu")(name)).result(60).startswith("gpu.")
        assert not plain.done()
        cluster.adapt(maximum_jobs=1, interval="500ms")
        assert plain.result(60).startswith("default.")
        del plain
        eventually(lambda: "cpu" not in queue("%P"), 20)


def test_an_asynchronous_cluster_may_be_scaled_before_it_has_started(folder, monkeypatch):
    (folder / "lib").mkdir()
    (folder / "lib/far_away.py").write_text("def answer():\n    return 42\n")
    monkeypatch.syspath_prepend(folder / "lib")
    from far_away import answer

    async def script():
        cluster = SLURMCluster(
            **SMALL,
            asynchronous=True,
            job_script_prologue=[f"MINE={sys.executable}", "export PYTHONPATH=$PWD/lib"],
            python="LAUNCHED=yes nice $MINE",
            scheduler_options={"port": (port := free_port()), "allowed_failures": 7},
        )
        cluster.scale(cores=1)
        async with cluster, Client(cluster, asynchronous=True) as client:
            assert len(cluster.workers) == 1
            assert await client.submit(answer) == 42
            assert await client.submit(os.getenv, "LAUNCHED") == "yes"
            told = await client.run_on_scheduler(
                lambda dask_scheduler: (dask_scheduler.port, dask_scheduler.allowed_failures)
            )
            assert told == (port, 7)
            assert "Scheduler" in await cluster.get_logs(workers=False)

    asyncio.run(script())


@pytest.mark.slow
def test_a_forgotten_cluster_gives_its_jobs_back_until_the_next_task(monkeypatch, caplog):
    monkeypatch.setattr(clusters, "rest_while_unused", partial(_rest, wait=3))

    def start():  # Only the address is kept.
        return SLURMCluster(2, **SMALL).scheduler_address

    address = start()
    with SLURMCluster.from_name(list_clusters()[-1]["id"]):  # Nor does a borrower take its keys.
        pass
    gc.collect()
    with Client(address) as client:
        eventually(lambda: "its idle jobs end" in caplog.text and queue() == [], 90)
        assert client.submit(time.sleep, 0.1).result(60) is None
        eventually(lambda: len(queue()) == 2)
    (cluster,) = clusters._running
    cluster.close()


def _rest(monitor, walltime, fixed, wait):
    with mock.patch.object(resting, "SHORTEST_WAIT", wait):
        resting.rest_while_unused(monitor, 0, fixed, pause=0.2)


def test_two_runs_of_a_script_may_have_one_name():
    with SLURMCluster(**SMALL, name="my run") as one, SLURMCluster(**SMALL, name="my run") as two:
        assert (one.name, two.name[:7]) == ("my-run", "my-run-")
