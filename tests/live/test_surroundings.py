"""Tasks see the folder and the Dask settings that they would see on a `LocalCluster`."""

import os
import sys
from pathlib import Path

import dask.array as da
import dask.bag as db
import dask.config
import numpy as np
import pytest

from kluster_runtime import Cluster, ClusterFailed

from ..harness import eventually, free_port, run


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my $project's é"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(params=["site", "personal"])
def new_cluster(request):
    return request.getfixturevalue("site").cluster if request.param == "site" else Cluster


def folder_of_tasks(client, group="default"):
    return client.submit(Path.cwd, pure=False, resources={f"group:{group}": 1}).result()


def test_a_relative_path_means_the_same_in_a_task_even_after_a_cd(new_cluster, project):
    with new_cluster(maximum=1) as cluster, cluster.get_client() as client:
        da.to_npy_stack("stack", da.ones(10, chunks=5))
        assert sum(np.load(it).sum() for it in project.glob("stack/*.npy")) == 10

        (project / "data").mkdir()
        os.chdir("data")
        Path("words.txt").write_text("a\nb\n")
        assert db.from_sequence(["words.txt"]).map(os.path.getsize).compute() == [4]
        client.restart()
        assert folder_of_tasks(client) == project / "data"
        assert cluster.describe()["events"] == []


def test_working_directory_and_a_cd_in_setup_stand(site, project):
    for name in ("chosen", "entered"):
        (project / name).mkdir()
    groups = {
        "chosen": {"working_directory": "chosen"},
        "home": {"working_directory": "~"},
        "entered": {"setup": ['pwd >"$NOTE"', 'cd "$THERE"']},
        "plain": {"setup": "true"},
    }
    env = {"NOTE": str(project / "began"), "THERE": str(project / "entered")}
    groups = {name: keys | {"env": env, "nanny": False} for name, keys in groups.items()}
    with site.cluster(groups=groups) as cluster, cluster.get_client() as client:
        found = {name: folder_of_tasks(client, name) for name in groups}
    expected = {name: project / name for name in ("chosen", "entered")}
    assert found == expected | {"home": site.folder, "plain": project}
    assert (project / "began").read_text() == f"{site.folder}\n"


def test_a_second_client_elsewhere_is_told_once_and_moves_nobodys_tasks(site, project, tmp_path):
    program = (
        "import os, time, kluster_runtime as k; client = k.Cluster.from_name('two').get_client()\n"
        "for _ in 'ab': print(client.submit(os.getcwd, pure=False).result())\n"
        "time.sleep(2.5)"
    )
    borrow = (sys.executable, "-c", program)
    with site.cluster(name="two", nanny=False, minimum=1, maximum=1) as cluster:
        with cluster.get_client() as client:
            done = run(*borrow, env=site.user_env(), cwd=tmp_path)
            assert done.stdout == f"{project}\n" * 2
            assert done.stderr.count(f"a client is in {tmp_path}, but tasks go on") == 1
            assert folder_of_tasks(client) == project
        assert run(*borrow, env=site.user_env(), cwd=tmp_path).stdout == f"{tmp_path}\n" * 2


def test_a_folder_that_nodes_cannot_see_is_said_once(site, project, caplog):
    with site.cluster(nanny=False) as cluster, cluster.get_client() as client:
        project.rmdir()
        cluster.scale(2)
        cluster.wait_for_workers(2)
        assert folder_of_tasks(client) == site.folder
        eventually(lambda: f"cannot enter your folder {project}" in caplog.text)
        assert len(cluster.describe()["events"]) == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"working_directory": "/no/where"}, "working_directory: .* cannot enter /no/where"),
        (
            {"setup": ["true", "test -n '' -a $HOME", "true"]},
            r"setup failed with status 1: test -n '' -a \$HOME",
        ),
    ],
)
def test_a_job_that_cannot_get_ready_names_the_folder_or_the_line(site, keys, message):
    cluster = site.cluster(groups={"a": keys | {"minimum": 1}})
    with cluster, pytest.raises(ClusterFailed, match=message):
        cluster.wait_for_workers(1)


def test_dasks_settings_and_ports_take_effect_or_get_a_notice(new_cluster, caplog):
    ports = {"worker_port": free_port(), "nanny_port": free_port()}
    settings = {
        "array.chunk-size": "3MiB",
        "distributed.worker.memory.spill": False,
        "distributed.scheduler.allowed-failures": 7,
        "distributed.adaptive.maximum": 5,
        "optimization.fuse.ave-width": 4,
    }
    env = {"DASK_OPTIMIZATION__FUSE__AVE_WIDTH": "9"}
    with dask.config.set(settings):
        cluster = new_cluster(maximum=1, env=env, **ports)
    with cluster, cluster.get_client() as client:
        on_worker = client.gather(client.map(dask.config.get, list(settings)))
        assert on_worker == ["3MiB", False, 7, float("inf"), 9]
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.allowed_failures) == 7
        ((address, worker),) = cluster.scheduler_info["workers"].items()
        used = [int(it.rpartition(":")[2]) for it in (address, worker["nanny"])]
        assert used == list(ports.values())
    assert "distributed.adaptive.maximum does not reach jobs: set minimum" in caplog.text
