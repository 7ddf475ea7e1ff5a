"""What all batch systems' directives share: parsing them, and checking them against the site."""

import math
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import SpecError
from ..spec.cluster import JobShape
from ..spec.policy import ANY, Policy
from ..spec.units import parse_memory

VALUE = r"[\w.,:=@%+/\[\]-]+"


@dataclass(frozen=True)
class LongOptions:
    """The options of a command that takes `--name=value`, `--name value` and `-n value`."""

    called: str
    """What errors call an option, as in "an sbatch option"."""
    prefix: str
    """What starts a directive in a script."""
    short: Mapping[str, str]
    ours: Collection[str]
    """Options that only Kluster sets: with these changed, it would lose the job, log or id."""
    need_value: Collection[str]
    forms: Mapping[str, str]
    """A pattern for each option whose value may hold more than `VALUE` allows."""

    def parse(self, items: Iterable[str], key: str) -> list[tuple[str, str | None]]:
        found = []
        for item in items:
            for name, value in self._split(item, key):
                # Any unambiguous prefix of an option counts as that option.
                if any(ours.startswith(name) for ours in self.ours):
                    raise SpecError(f"{key}: {item!r} is Kluster's to set; remove it")
                fix = f"write it as --{name}=VALUE"
                if value is None:
                    if name in self.need_value and key == "directives":
                        raise SpecError(f"{key}: {item!r} has no value; {fix}")
                elif not re.fullmatch(self.forms.get(name, VALUE), value, re.ASCII):
                    raise SpecError(f"{key}: {item!r} holds shell syntax; {fix}")
                found.append((name, value))
        return found

    def skipped(self, shape: JobShape) -> set[str]:
        items = (item if item[:1] in "-#" else f"--{item}" for item in shape.skip_directives)
        return {name for name, _ in self.parse(items, "skip_directives")}

    def _split(self, item: str, key: str) -> list[tuple[str, str | None]]:
        wrong = SpecError(f"{key}: {item!r} is not {self.called}; write it as --name=value")
        found: list[tuple[str, str | None]] = []
        for word in words(item, self.prefix, wrong):
            if long := re.fullmatch(r"--([a-z][a-z0-9-]*)(?:=(.*))?", word):
                found.append((long[1], long[2] or None))
            elif word[:1] == "-" and word[1:2] in self.short:
                found.append((self.short[word[1]], word[2:] or None))
            elif found and found[-1][1] is None:
                found[-1] = found[-1][0], word
            else:
                raise wrong
        return found


def words(item: str, prefix: str, wrong: SpecError) -> list[str]:
    try:
        return shlex.split(item.removeprefix(prefix))
    except ValueError:
        raise wrong from None


def skipped_by_qsub(shape: JobShape, prefix: str, options: Sequence[str], name: str) -> set[str]:
    """The options of a qsub that `skip_directives` names. A bare word there is a resource.

    `options` are the others that may be skipped, and `name` is a pattern for a resource's name.
    """
    names = set()
    for item in shape.skip_directives:
        text = item.removeprefix(prefix).strip()
        if resource := re.fullmatch(rf"(?:-l\s*)?({name})(?:=.*)?", text, re.ASCII):
            names.add(f"-l {resource[1]}")
        elif text in options:
            names.add(text)
        else:
            raise SpecError(
                f"skip_directives: {item!r} cannot be skipped; "
                f"name {', '.join(options)} or a resource"
            )
    return names


def check_allowed(
    policy: Policy,
    given: Iterable[str],
    skipped: Iterable[str],
    harmless: Collection[str],
    spec_keys: Mapping[str, str],
) -> None:
    """Raise `SpecError` for an option that the site does not allow users to give or to skip.

    Options are spelt as typed: `--nice`, `-m`, `-l place`. The admin lists their last word. Where
    there is no list, `harmless` are allowed: none gets a job more than limits count.
    """
    listed = policy.allow.directives
    names = {name.lstrip("-") for name in listed or ()}
    for key, options in (("directives", given), ("skip_directives", skipped)):
        for option in options:
            named = not names.isdisjoint((ANY, option.split()[-1].lstrip("-")))
            if not (option in harmless if listed is None else named):
                use = f"set {spec_keys[option]}" if option in spec_keys else "remove it"
                raise SpecError(
                    f"{key}: this site does not allow '{option}'; "
                    f"{use}, or ask the admin to list it under allow.directives"
                )


def replaced_keys(
    given: Mapping[str, Any],
    spec_keys: Mapping[str, str],
    read_time: Callable[[str], float | None],
    example: str,
) -> dict[str, Any]:
    """Find the queue, account, qos, nodes and walltime that options set. `example` is a time."""
    keys: dict[str, Any] = {}
    for option, value in given.items():
        key = spec_keys.get(option)
        if key in ("queue", "account", "qos"):
            keys[key] = value
        elif key == "nodes":
            keys[key] = node_count(option, value)
        elif key == "walltime":
            keys[key] = read_time(value)
            if keys[key] is None:
                raise bad_time(f"{option}={value}", f"{option}={example}")
    return keys


def node_count(option: str, value: str | None) -> int:
    """Read a directive's number of nodes. `4-4` is a range that leaves no choice."""
    if not (count := re.fullmatch(r"0*([1-9][0-9]{0,4})(-\1)?", value or "")):
        raise SpecError(
            f"directives: '{option}={value or ''}' is not one number; set nodes instead"
        )
    return int(count[1])


def dashed(names: Iterable[str]) -> list[str]:
    return [f"--{name}" for name in names]


def check_one_queue(shape: JobShape, system: str) -> None:
    if shape.queue and "," in shape.queue:
        raise SpecError(f"queue: {system} takes one queue for a job; choose from {shape.queue}")


def bad_time(option: str, example: str) -> SpecError:
    return SpecError(f"directives: '{option}' is not a time; write it as in {example}")


def mebibytes(size: str, option: str) -> int:
    """Read a directive's size. To a batch system, GB is binary."""
    try:
        return math.ceil(parse_memory(re.sub(r"(?i)(?<=[kmgtp])b$", "iB", size)) / 2**20)
    except ValueError as error:
        raise SpecError(f"directives: '{option}' {error}") from None
