"""The options of bsub: ours from a job's shape, and the user's, checked.

An option is named as it is typed: `-q`, or for a section of `-R`, as in `-R select`.
"""

import math
import re
from collections.abc import Iterable
from typing import Any

from ...errors import SpecError
from ...spec.cluster import JobShape
from ...spec.policy import ANY, Policy
from ...spec.units import NEVER
from ..base import JobBatch
from ..directives import check_allowed, mebibytes, replaced_keys, words

Options = list[tuple[str, str]]

_FLAGS = ("-ar", "-B", "-H", "-hl", "-N", "-Ne", "-r", "-rn", "-ti", "-ul", "-x")
_WITH_VALUE = (
    "-a", "-app", "-b", "-c", "-C", "-clusters", "-D", "-data", "-E", "-Ep", "-eptl", "-ext",
    "-extsched", "-F", "-freq", "-g", "-G", "-gpu", "-Jd", "-Lp", "-m", "-M", "-n", "-network",
    "-p", "-P", "-ptl", "-q", "-Q", "-R", "-S", "-sla", "-sp", "-t", "-T", "-u", "-U", "-v", "-w",
    "-W", "-wa", "-We", "-wt",
)  # fmt: skip
# With these changed, Kluster would lose the job, its log or its id.
_OURS = re.compile(r"-([eo]o?|is?|I\w*|[JKLhV]|cwd|outdir|pack|json|yaml|jsdl|tty|XF|Zs)")
_INSTEAD = {
    "-env": "would store variables with the job; use env",
    "-nnodes": "needs jsrun, which Kluster does not use; set nodes instead",
}
_ALLOWED_BY_DEFAULT = (
    "-b", "-B", "-H", "-Jd", "-N", "-Ne", "-r", "-rn", "-u", "-R order", "-R select",
)  # fmt: skip
_SPEC_KEYS = {
    "-q": "queue", "-P": "account", "-W": "walltime", "-n": "cores", "-M": "memory",
    "-gpu": "gpus", "-R rusage": "memory",
}  # fmt: skip
_SKIPPABLE = (*_SPEC_KEYS, "-R span", "-env")
_VALUE = re.compile(r"-|(?!-)[\w.,:=@%+/\[\]()<>!&|'*~ -]+", re.ASCII)
_SECTION = re.compile(r"\b(select|order|rusage|span|same|cu|affinity) ?\[([^\[\]]+)\]")
_RESERVED = re.compile(r"\bmem *= *([^:,|/]*)(/\w+)?")
_GPUS = re.compile(r"\b(?:num|ngpus\w{0,12}) *= *([^:,|/]*)(/\w+)?")
_FIELD = "{memory}"


def options(batch: JobBatch) -> list[str]:
    shape = batch.shape
    given, nodes, size = _parse(shape.directives), shape.job_nodes, math.ceil(shape.job_mem / 2**20)
    # The units, and whether an amount is for a host or a task, are otherwise the site's choice.
    ours = {
        "-q": shape.queue and " ".join(shape.queue.replace(",", " ").split()),
        "-P": shape.account,
        "-W": shape.walltime != NEVER and math.ceil(shape.walltime / 60),
        "-n": shape.job_cpu * nodes,
        "-R span": f"ptile={shape.job_cpu}" if nodes > 1 else "hosts=1",
        "-R rusage": not _RESERVED.search(_usage(given)) and f"mem={size}MB/host",
        # Where LSF enforces it, this may be a limit on the sum over all hosts.
        "-M": f"{size * nodes}MB",
        "-gpu": not _GPUS.search(_usage(given)) and _gpu_request(shape, dict(given).get("-gpu")),
        "-env": "none",  # The script reads the variables from a private file.
    }
    dropped = _skipped(shape) | dict(given).keys() - {"-R rusage", "-gpu"}
    chosen = [(name, str(it)) for name, it in ours.items() if it and name not in dropped]
    merged = dict(chosen).keys() & {"-gpu"}
    chosen += [(name, it.replace(_FIELD, f"{size}MB")) for name, it in given if name not in merged]
    name = batch.tag if batch.count == 1 else f"{batch.tag}[1-{batch.count}]"
    chosen += [("-J", name), ("-o", "/dev/null")]  # Without -o, LSF mails the output.
    if not batch.restartable:
        chosen = [*(it for it in chosen if it[0] != "-r"), ("-rn", "")]
    return [word for option in chosen for word in _words(*option)]


