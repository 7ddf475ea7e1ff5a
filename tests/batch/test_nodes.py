"""Jobs of several nodes, and clusters inside a job, on the stand-ins for PBS and Flux."""

import os
import time
from collections import Counter

import pytest

from kluster_runtime import Cluster, SpecError
from kluster_runtime.backends.flux import directives as flux_directives
from kluster_runtime.backends.pbs import directives as pbs_directives
from kluster_runtime.personal.spec import validate_offline
from kluster_runtime.spec.cluster import load_spec

from ..batch_systems import stand_in
from ..harness import Site, eventually, processes_in
from .conftest import step_of

SYSTEMS = {
    "pbs": ("pbs", {"cgroups": True}),
    "torque": pytest.param("pbs", {"torque": True}, marks=pytest.mark.slow),
    "flux": ("flux", {}),
}


def whereabouts():
    return os.environ["STAND_IN_NODE"], os.environ["CUDA_VISIBLE_DEVICES"]


@pytest.mark.parametrize(
    ("keys", "torque", "request_"),
    [
        ({"nodes": 3}, False, ["select=3:ncpus=1:mem=2048mb", "place=scatter"]),
        ({"nodes": 3, "processes": 2}, True, ["nodes=3:ppn=2", "mem=12288mb"]),
        (
            {"nodes": 3, "directives": ["-l select=1:ncpus={cores}:model=rome", "-l place=excl"]},
            False,
            ["select=3:ncpus=1:model=rome", "place=excl"],
        ),
        ({"directives": ["-l select=4:ncpus=2:mem=1gb"]}, False, ["select=4:ncpus=2:mem=1gb"]),
        (
            {"nodes": 2, "directives": ["-l mem=3gb"]},
            False,
            ["select=2:ncpus=1:mem=1536mb", "place=scatter"],
        ),
    ],
)
def test_pbs_is_asked_for_one_chunk_for_each_node(keys, torque, request_):
    header = pbs_directives.header(step_of("pbs", **keys), torque=torque)
    asked = [it.removeprefix("#PBS -l ") for it in header if "-l " in it and "walltime" not in it]
    assert sorted(asked) == sorted(request_)


def test_flux_is_asked_for_one_task_on_each_node():
    options = flux_directives.options(step_of("flux", nodes=3, processes=2, gpus=1), 60)
    assert {"--nodes=3", "--ntasks=3", "--cores-per-task=2", "--gpus-per-task=2"} <= set(options)


@pytest.mark.parametrize(
    ("backend", "directive"),
    [("slurm", "-N 4"), ("slurm", "--nodes=4-4"), ("flux", "-N4"), ("pbs", "-l nodes=4:ppn=2")],
)
def test_a_directive_that_asks_for_nodes_sets_the_key(backend, directive):
    assert step_of(backend, directives=[directive]).shape.per_job == 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"backend": "slurm", "directives": ["--nodes=2-4"]}, "is not one number; set nodes"),
        ({"backend": "pbs", "nodes": 2, "directives": ["-l ncpus=4"]}, "does not describe one"),
        ({"backend": "pbs", "nodes": 2, "directives": ["-l select=1+1"]}, "does not describe one"),
        ({"backend": "slurm", "nodes": 2, "directives": ["-n 1"]}, "whose 2 nodes need 2"),
        ({"backend": "slurm", "gpus": 2, "directives": ["-N2", "-G a:2"]}, "whose 2 nodes need 4"),
        ({"backend": "slurm", "nodes": 2, "skip_directives": ["--nodes"]}, "do not skip it"),
        ({"backend": "pbs", "nodes": 2, "skip_directives": ["select"]}, "do not skip it"),
        ({"backend": "local", "nodes": 2}, "nodes: a job on local has one"),
        ({"backend": "slurm", "nodes": 4, "maximum": 3}, "less than the 4 processes of one job"),
        ({"backend": "slurm", "nodes": 9000, "processes": 64}, "lower nodes or processes"),
    ],
)
def test_nodes_that_would_not_be_used_are_refused(keys, message):
    with pytest.raises(SpecError, match=message):
        validate_offline(load_spec(**keys))


