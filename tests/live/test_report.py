"""Reports of real clusters, in both modes, while they run and after their end."""

import asyncio
import json
import time

import dask.config
import pytest

from kluster_runtime import Cluster, ClusterNotFound, OutOfMemory
from kluster_runtime.personal.records import Records
from kluster_runtime.protocol import USER_SCOPE

from ..harness import Site, eventually, heads_in, kluster, processes_in

MIB, GIB = 2**20, 2**30
SECRET = "not-for-reports"
USED = {"memory": "4GiB", "job_mem": "4GiB", "nanny": False, "maximum": 1, "env": {"KEY": SECRET}}


def hold(size, seconds):
    data = b"x" * size
    time.sleep(seconds)
    return len(data)


def check_used(report):
    group = report["groups"]["used"]
    assert group["memory"]["asked"] == 4 * GIB
    assert 300 * MIB < group["memory"]["peak"] < GIB
    assert group["usage"]["core_hours"]["busy"] * 3600 > 2.4
    assert (group["deaths"], group["queue_wait"] > 0) == (0, True)
    assert any(point["busy"] for point in group["timeline"])
    assert SECRET not in json.dumps(report)
    return group


@pytest.fixture
def personal(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_KLUSTER__STATE_DIR", str(tmp_path))
    with dask.config.set({"kluster.state-dir": str(tmp_path)}):
        yield
    eventually(lambda: not processes_in(tmp_path), 20)


def test_a_sites_report_has_the_last_task_and_outlasts_the_cluster_and_the_gateway(tmp_path):
    with Site(tmp_path, auth={"admins": ["root"]}) as site:
        with site.cluster(name="one", groups={"used": USED, "spare": {"maximum": 0}}) as cluster:
            assert cluster.report()["groups"]["used"]["queue_wait"] is None
            cluster.get_client().submit(hold, 300 * MIB, 2.5).result()
        report = cluster.report()
        advice = check_used(report)["advice"]
        assert report["groups"]["spare"]["advice"] == {}
        after = site.api().validate({"groups": {"used": USED | advice}})["groups"]["used"]
        assert report["groups"]["used"]["memory"]["peak"] < 0.6 * after["memory"]
        assert after["memory"] == after["job_mem"] <= 2 * GIB

        site.kill()
        site.start()
        assert site.api(user="root", scope=[USER_SCOPE]).report(cluster.id) == report
        with pytest.raises(ClusterNotFound):
            site.api(user="bob").report(cluster.id)
        shown = site.cli("report", "one", "--html", tmp_path / "page.html").stdout
        assert f"    memory: {advice['memory']}\n" in shown
        assert "<svg" in report._repr_html_() in (tmp_path / "page.html").read_text()


@pytest.mark.usefixtures("personal")
def test_tasks_that_end_just_before_the_stop_are_counted():
    with Cluster(nanny=False, maximum=1) as cluster:
        client = cluster.get_client()
        for _ in range(3):
            client.submit(time.sleep, 0.1, pure=False).result()
    assert cluster.report()["groups"]["default"]["usage"]["core_hours"]["busy"] * 3600 > 0.29


@pytest.mark.usefixtures("personal")
def test_a_personal_report_and_usage_count_the_scheduler_and_a_removed_group():
    async def story():
        async with Cluster(name="own", groups={"used": USED}, asynchronous=True) as cluster:
            client = await cluster.get_client()
            await client.submit(hold, 300 * MIB, 2.5)
            await cluster.update(groups={"used": None, "next": {"maximum": 0}})
            assert (await cluster.report())["status"] == "RUNNING"
        return await cluster.report()

    report = asyncio.run(story())
    group = check_used(report)
    assert (report["status"], group["removed"], group["advice"]) == ("STOPPED", True, {})
    rows = json.loads(kluster("usage", "--by", "cluster,group", "--json").stdout)
    assert {(it["cluster"], it["cluster_id"]) for it in rows} == {("own", report["id"])}
    _, scheduler, used = rows
    assert scheduler["core_hours_held"] > used["core_hours_held"] > 0
    assert used["memory_gib_hours_held"] == pytest.approx(4 * used["core_hours_held"], rel=0.01)
    assert used["memory_peak"] == group["memory"]["peak"]


@pytest.mark.usefixtures("personal")
def test_a_killed_head_leaves_what_it_knew():
    with Cluster(memory="1GiB") as cluster:
        (head,) = heads_in(Records().root)
        head.kill()
        killed_at = time.time()
        eventually(lambda: cluster.describe()["status"] == "FAILED")
    report = cluster.report()
    assert (report["status"], report["groups"]["default"]["memory"]["asked"]) == ("FAILED", GIB)
    assert report["as_of"] < killed_at + 1

    (Records().folder(cluster.id) / "head/report.json").unlink()
    assert cluster.report()["groups"]["default"]["usage"]["core_hours"]["held"] is None
    assert kluster("usage").stdout.splitlines()[1].split()[-2:] == ["-", "-"]


@pytest.mark.usefixtures("personal")
def test_advice_after_a_death_cures_it_and_then_stops():
    with Cluster(memory="512MiB", maximum=1) as cluster:
        client = cluster.get_client()
        with pytest.raises(OutOfMemory):
            client.submit(hold, 500 * MIB, 1).result()
        group = cluster.report()["groups"]["default"]
        assert (group["advice"], group["memory"]["peak"] >= 512 * MIB) == ({"memory": "1GiB"}, True)
        cluster.update(groups={"default": group["advice"]})
        assert client.submit(hold, 500 * MIB, 0).result() == 500 * MIB
    after = cluster.report()["groups"]["default"]
    assert (after["memory"]["asked"], after["deaths"], after["advice"]) == (
        GIB,
        group["deaths"],
        {},
    )
