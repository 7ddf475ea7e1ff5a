"""One module for each resource manager."""

from ..errors import SpecError
from ..spec.model import nearest
from .base import Backend
from .local import Local
from .slurm import Slurm

BACKENDS: dict[str, type[Backend]] = {"local": Local, "slurm": Slurm}


def make_backend(name: str) -> Backend:
    if name not in BACKENDS:
        raise SpecError(f"backend: there is no {name!r}; {nearest(name, BACKENDS)}")
    return BACKENDS[name]()
