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
# The tests start a thousand Pythons, and each would compile every module that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

import cloudpickle  # noqa: E402
import dask.config  # noqa: E402
from hypothesis import settings  # noqa: E402

from .harness import Site  # noqa: E402

dask.config.config.pop("kluster", None)
os.environ["DASK_KLUSTER__GATEWAY"] = "personal"
settings.register_profile("kluster", derandomize=True, deadline=None, database=None)
settings.load_profile("kluster")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Two for each core, since a test waits for about half of its time."""
    return min(2 * len(os.sched_getaffinity(0)), 8)


def _group(item):
    """Tests of one group run in one process, in order, and so share their module's fixtures."""
    folder = item.path.parent.name
    bed = getattr(item, "callspec", None) and item.callspec.params.get("_bed")
    # There is one Slurm, whose queue tests expect to be empty, and one Kubernetes node.
    if {folder, bed} & {"slurm", "kubernetes"} or {"_has_slurm", "space"} & {*item.fixturenames}:
        return "testbed"
    if folder == "site_rules":  # These share a Slurm of their own.
        return folder
    return bed or f"{folder}.{item.path.stem}"


# Before xdist reads the marks.
@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    side_by_side = hasattr(config, "workerinput")
    for item in items:
        # Workers cannot import the tests, so their functions travel whole.
        cloudpickle.register_pickle_by_value(sys.modules[item.module.__name__])
        if side_by_side and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(_group(item)))
    yield
    if side_by_side:  # Long groups start first, so that short ones fill the gaps at the end.
        first = {"site_rules": 0, "ssh": 1, "live": 1, "unit": 3}
        items.sort(key=lambda it: _group(it) != "testbed" and first.get(it.path.parent.name, 2))


def need(present, what):
    """Skip for want of a real part. CI installs every part, so there it is a failure."""
    if not present:
        (pytest.fail if os.environ.get("KLUSTER_TEST_REQUIRE_ALL") else pytest.skip)(
            f"needs {what}"
        )


@pytest.fixture
def caplog(caplog, monkeypatch):
    """Without the farewell of an earlier test's cluster, whose object may be freed at any time."""
    monkeypatch.setattr(
        caplog.handler, "filters", [lambda it: "left to end with" not in str(it.msg)]
    )
    return caplog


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
