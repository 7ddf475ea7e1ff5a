"""The cluster spec. `effective.py` fills in the keys whose defaults depend on other things."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    SerializationInfo,
    model_serializer,
    model_validator,
)

from .. import plugins
from ..errors import SpecError
from .files import read_yaml
from .gpus import DaskCudaChoice, GpuVendor
from .local_files import with_files_read
from .model import Model, quoted, refuse
from .pods import Labels, ObjectName, OneOrMore, Overlay, Toleration, Volume
from .units import AUTO, Auto
from .values import (
    Conda,
    Count,
    DaskVersion,
    Directives,
    GpuType,
    Image,
    Line,
    Lines,
    Listed,
    Memory,
    Name,
    OrEmpty,
    Package,
    Period,
    PortRange,
    Ports,
    Positive,
    PythonVersion,
    Queue,
    Text,
    TimeOrAuto,
    Variables,
    Walltime,
    Word,
    without_secrets,
)

SCHEDULER = "scheduler"
DEFAULT_GROUP = "default"
GROUP_RESOURCE = "group:"
"""The prefix of the Dask resource that `on(name)` asks for. The agent has a copy of it."""
INHERITED = "KLUSTER_INHERITED"
"""The variable that names those in `env` which are from a cluster's creator, for later groups."""
MAX_GROUPS = 32
OLDEST_DASK = (2023, 1)

SpecSource = Mapping[str, Any] | str | os.PathLike[str] | None


class Versions(Model):
    """The Dask and Python of an environment. Each is None where it is not known."""

    dask: DaskVersion | None = None
    python: PythonVersion | None = None

    def agree(self, other: Self) -> bool:
        pairs = (self.dask, other.dask), (self.python, other.python)
        return all(_release(one) == _release(two) for one, two in pairs if one and two)

    def __str__(self) -> str:
        return " on ".join(f"{name.title()} {version}" for name, version in self if version)


def _release(version: str) -> tuple[int, ...]:
    return (*map(int, re.findall(r"\d+", version)), 0)[:3]


class Requirements(Model):
    """What the client has read from a requirements file, and from those that it includes."""

    lines: list[Text] = []
    constraints: list[Text] = []

    def without_secrets(self) -> Self:
        return self.changed(**{key: list(map(without_secrets, lines)) for key, lines in self})


class Installed(Model):
    """What the client has read of its own Python, for `sync`."""

    python: PythonVersion
    versions: dict[Line, Line] = {}
    urls: dict[Line, Line] = {}
    """Where those of `versions` came from that are from no index."""
    as_code: list[Line] = []
    """The packages that the client sends itself, which no build may take from an index."""
    needs: list[Line] = []
    """What those require on some platforms only."""

    def without_secrets(self) -> Self:
        urls = {name: without_secrets(url) for name, url in self.urls.items()}
        return self.changed(urls=urls, needs=list(map(without_secrets, self.needs)))


class Environment(Model):
    """Where a job's Python comes from. A plain string stands for `name`."""

    name: Name | None = None
    python: Line | None = None
    dask: DaskVersion | None = None
    packages: Annotated[list[Package], Listed] = []
    requirements: Requirements | None = None
    conda: Conda | None = None
    image: Image | None = None
    sync: bool = False
    installed: Installed | None = None

    @classmethod
    def expand(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        if not isinstance(data.get("requirements"), Mapping | Requirements | None):
            raise refuse(
                "requirements",
                "takes a file's path, and only in a spec that Kluster's own client reads; "
                "elsewhere, give dask and packages",
            )
        return data

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = [key for key, value in self if value]
        if self.conda and self.image:
            raise refuse("conda", "is not looked for in an image; give its Python as python: PATH")
        for key in ("name", "conda"):
            if key in given and len(given) > 1:
                raise refuse(key, "is a whole environment; remove it, or the keys beside it")
        if self.sync and not (self.installed and self.dask):
            raise refuse(
                "sync",
                "works only in a spec that Kluster's Python client or command line reads, since "
                "it copies their packages; elsewhere, give dask and packages",
            )
        if self.installed and not self.sync:
            raise refuse("installed", "is what `sync: true` reads for itself; remove it")
        for key in ("packages", "requirements"):
            if key in given and not self.dask:
                raise refuse(key, "go with the Dask to build for; add dask: VERSION")
        if not given:
            raise ValueError("names no environment; give one of the site's, or {python: PATH}")
        if self.dask and _release(self.dask) < OLDEST_DASK:
            raise refuse("dask", f"{self.dask} is too old; the oldest that runs is 2023.1.0")
        if self.python and not self.dask and re.fullmatch(r"3\.[\d.]+", self.python):
            raise refuse("python", "is a version; add dask: VERSION to build one, or give a path")
        return self

    def without_secrets(self) -> Self:
        read = {"requirements": self.requirements, "installed": self.installed}
        return self.changed(**{key: it.without_secrets() for key, it in read.items() if it})

    @model_serializer
    def _as_typed(self, info: SerializationInfo) -> str | dict[str, Any]:
        is_shown = (info.context or {}).get("numbers")
        # Hundreds of packages, for each group, would bury the other keys.
        typed = self.without_secrets().changed(installed=None) if is_shown else self
        return self.name or {key: it for key, it in typed if it}


EnvironmentChoice = Annotated[
    Environment, BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)
]


