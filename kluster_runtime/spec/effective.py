"""The spec in effect: the user's keys over the site's defaults, checked against its rules."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from ..errors import SpecError
from .cluster import DEFAULT_GROUP, SCHEDULER, ClusterSpec, Environment, Group, JobShape
from .environments import (
    check_agreement,
    check_offered,
    versions_of,
    way_to_environment,
    with_environment,
)
from .model import nearest
from .pods import POD_KEYS
from .policy import SYSTEM_KEYS, Allow, Policy
from .units import NEVER, format_memory, format_time
from .values import MAX_WORKERS, port_numbers

Shape = TypeVar("Shape", bound=JobShape)

Keys = dict[str, Any]

_PLACEMENT = (*SYSTEM_KEYS, "env")
_ALLOW_LISTS = {"queue": "queues", "account": "accounts", "qos": "qos", "gpu_type": "gpu_types"}
_SIZE = (
    "cores", "memory", "gpus", "gpu_type", "gpu_vendor", "processes", "nodes", "job_cpu", "job_mem",
)  # fmt: skip
_OWN_PORTS = ("worker_port", "nanny_port")
SCHEDULER_WALLTIME = 8 * 3600


class BackendRules(ABC):
    """What a backend has to say about a spec. Its errors are `SpecError`s that start with a key."""

    has_walltime = True
    has_queues = True
    has_pods = False
    has_nodes = False
    """Whether it can start one job's workers on several nodes."""

    @abstractmethod
    def check_directives(self, shape: JobShape, policy: Policy) -> None:
        """Raise `SpecError` for a directive that is malformed, or that the site does not allow."""

    def capacity(self, group: Group) -> int | None:
        """How many such workers there is room for, where that is known.

        Raises `SpecError` if the room can never grow, and is less than the group's minimum.
        """
        return None

    def directed_memory(self, shape: JobShape) -> int | None:
        """The job's memory, where a directive sets it."""
        return None

    def directed_keys(self, shape: JobShape) -> Keys:
        """The other keys that directives replace, as the batch system reads those directives."""
        return {}


def effective_spec(
    spec: ClusterSpec,
    policy: Policy,
    backends: Mapping[str, BackendRules],
    user_groups: frozenset[str] = frozenset(),
) -> ClusterSpec:
    """The spec with every key filled in. `backends` has each of the policy's, by name."""
    _check_backend(spec.backend, policy)
    environment = spec.environment or policy.defaults.environment
    check_offered(environment, policy)
    _check_python(spec.environment)
    asked = spec.groups or {DEFAULT_GROUP: Group()}
    # What the spec leaves open follows what it names; else the client; else the site's default.
    named = (spec.environment, *(it.environment for it in (spec.scheduler, *asked.values())))
    known = (
        *(versions_of(it, policy) for it in named),
        spec.client,
        versions_of(environment, policy),
    )
    wanted = next((it for it in known if it.dask), spec.client)

    def filled(shape: Shape, site: Policy, defaults: Keys, *layers: Keys) -> Shape:
        """`shape` over `layers`, over the defaults of its backend, whose policy is `site`."""
        rules = backends[site.backend]
        layers = (*layers, {"environment": spec.environment, "ports": spec.ports})
        _check_asked(shape, site, rules)
        check_offered(site.defaults.environment, site)
        chosen = any(it.get("environment") for it in (shape.set_keys(), *layers))
        sites = {"environment": site.defaults.environment, "ports": site.ports}
        shape = layered(shape, sites, defaults, *layers)
        _check_open(shape, site.ports)
        shape = with_environment(shape, site, wanted, named=chosen, needs_image=rules.has_pods)
        if rules.has_pods and shape.environment and shape.environment.conda:
            raise SpecError(
                "environment.conda: a pod has only what its image has; "
                "give {image: REF, python: PREFIX/bin/python}"
            )
        return _fill_job(shape.changed(backend=site.backend), site, rules)

    groups = {}
    for name, group in asked.items():
        with under(f"groups.{name}"):
            site = policy.for_backend(_backend_for(group, spec, policy, user_groups))
            rules = backends[site.backend]
            profile = _profile_keys(group, site, rules, user_groups)
            group = filled(group, site, site.defaults.group.set_keys(), profile)
            groups[name] = _fill_group(group, rules)

    with under(SCHEDULER):
        site = policy.for_backend(_backend_for(spec.scheduler, spec, policy, user_groups))
        # Where jobs run is the site's knowledge, so the scheduler shares it with the default group.
        placement = {k: v for k, v in site.defaults.group.set_keys().items() if k in _PLACEMENT}
        defaults = layered(site.defaults.scheduler, placement).set_keys()
        alike = [it for name, it in asked.items() if groups[name].backend == site.backend]
        env = {k: v for it in groups.values() for k, v in it.env.items() if k.startswith("DASK_")}
        layers = _agreed(alike), way_to_environment(spec, alike), {"env": env}
        scheduler = filled(spec.scheduler, site, defaults, *layers)
    if spec.match_versions:
        check_agreement(scheduler, groups, policy)

    timers = {"idle_timeout": policy.defaults.idle_timeout, "lease": policy.defaults.lease}
    spec = spec.changed(**timers | spec.set_keys()).changed(
        backend=spec.backend or policy.backend,
        environment=environment,
        scheduler=scheduler,
        groups=groups,
    )
    # Values that were derived have met no check, and a stored spec must open again.
    ClusterSpec.parse(spec.model_dump(mode="json"))
    return spec


