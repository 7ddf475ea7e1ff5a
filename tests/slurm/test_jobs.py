"""Clusters on real Slurm."""

import os
import time

import pytest

from kluster_runtime import ClusterFailed

from ..harness import eventually, group_of, run
from .conftest import QUEUE_CLOSED, queue


def test_a_batch_is_one_array_and_a_drained_job_completes(site):
    group = {"maximum": 3, "idle_timeout": "1s", "nanny": False}
    with site.cluster(groups={"cpu": group}) as cluster:
        client = cluster.get_client()
        futures = client.map(
            lambda _: time.sleep(0.4) or os.environ["SLURM_ARRAY_JOB_ID"], range(20)
        )
        (array,) = set(client.gather(futures))
        assert len(site.commands.calls("sbatch")) == 2
        del futures
        eventually(lambda: len(queue()) == 1)
        assert queue("%T", "-t", "all", "-j", array) == ["COMPLETED"] * 3
    assert "--array=0-2" in (site.folder_of(cluster) / "cpu.1.sh").read_text()
    assert {"scheduler", "cpu.1.0", "cpu.1.1", "cpu.1.2"} <= set(cluster.get_logs())


def test_the_request_is_the_specs_whatever_setup_and_the_environment_say(site):
    keys = {
        "setup": ["#SBATCH --gres=gpu:4", "#PBS -l ncpus=9", "module load gcc"],
        "env": {"SBATCH_GRES": "gpu:4"},
        "directives": ["--mem-per-cpu=300M"],
        "skip_directives": ["--mem"],
    }
    with site.cluster(processes=2, walltime="90s", nanny=False, **keys) as cluster:
        client = cluster.get_client()
        env = client.submit(lambda: dict(os.environ)).result()
        assert env["LOADED"] == "gcc"
        assert queue("%P %C %m %l %b", "-j", env["SLURM_JOB_ID"]) == ["cpu 2 300M 2:00 N/A"]
        client.wait_for_workers(2)
        limits = client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
        assert list(limits.values()) == [300 * 2**20] * 2


def test_a_task_that_needs_a_gpu_gets_the_gpu_group(site):
    groups = {"cpu": {}, "gpu": {"gpus": 1, "gpu_type": "a100", "queue": "gpu", "gpu_check": False}}
    with site.cluster(groups=groups) as cluster:
        future = cluster.get_client().submit(
            os.getenv, "CUDA_VISIBLE_DEVICES", resources={"GPU": 1}
        )
        assert future.result() == "0"
        assert sorted(queue("%P")) == ["cpu", "gpu"]


def test_a_waiting_job_shows_slurms_reason_and_one_poll_covers_all_clusters(site, caplog):
    api = site.api()
    closed = {"scheduler": {"queue": "closed"}, "ahead": False}
    waiting = [api.create(closed, leased=False) for _ in range(5)]
    with site.cluster(queue="closed", minimum=4) as cluster:
        eventually(lambda: f"group default: {QUEUE_CLOSED}" in caplog.text)
        assert group_of(cluster)["pending"] == 4
        assert {api.describe(it["id"])["reason"] for it in waiting} == {QUEUE_CLOSED}
        assert len(set(site.commands.calls("squeue"))) == 1

        cluster.scale(1)
        eventually(lambda: len(queue("%i", "-p", "closed")) == 5 + 1)
        assert len(site.commands.calls("sbatch")) == 5 + 2
    for it in waiting:
        assert api.stop(it["id"])["status"] == "STOPPED"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"queue": "nope"}, "invalid partition specified: nope"),
        ({"memory": "9TiB"}, "Memory specification can not be satisfied"),
        ({"setup": "module load fortran"}, "no module fortran"),
    ],
)
def test_a_refused_or_crashed_job_reaches_the_caller(site, keys, message):
    with pytest.raises(ClusterFailed, match=message):
        site.cluster(scheduler=keys)
    with site.cluster(minimum=2, **keys) as cluster, pytest.raises(ClusterFailed, match=message):
        cluster.wait_for_workers(2)


def test_a_cancelled_or_requeued_job_is_replaced_once(site):
    with site.cluster(minimum=1, maximum=1, nanny=False, directives=["--requeue"]) as cluster:
        client = cluster.get_client()
        first = client.submit(os.getenv, "SLURM_JOB_ID", pure=False).result()
        run("scancel", first)
        eventually(lambda: "cancelled" in str(cluster.describe()["events"]))
        second = client.submit(os.getenv, "SLURM_JOB_ID", pure=False).result()
        assert second != first

        run("scontrol", "requeuehold", second)
        eventually(lambda: second not in run("squeue", "-h", "-o%i").stdout.split())
        assert client.submit(os.getenv, "SLURM_JOB_ID", pure=False).result() not in (first, second)
        assert len(site.commands.calls("sbatch")) == 4


@pytest.mark.parametrize(
    ("words", "then"),
    [("Rate limit exceeded", "exit 1"), ("Slurm temporarily unable to accept job", "sleep 120")],
)
def test_passing_trouble_is_shown_and_fails_no_cluster(site, words, then):
    site.commands.fault("sbatch", f'echo "sbatch: error: {words}" >&2; {then}')
    api = site.api()
    name = api.create({}, leased=False)["id"]
    eventually(lambda: words in api.describe(name)["reason"])
    site.commands.mend()
    eventually(lambda: api.describe(name)["status"] == "RUNNING")
    api.stop(name)
