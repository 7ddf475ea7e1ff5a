"""The options of `flux submit`: ours from a job's shape, and the user's, checked."""

import math
from typing import Any

from ...errors import SpecError
from ...spec.cluster import JobShape
from ...spec.policy import Policy
from ...spec.units import NEVER
from ..base import JobBatch
from ..directives import LongOptions, check_allowed, check_one_queue, dashed, replaced_keys
from .replies import duration

_SHORT = {
    "B": "bank", "c": "cores-per-task", "g": "gpus-per-task", "n": "ntasks", "N": "nodes",
    "o": "setopt", "q": "queue", "S": "setattr", "t": "time-limit", "x": "exclusive",
}  # fmt: skip
_OURS = (
    "bcc", "cc", "cwd", "dry-run", "env", "env-file", "env-remove", "error", "help", "job-name",
    "list-plugins", "log", "log-stderr", "output", "progress", "quiet", "wait", "wait-event",
    "watch",
)  # fmt: skip
_ALLOWED_BY_DEFAULT = ("--begin-time", "--requires", "--urgency")
_SPEC_KEYS = {
    "--bank": "account", "--cores-per-task": "cores", "--gpus-per-task": "gpus",
    "--nodes": "nodes", "--queue": "queue", "--time-limit": "walltime",
}  # fmt: skip
_OPTIONS = LongOptions(
    called="an option of flux submit",
    prefix="#flux:",
    short=_SHORT,
    ours=_OURS,
    need_value=[it[2:] for it in (*_ALLOWED_BY_DEFAULT, *_SPEC_KEYS, "--setattr", "--setopt")],
    forms={"requires": r"[\w.,:|&\[\] -]+"},
)
# All that is stored with the job. Its script reads the rest from a file.
_STORED = ("HOME", "LOGNAME", "PATH", "SHELL", "USER")
_NOTICE = 10


def options(batch: JobBatch, walltime: float) -> list[str]:
    """The options for a batch. Flux puts each job's index in the place of `{cc}`."""
    shape = batch.shape
    given = _OPTIONS.parse(shape.directives, "directives")
    limited = walltime != NEVER
    # At its time limit a job gets SIGALRM, which would leave a head no time to end its workers.
    notice = limited and not batch.restartable and walltime > 6 * _NOTICE
    request = {
        "queue": shape.queue,
        "bank": shape.account,
        "nodes": shape.job_nodes,
        "ntasks": shape.job_nodes,
        "cores-per-task": shape.job_cpu,
        "gpus-per-task": shape.job_gpus,
        "time-limit": limited and f"{math.ceil(walltime)}s",
        "signal": notice and f"TERM@{_NOTICE}s",
    }
    replaced = _OPTIONS.skipped(shape) | {name for name, _ in given}
    asked = [(name, str(it)) for name, it in request.items() if it and name not in replaced]
    typed = [("requires", shape.gpu_type)] if shape.gpu_type else []
    return [
        *(_word(name, value) for name, value in (*asked, *typed, *given)),
        f"--job-name={batch.tag}.{{cc}}",
        f"--cc=0-{batch.count - 1}" if batch.count > 1 else "--cc=0",
        f"--output={batch.folder}/{batch.name}.{{cc}}.log",
        "--setopt=output.mode=append",
        "--env=-*",
        *(f"--env={name}" for name in _STORED),
    ]


def check(shape: JobShape, policy: Policy) -> None:
    check_one_queue(shape, "Flux")
    if shape.qos:
        raise SpecError("qos: Flux has none; remove it, or choose a queue or an account")
    skipped = dashed(_OPTIONS.skipped(shape))
    check_allowed(policy, _given(shape), skipped, _ALLOWED_BY_DEFAULT, _SPEC_KEYS)


def directed_keys(shape: JobShape) -> dict[str, Any]:
    """The keys of a spec that directives replace. To `--time-limit`, a bare number is minutes."""
    return replaced_keys(_given(shape), _SPEC_KEYS, lambda text: duration(text, "m"), "90m")


def _given(shape: JobShape) -> dict[str, str | None]:
    return {f"--{name}": value for name, value in _OPTIONS.parse(shape.directives, "directives")}


def _word(name: str, value: str | None) -> str:
    if value is None:
        return f"--{name}"
    # Flux joins all requirements into one expression, where an `or` would undo the others.
    return f"--{name}=({value})" if name == "requires" else f"--{name}={value}"
