"""The action kluster_source: sends Kluster's source and its lock to the file `dest`.

The file is a tar archive that pip can install, with the same bytes each time. The action returns
their `digest`.
"""

from __future__ import annotations

import hashlib
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase


def pack(project: Path, archive: Path) -> None:
    package = project / "kluster_runtime"
    if not package.is_dir():
        raise AnsibleActionFail(
            f"{package} is missing; use this role from Kluster's collection or checkout"
        )
    paths = [project / name for name in ("pyproject.toml", "README.md", "LICENSE")]
    paths += [it for it in package.rglob("*") if it.is_file() and "__pycache__" not in it.parts]
    named = {str(it.relative_to(project)): it for it in paths}
    named["requirements.txt"] = project / "roles/kluster_runtime/files/requirements.txt"
    with tarfile.open(archive, "w") as tar:
        for name, path in sorted(named.items()):
            entry = tarfile.TarInfo(f"kluster_runtime/{name}")
            entry.size = path.stat().st_size
            # By its first line, since a copy of a checkout may have lost its files' modes.
            entry.mode = 0o755 if path.read_bytes().startswith(b"#!") else 0o644
            with path.open("rb") as file:
                tar.addfile(entry, file)


class ActionModule(ActionBase):
    def run(self, tmp: None = None, task_vars: Any = None) -> dict[str, Any]:
        _, asked = self.validate_argument_spec({"dest": {"type": "str", "required": True}})
        dest = Path(asked["dest"])
        with tempfile.TemporaryDirectory() as scratch:
            archive = Path(scratch, dest.name)
            pack(Path(task_vars["role_path"]).resolve().parents[1], archive)
            task = self._task.copy()
            # With a slash at the end, copy makes the folder.
            modes = {"mode": "0644", "directory_mode": "0755"}
            task.args, task.diff = {"src": str(archive), "dest": f"{dest.parent}/", **modes}, False
            copy = self._shared_loader_obj.action_loader.get(
                "ansible.legacy.copy",
                task=task,
                connection=self._connection,
                play_context=self._play_context,
                loader=self._loader,
                templar=self._templar,
                shared_loader_obj=self._shared_loader_obj,
            )
            digest = hashlib.sha256(archive.read_bytes()).hexdigest()
            return {**copy.run(task_vars=task_vars), "digest": digest}
