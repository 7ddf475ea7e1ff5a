"""What a site offers its users, and what it holds them to."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from .cluster import EnvironmentChoice, Group, JobShape, Versions
from .gpus import GpuVendor
from .model import Model, refuse
from .pods import POD_KEYS, Grant
from .values import (
    Count,
    DaskVersion,
    GpuType,
    Image,
    Line,
    Lines,
    Listed,
    Memory,
    Name,
    OrEmpty,
    People,
    Period,
    PortRange,
    Positive,
    PythonVersion,
    Variables,
    Walltime,
    Word,
    matching,
    requiring,
)

ANY: Literal["*"] = "*"


SYSTEM_KEYS = (
    "queue", "account", "qos", "interface", "ports", "local_directory", "working_directory",
    "setup", "directives", "skip_directives", *POD_KEYS,
)  # fmt: skip
"""The job keys whose values make sense on one batch system only."""


_ALL_OR_NONE = "could mean all or none; remove the key for all, or write [] for none"
_NOT_EMPTY = BeforeValidator(requiring(lambda it: it is not None, _ALL_OR_NONE))


class JobDefaults(Model):
    group: Annotated[Group, OrEmpty] = Group()
    scheduler: Annotated[JobShape, OrEmpty] = JobShape()
    environment: EnvironmentChoice | None = None

    @model_validator(mode="after")
    def _no_profile(self) -> Self:
        if self.group.profile:
            raise refuse("group.profile", "cannot be a default; give that profile's keys here")
        return self


class Defaults(JobDefaults):
    idle_timeout: Walltime = 3600
    published_timeout: Walltime = 24 * 3600
    lease: Period = 120


class Allow(Model):
    """What users may ask for. A list that is left out allows everything, with two exceptions:
    `objects` then allows none, and `directives` only the backend's harmless ones.
    """

    queues: Annotated[Annotated[list[Word], Listed] | None, _NOT_EMPTY] = None
    accounts: Annotated[Annotated[list[Word], Listed] | None, _NOT_EMPTY] = None
    qos: Annotated[Annotated[list[Word], Listed] | None, _NOT_EMPTY] = None
    gpu_types: Annotated[Annotated[list[GpuType], Listed] | None, _NOT_EMPTY] = None
    walltime: Walltime | None = None
    directives: (
        Annotated[
            list[Annotated[str, matching(r"\*|[\w-]+", "is not an option's name, such as nice")]],
            Listed,
        ]
        | None
    ) = None
    objects: Annotated[list[Grant], Listed] = []


EVERYTHING = Allow(directives=[ANY], objects=[ANY])


class UserLimits(Model):
    clusters: Count | None = None
    cores: Count | None = None
    memory: Memory | None = None
    gpus: Count | None = None


class Limits(Model):
    per_user: Annotated[UserLimits, OrEmpty] = UserLimits()
    queued_jobs: Positive = 100
    auto_idle_timeout: Walltime = 300
    requests_per_second: Positive = 100


class SiteEnvironment(Model):
    python: Line = "python"
    former_python: Line | None = None
    """In place of `python`, for the clusters that Kluster 0.1 created: it stored only the name."""
    image: Image | None = None
    dask: DaskVersion | None = None
    python_version: PythonVersion | None = None
    gpu_vendor: GpuVendor | None = None
    env: Variables = {}
    setup: Lines = []

    @property
    def versions(self) -> Versions:
        return Versions(dask=self.dask, python=self.python_version)

    @model_validator(mode="after")
    def _has_a_python(self) -> Self:
        if not (self.image or "python" in self.model_fields_set):
            raise refuse("python", "is missing; add it, or an image")
        return self


class Profile(Group):
    user_groups: Annotated[People | None, _NOT_EMPTY] = None

    def is_for(self, groups: frozenset[str]) -> bool:
        return self.user_groups is None or not groups.isdisjoint(self.user_groups)


class BackendSettings(Model):
    """An entry of `backends`. What it leaves out comes from the top of the site config."""

    kind: Name | None = None
    """Such as `slurm`. By default, the entry's name."""
    command_env: Variables = {}
    ports: PortRange | None = None
    defaults: Annotated[JobDefaults, OrEmpty] = JobDefaults()
    allow: Annotated[Allow, OrEmpty] = Allow()

    @model_validator(mode="after")
    def _names_no_other(self) -> Self:
        if self.defaults.group.backend or self.defaults.scheduler.backend:
            raise refuse("defaults", "cannot name a backend here; do that in the top `defaults`")
        return self


class Policy(Model):
    backend: Name
    backends: Annotated[dict[Name, Annotated[BackendSettings, OrEmpty]], OrEmpty] = {}
    ports: PortRange | None = None
    """The ports that the nodes' firewall leaves open. Jobs listen on no others."""
    defaults: Annotated[Defaults, OrEmpty] = Defaults()
    allow: Annotated[Allow, OrEmpty] = Allow()
    limits: Annotated[Limits, OrEmpty] = Limits()
    environments: Annotated[dict[Name, SiteEnvironment], OrEmpty] = {}
    profiles: Annotated[dict[Name, Annotated[Profile, OrEmpty]], OrEmpty] = {}

    def backend_kinds(self) -> dict[str, str]:
        """The kind of each backend, by its name. The default backend comes first."""
        named = {name: it.kind or name for name, it in self.backends.items()}
        return {self.backend: self.backend} | named

    def for_backend(self, name: str) -> Self:
        """The policy that holds on one backend, with its own settings over the site's."""
        if not self.backends:
            return self
        own = self.backends.get(name, BackendSettings())

        def shape(site: JobShape, backend: JobShape) -> JobShape:
            dropped = [*SYSTEM_KEYS] if name != (site.backend or self.backend) else []
            dropped += ["environment"] if own.defaults.environment else []
            keys = {key: it for key, it in site.set_keys().items() if key not in dropped}
            return type(site)().changed(
                **keys | backend.set_keys() | {"env": site.env | backend.env}
            )

        defaults = self.defaults.changed(
            group=shape(self.defaults.group, own.defaults.group),
            scheduler=shape(self.defaults.scheduler, own.defaults.scheduler),
            environment=own.defaults.environment or self.defaults.environment,
        )
        allow, kinds = self.allow, self.backend_kinds()
        # "*" for a batch system's options must not hand out whole pods, and their Secrets.
        if allow.directives and kinds.get(name) != kinds[self.backend]:
            allow = allow.changed(directives=None)
        allow = allow.changed(**own.allow.set_keys())
        return self.changed(
            backend=name, defaults=defaults, allow=allow, ports=own.ports or self.ports
        )
