"""`cluster.update()` and `kluster update`, on a site and in personal mode."""

import json
import os
import re
import time
from pathlib import Path

import dask
import pytest
from distributed import get_worker, wait

from kluster_runtime import Cluster, LimitError, NoWorkerGroup, SpecError, on

from ..harness import Site, eventually, group_of, kluster

GiB = 2**30


def about(seconds=0):
    time.sleep(seconds)
    worker = get_worker()
    limit = worker.memory_manager.memory_limit
    return worker.name.partition(".")[0], limit // GiB, worker.state.nthreads, os.environ.get("A")


def ask(client, function=about):
    return client.submit(function, pure=False).result(60)


def names(client):
    return {it["name"] for it in client.scheduler_info(n_workers=-1)["workers"].values()}


@pytest.fixture(params=["site", "personal"])
def create(request):
    return request.getfixturevalue("site").cluster if request.param == "site" else Cluster


def test_groups_are_changed_added_and_removed_and_nothing_held_is_lost(create):
    with create(groups={"a": {"memory": "1GiB", "maximum": 1, "env": {"A": "1"}}}) as cluster:
        client = cluster.get_client()
        held = client.scatter("only here")  # It could not be computed again.
        assert ask(client) == ("a", 1, 1, "1")

        cluster.update(groups={"a": {"memory": "3GiB", "cores": 2}})
        assert ask(client) == ("a", 3, 2, "1")
        eventually(lambda: len(names(client)) == 1)
        assert held.result(30) == "only here"

        cluster.update(groups={"a": None, "b": {"memory": "4GiB", "maximum": 1, "cost": 50}})
        assert list(cluster.describe()["groups"]) == ["b"]
        eventually(lambda: {it[0] for it in names(client)} == {"b"})
        assert held.result(30) == "only here"
        assert ask(client, Path.cwd) == Path.cwd()
        assert ask(client) == ("b", 4, 1, None)


def test_new_bounds_keep_the_workers_and_other_keys_keep_the_bounds(site):
    with site.cluster(minimum=1, maximum=1) as cluster:
        client = cluster.get_client()
        cluster.wait_for_workers(1)
        first = names(client)
        cluster.update(minimum=2, maximum=2, idle_timeout="1h")
        cluster.wait_for_workers(2)
        assert first < names(client)
        cluster.scale(1)
        cluster.update(env={"A": "2"})
        assert ask(client)[3] == "2"
        assert (group_of(cluster)["minimum"], group_of(cluster)["maximum"]) == (1, 1)


def test_a_new_group_gets_the_creators_settings_and_nothing_of_another_groups(site):
    def settings():
        return dask.config.get("array.chunk-size"), os.environ.get("DASK_OWN")

    with dask.config.set({"array.chunk-size": "7MiB"}):
        cluster = site.cluster(groups={"a": {"env": {"DASK_OWN": "1"}}})
    with cluster:
        cluster.pause("a")
        cluster.update(groups={"a": None, "b": {}})
        cluster.update(groups={"a": {}})
        for name in "ab":
            assert ask(cluster.get_client(), on(name)(settings)) == ("7MiB", None)


def test_busy_workers_go_on_until_their_replacements_come(site, tmp_path):
    with site.cluster(maximum=1, memory="1GiB") as cluster:
        client = cluster.get_client()
        futures = client.map(about, [0.2] * 60, pure=False)
        wait(futures[:1])
        cluster.update(memory="2GiB", setup=f"until [ -e {tmp_path}/go ]; do sleep 0.1; done")
        done = sum(it.done() for it in futures)
        eventually(lambda: sum(it.done() for it in futures) > done + 5)
        (tmp_path / "go").touch()
        assert {it[1] for it in client.gather(futures)} == {1, 2}


def test_the_call_in_no_worker_group_cures_it(tmp_path):
    with Site(tmp_path, timers={"no_worker_group": "1s"}) as site, site.cluster() as cluster:
        client = cluster.get_client()
        future = client.submit(on("big", resources={"memory": 5 * GiB, "licence": 1})(about))
        with pytest.raises(NoWorkerGroup) as error:
            future.result(60)
        eval(re.search(r"cluster\.update\(.*\)", str(error.value))[0])
        future.retry()
        assert future.result(60)[:2] == ("big", 5)
        cluster.update(groups={"big": None})
        eventually(lambda: not any(it.startswith("big") for it in names(client)))
        with pytest.raises(NoWorkerGroup, match="the group 'big'"):
            ask(client, on("big")(about))


