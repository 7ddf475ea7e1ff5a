"""A folder of wheels that stands in for an index."""

import dask

from .harness import link_packages
from .packages import wheel


def index_with_dask(folder):
    """Its Dask leads to the one that runs the tests."""
    folder.mkdir(exist_ok=True)
    linked = link_packages(folder / "linked", "distributed")
    for name in ("dask", "distributed"):
        wheel(folder, name, dask.__version__, {f"{name}.pth": str(linked)})
    return folder
