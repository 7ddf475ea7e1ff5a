"""The `#SBATCH` lines of a job: ours from its shape, and the user's, checked."""

import math
import re
import shlex
from collections.abc import Iterable

from ..errors import SpecError
from ..spec.cluster import JobShape
from ..spec.policy import ANY, Policy
from ..spec.units import NEVER, parse_memory
from .base import Step

Options = dict[str, str | None]

_SHORT = {
    "a": "array", "A": "account", "b": "begin", "c": "cpus-per-task", "C": "constraint",
    "d": "dependency", "D": "chdir", "e": "error", "G": "gpus", "H": "hold", "i": "input",
    "J": "job-name", "k": "no-kill", "L": "licenses", "M": "clusters", "n": "ntasks",
    "N": "nodes", "o": "output", "O": "overcommit", "p": "partition", "q": "qos", "Q": "quiet",
    "s": "oversubscribe", "t": "time", "w": "nodelist", "W": "wait", "x": "exclude",
}  # fmt: skip
# With these changed, Kluster would lose the job, its log or its id.
_OURS = (
    "array", "chdir", "error", "export", "job-name", "open-mode", "output",
    "quiet", "test-only", "uid", "wait", "wrap",
)  # fmt: skip
# Allowed where the admin gives no list: none gets a job more than the limits count.
HARMLESS = (
    "begin", "comment", "constraint", "exclude", "hint", "hold", "mail-type", "mail-user",
    "mem", "mem-per-cpu", "nice", "no-requeue", "nodelist", "prefer", "requeue", "tmp", "wckey",
)  # fmt: skip
_FLAGS = ("hold", "nice", "no-requeue", "requeue")
_SPEC_KEYS = {
    "account": "account", "cpus-per-task": "cores", "gpus": "gpus", "gres": "gpus",
    "partition": "queue", "qos": "qos", "time": "walltime",
}  # fmt: skip
# Slurm refuses a job that has two options of one kind.
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
_GPUS = ("gpus", "gpus-per-node", "gpus-per-task")

_VALUE = r"[\w.,:=@%+/\[\]-]+"
_FEATURES = r"[\w.,:*|&()\[\]-]+"
_PHRASE = r"[\w.,:=@%+/ -]+"
_VALUE_FORMS = {"constraint": _FEATURES, "prefer": _FEATURES, "comment": _PHRASE}


def header(step: Step) -> list[str]:
    shape = step.shape
    given = _parse(shape.directives, "directives")
    request: Options = {
        "partition": shape.queue,
        "account": shape.account,
        "qos": shape.qos,
        "nodes": "1",
        "ntasks": "1",
        "cpus-per-task": str(shape.job_cpu),
        "time": "UNLIMITED" if shape.walltime == NEVER else str(math.ceil(shape.walltime / 60)),
    }
    if not given.keys() & _MEMORY:
        request["mem"] = f"{math.ceil(shape.job_mem / 2**20)}M"
    if shape.gpus and not given.keys() & _GPUS:
        request["gres"] = ":".join(filter(None, ["gpu", shape.gpu_type, str(shape.job_gpus)]))
        if given.get("gres") and "gpu" not in re.split("[,:]", str(given["gres"])):
            given["gres"] = f"{request['gres']},{given['gres']}"
    skipped = _skipped(shape)
    options: Options = {
        name: value for name, value in request.items() if value and name not in skipped
    }
    index = "%a" if step.count > 1 else "0"
    ours: Options = {
        "job-name": step.tag,
        "output": f"{str(step.folder).replace('%', '%%')}/{step.name}.{index}.log",
        "open-mode": "append",
    }
    if step.count > 1:
        ours["array"] = f"0-{step.count - 1}"
    if not step.restartable:
        given.pop("requeue", None)
        ours["no-requeue"] = None
    # The user's come last: an option that lacks its value takes the next line for it.
    options = ours | {name: value for name, value in options.items() if name not in given} | given
    return [_line(name, value) for name, value in options.items()]


