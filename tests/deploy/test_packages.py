"""Kluster installs without Ansible, and works away from its checkout."""

import shutil
import sys

import pytest

from ..harness import ROOT, free_port, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def wheel(clone):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", clone / "dist", clone)
    return next((clone / "dist").glob("*.whl"))


def git_url(clone):
    return f"git+{clone.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_computes(source, clone, tmp_path, env):
    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "install", source(clone))
    shutil.rmtree(clone)
    assert not (programs / "ansible").exists()

    address, config = f"127.0.0.1:{free_port()}", tmp_path / "site.yml"
    config.write_text(f"listen: {address}\nstate_dir: state\nbackend: local\nrun_as: self\n")

    def gateway(*args):
        return run(programs / "kluster", "gateway", *args, "--config", config, cwd="/", env=env)

    gateway("serve", "--detach")
    try:
        token = gateway("token", "--user", "alice").stdout.strip()
        user = env | {"DASK_KLUSTER__GATEWAY": f"http://{address}", "KLUSTER_TOKEN": token}
        example = shutil.copy(ROOT / "examples/first_cluster.py", tmp_path)
        assert "got 5050" in run(programs / "python", example, cwd=tmp_path, env=user).stdout
    finally:
        gateway("stop", "--clusters")
