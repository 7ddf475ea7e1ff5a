"""The user's options for qsub, parsed and checked. This needs no word from the cell.

An option is named as it is typed: `-q`, or with its resource, as in `-l h_rt` and `-soft -l arch`.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ...errors import SpecError
from ...spec.cluster import JobShape
from ...spec.policy import Policy
from ..directives import check_allowed, replaced_keys, skipped_by_qsub, words
from .replies import duration, size

Options = dict[str, str]

FIELD = re.compile(r"\{(cores|memory|gpus|gpu_type)\}")
# What sites call a job's memory.
MEMORY = (
    "h_vmem", "s_vmem", "h_data", "h_rss", "m_mem_free", "mem_free", "virtual_free", "mem",
    "memory", "mem_req", "mem_per_core", "mfree", "ram", "ram_free", "rmem", "tmem",
)  # fmt: skip
GPUS = ("gpu", "gpus", "ngpus", "ngpu", "num_gpu", "num_gpus", "gpu_card", "cuda", "nvidia_gpu")
_SHORT_NAMES = {"mf": "mem_free", "vf": "virtual_free"}

# How many words follow each option.
_WORDS = {
    **dict.fromkeys(("-cwd", "-h", "-hard", "-notify", "-soft"), 0),
    **dict.fromkeys(("-a", "-A", "-ac", "-ar", "-binding", "-c", "-ckpt", "-dl", "-hold_jid"), 1),
    **dict.fromkeys(("-j", "-jc", "-js", "-l", "-m", "-M", "-masterq", "-p", "-P", "-q"), 1),
    **dict.fromkeys(("-r", "-R", "-S", "-tc", "-w"), 1),
    "-pe": 2,
}
# With these changed, Kluster would lose the job, its log or its id.
_OURS = (
    "-@", "-b", "-C", "-clear", "-e", "-i", "-N", "-now", "-o", "-shell", "-sync", "-t", "-terse",
    "-verify", "-wd",
)  # fmt: skip
# Job scripts often have these, and they ask for what Kluster does anyway.
_ALREADY_SO = {"-cwd": "", "-notify": "", "-j": "y(es)?", "-S": "(/usr)?/bin/(ba)?sh"}
_ALLOWED_BY_DEFAULT = ("-a", "-h", "-m", "-M", "-r", "-w")
_SPEC_KEYS = {
    "-A": "account", "-P": "account", "-q": "queue", "-l h_rt": "walltime", "-pe": "cores",
    "-l gpu": "gpus", **{f"-l {name}": "memory" for name in MEMORY},
}  # fmt: skip
# No shell reads a value, so it may be a pattern, as in `-l hostname=node1*|node2*`.
_VALUE = r"(?!-\D)[\w.,:=@%+/\[\]*?|&!()-]+"


def check(shape: JobShape, policy: Policy) -> None:
    if shape.qos:
        raise SpecError("qos: Grid Engine has none; remove it, and set queue or account")
    check_allowed(policy, parse(shape.directives), skipped(shape), _ALLOWED_BY_DEFAULT, _SPEC_KEYS)
    memory(shape)


def memory(shape: JobShape) -> int | None:
    """A node's memory, where a directive sets it. Limits must assume that each slot gets it."""
    sizes = fixed_memory(parse(shape.directives)).values()
    return min(sizes) * shape.job_cpu if sizes else None


def fixed_memory(given: Options) -> dict[str, int]:
    sizes = {}
    for name in MEMORY:
        if (text := given.get(f"-l {name}", "{memory}")) != "{memory}":
            if not (amount := size(text)):
                raise SpecError(
                    f"directives: '{name}={text}' must be a size like 4G, or {{memory}}"
                )
            sizes[name] = amount
    return sizes


def directed_keys(shape: JobShape) -> dict[str, Any]:
    """The keys of a spec, other than memory, that directives replace."""
    given = parse(shape.directives)
    for name, count in () if shape.gpus else given.items():
        if name[3:].lower() in GPUS and count.lower() not in ("0", "false", "{gpus}"):
            raise SpecError(
                f"gpus: is 0, and a directive has '{name}={count}'; "
                f"set gpus, and write {name}={{gpus}}"
            )
    # Sites that have projects often want a code in -A as well, which is then no account.
    named = {name: it for name, it in given.items() if name != "-A"}
    keys = replaced_keys(named, _SPEC_KEYS, duration, "01:30:00")
    if (slots := given.get("-pe", "").partition(" ")[2]).isdecimal():
        keys["job_cpu"], rest = divmod(int(slots), shape.job_nodes)
        if rest:
            raise SpecError(
                f"directives: the {slots} slots of -pe do not divide among {shape.job_nodes} "
                "nodes; write {cores} in their place"
            )
    return keys


def parse(items: Iterable[str]) -> Options:
    """Options by name. A later option replaces an earlier one of its kind."""
    options = {}
    for item in items:
        for name, value in _split(item):
            if name in _ALREADY_SO:
                if not re.fullmatch(_ALREADY_SO[name], value):
                    raise SpecError(f"directives: {item!r} is Kluster's to set; remove it")
                continue
            if name == "-pe" and not re.fullmatch(r"[\w.*?-]+ ([1-9][0-9]{0,5}|\{cores\})", value):
                raise SpecError(f"directives: write {item!r} as in -pe smp 4, or -pe smp {{cores}}")
            if name == "-w" and value not in ("e", "w", "n"):  # The others submit nothing.
                raise SpecError(f"directives: {item!r} is Kluster's to set; remove it")
            options[name] = value
    return options


def _split(item: str) -> Iterator[tuple[str, str]]:
    wrong = SpecError(f"directives: {item!r} is not a qsub option; write it as in -l arch=lx-amd64")
    rest, soft = words(item, "#$", wrong), ""
    if not rest or rest[-1] in ("-soft", "-hard"):
        raise wrong
    while rest:
        name = rest.pop(0)
        if name in _OURS:
            raise SpecError(f"directives: {item!r} is Kluster's to set; remove it")
        if name in ("-v", "-V"):
            raise SpecError(f"directives: {item!r} shows variables to every user; use env")
        if name not in _WORDS or len(rest) < _WORDS[name]:
            raise wrong
        values, rest = rest[: _WORDS[name]], rest[_WORDS[name] :]
        if not all(re.fullmatch(_VALUE, FIELD.sub("0", it), re.ASCII) for it in values):
            raise SpecError(
                f"directives: {item!r} holds a space, shell syntax or an unknown field; "
                "the fields are {cores}, {memory}, {gpus} and {gpu_type}"
            )
        if name in ("-soft", "-hard"):
            soft = "-soft " * (name == "-soft")
        elif name != "-l":
            yield soft * (name == "-q") + name, " ".join(values)
        else:  # Every comma starts a resource of its own, so none can hide in another's value.
            for pair in values[0].split(","):
                if not (keyed := re.fullmatch(r"([A-Za-z][\w.-]*)(?:=(.+))?", pair)):
                    raise wrong
                yield f"{soft}-l {_SHORT_NAMES.get(keyed[1], keyed[1])}", keyed[2] or "true"


def skipped(shape: JobShape) -> set[str]:
    options = "-q", "-P", "-A", "-m", "-pe", "-w"
    return skipped_by_qsub(shape, "#$", options, r"[A-Za-z][\w.-]*")
