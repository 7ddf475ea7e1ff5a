"""The packages that this process can import, which `environment: {sync: true}` gives to jobs."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

# Jobs bring what they need of Kluster, and have a pip of their own.
_NOT_FOR_JOBS = ("kluster-runtime", "pip")
_DASK = ("dask", "distributed")
_SITES = {"site-packages", "dist-packages"}
COMPILED = (".so", ".pyd", ".dylib", ".dll")


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    distribution: Distribution
    url: str = ""
    """Where it came from, if not from an index, conda or the system."""
    editable: bool = False

    @property
    def sent_as_code(self) -> bool:
        """Whether jobs get its files from the client. No index has them."""
        if self.name in _DASK:  # The code comes through Dask.
            return False
        if self.editable or not self.url.startswith(("file:", "git+file:")):
            return self.editable
        return not any(it.suffix in COMPILED for it in self.distribution.files or ())


def packages() -> list[Package]:
    """Today's packages, for jobs to have. Of several copies, the one that an import finds."""
    found: dict[str, Package] = {}
    for entry in sys.path:
        folder = Path(entry).absolute()
        # Once imported, setuptools and others put their private copies on the path.
        if folder.suffix != ".egg" and _SITES.intersection(folder.parent.parts):
            continue
        for distribution in distributions(path=[entry]):
            with suppress(OSError, ValueError, LookupError, TypeError):  # Half removed, or damaged.
                package = _package(distribution, folder)
                found.setdefault(package.name, package)
    # A folder of wheels that has Dask's is a copy of an index.
    shelves = {_shelf(it) for name, it in found.items() if name in _DASK} - {""}
    return [
        replace(it, url="") if _shelf(it) in shelves else it
        for name, it in sorted(found.items())
        if name not in _NOT_FOR_JOBS
    ]


def read_installed() -> dict[str, Any]:
    """The keys of `Installed`."""
    everything = packages()
    as_code = [it for it in everything if it.sent_as_code]
    pinned = [it for it in everything if it not in as_code]
    return {
        "python": "{}.{}".format(*sys.version_info),
        "versions": {it.name: it.version for it in pinned},
        "urls": {it.name: it.url for it in pinned if it.url},
        "as_code": [it.name for it in as_code],
        "needs": sorted({line for it in as_code for line in _needs_elsewhere(it)}),
    }


def _package(distribution: Distribution, folder: Path) -> Package:
    wheels = distribution.read_text("METADATA")
    # Parsing all of it, with each README, takes most of a second.
    head = (wheels or distribution.read_text("PKG-INFO") or distribution.read_text("")) or ""
    name, version = (
        re.findall(rf"(?m)^{it}: *(\S+)", head[:20_000])[0] for it in ("Name", "Version")
    )
    name = canonicalize_name(name, validate=True)
    try:
        version = str(Version(version))
    except InvalidVersion:  # Such as Debian's 1.0ubuntu2.
        version = re.findall(r"\d+(?:\.\d+)*", version)[0] + "+system"
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    # conda's packages name the folder that they were built in.
    by_conda = (distribution.read_text("INSTALLER") or "").strip() == "conda"
    if by_conda or re.search("feedstock_root|conda-bld|/croot/", origin.get("url", "")):
        origin = {}
    # `setup.py develop` leaves only an .egg-info, in the project.
    in_a_project = not (wheels or folder.name in _SITES or folder.suffix == ".egg")
    editable = in_a_project or origin.get("dir_info", {}).get("editable", False)
    return Package(name, version, distribution, _url(origin), editable)


def _shelf(package: Package) -> str:
    return package.url.rpartition("/")[0] if re.fullmatch(r"file:.*\.whl", package.url) else ""


def _url(origin: dict[str, Any]) -> str:
    """A `direct_url.json` as pip would be given it."""
    url = origin.get("url", "")
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if folder := origin.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return re.sub(r"\s", "%20", url)


def _needs_elsewhere(package: Package) -> Iterator[str]:
    """Its requirements that depend on the platform. The others are installed here."""
    for line in package.distribution.requires or ():
        with suppress(InvalidRequirement):
            if (marker := Requirement(line).marker) and not re.search(r"\bextra\b", str(marker)):
                yield line
