import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import testinfra

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def scratch():
    return Path(os.environ["MOLECULE_EPHEMERAL_DIRECTORY"])


@pytest.fixture(scope="session")
def host_named(scratch):
    config = str(scratch / "hosts/ssh_config")
    return lambda name: testinfra.get_host(f"ssh://{name}", ssh_config=config)


@pytest.fixture(scope="session")
def gateway(host_named):
    return host_named("gateway")


@pytest.fixture(scope="session")
def playbook():
    """Runs a playbook on the scenario's hosts, and returns its output as one line."""

    def run(path, *options, fails=False, **variables):
        inventory = Path(os.environ["MOLECULE_SCENARIO_DIRECTORY"], "inventory.yml")
        extra = ["--extra-vars", json.dumps(variables)]
        done = subprocess.run(
            ["ansible-playbook", "--inventory", inventory, ROOT / path, *extra, *options],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"ANSIBLE_FORCE_COLOR": "0", "NO_COLOR": "1"},
        )
        assert bool(done.returncode) == fails, done.stdout[-5000:]
        return " ".join(done.stdout.split())

    return run


@pytest.fixture
def release_with(tmp_path, monkeypatch):
    """From here on, the roles install this tree with more code at the end of one module."""

    def make(module, code):
        for folder in ("kluster_runtime", "plugins", "roles"):
            shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True)
        for file in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / file, tmp_path)
        source = tmp_path / "kluster_runtime" / module
        source.write_text(f"{source.read_text()}{code}\n")
        monkeypatch.setenv("ANSIBLE_ROLES_PATH", str(tmp_path / "roles"))

    return make
