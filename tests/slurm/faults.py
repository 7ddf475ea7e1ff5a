"""Things that go wrong, done for real to the tests' own Slurm."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ..faults import kill
from ..harness import eventually, processes_in, run

# The scheduler is on a node that no test takes down.
SPEC = {"scheduler": {"queue": "gpu"}, "directives": ["--no-requeue"], "nanny": False}


def jobs_of(site, cluster_id, role):
    """The processes of a cluster's scheduler, or of one group's workers."""
    return processes_in(site.folder_of(cluster_id) / f"{role}.json")


def _end_daemon(name):
    pid_file = Path(os.environ["SLURM_CONF"]).with_name(f"{name}.pid")
    psutil.Process(int(pid_file.read_text())).terminate()
    eventually(lambda: not pid_file.exists())


@contextmanager
def controller_down():
    _end_daemon("controller")
    try:
        yield
    finally:
        run("slurmctld")
        eventually(lambda: run("squeue", check=False).returncode == 0)


@contextmanager
def node_down(node):
    """Slurm gives the node up, and its jobs die with no word."""
    on_it = run("squeue", "-h", "--me", "-w", node, "-o", "%A").stdout.split()
    victims = [
        process
        for process in psutil.process_iter(["environ"])
        if (environ := process.info["environ"] or {}).get("SLURM_JOB_ID") in on_it
        and environ.get("SLURM_CONF") == os.environ["SLURM_CONF"]
    ]
    _end_daemon(node)
    for process in victims:
        with suppress(psutil.NoSuchProcess):
            process.suspend()
    # Slurm 24.11 can take an earlier answer for the node's return. A drained node gets no jobs.
    for state in ("down", "drain"):
        run("scontrol", "update", f"nodename={node}", f"state={state}", "reason=test")
    kill(victims)
    try:
        yield
    finally:
        run("slurmd", "-N", node)
        run("scontrol", "update", f"nodename={node}", "state=resume")
        eventually(lambda: not run("sinfo", "-h", "-n", node, "-t", "down").stdout.count(node))
