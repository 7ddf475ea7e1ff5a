"""Clusters inside a job of real Slurm."""

import json
import os
import re
import shlex
import sys
from collections import Counter

import dask.config
import pytest

from kluster_runtime import Cluster, ClusterFailed, KlusterError, SpecError, on
from kluster_runtime.extras.workflow.run import in_own_job
from kluster_runtime.spec.cluster import load_spec

from ..harness import eventually, kluster, processes_in, run
from .conftest import queue

SCRIPT = """
import json, os, subprocess
{connect}
client.wait_for_workers(4)
seen = client.run(lambda dask_worker: [os.environ["SLURMD_NODENAME"], dask_worker.state.nthreads])
jobs = subprocess.check_output(["squeue", "-h", "-o", "%i"], text=True).split()
json.dump([sorted(seen.values()), len(jobs)], open("result.json", "w"))
"""
OWN = "import kluster_runtime\nclient = kluster_runtime.Cluster(backend='allocation').get_client()"
GIVEN = "from distributed import Client\nclient = Client()"


@pytest.fixture
def state(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_KLUSTER__STATE_DIR", str(folder := tmp_path / "50% of it"))
    with dask.config.set({"kluster.state-dir": str(folder)}):
        yield folder
    eventually(lambda: queue() == [] and processes_in(folder) == [])


@pytest.fixture
def salloc(state, monkeypatch):
    """Put this process where a shell under `salloc` is: outside the job, with its id."""
    made = []

    def allocate(*options):
        made.append(re.search(r"allocation (\d+)", run("salloc", "--no-shell", *options).stderr)[1])
        monkeypatch.setenv("SLURM_JOB_ID", made[-1])
        return made[-1]

    yield allocate
    run("scancel", *made)


def node(name="SLURMD_NODENAME"):
    return os.environ[name]


@pytest.mark.parametrize(
    ("connect", "before"),
    [(OWN, []), (GIVEN, ["-m", "kluster_runtime", "run", sys.executable])],
    ids=["Cluster", "run"],
)
def test_a_batch_script_fills_its_nodes_and_submits_nothing(state, tmp_path, connect, before):
    (tmp_path / "main.py").write_text(SCRIPT.format(connect=connect))
    command = shlex.join([sys.executable, *before, "main.py"])
    size = ["--nodes=2", "--ntasks-per-node=2", "--mem-per-cpu=1G", "--time=5", "--output=log"]
    ended = run("sbatch", "--wait", *size, f"--wrap={command}", cwd=tmp_path, check=False)
    assert ended.returncode == 0, (tmp_path / "log").read_text()
    workers, jobs = json.loads((tmp_path / "result.json").read_text())
    assert (workers, jobs) == ([["node1", 1]] * 2 + [["node2", 1]] * 2, 1)


def test_each_gpu_gets_a_worker_and_nothing_outlives_the_job(salloc, state):
    job = salloc("--partition=gpu", "--gres=gpu:a100:3", "--cpus-per-task=7", "--mem=3G")
    # A site's gateway has no way into this job, so it is not asked.
    with dask.config.set({"kluster.gateway": "https://127.0.0.1:1"}):
        cluster = Cluster(backend="allocation", gpu_check=False)
    with cluster.get_client() as client:
        client.wait_for_workers(3)
        assert sorted(client.run(node, "CUDA_VISIBLE_DEVICES").values()) == ["0", "1", "2"]
        workers = cluster.scheduler_info["workers"].values()
        assert [(it["nthreads"], it["memory_limit"]) for it in workers] == [(2, 2**30)] * 3
    cluster.detach()
    run("scancel", job)
    eventually(lambda: processes_in(state) == [])
    assert f"Slurm's job {job} is not running" in cluster.describe()["reason"]
    assert list(state.rglob("*.env")) == list(state.rglob("*.key")) == []


def test_groups_take_turns_in_the_room_that_there_is(salloc):
    salloc("--nodes=2", "--ntasks-per-node=2", "--mem=2G")
    small = {"nanny": False, "idle_timeout": "1h", "minimum": 0}
    groups = {"small": small, "wide": small | {"cores": 2, "nodes": 2}}
    with Cluster(backend="allocation", groups=groups) as cluster:
        assert {name: it["maximum"] for name, it in cluster.describe()["groups"].items()} == {
            "small": 4,
            "wide": 2,
        }
        client = cluster.get_client()
        cluster.scale(4, group="small")
        client.wait_for_workers(4)
        assert Counter(client.run(node).values()) == {"node1": 2, "node2": 2}
        waiting = client.submit(on("wide")(node))
        with pytest.raises(KlusterError, match="the allocation is full; the group small holds"):
            waiting.result(90)
        del waiting
        cluster.adapt(minimum=0, group="small")
        assert client.submit(on("wide")(node), pure=False).result(90) in ("node1", "node2")
        client.wait_for_workers(2)
        assert sorted(client.run(node).values()) == ["node1", "node2"]


def test_a_faulty_node_is_passed_over_and_changes_keep_within_the_room(
    salloc, monkeypatch, tmp_path
):
    monkeypatch.setenv("HOME", str(tmp_path))  # `setup` runs in a login shell.
    salloc("--nodes=2", "--mem=1G")
    with Cluster(backend="allocation", maximum=1, setup="[ $SLURMD_NODENAME = node2 ]") as cluster:
        client = cluster.get_client()
        assert client.submit(node).result(60) == "node2"
        with pytest.raises(SpecError, match="minimum: the allocation has room for 2"):
            cluster.scale(3)
        with pytest.raises(SpecError, match="cores: the allocation has room for none"):
            cluster.update(groups={"default": {"cores": 2}})
        cluster.update(groups={"more": {}})
        assert cluster.describe()["groups"]["more"]["maximum"] == 2


@pytest.mark.slow
def test_the_parts_of_a_heterogeneous_job_are_all_used(salloc):
    salloc("--nodes=2", "--mem=1G", ":", "--partition=gpu", "--gres=gpu:2", "--mem=1G")
    with Cluster(backend="allocation", gpu_check=False) as cluster:
        client = cluster.get_client()
        client.wait_for_workers(4)
        assert sorted(client.run(node).values()) == ["gpu1", "gpu1", "node1", "node2"]


@pytest.mark.parametrize(
    ("keys", "tasks", "said"), [({}, "2", []), ({"cores": 2}, "1", ["on this node alone"])]
)
def test_a_run_stays_on_its_node_if_it_is_one_of_many_or_does_not_fit(
    salloc, monkeypatch, keys, tasks, said
):
    salloc("--nodes=2", "--mem=1G")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", tasks)
    lines = []
    assert in_own_job(load_spec(**keys), None, lines.append).backend is None
    assert re.findall("on this node alone", "".join(lines)) == said


def test_what_the_allocation_cannot_hold_is_refused_at_once(salloc, monkeypatch):
    salloc("--nodes=2", "--mem=1G")
    refused = {"cores": 2, "memory": "2GiB", "gpus": 1, "nodes": 3, "minimum": 3}
    for key, value in refused.items():
        with pytest.raises(SpecError, match=rf"default\.{key}: .* 2 nodes of 1 core, 1 ?GiB"):
            Cluster(backend="allocation", **{key: value})
    assert "2 nodes of 1 core" in kluster("doctor", "--backend", "allocation").stderr
    monkeypatch.delenv("SLURM_JOB_ID")
    with pytest.raises(ClusterFailed, match="in no job of Slurm"):
        Cluster(backend="allocation")
