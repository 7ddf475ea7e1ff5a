import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

# Before Dask is imported: the tests neither read nor write the developer's own settings.
_config = tempfile.TemporaryDirectory(prefix="kluster-tests-")
for _name in [name for name in os.environ if name.startswith(("DASK_", "KLUSTER_TOKEN"))]:
    del os.environ[_name]
for _name in ("DASK_CONFIG", "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
    os.environ[_name] = _config.name
os.environ["KLUSTER_BUILDS"] = f"{_config.name}/builds"
os.environ.setdefault("UV_CACHE_DIR", f"{Path.home()}/.cache/uv")

import cloudpickle  # noqa: E402
import dask.config  # noqa: E402
from hypothesis import settings  # noqa: E402

from .harness import Site  # noqa: E402

dask.config.config.pop("kluster", None)
os.environ["DASK_KLUSTER__GATEWAY"] = "personal"
settings.register_profile("kluster", derandomize=True, deadline=None, database=None)
settings.load_profile("kluster")


def pytest_collection_modifyitems(items):
    # Workers cannot import the tests, so their functions travel whole.
    for item in items:
        cloudpickle.register_pickle_by_value(sys.modules[item.module.__name__])


def need(present, what):
    """Skip for want of a real part. CI installs every part, so there it is a failure."""
    if not present:
        (pytest.fail if os.environ.get("KLUSTER_TEST_REQUIRE_ALL") else pytest.skip)(
            f"needs {what}"
        )


@pytest.fixture(scope="session")
def _has_slurm():
    if not (shutil.which("scontrol") and os.environ.get("SLURM_CONF")):
        return False
    shown = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True)
    return "= kluster-test\n" in shown.stdout


@pytest.fixture
def slurm(_has_slurm):
    """Only the test bed's own Slurm is used, never a site's."""
    need(_has_slurm, "the test Slurm (tests/testbed/slurm.sh)")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as running:
        yield running