@pytest.mark.parametrize(("kind", "settings"), SYSTEMS.values(), ids=SYSTEMS)
def test_each_node_of_a_job_has_its_own_workers_and_gpus(kind, settings, tmp_path):
    keys = {"nodes": 2, "processes": 2, "gpus": 1, "gpu_check": False, "queue": "gpu"}
    with stand_in(kind, **settings) as system, Site(tmp_path, kind, system.env) as site:
        with site.cluster(**keys, minimum=1, memory="1GiB") as cluster:
            client = cluster.get_client()
            client.wait_for_workers(4, 60)
            found = set(client.run(whereabouts).values())
            assert Counter(node for node, _ in found) == {"node1": 2, "node2": 2}
        eventually(lambda: processes_in(site.folder_of(cluster)) == [])


def test_the_other_nodes_of_a_deleted_pbs_job_have_time_to_move_their_results(tmp_path):
    groups = {"wide": {"nodes": 2, "minimum": 2}, "other": {"minimum": 1}}
    with (
        stand_in("pbs") as pbs,
        Site(tmp_path, "pbs", pbs.env) as site,
        site.cluster(groups=groups) as cluster,
    ):
        client = cluster.get_client()
        client.wait_for_workers(3, 60)
        only_copy = client.scatter("kept", workers=["wide.1.0.1"])
        job = client.submit(os.getenv, "PBS_JOBID", workers=["wide.1.0.0"]).result()
        pbs.run("qdel", job)
        eventually(lambda: "wide.1.0.1" not in str(cluster.scheduler_info["workers"]))
        assert only_copy.result(10) == "kept"


def enter_pbs_job(pbs, folder, request, monkeypatch):
    (folder / "job").write_text(f"#PBS -l {request}\nsleep 600\n")
    job = pbs.run("qsub", *["-f"] * ("select" in request), folder / "job").stdout.strip()
    eventually(lambda: "job_state = R" in pbs.run("qstat", "-f", job).stdout)
    inside = {"PBS_ENVIRONMENT": "PBS_BATCH", "PBS_JOBID": job, "PBS_NODEFILE": pbs.folder / job}
    for name, value in inside.items():
        monkeypatch.setenv(name, str(value))
    return job


@pytest.mark.parametrize(
    "request_",
    [
        "select=1:ncpus=4:mpiprocs=4:mem=4gb:ngpus=2+1:ncpus=1:mem=1gb,place=scatter",
        pytest.param("nodes=1:ppn=4:gpus=2+1:ppn=1,mem=5gb", marks=pytest.mark.slow),
    ],
)
def test_workers_fill_the_unlike_nodes_of_a_pbs_job(user_of, tmp_path, monkeypatch, request_):
    with stand_in("pbs", cgroups=True, torque="nodes" in request_) as pbs:
        job = enter_pbs_job(user_of(pbs), tmp_path, request_, monkeypatch)
        cluster = Cluster(backend="allocation", gpu_check=False)
        with cluster.get_client() as client:
            client.wait_for_workers(3, 60)
            workers, places = cluster.scheduler_info["workers"], client.run(whereabouts)
        sizes = [(places[at][0], it["nthreads"], it["memory_limit"]) for at, it in workers.items()]
        assert sorted(sizes) == [("node1", 2, 2**31)] * 2 + [("node2", 1, 2**30)]
        assert len(set(places.values())) == 3
        assert len(pbs.calls("qsub")) == 1
        pbs.run("qdel", job)
        eventually(lambda: processes_in(tmp_path / "kluster") == [])


def test_groups_share_the_nodes_of_a_flux_allocation(user_of):
    with stand_in("flux", jobid="f1", expiration=time.time() + 600) as flux:
        user_of(flux)
        small = {"memory": "512MiB", "nanny": False}
        gpu = small | {"gpus": 2, "gpu_check": False, "minimum": 2}
        with Cluster(backend="allocation", groups={"cpu": small, "gpu": gpu}) as cluster:
            assert cluster.describe()["groups"]["gpu"]["maximum"] == 4
            client = cluster.get_client()
            cluster.scale(1, group="cpu")
            client.wait_for_workers(3, 60)
            places = sorted(client.run(whereabouts).values())
            assert [node for node, _ in places] == ["node1", "node1", "node3"]
            pairs = [mask.split(",") for _, mask in places[:2]]
            assert sorted(pairs[0] + pairs[1]) == ["0", "1", "2", "3"]
        assert flux.calls("flux", "submit") == []


def test_a_wide_spec_for_a_site_is_valid_without_naming_its_backend():
    assert validate_offline(load_spec(nodes=2)).groups["default"].per_job == 2