def test_an_update_is_checked_whole_audited_and_survives_a_restart(tmp_path):
    rules = {"limits": {"per_user": {"memory": "10GiB"}}, "allow": {"walltime": "2h"}}
    with Site(tmp_path, **rules) as site, site.cluster(groups={"a": {}, "b": {}}) as cluster:
        good = {"a": {"memory": "3GiB", "env": {"A": "secret"}}, "b": None}
        for bad, error, words in [
            ({"c": {"memory": "9GiB"}}, LimitError, "groups.c.memory"),
            ({"c": {"walltime": "3h"}}, SpecError, "groups.c.walltime"),
            ({"c": {"memroy": "1GiB"}}, SpecError, "did you mean memory"),
            ({"c": None}, SpecError, "has no 'c'"),
            ({"a": None}, SpecError, "a cluster needs one"),
        ]:
            with pytest.raises(error, match=words):
                cluster.update(groups=good | bad)
        with pytest.raises(SpecError, match=r"scheduler\.memory: only groups can change"):
            cluster.update(groups=good, scheduler={"memory": "1GiB"})
        with pytest.raises(SpecError, match="say which of them to change: a, b"):
            cluster.update(memory="1GiB")
        assert list(cluster.describe()["groups"]) == ["a", "b"]
        assert (
            site.request("PATCH", f"/api/kluster/v1/clusters/{cluster.id}", site.token("bob"), {})[
                0
            ]
            == 404
        )

        cluster.update(groups=good)
        log = (site.state / "audit.log").read_text()
        (entry,) = (it for it in map(json.loads, log.splitlines()) if it["action"] == "update")
        assert entry["groups"] == {"a": ["env", "memory"], "b": None} and "secret" not in log
        site.kill()
        site.start()
        assert list(cluster.describe()["groups"]) == ["a"]
        cluster.update(cores=2)
        assert ask(cluster.get_client()) == ("a", 3, 2, "secret")
    assert b"secret" not in (site.state / "store.sqlite").read_bytes().replace(b"pull_secret", b"")


def test_under_a_limit_old_workers_make_room_for_new_ones(tmp_path):
    limits = {"per_user": {"memory": "5GiB"}}
    keys = {"scheduler": {"memory": "1GiB"}, "memory": "1GiB", "minimum": 4, "maximum": 4}
    with Site(tmp_path, limits=limits) as site, site.cluster(**keys) as cluster:
        client = cluster.get_client()
        cluster.wait_for_workers(4)
        held = client.scatter(list(range(8)))
        cluster.update(memory="3GiB", minimum=0)
        eventually(lambda: [it[:9] for it in names(client)] == ["default.2"], 90)
        assert client.gather(held) == list(range(8))


def test_the_command_takes_the_whole_spec_again(site, tmp_path):
    spec = tmp_path / "spec.yml"
    spec.write_text("name: other\nscheduler: {memory: 1GiB}\ngroups:\n  a:\n  b:\n  c:\n")
    site.cli("create", "-f", spec, "--name", "edited")
    try:
        spec.write_text(spec.read_text().replace("b:", "b: null") + "  d: {maximum: 3}\n")
        shown = json.loads(
            site.cli("update", "edited", "-f", spec, "--remove", "c", "--json").stdout
        )
        assert (list(shown["groups"]), shown["groups"]["d"]["maximum"]) == (["a", "d"], 3)
        assert "name one to change" in site.cli("update", "edited", check=False).stderr
    finally:
        site.cli("delete", "edited")
    assert "is STOPPED" in site.cli("update", "edited", "--remove", "a", check=False).stderr


def test_a_personal_cluster_keeps_its_backends():
    with Cluster() as cluster:
        refused = kluster(
            "update", cluster.name, "--set", "groups={x: {backend: slurm}}", check=False
        )
        assert "keeps the backends that it started with, local" in refused.stderr
