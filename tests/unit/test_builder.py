"""Building an environment, with the real uv on a folder of empty wheels."""

import subprocess
import sys

import pytest

from kluster_runtime.agent.startup import builder
from kluster_runtime.agent.startup.node import Fatal

from ..harness import run
from ..packages import only_from, wheel

REQUEST = {"dask": "2026.1.0", "packages": ["extra"]}
BUILD = f"from kluster_runtime.agent.startup.builder import build; print(build({REQUEST}))"


@pytest.fixture
def builds(tmp_path, monkeypatch):
    for name in ("dask", "distributed", "extra"):
        wheel(tmp_path, name, "2026.1.0")
    monkeypatch.setenv("UV_CONFIG_FILE", only_from(tmp_path))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("KLUSTER_BUILDS", str(tmp_path / "my builds"))
    return tmp_path / "my builds"


def test_simultaneous_requests_share_one_build_and_later_ones_reuse_it(builds, capfd):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    started = [subprocess.Popen([sys.executable, "-c", BUILD], **options) for _ in range(4)]
    answers = [process.communicate() for process in started]
    python = builder.build({"dask": "2026.01", "packages": ["extra", "extra"]})
    assert [out for out, _ in answers] == [f"{python}\n"] * 4
    assert sum("building" in said for _, said in answers) == 1
    assert "building" not in capfd.readouterr().err
    assert list(builds.iterdir()) == [python.parents[1]]
    run(python, "-c", "import extra, distributed")
    assert builder.build({"dask": "2026.1.0"}) != python


def test_a_build_keeps_the_name_that_the_first_release_gave_it(builds, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.36"))
    (python := builds / "dask-2026.1.0-c1b86efae25301f8/bin/python").parent.mkdir(parents=True)
    python.touch()
    assert builder.build(REQUEST | {"python": "3.11", "requirements": None}) == python


def test_a_failed_build_says_why_and_leaves_nothing(builds):
    with pytest.raises(Fatal, match=r"the build failed: .*no-such-thing"):
        builder.build(REQUEST | {"packages": ["no-such-thing"]})
    assert list(builds.iterdir()) == []


def test_the_build_of_a_killed_job_is_taken_over(builds, tmp_path, monkeypatch):
    stuck = tmp_path / "stuck" / "uv"
    stuck.parent.mkdir()
    stuck.write_text("#!/bin/sh\nkill -9 $PPID\n")
    stuck.chmod(0o755)
    killed = f"import sys; sys.executable = {str(stuck)!r}; {BUILD}"
    assert run(sys.executable, "-c", killed, check=False).returncode == -9
    assert [it.suffix for it in builds.iterdir()] == [".building"]

    monkeypatch.setattr(builder, "_SILENT_FOR", 0.3)
    python = builder.build(REQUEST)
    assert list(builds.iterdir()) == [python.parents[1]]
