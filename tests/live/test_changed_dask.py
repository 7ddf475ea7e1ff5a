"""A cluster computes on a Dask whose private interfaces have changed, and says what is off.

Each test makes a copy of Dask in which names are replaced throughout, as a release of Dask would.
"""

import json
import re
import shutil
import sys
from pathlib import Path

import dask
import distributed
import pytest

from kluster_runtime.agent import compat

from ..harness import eventually, run

# For each feature, a name that it needs.
NEEDS = {
    compat.ROUTING: "has_subgraph",
    compat.SEALING: "P2PBarrierTask",
    compat.NESTED: "_get_client",
    compat.PLACEMENT: "_check_no_workers",
    compat.BACK_PRESSURE: "stimulus_queue_slots_maybe_opened",
    compat.STAGES: "duration_average",
    compat.DEATHS: "is_rootish",
    compat.MEMORY: "handle_task_erred",
    compat.RESERVING: "idle_task_count",
    compat.SHUFFLES: "_calculate_worker_for",
    compat.HAND_OVER: "register_plugin",
    compat.REFUSALS: "_transition",
    compat.IMPORTS: "_start",
    compat.DRAINING: "handle_worker_status_change",
    compat.VERSION_CHECK: "add_client",
    compat.CRASH_LIMIT: "_on_worker_exit",
    compat.PREFORK: "pre_spawn_env",
    compat.DASHBOARD: "get_handlers",
    compat.FOLLOWING: "_ensure_connected",
    compat.ENDINGS: "_reconnect",
    compat.RESUMING: "handshake_configuration",
}
CLIENT = """
import json, sys, time
import dask.array, distributed
from kluster_runtime import Cluster, on
from kluster_runtime.agent import compat

def nested():
    with distributed.worker_client() as inner:
        return inner.submit(abs, -4).result()

def until(cluster, running):
    while cluster.describe()["groups"]["a"]["running"] != running:
        time.sleep(0.1)

groups = {"a": {"minimum": 2, "maximum": 2, "nanny": True}, "b": {"maximum": 1}}
env = {"env": json.loads(sys.argv[1])}
with Cluster(scheduler=env, groups={name: it | env for name, it in groups.items()}) as cluster:
    client = cluster.get_client()
    cluster.wait_for_workers(2)
    kept = client.map(abs, range(-20, 0), resources={"group:a": 1})
    distributed.wait(kept)
    shuffled = dask.array.ones((8, 8), chunks=(1, 8)).rechunk((8, 1), method="p2p").sum().compute()
    answers = [int(shuffled), client.submit(nested).result()]
    cluster.scale(1, "a")
    until(cluster, 1)
    answers.append(client.submit(sum, kept).result())
    # Without routing it may land anywhere, so it is sent to the wrong group on purpose.
    astray = {} if compat.ROUTING.is_on else {"resources": {"group:a": 1}}
    try:
        marked = client.submit(on("b")(lambda: distributed.get_worker().name), **astray).result()
    except RuntimeError as error:
        marked = str(error)
    print(json.dumps([answers, marked, str(cluster.describe()["events"])]))
"""


def dask_without(folder, *names):
    """The variables for a Python whose Dask has other names in place of these."""
    for package in (dask, distributed):
        source, skipped = Path(package.__file__).parent, shutil.ignore_patterns("tests", "static")
        shutil.copytree(source, folder / source.name, ignore=skipped)
    pattern = re.compile(rf"\b({'|'.join(names)})\b")
    for path in list(folder.rglob("*.py")):
        text, changes = pattern.subn(r"\1_v2", path.read_text())
        if changes:
            path.write_text(text)
        if path.stem in names:
            path.rename(path.with_stem(f"{path.stem}_v2"))
    return {"PYTHONPATH": str(folder)}


def work_on(site, in_jobs, in_client):
    """Where the marked function ran or why not, the cluster's events, and the client's warnings."""
    done = run(sys.executable, "-c", CLIENT, json.dumps(in_jobs), env=site.user_env() | in_client)
    answers, marked, events = json.loads(done.stdout)
    assert answers == [64, 4, 210]
    assert "Kluster failed" not in events
    return marked, events, done.stderr


def assert_off(features, marked, events, warnings):
    (warning,) = re.findall("in this client, .*", warnings) or [""]
    for feature in features:
        # Jobs import from their creator's folder in any case.
        in_events = feature in (*compat.IN_JOBS, compat.RESUMING) and feature is not compat.IMPORTS
        assert (feature.name in events) == in_events
        assert (feature.name in warning) == (feature in compat.IN_CLIENTS)
    if compat.ROUTING in features:
        assert "is marked on('b'), and ran on the wrong worker" in marked
    else:
        assert marked.startswith("b.")


def test_with_every_feature_off_the_cluster_computes_and_says_so(site, tmp_path):
    assert list(NEEDS) == compat.FEATURES
    changed = dask_without(tmp_path, "_task_spec", "_graph_to_futures", *NEEDS.values())
    assert_off(compat.FEATURES, *work_on(site, changed, changed))


@pytest.mark.slow
@pytest.mark.parametrize("feature", NEEDS, ids=NEEDS.values())
def test_with_one_feature_off_the_cluster_computes_and_says_so(site, tmp_path, feature):
    changed = dask_without(tmp_path, NEEDS[feature])
    assert_off([feature], *work_on(site, changed, changed))


def test_a_client_does_not_seal_for_a_scheduler_that_cannot_unseal(site, tmp_path):
    marked, events, _ = work_on(site, dask_without(tmp_path, "error_message"), {})
    assert marked.startswith("b.")
    assert "has changed error_message, so sealing is off" in events


def test_a_group_whose_dask_differs_from_the_schedulers_says_what_is_off(site, tmp_path):
    with site.cluster(groups={"a": {"env": dask_without(tmp_path, "_get_client")}}) as cluster:
        assert cluster.get_client().submit(abs, -1).result() == 1
        told = "in the group a, Dask"
        eventually(lambda: told in str(cluster.describe()["events"]))
