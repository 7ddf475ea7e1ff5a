import os
import subprocess
import sys
from pathlib import Path

import pytest

from ..harness import ROOT, run
from .conftest import node_folder

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


@pytest.mark.parametrize(
    ("scenario", "proof"),
    [("kubernetes", " passed"), ("kubernetes_role", "idempotence: Executed: Successful")],
)
def test_the_scenario_passes(scenario, proof):
    """These Molecule scenarios run here, since they need the machine's one Kubernetes node."""
    env = {name: it for name, it in os.environ.items() if not name.startswith(("DASK_", "PYTEST_"))}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    env |= {"KLUSTER_TEST_KUBERNETES": str(node_folder()), "NO_COLOR": "1", "LC_ALL": "C.UTF-8"}
    command = [sys.executable, "-m", "molecule", "test", "--scenario-name", scenario]
    done = run(*command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL)
    assert proof in done.stdout + done.stderr
