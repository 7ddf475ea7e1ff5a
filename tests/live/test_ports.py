"""Jobs listen only within `ports`, share that range, and say when it is used up."""

import os
import socket
from contextlib import ExitStack, suppress

import dask.config
import psutil
import pytest

from kluster_runtime import Cluster, ClusterFailed, SpecError

from ..harness import Site, free_port, processes_in


def free_range(count):
    """Free ports in a row. They are below those of `free_port`, and those that Linux hands out."""
    while True:
        first = 5000 + free_port() % 1000 * 15
        with suppress(OSError), taken(ports := range(first, first + count)):
            return ports


def taken(ports):
    with ExitStack() as held:
        for port in ports:
            held.enter_context(socket.create_server(("127.0.0.1", port)))
        return held.pop_all()


def text(ports):
    return f"{ports[0]}-{ports[-1]}"


def listening(folder):
    """The ports of every process of the jobs whose files are in `folder`."""
    jobs = processes_in(folder)
    pids = {it.pid for job in jobs for it in (job, *job.children(recursive=True))}
    sockets = (it for it in psutil.net_connections("tcp") if it.status == psutil.CONN_LISTEN)
    return sorted(it.laddr.port for it in sockets if it.pid in pids)


def test_clusters_on_one_node_fill_the_sites_range_and_stay_inside(tmp_path):
    ports = free_range(11)
    groups = {"pair": {"processes": 2, "minimum": 2, "maximum": 2, "memory": "512MiB"}}
    with (
        taken(ports[3:4]),
        Site(tmp_path, ports=text(ports)) as site,
        site.cluster(groups=groups) as one,
        site.cluster(minimum=2, maximum=2, nanny=False) as other,
    ):
        for cluster in (one, other):
            cluster.wait_for_workers(2, 60)
            with cluster.get_client() as client:
                assert client.submit(sum, [1, 2]).result(30) == 3
        assert listening(site.jobs) == [port for port in ports if port != ports[3]]
        with pytest.raises(
            ClusterFailed, match=f"ports: no port of {ports[0]}:{ports[-1]} is free"
        ):
            site.cluster()
        with pytest.raises(SpecError, match="worker_port: 30000 is not within this site's ports"):
            site.cluster(worker_port=30000)


@pytest.mark.parametrize(
    ("keys", "key", "free"),
    [({}, "ports", 0), ({}, "ports", 1), ({"nanny": False}, "worker_port", 0)],
    ids=["nanny", "worker under a nanny", "worker"],
)
def test_a_group_with_no_port_left_fails_and_names_the_key(site, keys, key, free):
    ports = free_range(2)
    with (
        taken(ports[free:]),
        site.cluster(groups={"full": keys | {key: text(ports), "minimum": 1}}) as cluster,
        pytest.raises(ClusterFailed, match=f"{key}: no port of .* is free"),
    ):
        cluster.wait_for_workers(1, 60)


def test_a_personal_head_listens_in_the_specs_range(tmp_path):
    ports = free_range(5)
    with dask.config.set({"kluster.state-dir": os.fspath(tmp_path)}):
        with Cluster(ports=[ports[0], ports[-1]], minimum=1, maximum=1) as cluster:
            cluster.wait_for_workers(1, 60)
            # The one beyond them is the head's inner port, which only its own proxy uses.
            assert listening(tmp_path)[:-1] == list(ports)
            assert int(cluster.dashboard_link.split("/")[2].rpartition(":")[2]) in ports
        ports = free_range(2)
        with taken(ports), pytest.raises(ClusterFailed, match="ports: no port of"):
            Cluster(ports=text(ports))
