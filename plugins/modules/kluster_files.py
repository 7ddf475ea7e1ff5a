"""The module kluster_files."""

from __future__ import annotations

DOCUMENTATION = """
module: kluster_files
short_description: Write a role's folders, files and links in one step
description:
  - It is for what anyone may read, since Ansible logs a module's arguments.
  - Folders above a path are made if they are missing, open to all.
author: The Kluster developers
options:
  files:
    description: What is to be there. An entry with no path is ignored.
    type: list
    elements: dict
    required: true
    suboptions:
      path: {description: Its path., type: str, required: true}
      state: {description: Its kind., choices: [file, directory, link, absent], default: file}
      content: {description: A file's text; for a link its target., default: ""}
      mode: {description: The default is 0644 for a file and 0755 for a folder.}
      owner: {description: The account that owns it.}
      group: {description: The group that owns it.}
      validate:
        description: A command that must accept a new file, whose path is added to it.
        type: list
        elements: str
  replaces:
    description: >-
      Patterns of paths. Matching files that hold I(mark), and that are not among I(files), are
      deleted. So are their folders, once those are empty.
    type: list
    elements: str
    default: []
  mark: {description: Text that tells the role's files from others., default: ""}
"""

RETURN = """
paths: {description: The paths that have changed., type: list, returned: success}
"""

import glob
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule


def shown(path: Path) -> str | None:
    """What stands at a path, for a diff."""
    if path.is_symlink():
        return f"a link to {path.readlink()}\n"
    if path.is_dir():
        return "a folder\n"
    return path.read_text(errors="replace") if path.exists() else None


def wanted(entry: dict[str, Any]) -> str | None:
    content = entry["content"]
    kinds = {"file": content, "directory": "a folder\n", "link": f"a link to {content}\n"}
    return kinds.get(entry["state"])


def write(module: AnsibleModule, path: Path, entry: dict[str, Any]) -> None:
    if entry["state"] == "absent":
        return path.unlink()
    path.parent.mkdir(parents=True, exist_ok=True)
    if entry["state"] == "directory":
        return path.mkdir(mode=0o700)
    # Neither sudo nor systemd reads a file whose name starts with a dot.
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    module.add_cleanup_file(str(draft))
    if entry["state"] == "link":
        draft.symlink_to(entry["content"])
    else:
        draft.write_text(entry["content"])
        set_attributes(module, draft, entry)
        if entry["validate"]:
            module.run_command([*entry["validate"], str(draft)], check_rc=True)
    draft.replace(path)


def set_attributes(module: AnsibleModule, path: Path, entry: dict[str, Any]) -> bool:
    mode = entry["mode"] or ("0755" if entry["state"] == "directory" else "0644")
    keys = {"path": str(path), "mode": mode, "owner": entry["owner"], "group": entry["group"]}
    return bool(
        module.set_fs_attributes_if_different(module.load_file_common_arguments(keys), False)
    )


def main() -> None:
    keys = {
        "path": {"required": True},
        "state": {"choices": ["file", "directory", "link", "absent"], "default": "file"},
        "content": {"default": ""},
        "mode": {},
        "owner": {},
        "group": {},
        "validate": {"type": "list", "elements": "str"},
    }
    module = AnsibleModule(
        {
            "files": {"type": "list", "elements": "dict", "required": True, "options": keys},
            "replaces": {"type": "list", "elements": "str", "default": []},
            "mark": {"default": ""},
        },
        supports_check_mode=True,
    )
    os.umask(0o022)
    entries = {Path(it["path"]).expanduser(): it for it in module.params["files"] if it["path"]}
    patterns = (str(Path(it).expanduser()) for it in module.params["replaces"])
    matching = {Path(path) for it in patterns for path in glob.glob(it)}  # noqa: PTH207
    stale = {it for it in matching - {*entries} if module.params["mark"] in (shown(it) or "")}
    entries |= {it: {"state": "absent", "content": ""} for it in sorted(stale)}

    diffs = []
    changed: list[str] = []
    for path, entry in entries.items():
        if entry["state"] == "link" and path.exists() and not path.is_symlink():
            module.warn(f"{path} is left as it is. Remove it to get a link to {entry['content']}.")
            continue
        # A site may have moved a folder to another disk, and left a link.
        place = path.resolve() if entry["state"] == "directory" else path
        try:
            before, after = shown(place), wanted(entry)
            if before != after:
                headers = {"before_header": str(path), "after_header": str(path)}
                diffs.append({"before": before or "", "after": after or "", **headers})
                if not module.check_mode:
                    write(module, place, entry)
        except OSError as error:
            module.fail_json(f"{path} could not be written: {error}", paths=changed)
        has_mode = entry["state"] in ("file", "directory") and place.exists()
        if (has_mode and set_attributes(module, place, entry)) or before != after:
            changed.append(str(path))
    for path in stale:
        if not module.check_mode:
            with suppress(OSError):
                path.parent.rmdir()
    module.exit_json(changed=bool(changed), paths=changed, diff=diffs)


if __name__ == "__main__":
    main()