def replaced_keys(
    asked: ClusterSpec, spec: ClusterSpec, backends: Mapping[str, BackendRules]
) -> list[str]:
    """A notice for each key that the user gave, and that does not take effect as it was given."""
    notices = []
    for name, given in asked.shapes().items():
        backend, keys = spec.backend_of(name), given.set_keys()
        path, rules = f"{'groups.' * (name != SCHEDULER)}{name}", backends[backend]
        for key, value in rules.directed_keys(spec.shapes()[name]).items():
            if keys.get(key) not in (None, value):
                shown = format_time(value) if key == "walltime" else value
                notices.append(f"{path}.{key}: a directive replaces it, with {shown}")
        if keys.get("memory", 0) > (memory := spec.shapes()[name].memory):
            limited = f"job_mem or a directive limits it to {format_memory(memory)}"
            notices.append(f"{path}.memory: {limited}; raise that too")
        for key in () if rules.has_queues else ("queue", "account", "qos"):
            if keys.get(key):
                notices.append(f"{path}.{key}: has no effect on the backend {backend}")
    return notices


def has_default_walltime(
    asked: ClusterSpec, name: str, shape: JobShape, rules: BackendRules
) -> bool:
    """Whether neither a key nor a directive chose the walltime. `shape` is the one in effect."""
    given = asked.shapes().get(name, JobShape()).model_fields_set
    return rules.has_walltime and "walltime" not in (*given, *rules.directed_keys(shape))


def _check_backend(name: str | None, policy: Policy) -> None:
    if name and name not in (offered := policy.backend_kinds()):
        raise SpecError(
            f"backend: this gateway runs {' and '.join(offered)}, not {name!r}; remove the key, "
            "or name the gateway `personal`"
        )


def _backend_for(
    shape: JobShape, spec: ClusterSpec, policy: Policy, user_groups: frozenset[str]
) -> str:
    """The shape's own backend; else its profile's; else the cluster's; else the site's choice."""
    is_group = isinstance(shape, Group)
    usual = (policy.defaults.group if is_group else policy.defaults.scheduler).backend
    # Specs often name the default backend, and the site's place for schedulers holds for those too.
    clusters = spec.backend if is_group or spec.backend != policy.backend else None
    name = shape.backend or clusters or usual or policy.backend
    profile = policy.profiles.get(getattr(shape, "profile", ""))
    if profile and profile.is_for(user_groups):
        name = shape.backend or profile.backend or name
        # A profile may grant more than `allow` does, and does so on one backend only.
        if name != (own := profile.backend or usual or policy.backend):
            raise SpecError(f"backend: the profile is for {own}, not {name}; set backend: {own}")
    _check_backend(name, policy)
    return name


def check_bounds(minimum: int, maximum: int, per_job: int) -> None:
    if minimum > maximum:
        raise SpecError(f"minimum: {minimum} is above the maximum of {maximum}; lower it")
    if minimum == 0 < maximum < per_job:
        raise SpecError(
            f"maximum: {maximum} is less than the {per_job} processes of one job; "
            "raise it, or lower processes or nodes"
        )


