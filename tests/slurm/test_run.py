"""`kluster run` with a head and workers on real Slurm."""

import sys

import pytest

from ..harness import eventually, kluster
from .conftest import queue

STEP = """\
import os, distributed
client = distributed.Client(os.environ["DASK_SCHEDULER_URI"])
print(client.submit(os.getenv, "SLURM_JOB_ID").result(), flush=True)
os.kill(os.getppid(), 9)
"""


@pytest.mark.slow
def test_a_workflow_computes_in_jobs_and_leaves_none_when_it_is_killed(slurm, tmp_path):
    (tmp_path / "reana.yaml").write_text("dask: {single_worker_threads: 1}")
    options = "-f", tmp_path / "reana.yaml", "--set", "backend=slurm", "--set", "lease=1h"
    done = kluster("run", *options, "--", sys.executable, "-c", STEP, check=False)
    assert (done.returncode, done.stdout.strip().isdigit()) == (-9, True), done.stderr
    eventually(lambda: not queue())
