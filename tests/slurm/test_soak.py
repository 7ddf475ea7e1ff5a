"""The soak of tests/soak, with Slurm's own faults."""

from contextlib import suppress

import psutil
import pytest

from ..faults import need_root, small_disk
from ..harness import run
from ..soak.mischief import SITE, TIME_LIMIT, Mischief, soak
from . import faults
from .conftest import own_site, queue


class OnSlurm(Mischief):
    SPEC = faults.SPEC
    ALONE = {"backend": "slurm", "scheduler": {"queue": "gpu", "interface": "lo"}}
    SUBMIT, POLL = "sbatch", "squeue"

    def _processes(self, cluster_id, role):
        return faults.jobs_of(self._site, cluster_id, role)

    def _leftovers(self):
        return queue()

    def job_cancelled(self):
        if not (worker := self._some_worker()):
            return False
        with suppress(psutil.NoSuchProcess, KeyError):
            run("scancel", worker.environ()["SLURM_JOB_ID"], check=False)

    def node_down(self):
        with faults.node_down(self._chance.choice(["node1", "node2"])):
            self._linger()

    def controller_down(self):
        with faults.controller_down():
            self._linger()


@pytest.mark.slow
@pytest.mark.timeout(TIME_LIMIT)
def test_a_site_loses_nothing_and_leaks_nothing(slurm, tmp_path, monkeypatch):
    need_root()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "personal"))
    with small_disk(tmp_path / "state"), own_site(tmp_path, **SITE) as site:
        soak(site, OnSlurm(site))
