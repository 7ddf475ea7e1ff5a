"""A group's keys from the command by which dask-jobqueue's job would start its workers."""

import shlex
from typing import Any

_USUAL_MODULE = "distributed.cli.dask_worker"
_KEYS = {
    "--nthreads": "threads",
    "--nworkers": "processes",
    "--memory-limit": "memory",
    "--interface": "interface",
    "--worker-port": "worker_port",
    "--nanny-port": "nanny_port",
    "--local-directory": "local_directory",
    "--death-timeout": "death_timeout",
}
# With these values, each asks for what Kluster's workers do anyway.
_ALREADY_SO = {
    "--worker-port": ["0"],
    "--nanny-port": ["0"],
    "--protocol": ["tcp", "tcp://", "tls", "tls://"],
    "--no-dashboard": [""],
    "--nanny": [""],
    "--death-timeout": ["0"],
}
_REASONS = {"--lifetime": "workers are replaced before their walltime"}


def worker_keys(job: Any, folder: str, left: list[str]) -> tuple[str, dict[str, Any]]:
    """The shell's words for Python, and the workers' keys. The rest is added to `left`.

    `folder` is the argument `local_directory`, which the command holds unquoted.
    """
    command = job._command_template
    if hasattr(job, "job_header_dict"):  # HTCondor's has the prologue in it.
        command = command.removeprefix("".join(f"{it}; " for it in job._job_script_prologue or ()))
    start, _, line = command.partition(f" {job.scheduler} --name {job.name} ")
    if folder and folder[0] not in "'\"":
        line = line.replace(f"-directory {folder}", f"-directory {shlex.quote(folder)}", 1)
    python, _, module = start.rpartition(" -m ")
    if module not in (_USUAL_MODULE, "None"):
        left.append(f"worker_command: {module} (for GPUs, add a group with dask_cuda)")

    threads, processes = max(1, job.worker_process_threads), job.worker_processes
    keys = {"cores": threads, "processes": processes, "memory": job.worker_memory // processes}
    preload = []
    # The first two are the threads, and the memory in a rounded form.
    for option, *values in _options(line)[2:]:
        if (value := " ".join(values)) in _ALREADY_SO.get(option, ()):
            continue
        if option == "--death-timeout" and value.replace(".", "", 1).isdecimal():
            keys["death_timeout"] = f"{value}s"
        elif option in _KEYS and len(values) == 1 and value not in ("0", "auto"):
            keys[_KEYS[option]] = int(value) if value.isdecimal() else value
        elif option == "--no-nanny":
            keys["nanny"] = False
        elif option == "--resources":
            pairs = value.replace(",", " ").split()
            keys["resources"] = dict(it.partition("=")[::2] for it in pairs)
        elif option == "--preload" and len(values) == 1:
            preload.append(value)
        else:
            why = next((f" ({it})" for key, it in _REASONS.items() if option.startswith(key)), "")
            left.append(f"the worker's option {' '.join([option, *values])}{why}")
    if preload:
        keys["env"] = {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr(preload)}
    return python, keys


def _options(line: str) -> list[list[str]]:
    """Each option of a command line, followed by its values."""
    options: list[list[str]] = []
    for word in shlex.split(line):
        if word.startswith("--") or not options:
            options.append(word.split("=", 1))
        else:
            options[-1].append(word)
    return options
