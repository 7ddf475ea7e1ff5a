"""Clusters of other Dask releases, built from the package index, each with a client of its own."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import distributed
import pytest

from kluster_runtime import ClusterFailed, VersionMismatch
from kluster_runtime.agent.startup.builder import build

from ..harness import ROOT, Site, eventually, group_of, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PYTHON = "{}.{}".format(*sys.version_info)
CLIENT = """
import json, sys, time
import distributed
from kluster_runtime import Cluster, on

def version(_):
    return distributed.__version__

def until(cluster, running):
    while cluster.describe()["groups"]["a"]["running"] != running:
        time.sleep(0.2)

groups = {"a": {"idle_timeout": "1s", "maximum": 2, "memory": "512MiB"}}
with Cluster(json.loads(sys.argv[1]), groups=groups) as cluster, cluster.get_client() as client:
    task = version if distributed.__version__ < "2025" else on("a")(version)
    seen = {client.submit(task, 0).result(), client.run_on_scheduler(version, 0)}
    cluster.scale(2)
    until(cluster, 2)
    kept = client.map(abs, range(-20, 0))
    distributed.wait(kept)
    cluster.scale(1)
    until(cluster, 1)
    total = client.submit(sum, kept).result()
    del kept
    cluster.adapt(minimum=0, maximum=2)
    until(cluster, 0)
    print(json.dumps([sorted(seen), total, str(cluster.describe()["events"])]))
"""


def python_with(release):
    return build({"dask": release, "packages": [str(ROOT)]})


def newest():
    listed = run(sys.executable, "-m", "pip", "index", "versions", "distributed")
    return listed.stdout.split()[1].strip("()")


def life(site, release, spec):
    done = run(python_with(release), "-c", CLIENT, json.dumps(spec), env=site.user_env())
    seen, total, events = json.loads(done.stdout)
    assert (seen, total) == ([release], 210)
    assert "Kluster failed" not in events
    assert "has changed" not in events
    return events


@pytest.mark.parametrize("pair", ["oldest", "current"])
def test_two_releases_at_once_start_scale_and_compute(site, pair):
    if pair == "oldest" and sys.version_info >= (3, 12):
        pytest.skip("Dask 2023.1.0 needs Python 3.11")
    releases = ["2023.1.0", "2025.5.0"] if pair == "oldest" else [dask.__version__, newest()]
    with ThreadPoolExecutor() as pool:
        events = pool.map(lambda it: life(site, it, {"environment": {"dask": it}}), releases)
        told = ["older than 2025.5, so on(), sealing" in it for it in events]
    assert told == [pair == "oldest", False]


@pytest.mark.parametrize("which", ["oldest", "newest"])
def test_routing_and_sealing_on_another_release(which):
    packages = [str(ROOT), "numpy", "pandas", "pyarrow", "pytest", "pytest-timeout", "hypothesis"]
    packages.append("playwright")  # For the folder's conftest.py.
    python = build({"dask": "2025.5.0" if which == "oldest" else newest(), "packages": packages})
    tests = ["unit/test_routing.py", "unit/test_parcels.py", "live/test_sealing.py"]
    done = run(python, "-m", "pytest", "--tb=short", *tests, cwd=ROOT / "tests")
    assert " passed" in done.stdout
    assert "skipped" not in done.stdout


def test_a_site_picks_the_clients_match_and_refuses_another_client(tmp_path):
    release = "2025.5.0"
    old = {"python": str(build({"dask": release})), "dask": release, "python_version": PYTHON}
    ours = {"python": sys.executable, "dask": dask.__version__, "python_version": PYTHON}
    offered = {"environments": {"usual": ours, "old": old}, "defaults": {"environment": "usual"}}
    with Site(tmp_path, **offered) as site:
        life(site, release, {})
        with site.cluster(environment="old") as cluster:
            with pytest.raises(VersionMismatch, match=r"has Dask 2025\.5\.0.*`environment: usual`"):
                cluster.get_client()
            with pytest.raises(Exception, match=r"has Dask 2025\.5\.0.*`environment: usual`"):
                distributed.Client(cluster)

        with site.cluster(groups={"a": {"environment": {"python": old["python"]}}}) as cluster:
            cluster.scale(1)
            eventually(lambda: "worker has Dask 2025.5.0" in str(group_of(cluster, "a")["reason"]))


def test_a_failed_build_reaches_the_caller(site):
    environment = {"dask": dask.__version__, "packages": ["numpy==0.0.0"]}
    with pytest.raises(ClusterFailed, match=r"the build failed: .*numpy==0\.0\.0"):
        site.cluster(environment=environment)