def check(shape: JobShape, policy: Policy) -> None:
    if shape.qos:
        raise SpecError("qos: LSF has none; remove it, or name a service class with -sla")
    given = _parse(shape.directives)
    # No span is taken but the one that Kluster asks for itself.
    check_allowed(
        policy,
        sorted(dict(given).keys() - {"-R span"}),
        _skipped(shape),
        _ALLOWED_BY_DEFAULT,
        _SPEC_KEYS,
    )
    for amount, _ in _RESERVED.findall(_usage(given)):
        # The site's limits could not count it.
        if amount.strip().isdecimal() and ANY not in (policy.allow.directives or ()):
            raise _no_unit(f"rusage[mem={amount}]")
    memory(shape)


def memory(shape: JobShape) -> int | None:
    """The memory of each of the job's nodes, where a directive sets it."""
    given = _parse(shape.directives)
    sizes = [
        _bytes(amount, f"rusage[mem={amount}]") * (_slots(shape) if per == "/task" else 1)
        for amount, per in _RESERVED.findall(_usage(given))
        if amount != _FIELD and not amount.strip().isdecimal()
    ]
    if f"mem={_FIELD}/task" in _usage(given):
        raise SpecError(f"directives: {_FIELD} is the memory of a host; remove /task")
    if (limit := dict(given).get("-M", _FIELD).removesuffix("!")) != _FIELD:
        sizes.append(_bytes(limit, f"-M {limit}") // shape.job_nodes)
    return max(sizes, default=None)


def directed_keys(shape: JobShape) -> dict[str, Any]:
    """The keys of a spec, other than memory, that directives replace."""
    listed = _parse(shape.directives)
    given = dict(listed)
    keys = replaced_keys(given, _SPEC_KEYS, _walltime, "1:30")
    if "queue" in keys:
        keys["queue"] = ",".join(keys["queue"].split())
    if "-n" in given:
        keys["job_cpu"] = _slots(shape)
    # Only here does the shape hold the keys of the user, the profile and the site together.
    if given.get("-R span", "hosts=1") != "hosts=1" or ("-R span" in given and shape.job_nodes > 1):
        raise SpecError(f"directives: span[{given['-R span']}] is Kluster's to set; use nodes")
    if shape.job_nodes > 1 and _skipped(shape) & {"-n", "-R span"}:
        raise SpecError("skip_directives: a job of several nodes needs -n and span; remove them")
    if asked := _GPUS.search(f"{given.get('-gpu', '')}:{_usage(listed)}"):
        gpus = _count(asked[1].strip(), asked[0]) * (_slots(shape) if asked[2] == "/task" else 1)
        if gpus % shape.per_node:
            raise SpecError(
                f"directives: {shape.per_node} processes cannot each have their own share of "
                f"'{asked[0]}'; set gpus instead, or change processes"
            )
        keys["gpus"] = gpus // shape.per_node
    elif "-gpu" in given and not shape.gpus:
        raise SpecError("gpus: is 0, and a directive has -gpu; add gpus: 1")
    if shape.gpu_type and _GPUS.search(_usage(listed)):
        raise SpecError("gpu_type: has no effect where rusage asks for the GPUs; set gpus instead")
    if model := re.search(r"\bgmodel=([^:]+)", given.get("-gpu", "")):
        keys["gpu_type"] = model[1]
    return keys


def _gpu_request(shape: JobShape, given: str | None) -> str:
    """Without j_exclusive, other jobs get the same GPUs. A directive adds to this request."""
    if not shape.gpus:
        return ""
    parts = [f"num={shape.job_gpus}/host", "j_exclusive=yes"]
    parts += [f"gmodel={shape.gpu_type}"] * bool(shape.gpu_type)
    parts += ["gvendor=amd"] * (shape.gpu_vendor == "amd")
    parts += given.split(":") if given and given != "-" else []
    return ":".join({part.partition("=")[0].strip(): part for part in parts}.values())


def _slots(shape: JobShape) -> int:
    """The job's slots on each node."""
    if slots := dict(_parse(shape.directives)).get("-n"):
        each, left = divmod(_count(slots, f"-n {slots}"), shape.job_nodes)
        if left:
            raise SpecError(f"directives: '-n {slots}' is no multiple of nodes; set cores instead")
        return each
    return shape.job_cpu if "job_cpu" in shape.model_fields_set else shape.cores * shape.per_node


def _usage(given: Options) -> str:
    return ":".join(value for name, value in given if name == "-R rusage")


def _count(text: str, option: str) -> int:
    if not re.fullmatch("[1-9][0-9]{0,5}", text):
        raise SpecError(f"directives: '{option}' must give one whole number, above zero")
    return int(text)


def _bytes(size: str, option: str) -> int:
    if not (parts := re.fullmatch(r"([0-9.]+)([KMGT])B?", size.strip().upper())):
        raise _no_unit(option)
    return mebibytes(f"{parts[1]}{parts[2]}iB", option) * 2**20


def _no_unit(option: str) -> SpecError:
    return SpecError(f"directives: '{option}' needs one size with a unit, as in 8GB; or set memory")


def _walltime(text: str) -> float | None:
    parts = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,7})", text)
    return (parts and 3600 * int(parts[1] or 0) + 60 * int(parts[2])) or None


