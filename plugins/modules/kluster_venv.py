"""The module kluster_venv."""

from __future__ import annotations

DOCUMENTATION = """
module: kluster_venv
short_description: Build a virtual environment with Kluster, beside the earlier ones
description:
  - The build's folder is named for all that goes into it, so a build is made once and never
    changed. Only packages that have gone missing from it are installed again.
  - Packages get the versions of Kluster's lock wherever the requirements allow, and are then
    checked against its hashes.
  - The link C(newest) among the builds leads to it.
author: The Kluster developers
options:
  builds: {description: The folder of the builds., type: path, required: true}
  link: {description: The link to the build in use. It is only read., type: path}
  python: {description: The Python to build with., type: str, required: true}
  source: {description: What M(kluster.dask.kluster_source) has sent., type: path, required: true}
  release: {description: A name that changes whenever the source does., type: str, required: true}
  requirements: {description: More to install., type: list, elements: str, default: []}
  optional:
    description: >-
      Requirements that are left out, the last first, with a warning if they do not fit.
      C(kluster-runtime) may be one.
    type: list
    elements: str
    default: []
  without: {description: Packages to leave out., type: list, elements: str, default: []}
  wheelhouse: {description: Wheels to use in place of any index., type: str, default: ""}
  compile: {description: Whether to copy and compile every module., type: bool, default: true}
  uv: {description: A uv to use if it exists. Otherwise one is fetched., type: str, default: ""}
"""

RETURN = """
path: {description: The build's folder., type: str, returned: success}
no_python: {description: True if I(python) does not do., type: bool, returned: in that case}
in_use: {description: Whether I(link) leads to it., type: bool, returned: success}
ready: {description: False if check mode has left it unmade., type: bool, returned: success}
"""

import csv
import fcntl
import hashlib
import json
import os
import shutil
import stat
import tarfile
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.kluster_builds import NEWEST, RELEASE, installed, point, release_of
from ..module_utils.kluster_installer import (
    Installer,
    InstallError,
    NoSolution,
    about_python,
    name_of,
    run,
)

KLUSTER = "kluster-runtime"


