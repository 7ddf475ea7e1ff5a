"""Tasks see the folder and the Dask settings that they would see on a `LocalCluster`."""

import os
import sys
import time
from pathlib import Path

import dask.array as da
import dask.bag as db
import dask.config
import distributed
import numpy as np
import pytest

from kluster_runtime import Cluster, ClusterFailed

from ..harness import Site, eventually, free_port, run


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
        "import os, kluster_runtime as k; client = k.Cluster.from_name('two').get_client()\n"
        "for _ in 'ab': print(client.submit(os.getcwd, pure=False).result())"
    )
    borrow = (sys.executable, "-c", program)
    with site.cluster(name="two", nanny=False, minimum=1, maximum=1) as cluster:
        with cluster.get_client() as client:
            done = run(*borrow, env=site.user_env(), cwd=tmp_path)
            assert done.stdout == f"{project}\n" * 2
            assert done.stderr.count(f"this client is in {tmp_path}, but tasks go on") == 1
            assert folder_of_tasks(client) == project
        assert run(*borrow, env=site.user_env(), cwd=tmp_path).stdout == f"{tmp_path}\n" * 2


def test_a_folder_that_nodes_cannot_see_is_said_once(site, project, caplog):
    with site.cluster(nanny=False) as cluster, cluster.get_client() as client:
        project.rmdir()
        cluster.scale(2)
        cluster.wait_for_workers(2)
        assert folder_of_tasks(client) == site.folder
        eventually(lambda: f"cannot enter your folder {project}" in caplog.text)
        assert folder_of_tasks(client) == site.folder
    assert caplog.text.count("cannot enter") == 1


def test_the_cluster_follows_a_cd_once_earlier_tasks_are_done(site, project, tmp_path, caplog):
    with site.cluster(nanny=False, cores=2, maximum=1) as cluster, cluster.get_client() as client:
        go_on = distributed.Event()
        earlier = client.submit(lambda: (go_on.wait(), Path.cwd())[1])
        eventually(lambda: any(client.processing().values()))
        os.chdir(tmp_path)
        assert (folder_of_tasks(client), caplog.text.count("tasks go on running")) == (project, 1)
        go_on.set()
        assert (earlier.result(), folder_of_tasks(client)) == (project, tmp_path)

        os.chdir(project)
        assert list(client.run(Path.cwd).values()) == [project]
        project.rmdir()
        project.mkdir()
        os.chdir(project)
        assert folder_of_tasks(client) == project


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"working_directory": "/no/where"}, "working_directory: .* cannot enter /no/where"),
        (
            {"setup": ["true", "test -z $HOME", "true"]},
            r"setup failed with status 1: test -z \$HOME",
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


@pytest.mark.slow
def test_a_users_setting_goes_before_the_sites_default(tmp_path):
    defaults = {"group": {"env": {"DASK_ARRAY__CHUNK_SIZE": "7MiB"}}}
    with Site(tmp_path, defaults=defaults) as site, dask.config.set({"array.chunk-size": "3MiB"}):
        client = site.cluster(nanny=False).get_client()
        assert client.submit(dask.config.get, "array.chunk-size").result() == "3MiB"
        client.cluster.close()


@pytest.mark.slow
def test_no_workers_timeout_spares_tasks_that_wait_their_turn(site):
    env = {"DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT": "2s"}
    with site.cluster(minimum=1, maximum=1, env=env) as cluster, cluster.get_client() as client:
        cluster.wait_for_workers(1)
        futures = client.map(time.sleep, [1] * 6, pure=False, resources={"memory": 1})
        assert client.gather(futures) == [None] * 6
        with pytest.raises(distributed.scheduler.NoValidWorkerError):
            client.submit(abs, 1, resources={"GPU": 1}).result()
