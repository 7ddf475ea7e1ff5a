import os
import time

import distributed
import pytest

from ..harness import run
from .conftest import own_site, queue


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_eight_minutes_of_work_finish_on_one_minute_jobs(site, tmp_path):
    def work(index):
        with (tmp_path / "ledger").open("a") as file:
            file.write(f"{index}\n")
        time.sleep(4)
        return distributed.get_worker().name

    with site.cluster(walltime="1m", maximum=2, nanny=False) as cluster:
        client = cluster.get_client()
        workers = set(client.gather(client.map(work, range(240))))
        assert cluster.describe()["events"] == []
    assert len(workers) >= 16
    assert sorted(map(int, (tmp_path / "ledger").read_text().split())) == list(range(240))
    assert "TIMEOUT" not in queue("%T", "-t", "all")


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("granted_by", ["a directive", "an admin"])
def test_a_task_may_use_the_time_that_its_job_was_granted(slurm, tmp_path, granted_by):
    directives = ["--time=00:10:00"] * (granted_by == "a directive")
    with (
        own_site(tmp_path, allow={"directives": ["--time"]}) as site,
        site.cluster(walltime="1m", directives=directives, maximum=1, nanny=False) as cluster,
    ):
        client = cluster.get_client()
        job = client.submit(os.getenv, "SLURM_JOB_ID").result()
        if not directives:
            run("scontrol", "update", f"JobId={job}", "TimeLimit=10")
        future = client.submit(lambda: (time.sleep(100), os.getenv("SLURM_JOB_ID"))[1])
        assert future.result(200) == job
        assert len(site.commands.calls("sbatch")) == 2
