"""What JupyterLab's Dask panel asks of a cluster. `test_jupyterlab.py` has the real panel."""

import asyncio
import json
import sys
import time
from types import ModuleType, SimpleNamespace

import dask.config
import pytest
from distributed import Client
from tornado.websocket import websocket_connect

from kluster_runtime import Cluster, GatewayError, SpecError
from kluster_runtime.client.api import Api
from kluster_runtime.extras.jupyterlab import panel
from kluster_runtime.extras.jupyterlab.site import sites_cluster

from ..harness import eventually, fetch, run

# A stand-in for dask-labextension 7's manager.
MANAGER = """
async def new(factory, **keys):
    return await factory(**keys, asynchronous=True)

def make_cluster_model(key, name, cluster, adaptive):
    workers = cluster.scheduler_info["workers"].values()
    return {
        "id": key,
        "name": name,
        "scheduler_address": cluster.scheduler_address,
        "dashboard_link": cluster.dashboard_link,
        "workers": len(workers),
        "cores": sum(it["nthreads"] for it in workers),
        "memory": sum(it["memory_limit"] for it in workers),
    }
"""
IN_A_NOTEBOOK = """
import pathlib, sys
from distributed import Client, get_worker
with Client(sys.argv[1]) as client:
    print(client.submit(lambda: pathlib.Path("beside.txt").read_text()).result())
    print(client._repr_html_())
    from kluster_runtime import on
    print(client.submit(on("big")(lambda: get_worker().name)).result())
"""


@pytest.fixture
def manager(site, monkeypatch):
    module = ModuleType("dask_labextension.manager")
    exec(MANAGER, vars(module))
    module.model = lambda it: module.make_cluster_model("key", "Kluster 1", it, None)
    handler = SimpleNamespace(DaskDashboardHandler=SimpleNamespace(_get_parsed=None))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(sys.modules, "dask_labextension.dashboardhandler", handler)
    monkeypatch.setenv("KLUSTER_TOKEN", site.token())
    monkeypatch.setattr(panel, "_ADAPT_SECONDS", 30)
    panel._extend_panel.cache_clear()
    with dask.config.set({"kluster.gateway": site.url}):
        yield module


def until(probe):
    return asyncio.to_thread(eventually, probe)


def test_a_cluster_is_listed_scaled_shown_and_connected_to(site, manager, tmp_path):
    big = {"nanny": False}
    groups = {"cpu": {"cores": 2, "memory": "1GiB", "maximum": 3, "nanny": False}, "big": big}

    async def use():
        with dask.config.set({"labextension.factory.spec": {"name": "sites", "groups": groups}}):
            cluster = await manager.new(sites_cluster, name="shown")
        model = manager.model(cluster)
        assert (model["name"], model["workers"]) == ("shown (SCALE sets cpu)", 0)
        assert model["adapt"] == {"minimum": 0, "maximum": 3}

        await cluster.scale(1)
        # Else the panel would skip a request for no workers, and leave the job in the queue.
        assert manager.model(cluster)["adapt"] == {"minimum": 1, "maximum": 1}
        await until(lambda: manager.model(cluster)["workers"])
        model = manager.model(cluster)
        assert (model["cores"], model["memory"], "adapt" in model) == (2, 2**30, False)
        assert cluster.adapt(minimum=1, maximum=2).maximum == 2
        assert site.api().describe("shown")["groups"]["cpu"]["maximum"] == 2
        with pytest.raises(SpecError, match="minimum"):
            cluster.adapt(minimum=-1, maximum=2)

        await check_dashboard(model["dashboard_link"].removesuffix("/status"))

        (tmp_path / "beside.txt").write_text("in the notebook's folder")
        code = sys.executable, "-c", IN_A_NOTEBOOK, f"{model['scheduler_address']}?dashboard=/pane"
        shown = (await asyncio.to_thread(run, *code, env=site.user_env(), cwd=tmp_path)).stdout
        assert shown.startswith("in the notebook's folder")
        assert shown.splitlines()[-1].startswith("big.")
        assert ('href="/pane"' in shown, "ticket" in shown) == (True, False)
        async with Client(model["scheduler_address"], asynchronous=True) as client:
            await client.wait_for_workers(1)
            assert await client.submit(abs, -1) == 1

        # A cluster that ends by itself must not keep the panel from listing the others.
        await asyncio.to_thread(site.api().stop, "shown")
        await until(lambda: not manager.model(cluster)["workers"])
        await until(lambda: "(ended: stopped on request" in manager.model(cluster)["name"])
        await cluster.close()

    asyncio.run(use())


async def check_dashboard(root):
    def get(path):
        return asyncio.to_thread(fetch, root + path, headers={"Cookie": "jupyters=secret"})

    assert "Individual Task Stream" in json.loads((await get("/individual-plots.json"))[1])
    status, page, headers = await get("/individual-task-stream")
    assert (status, headers["Set-Cookie"]) == (200, None)
    assert (await get("/"))[2]["Location"] == "./status"
    # The path stays below the dashboard's, and does not reach the gateway's own pages.
    assert (await get("/..%2F..%2Findividual-plots.json"))[0] == 200
    token = page.partition('"token":"')[2].partition('"')[0]
    socket = f"{root.replace('http', 'ws')}/individual-task-stream/ws"
    connection = await websocket_connect(socket, subprotocols=["bokeh", token])
    assert '"ACK"' in await connection.read_message()
    connection.close()

    ask = f"import urllib.request as it; it.build_opener(it.ProxyHandler({{}})).open({root!r})"
    another_process = await asyncio.to_thread(run, sys.executable, "-c", ask, check=False)
    assert "403" in another_process.stderr


def test_a_slow_gateway_holds_up_nothing_and_its_refusal_is_shown(site, manager, monkeypatch):
    def refuse_slowly(*args):
        time.sleep(2)
        raise GatewayError("it is down")

    async def use():
        cluster = await manager.new(Cluster, name="slow")
        with monkeypatch.context() as patch:
            patch.setattr(panel, "_ADAPT_SECONDS", 0.01)
            patch.setattr(Api, "_call", refuse_slowly)
            started = time.monotonic()
            cluster.adapt(minimum=1, maximum=2)
            assert manager.model(cluster)["name"] == "slow"
            assert time.monotonic() < started + 1
            await until(lambda: manager.model(cluster)["name"] == "slow (not scaled: it is down)")
        await cluster.close()
        assert (manager.model(cluster)["workers"], site.api().clusters()) == (0, [])

    asyncio.run(use())


def test_a_new_cluster_whose_first_size_is_refused_is_stopped(site, manager):
    async def use():
        cluster = await manager.new(Cluster)
        with pytest.raises(SpecError, match="minimum"):
            await cluster.scale(-1)
        await until(lambda: not site.api().clusters())

    asyncio.run(use())


@pytest.mark.usefixtures("manager")
def test_the_address_of_no_cluster_fails_at_once_and_leaves_no_client():
    before = dask.config.get("scheduler", None)
    with pytest.raises(OSError, match="no cluster 'gone'"):
        Client("kluster://gone")
    assert dask.config.get("scheduler", None) == before