class JobShape(Model):
    """The keys that the scheduler and the groups share."""

    other_names: ClassVar = {
        "partition": "queue",
        "project": "account",
        "job_script_prologue": "setup",
        "env_extra": "setup",
        "job_extra_directives": "directives",
        "job_extra": "directives",
        "job_directives_skip": "skip_directives",
        "header_skip": "skip_directives",
    }
    declined: ClassVar = {
        "job_name": "Kluster names jobs itself, to find them again; name the cluster instead",
        "log_directory": "logs are kept with the cluster; remove it, and use `kluster logs`",
        "shebang": "jobs run in bash; remove it, and put shell commands in setup",
        "worker_extra_args": "use resources, threads, nanny or worker_port, or Dask's own config",
    }

    backend: Name | None = None
    cores: Positive = 1
    memory: Memory = 2 * 2**30
    gpus: Count = 0
    gpu_type: GpuType | None = None
    gpu_vendor: GpuVendor = "nvidia"
    queue: Queue | None = None
    account: Word | None = None
    qos: Word | None = None
    walltime: Walltime = 3600
    environment: EnvironmentChoice | None = None
    interface: Word | None = None
    ports: PortRange | None = None
    local_directory: Line | None = None
    working_directory: Line | None = None
    env: Variables = {}
    setup: Lines = []
    directives: Directives = []
    skip_directives: Directives = []
    job_cpu: Positive = 1
    job_mem: Memory = 2 * 2**30
    node_selector: Labels = {}
    tolerations: Annotated[list[Toleration], OneOrMore] = []
    volumes: Annotated[list[Volume], OneOrMore] = []
    pull_secrets: Annotated[list[ObjectName], Listed] = []
    service_account: ObjectName | None = None
    pod: Annotated[list[Overlay], OneOrMore] = []

    @property
    def job_nodes(self) -> int:
        """A job has `job_cpu`, `job_mem` and `job_gpus` on each of this many nodes."""
        return 1

    @property
    def per_node(self) -> int:
        """How many times each of a job's nodes holds `cores`, `memory` and `gpus`."""
        return 1

    @property
    def per_job(self) -> int:
        return self.per_node * self.job_nodes

    @property
    def job_gpus(self) -> int:
        return self.gpus * self.per_node

    @classmethod
    def expand(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        if "python" in data and "environment" not in data:
            data["environment"] = {"python": data.pop("python")}
        return data


class Group(JobShape):
    other_names: ClassVar = {**JobShape.other_names, "n_workers": "minimum", "nthreads": "threads"}

    profile: Name | None = None
    threads: Positive = 1
    processes: Positive = 1
    nodes: Positive = 1
    resources: Annotated[dict[Word, Annotated[float, Field(gt=0)]], OrEmpty] = {}
    minimum: Count = 0
    maximum: Count = 10
    idle_timeout: TimeOrAuto = AUTO
    ahead: bool = True
    reserved: bool = False
    cost: Annotated[float, Field(ge=0)] = 1
    nanny: bool = True
    gpu_check: bool = True
    dask_cuda: DaskCudaChoice = None
    death_timeout: Period = 60
    worker_port: Ports | None = None
    nanny_port: Ports | None = None

    @property
    def job_nodes(self) -> int:
        return self.nodes

    @property
    def per_node(self) -> int:
        return self.processes

    def offers(self, name: str | None = None) -> dict[str, float]:
        """The Dask resources of each worker. With `name`, they include the one that `on()` uses."""
        gpus = {"GPU": self.gpus} if self.gpus else {}
        # It must never run out: a task that waits for its children keeps it, but not its thread.
        pin = {GROUP_RESOURCE + name: 1_000_000} if name else {}
        return {"memory": self.memory, **gpus, **self.resources, **pin}


class ClusterSpec(Model):
    name: Name | None = None
    backend: Name | None = None
    head: Literal["job", "here"] = "job"
    environment: EnvironmentChoice | None = None
    ports: PortRange | None = None
    scheduler: Annotated[JobShape, OrEmpty] = JobShape()
    groups: Annotated[dict[Name, Annotated[Group, OrEmpty]], OrEmpty] = {}
    idle_timeout: Walltime = 3600
    lease: Period = 120
    seal: bool = True
    client: Annotated[Versions, OrEmpty] = Versions()
    match_versions: bool = True

    @classmethod
    def likely_keys(cls) -> list[str]:
        return list(dict.fromkeys([*cls.model_fields, *Group.model_fields]))

    @classmethod
    def expand(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        """A group's keys at the top describe the one group of a spec that has no `groups`."""
        group_keys = {*Group.model_fields, *Group.declined, "python"} - set(cls.model_fields)
        data = JobShape.expand(data)
        loose = [key for key in data if Group.key_for(key) in group_keys]
        if loose and data.get("groups"):
            raise refuse(loose[0], "is a key of a group; move it under groups.NAME")
        if loose:
            data["groups"] = {DEFAULT_GROUP: {key: data.pop(key) for key in loose}}
        return data

    def shown(self) -> dict[str, Any]:
        """Programs read a group's `idle_timeout` as seconds, so `auto` gets a key of its own."""
        shown = super().shown()
        for name, group in self.groups.items():
            shown["groups"][name]["idle_timeout_is_auto"] = isinstance(group.idle_timeout, Auto)
        return shown

    def shapes(self) -> dict[str, JobShape]:
        """The scheduler's keys and each group's, by name."""
        return {SCHEDULER: self.scheduler, **self.groups}

    def with_shape(self, name: str, **keys: object) -> Self:
        """A copy with some keys of one group, or of the scheduler, changed."""
        if name == SCHEDULER:
            return self.changed(scheduler=self.scheduler.changed(**keys))
        return self.changed(groups=self.groups | {name: self.groups[name].changed(**keys)})

    def backend_of(self, group: str) -> str:
        """The name of the backend that runs a group's jobs, or the scheduler's."""
        shape = self.scheduler if group == SCHEDULER else self.groups[group]
        return shape.backend or self.backend or "local"

    def backends(self) -> list[str]:
        """The names of the backends that run its jobs. The scheduler's comes first."""
        return list(dict.fromkeys(map(self.backend_of, self.shapes())))

    def without_env(self) -> Self:
        """A copy without what may be secret: the values of `env`, and passwords in requirements."""

        def hidden(environment: Environment | None) -> Environment | None:
            return environment and environment.without_secrets()

        def cleared(shape: JobShape) -> JobShape:
            blank = dict.fromkeys(shape.env, "")
            return shape.changed(env=blank, environment=hidden(shape.environment))

        groups = {name: cleared(group) for name, group in self.groups.items()}
        shapes = {"scheduler": cleared(self.scheduler), "groups": groups}
        return self.changed(**shapes, environment=hidden(self.environment))

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        if SCHEDULER in self.groups:
            raise refuse("groups.scheduler", "is not a group; move it up, beside groups")
        if len(self.groups) > MAX_GROUPS:
            raise refuse("groups", f"has {len(self.groups)}, and the limit is {MAX_GROUPS}")
        return self


class Adopted(BaseModel):
    """A scheduler that someone else started. Without the three files, it has no TLS."""

    address: str
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None


def load_spec(spec: SpecSource = None, /, **keys: Any) -> ClusterSpec:
    """A spec from a mapping or a YAML file, with `keys` laid over it."""
    return ClusterSpec.parse(*read_spec(spec, **keys))


def read_spec(spec: SpecSource = None, /, **keys: Any) -> tuple[dict[str, Any], str]:
    """The keys of a spec, not yet checked, and the name of its file for messages.

    It reads the files that the spec names. A gateway uses `ClusterSpec.parse`, which does not.
    """
    source, data = "", spec
    if isinstance(spec, str | os.PathLike):
        source, data = os.fspath(spec), read_yaml(spec)
    if not isinstance(data, Mapping | None):
        raise SpecError(
            f"{source or 'spec'}: {quoted(data)} must be a mapping of keys, such as name and groups"
        )
    for to_spec in plugins.load("spec formats") if data else ():
        data = to_spec(data, source or "spec")
    data = data or {}
    client = {key: it for key, it in {**data, **keys}.items() if key == "client"}
    in_file = {key: it for key, it in data.items() if key not in keys}
    return with_files_read(in_file | client, source) | with_files_read(keys | client), source
