"""Prints, as JSON, what the Python that runs it is, and what it has."""

import json
import sys
from importlib.metadata import distributions
from pathlib import Path

installed = {it.name.lower().replace("_", "-"): it.version for it in distributions() if it.name}
python = "{}.{}".format(*sys.version_info)
versions = {"python_version": python}
if "distributed" in installed:
    versions["dask"] = installed["distributed"]
described = {
    "versions": versions,
    "origin": f"Python {python} in {Path(sys.base_prefix).resolve()}",
    "cupy": [name for name in installed if name.startswith(("cupy-cuda", "cupy-rocm"))],
}
print(json.dumps(described))
