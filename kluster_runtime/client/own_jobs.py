"""Jobs that the client submits itself: a personal head, and the doctor's."""

import os
import re
import secrets
import sys
from collections.abc import Sequence
from pathlib import Path

from ..backends import script
from ..backends.account import BlockingAccount, blocking
from ..backends.base import Backend, Step
from ..spec.cluster import JobShape

# These would change a request, hide a job, or belong to the allocation that the caller is in.
_NOT_INHERITED = re.compile(
    r"(SLURM(?!_CONF)|SBATCH|SALLOC|SRUN|SQUEUE|SCANCEL|SCONTROL|PMIX?|KLUSTER)D?_.*"
)
_OF_AN_ALLOCATION = re.compile(r"TMPDIR|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL")


def own_account() -> BlockingAccount:
    """With the caller's environment, as their own sbatch would pass it on."""
    in_job = "SLURM_JOB_ID" in os.environ
    return BlockingAccount(
        {
            name: value
            for name, value in os.environ.items()
            if not _NOT_INHERITED.fullmatch(name)
            and not (in_job and _OF_AN_ALLOCATION.fullmatch(name))
            and not re.search("[\ud800-\udfff]", name + value)
        }
    )


def new_tag(name: str) -> str:
    return f"kluster-{name}-{secrets.token_hex(6)}"


def submit_kluster(
    backend: Backend, shape: JobShape, folder: Path, name: str, tag: str, arguments: Sequence[str]
) -> str:
    """One job that runs `kluster ARGUMENTS` in this Python. Returns its id."""
    account = own_account()
    files = {"job.env": script.env_file(shape.env), "job.setup": script.setup_file(shape.setup)}
    blocking(account.write(folder, files))
    command = [sys.executable, "-P", "-m", "kluster_runtime", *arguments]
    step = Step(account, folder, name, tag, 1, shape, command, "job.env", "job.setup", False)
    return blocking(backend.submit(step))[0]
