"""Jobs that are taken away, that never start, or that the user gives up on."""

import os
import signal
import subprocess
import sys
import time

import distributed
import pytest

from kluster_runtime import on

from ..faults import HEEDS_CTRL_C
from ..harness import eventually, group_of, run
from .conftest import own_site, queue

ONE_STRIKE = {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}


def note_job_and_wait(folder, attempts):
    (folder / f"{len(list(folder.iterdir()))}").write_text(os.environ["SLURM_JOB_ID"])
    if len(list(folder.iterdir())) < attempts:
        time.sleep(600)
    return "done"


@pytest.mark.parametrize(
    ("command", "times", "keys"),
    [
        ("scancel", 1, {"env": ONE_STRIKE, "nanny": False}),
        pytest.param("scancel", 5, {}, marks=pytest.mark.slow),
        pytest.param(
            "scancel --full --signal=KILL", 2, {"env": ONE_STRIKE}, marks=pytest.mark.slow
        ),
    ],
)
def test_a_task_is_not_blamed_for_jobs_that_were_taken_away(site, tmp_path, command, times, keys):
    with site.cluster(maximum=1, **keys) as cluster, cluster.get_client() as client:
        future = client.submit(note_job_and_wait, tmp_path, times + 1)
        for note in (tmp_path / str(attempt) for attempt in range(times)):
            run(*command.split(), eventually(lambda it=note: it.exists() and it.read_text(), 60))
        assert future.result(60) == "done"


@pytest.mark.slow
def test_a_task_that_ends_its_own_job_is_blamed(site):
    cluster = site.cluster(maximum=1, nanny=False, env=ONE_STRIKE)
    with cluster, pytest.raises(distributed.KilledWorker):
        cluster.get_client().submit(os._exit, 1).result(60)


def test_a_wait_for_workers_outlasts_a_young_job_that_is_cancelled(site):
    with site.cluster(minimum=3, nanny=False, setup="sleep 1") as cluster:
        run("scancel", eventually(lambda: [it for it in queue() if "_" in it])[0])
        cluster.wait_for_workers(3)
        assert "cancelled" in str(cluster.describe()["events"])


@pytest.mark.parametrize(
    "limits", [{}, pytest.param({"per_user": {"cores": 6}}, marks=pytest.mark.slow)]
)
def test_a_group_in_a_closed_partition_holds_up_no_other(slurm, tmp_path, limits):
    groups = {"stuck": {"queue": "closed", "minimum": 100, "maximum": 100}, "free": {}}
    with own_site(tmp_path, limits=limits) as site, site.cluster(groups=groups) as cluster:
        eventually(lambda: len(queue("%i", "-p", "closed")) == (5 if limits else 100))
        oldest = min(queue("%i", "-p", "closed"))
        assert cluster.get_client().submit(on("free")(abs), -1).result(60) == 1
        assert oldest in queue("%i", "-p", "closed")
        assert group_of(cluster, "stuck")["running"] == 0


@pytest.mark.parametrize(
    ("mode", "asynchronous"),
    [("site", False), ("personal", False), pytest.param("personal", True, marks=pytest.mark.slow)],
)
def test_ctrl_c_during_the_submit_cancels_the_job(site, mode, asynchronous):
    create = "kluster_runtime.Cluster(backend='slurm', scheduler={'interface': 'lo'}"
    program = f"import asyncio, kluster_runtime\n{create})"
    if asynchronous:
        program = (
            f"import asyncio, kluster_runtime\nasync def main(): await {create}, asynchronous=True)"
            "\nasyncio.run(main())"
        )
    env = site.user_env() if mode == "site" else dict(os.environ)
    env["PATH"] = f"{site.commands.folder}:{env['PATH']}"
    site.commands.fault("sbatch", 'sleep 2; $real "$@"; touch "$0.done"; exit')
    (done := site.commands.folder / "sbatch.done").unlink(missing_ok=True)
    command = [sys.executable, "-c", HEEDS_CTRL_C + program]
    with subprocess.Popen(command, env=env, start_new_session=True) as user:
        eventually(lambda: site.commands.calls("sbatch"))
        os.killpg(user.pid, signal.SIGINT)
        assert user.wait(30) == -signal.SIGINT
    eventually(done.exists)
    eventually(lambda: not queue(), 10)
