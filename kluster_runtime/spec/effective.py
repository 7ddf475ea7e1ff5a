"""The spec in effect: the user's keys over the site's defaults, checked against its rules."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from ..errors import SpecError
from .cluster import DEFAULT_GROUP, SCHEDULER, ClusterSpec, Environment, Group, JobShape
from .environments import check_agreement, check_offered, versions_of, with_environment
from .model import nearest
from .pods import POD_KEYS
from .policy import Policy
from .units import NEVER, format_memory, format_time

Shape = TypeVar("Shape", bound=JobShape)

# Where jobs run is the site's knowledge, so the scheduler shares these with the default group.
_PLACEMENT = (
    "queue", "account", "qos", "interface", "local_directory", "working_directory",
    "env", "setup", "directives", "skip_directives", *POD_KEYS,
)  # fmt: skip
_ALLOW_LISTS = {"queue": "queues", "account": "accounts", "qos": "qos", "gpu_type": "gpu_types"}
_SIZE = ("cores", "memory", "gpus", "gpu_type", "gpu_vendor", "processes", "job_cpu", "job_mem")
SCHEDULER_WALLTIME = 8 * 3600


class BackendRules(Protocol):
    """What a backend has to say about a spec. Its errors are `SpecError`s that start with a key."""

    @property
    def has_walltime(self) -> bool: ...

    @property
    def has_pods(self) -> bool: ...

    def capacity(self, group: Group) -> int | None:
        """How many such workers there is room for, where that is known."""

    def check_directives(self, shape: JobShape, policy: Policy) -> None:
        """Refuse the user's directives that are malformed, or that the site does not allow."""

    def directed_memory(self, shape: JobShape) -> int | None:
        """The job's memory, where a directive sets it."""

    def directed_keys(self, shape: JobShape) -> dict[str, Any]:
        """The other keys that directives replace, as the batch system reads those directives."""


def effective_spec(
    spec: ClusterSpec,
    policy: Policy,
    rules: BackendRules,
    user_groups: frozenset[str] = frozenset(),
) -> ClusterSpec:
    if spec.backend not in (None, policy.backend):
        raise SpecError(
            f"backend: this gateway runs {policy.backend}, not {spec.backend!r}; remove the key, "
            "or name the gateway `personal`"
        )
    defaults = policy.defaults
    environment = spec.environment or defaults.environment
    check_offered(environment, policy)
    _check_python(spec.environment)
    common = {"environment": environment} if environment else {}
    asked = spec.groups or {DEFAULT_GROUP: Group()}
    # What the spec leaves open follows what it names; else the client; else the site's default.
    hints = [spec.environment, *(it.environment for it in (spec.scheduler, *asked.values()))]
    known = (
        *(versions_of(it, policy) for it in hints),
        spec.client,
        versions_of(environment, policy),
    )
    wanted = next((it for it in known if it.dask), spec.client)

    groups = {}
    for name, group in asked.items():
        with _under(f"groups.{name}"):
            _check_asked(group, policy, rules)
            profile = _profile_keys(group, policy, rules, user_groups)
            layers = set_keys(defaults.group), profile, {"environment": spec.environment}
            named = bool(group.environment or spec.environment or profile.get("environment"))
            group = with_environment(layered(group, common, *layers), policy, wanted, named=named)
            groups[name] = _fill_group(_confined(group, policy, rules), rules)

    site_placement = {k: v for k, v in set_keys(defaults.group).items() if k in _PLACEMENT}
    dask_settings = {
        name: value
        for group in groups.values()
        for name, value in group.env.items()
        if name.startswith("DASK_")
    }
    with _under(SCHEDULER):
        _check_asked(spec.scheduler, policy, rules)
        layers = site_placement, set_keys(defaults.scheduler), {"environment": spec.environment}
        scheduler = layered(
            spec.scheduler, common, *layers, _agreed(asked.values()), {"env": dask_settings}
        )
        named = bool(spec.scheduler.environment or spec.environment)
        scheduler = with_environment(scheduler, policy, wanted, named=named)
        scheduler = _confined(scheduler, policy, rules, SCHEDULER_WALLTIME)
        scheduler = _fill_job(scheduler, rules, SCHEDULER_WALLTIME)

    if spec.match_versions:
        check_agreement(scheduler, groups, policy)

    timers = {"idle_timeout": defaults.idle_timeout, "lease": defaults.lease}
    filled = {"backend": policy.backend, "scheduler": scheduler, "groups": groups, **common}
    spec = spec.model_copy(update=timers | set_keys(spec) | filled)
    # Values that were derived have met no check, and a stored spec must open again.
    ClusterSpec.parse(spec.model_dump(mode="json"))
    return spec


