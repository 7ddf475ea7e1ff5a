"""Gives a job a place of its own for what `python -m pip` installs, as `PipInstall` has it do.

A built environment has no pip and a site's is read-only, and other clusters use both. So pip runs
in a virtual environment in the job's scratch folder, which sees the job's packages and can remove
none. What it installs comes before them on the path. Little is done until pip is first called.
"""

import os
import shlex
import site
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from .node import Settings

# Every Python that a task starts runs this, whatever its version. It then runs the one it hides.
_SITECUSTOMIZE = """\
import os, site, sys

sys.path[:] = [it for it in sys.path if it != {hook!a}]
if (sys.prefix, sys.version) == {python!a}:
    if sys.orig_argv[1:3] == ["-m", "pip"]:
        os.execv("/bin/sh", ["sh", {pip!a}] + sys.orig_argv[3:])
    sys.path.insert(min(sys.path.index(it) for it in {sites!a} if it in sys.path), {packages!a})
    site.addsitedir({packages!a})
ours = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = ours
"""
# Unpacking Python's own pip is much quicker than ensurepip. Debian's may have none.
_PIP = """\
own={folder} PATH=$PATH:{tools}
[ -e "$own/bin/python" ] || {python} -m venv --without-pip "$own" || exit
"$own/bin/python" -c 'import pip' 2>/dev/null ||
  {python} -m zipfile -e {wheel} {packages} 2>/dev/null ||
  UV_SYSTEM_CERTS=${{UV_SYSTEM_CERTS-1}} uv pip install --quiet --python "$own/bin/python" pip || {{
  echo "kluster: this Python has no pip, and uv could not get one; add pip to the environment" >&2
  exit 1
}}
exec "$own/bin/python" -m pip "$@"
"""


def needs_overlay(settings: Settings) -> bool:
    """In a Python that is the user's own, pip installs as it does under a `LocalCluster`."""
    if settings["build"] or settings["sites_python"]:
        return True
    return not (os.access(sysconfig.get_path("purelib"), os.W_OK) and find_spec("pip"))


def add_overlay(scratch: str, tools: str) -> None:
    """`tools` is a folder that may have uv."""
    folder, hook = Path(scratch, "packages"), Path(scratch, "packages", "hook")
    bases = {"base": folder, "platbase": folder}
    packages = Path(sysconfig.get_path("purelib", "posix_prefix", bases))
    known = [*site.getsitepackages(), site.getusersitepackages()]
    sites = [it for it in sys.path if it in known]
    if not sites or os.pathsep in scratch:
        return
    packages.mkdir(parents=True)
    hook.mkdir()
    (packages / "kluster.pth").write_bytes(os.fsencode("\n".join(sites)))
    words = {"folder": folder, "packages": packages, "tools": tools, "wheel": _bundled_pip()}
    quoted = {key: shlex.quote(str(it)) for key, it in words.items()}
    script = _PIP.format(**quoted, python=shlex.quote(sys.executable))
    (hook / "pip.sh").write_bytes(os.fsencode(script))
    paths = {"hook": str(hook), "pip": str(hook / "pip.sh"), "packages": str(packages)}
    # The prefix is not enough: all of a system's Pythons have /usr.
    text = _SITECUSTOMIZE.format(**paths, python=(sys.prefix, sys.version), sites=sites)
    (hook / "sitecustomize.py").write_text(text)

    sys.path.insert(sys.path.index(sites[0]), str(packages))
    theirs = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = f"{hook}{os.pathsep}{theirs}" if theirs else str(hook)
    os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}{os.pathsep}{folder / 'bin'}"


def _bundled_pip() -> str:
    usual = Path(os.__file__).parent / "ensurepip" / "_bundled"
    folders = filter(None, (sysconfig.get_config_var("WHEEL_PKG_DIR"), usual))
    return next((str(it) for folder in folders for it in Path(folder).glob("pip-*.whl")), "")