class Build:
    def __init__(self, module: AnsibleModule, python: dict[str, Any]) -> None:
        self.module, self.asked = module, module.params
        self.scratch, self.builds = Path(module.tmpdir), Path(self.asked["builds"])
        inputs = [self.asked[it] for it in ("release", "requirements", "optional", "without")]
        digest = hashlib.sha256(json.dumps([python["version"], python["home"], *inputs]).encode())
        self.folder = self.builds / digest.hexdigest()[:12]
        self.python = self.folder / "bin/python"
        # Private, since a requirement's URL may hold a password.
        self.record = self.folder / "installed.json"

    def is_made(self) -> bool:
        return release_of(self.folder) == self.asked["release"] and self.record.exists()

    def damaged(self) -> list[str]:
        """The packages of which a file is missing."""
        found, wanted = installed(self.folder), json.loads(self.record.read_text())["packages"]
        broken = [it for it in wanted if it not in found or not has_its_files(found[it])]
        return broken if self.python.exists() else wanted

    def make(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        try:
            installer, project = self._installer()
            wheel = self._wheel(installer, project)
            chosen = self._install(installer, wheel)
            self._finish(wheel)
        except InstallError:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise
        self.record.touch(mode=0o600)
        self.record.write_text(
            json.dumps({"packages": [*installed(self.folder)], "chosen": chosen})
        )
        (self.folder / RELEASE).write_text(self.asked["release"])

    def repair(self, damaged: list[str]) -> None:
        installer, project = self._installer()
        chosen = json.loads(self.record.read_text())["chosen"]
        wheel = self._wheel(installer, project)
        found = installed(self.folder)
        for info in (found[it] for it in damaged if it in found):
            shutil.rmtree(info)  # Installers then take the package for missing.
        if installer.uv and chosen:
            installer.install_exactly(chosen, self._link_mode())
        elif wanted := [it for it in damaged if name_of(it) != "pip"]:
            installer.install([str(wheel) if name_of(it) == KLUSTER else it for it in wanted])
        if not any(name_of(it) == "pip" for it in installed(self.folder)):
            run(self.python, "-Im", "ensurepip", "--default-pip")
        self._finish(wheel)

    def _installer(self) -> tuple[Installer, Path]:
        with tarfile.open(self.asked["source"]) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(self.scratch)
        project = self.scratch / "kluster_runtime"
        return self._installer_for(self.folder, project, self.asked["uv"]), project

    def _installer_for(self, folder: Path, project: Path, uv: str) -> Installer:
        return Installer(
            folder,
            self.asked["python"],
            lock=(project / "requirements.txt").read_text(),
            scratch=self.scratch,
            warn=self.module.warn,
            wheelhouse=self.asked["wheelhouse"],
            uv=uv,
        )

    def _wheel(self, installer: Installer, project: Path) -> Path:
        """Kluster's wheel, which stays in the build for users to install."""
        shelf = self.folder / "share/kluster"
        if not any(shelf.glob("*.whl")):
            builder = self._installer_for(self.scratch / "builder", project, installer.uv or "")
            builder.install(["hatchling"])
            run(
                builder.python, "-Im", "hatchling", "build", "-t", "wheel", "-d", shelf, cwd=project
            )
        return next(shelf.glob("*.whl"))

    def _install(self, installer: Installer, wheel: Path) -> list[str]:
        optional = list(self.asked["optional"])
        while True:
            wanted = self.asked["requirements"] + optional
            lines = [f"{it} @ {wheel.as_uri()}" if it == KLUSTER else it for it in wanted]
            try:
                chosen = installer.install(lines, self._link_mode(), without=self.asked["without"])
                break
            except NoSolution as error:
                if not optional:
                    raise
                self.module.warn(f"{self.folder} is built without {optional.pop()}: {error}")
        named = {name_of(it) for it in wanted if name_of(it) != it and "uv>" not in it}
        if others := [it for it in installer.unlocked(chosen) if name_of(it) not in named]:
            self.module.warn(
                f"{self.folder} has {', '.join(others)} in place of the locked versions. "
                "Either your packages need that, or your index or wheelhouse lacks those versions."
            )
        return chosen

    def _link_mode(self) -> str:
        # Either outlives uv's cache. A service needs copies: a link has the cache's SELinux label.
        return f"--link-mode={'copy' if self.asked['compile'] else 'hardlink'}"

    def _finish(self, wheel: Path) -> None:
        dask = [it for it in installed(self.folder) if name_of(it) in ("dask", "distributed")]
        wheel.with_name("client.txt").write_text("\n".join([wheel.as_uri(), *dask, ""]))
        if self.asked["compile"]:
            # Its status is ignored, since packages have test files that are broken on purpose.
            compile_all = [self.python, "-Im", "compileall", "-qq", "-j0", self.folder / "lib"]
            self.module.run_command(list(map(str, compile_all)))
        open_to_all(self.folder)
        if (command := self.folder / "bin/kluster").exists():
            run(command, "--version")


def has_its_files(info: Path) -> bool:
    if not (listing := info / "RECORD").exists():
        return False
    names = (row[0] for row in csv.reader(listing.read_text().splitlines()) if row)
    return all(it.endswith(".pyc") or os.path.lexists(f"{info.parent}/{it}") for it in names)


def open_to_all(folder: Path) -> None:
    """A file from uv's cache has the mode that it got there, from any umask."""
    for path in (
        it for below in folder.iterdir() if not below.is_symlink() for it in below.rglob("*")
    ):
        mode = path.lstat().st_mode
        wanted = 0o755 if mode & stat.S_IXUSR else 0o644
        if stat.S_ISREG(mode) and stat.S_IMODE(mode) != wanted:
            path.chmod(wanted)


def provide(build: Build, *, check_mode: bool) -> list[str]:
    """Make or repair the build, and return what that changes."""
    changes, newest = [], build.builds / NEWEST
    if not build.is_made():
        changes.append(f"built {build.folder}")
        if not check_mode:
            build.make()
            before, now = installed(newest), installed(build.folder)
            changes += [f"-{it}" for it in before if it not in now]
            changes += [f"+{it}" for it in now if it not in before]
    elif damaged := build.damaged():
        changes += [f"repaired {it}" for it in damaged]
        if not check_mode:
            build.repair(damaged)
    if newest.resolve() != build.folder.resolve():
        changes.append(f"{newest} -> {build.folder}")
        if not check_mode:
            point(newest, build.folder)
    return changes


def usable_python(module: AnsibleModule) -> dict[str, Any]:
    """Describe the Python to build with, or end the module with `no_python`."""
    path, why = module.params["python"], "it is older than 3.11, or has no venv"
    try:
        python = about_python(path)
        is_enough = python["has_venv"] and int(python["version"].split(".")[1]) >= 11
        if is_enough or KLUSTER not in module.params["requirements"]:
            return python
    except InstallError as error:
        why = str(error)
    if module.check_mode:  # A real run may have installed it by now.
        module.exit_json(changed=True, ready=False, in_use=False, no_python=True)
    module.fail_json(f"Nothing can be built with {path}: {why}", no_python=True)
    raise AssertionError("fail_json exits")


def main() -> None:
    texts = {"type": "list", "elements": "str", "default": []}
    module = AnsibleModule(
        {
            "builds": {"type": "path", "required": True},
            "link": {"type": "path"},
            "python": {"required": True},
            "source": {"type": "path", "required": True},
            "release": {"required": True},
            "requirements": texts,
            "optional": texts,
            "without": texts,
            "wheelhouse": {"default": ""},
            "compile": {"type": "bool", "default": True},
            "uv": {"default": ""},
        },
        supports_check_mode=True,
    )
    os.umask(0o022)
    python = usable_python(module)
    try:
        build = Build(module, python)
        if module.check_mode:
            changes = provide(build, check_mode=True)
        else:
            build.builds.mkdir(parents=True, exist_ok=True)
            # Several hosts may share the folder.
            with (build.builds / ".lock").open("a") as lock:
                fcntl.lockf(lock, fcntl.LOCK_EX)
                changes = provide(build, check_mode=False)
    except (InstallError, OSError) as error:
        builds = module.params["builds"]
        module.fail_json(f"Nothing in use has changed, but a build in {builds} failed: {error}")
    module.exit_json(
        changed=bool(changes),
        diff={"prepared": "\n".join(changes)},
        path=str(build.folder),
        in_use=Path(module.params["link"] or "/").resolve() == build.folder.resolve(),
        ready=not (changes and module.check_mode),
    )


if __name__ == "__main__":
    main()
