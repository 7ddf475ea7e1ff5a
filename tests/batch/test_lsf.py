"""Clusters on the stand-in for LSF, set up as sites differ."""

import json
import os
import subprocess
import time
from collections import Counter

import pytest
import yaml

from kluster_runtime import Cluster, ClusterFailed
from kluster_runtime.backends.account import BlockingAccount, blocking
from kluster_runtime.backends.base import BackendError, State
from kluster_runtime.backends.lsf import Lsf

from ..batch_systems import stand_in
from ..contract.bed import Bed
from ..contract.test_jobs import STAYS
from ..harness import Site, eventually, group_of, kluster, processes_in

WAITING = "waiting: The queue is inactivated by the administrator"


@pytest.fixture(scope="module")
def _lsf():
    with stand_in("lsf") as system:
        yield system


@pytest.fixture
def lsf(_lsf):
    (_lsf.folder / "calls").write_text("")
    yield _lsf
    _lsf.set()
    eventually(lambda: not states(_lsf), 25)


@pytest.fixture(scope="module")
def site(_lsf, tmp_path_factory):
    timers = {"poll_waiting": "0.5s"}
    with Site(tmp_path_factory.mktemp("lsf"), "lsf", _lsf.env, timers=timers) as it:
        yield it


@pytest.fixture
def bed(lsf, tmp_path):
    it = Bed("lsf", Lsf(), tmp_path / "it's $HOME (50%J)", lsf.env)
    yield it
    it.clear()


def states(lsf):
    records = json.loads(lsf.run("bjobs", "-json", "-o", "stat").stdout)["RECORDS"]
    return Counter(it["STAT"] for it in records)


def whereabouts():
    return os.environ["STAND_IN_NODE"], os.environ["CUDA_VISIBLE_DEVICES"]


def test_the_stand_in_has_the_defaults_that_a_request_must_undo(lsf, tmp_path):
    out, shown = tmp_path / "out", "echo $LSB_MCPU_HOSTS $CUDA_VISIBLE_DEVICES $LSB_JOBINDEX $MINE"
    for _ in range(2):
        subprocess.run(
            ["bsub", "-n", "3", "-gpu", "num=1", "-o", out, f"{shown}; sleep 1"],
            env=os.environ | lsf.env | {"MINE": "stored"},
            check=True,
        )
    eventually(lambda: not states(lsf))
    assert out.read_text() == "node1 2 node2 1 0 0 stored\n" * 2


def test_while_lsf_is_down_a_command_gives_up_where_it_would_retry_for_ever(lsf):
    lsf.set(down=True)
    with pytest.raises(subprocess.TimeoutExpired):
        lsf.run("lsid", timeout=1.5)
    with pytest.raises(BackendError, match="LIM is down"):
        blocking(Lsf().place(BlockingAccount(lsf.env)))


def test_a_batch_is_one_array_that_survives_a_lost_answer_and_an_outage(lsf, site):
    with site.cluster(queue="inactive", env={"TOKEN": "s3cret"}) as cluster:
        lost = "Contacting batch daemon: Communication timeout. Job not submitted.\n"
        lsf.set(faults={"bsub": {"works": True, "code": 255, "err": lost}})
        cluster.scale(3)
        eventually(lambda: group_of(cluster)["reason"] == WAITING)
        lsf.set(down=True)
        polls = len(lsf.calls("bjobs")) + 2
        eventually(lambda: len(lsf.calls("bjobs")) >= polls)
        lsf.set()
        assert (cluster.describe()["status"], states(lsf)["PEND"]) == ("RUNNING", 3)
        assert len(lsf.calls("bsub")) == 2
        assert "s3cret" not in str(lsf.calls())
        cluster.scale(1)
        eventually(lambda: states(lsf)["PEND"] == 1)


@pytest.mark.parametrize(
    ("keys", "settings", "message"),
    [
        ({"queue": "short", "walltime": "2h"}, {}, "Cannot exceed queue's hard limit"),
        ({}, {"esub": {"needs": "-P", "banner": "Name a project.\n"}}, "Name a project.*esub"),
        ({}, {"max_pending": 0}, "you may submit no jobs like it"),
        ({"memory": "20MiB"}, {}, r"out of memory \(TERM_MEMLIMIT\)"),
        ({"memory": "1TiB"}, {"minute": 0.1}, "check cores, memory.*no suitable hosts"),
    ],
)
def test_a_refused_killed_or_hopeless_job_reaches_the_caller(lsf, site, keys, settings, message):
    lsf.set(**settings)
    with pytest.raises(ClusterFailed, match=message):
        site.cluster(scheduler=keys)


@pytest.mark.slow
@pytest.mark.parametrize(("cap", "fitting"), [("max_pending", 2), ("max_array", 4)])
def test_under_a_cap_a_group_takes_what_fits(lsf, site, cap, fitting):
    lsf.set(**{cap: 2})
    with site.cluster(queue="inactive") as cluster:
        cluster.scale(4)
        eventually(lambda: states(lsf)["PEND"] == fitting)
        assert not group_of(cluster)["failing"]
        lsf.set()
        eventually(lambda: states(lsf)["PEND"] == 4)


def test_a_task_fails_if_the_scheduler_has_taken_its_owners_only_slot(lsf, site):
    lsf.set(user_slots=1)
    with site.cluster() as cluster, pytest.raises(Exception, match="per-user job slot limit"):
        cluster.get_client().submit(os.getpid).result(40)


