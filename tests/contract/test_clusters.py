"""A cluster's whole life, whatever the backend."""

import time

import dask.config
import distributed
import pytest
import yaml

from kluster_runtime import Cluster, on

from ..harness import Site, eventually, kluster, processes_in
from .conftest import offered


@pytest.fixture
def spec(bed):
    offered(bed.runs_clusters, "whole clusters")
    job = {"memory": "1GiB", "walltime": "20m"} | bed.keys
    job |= {"interface": "lo"} if bed.on_this_host else {}
    group = job | {"idle_timeout": "1s", "nanny": False}
    gpu = {"gpus": 1, "gpu_check": False} | bed.gpu if bed.gpu is not None else {"cost": 9}
    groups = {"plain": group | {"maximum": 2}, "costly": group | gpu | {"maximum": 1}}
    return {"name": "life", "backend": bed.name, "scheduler": job, "groups": groups}


@pytest.fixture
def alone(bed, monkeypatch):
    """A user with no gateway."""
    for name, value in (bed.env | {"DASK_KLUSTER__STATE_DIR": str(bed.folder / "own")}).items():
        monkeypatch.setenv(name, value)
    with dask.config.set({"kluster.state-dir": str(bed.folder / "own")}):
        yield


def note_group(value):
    time.sleep(0.5)
    return [*value, distributed.get_worker().name.partition(".")[0]]


def compute_from_zero_and_back(bed, cluster, meanwhile=lambda: None):
    def workers():
        return sum(it["running"] + it["pending"] for it in cluster.describe()["groups"].values())

    assert workers() == 0
    client = cluster.get_client()
    first = client.map(on("plain")(note_group), [[n] for n in range(4)])
    second = client.map(on("costly")(note_group), first)
    eventually(workers, bed.patience)
    meanwhile()
    distributed.wait(second, 3 * bed.patience)
    assert client.gather(second) == [[n, "plain", "costly"] for n in range(4)]
    del first, second
    eventually(lambda: not workers(), bed.patience)
    assert cluster.describe()["events"] == []


def test_a_sites_cluster_scales_by_group_and_outlives_its_gateway(bed, spec, tmp_path):
    offered(bed.on_this_host, "gateway that its jobs can reach")
    with Site(tmp_path, bed.name, bed.env) as site:
        with site.cluster(spec) as cluster:
            compute_from_zero_and_back(bed, cluster, lambda: (site.kill(), site.start()))
        assert cluster.describe()["status"] == "STOPPED"
        # A submit that the restart cut off is made again, under the next number.
        logged = {job.partition(".")[0] for job in cluster.get_logs()}
        assert {"scheduler", "plain", "costly"} <= logged
        assert processes_in(site.folder_of(cluster)) == []
        assert list(site.folder_of(cluster).glob("*.env")) == []


def examined(spec, folder):
    """What the doctor prints."""
    (folder / "spec.yml").write_text(yaml.dump(spec))
    return yaml.safe_load(kluster("doctor", "-f", folder / "spec.yml").stdout)


def test_the_doctor_finds_where_a_head_can_run(bed, spec, alone, tmp_path):
    found = examined(spec, tmp_path)
    assert (found["backend"], set(found["groups"])) == (bed.name, {"plain", "costly"})
    assert found["head"] in ([bed.head] if bed.on_this_host else ["job", "here"])


@pytest.mark.slow
def test_a_personal_cluster_scales_by_group_and_is_found_again(bed, spec, alone, tmp_path):
    created = Cluster(examined(spec, tmp_path))
    try:
        created.detach()
        with Cluster.from_name("life") as cluster:
            compute_from_zero_and_back(bed, cluster)
    finally:
        kluster("delete", "life")
    eventually(lambda: created.describe()["status"] == "STOPPED", bed.patience)
    eventually(lambda: not processes_in(bed.folder / "own"))
    assert list((bed.folder / "own").rglob("*.env")) == []
