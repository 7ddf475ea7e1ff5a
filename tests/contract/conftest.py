import os
import pkgutil
from importlib import import_module

import pytest

from . import beds, own_site

if os.environ.get("KLUSTER_CONTRACT"):
    BEDS = {os.environ["KLUSTER_CONTRACT"]: own_site}
else:
    BEDS = {
        it.name: import_module(f"{beds.__name__}.{it.name}")
        for it in pkgutil.iter_modules(beds.__path__)
    }


def pytest_collection_modifyitems(items):
    # `make test` runs many clusters on these two elsewhere.
    for item in items:
        if item.path.name == "test_clusters.py" and item.name.endswith(("[local]", "[slurm]")):
            item.add_marker("slow")


@pytest.fixture(
    scope="session",
    params=[
        pytest.param(name, marks=getattr(it, "MARKS", ()), id=getattr(it, "SHOWN", name))
        for name, it in BEDS.items()
    ],
)
def _bed(request, tmp_path_factory):
    with BEDS[request.param].opened(tmp_path_factory.mktemp(request.param)) as bed:
        yield bed


@pytest.fixture
def tmp_path(tmp_path, _bed):
    return _bed.scratch / tmp_path.name if _bed.scratch else tmp_path


@pytest.fixture
def bed(_bed, tmp_path):
    with _bed.acting():
        tmp_path.mkdir(exist_ok=True)
        yield _bed
        _bed.clear()


def offered(feature, what):
    if not feature:
        pytest.skip(f"this bed has no {what}")
    return feature