def _words(name: str, value: str) -> list[str]:
    option, _, section = name.partition(" ")
    return [option, f"{section}[{value}]" if section else value] if value else [option]


def _parse(items: Iterable[str]) -> Options:
    """A later option replaces an earlier one of its kind, but requirements add up."""
    found: dict[tuple[str, str], tuple[str, str]] = {}
    for item in items:
        for name, value in _split(item):
            adds_up = name in ("-R select", "-R rusage") and not _RESERVED.search(value)
            found[name, value if adds_up else ""] = name, value
    return list(found.values())


def _split(item: str) -> Options:
    wrong = SpecError(f"directives: {item!r} is not a bsub option; write it as in -R 'select[avx]'")
    rest, found = words(item, "#BSUB", wrong)[::-1], []
    while rest:
        name = rest.pop()
        if name in _INSTEAD:
            raise SpecError(f"directives: {item!r} {_INSTEAD[name]}")
        if _OURS.fullmatch(name):
            raise SpecError(f"directives: {item!r} is Kluster's to set; remove it")
        if name in _FLAGS:
            found.append((name, ""))
            continue
        if name not in _WITH_VALUE and re.match(r"-[nMW][0-9]|-R.", name):
            rest.append(name[2:])
            name = name[:2]
        if name not in _WITH_VALUE or not rest or not (value := rest.pop().strip()):
            raise wrong
        if not _VALUE.fullmatch(value.replace(_FIELD, "0") if name in ("-M", "-R") else value):
            raise SpecError(f"directives: {item!r} holds shell syntax, or a field but {_FIELD}")
        found += _sections(value, item) if name == "-R" else [(name, value)]
    if not found:
        raise wrong
    return found


def _sections(requirement: str, item: str) -> Options:
    """What stands before the first section is a selection."""
    first, *parts = (it.strip() for it in _SECTION.split(requirement))
    if any(parts[2::3]) or not all(parts[1::3]) or re.search(r"[\[\]]", first):
        raise SpecError(f"directives: {item!r} is not a list of sections, as in -R 'select[avx]'")
    sections = [("select", first)] * bool(first) + list(zip(parts[::3], parts[1::3], strict=True))
    return [(f"-R {name}", value) for name, value in sections]


def _skipped(shape: JobShape) -> set[str]:
    names = set()
    for item in shape.skip_directives:
        text = item.removeprefix("#BSUB").strip()
        section = re.match(r"""(?:-R *["']?)?(span|rusage)\b""", text)
        name = f"-R {section[1]}" if section else text
        if name != "-R" and name not in _SKIPPABLE:
            raise SpecError(
                f"skip_directives: {item!r} cannot be skipped; name one of {', '.join(_SKIPPABLE)}"
            )
        names |= {"-R span", "-R rusage"} if name == "-R" else {name}
    return names
