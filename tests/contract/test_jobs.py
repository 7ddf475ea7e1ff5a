"""What the control loop relies on, whatever the backend."""

from dataclasses import replace

import pytest

from kluster_runtime.backends.base import JobRef, Refused, State
from kluster_runtime.errors import SpecError

from ..harness import eventually
from .conftest import offered

STAYS = "import sys, time; sys.stdout.write(f'I am {sys.argv[-1]}\\n'); time.sleep(7200)"
AWKWARD = "a 'b' \"c\" $HOME `id` {{id}} {} %j ^array_index^ \\ é\n#PBS -l ncpus=9"


def test_the_check_describes_the_resource_manager(bed):
    assert bed.name in bed.do(bed.backend.check(bed.account, bed.policy)).lower()


def test_a_backend_names_the_same_place_each_time(bed):
    first, second = (bed.do(bed.backend.place(bed.account)) for _ in range(2))
    assert first == second != ""


@pytest.mark.parametrize("count", [1, 3])
def test_each_job_of_a_batch_runs_under_its_own_id_name_and_log(bed, count):
    batch = bed.batch(STAYS, count=count)
    jobs = bed.submit(batch)
    assert len({job.id for job in jobs}) == count
    assert State.ENDED not in [it.state for it in bed.poll(jobs)]
    assert [it.id for it in bed.until(State.RUNNING, jobs)] == [job.id for job in jobs]
    for index in range(count):
        assert f"I am {batch.name}.{index}\n" in bed.said(batch, "I am", index)


def test_a_cancel_ends_only_the_jobs_named_and_may_be_repeated(bed):
    jobs = bed.submit(bed.batch(STAYS, count=3))
    bed.until(State.RUNNING, jobs)
    bed.cancel(jobs[1:2])
    bed.until(State.ENDED, jobs[1:2])
    assert [it.state for it in bed.poll(jobs)] == [State.RUNNING, State.ENDED, State.RUNNING]
    bed.cancel(jobs[1:2])
    bed.cancel(jobs)
    bed.until(State.ENDED, jobs)


def test_a_cancelled_job_gets_sigterm_before_it_is_killed(bed):
    # Said at once: a wrapper may pass on a second SIGTERM while Python exits.
    told = (
        "import os, signal; signal.signal(15, lambda *_: os._exit(os.write(2, b'told to end')))\n"
    )
    jobs = bed.submit(batch := bed.batch(told + STAYS))
    bed.said(batch, "I am")
    bed.cancel(jobs)
    bed.said(batch, "told to end")


@pytest.mark.parametrize("count", [1, 3])
def test_jobs_whose_ids_were_lost_are_found_by_their_tag(bed, count):
    jobs = bed.submit(bed.batch(STAYS, count=count))
    lost = [replace(job, id=None) for job in jobs]
    assert [it.id for it in bed.until(State.RUNNING, lost)] == [job.id for job in jobs]
    assert bed.poll(lost[-1:])[0].id == jobs[-1].id


def test_a_job_that_was_never_submitted_has_ended_and_has_no_id(bed):
    (seen,) = bed.poll([JobRef(bed.account, "kluster-g-000000000000", 0, None)])
    assert (seen.state, seen.id) == (State.ENDED, None)


def test_a_job_is_its_owner_tag_and_id_together(bed):
    (job,), (other,) = bed.submit(bed.batch(STAYS)), bed.submit(bed.batch(STAYS))
    bed.until(State.RUNNING, [job, other])
    assert bed.poll([replace(job, id=other.id)])[0].state is State.ENDED
    for job_id in (job.id, None):
        (seen,) = bed.poll([replace(job, account=bed.stranger(), id=job_id)])
        assert seen.state in (State.ENDED, State.UNKNOWN)


def test_a_job_that_exits_has_ended_and_leaves_both_streams_in_its_log(bed):
    batch = bed.batch("import sys; print('to stdout'); sys.exit('to stderr')")
    bed.until(State.ENDED, bed.submit(batch))
    assert "to stdout\nto stderr\n" in bed.said(batch, "to stderr")


def test_arguments_variables_and_setup_reach_the_job_as_text(bed):
    program = "import os, sys; print(ascii([sys.argv[1], *map(os.getenv, 'AB')]), 'done')"
    batch = bed.batch(
        program, AWKWARD, env={"A": AWKWARD}, setup=["#PBS -q nope", 'export B="$A"!']
    )
    bed.submit(batch)
    assert ascii([AWKWARD, AWKWARD, AWKWARD + "!"]) in bed.said(batch, "done")


def test_a_failed_setup_ends_the_job_and_its_log_says_why(bed):
    batch = bed.batch(STAYS, setup="no-such-command")
    bed.until(State.ENDED, bed.submit(batch))
    assert "I am" not in bed.said(batch, "no-such-command")


def test_pending_jobs_have_a_reason_and_are_cancelled_one_by_one(bed):
    jobs = bed.submit(bed.batch(STAYS, count=3, **offered(bed.waiting, "way to hold a job")))
    eventually(lambda: all(it.reason for it in bed.until(State.PENDING, jobs)))
    bed.cancel(jobs[1:2])
    bed.until(State.ENDED, jobs[1:2])
    assert [it.state for it in bed.poll(jobs)] == [State.PENDING, State.ENDED, State.PENDING]


def test_an_impossible_job_is_refused_or_ends_with_a_reason(bed):
    batch = bed.batch(STAYS, **offered(bed.impossible, "impossible request"))
    try:
        reason = bed.until(State.ENDED, bed.submit(batch))[0].reason
    except Refused as refusal:
        reason = str(refusal)
        assert bed.poll([JobRef(bed.account, batch.tag, 0, None)])[0].id is None
    assert reason
    assert "I am" not in bed.log(batch)


def test_a_job_ends_with_its_walltime(bed):
    offered(bed.short_walltime, "walltime of seconds")
    bed.until(State.ENDED, bed.submit(bed.batch(STAYS, walltime="2s")))


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_a_job_gets_the_gpus_of_all_its_workers(bed, vendor):
    offered(bed.gpu is not None, "GPUs")
    program = (
        "import os; masks = (os.getenv(f'{it}_VISIBLE_DEVICES') for it in ('ROCR', 'CUDA'))\n"
        "print('GPUs:', len(next(filter(None, masks)).split(',')))"
    )
    batch = bed.batch(program, **{"gpus": 1, "processes": 2, "gpu_vendor": vendor} | bed.gpu)
    bed.submit(batch)
    assert "GPUs: 2\n" in bed.said(batch, "GPUs: ")


def test_a_job_of_two_nodes_runs_on_each_until_it_is_cancelled(bed):
    offered(bed.backend.has_nodes and bed.wide is not None, "jobs of several nodes")
    program = (
        "import os, sys, time; node = os.environ['KLUSTER_NODE']\n"
        "os.write(1, f'{sys.argv[-1]} has {os.environ[\"A\"]} on node {node}.\\n'.encode())\n"
        "time.sleep(7200)"
    )
    batch = bed.batch(program, count=2, nodes=2, env={"A": "a 'b' $c"}, **bed.wide)
    jobs = bed.submit(batch)
    for index in range(2):
        for node in range(2):
            bed.said(batch, f"{batch.name}.{index} has a 'b' $c on node {node}.", index)
        assert bed.log(batch, index).count(" on node ") == 2
        bed.cancel(jobs[index : index + 1])
    bed.until(State.ENDED, jobs)


def test_a_directive_that_is_no_option_is_refused_before_any_submit(bed):
    with pytest.raises(SpecError, match=r"groups\.g\.directives"):
        bed.batch(STAYS, directives=["touch it"])
