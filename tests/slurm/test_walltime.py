import time

import distributed
import pytest

from .conftest import queue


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
