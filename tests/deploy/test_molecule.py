import os
import shutil
import tempfile

import pytest

from ..conftest import need
from ..scenarios import assert_scenario_passes

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

HOST_TOOLS = ("ip", "mmdebstrap", "podman", "runc", "ssh")
MORE_TOOLS = {
    "images": ("apptainer", "docker-registry"),
    "image_role": ("apptainer",),
    "upgrade": ("git", "prometheus"),
    "role": ("prometheus",),
}
SITES = [
    "default", "slurm", "debian13", "nginx", "batch", "pools", "images", "image_role", "upgrade",
]  # fmt: skip
BACKENDS = ["slurm", "pbs", "flux", "htcondor", "gridengine", "lsf"]
ROLES = ["runtime", "environment", "client", "gateway", "monitoring", *BACKENDS]


@pytest.mark.parametrize(
    ("scenario", "role"), [*((it, "") for it in SITES), *(("role", it) for it in ROLES)]
)
def test_the_scenario_passes(scenario, role, env):
    if scenario != "default":
        tools = HOST_TOOLS + MORE_TOOLS.get(scenario, ())
        need(os.geteuid() == 0 and all(map(shutil.which, tools)), f"root, and {', '.join(tools)}")
    # A socket's path holds 107 bytes, which is too few for one in a test's home.
    with tempfile.TemporaryDirectory() as sockets:
        env = env | {"ROLE": f"kluster_{role}", "ANSIBLE_SSH_CONTROL_PATH_DIR": sockets}
        assert_scenario_passes(scenario, env)
