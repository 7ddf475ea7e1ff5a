"""Apps that hand each other a cluster, on a gateway whose config is examples/arkitekt.yml."""

import asyncio
import copy
import json
import os
import pickle
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pydantic
import pytest

from kluster_runtime import AuthError, Cluster, ClusterNotFound, Forbidden, SpecError
from kluster_runtime.client import monitor
from kluster_runtime.client.api import Api
from kluster_runtime.extras import arkitekt
from kluster_runtime.gateway.auth.tokens import Verifier
from kluster_runtime.spec.site import load_site

from ..harness import QUICK, ROOT, Site, eventually, fetch, run
from ..testbed.lok import serving


@pytest.fixture(scope="module")
def lok():
    with serving() as server:
        yield server


@pytest.fixture(scope="module")
def site(tmp_path_factory, lok):
    """A gateway with the config that its role's template makes of the example."""
    site = Site(folder := tmp_path_factory.mktemp("site"))
    role, example = ROOT / "roles/kluster_gateway", (ROOT / "examples/arkitekt.yml").read_text()
    (folder / "block.yml").write_text(example.replace("https://arkitekt.example.org", lok.url))
    settings = {
        "ansible_python_interpreter": sys.executable,
        "kluster_runtime_release": "test",
        "kluster_gateway_port": urlsplit(site.url).port,
        "kluster_gateway_state_dir": str(site.state),
        "kluster_gateway_layers": [{"trust_all_users": True, "timers": QUICK}],
    }
    files = role / "defaults/main.yml", role / "vars/main.yml", folder / "block.yml"
    variables = [*(f"-e@{file}" for file in files), "-e", json.dumps(settings)]
    template = {"src": str(role / "templates/gateway.yml.j2"), "dest": str(site.config)}
    ansible = Path(sys.executable).with_name("ansible"), "localhost", "-mtemplate"
    options = {"env": site.env | {"LC_ALL": "C.UTF-8"}, "input": ""}
    run(*ansible, "-a", json.dumps(template), *variables, **options)
    site.gateway("check", "--converted")
    with site:
        yield site


@pytest.fixture(scope="module")
def maker(site):
    return {"gateway": site.url, "token": site.token(app="maker")}


@pytest.fixture(scope="module")
def fragment(maker):
    return arkitekt.create_dask_cluster("shared", nanny=False, **maker)


def test_the_example_trusts_old_and_new_tokens_and_orkestrators_origin(site, lok):
    def who(token):
        seen = Api(site.url, token).whoami()
        return seen["user"], seen["app"], seen["admin"]

    assert who(lok.token(sub=1, client_id="old")) == ("alice", "old", False)
    new = lok.token({"kid": "1"}, sub="2", client_id="new", aud=["rekuest"])
    assert who(new) == ("bob", "new", False)
    assert who(lok.token(sub=3, client_id="a")) == (f"3 of {lok.url}", "a", False)
    with pytest.raises(AuthError, match="does not trust"):
        who(lok.token(sub=1, iss="another"))
    origin = {"Origin": "https://orkestrator.example.org"}
    assert fetch(f"{site.url}/graphql", "OPTIONS", headers=origin)[0] == 204


def test_the_examples_other_claim_names_the_app(site, lok):
    other = site.config.with_name("other.yml")
    other.write_text(site.config.read_text().replace("client_id", "client_app"))
    caller = asyncio.run(Verifier(load_site(other)).verify(lok.token(sub=1, client_app="napari")))
    assert (caller.user.name, caller.app, caller.groups) == ("alice", "napari", {"admin"})


def test_rekuest_shrinks_it_to_an_id_and_expands_it_for_the_users_other_app_only(site, lok):
    def app(*args, **options):
        env = os.environ | {"DASK_KLUSTER__GATEWAY": site.url, "OAUTHLIB_INSECURE_TRANSPORT": "1"}
        program = ROOT / "tests/testbed/arkitekt_app.py"
        return run(sys.executable, program, f"{lok.url}/lok/o/token/", *args, env=env, **options)

    sent = app("1-sender").stdout
    (made,) = site.api(app="1-sender").clusters()
    assert json.loads(sent) == {
        "cluster": {"__identifier": "@kluster/dask-cluster", "object": made["id"]}
    }
    assert app("1-receiver", sent).stdout == "5050\n"
    stranger = app("2-receiver", sent, check=False)
    assert (stranger.returncode, "you have no cluster" in stranger.stderr) == (1, True)

    audit = map(json.loads, (site.state / "audit.log").read_text().splitlines())
    connected = {(it["user"], it["app"]) for it in audit if it.get("cluster") == made["id"]}
    assert connected == {("alice", "1-sender"), ("alice", "1-receiver")}