def check(shape: JobShape, policy: Policy) -> None:
    allowed = policy.allow.directives
    allowed = list(HARMLESS) if allowed is None else [name.lstrip("-") for name in allowed]
    given, skipped = _parse(shape.directives, "directives"), _skipped(shape)
    for key, names in (("directives", given), ("skip_directives", skipped)):
        for name in names:
            if name not in allowed and ANY not in allowed:
                use = f"set {_SPEC_KEYS[name]}" if name in _SPEC_KEYS else "remove it"
                raise SpecError(
                    f"{key}: this site does not allow '--{name}'; "
                    f"{use}, or ask the admin to list it under allow.directives"
                )
    if ANY not in allowed and any(given.get(name) == "0M" for name in _MEMORY):
        raise SpecError("directives: a memory of 0 takes all of a node's; give a size")
    if "mem" in skipped and policy.limits.per_user.memory and not given.keys() & _MEMORY:
        raise SpecError(
            "skip_directives: without '--mem' the site's memory limit cannot be held; "
            "add --mem-per-cpu to directives"
        )


def memory(shape: JobShape) -> int | None:
    """The job's memory, where a directive sets it."""
    given = _parse(shape.directives, "directives")
    for name, times in zip(_MEMORY, (1, shape.job_cpu, shape.job_gpus), strict=True):
        if name in given:
            return _megabytes(name, given[name]) * 2**20 * times or None
    return None


def _parse(items: Iterable[str], key: str) -> Options:
    """Options by their long names. A later one replaces an earlier one of its kind."""
    options: Options = {}
    for item in items:
        for name, value in _split(item, key):
            # sbatch takes any unambiguous prefix of an option.
            if any(ours.startswith(name) for ours in _OURS):
                raise SpecError(f"{key}: {item!r} is Kluster's to set; remove it")
            form = _VALUE_FORMS.get(name, _VALUE)
            if value is not None and not re.fullmatch(form, value, re.ASCII):
                raise SpecError(f"{key}: {item!r} holds shell syntax; write it as --{name}=VALUE")
            needs_value = name in (*HARMLESS, *_SPEC_KEYS) and name not in _FLAGS
            if value is None and needs_value and key == "directives":
                raise SpecError(f"{key}: {item!r} has no value; write it as --{name}=VALUE")
            if name in _MEMORY:
                options = {other: text for other, text in options.items() if other not in _MEMORY}
                if key == "directives":
                    value = f"{_megabytes(name, value)}M"
            options[name] = value
    return options


def _split(item: str, key: str) -> list[tuple[str, str | None]]:
    wrong = SpecError(f"{key}: {item!r} is not an sbatch option; write it as --name=value")
    try:
        words = shlex.split(item.removeprefix("#SBATCH"))
    except ValueError:
        raise wrong from None
    found: list[tuple[str, str | None]] = []
    for word in words:
        if long := re.fullmatch(r"--([a-z][a-z0-9-]*)(?:=(.*))?", word):
            found.append((long[1], long[2] or None))
        elif word[:1] == "-" and word[1:2] in _SHORT:
            found.append((_SHORT[word[1]], word[2:] or None))
        elif found and found[-1][1] is None:
            found[-1] = found[-1][0], word
        else:
            raise wrong
    return found


def _skipped(shape: JobShape) -> set[str]:
    items = (item if item[:1] in "-#" else f"--{item}" for item in shape.skip_directives)
    return {name for item in items for name in _parse([item], "skip_directives")}


def _megabytes(name: str, value: str | None) -> int:
    """Here a bare number is Slurm's own unit."""
    if re.fullmatch("0[KMGT]?", str(value), re.I):
        return 0  # All of the node's.
    try:
        return math.ceil(parse_memory(f"{value}M" if str(value).isdigit() else value) / 2**20)
    except ValueError as error:
        raise SpecError(f"directives: '--{name}={value or ''}' {error}") from None


def _line(name: str, value: str | None) -> str:
    if value is None:
        return f"#SBATCH --{name}"
    return (
        f"#SBATCH --{name}={value}"
        if re.fullmatch(_VALUE, value)
        else f'#SBATCH --{name}="{value}"'
    )
