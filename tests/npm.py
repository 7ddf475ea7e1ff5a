"""Real parts that are Node programs."""

import shutil

from .conftest import need
from .harness import ROOT, run


def from_npm(name, package):
    """The folder that has `package` in its node_modules. It is kept between runs."""
    node = shutil.which("npm") and run("node", "--version").stdout
    need(node and int(node[1:].split(".")[0]) >= 20, f"Node 20 and npm, for {package}")
    home = ROOT / ".cache" / name
    if not (home / "node_modules" / package.partition("@")[0]).exists():
        home.mkdir(parents=True, exist_ok=True)
        run("npm", "install", "--no-package-lock", "--prefix", home, package)
    return home
