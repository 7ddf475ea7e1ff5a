"""Which of the site's environments a job gets, and whether a cluster's go together."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from ..errors import SpecError
from .cluster import SCHEDULER, ClusterSpec, Environment, Group, JobShape, Versions
from .model import nearest
from .policy import Policy, SiteEnvironment

Shape = TypeVar("Shape", bound=JobShape)


def check_offered(environment: Environment | None, policy: Policy) -> None:
    if environment and environment.name and environment.name not in policy.environments:
        name = environment.name
        own = "requirements" if name.endswith((".txt", ".in")) else "conda"
        own += ": NAME" if name.endswith((".yml", ".yaml")) else f": {name}"
        choices = nearest(name, policy.environments)
        raise SpecError(
            f"environment: this site offers no {name!r}; {choices} (for your own, write {{{own}}})"
        )


def versions_of(environment: Environment | None, policy: Policy) -> Versions:
    """An environment's Dask and Python, as far as they are known before a job runs."""
    if offered := _offered(environment, policy):
        return offered.versions
    return Versions(dask=environment and environment.dask)


def with_environment(
    shape: Shape, policy: Policy, wanted: Versions, *, named: bool, needs_image: bool
) -> Shape:
    """Unless `named`, the shape's environment is a default, and yields to one that suits better."""
    if not named:
        shape = shape.changed(environment=_suited(shape, policy, wanted, needs_image))
    offered = _offered(shape.environment, policy)
    if not (shape.gpus and offered and offered.gpu_vendor):
        return shape
    if "gpu_vendor" in shape.model_fields_set and shape.gpu_vendor != offered.gpu_vendor:
        assert shape.environment
        raise SpecError(
            f"gpu_vendor: is {shape.gpu_vendor}, and the environment {shape.environment.name!r} "
            f"is for {offered.gpu_vendor}; change one of them"
        )
    return shape.changed(gpu_vendor=offered.gpu_vendor)


def check_agreement(scheduler: JobShape, groups: Mapping[str, JobShape], policy: Policy) -> None:
    ours = versions_of(scheduler.environment, policy)
    for name, group in groups.items():
        if not (theirs := versions_of(group.environment, policy)).agree(ours):
            raise SpecError(
                f"groups.{name}.environment: has {theirs}, and that of the {SCHEDULER} has "
                f"{ours}; give both the same versions"
            )


def way_to_environment(spec: ClusterSpec, groups: Sequence[Group]) -> dict[str, Any]:
    """The keys of a group by which the scheduler finds or builds the environment that they share.

    `setup` and `env` at the top of a spec are the group's, while `environment` there is for both.
    A scheduler with none takes a group's `sync`, since it too needs the client's versions.
    """
    named = [it.environment for it in sorted(groups, key=lambda it: it.gpus) if it.environment]
    ours = spec.scheduler.environment or spec.environment
    ours = ours or next((it for it in named if it.sync), None)
    sharing = [it for it in groups if (it.environment or spec.environment) == ours]
    if not (ours and sharing):
        return {}
    group = min(sharing, key=lambda it: it.gpus)
    if ours.conda and ours.conda[0] not in "/~":
        return {"env": group.env, "setup": [] if spec.scheduler.setup else group.setup}
    return {"env": build_variables(ours, group.env), "environment": ours} if ours.dask else {}


def build_variables(environment: Environment, env: Mapping[str, str]) -> dict[str, str]:
    """Those of a job's variables that say where to build its environment, and from what."""
    used = {"KLUSTER_BUILDS", *re.findall(r"\$\{(\w+)\}", str(environment.requirements))}
    return {key: it for key, it in env.items() if key.startswith("UV_") or key in used}


def _offered(environment: Environment | None, policy: Policy) -> SiteEnvironment | None:
    return policy.environments.get(environment.name or "") if environment else None


def _suited(
    shape: JobShape, policy: Policy, wanted: Versions, needs_image: bool
) -> Environment | None:
    """The site's environment that has the `wanted` versions, and the libraries for the GPUs."""
    default = shape.environment
    usual = _offered(default, policy)
    matching = {
        name: it
        for name, it in policy.environments.items()
        if it.dask and it.versions.agree(wanted) and (it.image or not needs_image)
    }
    fits = versions_of(default, policy).agree(wanted) if default else not wanted.dask
    if shape.gpus:
        # Where the spec names no vendor, that of the site's default holds.
        unsaid = "gpu_vendor" not in shape.model_fields_set
        vendor = (unsaid and usual and usual.gpu_vendor) or shape.gpu_vendor
        if fits and usual and usual.gpu_vendor == vendor:
            return default
        if name := next((key for key, it in matching.items() if it.gpu_vendor == vendor), None):
            return Environment(name=name)
        matching = {name: it for name, it in matching.items() if it.gpu_vendor is None}
        fits = fits and not (usual and usual.gpu_vendor)
    if fits or not matching:
        return default
    plain = [name for name, it in matching.items() if it.gpu_vendor is None]
    return Environment(name=(plain or list(matching))[0])
