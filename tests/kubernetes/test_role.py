import os
import sys
from pathlib import Path

import pytest

from ..scenarios import assert_scenario_passes
from .conftest import node_folder

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


@pytest.mark.parametrize("scenario", ["kubernetes", "kubernetes_role"])
def test_the_scenario_passes(scenario):
    """These Molecule scenarios run here, since they need the machine's one Kubernetes node."""
    env = {name: it for name, it in os.environ.items() if not name.startswith(("DASK_", "PYTEST_"))}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    env |= {"KLUSTER_TEST_KUBERNETES": str(node_folder()), "LC_ALL": "C.UTF-8"}
    assert_scenario_passes(scenario, env)
