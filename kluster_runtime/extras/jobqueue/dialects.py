"""How dask-jobqueue's header for each batch system relates to Kluster's request."""

from dataclasses import dataclass

_NOTHING = "(?!)"


@dataclass(frozen=True)
class Line:
    """A line that dask-jobqueue writes itself, and that Kluster would write too."""

    pattern: str
    skip: tuple[str, ...]
    """What to put in `skip_directives`, if the line has been skipped."""
    argument: str = ""
    """The argument that gives its value. Without that, the value follows from the job's size."""


@dataclass(frozen=True)
class Dialect:
    """Patterns that pick out a batch system's directives."""

    section: str
    cluster_class: str = "SLURMCluster"
    """The class of dask-jobqueue that reads the section."""
    lines: tuple[Line, ...] = ()
    workers_only: str = ""
    size: str = _NOTHING
    naming: str = _NOTHING
    """Kluster names its jobs, keeps their logs, and hands them their files and variables."""
    already_so: str = _NOTHING
    """What these ask for holds for every job of a personal cluster."""


DIALECTS = {
    "slurm": Dialect(
        "slurm",
        lines=(
            Line("-n ", ("--ntasks",)),
            Line("--cpus-per-task=", ("--cpus-per-task",), "job_cpu"),
            Line("--mem", ("--mem",), "job_mem"),
            Line("-t ", ("--time",), "walltime"),
        ),
        workers_only=r"(#SBATCH )?\s*(--(gres|gpus|mem|exclusive|cpus|ntasks|nodes|time)|-[GcnNt])",
        size=r"(#SBATCH )?\s*--mem[= ]",
        naming=r"(#SBATCH )?\s*(--(output|error|job-name|export|chdir|open-mode)\b|-[oeJD])",
        already_so=r"-n 1$|--export[= ]ALL$",
    ),
    "pbs": Dialect(
        "pbs",
        "PBSCluster",
        lines=(
            Line("-l (select|nodes|ncpus)=", ("select", "nodes", "mem"), "resource_spec"),
            Line("-l walltime=", ("walltime",), "walltime"),
        ),
        workers_only=r"(?!.*\{).*(-l|,)\s*(select|nodes|ncpus|n?gpus|[pv]?mem|walltime|place)=",
        size=r"(?!.*\{).*(-l|,)\s*(select|nodes|ncpus|mem)=",
        naming=r"(#PBS )?\s*-[NoejkSVv]",
        already_so=r"-V$|-j ?(oe|eo)$|-S /bin/bash$|-l ?wd$",
    ),
    "htcondor": Dialect(
        "htcondor",
        "HTCondorCluster",
        lines=(
            Line("request_cpus", ("request_cpus",)),
            Line("request_memory", ("request_memory",)),
            Line("request_disk", ("request_disk",), "disk"),
        ),
        workers_only=r"(?i)\s*(request_?(cpus|memory|gpus|disk)|require_gpus|gpus_)",
        size=r"(?i)\s*request_?(cpus|memory)\s*=",
        naming=r"(?i)\s*((job)?batch_?name|log|output|error|stream_\w+|getenv|initialdir)\s*="
        r"|transfer_executable =|should_transfer_files = no",
        already_so=r"(?i)(getenv|stream_(output|error)) = true$",
    ),
    "gridengine": Dialect(
        "sge",
        "SGECluster",
        lines=(Line("-l h_rt=[^,]*$", ("h_rt",), "walltime"),),
        workers_only=r"(?!.*\{).*(-pe |(-l|,)\s*(\w*(mem|rss|gpu)\w*|[hs]_rt)=)",
        size=r"(?!.*\{).*(-pe |(-l|,)\s*\w*(mem|rss)\w*=)",
        naming=r"(#\$ )?\s*-(N|o|e|j|S|V|v|cwd|wd)\b",
        already_so=r"-(V|cwd|j y(es)?|S /bin/(ba)?sh)$",
    ),
    "lsf": Dialect(
        "lsf",
        "LSFCluster",
        lines=(
            Line("-n ", ("-n",), "ncpus"),
            Line('-R "span', ("span",)),
            Line("-M ", ("-M", "rusage"), "mem"),
            Line("-W ", ("-W",), "walltime"),
        ),
        workers_only=r"(#BSUB )?\s*(-(gpu|M|n|nnodes|W|x)\b|-R.*(rusage|span)\[)",
        size=r"(#BSUB )?\s*(-[Mn]\b|-R.*rusage\[mem)",
        naming=r"(#BSUB )?\s*-((J|oo?|eo?|env|cwd)\b|R *.?span\[ptile=\d+\].?$)",
        already_so=r'-R "span\[hosts=1\]"$|-env "?all"?$',
    ),
}


def dialect_of(backend: str | None) -> Dialect:
    """A system that dask-jobqueue lacks has a section of its own name, with Slurm's keys."""
    timed = (Line("-t ", (), "walltime"), Line("--cpus-per-task=", (), "job_cpu"))
    return DIALECTS.get(str(backend)) or Dialect(str(backend), lines=(*timed, Line("--mem=", ())))
