"""The resource manager that this shell reaches, for `KLUSTER_CONTRACT=NAME pytest tests/contract`.

KLUSTER_CONTRACT_KEYS holds group keys for every job, and KLUSTER_CONTRACT_GPU those that get GPUs.
"""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import yaml

from kluster_runtime.backends import make_backend

from .bed import Bed


@contextmanager
def opened(folder):
    name = os.environ["KLUSTER_CONTRACT"]
    # Compute nodes must see it, and what they logged is worth keeping.
    shared = os.environ.get("KLUSTER_CONTRACT_DIR") or Path.home()
    yield Bed(
        name,
        make_backend(name),
        Path(tempfile.mkdtemp(prefix="kluster-contract-", dir=shared)).absolute(),
        keys=yaml.safe_load(os.environ.get("KLUSTER_CONTRACT_KEYS", "")) or {},
        gpu=yaml.safe_load(os.environ.get("KLUSTER_CONTRACT_GPU", "")),
        impossible={"queue": "kluster-no-such-queue"},
        on_this_host=False,
        patience=float(os.environ.get("KLUSTER_CONTRACT_WAIT", 900)),
    )
