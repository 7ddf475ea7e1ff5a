"""Where `python -m pip` installs in a job, with the real pip."""

import os
import sys
import venv
from pathlib import Path

import pytest

from ..harness import ROOT, link_packages, run
from ..packages import only_from, wheel

OVERLAY = """
import subprocess, sys, types
sys.modules["agent"] = agent = types.ModuleType("agent")
agent.__path__ = [{agent!r}]
from agent.startup import overlay
"""


@pytest.fixture
def in_a_job(tmp_path):
    """Runs code in a Python with no pip, as uv makes one."""
    venv.create(tmp_path / "env", symlinks=True)
    start = OVERLAY.format(agent=str(ROOT / "kluster_runtime/agent"))

    def in_a_job(code, **variables):
        env = os.environ | {"PYTHONPATH": ""} | variables
        return run(tmp_path / "env/bin/python", "-c", start + code, env=env).stdout.split()

    return in_a_job


def test_only_a_users_own_python_in_which_pip_can_work_is_left_to_pip(in_a_job, tmp_path):
    def needs(build=None, sites_python=False, before=""):
        settings = {"build": build, "sites_python": sites_python}
        return in_a_job(f"{before}\nprint(overlay.needs_overlay({settings}))") == ["True"]

    assert needs()
    link_packages(next(tmp_path.glob("env/lib/*/site-packages")), "pip")
    assert not needs()
    assert needs(build={"dask": "2026.7.1"}) and needs(sites_python=True)
    assert needs(before="overlay.os.access = lambda *args: False")  # Root may write anywhere.


def test_other_pythons_and_a_users_sitecustomize_are_as_they_were(in_a_job, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = 1")
    scratch = str(tmp_path / "it's a {job}")
    probe = "import sitecustomize, sys; print(sitecustomize.MINE, '{job}' in str(sys.path))"
    code = f"""
overlay.add_overlay({scratch!r}, "")
for python in (sys.executable, {sys.executable!r}):
    subprocess.run([python, "-c", {probe!r}])"""
    assert in_a_job(code, PYTHONPATH=str(tmp_path)) == ["1", "True", "1", "False"]


def test_uv_gets_pip_for_a_python_that_comes_without(in_a_job, tmp_path):
    wheel(tmp_path, "pip", "1.0", {"pip.py": "import sys; print(sys.prefix, *sys.argv[1:])"})
    code = f"""
overlay._bundled_pip = str
overlay.add_overlay({str(tmp_path / "job")!r}, {str(Path(sys.executable).parent)!r})
subprocess.run([sys.executable, "-m", "pip", "list"])"""
    own = {"UV_CONFIG_FILE": only_from(tmp_path), "UV_CACHE_DIR": str(tmp_path / "cache")}
    assert in_a_job(code, PATH="/usr/bin:/bin", **own)[-2:] == [f"{tmp_path}/job/packages", "list"]


def test_another_python_with_the_same_prefix_is_left_alone(in_a_job, tmp_path):
    code = f"""
sys.version = "3.6.8, which is in /usr too"
overlay.add_overlay({str(tmp_path / "job")!r}, "")
subprocess.run([sys.executable, "-c", "import sys; print('job/packages' in str(sys.path))"])"""
    assert in_a_job(code) == ["False"]