def test_the_sync_and_async_functions_find_this_apps_clusters(site, maker, fragment):
    async def twins():
        return (
            await arkitekt.aget_dask_cluster(fragment.id, **maker),
            await arkitekt.alist_dask_clusters(**maker),
            await arkitekt.asearch_dask_cluster("sha", **maker),
        )

    found = (
        arkitekt.get_dask_cluster("shared", **maker),
        arkitekt.list_dask_clusters(**maker),
        arkitekt.search_dask_cluster(values=[fragment.id], **maker),
    )
    assert found == asyncio.run(twins())
    assert found[:2] == (fragment, (fragment,))
    assert [(it.value, it.label) for it in found[2]] == [(fragment.id, "shared")]
    assert arkitekt.search_dask_cluster("hared", **maker) == ()
    assert arkitekt.list_dask_clusters(gateway=site.url, token=site.token(app="other")) == ()
    with pytest.raises(SpecError, match="is not a name"):
        arkitekt.create_dask_cluster("a/b", **maker)


def test_an_asynchronous_app_makes_uses_and_stops_one(maker):
    async def app():
        made = await arkitekt.acreate_dask_cluster("async", nanny=False, **maker)
        cluster = await made.aget_gateway(asynchronous=True)
        client = await cluster.get_client()
        result = await client.submit(abs, -3)
        await cluster.close()
        return result, await arkitekt.aget_dask_cluster(made.id, **maker)

    result, ended = asyncio.run(app())
    assert (result, ended.status, ended.security) == (3, "STOPPED", None)


def test_many_borrowers_share_one_poll_and_all_see_the_cluster_end(maker, monkeypatch):
    monkeypatch.setattr(monitor, "_POLL_EVERY", 0.1)
    made = arkitekt.create_dask_cluster("lent", **maker)
    first, *others = (made.get_gateway() for _ in range(5))
    describe, askers = Api.describe, []

    def noted(api, name):
        if name == made.id:
            askers.append(api)
        return describe(api, name)

    monkeypatch.setattr(Api, "describe", noted)
    eventually(lambda: len(askers) >= 10)
    assert len(set(askers)) == 1
    first.close()
    eventually(lambda: all(it.status.name == "closed" for it in others))


def test_a_fragment_is_an_immutable_value_that_shows_no_secret(site, maker, fragment):
    with pytest.raises(pydantic.ValidationError):
        fragment.name = "other"
    assert len({fragment, copy.deepcopy(fragment)}) == 1
    key_line = fragment.security.tls_key.splitlines()[1]
    for form in (repr(fragment).encode(), pickle.dumps(fragment)):
        assert key_line.encode() not in form and maker["token"].encode() not in form
    link = fragment.get_dashboard_url()
    assert link.startswith(site.url + fragment.dashboard_link)
    assert site.request("GET", link.removeprefix(site.url))[0] == 302


def test_a_pickled_cluster_is_borrowed_with_the_loaders_own_token(
    site, maker, fragment, monkeypatch
):
    with fragment.get_gateway() as cluster:
        pickled = pickle.dumps(cluster)
    assert len(pickled) < 300 and maker["token"][-20:].encode() not in pickled

    monkeypatch.setenv("KLUSTER_TOKEN", site.token(app="other"))
    with pickle.loads(pickled) as borrowed:
        assert (borrowed.id, borrowed.shutdown_on_close) == (fragment.id, False)
        assert borrowed.get_client().scheduler_info()["type"]
        with pytest.raises(Forbidden):
            borrowed.scale(1)
    monkeypatch.setenv("KLUSTER_TOKEN", site.token(user="bob"))
    with pytest.raises(ClusterNotFound, match="in a task, call distributed"):
        pickle.loads(pickled)


@pytest.mark.slow
def test_a_personal_cluster_pickles_too():
    load = "import pickle, sys; print(pickle.loads(bytes.fromhex(sys.argv[1])).name)"
    with Cluster(name="own") as cluster:
        assert run(sys.executable, "-c", load, pickle.dumps(cluster).hex()).stdout == "own\n"
        assert cluster.describe()["status"] == "RUNNING"
