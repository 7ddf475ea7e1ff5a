"""Each part fails in turn, on real Slurm, in the middle of a computation."""

import time
from contextlib import closing

import psutil
import pytest

from kluster_runtime import GatewayError
from kluster_runtime.control.storage.store import Store
from kluster_runtime.gateway.process.state import StateDir

from .. import faults
from ..faults import is_whole
from ..harness import Site, eventually, group_of
from .computation import RIGHT, Computation
from .conftest import own_site, queue
from .faults import SPEC, controller_down, jobs_of, node_down

slow = pytest.mark.slow


@pytest.fixture
def working(site, tmp_path):
    """A cluster with one worker, and its computation."""
    with site.cluster(SPEC, minimum=1, maximum=1) as cluster:
        yield cluster, Computation(cluster, tmp_path / "work")


@pytest.mark.parametrize(
    "moment", [faults.BEFORE_THE_SUBMIT, faults.AFTER_THE_SUBMIT], ids=["before", "after"]
)
def test_a_gateway_killed_at_a_submit_makes_each_job_once(site, working, moment):
    cluster, computation = working
    before = queue()
    site.commands.fault("sbatch", moment)
    cluster.scale(3)
    eventually(lambda: StateDir(site.state).holder() is None)
    site.start()
    cluster.wait_for_workers(3, 60)
    assert (computation.finish(), computation.starts()) == (RIGHT, 8)
    assert len(queue()) == 4 and set(before) < set(queue())
    assert len(site.commands.calls("sbatch")) == 3 + (moment == faults.BEFORE_THE_SUBMIT)


def test_a_scheduler_that_starts_while_the_gateway_is_away_waits_for_it(slurm, tmp_path):
    with own_site(tmp_path, timers={"reach_gateway": "0.5s"}) as site:
        site.commands.fault("sbatch", faults.AFTER_THE_SUBMIT)
        cluster_id = site.api().create({}, leased=False)["id"]
        log = site.folder_of(cluster_id) / "scheduler.0.log"
        eventually(lambda: log.exists() and "Scheduler at" in log.read_text())
        time.sleep(3)
        site.start()
        assert site.api().wait_for_start(cluster_id, print)["status"] == "RUNNING"
        assert len(site.commands.calls("sbatch")) == 1


@pytest.mark.parametrize("how", ["killed", "frozen"])
def test_leases_and_idle_timers_do_not_run_while_the_gateway_is_away(site, working, how):
    _, computation = working
    with site.cluster(SPEC, lease="4s", idle_timeout="5s") as brief:
        jobs, gateway = queue(), psutil.Process(StateDir(site.state).holder())
        site.kill() if how == "killed" else gateway.suspend()
        time.sleep(6)
        site.start() if how == "killed" else gateway.resume()
        assert (brief.describe()["status"], queue()) == ("RUNNING", jobs)
        assert eventually(lambda: brief.describe()["reason"]) == "idle for 5s"
    assert (computation.finish(), computation.starts()) == (RIGHT, 8)


def test_after_the_proxy_is_killed_a_client_reconnects_and_finds_its_result(site, working):
    cluster, computation = working
    client, jobs = computation.client, queue()
    gateway, proxy = psutil.Process(StateDir(site.state).holder()), faults.proxy_pid(site)
    gateway.suspend()  # It would bring the proxy back before the client could submit.
    try:
        psutil.Process(proxy).kill()
        time.sleep(1)
        meanwhile = client.submit(abs, -5)
    finally:
        gateway.resume()
    assert (computation.finish(), computation.starts()) == (RIGHT, 8)
    assert (queue(), faults.routes(site)) == (jobs, [cluster.id])
    assert meanwhile.result(30) == 5 and faults.proxy_pid(site) != proxy


def test_a_killed_scheduler_takes_its_jobs_along_and_leaves_its_reason_and_logs(site, working):
    cluster, _ = working
    faults.kill(jobs_of(site, cluster.id, "scheduler"))
    eventually(lambda: not queue() and cluster.describe()["status"] == "FAILED", 10)
    assert "the scheduler's job" in cluster.describe()["reason"]
    assert "Scheduler at" in cluster.get_logs()["scheduler"]
    assert "Start worker at" in cluster.get_logs()["default.1.0"]
    assert not faults.routes(site) and not list(site.folder_of(cluster).glob("*.key"))


def test_a_killed_worker_is_replaced(site, working):
    cluster, computation = working
    faults.kill(jobs_of(site, cluster.id, "default"))
    assert computation.finish() == RIGHT
    assert (len(queue()), len(site.commands.calls("sbatch"))) == (2, 3)


