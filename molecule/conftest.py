import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def scratch():
    return Path(os.environ["MOLECULE_EPHEMERAL_DIRECTORY"])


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
