"""The `#SBATCH` lines of a job: ours from its shape, and the user's, checked."""

import math
import re
from collections.abc import Iterable
from typing import Any

from ...errors import SpecError
from ...spec.cluster import JobShape
from ...spec.policy import ANY, Policy
from ...spec.units import NEVER
from ..base import JobBatch
from ..directives import (
    VALUE,
    LongOptions,
    check_allowed,
    dashed,
    mebibytes,
    node_count,
    replaced_keys,
)
from .replies import time_limit

Options = dict[str, str | None]

_SHORT = {
    "a": "array", "A": "account", "b": "begin", "c": "cpus-per-task", "C": "constraint",
    "d": "dependency", "D": "chdir", "e": "error", "G": "gpus", "H": "hold", "i": "input",
    "J": "job-name", "k": "no-kill", "L": "licenses", "M": "clusters", "n": "ntasks",
    "N": "nodes", "o": "output", "O": "overcommit", "p": "partition", "q": "qos", "Q": "quiet",
    "s": "oversubscribe", "t": "time", "w": "nodelist", "W": "wait", "x": "exclude",
}  # fmt: skip
_OURS = (
    "array", "chdir", "error", "export", "job-name", "open-mode", "output",
    "quiet", "test-only", "uid", "wait", "wrap",
)  # fmt: skip
_ALLOWED_BY_DEFAULT = (
    "begin", "comment", "constraint", "exclude", "hint", "hold", "mail-type", "mail-user",
    "mem", "mem-per-cpu", "nice", "no-requeue", "nodelist", "prefer", "requeue", "tmp", "wckey",
)  # fmt: skip
_FLAGS = ("hold", "nice", "no-requeue", "requeue")
_SPEC_KEYS = {
    "--account": "account", "--cpus-per-task": "cores", "--gpus": "gpus", "--gres": "gpus",
    "--nodes": "nodes", "--partition": "queue", "--qos": "qos", "--time": "walltime",
}  # fmt: skip
# Slurm refuses a job that has two options of one kind.
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
_GPUS = ("gpus", "gpus-per-node", "gpus-per-task")

_FEATURES = r"[\w.,:*|&()\[\]-]+"
_PHRASE = r"[\w.,:=@%+/ -]+"
_OPTIONS = LongOptions(
    called="an sbatch option",
    prefix="#SBATCH",
    short=_SHORT,
    ours=_OURS,
    need_value={*_ALLOWED_BY_DEFAULT, *(option[2:] for option in _SPEC_KEYS)} - set(_FLAGS),
    forms={"constraint": _FEATURES, "prefer": _FEATURES, "comment": _PHRASE},
)


def header(batch: JobBatch) -> list[str]:
    shape = batch.shape
    given = _parse(shape.directives)
    request: Options = {
        "partition": shape.queue,
        "account": shape.account,
        "qos": shape.qos,
        "nodes": str(shape.job_nodes),
        "ntasks": str(
            node_count("--nodes", given["nodes"]) if "nodes" in given else shape.job_nodes
        ),
        "cpus-per-task": str(shape.job_cpu),
        "time": "UNLIMITED" if shape.walltime == NEVER else str(math.ceil(shape.walltime / 60)),
    }
    if not given.keys() & _MEMORY:
        request["mem"] = f"{math.ceil(shape.job_mem / 2**20)}M"
    if shape.gpus and not given.keys() & _GPUS:
        request["gres"] = ":".join(filter(None, ["gpu", shape.gpu_type, str(shape.job_gpus)]))
        if given.get("gres") and "gpu" not in re.split("[,:]", str(given["gres"])):
            given["gres"] = f"{request['gres']},{given['gres']}"
    skipped = _OPTIONS.skipped(shape)
    asked = {name: value for name, value in request.items() if value and name not in skipped}
    index = "%a" if batch.count > 1 else "0"
    ours: Options = {
        "job-name": batch.tag,
        "output": f"{str(batch.folder).replace('%', '%%')}/{batch.name}.{index}.log",
        "open-mode": "append",
    }
    if batch.count > 1:
        ours["array"] = f"0-{batch.count - 1}"
    if not batch.restartable:
        given.pop("requeue", None)
    if "requeue" not in given:  # Slurm holds a requeued job back for two minutes, and no new one.
        ours["no-requeue"] = None
    # The user's come last: an option that lacks its value takes the next line for it.
    options = ours | {name: value for name, value in asked.items() if name not in given} | given
    return [_line(name, value) for name, value in options.items()]


