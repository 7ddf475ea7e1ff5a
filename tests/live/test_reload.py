"""Edited code gives a warning, and `reload()` gives it to every worker with nothing lost."""

import asyncio
import contextvars
import importlib
import json
import logging
import os
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import dask
import dask.array as da
import dask.bag
import distributed
import pytest

from kluster_runtime import Cluster, KlusterError
from kluster_runtime.client.api import in_a_thread
from kluster_runtime.client.sync import code
from kluster_runtime.errors import TooLarge
from kluster_runtime.spec import installed

from ..conftest import need
from ..harness import ROOT, Site, eventually, free_port, run
from ..index import index_with_dask
from ..packages import only_from, wheel
from ..relay import Relay

# The stand-in for an index has none of Dask's optional packages.
pytestmark = pytest.mark.filterwarnings("ignore:Mismatched versions")

ONE = {"minimum": 1, "maximum": 1}
SYNC = {"environment": {"sync": True}}
MODULE = """\
import enum, time
from distributed import WorkerPlugin
from helper import BASE

class Colour(enum.Enum):
    RED = 1

class Box:
    def __init__(self):
        self.colour, self.count = Colour.RED, 0
    def answer(self):
        self.count += 1
        return BASE, self.colour is Colour.RED, self.count

class Plugin(WorkerPlugin):
    def answer(self):
        return BASE

def f(x=0):
    return BASE + x

def slowly(*boxes):
    time.sleep(0.05)
    return Box()

def later(event):
    event.wait()
    return Box()
"""
BACKEND = """\
import base64, hashlib, zipfile

def build_wheel(folder, *others, **more):
    name, info, source = "own-1-py3-none-any.whl", "own-1.dist-info", open("src/own.py").read()
    digest = base64.urlsafe_b64encode(hashlib.sha256(source.encode()).digest()).decode()[:-1]
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.writestr("own.py", source)
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: own\\nVersion: 1\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(f"{info}/RECORD", f"own.py,sha256={digest},{len(source)}\\n")
    return name
"""


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = index_with_dask(tmp_path_factory.mktemp("wheels"))
    for version in ("1.0", "2.0"):
        wheel(folder, "pure", version)
    wheel(folder, "user", "1.0", {"user.py": "from pure import VERSION"}, requires=["pure"])
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory, wheels):
    settings = {"command_env": {"UV_CONFIG_FILE": only_from(wheels)}}
    with Site(tmp_path_factory.mktemp("site"), **settings) as running:
        yield running


