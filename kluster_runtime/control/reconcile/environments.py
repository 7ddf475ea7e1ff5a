"""The environment that each of a cluster's jobs starts in. A cluster keeps it until it ends."""

import sys
from pathlib import Path

from ...errors import SpecError
from ...spec.cluster import Environment
from ...spec.site import SiteConfig
from ..model.records import ClusterRecord, JobEnvironment


def _python_of_this_release() -> str:
    """This Python, past a link to its venv: an upgrade switches that link to another release.

    Other links in the path stay as they are, since compute nodes may not have their targets.
    """
    venv, python = Path(sys.prefix), Path(sys.executable)
    if venv.is_symlink() and python.is_relative_to(venv):
        return str(venv.parent / venv.readlink() / python.relative_to(venv))
    return sys.executable


_GATEWAYS_PYTHON = _python_of_this_release()


def pin_environment(record: ClusterRecord, group: str, site: SiteConfig) -> None:
    """Note in the record what the environment of a group, or the scheduler, stands for today."""
    record.environments[group] = _look_up(record, group, site, former=False)


def environment_of(record: ClusterRecord, group: str, site: SiteConfig) -> JobEnvironment:
    """The environment of a group or of the scheduler. Kluster 0.1's records have no pins."""
    return record.environments.get(group) or _look_up(record, group, site, former=True)


def _look_up(
    record: ClusterRecord, group: str, site: SiteConfig, *, former: bool
) -> JobEnvironment:
    choice = record.spec.shapes()[group].environment
    if choice and choice.dask:  # A job that builds its own starts in the default.
        default = site.for_backend(record.spec.backend_of(group)).defaults.environment
        base = Environment(image=choice.image) if choice.image else default
        choice = None if base and (base.dask or base.conda) else base
    if choice is None:
        return JobEnvironment(python=sys.executable if site.personal else _GATEWAYS_PYTHON)
    if choice.conda:  # The job finds its Python. Any `setup` gets it the login profile's variables.
        return JobEnvironment(python="python", setup=[] if choice.conda[0] in "/~" else ["true"])
    if choice.name is None:
        return JobEnvironment(python=choice.python or "python", image=choice.image)
    if not (offered := site.environments.get(choice.name)):
        raise SpecError(f"environment: this site no longer offers {choice.name!r}")
    python = (former and offered.former_python) or offered.python
    return JobEnvironment(python=python, image=offered.image, env=offered.env, setup=offered.setup)
