"""The `#PBS` lines of a job: ours from its shape, and the user's, checked.

An option is named as it is typed: `-q`, or with its key, as in `-l select` and `-W group_list`.
"""

import getopt
import math
import re
from collections.abc import Iterable
from typing import Any

from ...errors import SpecError
from ...spec.cluster import JobShape
from ...spec.policy import Policy
from ...spec.units import NEVER
from ..base import JobBatch
from ..directives import (
    VALUE,
    check_allowed,
    check_one_queue,
    mebibytes,
    node_count,
    replaced_keys,
    skipped_by_qsub,
    words,
)
from .replies import duration

Options = dict[str, str]

REQUEST = "-l select=1:ncpus={cores}:mem={memory}:ngpus={gpus}:gpu_type={gpu_type}"
TORQUE_REQUEST = "-l nodes=1:ppn={cores}:gpus={gpus}:{gpu_type},mem={memory}"

_LETTERS = "a:A:c:C:d:e:fhIj:J:k:l:m:M:nN:o:p:P:q:r:R:S:t:u:v:VW:Xz"
_KEYED = ("-l", "-W")
# With these changed, Kluster would lose the job, its log or its id.
_OURS = (*(f"-{letter}" for letter in "CeIjJkNoRStuXz"), "-W block")
_ALLOWED_BY_DEFAULT = ("-a", "-h", "-m", "-M", "-r")
_SPEC_KEYS = {
    "-A": "account", "-q": "queue", "-l walltime": "walltime", "-l qos": "qos", "-l mem": "memory",
    "-l ncpus": "cores", "-l ngpus": "gpus",
    "-l select": "cores, memory and gpus", "-l nodes": "cores and gpus",
}  # fmt: skip
# PBS refuses a job that has more than one of these.
_REQUESTS = ("-l select", "-l nodes", "-l ncpus")
_FIELD = re.compile(r"\{(cores|memory|gpus|gpu_type)\}")
# Sites name the resource as they like: ngpus, gpus, gpu, naccelerators.
_GPUS = re.compile(r"\b(?:\w*gpus?|naccelerators)=(\d+)\b")
# A request of one kind of chunk: how many, and what each holds. Torque may name a host instead.
_CHUNKS = re.compile(r"(?:(\d+)(?::|$)|(?=\w+=))([^+]*)")
_MEMORY = re.compile(r"(?:^|:)mem=([^:+]*)")


def header(batch: JobBatch, *, torque: bool) -> list[str]:
    shape = batch.shape
    given, skipped = _parse(shape.directives), _skipped(shape)
    request = {} if given.keys() & _REQUESTS else _parse([TORQUE_REQUEST if torque else REQUEST])
    if "{memory}" in (request | given).get("-l select", ""):
        given.pop("-l mem", None)  # PBS refuses it beside select. It has set the job's memory.
    # Chunks that a directive counts are placed as its author is used to.
    is_counted = _directed_nodes(given, shape)
    if shape.job_nodes > 1 and "-l select" in request | given and not is_counted:
        request["-l place"] = "scatter"
    walltime = None if shape.walltime == NEVER else _clock(math.ceil(shape.walltime))
    asked = {"-q": shape.queue, "-A": shape.account, "-l qos": shape.qos, "-l walltime": walltime}
    options = {name: value for name, value in asked.items() if value} | request | {"-m": "n"}
    options = {name: value for name, value in options.items() if name not in skipped} | given
    # PBS shows a job's output only after its end, so the script writes the log itself.
    options |= {"-N": batch.tag, "-S": "/bin/bash", "-j": "oe", "-o": "/dev/null"}
    if batch.count > 1:  # PBS refuses an array of one, and one that may not be rerun.
        options |= {"-t" if torque else "-J": f"0-{batch.count - 1}", "-r": "y"}
    elif not batch.restartable:
        options["-r"] = "n"
    return [
        f"#PBS {name}{'=' if ' ' in name else ' '}{value}".rstrip()
        for name, value in _on_all_nodes(_filled(options, shape, skipped), shape).items()
    ]


def check(shape: JobShape, policy: Policy) -> None:
    check_one_queue(shape, "PBS")
    if "+" in (shape.gpu_type or ""):
        raise SpecError(f"gpu_type: to PBS, the + in {shape.gpu_type!r} adds nodes; remove it")
    given, skipped = _parse(shape.directives), _skipped(shape)
    check_allowed(policy, given, skipped, _ALLOWED_BY_DEFAULT, _SPEC_KEYS)
    memory(shape)


def memory(shape: JobShape) -> int | None:
    """A node's memory, where a directive sets it. Outside a chunk, `mem` is for the whole job."""
    given = _parse(shape.directives)
    in_chunk = _MEMORY.search(given.get("-l select", "").partition("+")[0])
    is_of_chunk = in_chunk and in_chunk[1] != "{memory}"
    size = in_chunk[1] if in_chunk and is_of_chunk else given.get("-l mem")
    if size is None or size == "{memory}":
        return None
    if _FIELD.search(size):  # Neither the site's limits nor the workers' would follow it.
        raise SpecError(f"directives: 'mem={size}' must be a size, or {{memory}} alone")
    asked = mebibytes(size, f"mem={size}") * 2**20
    return asked if is_of_chunk else asked // shape.job_nodes


def directed_keys(shape: JobShape) -> dict[str, Any]:
    """The keys of a spec, other than memory, that directives replace."""
    given = _parse(shape.directives)
    # Only here does the shape hold the keys of the user, the profile and the site together.
    _require_gpus(given, shape)
    if given.get("-q", "").startswith("@"):  # `-q @server` names no queue.
        del given["-q"]
    return replaced_keys(given, _SPEC_KEYS, duration, "01:30:00") | _directed_nodes(given, shape)


