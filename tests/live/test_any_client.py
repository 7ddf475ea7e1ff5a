"""Marks and blocks hold under every Dask client of a Kluster cluster, and change no other."""

import asyncio
import sys
import threading

import dask
import dask.array as da
import distributed
import pytest
from distributed import Client, LocalCluster, get_worker

from kluster_runtime import on
from kluster_runtime.agent import compat

from ..harness import eventually, group_of, run

ONE = {"minimum": 1, "maximum": 1}


def where(*inputs):
    return str(get_worker().name).partition(".")[0]


class LibrarysClient(Client):
    def submit(self, function, *args, **options):
        return super().submit(lambda: function(*args), **options)


@pytest.fixture(scope="module")
def cluster(site):
    # Reserved, so that no task lands there by chance.
    with site.cluster(groups={"small": ONE, "big": ONE | {"reserved": True}}) as cluster:
        yield cluster


@pytest.mark.parametrize(
    "connect",
    [
        Client,
        LibrarysClient,
        lambda cluster: Client(cluster.scheduler_address, security=cluster.security),
        lambda cluster: Client(cluster.scheduler_address),
    ],
    ids=["cluster", "subclass", "address", "bare address"],
)
def test_marks_and_blocks_hold(cluster, connect):
    with connect(cluster) as client:
        assert client.submit(on("big")(where), pure=False).result(60) == "big"
        assert client.submit(where, pure=False).result(60) == "small"
        with on("big"):
            assert client.submit(where, pure=False).result(60) == "big"
        x = da.ones(4, chunks=2) + 1
        assert x.map_blocks(on("big")(lambda it: it * 2), meta=x._meta).sum().compute() == 16


def test_marks_hold_by_address_on_a_scheduler_that_does_not_name_kluster(cluster, monkeypatch):
    monkeypatch.setattr(compat, "KLUSTER_IDENTITY", "unsaid")  # As by an earlier release.
    with Client(cluster.scheduler_address) as client:
        assert client.submit(on("big")(where), pure=False).result(60) == "big"


def test_marks_hold_under_an_async_client(cluster):
    async def main():
        address, security = cluster.scheduler_address, cluster.security
        async with Client(address, security=security, asynchronous=True) as client:
            return await client.submit(on("big")(where), pure=False)

    assert asyncio.run(main()) == "big"


def test_marks_hold_for_each_kind_of_client_inside_a_task(cluster):
    def parent():
        def ask(client):
            return client.submit(on("big")(where), pure=False).result(60)

        given = distributed.get_client()
        # With no security, as Prefect makes it.
        with Client(given.scheduler.address, set_as_default=False) as own:
            found = [where(), ask(given), ask(own)]
        with distributed.worker_client() as seceded:
            return [*found, ask(seceded)]

    with Client(cluster) as client:
        assert client.submit(parent).result(60) == ["small", "big", "big", "big"]


def test_a_task_that_submits_in_a_comprehension_stays_unmarked(cluster):
    child = on("big")(where)

    def parent():
        futures = [distributed.get_client().submit(child, it) for it in range(1)]
        distributed.secede()
        return where(), futures[0].result(60)

    with Client(cluster) as client:
        assert client.submit(parent).result(60) == ("small", "big")


def test_keys_are_looked_for_while_another_thread_makes_clients():
    class Starting:
        status = "connecting"

    def come_and_go():
        while not done.is_set():
            Client._instances.add(client := Starting())
            Client._instances.discard(client)

    done, usual = threading.Event(), sys.getswitchinterval()
    Client._instances.update(others := [Starting() for _ in range(200)])
    sys.setswitchinterval(1e-6)
    (thread := threading.Thread(target=come_and_go)).start()
    try:
        for _ in range(3000):
            assert all(isinstance(it, Client) for it, _ in compat.klusters_clients())
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(usual)
        Client._instances.difference_update(others)


def test_an_import_hook_without_find_spec_does_not_break_joblib():
    script = (
        "import sys\n"
        "class Finder:\n"
        "    def find_module(self, name, path=None): pass\n"
        "sys.meta_path.insert(0, Finder())\n"
        "from kluster_runtime import Cluster\n"
        "from joblib._dask import DaskDistributedBackend as backend\n"
        "print(type(vars(backend)['effective_n_jobs']).__module__)\n"
    )
    assert run(sys.executable, "-c", script).stdout.strip() == "kluster_runtime.agent.patches"


def test_a_script_that_imports_only_on_is_routed(cluster, site):
    script = (
        "from kluster_runtime import on\n"
        "import distributed, dask_gateway, sys\n"
        "address, key, cert = sys.stdin.read().split('|')\n"
        "security = dask_gateway.client.GatewaySecurity(key, cert)\n"
        "with distributed.Client(address, security=security) as client, on('big'):\n"
        "    print(client.submit(lambda: distributed.get_worker().name).result(60))\n"
    )
    given = cluster.scheduler_address, cluster.security.tls_key, cluster.security.tls_cert
    assert run(sys.executable, "-c", script, input="|".join(given)).stdout.startswith("big.")


def test_a_client_of_a_local_cluster_is_left_alone(cluster):
    options = {"n_workers": 1, "processes": False, "dashboard_address": "127.0.0.1:0"}
    with Client(cluster), LocalCluster(**options) as local, Client(local) as client:
        assert client._graph_to_futures.__func__ is Client._graph_to_futures
        with pytest.warns(UserWarning, match="had no effect"), on("big"):
            assert client.submit(where).result(10) == "0"
        with pytest.raises(RuntimeError, match="wrong worker"):
            client.submit(on("big")(where)).result(10)


def test_a_task_for_a_group_goes_to_the_worker_that_it_prefers(site):
    with site.cluster(minimum=2, maximum=2) as cluster, Client(cluster) as client:
        cluster.wait_for_workers(2)
        first, second = client.nthreads()
        data = client.scatter(bytes(10**6), workers=[first])
        with on("default"):
            loosely = {"workers": [second], "allow_other_workers": True}
            assert client.submit(lambda _: get_worker().address, data, **loosely).result() == second


def test_asking_where_a_dict_is_does_not_keep_its_worker_as_for_xgboost(site):
    with site.cluster(minimum=2, maximum=2) as cluster, Client(cluster) as client:
        cluster.wait_for_workers(2)
        held = []
        for n, worker in enumerate(client.nthreads()):
            there = {"workers": [worker], "allow_other_workers": True}
            value = client.submit(abs, n, **there)
            held.append(client.submit(dict, a=value, **there))
            held.append(client.compute(dask.delayed({"a": value}), **there))
        distributed.wait(held)
        assert len({it[0] for it in client.who_has(held).values()}) == 2
        client.gather(held, direct=True)
        cluster.scale(1)
        eventually(lambda: group_of(cluster)["running"] == 1, 30)
        assert client.gather(held) == [{"a": 0}, {"a": 0}, {"a": 1}, {"a": 1}]
