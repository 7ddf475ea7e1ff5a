"""The test beds that `make bench` runs on: how each is started, and how its queue is watched."""

import os
import pwd
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import systems
from dask_jobqueue import HTCondorCluster, SGECluster
from systems import HERE, USER, output_of, until


@dataclass(frozen=True)
class BatchSystem:
    title: str
    started: Callable[[Path], AbstractContextManager[object]]
    """Gets an empty folder, in which the benchmark can still write afterwards."""
    jobs: list[str]
    """A command that prints a line for each job. The next lists only those that wait."""
    waiting: list[str]
    probe: list[str]
    """A command that submits a job which ends at once, and prints its number first."""
    version: list[str]
    jobqueue: Callable[[Path], AbstractContextManager[systems.Maker]]
    tick: float = 1
    """Seconds between two passes of its scheduler."""

    def queue(self, only_waiting: bool = False) -> list[str]:
        listed = output_of(*(self.waiting if only_waiting else self.jobs))
        return re.findall(r"^ *(\d\S*)", listed, re.M)

    def rest(self, phase: float) -> None:
        """Lets start-up die down, and ends `phase` of a tick after a pass of the scheduler.

        Left to chance, the wait for the next pass would be most of the spread.
        """
        probe = re.split(r"\D", output_of(*self.probe))[0]
        until(lambda: probe not in self.queue(only_waiting=True))
        passed = time.monotonic()
        until(lambda: probe not in self.queue())
        time.sleep((passed + phase * self.tick - time.monotonic()) % self.tick)


@contextmanager
def _test_bed(script: str, folder: Path, variables: str) -> Iterator[None]:
    if os.getuid():
        sys.exit(f"only root can start tests/testbed/{script}")
    folder.chmod(0o755)
    bed, folder = HERE.parent / "tests" / "testbed" / script, folder / "bed"
    try:
        subprocess.run([bed, "start", folder], check=True)
        exported = output_of("bash", "-c", f"source {shlex.quote(str(folder / variables))}; env -0")
        os.environ.update(it.split("=", 1) for it in exported.split("\0") if it)
        yield
    finally:
        subprocess.run([bed, "stop", folder], check=True)


@contextmanager
def _htcondor(folder: Path) -> Iterator[None]:
    user, home = pwd.getpwnam(USER), folder / "home"
    systems.require_user()
    with _test_bed("htcondor.sh", folder, "env"):
        home.mkdir()
        for path in folder, home:
            shutil.chown(path, USER, USER)
        with chdir(home), _acting_as(user, home):
            yield


@contextmanager
def _acting_as(user: pwd.struct_passwd, home: Path) -> Iterator[None]:
    before, groups = os.environ.copy(), os.getgroups()
    os.environ.update(HOME=str(home), USER=user.pw_name, LOGNAME=user.pw_name)
    os.setgroups([])
    os.setresgid(user.pw_gid, user.pw_gid, 0)
    os.setresuid(user.pw_uid, user.pw_uid, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)
        os.setgroups(groups)
        os.environ.update(before)


def _htcondor_cluster(log_directory: str, **keys: Any) -> Any:
    """It keeps no logs, since it would stream them to the schedd."""
    return HTCondorCluster(disk="2GiB", **keys)


def _sge_cluster(**keys: Any) -> Any:
    """It gets the address space that Kluster asks for, for a worker of this size."""
    return SGECluster(resource_spec="h_vmem=3200M", **keys)


_SQUEUE = ["squeue", "-h", "-r", "-o", "%i"]
_CONDOR_Q = ["condor_q", "-af", "ClusterId"]

BATCH_SYSTEMS = {
    "slurm": BatchSystem(
        "Slurm",
        lambda folder: systems.slurm(folder / "slurm", None),
        jobs=_SQUEUE,
        waiting=[*_SQUEUE, "--states=PENDING"],
        probe=["sbatch", "--parsable", "--output=/dev/null", "--wrap=true"],
        version=["sbatch", "--version"],
        jobqueue=systems.jobqueue,
    ),
    "htcondor": BatchSystem(
        "HTCondor",
        _htcondor,
        jobs=_CONDOR_Q,
        waiting=[*_CONDOR_Q, "-constraint", "JobStatus == 1"],
        probe=["condor_submit", "-terse", "executable=/bin/true", "/dev/null", "-queue", "1"],
        version=["condor_version"],
        jobqueue=lambda folder: systems.jobqueue(folder, _htcondor_cluster),
    ),
    "gridengine": BatchSystem(
        "Grid Engine",
        lambda folder: _test_bed("gridengine.sh", folder, "settings.sh"),
        jobs=["qstat"],
        waiting=["qstat", "-s", "p"],
        probe=["qsub", "-terse", "-b", "y", "-j", "y", "-o", "/dev/null", "/bin/true"],
        version=["qstat", "-help"],
        jobqueue=lambda folder: systems.jobqueue(folder, _sge_cluster),
    ),
}