def check(shape: JobShape, policy: Policy) -> None:
    given, skipped = _parse(shape.directives), _OPTIONS.skipped(shape)
    check_allowed(policy, dashed(given), dashed(skipped), dashed(_ALLOWED_BY_DEFAULT), _SPEC_KEYS)
    allowed = policy.allow.directives or ()
    if ANY not in allowed and any(given.get(name) == "0M" for name in _MEMORY):
        raise SpecError("directives: a memory of 0 takes all of a node's; give a size")
    if "mem" in skipped and policy.limits.per_user.memory and not given.keys() & _MEMORY:
        raise SpecError(
            "skip_directives: without '--mem' the site's memory limit cannot be held; "
            "add --mem-per-cpu to directives"
        )


def memory(shape: JobShape) -> int | None:
    """The job's memory, where a directive sets it."""
    given = _parse(shape.directives)
    for name, times in zip(_MEMORY, (1, shape.job_cpu, shape.job_gpus), strict=True):
        if name in given:
            return _megabytes(name, given[name]) * 2**20 * times or None
    return None


def directed_keys(shape: JobShape) -> dict[str, Any]:
    """The keys of a spec, other than memory, that directives replace."""
    given = _parse(shape.directives)
    typed = {f"--{name}": value for name, value in given.items()}
    keys = replaced_keys(typed, _SPEC_KEYS, time_limit, "01:30:00")
    if cpus := given.get("cpus-per-task"):
        if not re.fullmatch("0*[1-9][0-9]{0,4}", cpus):
            raise SpecError(f"directives: '--cpus-per-task={cpus}' is not a number of cores")
        keys["job_cpu"] = int(cpus)
    if (nodes := keys.get("nodes", shape.job_nodes)) > 1:
        _check_every_node(given, shape, nodes)
    return keys


def _check_every_node(given: Options, shape: JobShape, nodes: int) -> None:
    """Refuse the options for a whole job that would leave some of its nodes without workers."""
    if "nodes" in _OPTIONS.skipped(shape) and "nodes" not in given:
        raise SpecError("skip_directives: a job of several nodes needs --nodes; do not skip it")
    for name, needed in (("ntasks", nodes), ("gpus", nodes * shape.job_gpus)):
        count = re.search(r"(?:^|:)([0-9]{1,9})$", given.get(name) or "")
        if count and int(count[1]) < needed:
            raise SpecError(
                f"directives: '--{name}={given[name]}' is for the whole job, whose {nodes} nodes "
                f"need {needed}; remove it"
            )


def clusters(directives: Iterable[str]) -> list[str]:
    """The other clusters that sbatch may send such a job to."""
    given = _parse(directives)
    return list(filter(None, (given.get("clusters") or given.get("cluster") or "").split(",")))


def _parse(items: Iterable[str]) -> Options:
    """Options by their long names. A later one replaces an earlier one of its kind."""
    options: Options = {}
    for name, value in _OPTIONS.parse(items, "directives"):
        if name in _MEMORY:
            options = {other: text for other, text in options.items() if other not in _MEMORY}
            value = f"{_megabytes(name, value)}M"
        options[name] = value
    return options


def _megabytes(name: str, value: str | None) -> int:
    """Read a memory option. A bare number is in Slurm's own unit."""
    if re.fullmatch("0[KMGT]?", str(value), re.I):
        return 0  # All of the node's.
    size = f"{value}M" if str(value).isdigit() else str(value)
    return mebibytes(size, f"--{name}={value or ''}")


def _line(name: str, value: str | None) -> str:
    if value is None:
        return f"#SBATCH --{name}"
    quote = "" if re.fullmatch(VALUE, value) else '"'
    return f"#SBATCH --{name}={quote}{value}{quote}"
