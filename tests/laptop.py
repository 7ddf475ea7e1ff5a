"""A client's installed packages, as their metadata alone."""

import json
import sys
from types import SimpleNamespace

import dask

from kluster_runtime.spec import installed


class Laptop:
    """`sync` reads this folder, which has Dask, in place of the tests' own packages."""

    def __init__(self, folder, monkeypatch):
        self.site = folder / "laptop" / "site-packages"
        self.path = [str(self.site)]
        seen = SimpleNamespace(path=self.path, version_info=sys.version_info)
        monkeypatch.setattr(installed, "sys", seen)
        for name in ("dask", "distributed"):
            self.has(name, dask.__version__)

    def has(self, name, version, *, site=None, requires=(), files=(), by="pip", **origin):
        (info := (site or self.site) / f"{name}-{version}.dist-info").mkdir(parents=True)
        about = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}", *requires]
        (info / "METADATA").write_text("\nRequires-Dist: ".join(about) + "\n")
        (info / "INSTALLER").write_text(f"{by}\n")
        (info / "RECORD").write_text("".join(f"{it},,\n" for it in files))
        for file in files:
            (info.parent / file).touch()
        if origin:
            (info / "direct_url.json").write_text(json.dumps(origin))
        return info
