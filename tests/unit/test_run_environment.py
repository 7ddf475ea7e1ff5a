"""Which environment `kluster run` gives its jobs and its command."""

import os

import dask
import pytest

from kluster_runtime.extras.workflow.command import Launch
from kluster_runtime.extras.workflow.run import without_needless_image
from kluster_runtime.spec.cluster import load_spec

from ..index import index_with_dask
from ..packages import only_from, wheel


@pytest.mark.parametrize(
    ("asked", "backend", "has_apptainer", "kept"),
    [
        ({"image": "a/b", "version": "2023.1.0"}, "slurm", False, False),
        ({"image": "a/b", "version": "2023.1.0"}, "slurm", True, True),
        ({"image": "a/b", "version": "2023.1.0"}, "kubernetes", False, True),
        ({"image": "a/b"}, "slurm", False, True),
    ],
)
def test_an_image_gives_way_only_to_a_version_and_only_where_it_cannot_run(
    asked, backend, has_apptainer, kept, tmp_path, monkeypatch
):
    (tmp_path / "apptainer").touch(0o755 if has_apptainer else 0o644)
    monkeypatch.setenv("PATH", str(tmp_path))
    said = []
    keys = without_needless_image(load_spec({"dask": asked}).given(), {backend}, said.append)
    environment = load_spec(keys).environment
    assert (environment.image, environment.dask) == ("a/b" if kept else None, asked.get("version"))
    assert ["a/b" in it for it in said] == ([] if kept else [True])


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ({}, "top"),
        ({"cpu": {"environment": {"image": "own"}}}, "own"),
        ({"gpu": {"gpus": 1, "environment": {"image": "cuda"}}, "cpu": {}}, "top"),
    ],
)
def test_the_command_has_the_environment_of_the_workers_that_run_plain_tasks(
    groups, expected, tmp_path, monkeypatch
):
    (tmp_path / "apptainer").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    spec = load_spec(environment={"image": "top"}, groups=groups)
    started = Launch.prepare(spec, ["true"], tmp_path)
    assert started.command[-2:] == [f"docker://{expected}", "true"]


@pytest.mark.parametrize("is_here", [True, False])
def test_the_commands_build_follows_the_specs_env(is_here, tmp_path, monkeypatch):
    wheel(index := index_with_dask(tmp_path / "index"), "private", "1.0")
    monkeypatch.setenv("KLUSTER_BUILDS", str(tmp_path / "usual"))
    builds = tmp_path / ("chosen" if is_here else "only-on-nodes/builds")
    env = {"UV_CONFIG_FILE": only_from(index), "KLUSTER_BUILDS": str(builds)}
    spec = load_spec(environment={"dask": dask.__version__, "packages": ["private"]}, env=env)
    before = dict(os.environ)
    started = Launch.prepare(spec, ["true"], tmp_path)
    (found,) = (builds if is_here else tmp_path / "usual").glob("*/lib/*/site-packages/private.py")
    assert started.environ["VIRTUAL_ENV"] == str(found.parents[3])
    assert os.environ == before