@pytest.fixture
def mod(tmp_path, monkeypatch):
    """A module in the current folder. Its answer comes from the module `helper` beside it."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    Path("mod.py").write_text(MODULE)
    edit(1)
    yield importlib.import_module("mod")
    del sys.modules["mod"], sys.modules["helper"]


@pytest.fixture
def pip(tmp_path, monkeypatch, wheels):
    """Installs a wheel on the client, which for `sync` has no other packages."""
    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(code, "NEVER_RELOADED", code.NEVER_RELOADED | {"tests"})
    real = installed.distributions
    monkeypatch.setattr(installed, "distributions", lambda path: real(path={*path} & {str(folder)}))

    def install(name, version):
        for old in folder.glob(f"{name}-*"):
            shutil.rmtree(old)
        shutil.unpack_archive(next(wheels.glob(f"{name}-{version}-*")), folder, "zip")

    return install


def edit(base):
    Path("helper.py").write_text(f"BASE = {base}\n")


def base():
    return importlib.import_module("mod").f()


def helpers_base():
    return importlib.import_module("helper").BASE


def version_of(name):
    return importlib.import_module(name).VERSION


def on_workers(client, function, *args):
    return list(client.run(function, *args).values())


def jobs(site, cluster):
    return [it["id"] for it in site.api().jobs(cluster.id)]


@pytest.mark.parametrize(
    "keys",
    [{"nanny": False} | ONE, {"processes": 2, "cores": 2, "minimum": 2, "maximum": 2} | SYNC],
    ids=["shared folder, no nanny", "sync, two processes"],
)
def test_a_reload_changes_the_code_and_keeps_all_else(site, mod, pip, keys, caplog):
    with site.cluster(**keys) as cluster, cluster.get_client() as client:
        count = keys["minimum"]
        caplog.clear()
        client.wait_for_workers(count)
        client.hand_over(env={"SECRET": "kept"})
        client.register_plugin(mod.Plugin(), name="own")
        first, once = client.submit(mod.f), client.submit(os.urandom, 8)
        box, scattered = client.submit(mod.Box), client.scatter({"in": [mod.Box()]})["in"]
        actor = client.submit(mod.Box, actor=True).result()
        before = first.result(), once.result(), actor.answer().result(), jobs(site, cluster)
        assert caplog.text == ""

        edit(2)  # The same length, and often within the same second.
        assert client.submit(mod.f).result() == 1
        assert "helper.py; call cluster.reload()" in caplog.text
        caplog.clear()
        cluster.reload()

        assert on_workers(client, base) == [2] * count
        assert client.run_on_scheduler(base) == 2
        assert client.submit(mod.f).result() == 2
        assert client.gather(client.map(mod.f, [0])) == [2]
        assert (first.result(), once.result(), jobs(site, cluster)) == (1, before[1], before[3])
        answers = client.submit(lambda a, b: (a.answer(), b[0].answer()), box, scattered)
        assert answers.result() == ((2, True, 1),) * 2
        assert type(box.result()) is mod.Box
        assert actor.answer().result() == (2, True, 2)
        assert on_workers(client, lambda dask_worker: dask_worker.plugins["own"].answer())[0] == 2
        assert on_workers(client, os.getenv, "SECRET") == ["kept"] * count
        assert caplog.text == ""
        assert cluster.describe()["groups"]["default"]["last_crash"] is None


def test_running_tasks_finish_and_waiting_ones_get_the_new_code(site, mod, caplog):
    with site.cluster(nanny=False, **ONE) as cluster, distributed.Client(cluster) as client:
        go_on = distributed.Event()
        running = client.submit(mod.later, go_on)
        eventually(
            lambda: on_workers(client, lambda dask_worker: dask_worker.state.executing_count) == [1]
        )
        waiting = client.map(mod.f, range(20))
        eventually(
            lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) == 21
        )
        edit(100)
        cluster.reload()
        assert "21 of the tasks had not finished" in caplog.text
        go_on.set()
        assert client.gather(waiting) == list(range(100, 120))
        assert client.submit(lambda it: it.answer(), running).result() == (100, True, 1)


def test_an_old_answer_is_never_given_in_silence(site, mod, caplog):
    with site.cluster(nanny=False, **ONE) as cluster, cluster.get_client() as client:
        lazy, old_f = dask.delayed(mod.f, pure=True)(), mod.f
        array = da.zeros(4, chunks=2).map_blocks(mod.f)
        held = client.compute(lazy), client.submit(mod.f, key="named"), array.persist()
        distributed.wait(held)
        edit(2)
        cluster.reload()
        assert (held[2].sum().compute(), held[2].compute().sum(), caplog.text) == (4, 4, "")
        assert array.sum().compute() == 8  # Fused, so with other keys.
        for again in (
            lambda: client.compute(lazy),
            array.persist,
            lambda: client.submit(mod.f, key="named"),
        ):
            distributed.wait(again())
            assert "from before reload()" in caplog.text
            caplog.clear()

        Path("mod.py").write_text(MODULE.replace("BASE + x", "BASE - x"))
        importlib.reload(mod)
        cluster.reload()
        client.submit(old_f, 1)
        assert "repeat `from mod import" in caplog.text


@pytest.mark.parametrize(
    ("broken", "told"),
    [
        ("BASE = (", r"helper.py, line 1: SyntaxError"),
        ("BASE = nil", r"NameError.*helper.py, line 1"),
    ],
)
def test_a_failed_reload_says_why_and_changes_nothing(site, mod, pip, broken, told):
    with site.cluster(nanny=False, **ONE, **SYNC) as cluster, cluster.get_client() as client:
        distributed.wait(box := client.submit(mod.Box))
        Path("helper.py").write_text(broken)
        with pytest.raises(KlusterError, match=told):
            cluster.reload()
        assert client.submit(lambda it: (it.answer(), base()), box).result() == ((1, True, 1), 1)
        edit(3)
        cluster.reload()
        assert client.submit(lambda it: it.answer(), box).result()[0] == 3


def test_a_result_whose_class_is_gone_is_kept_and_named(site, mod, caplog):
    with site.cluster(nanny=False, **ONE) as cluster, cluster.get_client() as client:
        distributed.wait(box := client.submit(mod.Box, key="box"))
        Path("mod.py").write_text(MODULE.replace("Box", "Crate"))
        cluster.reload()
        assert "these keep their old classes: box (" in caplog.text
        assert client.submit(lambda it: it.answer()[0], box).result() == 1


@pytest.mark.slow
def test_tasks_that_flow_through_reloads_lose_nothing_and_end_with_the_new_code(site, mod):
    with site.cluster(nanny=False, minimum=2, maximum=2) as cluster:
        client = distributed.Client(cluster)
        client.wait_for_workers(2)
        workers = set(client.run(base))
        boxes = [client.submit(mod.Box, pure=False) for _ in range(300)]
        steps = [client.submit(mod.slowly, *pair) for pair in zip(boxes, boxes[::-1], strict=True)]
        distributed.wait(steps, return_when="FIRST_COMPLETED")
        Path("helper.py").write_text("import time; time.sleep(0.3); BASE = nil")
        with pytest.raises(KlusterError, match="NameError"):
            cluster.reload()
        edit(2)
        cluster.reload()
        assert not all(it.done() for it in steps)
        answers = client.map(lambda it: it.answer()[:2], [*boxes, *steps])
        assert set(client.gather(answers)) == {(2, True)}
        assert set(client.run(base)) == workers
        client.close()


def test_a_new_worker_that_imports_an_edit_brings_a_warning_with_no_submit(site, mod, caplog):
    with site.cluster(nanny=False, minimum=1) as cluster, cluster.get_client() as client:
        client.submit(base).result()
        edit(22)
        cluster.scale(2)
        client.wait_for_workers(2)
        assert sorted(on_workers(client, base)) == [1, 22]
        eventually(lambda: "helper.py; call cluster.reload()" in caplog.text)


def test_a_short_script_hears_of_an_edit(site, mod):
    program = (
        "import kluster_runtime, mod; cluster = kluster_runtime.Cluster.from_name('short')\n"
        "print(cluster.get_client().submit(mod.f, 5).result())"
    )
    with site.cluster(name="short", nanny=False, **ONE) as cluster:
        cluster.get_client().submit(mod.f).result()
        edit(22)
        done = run(sys.executable, "-c", program, env=site.user_env())
    assert (done.stdout, done.stderr.count("cluster.reload()")) == ("6\n", 1)


def test_sent_code_is_all_that_workers_import_and_later_ones_have_it(site, mod, pip, caplog):
    Path(".gitignore").write_text("private.py\n")
    Path("private.py").write_text("")
    with site.cluster(nanny=True, **SYNC) as cluster:
        assert "does not send modules that .gitignore names: private.py" in caplog.text
        edit(2)
        with distributed.Client(cluster.scheduler_address, security=cluster.security) as plain:
            plain.register_plugin(mod.Plugin())
            assert (first := plain.submit(mod.f)).result() == 1
            assert "helper.py; call cluster.reload()" in caplog.text
            cluster.reload()
            assert (plain.submit(mod.f).result(), first.result()) == (2, 1)
        client = cluster.get_client()
        with pytest.raises(ModuleNotFoundError):
            client.submit(importlib.import_module, "private").result()
        edit(3)
        client.restart()
        child = [sys.executable, "-c", "import mod; print(mod.f())"]
        assert client.submit(base).result() == 2
        assert client.submit(subprocess.check_output, child, cwd="/").result() == b"2\n"


def test_a_borrower_elsewhere_is_told_and_replaces_code_only_by_reload(
    site, mod, pip, tmp_path, caplog
):
    program = (
        "from kluster_runtime.spec import installed; installed.distributions = lambda path: []\n"
        "import kluster_runtime, mod; cluster = kluster_runtime.Cluster.from_name('lent')\n"
        "print(cluster.get_client().submit(mod.f).result())"
    )
    (other := tmp_path / "other").mkdir()
    (other / "mod.py").write_text("def f(): return 'other'")
    with site.cluster(name="lent", nanny=False, **ONE, **SYNC) as cluster:
        done = run(sys.executable, "-c", program, env=site.user_env(), cwd=other)
        assert done.stdout == "1\n"
        assert f"{Path.cwd()}, and not this client's" in done.stderr
        client = cluster.get_client()
        assert client.submit(base).result() == 1

        again = f"{program}; cluster.reload()"
        done = run(sys.executable, "-c", again, env=site.user_env(), cwd=other)
        assert f"{other} has replaced that from" in done.stderr
        eventually(lambda: f"{other} has replaced that from" in caplog.text)
        assert client.submit(base).result() == "other"


def test_an_asynchronous_cluster_sends_only_what_has_changed(site, mod, pip):
    def spy(dask_scheduler):
        reload = dask_scheduler.handlers["kluster_reload"]

        def noting(contents, **others):
            dask_scheduler.sent = list(contents.values())
            return reload(contents=contents, **others)

        dask_scheduler.handlers["kluster_reload"] = noting

    async def main():
        async with site.cluster(nanny=False, asynchronous=True, **SYNC) as cluster:
            client = await distributed.Client(cluster, asynchronous=True)
            await client.run_on_scheduler(spy)
            answers = [await client.submit(mod.f)]
            edit(2)
            await cluster.reload()
            answers.append(await client.submit(mod.f))
            sent = await client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.sent)
            await client.close()
            return answers, sent

    assert asyncio.run(main()) == ([1, 2], [b"BASE = 2\n"])


def test_too_much_code_is_refused_before_any_job(site, mod, pip, monkeypatch):
    monkeypatch.setattr(code, "MOST_BYTES", 100)
    before = len(site.api().clusters(ended=True))
    with pytest.raises(TooLarge, match="sync: the limit is"):
        site.cluster(**SYNC)
    assert len(site.api().clusters(ended=True)) == before


def test_over_ssh_jobs_get_no_folder_of_the_clients(site, mod, tmp_path, monkeypatch):
    with site.cluster(nanny=False) as cluster:
        os.chdir(tmp_path)
        monkeypatch.setattr(Cluster, "shares_files", False)
        assert str(tmp_path) not in cluster.get_client().submit(lambda: sys.path).result()


def test_packages_that_the_client_installs_reach_present_and_later_workers(site, mod, pip):
    pip("pure", "1.0")
    pip("user", "1.0")
    with site.cluster(nanny=False, minimum=1, **SYNC) as cluster, cluster.get_client() as client:
        assert (held := client.submit(version_of, "user")).result() == "1.0"
        pids = on_workers(client, os.getpid)
        pip("pure", "2.0")
        cluster.reload()
        assert (on_workers(client, os.getpid), held.result()) == (pids, "1.0")
        cluster.scale(2)
        client.wait_for_workers(2)
        assert on_workers(client, version_of, "user") == ["2.0"] * 2
        assert client.run_on_scheduler(version_of, "user") == "2.0"
        child = ["-c", "import pure; print(pure.VERSION)"]
        in_children = on_workers(client, lambda: subprocess.check_output([sys.executable, *child]))
        assert in_children == [b"2.0\n"] * 2


@pytest.mark.slow
def test_a_local_project_in_packages_is_built_again(site, tmp_path, caplog):
    project = tmp_path / "project"
    (project / "src").mkdir(parents=True)
    (project / "src/own.py").write_text("VERSION = 1")
    (project / "backend.py").write_text(BACKEND)
    about = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']"
    (project / "pyproject.toml").write_text(about)
    environment = {"dask": dask.__version__, "packages": [str(project)]}
    with site.cluster(environment=environment, **ONE) as cluster, cluster.get_client() as client:
        assert (first := client.submit(version_of, "own")).result() == 1
        (project / "src/own.py").write_text("VERSION = 22")
        client.submit(version_of, "own")
        assert "src/own.py; call cluster.reload()" in caplog.text

        (project / "backend.py").write_text("raise SystemExit('no wheel today')")
        with pytest.raises(KlusterError, match="no wheel today"):
            cluster.reload()
        assert on_workers(client, version_of, "own") == [1]
        (project / "backend.py").write_text(BACKEND)
        cluster.reload()
        assert (client.submit(version_of, "own").result(), first.result()) == (22, 1)
        client.restart()
        assert client.submit(version_of, "own").result() == 22


def compile_extension(version):
    """The module `native`, in the current folder."""
    include = sysconfig.get_path("include")
    need(shutil.which("cc") and Path(include, "Python.h").exists(), "a C compiler and Python.h")
    text = f"""#include <Python.h>
    static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "native", NULL, -1}};
    PyMODINIT_FUNC PyInit_native(void) {{
        PyObject *made = PyModule_Create(&module);
        PyModule_AddIntConstant(made, "VERSION", {version});
        return made;
    }}"""
    run("cc", "-shared", "-fPIC", f"-I{include}", "-xc", "-", "-onew", input=text)
    Path("new").replace("native.so")


@pytest.mark.parametrize(
    "keys",
    [{"nanny": False} | ONE, {"processes": 2, "cores": 2, "minimum": 2, "maximum": 2}],
    ids=["no nanny", "two processes"],
)
def test_a_changed_extension_gets_new_processes_in_the_same_job(site, mod, keys, caplog):
    compile_extension(1)
    with site.cluster(**keys) as cluster, cluster.get_client() as client:
        count = keys["minimum"]
        client.wait_for_workers(count)
        client.hand_over(env={"SECRET": "kept"})
        once, scattered = client.submit(os.urandom, 8), client.scatter(mod.Box())
        assert client.submit(version_of, "native").result() == 1
        before = once.result(), jobs(site, cluster)
        for version in (2, 3):
            compile_extension(version)
            edit(version)
            cluster.reload()
            assert on_workers(client, version_of, "native") == [version] * count
        assert client.submit(lambda it: it.answer()[0], scattered).result() == 3
        assert on_workers(client, os.getenv, "SECRET") == ["kept"] * count
        assert (once.result(), jobs(site, cluster)) == before
        assert cluster.describe()["groups"]["default"]["last_crash"] is None

        assert caplog.text == ""

        actor = client.submit(mod.Box, actor=True).result()
        compile_extension(4)
        with pytest.raises(
            KlusterError, match=r"native can change only in a new .* holds an actor"
        ):
            cluster.reload()
        assert actor.answer().result()[0] == 3


@pytest.mark.slow
def test_a_job_with_no_port_for_a_new_worker_is_replaced(site, mod, caplog):
    compile_extension(1)
    with site.cluster(nanny=False, worker_port=free_port(), **ONE) as cluster:
        client = cluster.get_client()
        assert client.submit(version_of, "native").result() == 1
        compile_extension(2)
        cluster.reload()
        eventually(lambda: "has the old code until another replaces it" in caplog.text)


def test_a_personal_cluster_reloads(mod):
    with Cluster(nanny=False, **ONE) as cluster, cluster.get_client() as client:
        first = client.submit(mod.f)
        assert first.result() == 1
        edit(22)
        cluster.reload()
        assert (client.submit(mod.f).result(), first.result()) == (22, 1)


def test_run_warns_of_an_edit(site, mod, caplog):
    with site.cluster(nanny=False, **ONE) as cluster, cluster.get_client() as client:
        assert client.submit(mod.f).result() == 1
        edit(2)
        assert on_workers(client, mod.f) == [1]
        eventually(lambda: "helper.py; call cluster.reload()" in caplog.text, 5)


def test_a_file_that_takes_a_modules_place_with_its_time_and_size_is_loaded(site, mod):
    with site.cluster(nanny=False, **ONE) as cluster, cluster.get_client() as client:
        assert client.submit(mod.f).result() == 1
        Path("other.py").write_text("BASE = 2\n")
        shutil.copystat("helper.py", "other.py")
        Path("other.py").replace("helper.py")
        cluster.reload()
        assert client.submit(mod.f).result() == 2


def test_a_reload_names_the_functions_that_would_travel_with_old_code(site, mod, caplog):
    text = (
        "import dask\nSCALE = 1\n"
        "def bare(function):\n    return lambda: function()\n"
        "@dask.delayed\ndef lazy():\n    return 1\n"
        "@dask.delayed\ndef scaled():\n    return SCALE\n"
        "@dask.delayed\ndef same():\n    return 0\n"
        "@bare\ndef wrapped():\n    return 1\n"
        "def plain():\n    return 1\n"
        "named = dask.delayed(plain)\n"
    )
    Path("mod.py").write_text(text)
    importlib.reload(mod)
    with site.cluster(nanny=False, **ONE) as cluster, cluster.get_client():
        cluster.reload()
        Path("mod.py").write_text(text.replace("1", "22"))
        assert "old code" not in caplog.text
        cluster.reload()
        assert "the old code of mod.lazy, mod.scaled, mod.wrapped," in caplog.text
        assert (mod.lazy().compute(), mod.named().compute()) == (1, 22)
        caplog.clear()
        importlib.reload(mod)
        cluster.reload()
        assert (mod.lazy().compute(), "old code" in caplog.text) == (22, False)


@pytest.mark.parametrize("keys", [{}, SYNC], ids=["shared folder", "sync"])
def test_an_uploaded_file_takes_effect_and_its_edit_is_noticed(site, mod, pip, keys, caplog):
    with site.cluster(nanny=False, **ONE, **keys) as cluster, cluster.get_client() as client:
        assert client.submit(helpers_base).result() == 1
        caplog.clear()
        for value in (2, 3):
            edit(value)
            client.upload_file("helper.py")
            assert client.submit(helpers_base, pure=False).result() == value
        assert caplog.text == ""
        edit(4)
        cluster.reload()
        assert client.submit(helpers_base).result() == 3
        assert "helper.py; upload it again" in caplog.text


def test_a_sent_module_that_is_deleted_or_new_is_noticed(site, mod, pip, caplog):
    Path("gone.py").write_text("VERSION = 1")
    with site.cluster(nanny=False, **ONE, **SYNC) as cluster, cluster.get_client() as client:
        Path("gone.py").rename("new.py")
        assert client.submit(version_of, "gone").result() == 1
        assert "gone.py; call cluster.reload()" in caplog.text
        with pytest.raises(ModuleNotFoundError):
            client.submit(version_of, "new").result()
        cluster.reload()
        assert client.submit(version_of, "new").result() == 1
        with pytest.raises(ModuleNotFoundError):
            client.submit(version_of, "gone").result()


def test_an_edited_preload_gets_new_processes_that_set_it_up(site, mod, caplog):
    Path("early.py").write_text(
        "import helper\ndef dask_setup(worker):\n    global VERSION\n    VERSION = helper.BASE"
    )
    env = {"DASK_DISTRIBUTED__WORKER__PRELOAD": "['early']"}
    with site.cluster(nanny=False, env=env, **ONE) as cluster, cluster.get_client() as client:
        assert (first := client.submit(version_of, "early")).result() == 1
        cluster.reload()
        assert on_workers(client, version_of, "early") == [1]
        edit(2)
        client.submit(abs, 0)
        assert "helper.py; call cluster.reload()" in caplog.text
        cluster.reload()
        assert (on_workers(client, version_of, "early"), first.result()) == ([2], 1)


def test_two_reloads_at_once_and_one_through_a_cut(site, mod, pip):
    with (
        Relay(site.port) as relay,
        dask.config.set({"kluster.proxy-address": relay.address}),
        site.cluster(nanny=False, **ONE, **SYNC) as cluster,
        cluster.get_client() as client,
    ):
        assert (first := client.submit(mod.f)).result() == 1
        edit(2)
        for it in [in_a_thread(cluster.reload), in_a_thread(cluster.reload)]:
            it.result(60)
        assert client.submit(mod.f).result() == 2

        slow = "import pathlib, time; pathlib.Path('begun').touch(); time.sleep(1); BASE = 3"
        Path("helper.py").write_text(slow)
        reloading = in_a_thread(cluster.reload)
        eventually(Path("begun").exists)
        relay.reset()
        relay.mend()
        reloading.result(60)
        assert (client.submit(mod.f).result(), first.result()) == (3, 1)


def test_a_reload_ends_with_its_scheduler(site, mod):
    with site.cluster(nanny=False, lease="1h", **ONE) as cluster:
        with cluster.get_client() as client:
            client.submit(mod.f).result()
            pid = client.run_on_scheduler(os.getpid)
        Path("helper.py").write_text(f"import os; os.kill({pid}, 9)")
        with pytest.raises(KlusterError, match="cannot reload"):
            in_a_thread(cluster.reload).result(60)


def test_no_file_is_written_outside_the_folder_for_code(site, mod, pip, tmp_path, monkeypatch):
    with site.cluster(nanny=False, **ONE, **SYNC) as cluster:
        for name in (str(tmp_path / "out.py"), f"a{'/..' * 30}{tmp_path}/out.py"):
            monkeypatch.setattr(code.Code, "_find", lambda self, own, at=name: self._add(at, b"1"))
            with pytest.raises(KlusterError, match="outside"):
                cluster.reload()
    assert not (tmp_path / "out.py").exists()


def test_a_project_that_is_installed_again_in_the_jobs_own_python_is_noticed(
    site, tmp_path, caplog
):
    def install(version):
        shutil.rmtree(packages, ignore_errors=True)
        shutil.unpack_archive(
            wheel(tmp_path, "own", "1", {"own.py": f"VERSION = {version}"}), packages, "zip"
        )
        origin = {"url": (tmp_path / "project").as_uri(), "dir_info": {}}
        (packages / "own-1.dist-info/direct_url.json").write_text(json.dumps(origin))

    packages = tmp_path / "site-packages"
    install(1)
    env = {"PYTHONPATH": os.pathsep.join([str(packages), str(ROOT)])}
    with site.cluster(nanny=False, env=env, **ONE) as cluster, cluster.get_client() as client:
        assert client.submit(version_of, "own").result() == 1
        install(22)
        assert on_workers(client, version_of, "own") == [1]
        assert "site-packages/own.py; call cluster.reload()" in caplog.text
        cluster.reload()
        assert client.submit(version_of, "own").result() == 22


def test_joblibs_processes_in_a_task_get_the_new_code(site, mod):
    def in_processes():
        import joblib

        slowly = joblib.delayed(lambda: time.sleep(0.2) or base())
        return set(joblib.Parallel(2, backend="loky")(slowly() for _ in range(8)))

    with site.cluster(**ONE) as cluster, cluster.get_client() as client:
        assert client.submit(in_processes).result() == {1}
        edit(22)
        cluster.reload()
        assert client.submit(in_processes).result() == {22}


def test_a_fused_collection_that_is_held_brings_a_warning_in_the_present_cell(site, mod):
    cell, told = contextvars.ContextVar("cell", default="present"), []
    handler = logging.Handler()
    handler.emit = lambda record: told.append((cell.get(), record.getMessage()))
    logging.getLogger("kluster").addHandler(handler)
    cell.set("first")  # As Jupyter's kernel does, to know where output belongs.
    try:
        with site.cluster(nanny=False, **ONE) as cluster, cluster.get_client():
            bag = dask.bag.range(2, 2).map(mod.f)
            distributed.wait(held := bag.persist())
            edit(2)
            cluster.reload()
            assert (held.compute(), told) == ([1, 2], [])
            assert bag.compute() == [1, 2]
            assert [(at, "from before reload()" in text) for at, text in told] == [
                ("present", True)
            ]
    finally:
        logging.getLogger("kluster").removeHandler(handler)


def test_dasks_own_plugins_are_left_as_they_are(site, mod, caplog):
    def stealing(dask_scheduler):
        plugin = dask_scheduler.extensions["stealing"]
        plugin.in_flight_occupancy[next(iter(dask_scheduler.workers.values()))] += 0
        return {name: id(it) for name, it in vars(plugin).items() if isinstance(it, dict)}

    with site.cluster(nanny=False, **ONE) as cluster, distributed.Client(cluster) as client:
        distributed.wait(held := client.submit(mod.f))
        before = client.run_on_scheduler(stealing)
        cluster.reload()
        assert (client.run_on_scheduler(stealing), held.result(), caplog.text) == (before, 1, "")


def test_a_module_that_calls_the_cluster_as_it_is_imported_does_not_hang_a_reload(site, mod):
    with site.cluster(nanny=False, **ONE) as cluster, cluster.get_client() as client:
        held = client.submit(lambda: distributed.get_client() and base())
        assert held.result() == 1
        Path("helper.py").write_text("import distributed; BASE = distributed.Event().is_set()")
        with pytest.raises(KlusterError, match="`import mod` calls the cluster"):
            in_a_thread(cluster.reload).result(40)
        assert (held.result(), client.submit(base).result()) == (1, 1)
        edit(2)
        cluster.reload()
        assert client.submit(base).result() == 2