def replaced_keys(asked: ClusterSpec, spec: ClusterSpec, rules: BackendRules) -> list[str]:
    """A notice for each key that the user gave, and that a directive in `spec` has replaced."""
    shapes = {SCHEDULER: (asked.scheduler, spec.scheduler)} | {
        f"groups.{name}": (it, spec.groups[name]) for name, it in asked.groups.items()
    }
    return [
        f"{path}.{key}: a directive replaces it, with "
        + (format_time(value) if key == "walltime" else str(value))
        for path, (given, shape) in shapes.items()
        for key, value in rules.directed_keys(shape).items()
        if set_keys(given).get(key) not in (None, value)
    ]


def check_bounds(minimum: int, maximum: int, processes: int) -> None:
    if minimum > maximum:
        raise SpecError(f"minimum: {minimum} is above the maximum of {maximum}; lower it")
    if minimum == 0 < maximum < processes:
        raise SpecError(
            f"maximum: {maximum} is less than the {processes} processes of one job; "
            "raise it, or lower processes"
        )


@contextmanager
def _under(path: str) -> Iterator[None]:
    """Put a path before the key that an error starts with."""
    try:
        yield
    except SpecError as error:
        raise SpecError(f"{path}.{error}") from None


def set_keys(model: JobShape | ClusterSpec) -> dict[str, Any]:
    return {key: value for key, value in model if key in model.model_fields_set}


def layered(shape: Shape, *below: dict[str, Any]) -> Shape:
    """`shape` over the layers below it. Lists and mappings add up; other values replace."""
    values: dict[str, Any] = {}
    for layer in (*below, set_keys(shape)):
        for key, value in layer.items():
            if isinstance(value, list):
                values[key] = values.get(key, []) + value
            elif isinstance(value, dict):
                values[key] = values.get(key, {}) | value
            elif value is not None:
                values[key] = value
    return shape.model_copy(update=values)


def _agreed(groups: Iterable[Group]) -> dict[str, Any]:
    """What a site may demand of every job. If all groups give the same, the scheduler gets it."""
    first, *others = (
        {
            "account": group.account,
            "working_directory": group.working_directory,
            "pull_secrets": group.pull_secrets,
            "skip_directives": group.skip_directives,
            # With braces, it is a template that fits a job of any size.
            "directives": [it for it in group.directives if "--mem-per-cpu" in it or "{" in it],
        }
        for group in groups
    )
    return {
        key: value
        for key, value in first.items()
        if value and all(it[key] == value for it in others)
    }


def _confined(shape: Shape, policy: Policy, rules: BackendRules, walltime: float = 3600) -> Shape:
    """Leaving a key out is no way past the site's lists."""
    allow, chosen = policy.allow, dict[str, Any]()
    if allow.queues and not shape.queue:
        chosen["queue"] = allow.queues[0]
    if allow.gpu_types is not None and shape.gpus and not shape.gpu_type:
        if not allow.gpu_types:
            raise SpecError("gpus: this site offers GPUs only through profiles")
        chosen["gpu_type"] = allow.gpu_types[0]
    if allow.walltime and "walltime" not in shape.model_fields_set:
        chosen["walltime"] = min(allow.walltime, walltime if rules.has_walltime else NEVER)
    return shape.model_copy(update=chosen)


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
    """A folder's name may hold a space, and so only what looks like a command line is refused."""
    python = (environment and environment.python) or ""
    if re.search(r"^[^/]* | /| -\w| [^/]*$", python):
        raise SpecError(
            f"environment.python: {python!r} is a command line; give the path of a Python alone"
        )


