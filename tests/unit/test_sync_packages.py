"""`sync`: what a client reads of its packages, and what the real uv makes of it on a tiny index."""

import json
import shutil
import socket
import sys
import tarfile
from pathlib import Path

import dask
import pytest

from kluster_runtime import SpecError
from kluster_runtime.agent.startup import builder
from kluster_runtime.agent.startup.node import Fatal
from kluster_runtime.control.model.records import unsaved_record
from kluster_runtime.control.storage.record_text import read_record, record_text
from kluster_runtime.personal.spec import validate_offline
from kluster_runtime.spec.cluster import ClusterSpec, load_spec
from kluster_runtime.spec.update import Update

from ..conftest import need
from ..harness import run
from ..laptop import Laptop
from ..packages import only_from, wheel
from .test_requirements import project, version_of

SYNC = {"sync": True}
EDITABLE = {"url": "file:///Users/ann/own", "dir_info": {"editable": True}}


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    return Laptop(tmp_path, monkeypatch)


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Adds releases of a package to the jobs' index."""

    def add(name, *versions, **keys):
        return [wheel(tmp_path / "wheels", name, it, **keys) for it in versions]

    for name in ("dask", "distributed"):
        add(name, dask.__version__)
    monkeypatch.setenv("UV_CONFIG_FILE", only_from(tmp_path / "wheels"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("KLUSTER_BUILDS", str(tmp_path / "builds"))
    return add


def read():
    return load_spec(environment=SYNC).environment.installed


def build(**keys):
    return builder.build(load_spec(environment=SYNC | keys).environment.model_dump())


def contents(python):
    found = python.parents[1].glob("lib/*/site-packages/*.dist-info")
    pairs = (it.stem.split("-") for it in found)
    return {name: version for name, version in pairs if name not in ("dask", "distributed")}


def test_each_package_is_read_as_an_import_would_find_it(laptop, tmp_path):
    laptop.has("Some_Thing", "2.0")
    laptop.has("some.thing", "1.0", site=tmp_path / "system")
    laptop.has("debians", "1.0ubuntu2", site=tmp_path / "system")
    laptop.has("vendored", "1.0", site=laptop.site / "setuptools/_vendor")
    laptop.path += [str(tmp_path / "system"), str(laptop.site / "setuptools/_vendor"), "/absent"]
    laptop.has("condas", "3.1", by="conda", url="file:///home/conda/work", dir_info={})
    laptop.has("kluster_runtime", "0.2")
    (laptop.has("half_removed", "1.0") / "METADATA").unlink()
    versions = {"some-thing": "2.0", "debians": "1.0+system", "condas": "3.1"}
    assert read().versions == versions | dict.fromkeys(("dask", "distributed"), dask.__version__)
    assert (read().urls, read().as_code) == ({}, [])
    laptop.has("later", "1.0")
    again = load_spec(load_spec(environment=SYNC).given())
    assert again.environment.installed.versions["later"] == "1.0"


def test_what_only_the_client_has_is_left_to_be_sent_as_code(laptop, tmp_path):
    needs = ["here", "there; os_name == 'posix'", "optional; extra == 'test'"]
    laptop.has("own", "1.0", requires=needs, **EDITABLE)
    laptop.has("plain", "1.0", files=["plain.py"], url="file:///C:/plain", dir_info={})
    laptop.has("compiled", "1.0", files=["compiled.pyd"], url="file:///C:/c.whl")
    (old := tmp_path / "project/old.egg-info").mkdir(parents=True)
    (old / "PKG-INFO").write_text("Name: old\nVersion: 1\n")
    laptop.path.append(str(old.parent))
    found = read()
    assert (found.as_code, found.needs) == (["old", "own", "plain"], needs[1:2])
    assert found.urls == {"compiled": "file:///C:/c.whl"}


def test_a_folder_of_wheels_that_has_dask_counts_as_an_index(laptop):
    shutil.rmtree(next(laptop.site.glob("dask-*")))
    for name in ("dask", "six"):
        laptop.has(name, dask.__version__, url=f"file:///wheels/{name}.whl")
    assert (read().urls, read().as_code, "six" in read().versions) == ({}, [], True)


def test_a_match_has_no_notes_and_is_built_once(laptop, index, capfd):
    index("a", "1.0", "2.0", requires=["b>=2"])  # The client's versions conflict, and work.
    index("b", "1.0", "2.0")
    laptop.has("a", "1.0"), laptop.has("b", "1.0")
    own = laptop.has("own", "0.1.dev1", **EDITABLE)
    python = build()
    assert (contents(python), builder.notes(python)) == ({"a": "1.0", "b": "1.0"}, [])
    assert capfd.readouterr().err.count("building") == 1
    shutil.rmtree(own)
    laptop.has("own", "0.1.dev2", **EDITABLE)
    assert (build(), capfd.readouterr().err) == (python, "")


def test_what_cannot_be_matched_is_listed_with_what_was_done(laptop, index, tmp_path):
    (windows,) = index("pywin32", "306")
    windows.rename(str(windows).replace("none-any", "none-win_amd64"))
    (tmp_path / "broken-1.0").mkdir()
    settings = "[build-system]\nrequires = []\nbuild-backend = 'absent'\n"
    (tmp_path / "broken-1.0/pyproject.toml").write_text(settings)
    with tarfile.open(tmp_path / "wheels/broken-1.0.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "broken-1.0", "broken-1.0")
    index("torch", "2.1.0", "2.1.1", requires=["triton; sys_platform == 'linux'", "pywin32"])
    index("below", "1.1.0", "1.2.1", "1.2.2", "1.2.9")
    index("above", "0.9", "1.4", "1.5")
    index("needy", "1.0", requires=["nowhere"])
    index("user", "1.0", requires=["own", "kluster-runtime"])
    for name in ("triton", "posix", "own", "kluster_runtime", "private", "compiled"):
        index(name, "3.0")
    client = {"pywin32": "306", "broken": "1.0", "torch": "2.1.0+cpu", "below": "1.2.3"}
    client |= {"above": "1.3", "needy": "1.0", "user": "1.0", "private": "1.0"}
    for name, version in client.items():
        laptop.has(name, version)
    laptop.has("own", "1.0", requires=["posix; os_name == 'posix'"], **EDITABLE)
    laptop.has("compiled", "3.0", files=["c.so"], url="file:///Users/ann/compiled", dir_info={})

    python = build()
    expected = {"torch": "2.1.0", "below": "1.2.2", "above": "1.4", "needy": "1.0", "user": "1.0"}
    assert contents(python) == expected | {"triton": "3.0", "posix": "3.0"}
    *notes, advice = builder.notes(python)
    assert [(it.split()[1], it.split(": ")[-1]) for it in notes] == [
        ("left", "broken 1.0, private 1.0, pywin32 306"),
        ("left", "compiled 3.0 from file:///Users/ann/compiled"),
        ("in", "above 1.3 as 1.4, below 1.2.3 as 1.2.2, torch 2.1.0+cpu as 2.1.0"),
        ("without", "needy==1.0"),
        ("added,", "posix 3.0, triton 3.0"),
    ]
    assert str(log := python.parents[1] / "unmatched.log") in advice
    assert "win_amd64" in log.read_text()


def test_a_package_from_git_comes_at_its_commit_and_its_password_stays_secret(
    laptop, index, tmp_path, monkeypatch
):
    need(shutil.which("git"), "git")
    commit = "git -c user.name=t -c user.email=t@example.org commit -qam t"
    source = project(tmp_path / "source")
    first = run(
        "sh", "-c", f"git init -q && git add . && {commit} && git rev-parse HEAD", cwd=source
    )
    wheel(source, "own", "1.0", {"own.py": "VERSION = 'later'"})
    run("sh", "-c", commit, cwd=source)
    origin = {"url": source.as_uri(), "vcs_info": {"vcs": "git", "commit_id": first.stdout.strip()}}
    laptop.has("own", "1.0", files=["own.so"], **origin)
    assert version_of(build(), "own") == "1.0"

    monkeypatch.setenv("UV_OFFLINE", "1")
    laptop.has("b", "1", url="https://me:hunter2@a.invalid/b-1-py3-none-any.whl?key=hunter2")
    python, spec = build(), load_spec(environment=SYNC)
    told = builder.notes(python), (python.parents[1] / "unmatched.log").read_text()
    assert "b 1 from https://***@a.invalid" in told[0][0]
    assert "hunter2" not in str([told, spec.shown(), spec.without_env().given()])


def test_packages_beside_sync_are_added_and_win(laptop, index, tmp_path):
    for name in ("a", "b", "own"):
        index(name, "1.0", "2.0")
    index("extra", "1.0", requires=["a", "b>1"])
    laptop.has("a", "1.0"), laptop.has("b", "1.0"), laptop.has("own", "1.0", **EDITABLE)
    python = build(packages=["extra", "own"])
    assert contents(python) == {"a": "1.0", "b": "2.0", "extra": "1.0", "own": "2.0"}
    assert builder.notes(python) == ["sync: as the environment's other keys ask: b 1.0 as 2.0"]

    laptop.has("private", "1.0")
    wheel(tmp_path / "ours", "private", "1.0")
    (file := tmp_path / "r.txt").write_text("--find-links ours")
    assert contents(build(requirements=str(file)))["private"] == "1.0"


def test_an_index_that_is_down_fails_the_build_and_leaves_no_poorer_one(
    laptop, index, tmp_path, monkeypatch
):
    laptop.has("a", "1.0")
    (tmp_path / "wheels/uv.toml").write_text("")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        with pytest.raises(Fatal, match=r"reaches no package index.*sudo\.builds") as failed:
            build()
    assert "hunter2" not in str(failed.value)
    assert list((tmp_path / "builds").iterdir()) == []


def test_a_missing_python_is_an_error_that_names_the_key(laptop, index):
    with pytest.raises(Fatal, match=r"cannot find or fetch Python 3\.99 .* python: PATH"):
        build(python="3.99")


@pytest.mark.parametrize("key", ["name", "conda"])
def test_sync_is_refused_beside_a_whole_environment(key):
    with pytest.raises(SpecError, match=f"{key}: is a whole environment"):
        load_spec(environment=SYNC | {key: "science"})


def test_a_gateway_does_not_read_its_own_packages_for_sync():
    for parse in (ClusterSpec.parse, Update.parse):
        with pytest.raises(SpecError, match="sync: works only in a spec that Kluster's"):
            parse({"environment": SYNC})


def test_the_scheduler_follows_a_groups_sync_and_the_list_is_not_shown(laptop):
    spec = validate_offline(load_spec(groups={"a": {"environment": SYNC}}))
    assert spec.scheduler.environment == spec.groups["a"].environment
    assert spec.shown()["scheduler"]["environment"] == SYNC | {"dask": dask.__version__}


def test_a_whole_spec_may_be_given_again_after_an_install(laptop):
    asked = load_spec(environment=SYNC, maximum=1)
    laptop.has("later", "1.0")
    update = Update.load(environment=SYNC, maximum=2)
    assert update.applied_to(asked, validate_offline(asked)).groups["default"].maximum == 2


def test_the_store_keeps_sync_where_the_first_release_skips_it(laptop):
    record = unsaved_record(validate_offline(load_spec(environment=SYNC)), 1, Path("/a"))
    assert "sync" not in str(json.loads(text := record_text(record))["spec"])
    assert read_record(text).spec.scheduler.environment == record.spec.environment


@pytest.mark.parametrize("form", ["{}", "{}[extra]", "own @ file://{}"])
def test_an_edited_project_is_built_again_but_not_within_a_revision(index, tmp_path, form):
    source = project(tmp_path / "source")
    request = {"dask": dask.__version__, "packages": [form.format(source)]}
    first = builder.build(request | {"revision": "one"})
    (source / "analysis.ipynb").write_text("saved")
    (source / "backend.py").touch()
    assert builder.build(request | {"revision": "two"}) == first

    wheel(source, "own", "1.0", {"own.py": "VERSION = 'edited'"})
    assert builder.build(request | {"revision": "one"}) == first
    assert version_of(builder.build(request | {"revision": "three"}), "own") == "edited"
    shutil.rmtree(first.parents[1])
    assert version_of(builder.build(request | {"revision": "one"}), "own") == "edited"


@pytest.mark.parametrize(
    "lines", [["own @ file://{}"], ["own @ file://${{PLACE}}"], ["--find-links {}", "own"]]
)
def test_a_new_build_never_has_the_old_code(index, tmp_path, monkeypatch, lines):
    source = project(tmp_path / ("wheels-of-own" if lines[1:] else "my source"))
    monkeypatch.setenv("PLACE", str(source))
    request = {"dask": dask.__version__, "packages": [it.format(source) for it in lines]}
    assert version_of(builder.build(request), "own") == "1.0"
    wheel(source, "own", "1.0", {"own.py": "VERSION = 'edited'"})
    assert version_of(builder.build(request), "own") == "edited"


def test_an_editable_project_is_built_again_only_for_what_is_compiled(index, tmp_path):
    source = project(tmp_path / "source")
    request = {"dask": dask.__version__, "requirements": {"lines": [f"-e {source.as_uri()}"]}}
    first = builder.build(request)
    (source / "module.py").write_text("X = 2")
    assert builder.build(request) == first
    (source / "fast.c").write_text("int x;")
    assert builder.build(request) != first
    shutil.rmtree(source)
    with pytest.raises(Fatal, match=f"has no {source}. Put it on a shared disk"):
        builder.build(request)


@pytest.mark.slow
def test_a_setuptools_project_loses_a_module_that_was_deleted(tmp_path):
    (package := tmp_path / "own/own").mkdir(parents=True)
    (package.parent / "pyproject.toml").write_text("[project]\nname = 'own'\nversion = '1'")
    (package / "__init__.py").write_text("VERSION = 1")
    (package / "gone.py").touch()
    run(sys.executable, "-m", "uv", "build", "--wheel", package.parent)  # This fills `build`.
    request = {"dask": dask.__version__, "packages": [str(package.parent)]}
    assert version_of(builder.build(request), "own") == "1"
    (package / "__init__.py").write_text("VERSION = 22")
    (package / "gone.py").unlink()
    assert version_of(python := builder.build(request), "own") == "22"
    assert not list(python.parents[1].rglob("gone.py"))
    assert not list(package.parent.glob(".*"))
