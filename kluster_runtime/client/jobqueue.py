"""Reads dask-jobqueue's settings as defaults for a personal cluster."""

import re
import shlex
from typing import Any

from ..errors import SpecError
from ..spec.cluster import DEFAULT_GROUP, ClusterSpec, Group, JobShape
from ..spec.effective import layered, set_keys

_SIZE = {"cores", "memory", "processes", "threads", "job_cpu", "job_mem"}
_FOR_SCHEDULER = (
    "queue", "account", "interface", "local_directory", "environment", "setup", "skip_directives",
)  # fmt: skip
_WORKERS_ONLY = re.compile(
    r"(#SBATCH )?\s*(--(gres|gpus|mem|exclusive|cpus|ntasks|nodes|time)|-[GcnNt])"
)
_MEMORY = re.compile(r"(#SBATCH )?\s*--mem[= ]")
# Kluster names its jobs and keeps their logs.
_NAMING = re.compile(r"(#SBATCH )?\s*(--(output|error|job-name|export|chdir)\b|-[oeJD])")


def with_jobqueue(spec: ClusterSpec) -> ClusterSpec:
    import dask.config

    source = f"jobqueue.{spec.backend}"
    section = dask.config.get(source, None) or {}
    typed = {
        Group.key_for(key): value for key, value in section.items() if value not in (None, [], {})
    }
    if not typed:
        return spec
    try:
        defaults = set_keys(Group.parse(_group_keys(typed), source))
    except (TypeError, ValueError) as error:
        raise error if isinstance(error, SpecError) else SpecError(f"{source}: {error}") from None
    if spec.environment:
        defaults.pop("environment", None)

    def beneath(group: Group) -> dict[str, Any]:
        # A group that has a size of its own takes no part of another.
        sized = group.model_fields_set & _SIZE
        if not sized:
            return defaults
        directives = [it for it in defaults.get("directives", ()) if not _MEMORY.match(it)]
        return {key: it for key, it in defaults.items() if key not in _SIZE} | {
            "directives": directives
        }

    groups = {
        name: layered(it, beneath(it))
        for name, it in (spec.groups or {DEFAULT_GROUP: Group()}).items()
    }
    shared = {key: defaults[key] for key in _FOR_SCHEDULER if key in defaults}
    shared["directives"] = [
        it for it in defaults.get("directives", ()) if not _WORKERS_ONLY.match(it)
    ]
    interface = {"interface": typed.get("scheduler_options", {}).get("interface")}
    scheduler = layered(spec.scheduler, shared, set_keys(JobShape.parse(interface, source)))
    return spec.model_copy(update={"groups": groups, "scheduler": scheduler})


def _group_keys(typed: dict[str, Any]) -> dict[str, Any]:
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
    keys["directives"] = [it for it in typed.get("directives", ()) if not _NAMING.match(str(it))]
    if "skip_directives" in keys:
        keys["skip_directives"] = [
            it for it in keys["skip_directives"] if not _NAMING.match(str(it))
        ]
    if "job_mem" in typed:
        keys["directives"].append(f"--mem={typed['job_mem']}")
    if "death_timeout" in typed:
        keys["death_timeout"] = re.sub(r"^[\d.]+$", r"\g<0>s", str(typed["death_timeout"]))
    if "walltime" in typed:
        keys["walltime"] = _slurm_time(typed["walltime"])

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


def _slurm_time(value: object) -> object:
    """There it goes to Slurm as it is. A number may have been a clock time, and is refused."""
    if isinstance(value, str) and (short := re.fullmatch(r"(\d+)(?::(\d+))?", value.strip())):
        return f"{short[1]}m{short[2] or 0}s"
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