def _profile_keys(
    group: Group, policy: Policy, rules: BackendRules, user_groups: frozenset[str]
) -> dict[str, Any]:
    """A profile may grant what `allow` does not, so it is taken as it is."""
    if group.profile is None:
        return {}
    offered = [name for name, profile in policy.profiles.items() if profile.is_for(user_groups)]
    if group.profile not in offered:
        raise SpecError(
            f"profile: this site offers you no {group.profile!r}; {nearest(group.profile, offered)}"
        )
    keys, asked = set_keys(policy.profiles[group.profile]), set_keys(group)
    if rules.directed_memory(group) or group.skip_directives:
        raise SpecError(f"directives: the profile {group.profile!r} fixes the request; remove them")
    for key, value in asked.items():
        fixed = key in _SIZE or (key in keys and key in ("queue", "account", "qos"))
        if fixed and value != keys.get(key):
            raise SpecError(f"{key}: the profile {group.profile!r} fixes it; remove the key")
        ceiling = keys.get("maximum" if key == "minimum" else key)
        if key in ("minimum", "maximum", "walltime") and ceiling is not None and value > ceiling:
            raise SpecError(f"{key}: is over that of the profile {group.profile!r}; lower it")
    return {key: value for key, value in keys.items() if key != "user_groups"}


def _fill_job(shape: Shape, rules: BackendRules, walltime: float) -> Shape:
    shape = shape.model_copy(update=rules.directed_keys(shape))
    given = shape.model_fields_set
    if shape.gpu_type and not shape.gpus:
        raise SpecError(f"gpu_type: {shape.gpu_type!r} is set, but gpus is 0; add gpus: 1")
    if "walltime" not in given:
        shape = shape.model_copy(update={"walltime": walltime if rules.has_walltime else NEVER})
    if "job_cpu" not in given:
        shape = shape.model_copy(update={"job_cpu": shape.cores * shape.per_job})

    job_mem = rules.directed_memory(shape) or (shape.job_mem if "job_mem" in given else None)
    if job_mem is None:
        return shape.model_copy(update={"job_mem": shape.memory * shape.per_job})
    share = job_mem // shape.per_job
    if not share:
        raise SpecError(f"job_mem: {format_memory(job_mem)} leaves nothing for a worker; raise it")
    memory = min(share, shape.memory) if "memory" in given else share
    return shape.model_copy(update={"job_mem": job_mem, "memory": memory})


def _fill_group(group: Group, rules: BackendRules) -> Group:
    group = _fill_job(group, rules, group.walltime)
    if group.dask_cuda and group.gpus != 1:
        raise SpecError("dask_cuda: its workers have one GPU each; set gpus: 1, and use processes")
    capacity = rules.capacity(group)
    derived = {
        # Each GPU needs a thread to feed it.
        "threads": max(group.cores, group.gpus),
        "maximum": max(
            group.maximum if capacity is None else capacity, group.minimum, group.processes
        ),
        "cost": group.cores + math.ceil(group.memory / 2**30) / 8 + 1000 * group.gpus,
    }
    group = group.model_copy(update=derived | set_keys(group))
    check_bounds(group.minimum, group.maximum, group.processes)
    _check_ports(group)
    return group


def _check_ports(group: Group) -> None:
    if group.nanny_port and not (group.nanny or group.processes > 1):
        raise SpecError("nanny_port: this group has no nanny; remove it, or set nanny: true")
    for key in ("worker_port", "nanny_port"):
        if ports := getattr(group, key):
            first, _, last = ports.partition(":")
            if int(last or first) - int(first) + 1 < group.processes:
                raise SpecError(
                    f"{key}: {group.processes} processes need a port each; give a range"
                )
