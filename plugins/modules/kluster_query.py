"""The module kluster_query."""

from __future__ import annotations

DOCUMENTATION = """
module: kluster_query
short_description: Run commands that change nothing, side by side
description:
  - They run in check mode too. The task does not fail if one of them does.
author: The Kluster developers
options:
  commands:
    description: A list of arguments for each name. A command that is empty is left out.
    type: dict
    required: true
"""

RETURN = """
answers:
  description: For each name C(ok), C(missing) if there is no such program, C(stdout) and C(stderr).
  type: dict
  returned: always
missing:
  description: The names whose program is missing.
  type: list
  returned: always
"""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ansible.module_utils.basic import AnsibleModule


def ask(command: list[object]) -> dict[str, Any]:
    argv = list(map(str, command))
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        return {"ok": False, "missing": True, "stdout": "", "stderr": str(error)}
    said = {"stdout": done.stdout, "stderr": done.stderr.strip()}
    return {"ok": done.returncode == 0, "missing": False, **said}


def main() -> None:
    options = {"commands": {"type": "dict", "required": True}}
    module = AnsibleModule(options, supports_check_mode=True)
    commands = {name: it for name, it in module.params["commands"].items() if it}
    with ThreadPoolExecutor() as pool:
        answers = dict(zip(commands, pool.map(ask, commands.values())))
    missing = [name for name, it in answers.items() if it["missing"]]
    module.exit_json(answers=answers, missing=missing)


if __name__ == "__main__":
    main()