def test_each_node_of_a_job_has_its_own_workers_and_gpus(lsf, site):
    lsf.set(per_task=True)
    keys = {"nodes": 2, "processes": 2, "gpus": 1, "gpu_check": False, "memory": "20GiB"}
    with site.cluster(**keys, minimum=8) as cluster:
        client = cluster.get_client()
        client.wait_for_workers(8, 90)
        found = client.run(whereabouts).values()
        assert set(found) == {(f"node{n}", str(gpu)) for n in (1, 2) for gpu in range(4)}
    eventually(lambda: processes_in(site.folder_of(cluster)) == [])


@pytest.mark.parametrize("nodes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_at_bkills_first_signal_workers_move_their_results(lsf, site, nodes):
    groups = {"killed": {"nodes": nodes, "minimum": nodes}, "other": {"minimum": 1}}
    with site.cluster(groups=groups) as cluster:
        client, last = cluster.get_client(), f"killed.1.0.{nodes - 1}"
        client.wait_for_workers(nodes + 1, 60)
        only_copy = client.scatter("kept", workers=[last])
        job = client.submit(os.getenv, "LSB_JOBID", workers=[last]).result()
        began = time.monotonic()
        lsf.run("bkill", job)
        eventually(lambda: "EXIT" in lsf.run("bjobs", "-json", "-o", "stat", job).stdout)
        assert time.monotonic() - began < 10  # Only then does LSF send SIGTERM.
        assert only_copy.result(10) == "kept"


@pytest.mark.slow
def test_by_its_run_limit_a_worker_has_moved_its_results(lsf, site):
    with site.cluster(groups={"short": {"walltime": "1h"}, "other": {"minimum": 1}}) as cluster:
        client = cluster.get_client()
        client.wait_for_workers(1, 60)
        lsf.set(minute=0.25)
        cluster.scale(1, group="short")
        client.wait_for_workers(2, 60)
        lsf.set()
        only_copy = client.scatter("kept", workers=["short.1.0.0"])
        job = client.submit(os.getenv, "LSB_JOBID", workers=["short.1.0.0"]).result()
        eventually(lambda: "RUN" not in lsf.run("bjobs", "-json", "-o", "stat", job).stdout)
        assert only_copy.result(10) == "kept"


@pytest.mark.parametrize("nodes", [1, 2])
def test_the_run_limits_signal_reaches_each_node_as_sigterm(lsf, bed, nodes):
    lsf.set(minute=3, hms=True)
    told = "import os, signal; signal.signal(15, lambda *_: os._exit(os.write(2, b'told')))\n"
    jobs = bed.submit(batch := bed.batch(told + STAYS, walltime="1m", nodes=nodes))
    assert bed.until(State.ENDED, jobs)[0].reason == "out of time (TERM_RUNLIMIT)"
    assert bed.log(batch).count("told") == nodes


def test_a_suspended_job_waits_and_one_that_lsf_has_forgotten_has_ended(lsf, bed):
    jobs = bed.submit(batch := bed.batch(STAYS))
    bed.said(batch, "I am")
    lsf.run("bstop", jobs[0].id)
    (seen,) = bed.until(State.PENDING, jobs)
    assert (seen.reason, seen.ran > 0) == ("suspended by its owner or an admin", True)
    lsf.run("bresume", jobs[0].id)
    assert bed.until(State.RUNNING, jobs)[0].walltime == 300
    lsf.set(clean_period=0)
    bed.cancel(jobs)
    assert bed.until(State.ENDED, jobs)[0].reason == "no longer known to LSF"


@pytest.mark.slow
def test_where_jobs_cannot_submit_the_error_and_the_doctor_say_head_here(lsf, user_of, tmp_path):
    user_of(lsf).set(no_submits_from_jobs=True)
    scheduler = {"interface": "lo", "queue": "short"}
    with pytest.raises(ClusterFailed, match=r"cannot submit jobs.*non-LSF host.*head: here"):
        Cluster(backend="lsf", scheduler=scheduler)
    (tmp_path / "spec.yml").write_text(yaml.dump({"backend": "lsf", "scheduler": scheduler}))
    found = yaml.safe_load(kluster("doctor", "-f", tmp_path / "spec.yml").stdout)
    assert found == {"backend": "lsf", "head": "here", "scheduler": scheduler}
    with Cluster(found, nanny=False) as cluster:
        assert cluster.get_client().submit(os.getenv, "LSB_QUEUE").result() == "normal"
        assert "-q short -W 60 " in " ".join(lsf.calls("bsub")[-2])


@pytest.mark.slow
def test_a_head_passes_on_the_users_variables_and_takes_its_workers_along(
    lsf, user_of, monkeypatch
):
    user_of(lsf)
    for name, value in {"MINE": "a 'b'", "LSB_JOBID": "1", "LSB_JOBINDEX": "7"}.items():
        monkeypatch.setenv(name, value)
    (lsf.folder / ".bash_profile").write_text("module() { export LOADED=$2; }")
    groups = {"a": {"setup": "module load gcc", "nanny": False}, "b": {"queue": "inactive"}}
    with Cluster(backend="lsf", scheduler={"interface": "lo"}, groups=groups) as cluster:
        head = json.loads(lsf.run("bjobs", "-json", "-o", "jobid").stdout)["RECORDS"][0]["JOBID"]
        cluster.scale(2, group="b")
        cluster.scale(1, group="a")
        env = cluster.get_client().submit(lambda: dict(os.environ)).result()
        assert (env["MINE"], env["LOADED"], env["LSB_JOBINDEX"]) == ("a 'b'", "gcc", "0")
        lsf.run("bkill", head)
        eventually(lambda: not states(lsf), 18)  # After 20 s, LSF kills the head.
        eventually(lambda: cluster.describe()["status"] == "FAILED")
