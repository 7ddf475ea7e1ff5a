import json
import socket
import sqlite3
import time
from contextlib import closing
from unittest.mock import Mock

import psutil
import pytest

from kluster_runtime import GatewayError, LimitError
from kluster_runtime.control.storage.store import FORMAT, Store
from kluster_runtime.gateway.process.proxy import end_process

from ..harness import Site, eventually, group_of, processes_in


def proxy_of(site):
    return json.loads((site.state / "proxy.json").read_text())


def test_a_killed_gateway_cuts_no_client_and_takes_its_clusters_back(site):
    groups = {"default": {"nanny": False, "maximum": 1, "idle_timeout": "1m"}}
    with site.cluster(groups=groups) as cluster:
        client = cluster.get_client()
        assert client.submit(abs, -1).result() == 1
        proxy, jobs = proxy_of(site), set(processes_in(site.folder_of(cluster)))
        site.kill()
        assert client.submit(lambda: time.sleep(0.5) or 2).result() == 2
        with pytest.raises(OSError, match="in use"):
            socket.create_server(("127.0.0.1", proxy["inner_port"]))
        site.start()
        eventually(lambda: group_of(cluster)["reason"] == "no tasks")
        assert (proxy_of(site), set(processes_in(site.folder_of(cluster)))) == (proxy, jobs)
        with site.cluster() as newer:
            assert newer.get_client().run_on_scheduler(lambda: 3) == 3


def test_a_killed_proxy_comes_back_with_its_routes(site):
    with site.cluster() as cluster:
        before = proxy_of(site)["pid"]
        psutil.Process(before).kill()
        eventually(lambda: proxy_of(site)["pid"] != before)
        assert cluster.get_client().run_on_scheduler(lambda: 3) == 3


def test_a_process_that_outlives_its_kill_is_an_error():
    # A stand-in: only a disk that hangs makes such a process.
    hung = Mock(psutil.Process, pid=4711, status=lambda: psutil.STATUS_DISK_SLEEP)
    with pytest.raises(GatewayError, match="4711 does not end"):
        end_process(hung, patience=0.05)
    assert hung.kill.called


def test_a_killed_scheduler_fails_its_cluster_and_leaves_nothing(site):
    with site.cluster(minimum=1, nanny=False) as cluster:
        cluster.wait_for_workers(1)
        next(it for it in processes_in(site.folder_of(cluster) / "scheduler.json")).kill()
        eventually(lambda: cluster.describe()["status"] == "FAILED")
        assert "status 137" in cluster.describe()["reason"]
        assert not processes_in(site.folder_of(cluster))


def test_one_gateway_at_a_time(site):
    assert "running already" in site.gateway("serve", "--detach").stdout
    assert "another gateway" in site.gateway("serve", check=False).stderr


def test_a_taken_port_is_named(tmp_path):
    site = Site(tmp_path)
    port = int(site.url.rpartition(":")[2])
    with socket.create_server(("127.0.0.1", port)):
        assert f"port {port} is taken" in site.gateway("serve", "--detach", check=False).stderr


def test_limits_hold_over_a_users_clusters_and_stop_ends_everything(tmp_path):
    with Site(tmp_path, limits={"per_user": {"clusters": 2, "cores": 3}}) as site:
        with pytest.raises(LimitError, match="limit of 3 cores"):
            site.cluster(cores=3)
        first, second = site.cluster(nanny=False), site.cluster(token=site.token(app="other"))
        with pytest.raises(LimitError, match="2 clusters"):
            site.cluster()
        first.scale(5)
        first.wait_for_workers(1)
        at_limit = (
            "at the site's limit on your cores: it is 3, and a job needs 1; "
            "held are 1 by the scheduler, 1 by group default, 1 by your other clusters"
        )
        eventually(lambda: group_of(first)["reason"] == at_limit)
        assert (group_of(first)["running"], group_of(first)["pending"]) == (1, 0)
        second.detach()
        proxy = psutil.Process(proxy_of(site)["pid"])
    assert not processes_in(tmp_path)
    assert not proxy.is_running() or proxy.status() == psutil.STATUS_ZOMBIE


def test_a_store_from_a_newer_release_is_refused_untouched(tmp_path):
    path = tmp_path / "store.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA user_version = {FORMAT + 1}")
    before = path.read_bytes()
    with pytest.raises(GatewayError, match="install the release that wrote it"):
        Store(path)
    assert path.read_bytes() == before
