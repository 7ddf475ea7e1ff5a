"""The module kluster_release."""

from __future__ import annotations

DOCUMENTATION = """
module: kluster_release
short_description: Choose which of a host's releases of Kluster is in use
description:
  - Switches the link C(venv), and then deletes the releases that nothing needs.
  - It leaves the link alone while a gateway runs from this folder. M(kluster.dask.kluster_upgrade)
    switches it then.
author: The Kluster developers
options:
  dir: {description: The folder of C(venv) and C(releases)., type: path, required: true}
  state:
    description: The release to use. C(pruned) only deletes, and C(absent) deletes them all.
    choices: [newest, previous, pruned, absent]
    required: true
  release:
    description: With C(previous), the release to go back to. The default is the last one.
    default: ""
  keep_previous: {description: Whether the replaced release stays., type: bool, default: true}
  in_use: {description: Programs whose releases stay., type: list, elements: str, default: []}
"""

from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.kluster_builds import Builds, command_lines


def gateway_runs_from(folder: Path) -> bool:
    return any(
        "gateway serve" in " ".join(argv) and any(folder in Path(it).parents for it in argv[:2])
        for argv in command_lines()
    )


def use_newest(module: AnsibleModule, builds: Builds) -> None:
    if (
        builds.newest
        and builds.newest != builds.current
        and not gateway_runs_from(builds.link.parent)
    ):
        replaced = builds.current if module.params["keep_previous"] else None
        builds.switch(builds.newest, previous=replaced)
        builds.prune()


def use_previous(module: AnsibleModule, builds: Builds) -> None:
    release = module.params["release"]
    # Where this host has other packages than the gateway's, only the name's first half is the same.
    same = builds.with_release(release) or builds.with_release(release[: len(release) // 2])
    build = same if release else builds.previous
    if not build:
        module.warn(f"{builds.folder} does not have that earlier release, so {builds.link} stays.")
    elif build != builds.current:
        builds.switch(build)


def main() -> None:
    module = AnsibleModule(
        {
            "dir": {"type": "path", "required": True},
            "state": {"choices": ["newest", "previous", "pruned", "absent"], "required": True},
            "release": {"default": ""},
            "keep_previous": {"type": "bool", "default": True},
            "in_use": {"type": "list", "elements": "str", "default": []},
        },
        supports_check_mode=True,
    )
    folder, state = Path(module.params["dir"]), module.params["state"]
    builds = Builds(folder / "venv", folder / "releases", check_mode=module.check_mode)
    if state == "newest":
        use_newest(module, builds)
    elif state == "previous":
        use_previous(module, builds)
    elif state == "pruned":
        builds.prune([builds.current, *map(builds.holding, module.params["in_use"])])
    else:
        builds.remove()
    module.exit_json(**builds.result())


if __name__ == "__main__":
    main()
