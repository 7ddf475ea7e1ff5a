"""Clusters with the client's packages, on a tiny index. PBS and sudo are stand-ins."""

import asyncio
import os
import sys
import time

import dask
import pytest

from kluster_runtime import Cluster, SpecError
from kluster_runtime.client.sync.reloading import todays_build
from kluster_runtime.control.model.description import describe
from kluster_runtime.control.model.records import Status, unsaved_record
from kluster_runtime.control.reconcile.backends import Backends
from kluster_runtime.control.reconcile.controller import Controller
from kluster_runtime.control.storage.store import Store
from kluster_runtime.personal.spec import validate_offline
from kluster_runtime.reasons import Reason
from kluster_runtime.spec.cluster import load_spec
from kluster_runtime.spec.site import SiteConfig

from ..batch.conftest import user_of  # noqa: F401
from ..batch_systems import stand_in
from ..harness import ROOT, Site, eventually, processes_in
from ..laptop import Laptop
from ..packages import only_from
from ..unit.test_requirements import project
from .test_environments import on_both, wheels  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:Mismatched versions")

SYNC = {"environment": {"sync": True}, "memory": "512MiB"}
# It notes each request, and serves it as the launcher would after its checks.
SUDO = f"""\
#!{sys.executable}
import json, sys
sys.path.insert(0, {str(ROOT / "kluster_runtime/backends/account")!r})
from launcher import VERBS
request = json.load(sys.stdin)
with open(sys.argv[0] + ".calls", "a") as calls:
    print(request["arguments"].get("argv", [request["verb"]])[0], file=calls)
json.dump(VERBS[request["verb"]](**request["arguments"]), sys.stdout)
"""


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (laptop := Laptop(tmp_path, monkeypatch)).has("shared", "1.0")
    laptop.has("pywin32", "306")
    return laptop


@pytest.fixture
def env(wheels, tmp_path):  # noqa: F811
    return {"UV_CONFIG_FILE": only_from(wheels), "KLUSTER_BUILDS": str(tmp_path / "builds")}


@pytest.fixture
def no_index(tmp_path):
    """A line of `setup`, which only jobs run."""
    (empty := tmp_path / "nothing").mkdir()
    return f"export UV_CONFIG_FILE={only_from(empty)} UV_NO_CACHE=1"


def slow_project(folder, seconds):
    backend = project(folder) / "backend.py"
    backend.write_text(f"import time; time.sleep({seconds} / 2)\n{backend.read_text()}")
    return str(folder)


def shared():
    return __import__("shared").VERSION


def builds_in(env):
    return [it for it in os.listdir(env["KLUSTER_BUILDS"]) if it != "revisions"]  # noqa: PTH208


def test_a_sites_jobs_have_the_clients_packages_and_each_cluster_lists_the_rest(
    laptop, env, tmp_path, caplog
):
    with Site(tmp_path / "site") as site:
        for _ in range(2):
            caplog.clear()
            with site.cluster(**SYNC, env=env) as cluster:
                assert on_both(cluster, shared) == ["1.0"] * 2
                eventually(lambda: "pywin32 306" in caplog.text)
                assert todays_build(site.api(), cluster.id, sync=True)["installed"]["versions"]
            assert caplog.text.count("pywin32 306") == 1
    assert len(builds_in(env)) == 1


def test_a_personal_cluster_builds_on_the_login_node_for_nodes_with_no_index(
    laptop, env, no_index, user_of, tmp_path, caplog  # noqa: F811
):  # fmt: skip
    node = {"setup": no_index, "env": env}
    chosen = {"sync": True, "packages": [slow_project(tmp_path / "slow", 5)]}
    keys = SYNC | node | {"environment": chosen, "scheduler": node, "lease": "4s"}
    with stand_in("pbs") as system:
        user_of(system)
        with Cluster(backend="pbs", **keys) as cluster:
            assert on_both(cluster, shared) == ["1.0"] * 2
            assert caplog.text.count("building an environment") == 1

            other = {"dask": dask.__version__, "packages": ["added"]}
            cluster.update(groups={"default": {"environment": other}})
            assert caplog.text.count("building an environment") == 2
            with cluster.get_client() as client:
                eventually(lambda: client.submit(shared, pure=False).result(60) == "2.0")

            laptop.has("added", "1.0")
            todays_build(cluster._api, cluster.id, sync=True)
            assert len(builds_in(env)) == 3
            cluster.update(groups={"default": {"environment": other | {"packages": ["typo"]}}})
            assert "the build failed" in caplog.text