@contextmanager
def under(path: str) -> Iterator[None]:
    """Put a path before the key that an error starts with."""
    try:
        yield
    except SpecError as error:
        raise SpecError(f"{path}.{error}") from None


def layered(shape: Shape, *below: Keys) -> Shape:
    """`shape` over the layers below it. Lists and mappings add up; other values replace."""
    values: dict[str, Any] = {}
    for layer in (*below, shape.set_keys()):
        for key, value in layer.items():
            if isinstance(value, list):
                values[key] = values.get(key, []) + value
            elif isinstance(value, dict):
                values[key] = values.get(key, {}) | value
            elif value is not None:
                values[key] = value
    return shape.model_copy(update=values)


def _agreed(groups: Sequence[Group]) -> Keys:
    """The keys that a site may demand of every job, where all of these groups give the same."""
    keys = ("account", "working_directory", "pull_secrets", "skip_directives")
    given = [
        {key: getattr(group, key) for key in keys}
        # A directive with braces is a template that fits a job of any size.
        | {"directives": [it for it in group.directives if "--mem-per-cpu" in it or "{" in it]}
        for group in groups
    ]
    first = given[0] if given else {}
    return {key: it for key, it in first.items() if it and all(it == other[key] for other in given)}


def _fill_from_allow(shape: Shape, allow: Allow) -> Shape:
    """Fill in the first choice of each list: leaving a key out is no way past the site's lists."""
    if allow.queues and not shape.queue:
        shape = shape.changed(queue=allow.queues[0])
    if allow.gpu_types is not None and shape.gpus and not shape.gpu_type:
        if not allow.gpu_types:
            raise SpecError("gpus: this site offers GPUs only through profiles")
        shape = shape.changed(gpu_type=allow.gpu_types[0])
    return shape


def _check_asked(shape: JobShape, policy: Policy, rules: BackendRules) -> None:
    for key, list_name in _ALLOW_LISTS.items():
        allowed, value = getattr(policy.allow, list_name), getattr(shape, key)
        for item in value.split(",") if value and allowed is not None else []:
            if item not in allowed:
                raise SpecError(
                    f"{key}: this site does not allow {item!r}; {nearest(item, allowed)}"
                )
    longest = policy.allow.walltime
    if longest and "walltime" in shape.model_fields_set and shape.walltime > longest:
        raise SpecError(
            f"walltime: {format_time(shape.walltime)} is over this site's "
            f"{format_time(longest)}; lower it"
        )
    for key in () if rules.has_pods else POD_KEYS:
        if getattr(shape, key):
            raise SpecError(f"{key}: is for pods, and {policy.backend} has none; remove it")
    check_offered(shape.environment, policy)
    _check_python(shape.environment)
    rules.check_directives(shape, policy)


def _check_python(environment: Environment | None) -> None:
    """Refuse a `python` that looks like a command line. A folder's name may hold a space."""
    python = (environment and environment.python) or ""
    if re.search(r"^[^/]* | /| -\w| [^/]*$", python):
        raise SpecError(
            f"environment.python: {python!r} is a command line; give the path of a Python alone"
        )


def _profile_keys(
    group: Group, policy: Policy, rules: BackendRules, user_groups: frozenset[str]
) -> Keys:
    """The keys of the group's profile. They may go beyond `allow`, so users cannot change them."""
    if group.profile is None:
        return {}
    offered = [name for name, profile in policy.profiles.items() if profile.is_for(user_groups)]
    if group.profile not in offered:
        raise SpecError(
            f"profile: this site offers you no {group.profile!r}; {nearest(group.profile, offered)}"
        )
    keys, asked = policy.profiles[group.profile].set_keys(), group.set_keys()
    if rules.directed_memory(group) or group.skip_directives:
        raise SpecError(f"directives: the profile {group.profile!r} fixes the request; remove them")
    for key, value in asked.items():
        fixed = key in _SIZE or (key in keys and key in ("queue", "account", "qos"))
        if fixed and value != keys.get(key):
            raise SpecError(f"{key}: the profile {group.profile!r} fixes it; remove the key")
        ceiling = keys.get("maximum" if key == "minimum" else key)
        if key in ("minimum", "maximum", "walltime") and ceiling is not None and value > ceiling:
            shown = format_time if key == "walltime" else str
            raise SpecError(
                f"{key}: {shown(value)} is over that of the profile {group.profile!r}, which is "
                f"{shown(ceiling)}; lower it"
            )
    return {key: value for key, value in keys.items() if key != "user_groups"}


