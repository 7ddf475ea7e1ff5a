"""The module kluster_upgrade."""

from __future__ import annotations

DOCUMENTATION = """
module: kluster_upgrade
short_description: Move a gateway to the newest release, and back
description:
  - Keeps the files that the old release runs with in C(CONFIG_DIR/upgrade), and its store as
    C(store.upgrade). Once the new release serves, they become C(previous) and C(store.previous).
author: The Kluster developers
options:
  step:
    description:
      - C(begin) copies I(files), if the gateway is on another release than the newest.
      - C(switch) ends the gateway, copies its store, and switches the link. The caller starts it.
      - C(finish) notes that the new release serves, and C(prove) that it has computed.
      - C(undo) takes back an upgrade that has begun, or else the last one that has finished.
    choices: [begin, switch, finish, prove, undo]
    required: true
  runtime_dir: {description: The folder of C(venv) and C(releases)., type: path, required: true}
  config_dir: {description: The folder of C(gateway.yml)., type: path, required: true}
  state_dir: {description: The folder of the store., type: path, required: true}
  files: {description: All that the release runs with., type: list, elements: path, default: []}
  old_store:
    description:
      - When C(undo) puts the old release's store back in place of today's.
      - Today's is needed if it has another format, so C(never) fails then.
    choices: [never, if_needed, always]
    default: never
"""

RETURN = """
upgrading: {description: Whether an upgrade is under way., type: bool, returned: success}
on_trial:
  description: Whether the release came within the last day, and has yet to compute.
  type: bool
  returned: success
switch: {description: Whether the link has yet to be switched., type: bool, returned: success}
paths: {description: What C(undo) has put back., type: list, returned: success}
"""

import filecmp
import json
import os
import re
import shutil
import time
from functools import partial
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.kluster_builds import Builds, release_of
from ..module_utils.kluster_store import as_owner, keep_store, put_store, require_same_format


class Kept:
    """What an old release ran with."""

    def __init__(self, module: AnsibleModule, name: str) -> None:
        self.folder = Path(module.params["config_dir"], name)
        self.store = Path(module.params["state_dir"], f"store.{name}")
        self.record = self.folder / "record.json"
        self.unproven = self.folder / "unproven"

    def exists(self) -> bool:
        return self.record.exists()

    def release(self) -> str:
        return str(json.loads(self.record.read_text())["release"])

    def keep_files(self, release: str, files: list[Path]) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(mode=0o700)
        for file in filter(Path.exists, files):
            copy(file, self.folder / self._name_for(file))
        draft = self.record.with_suffix(".part")
        draft.write_text(json.dumps({"release": release, "files": list(map(str, files))}))
        draft.rename(self.record)

    def put_files(self) -> list[str]:
        """Return those that had changed."""
        changed = []
        for file in map(Path, json.loads(self.record.read_text())["files"]):
            kept = self.folder / self._name_for(file)
            if not kept.exists():
                file.unlink(missing_ok=True)
            elif not (file.exists() and filecmp.cmp(kept, file, shallow=False)):
                # Neither sudo nor systemd reads a file whose name starts with a dot.
                copy(kept, draft := file.with_name(f".{file.name}.part"))
                draft.replace(file)
                changed.append(str(file))
        return changed

    def _name_for(self, file: Path) -> str:
        return file.name if file.parent == self.folder.parent else str(file).replace("/", "_")


def copy(source: Path, target: Path) -> None:
    shutil.copy2(source, target)
    os.chown(target, source.stat().st_uid, source.stat().st_gid)


class Upgrade:
    def __init__(self, module: AnsibleModule) -> None:
        self.asked, self.check_mode = module.params, module.check_mode
        runtime = Path(self.asked["runtime_dir"])
        self.builds = Builds(runtime / "venv", runtime / "releases", check_mode=self.check_mode)
        self.begun, self.finished = Kept(module, "upgrade"), Kept(module, "previous")
        self.paths: list[str] = []

    def begin(self) -> None:
        config = Path(self.asked["config_dir"], "gateway.yml")
        found = re.match(r"#.* for release (\w+)", config.read_text()) if config.exists() else None
        old = self.builds.with_release(found[1]) if found else None
        # What an interrupted run has kept is the last that is known to serve.
        if old and old != self.builds.newest and not self.begun.exists():
            self.builds.changes.append(f"kept the files of {old} in {self.begun.folder}")
            if not self.check_mode:
                self.begun.keep_files(release_of(old), list(map(Path, self.asked["files"])))

    def switch(self) -> None:
        old = self.builds.current
        if self.begun.exists() and not self.check_mode:
            self.builds.changes.append(f"copied the store to {self.begun.store}")
            as_owner(keep_store, self.begun.store)
            old = self.builds.with_release(self.begun.release())
        if new := self.builds.newest:
            self.builds.switch(new, previous=old if old != new else self.builds.previous)

    def finish(self) -> None:
        if self.begun.exists() and not self.check_mode:
            self.builds.changes.append(f"{self.begun.folder} is now {self.finished.folder}")
            shutil.rmtree(self.finished.folder, ignore_errors=True)
            self.finished.store.unlink(missing_ok=True)
            if self.begun.store.exists():
                self.begun.store.replace(self.finished.store)
            self.begun.unproven.touch()
            self.begun.folder.rename(self.finished.folder)

    def prove(self) -> None:
        if not self.check_mode:
            self.finished.unproven.unlink(missing_ok=True)

    def is_on_trial(self) -> bool:
        """Later on, a crash more likely has another cause than the release."""
        mark = self.finished.unproven
        return mark.exists() and time.time() - mark.stat().st_mtime < 86400

    def undo(self) -> None:
        kept = self.begun if self.begun.exists() else self.finished
        if not (kept.exists() and (old := self.builds.with_release(kept.release()))):
            raise OSError("there is no earlier release to go back to")
        # After a change of Python alone, two builds have the release.
        if old == self.builds.newest and release_of(self.builds.previous) == kept.release():
            old = self.builds.previous or old
        if self.asked["old_store"] == "never":
            as_owner(require_same_format, kept.store)
        self.builds.changes.append(f"put back the files in {kept.folder}")
        before = self.finished.exists() and kept is self.begun
        older = self.builds.with_release(self.finished.release()) if before else None
        switched = old != self.builds.current
        self.builds.switch(old, previous=older)
        if not self.check_mode:
            self.paths = kept.put_files()
            if switched or kept.store.exists():
                as_owner(partial(put_store, always=self.asked["old_store"] == "always"), kept.store)
                self.paths.append(str(self.builds.link))
            shutil.rmtree(kept.folder)


def main() -> None:
    path = {"type": "path", "required": True}
    module = AnsibleModule(
        {
            "step": {"choices": ["begin", "switch", "finish", "prove", "undo"], "required": True},
            "runtime_dir": path,
            "config_dir": path,
            "state_dir": path,
            "files": {"type": "list", "elements": "path", "default": []},
            "old_store": {"choices": ["never", "if_needed", "always"], "default": "never"},
        },
        supports_check_mode=True,
    )
    upgrade = Upgrade(module)
    try:
        getattr(upgrade, module.params["step"])()
    except OSError as error:
        module.fail_json(str(error))
    builds = upgrade.builds
    module.exit_json(
        **builds.result(),
        upgrading=upgrade.begun.exists(),
        on_trial=upgrade.is_on_trial(),
        switch=upgrade.begun.exists() or builds.newest != builds.current,
        paths=upgrade.paths,
    )


if __name__ == "__main__":
    main()
