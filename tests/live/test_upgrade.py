"""Clusters and clients of the last release keep working when Kluster is upgraded under them."""

import compileall
import json
import os
import shutil
import sysconfig
import venv
from pathlib import Path

import pytest

from ..harness import LAST_RELEASE, ROOT, Site, bare_python, eventually, kluster, processes_in, run

OLD_HEAD = "kluster_runtime.gateway.head_start"
# Python imports this as it starts, before it reads any of Kluster. It stands in for a queue.
QUEUE = """
import os, sys, time
while {head!r} in sys.orig_argv and os.path.exists({hold!r}):
    time.sleep(0.1)
"""

PRELUDE = """
import json, sys, time
import distributed
from kluster_runtime import Cluster, list_clusters, on

def where(group):
    task = on(group)(lambda: distributed.get_worker().name.partition(".")[0])
    return client.submit(task, pure=False).result(90)

def scale(count):
    cluster.scale(count, "full")
    while cluster.describe()["groups"]["full"]["running"] != count:
        time.sleep(0.1)
"""
PUBLISH = """
cluster = Cluster(json.loads(sys.argv[1]), name="old")
client = cluster.get_client()
scale(1)
result = client.submit(on("full")(lambda: {"answer": 42}))
distributed.wait(result, 90)
client.publish_dataset(result=result)
cluster.detach()
"""
GO_ON = """
cluster = Cluster.from_name("old")
client = cluster.get_client()
assert client.get_dataset("result").result(90) == {"answer": 42}
scale(2)
for worker in client.nthreads():
    assert client.submit(on("full")(lambda: 7), workers=[worker], pure=False).result(90) == 7
assert (where("full"), where("bare")) == ("full", "bare")
assert sum(client.gather(client.map(abs, range(-20, 0)))) == 210
scale(1)
assert client.submit(lambda it: it["answer"], client.get_dataset("result")).result(90) == 42
cluster.close()
assert cluster.describe()["status"] == "STOPPED"
"""
UPDATE = """
cluster = Cluster.from_name("old")
client = cluster.get_client()
cluster.update(groups={"full": {"memory": "600MiB"}, "extra": {"memory": "512MiB"}})
assert where("extra") == "extra"
limit = on("full")(lambda: distributed.get_worker().memory_manager.memory_limit)
assert client.submit(limit).result(90) == 600 * 2**20
cluster.update(groups={"extra": None})
while any("extra" in it["name"] for it in cluster.scheduler_info["workers"].values()):
    time.sleep(0.1)
"""
QUEUED = """
cluster = Cluster.from_name("queued")
client = cluster.get_client()
assert where("full") == "full"
cluster.close()
assert cluster.describe()["status"] == "STOPPED"
"""
WHOLE_LIFE = """
with Cluster(json.loads(sys.argv[1]), name="new") as cluster, cluster.get_client() as client:
    assert (where("full"), where("bare")) == ("full", "bare")
    scale(2)
    assert [(it["name"], it["status"]) for it in list_clusters()] == [("new", "RUNNING")]
assert (cluster.describe()["status"], list_clusters()) == ("STOPPED", [])
"""


class Installation:
    """A Python with the tests' libraries, and with a copy of Kluster that can be replaced."""

    def __init__(self, folder, source):
        venv.create(folder, symlinks=True)
        self.folder, self.python = folder, folder / "bin/python"
        self.packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
        self.hold = folder / "hold-heads"
        queue = QUEUE.format(head=OLD_HEAD, hold=str(self.hold))
        (self.packages / "held.py").write_text(queue)
        (self.packages / "tests.pth").write_text(f"{sysconfig.get_path('purelib')}\nimport held\n")
        self.install(source)

    def install(self, source):
        shutil.rmtree(package := self.packages / "kluster_runtime", ignore_errors=True)
        shutil.copytree(source / "kluster_runtime", package)

    def run(self, program, *args, env):
        run(self.python, "-c", PRELUDE + program, *args, env=env, cwd=self.folder, timeout=150)


@pytest.fixture(scope="module")
def last_release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("last-release")
    archive = ["git", "archive", f"--output={folder}/source.tar", LAST_RELEASE, "kluster_runtime"]
    # Not `need`: a shallow clone is no fault of the machine's.
    if not shutil.which("git") or run(*archive, cwd=ROOT, check=False).returncode:
        pytest.skip(f"needs commit {LAST_RELEASE} (git fetch --unshallow)")
    run("tar", "-xf", "source.tar", cwd=folder)
    compileall.compile_dir(folder, quiet=1)
    return folder


@pytest.fixture
def installed(tmp_path, last_release):
    return Installation(tmp_path / "installed", last_release)


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    """The workers of the group `bare` run in a Python that has no Kluster."""
    bare = {"python": bare_python(tmp_path_factory.mktemp("bare"))}
    small = {"memory": "512MiB", "maximum": 2}
    groups = {"full": small, "bare": small | {"environment": bare, "cost": 100, "nanny": False}}
    return json.dumps({"groups": groups})


def test_a_sites_cluster_outlives_an_upgrade_of_its_gateway(tmp_path, installed, spec):
    with Site(tmp_path, python=installed.python) as site:
        installed.run(PUBLISH, spec, env=site.user_env())
        installed.install(ROOT)
        site.gateway("stop", "--keep-proxy")
        site.start()
        installed.run(UPDATE, env=site.user_env())
        installed.run(GO_ON, env=site.user_env())


def test_the_last_release_serves_this_ones_store_and_clusters(tmp_path, last_release, spec):
    installed = Installation(tmp_path / "installed", ROOT)
    with Site(tmp_path, python=installed.python) as site:
        added = {"ahead": False, "working_directory": "/", "worker_port": "20000:29999"}
        with site.cluster(name="ended", **added):
            pass
        installed.run(PUBLISH, spec, env=site.user_env())
        installed.run(UPDATE, env=site.user_env())
        site.gateway("stop", "--keep-proxy")
        installed.install(last_release)
        site.start()
        listed = {it["name"]: it["status"] for it in site.api().clusters(ended=True)}
        assert listed == {"ended": "STOPPED", "old": "RUNNING"}
        installed.run(GO_ON, env=site.user_env())


@pytest.fixture
def personal(tmp_path):
    """The variables of a user with no gateway and no clusters."""
    state = tmp_path / "user-state"
    yield (env := os.environ | {"XDG_STATE_HOME": str(state)})
    for left in json.loads(kluster("list", "--json", env=env).stdout):
        kluster("delete", left["id"], env=env)
    eventually(lambda: not processes_in(state))
    for log in state.glob("**/head/*.log"):
        print(log.read_text())
        assert "Traceback" not in log.read_text()


def test_a_personal_cluster_outlives_an_upgrade(installed, spec, personal):
    installed.run(PUBLISH, spec, env=personal)
    installed.install(ROOT)
    installed.run(GO_ON, env=personal)


def test_a_head_submitted_before_an_upgrade_starts_after_it(tmp_path, installed, spec, personal):
    (tmp_path / "spec.yml").write_text(spec)
    installed.hold.touch()
    create = ["create", "-f", "spec.yml", "--name=queued", "--no-wait"]
    kluster(*create, python=installed.python, env=personal, cwd=tmp_path)
    eventually(lambda: any(OLD_HEAD in it.info["cmdline"] for it in processes_in(tmp_path)))
    installed.install(ROOT)
    installed.hold.unlink()
    installed.run(QUEUED, env=personal)


def test_the_last_releases_client_works_with_this_gateway(site, installed, spec):
    installed.run(WHOLE_LIFE, spec, env=site.user_env())
