"""Clusters in environments from requirements files and from conda, and `PipInstall` in them."""

import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import dask
import pytest
from distributed import PipInstall

from kluster_runtime import Cluster, ClusterFailed, SpecError
from kluster_runtime.agent.startup.builder import build
from kluster_runtime.protocol import API

from ..batch.conftest import user_of  # noqa: F401
from ..batch_systems import stand_in
from ..conftest import need
from ..harness import Site, bare_python, eventually, kluster, link_packages, run
from ..packages import like_conda, only_from, wheel

SMALL = {"memory": "512MiB", "minimum": 1}


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Stands in for an index. Its Dask leads to the one that runs the tests."""
    folder = tmp_path_factory.mktemp("wheels")
    linked = link_packages(folder / "linked", "distributed")
    for name in ("dask", "distributed"):
        wheel(folder, name, dask.__version__, {f"{name}.pth": str(linked)})
    for version in ("1.0", "2.0"):
        wheel(folder, "shared", version)
    wheel(folder, "added", "1.0", requires=["shared>1"])
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory, wheels):
    folder = tmp_path_factory.mktemp("site")
    # As the roles build one, it has pip.
    offered = bare_python(folder / "offered")
    packages = link_packages(next(folder.glob("offered/lib/*/site-packages")), "pip")
    shutil.unpack_archive(next(wheels.glob("shared-1.0-*")), packages, "zip")
    settings = {
        "environments": {"offered": {"python": offered}},
        "command_env": {"UV_CONFIG_FILE": only_from(wheels)},
    }
    with Site(folder, **settings) as running:
        yield running


def versions():
    """What a new Python imports, since this one keeps the modules that it has."""
    code = "import shared; print(shared.VERSION); import added; print(added.VERSION)"
    return subprocess.run([sys.executable, "-c", code], capture_output=True).stdout.decode().split()


def added():
    return importlib.import_module("added").VERSION


def where():
    names = ("CONDA_PREFIX", "GREETING")
    return sys.prefix, str(Path(shutil.which("python")).parents[1]), *map(os.environ.get, names)


def activated(prefix):
    return (str(prefix),) * 3 + (f"from {prefix}",)


def on_both(cluster, function):
    with cluster.get_client() as client:
        return [client.run_on_scheduler(function), client.submit(function).result(90)]


@pytest.mark.parametrize("restart", [False, True], ids=["built", "the site's, with a restart"])
def test_pip_install_reaches_all_of_one_cluster_and_no_other(site, wheels, restart):
    chosen = "offered" if restart else {"dask": dask.__version__, "packages": ["shared==1.0"]}
    with site.cluster(environment=chosen, **SMALL) as cluster, cluster.get_client() as client:
        python = client.submit(lambda: sys.executable).result(90)
        before = sorted(Path(python).parents[1].rglob("*.py"))
        client.register_plugin(PipInstall(["added"], ["--no-index", f"-f{wheels}"], restart))
        assert on_both(cluster, added) == ["1.0"] * 2
        cluster.scale(2)
        client.wait_for_workers(2, 90)
        eventually(lambda: list(client.run(versions).values()) == [["2.0", "1.0"]] * 2)
        assert set(client.run(added).values()) == {"1.0"}
        assert sorted(Path(python).parents[1].rglob("*.py")) == before
        assert run(python, "-c", "import shared; print(shared.VERSION)").stdout == "1.0\n"


def test_a_requirements_file_reaches_a_sites_jobs_and_an_update_reads_it_again(site, tmp_path):
    (file := tmp_path / "requirements.txt").write_text(
        "shared==1.0\r\nabsent @ https://hunter2@a.invalid/a.zip ; os_name == 'nt'", "utf-16"
    )
    (spec := tmp_path / "spec.yml").write_text(
        "groups: {a: {memory: 512MiB, environment: {requirements: requirements.txt}}}"
    )
    assert "shared==1.0" in (shown := site.cli("validate", spec, "--json").stdout)
    with site.cluster(spec) as cluster, cluster.get_client() as client:
        assert client.submit(versions).result(90) == ["1.0"]
        file.write_text("added")
        site.cli("update", cluster.name, "-f", spec)
        eventually(lambda: client.submit(versions, pure=False).result(90) == ["2.0", "1.0"], 90)
        file.unlink()
        with pytest.raises(SpecError, match=r"cannot read .*requirements\.txt"):
            cluster.update(spec)

        (private := tmp_path / "private").write_text("only the gateway may read this")
        body = {"spec": {"groups": {"a": {"environment": {"requirements": str(private)}}}}}
        routes = {"/validate": "POST", "/clusters": "POST", f"/clusters/{cluster.id}": "PATCH"}
        for path, method in routes.items():
            status, said = site.request(method, API + path, site.token(), body)
            assert (status, "only the gateway" in said) == (422, False)
            assert "Kluster's own client" in said
        assert "hunter2" not in json.dumps([shown, cluster.get_logs(), cluster.describe()])


def test_a_personal_cluster_is_built_from_a_file_in_this_folder(wheels, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UV_CONFIG_FILE", only_from(wheels))
    (tmp_path / "r.txt").write_text(f"dask=={dask.__version__}\nshared<2")
    builds = {"env": {"KLUSTER_BUILDS": str(tmp_path / "builds")}}
    with Cluster(environment={"requirements": "r.txt"}, **builds) as cluster:
        assert on_both(cluster, versions) == [["1.0"]] * 2
        assert str(tmp_path / "builds") in on_both(cluster, lambda: sys.prefix)[0]


def test_setup_can_load_the_conda_that_has_a_sites_users_environment(site, tmp_path):
    like_conda(prefix := tmp_path / "apps/envs/sci")
    module = {"setup": f"export CONDA_EXE={tmp_path}/apps/bin/conda"}
    (tmp_path / "apps/bin").mkdir()
    with site.cluster(environment={"conda": "sci"}, **module) as cluster:
        assert on_both(cluster, where) == [activated(prefix)] * 2


def test_a_scheduler_in_its_personal_heads_job_is_in_the_conda_environment(user_of, tmp_path):  # noqa: F811
    like_conda(prefix := tmp_path / "my env")
    with stand_in("pbs") as system:
        user_of(system)
        with Cluster(backend="pbs", environment={"conda": prefix}, **SMALL) as cluster:
            assert on_both(cluster, where) == [activated(prefix)] * 2


def test_a_conda_environment_that_will_not_do_is_an_error_for_the_caller(site, tmp_path):
    with pytest.raises(ClusterFailed, match="has no environment named absent"):
        site.cluster(environment={"conda": "absent"})
    like_conda(tmp_path / "empty", has_dask=False)
    groups = {"a": {"environment": {"conda": tmp_path / "empty"}, **SMALL}}
    with (
        site.cluster(groups=groups) as cluster,
        pytest.raises(ClusterFailed, match="empty/bin/python has no dask"),
    ):
        cluster.wait_for_workers(1)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_real_conda_environment_by_its_name_with_no_conda_on_the_path(tmp_path):
    need(shutil.which("micromamba"), "micromamba")
    python = "python={}.{}".format(*sys.version_info)
    wanted = python, f"distributed={dask.__version__}", "libxml2"
    own = {"HOME": str(tmp_path), "MAMBA_ROOT_PREFIX": str(tmp_path / "elsewhere")}
    run("micromamba", "create", "-yqn", "real", "-c", "conda-forge", *wanted, env=os.environ | own)
    prefix = str(tmp_path / "elsewhere/envs/real")

    def seen():
        return *where()[:3], prefix in os.environ["XML_CATALOG_FILES"]  # From libxml2's script.

    with (
        Site(tmp_path, command_env={"PATH": "/usr/bin:/bin"}) as site,
        site.cluster(environment={"conda": "real"}) as cluster,
    ):
        assert on_both(cluster, seen) == [(prefix, prefix, prefix, True)] * 2


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_real_freeze_of_another_dask_and_pip_install_from_the_index(tmp_path):
    python = build({"dask": "2025.5.0", "packages": ["six==1.16.0"]})
    frozen = run(sys.executable, "-m", "pip", "--python", python, "freeze").stdout
    (tmp_path / "r.txt").write_text(frozen)
    (tmp_path / "main.py").write_text("""if True:
        import distributed
        def six():
            import six
            return six.__version__
        client = distributed.Client()
        print(distributed.__version__, six())
        client.register_plugin(distributed.PipInstall(["six==1.17.0"]))
        print(client.submit(lambda: __import__("six").__version__).result())
    """)
    chosen = "environment={requirements: r.txt}"
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    done = kluster("run", "--set", chosen, "--", "python", "main.py", cwd=tmp_path, env=env)
    assert done.stdout.split() == ["2025.5.0", "1.16.0", "1.17.0"]
