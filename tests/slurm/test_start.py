"""Starting many jobs at once, and jobs whose head has gone, on real Slurm."""

import os
import time

import psutil
import pytest
from distributed import fire_and_forget

from kluster_runtime import Cluster
from kluster_runtime.client.api import Api

from ..faults import Commands
from ..harness import Site, eventually, run
from .conftest import queue


def test_500_workers_take_one_submit_call(slurm, tmp_path):
    commands = Commands(tmp_path / "bin", "sbatch", "squeue")
    env = {"PATH": f"{commands.folder}:{os.environ['PATH']}"}
    with (
        Site(tmp_path, "slurm", env, limits={"queued_jobs": 500}) as site,
        site.cluster(queue="closed", maximum=500) as cluster,
    ):
        cluster.scale(500)
        eventually(lambda: len(queue("%i", "-p", "closed")) == 500)
        assert len(commands.calls("sbatch")) == 1 + 1  # The scheduler's, and the workers'.
    assert queue() == []


@pytest.mark.parametrize("with_scheduler", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_when_a_head_is_killed_its_jobs_end_by_themselves(slurm, with_scheduler, tmp_path):
    """Tasks, `death_timeout` and Dask's own patience all outlast the waits here."""
    groups = {
        "nanny": {"minimum": 1},
        "alone": {"minimum": 1, "nanny": False},
        "late": {"minimum": 1, "directives": ["--hold"], "death_timeout": "10m"},
    }

    def work(name):
        (tmp_path / name).touch()
        time.sleep(600)

    api, spec = Api(), {"backend": "slurm", "scheduler": {"interface": "lo"}, "groups": groups}
    name = api.create(spec, leased=False)["id"]
    try:
        # Nobody looks at the cluster afterwards: a client would tidy up.
        with Cluster.from_name(name) as cluster:
            client = cluster.get_client()
            for group in ("nanny", "alone"):
                fire_and_forget(client.submit(work, group, resources={f"group:{group}": 1}))
            eventually(lambda: (tmp_path / "nanny").exists() and (tmp_path / "alone").exists())
            scheduler = psutil.Process(client.run_on_scheduler(os.getpid))
        (held,) = queue("%i", "-t", "PENDING")
        # It was started beside the head, and not after it.
        assert "kluster_runtime.agent.standby" in scheduler.cmdline()

        scheduler.parent().kill()
        if with_scheduler:
            scheduler.kill()
        eventually(lambda: queue() == [held], 25)
        run("scontrol", "release", held)
        eventually(lambda: not queue(), 20)
        assert "the scheduler has ended" in api.logs(name)["late.1.0"]
        assert api.describe(name)["status"] == "FAILED"
    finally:
        api.stop(name)