def test_a_sites_client_builds_for_nodes_with_no_index_only_if_it_shares_their_files(
    laptop, env, no_index, tmp_path, caplog
):
    keys = SYNC | {"setup": no_index, "scheduler": {"setup": no_index}}
    with (
        stand_in("pbs") as system,
        Site(tmp_path / "site", "pbs", system.env, command_env=env) as site,
    ):
        with site.cluster(**keys) as cluster:
            assert on_both(cluster, shared) == ["1.0"] * 2
            laptop.has("added", "1.0")
            todays_build(site.api(), cluster.id, sync=True)
            assert caplog.text.count("building an environment") == len(builds_in(env)) == 2

        # A client on another machine has made the folder on a disk of its own.
        body = {"spec": load_spec(**keys).given(), "folder": f"build-{'0' * 32}"}
        assert site.api().mode.call("POST", "/builds", body)["scripts"] == []
        with pytest.raises(SpecError, match="folder"):
            site.api().mode.call("POST", "/builds", body | {"folder": cluster.id})
        assert [it.name for it in site.jobs.iterdir()] == [cluster.id]


@pytest.fixture
def gateway(tmp_path, env, monkeypatch):
    """Follows a new cluster of another user's, until `done` holds for its description."""
    (sudo := tmp_path / "sudo").write_text(SUDO)
    sudo.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    async def follow(packages, done, **keys):
        config = {"listen": "127.0.0.1:1", "state_dir": tmp_path, "backend": "pbs"}
        config |= {"run_as": "sudo", "sudo": {"group": "dask", **keys}, "command_env": system.env}
        backends = Backends(SiteConfig.parse(config))
        backends.named["pbs"].own.uid += 1
        chosen = {"dask": dask.__version__, "packages": packages}
        # The scheduler's job ends in its setup, since no gateway listens.
        shape = {"env": env, "setup": "exit 1"}
        spec = validate_offline(load_spec(backend="pbs", environment=chosen, scheduler=shape))
        (controller := Controller(backends, store := Store(tmp_path / "store.sqlite"))).start()
        cluster = controller.add(unsaved_record(spec, os.getuid(), tmp_path / "cluster"))
        try:
            async with asyncio.timeout(40):
                while not done(seen := describe(cluster, time.time())):
                    await asyncio.sleep(0.05)
                cluster.stop(Reason("stopped_on_request"))
                await cluster.until(lambda: cluster.record.status is Status.STOPPED, None)
        finally:
            await controller.close()
            store.close()
        return seen, backends.launcher_rules()["commands"]

    with stand_in("pbs") as system:
        yield lambda *args, **keys: asyncio.run(follow(*args, **keys))


@pytest.mark.parametrize("builds", [False, True])
def test_a_gateway_builds_as_the_user_before_it_submits_only_if_its_admin_allows(
    gateway, env, tmp_path, builds
):
    calls = tmp_path / "sudo.calls"
    _, allowed = gateway(
        ["added"], lambda _: calls.exists() and "qsub" in calls.read_text(), builds=builds
    )
    assert ("bash" in allowed) == ("bash" in calls.read_text().partition("qsub")[0]) == builds
    assert len(list(tmp_path.glob("builds/*/lib/*/site-packages/added.py"))) == builds


def test_a_gateways_build_shows_and_ends_with_its_cluster(gateway, tmp_path):
    def runs(cluster):
        return cluster["cause"]["code"] == "building" and list(tmp_path.glob("builds/*/*/env"))

    gateway([slow_project(tmp_path / "slow", 60)], runs, builds=True)
    eventually(lambda: not processes_in(tmp_path / "cluster"), 15)
    assert "qsub" not in (tmp_path / "sudo.calls").read_text()


def test_a_gateways_failed_build_is_told(gateway):
    seen, _ = gateway(["typo"], lambda it: it["events"], builds=True)
    assert "typo" in seen["events"][0]["text"]
