"""`kluster gateway in-use`: the Pythons and images that must not be deleted yet."""

from collections.abc import Iterator
from contextlib import suppress

from ...control.model.records import JobEnvironment
from ...control.reconcile.environments import environment_of
from ...control.storage.store import read_not_ended
from ...errors import SpecError
from ...spec.cluster import Environment
from ...spec.policy import SiteEnvironment
from ...spec.site import SiteConfig
from ..process.state import StateDir

_Named = Environment | SiteEnvironment | JobEnvironment | None


def pythons_and_images(site: SiteConfig) -> list[str]:
    found: set[str] = set()
    for environment in filter(None, (*_offered(site), *_used(site))):
        if environment.image:
            found.add(environment.image)
        # Not a version to build, nor a name that is looked up on the job's PATH.
        if environment.python and "/" in environment.python:
            found.add(environment.python)
    return sorted(found)


def _offered(site: SiteConfig) -> Iterator[_Named]:
    yield from site.environments.values()
    yield from (profile.environment for profile in site.profiles.values())
    for defaults in (site.defaults, *(it.defaults for it in site.backends.values())):
        yield from (it.environment for it in (defaults, defaults.group, defaults.scheduler))


def _used(site: SiteConfig) -> Iterator[_Named]:
    state = StateDir(site.state_dir)
    # The clusters of a backup that waits for the gateway's restart may still run.
    for store in (state.restore / state.store.name, state.store):
        for record in read_not_ended(store):
            for group, shape in record.spec.shapes().items():
                yield shape.environment
                with suppress(SpecError):  # It has no pin, and the site has removed the name.
                    yield environment_of(record, group, site)
