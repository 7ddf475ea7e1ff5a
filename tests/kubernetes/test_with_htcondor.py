"""A scheduler in a pod, with workers in an HTCondor pool that shares no disk."""

import os
from pathlib import Path

import dask.config
import pytest

from kluster_runtime import Cluster

from ..harness import eventually
from ..htcondor_pool import new_pool
from .node import JOB

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

GROUP = {"memory": "1GiB"}


@pytest.fixture
def pool(space, monkeypatch):
    """A user of both systems."""
    whole = space.admin("config", "view", "--flatten", f"--kubeconfig={space.kubeconfig}")
    with new_pool(apart=True) as pool:
        state = str(pool.home / "state")
        monkeypatch.setenv("KUBECONFIG", str(pool.home / "kubeconfig"))
        monkeypatch.setenv("DASK_KLUSTER__STATE_DIR", state)
        with pool.as_user(), dask.config.set({"kluster.state-dir": state}):
            Path("kubeconfig").write_text(whole)
            yield pool
            eventually(lambda: not pool.run("condor_q", "-af", "ClusterId"))
    assert space.is_left_with()


def where():
    return [name for name in ("_CONDOR_JOB_AD", "KUBERNETES_SERVICE_HOST") if name in os.environ]


def check_places(cluster):
    client = cluster.get_client()
    assert client.submit(where).result(300) == ["_CONDOR_JOB_AD"]
    assert client.run_on_scheduler(where) == ["KUBERNETES_SERVICE_HOST"]


def test_a_user_has_the_scheduler_in_a_pod_and_workers_in_the_pool(pool):
    with Cluster(backend="htcondor", scheduler=JOB | {"backend": "kubernetes"}, **GROUP) as cluster:
        check_places(cluster)
