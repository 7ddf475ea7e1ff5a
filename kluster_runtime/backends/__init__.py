"""The table of backends. Other packages add theirs through an entry point."""

import os
import shutil
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from ..errors import SpecError
from ..spec.model import nearest
from .account import Account, BlockingAccount, blocking, variables
from .base import Backend, OwnJob

ENTRY_POINTS = "kluster.backends"
BACKENDS = {
    "local": f"{__name__}.local:Local",
    "slurm": f"{__name__}.slurm:Slurm",
    "pbs": f"{__name__}.pbs:Pbs",
    "flux": f"{__name__}.flux:Flux",
    "htcondor": f"{__name__}.htcondor:HTCondor",
    "gridengine": f"{__name__}.gridengine:GridEngine",
    "lsf": f"{__name__}.lsf:Lsf",
    "allocation": f"{__name__}.allocation:Allocation",
    "kubernetes": f"{__name__}.kubernetes:Kubernetes",
}


def make_backend(name: str) -> Backend:
    """Import and make the backend of this kind. No package can replace a built-in one."""
    known = BACKENDS
    if name not in known:
        known = BACKENDS | {it.name: it.value for it in entry_points(group=ENTRY_POINTS)}
    if name not in known:
        raise SpecError(f"backend: there is no {name!r}; {nearest(name, known)}")
    try:
        backend = EntryPoint(name, known[name], ENTRY_POINTS).load()()
    except (ImportError, AttributeError, TypeError) as error:
        raise SpecError(f"backend: {name!r} ({known[name]}) does not load: {error}") from error
    if not isinstance(backend, Backend):
        raise SpecError(f"backend: {known[name]} is not a subclass of {Backend.__module__}.Backend")
    return backend


def backend_here(otherwise: str = "local") -> str:
    """The batch system whose commands are on the PATH."""
    # A Flux may be running inside another system's job, and Grid Engine has all of PBS's commands.
    names = ["flux"] * ("FLUX_URI" in os.environ)
    names += ["slurm", "gridengine", "pbs", "lsf", "htcondor", "flux"]
    found = (it for it in names if all(map(shutil.which, make_backend(it).commands)))
    return next(found, otherwise)


def own_job() -> OwnJob | None:
    """The batch job that this process is in. Its system is asked once for each job."""
    return _own_job(tuple(variables.of_own_job(os.environ).items()))


@cache
def _own_job(environ: tuple[tuple[str, str], ...]) -> OwnJob | None:
    return blocking(find_own_job(BlockingAccount(variables.for_commands(os.environ))))


async def find_own_job(account: Account) -> OwnJob | None:
    """Ask the batch system for it now. Raises `BackendError` if the job is over."""
    environ = variables.of_own_job(os.environ)
    for name in ("flux", "slurm", "pbs") if environ else ():  # A Flux may be inside the others.
        if job := await make_backend(name).own_job(account, environ):
            return job
    return None
