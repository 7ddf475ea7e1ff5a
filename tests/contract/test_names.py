"""A job's name leads to it in the queue, whatever the backend."""

import re
from dataclasses import replace

from kluster_runtime.backends.base import State

from ..harness import run
from .conftest import offered

# A command that lists each system's jobs, and how it shows the second job of the batch gpu.3.
SHOWN = {
    "slurm": (["squeue", "--array", "-o", "%i %j"], r"\d+_1"),
    "pbs": (["qstat", "-f", "-t"], r"\d+\[1\]\S*"),
    "htcondor": (["condor_q", "-wide"], r"\d+\.1"),
    "flux": (["flux", "jobs", "--json"], r"\S+"),
    "lsf": (["bjobs", "-json", "-o", "jobid job_name"], r"\d+\[2\]"),
    "gridengine": (["qstat", "-r"], r"\d+\.2"),
}


def test_the_queue_shows_the_batchs_name_and_the_id_its_index(bed):
    command, second = offered(SHOWN.get(bed.name), "queue that this test can read")
    batch = bed.batch("pass", count=2, **offered(bed.waiting, "queue that holds jobs"))
    jobs = bed.submit(replace(batch, tag=(tag := bed.backend.tag_for("analysis", "gpu.3"))))
    seen = bed.until(State.PENDING, jobs)
    assert re.fullmatch(r"analysis\.kluster-gpu\.3-\w{12}", tag)
    assert re.fullmatch(second, seen[1].id)
    assert tag in run(*command, env=bed.account.env).stdout
