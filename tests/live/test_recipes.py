"""Each script of docs/users/recipes.md runs as it stands, and what the page says beside them holds.

The GPUs are only declared.
"""

import gc
import importlib.util
import os
import re
import subprocess
import sys
import time
from contextlib import suppress

import dask.array as da
import pytest
from distributed import Client

from kluster_runtime import on

from ..conftest import need
from ..harness import ROOT, Site, eventually, fetch, free_port, group_of, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

PAGE = (ROOT / "docs/users/recipes.md").read_text()
SCRIPTS = dict(re.findall(r"^## ([^\n]*)\n\n```python\n(.*?)^```", PAGE, re.M | re.S))
# By recipe: its libraries, what it prints, and the groups that must have worked.
EXPECTED = {
    "xarray with Zarr": ("xarray zarr", r"January: 16\.0", {"default"}),
    "scikit-learn": ("sklearn", r"gamma: 0\.001, accuracy: 0\.97", {"default"}),
    "XGBoost": ("xgboost", r"accuracy: 1\.0", {"default"}),
    "Optuna": ("optuna_integration", r"60 trials, best x: [123]\.\d", {"default"}),
    "Prefect": ("prefect_dask", r"30 on gpu\.\S+", {"cpu", "gpu"}),
    "PyTorch inference on a GPU group": ("torch", "right: 8000", {"cpu", "gpu"}),
}
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "false",
}
FLOWS = """
import asyncio
from distributed import get_worker
from prefect import flow, task
from prefect_dask import DaskTaskRunner, get_dask_client
from kluster_runtime import Cluster, on

one = {"maximum": 1, "reserved": True, "idle_timeout": "5m"}
gpu = one | {"gpus": 1, "gpu_check": False}
groups = {"cpu": {"maximum": 0, "threads": 2}, "gpu": gpu, "big": one}
runner = DaskTaskRunner(
    cluster_class="kluster_runtime.Cluster",
    cluster_kwargs={"groups": groups},
    adapt_kwargs={"group": "cpu", "minimum": 1, "maximum": 1},
)

def where():
    return get_worker().name.partition(".")[0]

@task
def unmarked():
    return where()

@on("gpu")
@task(retries=1)
def above():
    return where()

@task
@on("big")
async def below():
    return where()

@on("big")
@task
async def above_async():
    return where()

@task
def parent():
    return f"{where()}>{above.submit().result()}"

@task
def in_a_loop():
    return f"{where()}>{[above.submit() for _ in range(1)][0].result()}"

@on("gpu")
@task
def each(_):
    return where()

@task
def mapper():
    return f"{where()}>{each.map([0]).result()[0]}"

@task
def caller():
    return "".join(map(str, each(0)))

@task
def with_client():
    with get_dask_client() as client:
        return client.submit(on("big")(where)).result()

@flow(task_runner=runner)
async def everything():
    renamed = above.with_options(name="renamed")
    futures = [it.submit() for it in (unmarked, above, renamed, below, above_async, with_client)]
    found = [it.result() for it in futures]
    found += [it.submit().result() for it in (parent, in_a_loop, mapper, caller)]
    with on("big"):
        return [*found, unmarked.submit().result()]

print(*asyncio.run(everything()))
"""


def need_modules(names):
    for name in names.split():
        need(importlib.util.find_spec(name), name)


@pytest.fixture(scope="module")
def prefect_settings(tmp_path_factory):
    home = str(tmp_path_factory.mktemp("prefect"))
    url = f"http://127.0.0.1:{free_port()}/api"
    return NO_TELEMETRY | {"PREFECT_HOME": home, "PREFECT_API_URL": url}


@pytest.fixture(scope="module")
def site(tmp_path_factory, prefect_settings):
    with Site(tmp_path_factory.mktemp("site"), command_env=prefect_settings) as running:
        yield running


@pytest.fixture(scope="module")
def prefect_server(prefect_settings):
    need_modules("prefect_dask")
    url = prefect_settings["PREFECT_API_URL"]
    port = re.search(r":(\d+)/", url)[1]
    start = ["server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui", "--no-services"]
    env = without_prefect(os.environ) | prefect_settings

    def answers():
        assert server.poll() is None
        with suppress(OSError):
            return fetch(f"{url}/health")[0] == 200

    with subprocess.Popen([sys.executable, "-m", "prefect", *start], env=env) as server:
        try:
            eventually(answers, 180)
            yield
        finally:
            server.terminate()


def without_prefect(env):
    """The developer's own settings may name a real server."""
    return {name: it for name, it in env.items() if not name.startswith("PREFECT_")}


@pytest.fixture
def last_line(site, prefect_settings, tmp_path):
    def of_script(text):
        (tmp_path / "script.py").write_text(text)
        env = without_prefect(site.user_env()) | prefect_settings
        done = run(sys.executable, "script.py", cwd=tmp_path, env=env, timeout=200)
        print(done.stderr)
        assert "Traceback" not in done.stderr
        return done.stdout.splitlines()[-1]

    return of_script


def test_every_recipe_is_run():
    assert list(SCRIPTS) == list(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_recipe_gives_its_result_on_workers(site, last_line, request, name):
    modules, printed, groups = EXPECTED[name]
    need_modules(modules)
    if name == "Prefect":
        request.getfixturevalue("prefect_server")
    api = site.api()
    before = {it["id"] for it in api.clusters(ended=True)}
    assert re.fullmatch(printed, last_line(SCRIPTS[name]))
    (made,) = {it["id"] for it in api.clusters(ended=True)} - before
    cluster = api.describe(made)
    assert cluster["status"] == "STOPPED"
    busy = {
        name: 3600 * it["usage"]["core_hours"]["busy"] for name, it in cluster["groups"].items()
    }
    # The empty tasks with which joblib waits for a worker take far less.
    assert all(busy[it] > (0.5 if name == "scikit-learn" else 0) for it in groups), busy


def test_prefects_tasks_go_by_their_own_marks_in_either_order(prefect_server, last_line):
    assert last_line(FLOWS) == "cpu gpu gpu big big big cpu>gpu cpu>gpu cpu>gpu gpu big"


def test_xgboosts_workers_stay_while_its_matrix_is_held(site):
    need_modules("xgboost")
    from xgboost import dask as dxgb

    groups = {"cpu": {}, "gpu": {"gpus": 1, "gpu_check": False, "idle_timeout": "1s"}}
    with site.cluster(groups=groups) as cluster, Client(cluster) as client:
        cluster.scale(2, "gpu")
        cluster.wait_for_workers(2)
        X = da.random.default_rng(0).normal(size=(8000, 4), chunks=(500, 4))
        with on("gpu"):
            matrix = dxgb.DaskDMatrix(client, X, X[:, 0])
            assert len(matrix.worker_map) == 2
            cluster.adapt(0, 2, "gpu")
            time.sleep(12)  # Long enough for a drain, as in a notebook between two cells.
            assert set(client.nthreads()) == set(matrix.worker_map)
            trained = dxgb.train(client, {}, matrix, 10, evals=[(matrix, "all")])
        assert trained["history"]["all"]["rmse"][-1] < 0.1
        del matrix
        gc.collect()  # It refers to itself.
        eventually(lambda: not group_of(cluster, "gpu")["running"])