@pytest.mark.timeout(400)
@pytest.mark.parametrize("requeue", ["--no-requeue", pytest.param("--requeue", marks=slow)])
def test_a_worker_whose_node_goes_down_is_replaced_on_another(site, tmp_path, requeue):
    faults.need_root()
    with site.cluster(SPEC, directives=[requeue], minimum=1, maximum=1) as cluster:
        computation = Computation(cluster, tmp_path / "work")
        (node,) = queue("%N", "--partition=cpu")
        with node_down(node):
            assert computation.finish(300) == RIGHT
            assert queue("%N", "--partition=cpu") == list({"node1", "node2"} - {node})


@pytest.mark.timeout(400)
@pytest.mark.parametrize("seconds", [6, pytest.param(120, marks=slow)])
def test_nothing_is_cancelled_while_slurms_controller_is_down(site, working, seconds):
    faults.need_root()
    cluster, computation = working
    before = queue()
    with controller_down():
        cluster.scale(2)
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            assert group_of(cluster)["running"] == 1
            time.sleep(0.5)
        eventually(lambda: group_of(cluster)["reason"].startswith("waiting: sbatch"))
    cluster.wait_for_workers(2, 90)
    assert (computation.finish(), computation.starts()) == (RIGHT, 8)
    assert len(queue()) == 3 and set(before) < set(queue())


def test_nothing_is_cancelled_while_polls_hang(site, working):
    cluster, computation = working
    before, polls = queue(), len(site.commands.calls("squeue"))
    site.commands.fault("squeue", "sleep 30")
    cluster.scale(2)
    eventually(lambda: group_of(cluster) and len(site.commands.calls("squeue")) >= polls + 2)
    site.commands.mend()
    cluster.wait_for_workers(2, 60)
    assert (computation.finish(), computation.starts()) == (RIGHT, 8)
    assert len(queue()) == 3 and set(before) < set(queue())


def test_one_users_hanging_commands_hold_up_no_other(slurm, tmp_path):
    with own_site(tmp_path, timers={"command": "170s"}) as site:
        hung = tmp_path / "hung"
        hung.touch()
        site.commands.fault(
            "sbatch", f'grep -q closed "$1" && while [ -e {hung} ]; do sleep 0.2; done'
        )
        groups = {f"g{n}": {"queue": "closed", "minimum": 1} for n in range(32)}
        try:
            stuck = site.cluster(groups=groups)
            eventually(lambda: len(site.commands.calls("sbatch")) > 1)
            with site.cluster(SPEC, site.token("bob"), maximum=2) as cluster:
                assert Computation(cluster, tmp_path / "work").finish() == RIGHT
            assert cluster.describe()["status"] == "STOPPED"
            assert "scheduler" in stuck.get_logs() and len(queue()) == 1
        finally:
            hung.unlink()


def test_a_full_disk_refuses_changes_and_loses_nothing(slurm, tmp_path):
    faults.need_root()
    with faults.small_disk(tmp_path / "state"), own_site(tmp_path, jobs_dir="jobs") as site:
        cluster = site.cluster(SPEC, minimum=1, maximum=1)
        computation, jobs = Computation(cluster, tmp_path / "work"), queue()
        # The store's log is then empty, so that its next write needs room.
        site.cluster(SPEC).close()
        with faults.filled(site.state):
            for change in (site.cluster, lambda: cluster.scale(2), cluster.pause, cluster.detach):
                with pytest.raises(GatewayError, match=r"disk is full|No space left"):
                    change()
            assert (group_of(cluster)["minimum"], len(site.api().clusters())) == (1, 1)
            assert (computation.finish(), queue()) == (RIGHT, jobs)
            site.kill()
        assert is_whole(site)
        site.start()
        assert (group_of(cluster)["minimum"], queue()) == (1, jobs)
        cluster.scale(2)
        cluster.wait_for_workers(2, 60)


def test_a_stop_works_on_a_full_disk(slurm, tmp_path):
    faults.need_root()
    with faults.small_disk(tmp_path / "state"), own_site(tmp_path, jobs_dir="jobs") as site:
        cluster = site.cluster(SPEC, minimum=1)
        site.cluster(SPEC).close()
        audit = site.state / "audit.log"
        audit.write_text(audit.read_text().ljust(4095) + "\n")  # Its next line needs a new page.
        with faults.filled(site.state):
            assert site.cli("delete", cluster.name).stdout == f"{cluster.name} is STOPPED\n"
            assert queue() == []
        with closing(Store(site.state / "store.sqlite")) as store:
            eventually(lambda: store.not_ended() == [])
        assert cluster.describe()["reason"] == "stopped on request"


def test_a_second_gateway_on_the_same_state_is_refused(site, working, tmp_path):
    cluster, computation = working
    second, jobs = Site(tmp_path, "slurm", state_dir=str(site.state)), queue()
    assert "another gateway" in second.gateway("serve", check=False).stderr
    assert (computation.finish(), queue(), is_whole(site)) == (RIGHT, jobs, True)
    assert cluster.describe()["status"] == "RUNNING"
