"""From a job's name in the queue, in a reason or among the logs, a user finds the other two."""

import re

from ..harness import ROOT, Site, eventually, run
from ..live.test_upgrade import installed, last_release  # noqa: F401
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


def test_each_release_finds_the_others_jobs(slurm, tmp_path, installed, last_release):  # noqa: F811
    def switch_to(source):
        site.gateway("stop", "--keep-proxy")
        installed.install(source)
        site.start()

    def scale(count):
        body = {"minimum": count, "maximum": count}
        assert site.request("PUT", f"{path}/bounds", site.token(), body)[0] == 200
        eventually(lambda: len(queue("%j", "--partition=closed")) == count)
        return sorted(re.sub(r"-\w+$", "", it) for it in queue("%j", "--partition=closed"))

    with Site(tmp_path, "slurm", {"PYTHONPATH": ""}, python=installed.python) as site:
        clusters, spec = "/api/kluster/v1/clusters", {"name": "old", "queue": "closed"}
        assert site.request("POST", clusters, site.token(), {"spec": spec})[0] == 201
        path = f"{clusters}/old"
        assert scale(1) == ["kluster-default"]
        switch_to(ROOT)
        assert scale(2) == ["kluster-default", "old.kluster-default.2"]
        switch_to(last_release)
        assert scale(3) == ["kluster-default", "kluster-default", "old.kluster-default.2"]
        assert scale(0) == []
        assert site.api().describe("old")["events"] == []
    assert queue() == []
