import os
import shutil
import subprocess
import sys

import pytest

from ..conftest import need
from ..harness import ROOT, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]

HOST_TOOLS = ("ip", "mmdebstrap", "podman", "runc", "ssh")


@pytest.mark.parametrize("scenario", ["default", "slurm", "batch"])
def test_the_scenario_passes(scenario, env):
    if scenario != "default":
        ready = os.geteuid() == 0 and all(map(shutil.which, HOST_TOOLS))
        need(ready, f"root, and {', '.join(HOST_TOOLS)}")
    command = [sys.executable, "-m", "molecule", "test", "--scenario-name", scenario]
    done = run(*command, cwd=ROOT, env=env | {"NO_COLOR": "1"}, stdin=subprocess.DEVNULL)
    assert " passed" in done.stdout + done.stderr
