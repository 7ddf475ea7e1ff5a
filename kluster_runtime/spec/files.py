"""Reads YAML as it was typed: `12:00:00`, `3.10`, `0123` and `no` all stay text."""

import os
from pathlib import Path
from typing import Any

import yaml

from ..errors import SpecError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 50_000

_TAG = "tag:yaml.org,2002:"
_TOO_DEEP = f"it nests deeper than {MAX_DEPTH} levels"


def read_yaml(path: str | os.PathLike[str], *, converted: bool = False) -> Any:
    """The data in a file.

    `converted` is for a file that a program wrote: there an unquoted number is a number, and
    what was typed can no longer be known.
    """
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SpecError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise SpecError(f"{path} is over the limit of {MAX_BYTES // 1024} KiB")
    try:
        root = yaml.compose(content, _Loader)
        return {} if root is None else _Reader(converted).read(root, 0)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = f", line {mark.line + 1}" if mark else ""
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        if b"\xc2\xa0" in content:
            hint = "; the file has no-break spaces, so replace them with plain ones"
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise SpecError(f"{path}{line}: {cause}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise SpecError(
            f"{path} is not UTF-8 text ({error.reason} at byte {error.position}); save it as UTF-8"
        ) from None


class _Loader(yaml.SafeLoader):
    """Refuses deep nesting as it reads: PyYAML would take seconds over a line of brackets."""

    depth = -1

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=_TOO_DEEP, problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _Reader:
    def __init__(self, converted: bool) -> None:
        self.converted = converted
        self.values = 0

    def read(self, node: yaml.Node, depth: int) -> Any:
        self.values += 1
        if depth > MAX_DEPTH:
            raise _refusal(node, _TOO_DEEP)
        if self.values > MAX_VALUES:
            raise _refusal(node, f"it holds over {MAX_VALUES} values, counting what aliases repeat")
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1)
        if node.tag == _TAG + "null":
            return None
        if self.converted and node.tag.removeprefix(_TAG) in ("int", "float", "bool"):
            return yaml.safe_load(node.value)
        return node.value

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        merged: dict[Any, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise _refusal(key_node, "a key must be plain text; quote a value that has {{ }}")
            key, value = self.read(key_node, depth), self.read(value_node, depth)
            if value_node.value == "~" and str(key).replace("-", "_") == "working_directory":
                value = "~"  # To YAML it is null, and here it can only mean the home folder.
            if (key, depth) == ("groups", 1) and isinstance(value_node, yaml.MappingNode):
                # A bare `NAME:` is a group with no keys. To an update, only `null` removes one.
                value |= {name.value: {} for name, it in value_node.value if it.value == ""}
            if key_node.tag == _TAG + "merge":
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise _refusal(value_node, "<< takes a mapping, or a list of them")
                    merged = source | merged
            elif key in own:
                raise _refusal(key_node, f"{key} is given twice; keep one")
            else:
                own[key] = value
        return merged | own


def _refusal(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
