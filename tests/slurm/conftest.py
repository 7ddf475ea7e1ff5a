import os
from contextlib import contextmanager

import pytest

from ..faults import Commands
from ..harness import Site, run

QUEUE_CLOSED = "waiting: the queue is closed for now (PartitionDown)"

# Values that would change a request or hide a job, if they reached Slurm's commands.
HOSTILE = {
    "SBATCH_PARTITION": "gpu",
    "SBATCH_GRES": "gpu:4",
    "SQUEUE_PARTITION": "closed",
    "SQUEUE_FORMAT": "%j",
    "SQUEUE_NAMES": "none",
    "SCANCEL_PARTITION": "closed",
    "SLURM_CLUSTERS": "nowhere",
    "SLURM_ARRAY_TASK_ID": "7",
}


def queue(fields="%i", *options):
    return run("squeue", "-h", "-r", "--me", "-o", fields, *options).stdout.splitlines()


@contextmanager
def own_site(folder, **config):
    commands = Commands(folder / "bin", "sbatch", "squeue")
    with Site(folder, "slurm", {"PATH": f"{commands.folder}:{os.environ['PATH']}"}, **config) as it:
        it.commands = commands
        yield it
    assert queue() == []


@pytest.fixture(scope="module")
def _slurm_site(tmp_path_factory, _has_slurm):
    if not _has_slurm:
        yield None
        return
    folder = tmp_path_factory.mktemp("slurm") / "50% of it"
    folder.mkdir()
    commands = Commands(folder / "bin", "sbatch", "squeue")
    (folder / ".bash_profile").write_text(
        'module() { [ "$2" = gcc ] && export LOADED=$2 || { echo "no module $2" >&2; return 1; }; }'
    )
    env = HOSTILE | {"PATH": f"{commands.folder}:{os.environ['PATH']}", "HOME": str(folder)}
    timers = {"command": "5s", "poll_waiting": "1s"}
    # Tests count jobs, and a scheduler that starts slowly would bring one more.
    with Site(folder, "slurm", env, timers=timers, defaults={"group": {"ahead": False}}) as site:
        site.commands = commands
        yield site


@pytest.fixture
def site(slurm, _slurm_site):
    for path in _slurm_site.commands.folder.glob("*.calls"):
        path.unlink()
    yield _slurm_site
    _slurm_site.commands.mend()
    assert queue() == []
