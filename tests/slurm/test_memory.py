"""Memory that Slurm enforces: by a cgroup, and by killing the job that it sees over its limit."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from kluster_runtime import Cluster, OutOfMemory

from ..conftest import need
from ..harness import ROOT, Site, eventually, run
from ..hungry import BIG, NO_NANNY_KILLS, SMALL, hog, nap, told, tried

ENFORCED = {
    "cgroup": "ProctrackType=proctrack/cgroup\nTaskPlugin=task/cgroup\n",
    "poll": "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherFrequency=task=1\n"
    "JobAcctGatherParams=OverMemoryKill\n",
}


@pytest.fixture(scope="module", params=ENFORCED)
def enforcing(request, tmp_path_factory, _has_slurm):
    need(_has_slurm and os.geteuid() == 0, "root, and the test Slurm")
    if request.param == "cgroup" and not os.access("/sys/fs/cgroup/memory", os.W_OK):
        pytest.skip("needs cgroup v1")
    script = ROOT / "tests/testbed/slurm.sh"
    with tempfile.TemporaryDirectory(prefix="slurm-") as name, pytest.MonkeyPatch.context() as env:
        Path(name, "more.conf").write_text(ENFORCED[request.param])
        Path(name, "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\nConstrainRAMSpace=yes\n")
        env.setenv("SLURM_CONF", f"{name}/slurm.conf")
        env.setenv("KLUSTER_TEST_SLURM_PORT", "17017")
        try:
            subprocess.run([script, "start", name], check=True, stdout=subprocess.DEVNULL)
            folder = tmp_path_factory.mktemp(request.param)
            with Site(folder, "slurm", timers={"poll_waiting": "1s"}) as site:
                site.by = request.param
                yield site
        finally:
            run(script, "stop", name, check=False)


@pytest.mark.parametrize("nanny", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_task_that_slurm_kills_moves_and_its_neighbour_stays(enforcing, tmp_path, nanny):
    small = SMALL | NO_NANNY_KILLS | {"threads": 2, "nanny": nanny}
    with enforcing.cluster(groups={"small": small, "big": BIG}) as cluster:
        client = cluster.get_client()
        neighbour, hungry = client.submit(nap, 5), client.submit(hog, 500, tmp_path, 4)
        assert (hungry.result(120), neighbour.result(120)) == ("big", "small")
        assert tried(tmp_path) == ["big", "small", "small"]
        killer = "the kernel" if nanny and enforcing.by == "cgroup" else "the batch system"
        eventually(lambda: f"({killer} killed" in told(cluster))
        assert not cluster.describe()["groups"]["small"]["failing"]


def test_with_nowhere_to_go_the_second_kill_raises(enforcing, tmp_path):
    with enforcing.cluster(**SMALL | NO_NANNY_KILLS) as cluster:
        with pytest.raises(OutOfMemory, match=r"400MiB.*groups\.default\.memory"):
            cluster.get_client().submit(hog, 500, tmp_path, 30).result(120)
        assert len(tried(tmp_path)) == 2


@pytest.mark.slow
def test_a_kill_inside_an_allocation_is_put_down_to_memory(enforcing, tmp_path, monkeypatch):
    job = run("salloc", "--no-shell", "--nodes=2", "--mem=600M").stderr.split("allocation ")[-1]
    monkeypatch.setenv("SLURM_JOB_ID", job := job.split()[0])
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    # The kernel might choose the scheduler, which is on the first node.
    keys = NO_NANNY_KILLS | {"nanny": False, "maximum": 1, "setup": "[ $SLURMD_NODENAME = node2 ]"}
    try:
        with Cluster(backend="allocation", **keys) as cluster, pytest.raises(OutOfMemory):
            cluster.get_client().submit(hog, 800, tmp_path, 30).result(120)
    finally:
        run("scancel", job)
