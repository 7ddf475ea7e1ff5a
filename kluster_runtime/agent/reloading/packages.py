"""Which installed packages differ from those that this process has had."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.metadata import Distribution
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from ..startup.versions import project_name
from .modules import is_installed


class Package(NamedTuple):
    metadata: Path
    installed_at: int

    def code(self) -> set[str]:
        """The lines of its record that are for modules. Each has the file's hash."""
        record = Distribution.at(self.metadata).read_text("RECORD") or ""
        return set(re.findall(r"(?m)^\w[^,]*\.(?:py|so),.*", record))

    def top_names(self) -> set[str]:
        return {_top(line) for line in self.code()}

    def requires(self) -> set[str]:
        return {project_name(line) for line in Distribution.at(self.metadata).requires or ()}


Packages = dict[str, Package]


def packages_in(path: Iterable[str]) -> Packages:
    found: Packages = {}
    for folder in filter(is_installed, path):
        with suppress(OSError), os.scandir(folder) as entries:
            for it in entries:
                if it.name.endswith((".dist-info", ".egg-info")):
                    name = project_name(it.name.rpartition(".")[0].partition("-")[0])
                    found.setdefault(name, Package(Path(it), it.stat().st_mtime_ns))
    return found


def changed(old: Packages, new: Packages) -> set[str]:
    """The projects that are gone or have other code. One that is only added harms nothing."""

    def is_same(one: Package, other: Package | None) -> bool:
        if not other or one.metadata == other.metadata:
            return one == other
        return one.metadata.name == other.metadata.name and one.code() == other.code()

    return {name for name, it in old.items() if not is_same(it, new.get(name))}


def to_unload(old: Packages, new: Packages, imported: set[str]) -> set[str]:
    """The imported top-level names of the changed projects, and of those that build on them."""

    def in_use(name: str) -> set[str]:
        tops = (it[name].top_names() for it in (old, new) if name in it)
        return imported & {name.replace("-", "_")}.union(*tops)

    stale = latest = set(filter(in_use, changed(old, new)))
    users = {name: it.requires() for name, it in new.items() if stale and in_use(name)}
    while latest := {name for name, needs in users.items() if needs & latest} - stale:
        stale = stale | latest
    return set().union(*map(in_use, stale))


def without_compiled(files: Mapping[str, str], packages: Packages) -> dict[str, str]:
    """The files that were sent, but for those that would hide a build of their own project.

    The spec has asked for that build, since it has the extension modules that cannot be sent.
    """
    sent = {
        project_name(it.partition("-")[0]) for it in files if it.endswith(".dist-info/METADATA")
    }
    lines = (line for name in sent & packages.keys() for line in packages[name].code())
    built = {_top(line) for line in lines if ".so," in line}
    return {name: it for name, it in files.items() if _top(name) not in built}


def local_projects(packages: Packages) -> dict[str, Path]:
    """The folder that each top-level name was installed from, if from one."""
    found: dict[str, Path] = {}
    for package in packages.values():
        with suppress(OSError, ValueError, KeyError):
            origin = json.loads((package.metadata / "direct_url.json").read_text())
            if "dir_info" in origin:
                folder = Path(unquote(urlsplit(origin["url"]).path))
                found |= dict.fromkeys(package.top_names(), folder)
    return found


def _top(path: str) -> str:
    return re.split(r"[/.]", path)[0]
