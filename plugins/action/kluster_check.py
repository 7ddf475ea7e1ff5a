"""The action kluster_check: stops a role before it changes anything, and says what to fix.

require:     a list of {that: BOOLEAN, otherwise: MESSAGE}. The first that is false fails.
warn:        lines to show as warnings.
spelling:    whether to refuse a variable whose name is nearly one of the roles'.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

NAME = re.compile(r"(?i)\bklus\w+")


def names_in(value: object) -> Iterator[str]:
    """The names that a variable's text mentions, before it is rendered."""
    if isinstance(value, str):
        yield from NAME.findall(value)
    elif isinstance(value, (dict, list)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from names_in(part)


def options_of(roles: Path) -> set[str]:
    files = roles.glob("kluster_*/meta/argument_specs.yml")
    entries = (yaml.safe_load(it.read_text())["argument_specs"].values() for it in files)
    return {name for role in entries for entry in role for name in entry.get("options") or ()}


def check_spelling(variables: Mapping[str, Any], roles: Path) -> tuple[list[str], list[str]]:
    """The errors and the warnings. A site may have variables of its own, whatever their names."""
    files = [*roles.glob("kluster_*/*/*.yml")]
    known = {name for it in files for name in NAME.findall(it.read_text())}
    unknown = {it for it in variables if NAME.fullmatch(it)} - known
    for name in variables.keys() - {"hostvars", "vars"} if unknown else ():
        unknown -= set(names_in(variables[name])) - {name}
    errors, warnings, options = [], [], options_of(roles) if unknown else set()
    prefixes = tuple(f"{it.name}_" for it in roles.glob("kluster_*"))
    for name in sorted(unknown):
        near = nearest(name, options)
        if near:
            errors.append(f"No role has the variable {name}. Did you mean {near}?")
        elif name.startswith(prefixes):
            warnings.append(f"No role has the variable {name}, so it changes nothing.")
    if errors:
        errors.append("List variables that are your own in kluster_runtime_own_variables.")
    return errors, warnings


def nearest(name: str, options: set[str]) -> str | None:
    """All names start alike, so only what follows the common words is compared."""
    words = name.lower().split("_")

    def likeness(option: str) -> tuple[float, float]:
        theirs = option.split("_")
        same = next((n for n, (a, b) in enumerate(zip(words, theirs, strict=False)) if a != b), 2)
        ours, others = ("_".join(it[min(same, 2) :]) for it in (words, theirs))
        whole = difflib.SequenceMatcher(None, name.lower(), option).ratio()
        return difflib.SequenceMatcher(None, ours, others).ratio(), whole

    close = difflib.get_close_matches(name.lower(), options, n=10, cutoff=0.8)
    best = max(close, key=likeness, default=None)
    return best if best and likeness(best)[0] >= 0.75 else None


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: Any = None) -> dict[str, Any]:
        rule = {"that": {"type": "bool", "required": True}, "otherwise": {"required": True}}
        _, asked = self.validate_argument_spec(
            {
                "require": {"type": "list", "elements": "dict", "options": rule, "default": []},
                "warn": {"type": "list", "elements": "str", "default": []},
                "spelling": {"type": "bool", "default": False},
            }
        )
        roles = Path(task_vars["role_path"]).resolve().parent
        errors, warnings = check_spelling(task_vars, roles) if asked["spelling"] else ([], [])
        for warning in warnings + asked["warn"]:
            Display().warning(warning)
        errors = errors or [it["otherwise"] for it in asked["require"] if not it["that"]][:1]
        return {"failed": True, "msg": " ".join(errors)} if errors else {"changed": False}
