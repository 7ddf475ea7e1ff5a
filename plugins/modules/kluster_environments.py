"""The module kluster_environments."""

from __future__ import annotations

DOCUMENTATION = """
module: kluster_environments
short_description: Describe, switch and prune the builds of a site's environments
description:
  - An environment's builds are in C(DIR/.builds/NAME), and C(DIR/NAME) is a link to one of them.
  - Every state but C(absent) describes the newest builds.
author: The Kluster developers
options:
  dir: {description: The folder of the environments., type: path, required: true}
  names: {description: The environments., type: list, elements: str, required: true}
  state:
    description:
      - C(described) changes nothing. C(linked) makes the links that are missing.
      - C(switched) also switches the links, and prunes if I(in_use) is given.
    choices: [described, linked, switched, absent]
    required: true
  offered:
    description: Programs whose builds the links are to lead to. The default is the newest builds.
    type: list
    elements: str
  in_use: {description: Programs whose builds stay., type: list, elements: str}
  grace_days: {description: How long a build stays once nothing needs it., type: float, default: 0}
  only: {description: Whether other names' builds are to be pruned too., type: bool, default: false}
"""

RETURN = """
environments: {description: Keys of the site config for each name., type: dict, returned: success}
spare: {description: The builds that only a cluster may still need., type: list, returned: success}
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.kluster_builds import NEWEST, Builds, installed


def describe(builds: Builds) -> dict[str, str]:
    """One that is not built yet, as in check mode, is described without versions."""
    build = builds.newest or builds.link
    keys = {"python": str(build / "bin/python")}
    for package, info in installed(build).items():
        name, version = package.split("==")
        if name == "distributed":
            keys |= {"dask": version, "python_version": info.parts[-3][len("python") :]}
    if builds.in_place and builds.newest:
        keys["former_python"] = str(builds.in_place / "bin/python")
    return keys


def switch(builds: Builds, asked: dict[str, Any]) -> None:
    offered = next(filter(None, map(builds.holding, asked["offered"] or ())), None)
    if asked["in_use"] is not None:
        keep = [offered, *map(builds.holding, asked["in_use"])]
        builds.prune(keep, asked["grace_days"] * 86400)
    # Jobs on other hosts may run in an earlier release's build, so it stays until it is pruned.
    if (build := offered or builds.newest) and not builds.in_place:
        builds.switch(build)


def withdraw(builds: Builds, asked: dict[str, Any]) -> None:
    """Prune an environment that has left the inventory, its newest build included."""
    if not builds.check_mode and not any(map(builds.holding, asked["in_use"])):
        for link in filter(Path.is_symlink, (builds.link, builds.folder / NEWEST)):
            builds.changes.append(f"deleted {link}")
            link.unlink()
    builds.prune(
        [builds.in_place, *map(builds.holding, asked["in_use"])], asked["grace_days"] * 86400
    )
    if not any(builds.folder.glob("[!.]*")) and not builds.in_place:
        builds.remove()


def main() -> None:
    texts = {"type": "list", "elements": "str"}
    module = AnsibleModule(
        {
            "dir": {"type": "path", "required": True},
            "names": texts | {"required": True},
            "state": {"choices": ["described", "linked", "switched", "absent"], "required": True},
            "offered": texts,
            "in_use": texts,
            "grace_days": {"type": "float", "default": 0},
            "only": {"type": "bool", "default": False},
        },
        supports_check_mode=True,
    )
    asked, top, state = module.params, Path(module.params["dir"]), module.params["state"]
    others = [it.name for it in top.glob(".builds/*") if it.name not in asked["names"]]
    every = {
        name: Builds(top / name, top / ".builds" / name, check_mode=module.check_mode)
        for name in asked["names"] + others * asked["only"]
    }
    for name, builds in every.items():
        if state == "absent":
            builds.remove()
        elif name in others:
            if state == "switched" and asked["in_use"] is not None:
                withdraw(builds, asked)
        elif state == "switched" or (state == "linked" and not builds.current):
            switch(builds, asked)
    if state == "absent" and not module.check_mode:
        with suppress(OSError):  # Another list's builds may be in it.
            (top / ".builds").rmdir()
    changes = [it for builds in every.values() for it in builds.changes]
    spare = [str(it) for builds in every.values() for it in builds.all() if it != builds.newest]
    module.exit_json(
        changed=bool(changes),
        diff={"prepared": "\n".join(changes)},
        environments={name: describe(every[name]) for name in asked["names"]},
        spare=spare + [str(top / it) for it in others * asked["only"]],
    )


if __name__ == "__main__":
    main()