def _fill_job(shape: Shape, policy: Policy, rules: BackendRules) -> Shape:
    # The scheduler has no `nodes`: it runs on the first of those that a directive asks for.
    directed = {k: it for k, it in rules.directed_keys(shape).items() if hasattr(shape, k)}
    shape = _fill_from_allow(shape, policy.allow).changed(**directed)
    given = shape.model_fields_set
    if shape.gpu_type and not shape.gpus:
        raise SpecError(f"gpu_type: {shape.gpu_type!r} is set, but gpus is 0; add gpus: 1")
    if "walltime" not in given:
        usual = shape.walltime if isinstance(shape, Group) else SCHEDULER_WALLTIME
        longest = policy.allow.walltime or NEVER
        shape = shape.changed(walltime=min(usual if rules.has_walltime else NEVER, longest))
    if "job_cpu" not in given:
        shape = shape.changed(job_cpu=shape.cores * shape.per_node)

    job_mem = rules.directed_memory(shape) or (shape.job_mem if "job_mem" in given else None)
    if job_mem is None:
        return shape.changed(job_mem=shape.memory * shape.per_node)
    share = job_mem // shape.per_node
    if not share:
        raise SpecError(f"job_mem: {format_memory(job_mem)} leaves nothing for a worker; raise it")
    memory = min(share, shape.memory) if "memory" in given else share
    return shape.changed(job_mem=job_mem, memory=memory)


def derived_keys(group: Group) -> Keys:
    """The values that follow from a group's size, for keys that are not given."""
    return {
        # Each GPU needs a thread to feed it.
        "threads": max(group.cores, group.gpus),
        "cost": group.cores + math.ceil(group.memory / 2**30) / 8 + 1000 * group.gpus,
        "job_cpu": group.cores * group.processes,
        "job_mem": group.memory * group.processes,
    }


def _fill_group(group: Group, rules: BackendRules) -> Group:
    if group.dask_cuda and group.gpus != 1:
        raise SpecError("dask_cuda: its workers have one GPU each; set gpus: 1, and use processes")
    if group.nodes > 1 and not rules.has_nodes:
        raise SpecError(
            f"nodes: a job on {group.backend} has one; remove the key, and raise maximum instead"
        )
    if group.per_job > MAX_WORKERS:
        raise SpecError(f"nodes: a job may have {MAX_WORKERS} workers; lower nodes or processes")
    capacity = rules.capacity(group)
    maximum = max(group.maximum if capacity is None else capacity, group.minimum, group.per_job)
    group = group.model_copy(update=derived_keys(group) | {"maximum": maximum} | group.set_keys())
    check_bounds(group.minimum, group.maximum, group.per_job)
    _check_ports(group)
    return group


def _check_open(shape: JobShape, open_ports: str | None) -> None:
    for key in ("ports", *_OWN_PORTS):
        if open_ports and (ports := getattr(shape, key, None)):
            asked, allowed = port_numbers(ports), port_numbers(open_ports)
            if asked[0] not in allowed or asked[-1] not in allowed:
                raise SpecError(
                    f"{key}: {ports} is not within this site's ports, {open_ports}; "
                    "choose among those, or remove the key"
                )


def _check_ports(group: Group) -> None:
    has_nannies = group.nanny or group.processes > 1
    if group.nanny_port and not has_nannies:
        raise SpecError("nanny_port: this group has no nanny; remove it, or set nanny: true")
    keys = [key if getattr(group, key) else "ports" for key in _OWN_PORTS[: 1 + has_nannies]]
    for key in keys:
        needed = keys.count(key) * group.processes
        if (ports := getattr(group, key)) and len(port_numbers(ports)) < needed:
            raise SpecError(
                f"{key}: one job needs {needed} ports, and {ports} has fewer; "
                "give a wider range, or lower processes"
            )
