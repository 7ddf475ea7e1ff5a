"""Personal mode on real Slurm."""

import json
import os
import subprocess
import sys
import time

import pytest
import yaml

from kluster_runtime import Cluster, ClusterFailed, list_clusters
from kluster_runtime.client.api import Api

from ..faults import Commands
from ..harness import eventually, group_of, kluster, run
from .conftest import HOSTILE, QUEUE_CLOSED, queue

SPEC = {"backend": "slurm", "scheduler": {"interface": "lo"}}
CREATOR = """
import os, sys, time
from kluster_runtime import Cluster
cluster = Cluster({spec}, name="left", lease="3s", maximum=3, nanny=False)
client = cluster.get_client()
def part(n):
    time.sleep({seconds})
    return n, os.environ["MINE"], os.environ["SLURM_JOB_NAME"]
parts = client.map(part, range(30))
client.publish_dataset(answer=client.submit(list, parts))
if {detach}:
    cluster.detach()
os.kill(os.getpid(), 9)
"""


@pytest.fixture
def commands(slurm, tmp_path, monkeypatch):
    commands = Commands(tmp_path / "bin", "sbatch", "squeue")
    monkeypatch.setenv("PATH", f"{commands.folder}:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))
    yield commands
    for cluster in list_clusters():
        Api().stop(cluster["id"])
    eventually(lambda: not queue(), 15)


def create_and_die(detach, seconds):
    program = CREATOR.format(spec=SPEC, detach=detach, seconds=seconds)
    env = os.environ | HOSTILE | {"MINE": "x", "SBATCH_PARTITION": ""}
    creator = subprocess.run([sys.executable, "-c", program], env=env)
    assert creator.returncode == -9


@pytest.mark.parametrize("seconds", [0.6, pytest.param(6, marks=pytest.mark.slow)])
def test_a_detached_cluster_scales_with_no_client_and_keeps_its_result(commands, seconds):
    create_and_die(True, seconds)
    eventually(
        lambda: json.loads(kluster("list", "--json").stdout)[0]["groups"]["default"]["running"] == 3
    )
    assert queue("%P") == ["cpu"] * 4
    with Cluster.from_name("left") as cluster:
        numbers, inherited, jobs = zip(
            *cluster.get_client().datasets["answer"].result(), strict=True
        )
    assert (list(numbers), set(inherited)) == (list(range(30)), {"x"})
    assert all(".kluster-default." in job for job in jobs)
    assert kluster("delete", "left").stdout == "left is STOPPED\n"
    assert queue() == []


def test_sbatchs_variables_are_defaults_below_the_spec(commands, monkeypatch, caplog):
    habits = {"ACCOUNT": "lab", "PARTITION": "short", "TIMELIMIT": "20", "EXCLUSIVE": "1"}
    for name, value in habits.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    groups = {"usual": {"minimum": 1}, "own": {"minimum": 1, "queue": "closed", "walltime": "5m"}}
    with Cluster(SPEC, groups=groups):
        eventually(lambda: len(queue()) == 3)
        jobs = sorted(queue("%P %a %l"))
    assert jobs == ["closed lab 5:00", "short lab 1:00:00", "short lab 20:00"]
    assert caplog.text.count("Kluster does not follow SBATCH_EXCLUSIVE;") == 1


def test_a_killed_creator_that_did_not_detach_ends_its_cluster(commands):
    create_and_die(False, 6)
    eventually(lambda: not queue(), 3 + 12)
    assert "lease" in Api().describe("left")["reason"]


def test_where_jobs_cannot_submit_the_error_and_the_doctor_say_head_here(commands, tmp_path):
    denied = "sbatch: error: Batch job submission failed: Access/permission denied"
    # Jobs' commands get the creator's variables, so the wrapper looks at who its ancestors are.
    commands.fault(
        "sbatch",
        f"""for ((pid = $$; pid > 1; pid = $(awk '/^PPid/ {{print $2}}' /proc/$pid/status))); do
          grep -qx slurmstepd /proc/$pid/comm && {{ echo "{denied}" >&2; exit 1; }}
        done""",
    )
    with pytest.raises(ClusterFailed, match=r"cannot submit jobs.*permission denied.*head: here"):
        Cluster(SPEC)
    (tmp_path / "spec.yml").write_text(yaml.dump(SPEC))
    found = yaml.safe_load(kluster("doctor", "-f", tmp_path / "spec.yml").stdout)
    assert found == SPEC | {"head": "here"}
    with Cluster(found, nanny=False) as cluster:
        assert cluster.get_client().submit(os.getenv, "SLURM_JOB_PARTITION").result() == "cpu"
        assert sorted(name.split("-")[1] for name in queue("%j")) == ["default.1", "scheduler"]


def test_the_doctor_prints_a_spec_or_the_cause(commands, tmp_path):
    spec = tmp_path / "spec.yml"
    spec.write_text("scheduler: {interface: lo}")
    done = kluster("doctor", "-f", spec)
    assert (yaml.safe_load(done.stdout)["head"], "Jobs can submit: yes" in done.stderr) == (
        "job",
        True,
    )
    for keys, cause in [
        ("queue: nope", "invalid partition"),
        ("setup: no-such", "command not found"),
    ]:
        spec.write_text(f"scheduler: {{{keys}}}")
        assert cause in kluster("doctor", "-f", spec, check=False).stderr


def test_a_head_that_waits_is_refused_or_is_cancelled_shows_why(commands):
    with pytest.raises(ClusterFailed, match="invalid partition"):
        Cluster(backend="slurm", scheduler={"queue": "nope"})
    api = Api()
    waiting = api.create({"backend": "slurm", "scheduler": {"queue": "closed"}}, leased=False)
    eventually(lambda: api.describe(waiting["id"])["reason"] == QUEUE_CLOSED)
    assert (api.stop(waiting["id"])["status"], queue()) == ("STOPPED", [])

    with Cluster(SPEC, queue="closed", minimum=2) as cluster:
        eventually(lambda: "PartitionDown" in group_of(cluster)["reason"])
        run("scancel", *queue("%i", "-p", "cpu"))
        eventually(lambda: cluster.describe()["status"] == "FAILED")
        assert ("cancelled" in cluster.describe()["reason"], queue()) == (True, [])


def test_a_hand_written_job_joins_and_its_cancelling_loses_nothing(commands, tmp_path):
    with Cluster(SPEC, name="joined", maximum=1, nanny=False) as cluster:
        script = f"exec {sys.executable} -m kluster_runtime join joined --group default"
        job = run("sbatch", "--parsable", "-o", tmp_path / "log", "--wrap", script).stdout.strip()
        cluster.wait_for_workers(1)
        future = cluster.get_client().submit(lambda: (os.environ["SLURM_JOB_ID"], os.urandom(8)))
        value = future.result()
        assert value[0] == job
        run("scancel", "--batch", "--signal=USR1", job)
        eventually(lambda: job not in queue())
        assert future.result() == value


def test_a_head_fits_a_short_queue_and_its_scheduler_has_the_jobs_variables(commands, tmp_path):
    scheduler = {
        "interface": "lo",
        "queue": "short",
        "local_directory": f"{tmp_path}/$SLURM_JOB_ID",
    }
    with Cluster(backend="slurm", scheduler=scheduler):
        ((job, limit),) = map(str.split, queue("%i %l"))
        assert (limit, (tmp_path / job).is_dir()) == ("1:00:00", True)


def test_a_queued_head_is_cancelled_once_its_owners_lease_has_run_out(commands):
    api = Api()
    spec = {"backend": "slurm", "lease": "2s", "scheduler": {"queue": "closed"}}
    cluster_id = api.create(spec, leased=True)["id"]
    for _ in range(6):
        time.sleep(0.5)
        assert api.renew(cluster_id)["status"] == "PENDING"
    eventually(lambda: api.describe(cluster_id)["status"] == "STOPPED")
    assert "lease" in api.describe(cluster_id)["reason"]
    # A worker's job may have started before the head's, and takes a moment to complete.
    assert queue("%i", "--states=PENDING,RUNNING") == []


def test_a_head_is_not_taken_for_dead_from_another_slurm_that_shares_the_home(commands):
    cluster_id = Api().create({"backend": "slurm", "scheduler": {"queue": "closed"}}, leased=False)[
        "id"
    ]
    commands.fault("squeue", "exit 0")
    other = commands.folder / "scontrol"
    other.write_text(
        '#!/bin/sh\n[ "$2" = config ] && echo "ClusterName = other" && exit\n'
        "echo Invalid job id; exit 1"
    )
    other.chmod(0o755)
    shown = Api().describe(cluster_id)
    commands.mend()
    other.unlink()
    assert (shown["status"], "kluster-test" in shown["reason"]) == ("PENDING", True)


@pytest.mark.parametrize(
    "words",
    [
        "Controller is in standby mode",
        pytest.param("Unexpected missing socket error", marks=pytest.mark.slow),
    ],
)
def test_a_head_is_submitted_again_after_passing_trouble(commands, words):
    commands.fault("sbatch", f'rm "$0.fault"; echo "sbatch: error: {words}" >&2; exit 1')
    with Cluster(SPEC, ahead=False) as cluster:
        assert (cluster.describe()["status"], len(queue())) == ("RUNNING", 1)
