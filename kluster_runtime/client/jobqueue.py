"""Reads dask-jobqueue's settings as defaults for a personal cluster."""

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..errors import SpecError
from ..spec.cluster import DEFAULT_GROUP, ClusterSpec, Group, JobShape
from ..spec.effective import layered, set_keys

_SIZE = {"cores", "memory", "processes", "threads", "job_cpu", "job_mem"}
_FOR_SCHEDULER = (
    "queue", "account", "interface", "local_directory", "environment", "setup", "skip_directives",
)  # fmt: skip
_NOTHING = "(?!)"


@dataclass(frozen=True)
class _Dialect:
    """Patterns that pick out a batch system's directives. An unknown one's are left to workers."""

    workers_only: str = ""
    size: str = _NOTHING
    naming: str = _NOTHING
    """Kluster names its jobs, keeps their logs and hands them their variables."""
    request: tuple[str, str] = ("", "")
    """The key that overrides a job's size, and the start of its directive."""
    bare_time: str = "m"


_SLURM = _Dialect(
    workers_only=r"(#SBATCH )?\s*(--(gres|gpus|mem|exclusive|cpus|ntasks|nodes|time)|-[GcnNt])",
    size=r"(#SBATCH )?\s*--mem[= ]",
    naming=r"(#SBATCH )?\s*(--(output|error|job-name|export|chdir)\b|-[oeJD])",
    request=("job_mem", "--mem="),
)
_PBS = _Dialect(
    workers_only=r"(?!.*\{).*(-l|,)\s*(select|nodes|ncpus|n?gpus|[pv]?mem|walltime|place)=",
    size=r"(?!.*\{).*(-l|,)\s*(select|nodes|ncpus|mem)=",
    naming=r"(#PBS )?\s*-[NoejkSV]",
    request=("resource_spec", "-l "),
    bare_time="s",
)
_DIALECTS = {"slurm": _SLURM, "pbs": _PBS}


def with_jobqueue(spec: ClusterSpec) -> ClusterSpec:
    import dask.config

    source = f"jobqueue.{spec.backend}"
    section = dask.config.get(source, None) or {}
    typed = {
        Group.key_for(key): value for key, value in section.items() if value not in (None, [], {})
    }
    if spec.backend == "pbs" and os.environ.get("PBS_ACCOUNT"):
        typed.setdefault("account", os.environ["PBS_ACCOUNT"])
    dialect = _DIALECTS.get(str(spec.backend), _Dialect())
    if not typed:
        return spec
    try:
        defaults = set_keys(Group.parse(_group_keys(typed, dialect), source))
    except (TypeError, ValueError) as error:
        raise error if isinstance(error, SpecError) else SpecError(f"{source}: {error}") from None
    if spec.environment:
        defaults.pop("environment", None)

    def beneath(group: Group) -> dict[str, Any]:
        # A group that has a size of its own takes no part of another.
        sized = group.model_fields_set & _SIZE
        if not sized:
            return defaults
        directives = _without(dialect.size, defaults.get("directives", ()))
        return {key: it for key, it in defaults.items() if key not in _SIZE} | {
            "directives": directives
        }

    groups = {
        name: layered(it, beneath(it))
        for name, it in (spec.groups or {DEFAULT_GROUP: Group()}).items()
    }
    shared = {key: defaults[key] for key in _FOR_SCHEDULER if key in defaults}
    shared["directives"] = _without(dialect.workers_only, defaults.get("directives", ()))
    interface = {"interface": typed.get("scheduler_options", {}).get("interface")}
    scheduler = layered(spec.scheduler, shared, set_keys(JobShape.parse(interface, source)))
    return spec.model_copy(update={"groups": groups, "scheduler": scheduler})


def _without(pattern: str, directives: Iterable[Any]) -> list[Any]:
    return [it for it in directives if not re.match(pattern, str(it))]


def _group_keys(typed: dict[str, Any], dialect: _Dialect) -> dict[str, Any]:
    from dask.utils import parse_bytes
    from distributed.deploy.utils import nprocesses_nthreads

    same = (
        "queue",
        "account",
        "interface",
        "local_directory",
        "python",
        "setup",
        "skip_directives",
        "job_cpu",
    )
    keys = {key: typed[key] for key in same if key in typed}
    keys["directives"] = _without(dialect.naming, typed.get("directives", ()))
    if "skip_directives" in keys:
        keys["skip_directives"] = _without(dialect.naming, keys["skip_directives"])
    key, directive = dialect.request
    if key in typed:
        keys["directives"].append(f"{directive}{typed[key]}")
    if "death_timeout" in typed:
        keys["death_timeout"] = re.sub(r"^[\d.]+$", r"\g<0>s", str(typed["death_timeout"]))
    if "walltime" in typed:
        keys["walltime"] = _batch_time(typed["walltime"], dialect.bare_time)

    # There, cores and memory are a job's; here, a worker's.
    cores = int(typed.get("cores", 0))
    processes = int(typed.get("processes") or (nprocesses_nthreads(cores)[0] if cores else 1))
    keys["processes"] = processes
    if cores:
        keys["cores"] = max(1, cores // processes)
        keys.setdefault("job_cpu", cores)
    if "memory" in typed:
        keys["memory"] = parse_bytes(str(typed["memory"])) // processes
    return keys | _worker_options(typed.get("worker_extra_args") or typed.get("extra", []))


def _batch_time(value: object, bare: str) -> object:
    """There it goes to the batch system as it is. A number may have been a clock time: refused."""
    if isinstance(value, str) and (short := re.fullmatch(r"(\d+)(?::(\d+))?", value.strip())):
        return f"{short[1]}m{short[2]}s" if short[2] else f"{short[1]}{bare}"
    return value


def _worker_options(arguments: list[object]) -> dict[str, Any]:
    words = shlex.split(" ".join(map(str, arguments)))
    words = [
        part for word in words for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]
    options = dict(zip(words, [*words[1:], ""], strict=False))
    keys: dict[str, Any] = {"nanny": False} if "--no-nanny" in options else {}
    for option, key in (("--nthreads", "threads"), ("--interface", "interface")):
        if option in options:
            keys[key] = options[option]
    if "--resources" in options:
        keys["resources"] = dict(
            it.split("=") for it in options["--resources"].replace(",", " ").split()
        )
    return keys
