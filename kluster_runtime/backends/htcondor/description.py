"""A batch's submit description. It becomes the jobs' ads, which every user of the pool can read."""

import json
import math
import pwd
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...spec.units import NEVER
from ..base import JobBatch, Refused
from ..script import image_name
from . import directives
from .replies import PAUSES
from .sandbox import NO_PYTHON, PYTHON_COPY

_CREATORS_FOLDERS = "KLUSTER_WORKDIR"  # As in agent/startup/workdir.py.
_DISK_FOR_A_WORKER = 2 * 2**30
_LACKS_PYTHON = f"ExitCode =?= {NO_PYTHON} && MY.KlusterRestarts == 0"
# Left alone, HTCondor runs an evicted job again, and keeps a held one until it is released.
_IS_OVER = (
    "(MY.NumJobStarts ?: 0) > MY.KlusterRestarts || "
    f"!member(MY.HoldReasonCode ?: MY.LastHoldReasonCode ?: 1, {{{', '.join(map(str, PAUSES))}}})"
    f" && (MY.HoldReasonSubCode ?: MY.LastHoldReasonSubCode) =!= {NO_PYTHON}"
)
_AWAITS_PYTHON = (
    f"JobStatus == 5 && HoldReasonSubCode =?= {NO_PYTHON} && time() - EnteredCurrentStatus < 3600"
)


def describe(batch: JobBatch, inputs: Sequence[str], python_disk: int) -> str:
    """`inputs` are names in the batch's folder. `python_disk` is KiB for a copy of our Python."""
    shape, given = batch.shape, directives.parse(batch.shape.directives)
    disk = _DISK_FOR_A_WORKER * shape.per_node // 2**10
    request = {
        "request_cpus": shape.job_cpu,
        "request_memory": math.ceil(shape.job_mem / 2**20),
        "request_disk": f"{disk} + TransferInputSizeMB * 1024 + MY.KlusterPythonDisk",
        "request_gpus": shape.job_gpus,
        "accounting_group": shape.account,
        "allowed_job_duration": shape.walltime != NEVER and math.ceil(shape.walltime),
        "container_image": batch.image and _image(batch, batch.image),
        "batch_name": batch.tag,
        # Without this, a job that is held or removed leaves no log.
        "stream_output": "true",
    }
    left_out = directives.skipped(shape)
    lines = {key: str(value) for key, value in request.items() if value and key not in left_out}
    for key, value in given:
        is_size = key in ("request_memory", "request_disk")
        lines[key] = f"{math.ceil(directives.size(key, value) / 2**10)}K" if is_size else value

    def all_of(key: str, *ours: str) -> list[str]:
        return [f"({it})" for it in (*ours, *(value for name, value in given if name == key))]

    typed = [f'regexp("{_loosely(shape.gpu_type)}", DeviceName, "i")'] if shape.gpu_type else []
    theirs = (
        it for key, value in given if key == "transfer_input_files" for it in value.split(",")
    )
    removed = f"JobStatus != 2 && MY.KlusterIsOver && !({_AWAITS_PYTHON})"
    lines |= {
        "executable": batch.script.name,
        "should_transfer_files": "YES",
        "when_to_transfer_output": "ON_EXIT",
        "transfer_input_files": ", ".join([*inputs, *(_input(batch, it.strip()) for it in theirs)]),
        "transfer_output_files": '""',
        "require_gpus": " && ".join(all_of("require_gpus", *typed)),
        "requirements": " && ".join(all_of("requirements", "!MY.KlusterIsOver")),
        "periodic_remove": " || ".join(all_of("periodic_remove", removed)),
        "+KlusterTag": json.dumps(batch.tag),
        "+KlusterIsOver": _IS_OVER,
        "+KlusterRestarts": "0",
        "+KlusterPythonDisk": str(python_disk),
    }
    if PYTHON_COPY in inputs:
        lines |= {
            "on_exit_hold": _LACKS_PYTHON,
            "on_exit_hold_subcode": str(NO_PYTHON),
            "on_exit_hold_reason": '"Kluster is about to send this job its Python"',
        }
    written = [
        f"{key} = {value.replace('$', '$(DOLLAR)')}" for key, value in lines.items() if value
    ]
    numbered = ["arguments = $(Process)", f"output = {batch.name}.$(Process).log"]
    return "\n".join([*written, *numbered, f"queue {batch.count}\n"])


def _loosely(gpu_type: str) -> str:
    """A pattern by which `rtx_4090` finds "GeForce RTX 4090", and `a10` does not find an A100."""
    return f"(?<![a-z0-9]){'.?'.join(re.findall('[A-Za-z0-9]+', gpu_type))}(?![a-z0-9])"


def _image(batch: JobBatch, image: str) -> str:
    name = image_name(image)
    return _listable(name if "://" in name else _path(batch, "~", name), "environment.image")


def _input(batch: JobBatch, name: str) -> str:
    """A relative path starts where the cluster was created, as it would for the user's own job."""
    if "://" in name or not name:
        return name
    folder = "~"
    with suppress(KeyError, ValueError, TypeError, IndexError):
        folder = str(json.loads(batch.shape.env[_CREATORS_FOLDERS])[0])
    # With a slash at its end, a folder's files are sent without the folder.
    return _listable(_path(batch, folder, name) + "/" * name.endswith("/"), "transfer_input_files")


def _path(batch: JobBatch, folder: str, name: str) -> str:
    home = batch.account.env.get("HOME") or pwd.getpwuid(batch.account.uid).pw_dir
    return str(Path(*(re.sub("^~(?=/|$)", lambda _: home, it) for it in (folder, name))))


def _listable(path: str, key: str) -> str:
    """HTCondor's lists have no quoting, and it expands `$$(...)` in every part of an ad."""
    if unusable := re.search(r"[,\x00-\x1f]|\$\$\(|[\\\s]$", path):
        raise Refused(f"{key}: HTCondor cannot send {path!r}, for its {unusable[0]!r}; rename it")
    return path
