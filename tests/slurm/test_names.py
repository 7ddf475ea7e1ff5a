"""From a job's name in the queue, in a reason or among the logs, a user finds the other two."""

import re

from ..harness import eventually, run
from .conftest import queue


def test_a_job_has_one_name_in_the_queue_in_reasons_and_in_logs(site):
    setup = "echo Slurm says ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; sleep 600"
    groups = {"gpu": {"minimum": 2, "memory": "256MiB", "setup": setup}}
    with site.cluster(name="analysis", groups=groups) as cluster:
        eventually(lambda: "Slurm says" in cluster.get_logs().get("gpu.1.1", ""))
        [listed] = [
            it for it in queue("%i %j") if re.fullmatch(r"\d+_1 analysis\..*gpu\.1-\w+", it)
        ]
        job_id = listed.split()[0]
        assert f"Slurm says {job_id}" in site.cli("logs", "analysis", "gpu.1.1").stdout
        run("scancel", job_id)
        told = eventually(lambda: cluster.describe()["events"])[0]["text"]
        assert told.startswith(f"group gpu: job gpu.1.1 (id {job_id}) ended: cancelled (CANCELLED)")
