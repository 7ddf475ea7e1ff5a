"""What a site offers its users, and what it holds them to."""

from typing import Annotated, Literal

from .cluster import EnvironmentChoice, Group, JobShape
from .model import Model
from .values import (
    Count,
    GpuType,
    Line,
    Lines,
    Listed,
    Memory,
    Name,
    OrEmpty,
    Period,
    Positive,
    Variables,
    Walltime,
    Word,
    matching,
)

ANY: Literal["*"] = "*"


class Defaults(Model):
    group: Annotated[Group, OrEmpty] = Group()
    scheduler: Annotated[JobShape, OrEmpty] = JobShape()
    environment: EnvironmentChoice | None = None
    idle_timeout: Walltime = 3600
    published_timeout: Walltime = 24 * 3600
    lease: Period = 120


class Allow(Model):
    """A list that is left out allows everything, except `directives`: there the backend has one."""

    queues: Annotated[list[Word], Listed] | None = None
    accounts: Annotated[list[Word], Listed] | None = None
    qos: Annotated[list[Word], Listed] | None = None
    gpu_types: Annotated[list[GpuType], Listed] | None = None
    walltime: Walltime | None = None
    directives: (
        Annotated[
            list[Annotated[str, matching(r"\*|[\w-]+", "is not an option's name, such as nice")]],
            Listed,
        ]
        | None
    ) = None


class UserLimits(Model):
    clusters: Count | None = None
    cores: Count | None = None
    memory: Memory | None = None
    gpus: Count | None = None


class Limits(Model):
    per_user: Annotated[UserLimits, OrEmpty] = UserLimits()
    queued_jobs: Positive = 100


class SiteEnvironment(Model):
    python: Line
    env: Variables = {}
    setup: Lines = []


class Profile(Group):
    user_groups: Annotated[list[Line], Listed] | None = None

    def is_for(self, groups: frozenset[str]) -> bool:
        return self.user_groups is None or not groups.isdisjoint(self.user_groups)


class Policy(Model):
    backend: Name
    defaults: Annotated[Defaults, OrEmpty] = Defaults()
    allow: Annotated[Allow, OrEmpty] = Allow()
    limits: Annotated[Limits, OrEmpty] = Limits()
    environments: Annotated[dict[Name, SiteEnvironment], OrEmpty] = {}
    profiles: Annotated[dict[Name, Annotated[Profile, OrEmpty]], OrEmpty] = {}
