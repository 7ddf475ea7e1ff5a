import os
import subprocess
import sys
from pathlib import Path

import pytest

from ..harness import ROOT, run
from .conftest import node_folder

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


def test_the_scenario_passes():
    """This Molecule scenario runs here, since it needs the machine's one Kubernetes node."""
    env = {name: it for name, it in os.environ.items() if not name.startswith(("DASK_", "PYTEST_"))}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    env |= {"KLUSTER_TEST_KUBERNETES": str(node_folder()), "NO_COLOR": "1", "LC_ALL": "C.UTF-8"}
    command = [sys.executable, "-m", "molecule", "test", "--scenario-name", "kubernetes"]
    done = run(*command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL)
    assert " passed" in done.stdout + done.stderr
