"""The resource manager that this shell reaches, for `make test-contract BACKEND=NAME`.

KLUSTER_CONTRACT is its name, and KLUSTER_CONTRACT_BED holds fields of its `Bed`, as YAML.
"""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from kluster_runtime.backends import make_backend
from kluster_runtime.backends.account import variables

from .bed import Bed

MARKS = pytest.mark.timeout(0)  # A queue may be long. `patience` bounds each wait.

_FIELDS = ("folder", "keys", "gpu", "wide", "waiting", "impossible", "short_walltime", "patience")
_HOLD = {"slurm": "--hold", "pbs": "-h", "flux": "--urgency=hold", "gridengine": "-h", "lsf": "-H"}


@contextmanager
def opened(_):
    name = os.environ["KLUSTER_CONTRACT"]
    given = yaml.safe_load(os.environ.get("KLUSTER_CONTRACT_BED", "")) or {}
    if not (isinstance(given, dict) and given.keys() <= set(_FIELDS)):
        pytest.exit(f"BED is {given!r}; give a mapping with some of {', '.join(_FIELDS)}", 2)
    fields = {"on_this_host": False, "patience": 900}
    if name in _HOLD:
        fields |= {"waiting": {"directives": [_HOLD[name]]}, "impossible": {"queue": "nosuchqueue"}}
    # Compute nodes must see it, and what they logged is worth keeping.
    shared = Path(given.pop("folder", "~")).expanduser().absolute()
    folder = Path(tempfile.mkdtemp(prefix="kluster-contract-", dir=shared))
    env = variables.for_commands(os.environ)
    backend = make_backend(name)
    fields |= {"python": "python"} if backend.transport else {}  # That of the image in `keys`.
    yield Bed(name, backend, folder, env, **fields | given)
