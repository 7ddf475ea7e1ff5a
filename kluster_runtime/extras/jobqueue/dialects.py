"""How dask-jobqueue's section for each batch system differs from the others."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

_NOTHING = "(?!)"

Translation = Callable[[Any], dict[str, Any]]


@dataclass(frozen=True)
class Dialect:
    """Patterns that pick out a batch system's directives. An unknown one's are left to workers."""

    section: str
    workers_only: str = ""
    size: str = _NOTHING
    naming: str = _NOTHING
    """Kluster names its jobs, keeps their logs and hands them their variables."""
    own_keys: Mapping[str, Translation] = field(default_factory=dict)
    """The keys that only this section has, each with the group's keys that its value gives."""
    bare_time: str = "m"
    short_time: str = "ms"
    """The units of a walltime of one number, and of two."""


def _directive(start: str) -> Translation:
    return lambda value: {"directives": [f"{start}{value}"]}


def _disk(size: object) -> dict[str, Any]:
    from dask.utils import parse_bytes

    return {"directives": [f"request_disk = {parse_bytes(str(size)) // 1024}"]}


_DIALECTS = {
    "slurm": Dialect(
        "slurm",
        workers_only=r"(#SBATCH )?\s*(--(gres|gpus|mem|exclusive|cpus|ntasks|nodes|time)|-[GcnNt])",
        size=r"(#SBATCH )?\s*--mem[= ]",
        naming=r"(#SBATCH )?\s*(--(output|error|job-name|export|chdir)\b|-[oeJD])",
        own_keys={"job_mem": _directive("--mem=")},
    ),
    "pbs": Dialect(
        "pbs",
        workers_only=r"(?!.*\{).*(-l|,)\s*(select|nodes|ncpus|n?gpus|[pv]?mem|walltime|place)=",
        size=r"(?!.*\{).*(-l|,)\s*(select|nodes|ncpus|mem)=",
        naming=r"(#PBS )?\s*-[NoejkSV]",
        own_keys={"resource_spec": _directive("-l ")},
        bare_time="s",
    ),
    "htcondor": Dialect(
        "htcondor",
        workers_only=r"(?i)\s*(request_?(cpus|memory|gpus|disk)|require_gpus|gpus_)",
        size=r"(?i)\s*request_?(cpus|memory)\s*=",
        naming=r"(?i)\s*(output\s*$"
        r"|((job)?batch_?name|log|output|error|stream_\w+|getenv|initialdir)\s*=)",
        own_keys={"disk": _disk},
    ),
    "gridengine": Dialect(
        "sge",
        workers_only=r"(?!.*\{).*(-pe |(-l|,)\s*(\w*(mem|rss|gpu)\w*|[hs]_rt)=)",
        size=r"(?!.*\{).*(-pe |(-l|,)\s*\w*(mem|rss)\w*=)",
        naming=r"(#\$ )?\s*-(N|o|e|j|S|V|v|cwd|wd)\b",
        own_keys={"resource_spec": _directive("-l ")},
        bare_time="s",
    ),
    "lsf": Dialect(
        "lsf",
        workers_only=r"(#BSUB )?\s*(-(gpu|M|n|nnodes|W|x)\b|-R.*(rusage|span)\[)",
        size=r"(#BSUB )?\s*(-[Mn]\b|-R.*rusage\[mem)",
        naming=r"(#BSUB )?\s*-(J|oo?|eo?|env|cwd)\b",
        own_keys={
            "ncpus": lambda count: {"job_cpu": count},
            "mem": lambda size: {"job_mem": f"{size}B" if isinstance(size, int) else size},
            # Kluster states its units, and gives bsub its options as arguments.
            **dict.fromkeys(("lsf_units", "use_stdin"), lambda _: {}),
        },
        short_time="hm",
    ),
}


def dialect_of(backend: str | None) -> Dialect:
    return _DIALECTS.get(str(backend)) or Dialect(str(backend))