def _directed_nodes(given: Options, shape: JobShape) -> dict[str, int]:
    """A request for one chunk describes each of `nodes`. One for several sets that key."""
    if shape.job_nodes > 1 and _skipped(shape) & {"-l select", "-l nodes"}:
        raise SpecError("skip_directives: a job of several nodes needs its request; do not skip it")
    for name in given.keys() & _REQUESTS:
        chunks = _CHUNKS.fullmatch(given[name]) if name != "-l ncpus" else None
        if not chunks and shape.job_nodes > 1:
            raise SpecError(
                f"nodes: the directive '{name}={given[name]}' does not describe one node; "
                "write it as in -l select=1:ncpus={cores}:mem={memory}"
            )
        if chunks and (count := node_count(name, chunks[1] or "1")) > 1:
            return {"nodes": count}
    return {}


def _on_all_nodes(options: Options, shape: JobShape) -> Options:
    """Turn the request for one node into that for all of the job's."""
    if shape.job_nodes > 1:
        for name in options.keys() & _REQUESTS:
            if chunks := _CHUNKS.fullmatch(options[name]):
                options[name] = f"{shape.job_nodes}:{chunks[2]}".rstrip(":")
        if "-l mem" in options:
            options["-l mem"] = f"{math.ceil(shape.job_mem / 2**20) * shape.job_nodes}mb"
    return options


def server(queue: str | None, directives: Iterable[str]) -> str:
    """The server that a job's `QUEUE@SERVER` names. Empty for the default server."""
    return (_parse(directives).get("-q") or queue or "").partition("@")[2]


def _require_gpus(given: Options, shape: JobShape) -> None:
    """Raise `SpecError` if a directive replaces the request, and leaves out the job's GPUs."""
    request, skipped = next((name for name in _REQUESTS if name in given), None), _skipped(shape)
    if not (request and shape.gpus) or skipped & {"-l ngpus", "-l gpus"}:
        return
    first_chunk = " ".join(f"{name}={value.partition('+')[0]}" for name, value in given.items())
    shown = f"the directive '{request}={given[request]}'"
    fixed = max(map(int, _GPUS.findall(first_chunk)), default=0)
    if "{gpus}" not in first_chunk and fixed < shape.job_gpus:
        resource = "gpus" if request == "-l nodes" else "ngpus"
        raise SpecError(
            f"gpus: a job needs {shape.job_gpus}, and {shown} asks for {fixed}; write "
            f"{resource}={{gpus}} in it, or set skip_directives: [{resource}] if the queue gives "
            "GPUs unasked"
        )
    if shape.gpu_type and not {shape.gpu_type, "{gpu_type}"} & set(re.split("[ :=]", first_chunk)):
        raise SpecError(f"gpu_type: {shown} has no {{gpu_type}}; add it, or drop gpu_type")


def _filled(options: Options, shape: JobShape, skipped: set[str]) -> Options:
    """Fill in the fields. A part between colons goes if its field is empty, or it is skipped."""
    values = {
        "cores": shape.job_cpu,
        "memory": f"{math.ceil(shape.job_mem / 2**20)}mb",
        "gpus": shape.job_gpus,
        "gpu_type": shape.gpu_type,
    }

    def stays(part: str) -> bool:
        named = _FIELD.findall(part)
        dropped = named and f"-l {part.partition('=')[0]}" in skipped
        return not dropped and all(values[field] for field in named)

    filled = {}
    for name, value in options.items():
        if parts := list(filter(stays, value.split(":"))):
            filled[name] = _FIELD.sub(lambda field: str(values[field[1]]), ":".join(parts))
    return filled


def _parse(items: Iterable[str]) -> Options:
    """Options by name. A later option replaces an earlier one of its kind."""
    options: Options = {}
    for item in items:
        for name, value in _split(item):
            if name in _OURS:
                raise SpecError(f"directives: {item!r} is Kluster's to set; remove it")
            if name in ("-v", "-V"):
                raise SpecError(f"directives: {item!r} shows variables to every user; use env")
            if value and not re.fullmatch(VALUE, _FIELD.sub("0", value), re.ASCII):
                raise SpecError(
                    f"directives: {item!r} holds a space, shell syntax or an unknown field; "
                    "the fields are {cores}, {memory}, {gpus} and {gpu_type}"
                )
            if name in _REQUESTS:
                options = {other: text for other, text in options.items() if other not in _REQUESTS}
            options[name] = value
    return options


def _split(item: str) -> list[tuple[str, str]]:
    wrong = SpecError(f"directives: {item!r} is not a qsub option; write it as in -l place=pack")
    try:
        options, rest = getopt.getopt(words(item, "#PBS", wrong), _LETTERS)
    except getopt.GetoptError:
        raise wrong from None
    if rest or not options:
        raise wrong
    found = []
    for letter, value in options:
        if letter not in _KEYED:
            if not value and f"{letter[1]}:" in _LETTERS:
                raise wrong
            found.append((letter, value))
            continue
        # Every comma starts a resource of its own, so none can hide in another's value.
        for pair in value.split(","):
            if not (keyed := re.fullmatch(r"([A-Za-z][\w-]*)=(.+)", pair, re.ASCII)):
                raise wrong
            found.append((f"{letter} {keyed[1]}", keyed[2]))
    return found


def _skipped(shape: JobShape) -> set[str]:
    return skipped_by_qsub(shape, "#PBS", ("-q", "-A", "-m"), r"[A-Za-z][\w-]*")


def _clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
