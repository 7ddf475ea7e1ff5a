"""Real Slurm, behind commands that misbehave as sites' do."""

import os
import signal
import time

import pytest

from ..harness import eventually, group_of
from .conftest import QUEUE_CLOSED, queue

TIMED_OUT = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"


@pytest.mark.parametrize(
    "fault",
    [
        f'$real "$@" >/dev/null; echo "{TIMED_OUT}" >&2; exit 1',
        '$real "$@" >/dev/null; sleep 30',
        '$real "$@" >/dev/null; echo 2026; echo 17; exit 0',
        '$real "$@" >/dev/null; echo "site filter crashed" >&2; exit 1',
        'echo "Maintenance on 24 Dec"; echo "$($real --parsable "$@");kluster-test"; exit 0',
    ],
    ids=["times-out", "hangs", "ambiguous", "false-refusal", "banner"],
)
def test_a_submit_with_an_odd_answer_makes_its_jobs_once(site, fault):
    site.commands.fault("sbatch", fault)
    with site.cluster(queue="closed", minimum=2) as cluster:
        eventually(lambda: group_of(cluster)["reason"] == QUEUE_CLOSED)
        time.sleep(2.5)
        assert (len(queue()), len(site.commands.calls("sbatch"))) == (3, 2)


def test_a_gateway_killed_during_a_submit_finds_the_jobs(site):
    with site.cluster(queue="closed") as cluster:
        site.commands.fault("sbatch", '$real "$@" >/dev/null; sleep 3; exit 1')
        cluster.scale(2)
        eventually(lambda: len(queue()) == 3)
        site.kill()
        site.commands.mend()
        site.start()
        eventually(lambda: group_of(cluster)["reason"] == QUEUE_CLOSED)
        assert (len(queue()), len(site.commands.calls("sbatch"))) == (3, 2)


def test_a_submit_that_was_lost_is_made_again(site):
    site.commands.fault("sbatch", f'rm "$0.fault"; echo "{TIMED_OUT}" >&2; exit 1')
    with site.cluster():
        assert (len(queue()), len(site.commands.calls("sbatch"))) == (1, 2)


def test_a_failing_poll_takes_no_job_for_dead(site):
    with site.cluster(queue="closed", minimum=2) as cluster:
        jobs = eventually(lambda: len(queue()) == 3 and queue())
        for fault in (
            "exit 1",
            "exit 0",
            "echo 'slurm_load_jobs error: Socket timed out' >&2; exit 0",
        ):
            site.commands.fault("squeue", fault)
            polls = len(site.commands.calls("squeue")) + 3
            eventually(lambda polls=polls: len(site.commands.calls("squeue")) >= polls)
        site.commands.mend()
        assert (cluster.describe()["status"], queue()) == ("RUNNING", jobs)
        assert len(site.commands.calls("sbatch")) == 2


def test_under_a_cap_on_submitted_jobs_a_group_takes_what_fits(site):
    # The real cap needs Slurm's accounting database, so the wrapper counts in its place.
    site.commands.fault(
        "sbatch",
        """last=$(sed -n 's/^#SBATCH --array=0-//p' "$1")
        if (( $(squeue -h -r --me | wc -l) + ${last:-0} + 1 > 4 )); then
          echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1
        fi""",
    )
    with site.cluster(queue="closed", minimum=8) as cluster:
        eventually(lambda: len(queue()) == 4 and "QOSMaxSubmit" in group_of(cluster)["reason"])
        assert not group_of(cluster)["failing"]
        site.commands.mend()
        eventually(lambda: len(queue()) == 9)


def test_endless_refusals_leave_a_bounded_trace(site):
    with site.cluster(queue="nope", minimum=3) as cluster:

        def trace():
            log = (site.state / "gateway.log").read_text()
            return sorted(site.folder_of(cluster).iterdir()), log, cluster.describe()["events"]

        eventually(lambda: group_of(cluster)["failing"])
        before = trace()
        eventually(lambda: len(site.commands.calls("sbatch")) == 1 + 4)
        assert time.time() - before[2][0]["time"] >= 0.5 + 1 + 2
        assert trace() == before


def test_a_job_that_turns_up_after_it_was_given_up_is_cancelled(site):
    with site.cluster(queue="closed") as cluster:
        late = '(sleep 5; $real "$@" >"$0.late") >/dev/null 2>&1 &'
        site.commands.fault("sbatch", f'rm "$0.fault"; {late} echo "{TIMED_OUT}" >&2; exit 1')
        cluster.scale(1)
        landed = site.commands.folder / "sbatch.late"
        stray = eventually(lambda: landed.exists() and landed.read_text().split())[-1]
        eventually(lambda: queue("%T", "-t", "all", "-j", stray) == ["CANCELLED"])
        assert len(queue()) == 2


def _repeat_the_next_submit(site, folder, instead=""):
    """Gives a function that queues that job again, and waits until the copy has ended.

    `instead` is shell code that runs before the first submit, and may exit in its place.
    """
    go, landed = folder / "go", folder / "twin"
    again = f'(until [ -e {go} ]; do sleep 0.1; done; $real "$@" >{landed}) >/dev/null 2>&1 &'
    site.commands.fault("sbatch", f'rm "$0.fault"; {again} {instead}')

    def repeat():
        go.touch()
        twin = eventually(lambda: landed.exists() and landed.read_text().split())[-1]
        eventually(lambda: twin not in queue())

    return repeat


def test_a_scheduler_whose_job_was_queued_twice_goes_on(site, tmp_path):
    repeat = _repeat_the_next_submit(site, tmp_path)
    with site.cluster(nanny=False) as cluster:
        client = cluster.get_client()
        kept = client.submit(abs, -1)
        assert kept.result(60) == 1
        repeat()
        time.sleep(2.5)  # For a poll to see that the copy has ended.
        assert cluster.describe()["status"] == "RUNNING"
        assert client.submit(str, kept).result(60) == "1"


def test_a_worker_whose_job_was_queued_twice_keeps_its_results(site, tmp_path):
    with site.cluster(nanny=False, maximum=1) as cluster:
        client = cluster.get_client()
        repeat = _repeat_the_next_submit(site, tmp_path)
        kept = client.submit(os.getpid)
        pid, jobs = kept.result(60), queue()
        repeat()
        time.sleep(2.5)  # For a poll to see that the copy has ended.
        assert (client.submit(int, kept).result(60), queue()) == (pid, jobs)


def test_a_scheduler_that_died_and_was_started_again_ends_its_cluster(site, tmp_path):
    repeat = _repeat_the_next_submit(site, tmp_path)
    with site.cluster(nanny=False) as cluster:
        pid = cluster.get_client().run_on_scheduler(os.getpid)
        site.commands.fault("squeue", "exit 1")  # So that no poll tells of its death first.
        os.kill(pid, signal.SIGKILL)
        repeat()
        site.commands.mend()
        assert "its scheduler was restarted" in cluster.describe()["reason"]


def test_a_scheduler_that_turns_up_late_leaves_its_replacement_alone(site, tmp_path):
    repeat = _repeat_the_next_submit(site, tmp_path, f'echo "{TIMED_OUT}" >&2; exit 1')
    with site.cluster(nanny=False) as cluster:
        site.commands.fault("squeue", "exit 1")  # So that it greets before a poll finds it.
        repeat()
        site.commands.mend()
        assert cluster.get_client().submit(abs, -1).result(60) == 1
