import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from ..conftest import need
from ..harness import ROOT, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]

HOST_TOOLS = ("ip", "mmdebstrap", "podman", "runc", "ssh")
MORE_TOOLS = {"images": ("apptainer", "docker-registry"), "upgrade": ("git", "prometheus")}


@pytest.mark.parametrize("scenario", ["default", "slurm", "batch", "images", "upgrade"])
def test_the_scenario_passes(scenario, env):
    if scenario != "default":
        tools = HOST_TOOLS + MORE_TOOLS.get(scenario, ())
        need(os.geteuid() == 0 and all(map(shutil.which, tools)), f"root, and {', '.join(tools)}")
    command = [sys.executable, "-m", "molecule", "test", "--scenario-name", scenario]
    # A socket's path holds 107 bytes, which is too few for one in a test's home.
    with tempfile.TemporaryDirectory() as sockets:
        env = env | {"NO_COLOR": "1", "ANSIBLE_SSH_CONTROL_PATH_DIR": sockets}
        done = run(*command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL)
    assert " passed" in done.stdout + done.stderr
