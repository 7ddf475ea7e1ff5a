"""What is written to Slurm, and what is read from it."""

import asyncio
from pathlib import Path

import pytest

from kluster_runtime import SpecError
from kluster_runtime.backends.account import Reply
from kluster_runtime.backends.base import BackendError, JobBatch, JobRef, OverQuota, Refused, State
from kluster_runtime.backends.batch import time_limit
from kluster_runtime.backends.slurm import Slurm
from kluster_runtime.backends.slurm import replies as slurm_replies
from kluster_runtime.backends.slurm.directives import header
from kluster_runtime.backends.slurm.waits import Wait, explain
from kluster_runtime.personal.spec import validate_offline
from kluster_runtime.spec.cluster import load_spec
from kluster_runtime.spec.units import NEVER


def directives(count=1, **keys):
    shape = validate_offline(load_spec(backend="slurm", **keys)).groups["default"]
    batch = JobBatch(None, Path("/a b/50%"), "g.1", "tag", count, shape, [], "", "", True)
    return [line.removeprefix("#SBATCH ") for line in header(batch)]


def test_requests_are_rounded_up():
    lines = directives(3, memory="1GB", processes=2, gpus=1, gpu_type="2g.10gb", walltime="61s")
    assert {"--mem=1908M", "--time=2", "--gres=gpu:2g.10gb:2", "--array=0-2"} <= set(lines)
    assert '--output="/a b/50%%/g.1.%a.log"' in lines
    assert not any(line.startswith(("--account", "--partition")) for line in lines)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, ["--mem=2048M"]),
        ({"directives": "--mem-per-cpu 1G"}, ["--mem-per-cpu=1024M"]),
        (
            {"directives": "#SBATCH --mem-per-cpu=1G", "skip_directives": "--mem"},
            ["--mem-per-cpu=1024M"],
        ),
        ({"directives": ["--mem=3G", "--mem-per-cpu=100"]}, ["--mem-per-cpu=100M"]),
        ({"skip_directives": "--mem="}, []),
        ({"skip_directives": ["--me", "-t"]}, ["--mem=2048M"]),
    ],
)
def test_a_job_has_one_memory_option_and_skipping_is_by_name(keys, expected):
    assert [line for line in directives(**keys) if line.startswith("--mem")] == expected


def test_a_directive_replaces_ours_and_other_gres_keep_the_gpus():
    lines = directives(gpus=1, directives=["-t 5", "--gres=scratch:10", "-C 'intel|amd'"])
    assert {"--time=5", "--gres=gpu:1,scratch:10", '--constraint="intel|amd"'} <= set(lines)
    assert "--time=60" not in lines


@pytest.mark.parametrize(
    ("out", "expected"),
    [
        ("Submitted batch job 4711\n", ("4711", "")),
        ("4711\n", ("4711", "")),
        ("4711;west\n", ("4711", "west")),
        ("Submitted batch job 4711 on cluster west\r\n", ("4711", "west")),
        ("Down on 24 Dec\n2026\nSubmitted batch job 4711\nQuota: 80%\n", ("4711", "")),
        ("You have 300 hours left\n4711\n", ("4711", "")),
    ],
)
def test_the_id_is_found_among_banners(out, expected):
    assert slurm_replies.submitted(Reply(0, out, "sbatch: warning: 99 nodes")) == expected


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Reply(0, "2026\n4711\n", ""), BackendError),
        (Reply(0, "", ""), BackendError),
        (Reply(None, "", "no answer"), BackendError),
        (Reply(1, "", "sbatch: error: Socket timed out on send/recv operation"), BackendError),
        (Reply(1, "", "sbatch: error: invalid partition specified: nope"), Refused),
        (Reply(1, "", "Name an account and try again.\nfailed: Invalid account"), Refused),
        (Reply(1, "", "sbatch: error: QOSMaxSubmitJobPerUserLimit"), OverQuota),
        (Reply(1, "", "sbatch: error: AssocMaxSubmitJobLimit"), OverQuota),
        (Reply(1, "", "failed: Controller is in standby mode, try a different one"), OverQuota),
        (Reply(1, "", "failed: Slurm backup controller in standby mode"), OverQuota),
        (Reply(1, "", "failed: Rate limit exceeded, please retry later"), OverQuota),
        (Reply(1, "", "failed: Required partition not available (inactive or drain)"), OverQuota),
        (Reply(1, "", "failed: Unexpected missing socket error"), BackendError),
        (Reply(1, "", "failed: Message receive failure"), BackendError),
        (Reply(1, "", "failed: Requested node configuration is not available"), Refused),
        (Reply(None, "", "Slurm temporarily unable to accept job\nno answer"), OverQuota),
    ],
)
def test_a_failed_submit_says_whether_the_job_may_exist(reply, kind):
    with pytest.raises(BackendError) as caught:
        slurm_replies.submitted(reply)
    assert type(caught.value) is kind


class Transcript:
    """An account whose commands give recorded answers."""

    uid = 1000

    def __init__(self, **replies):
        self.replies = replies

    async def run(self, argv):
        return self.replies[argv[0] + "_west" * ("--clusters=west" in argv)]


def poll(job_id, index, listing, scontrol=None, **others):
    scontrol = scontrol or Reply(1, "", "slurm_load_jobs error: Socket timed out")
    squeue = listing if isinstance(listing, Reply) else Reply(0, listing, "")
    account = Transcript(squeue=squeue, scontrol=scontrol, **others)
    job = JobRef(account, "tag", index, job_id)
    return asyncio.run(Slurm().poll(account, [job])).get(job)


@pytest.mark.parametrize(
    ("listing", "state", "reason"),
    [
        ("4711_3|1000|PENDING|Priority|tag", State.PENDING, explain("Priority")[1]),
        ("4711_[3-4%2]|1000|PENDING|JobArrayTaskLimit|tag", State.PENDING, "JobArrayTaskLimit"),
        ("4711_[1-9:2]|1000|PENDING|None|tag", State.PENDING, "queued"),
        ("4711_[0,1,|1000|PENDING|None|tag", State.PENDING, "queued"),
        ("hello\n4711_3|1000|PENDING|Nodes DOWN, or a|b|tag", State.PENDING, "Nodes DOWN, or a|b"),
        ("4711_3|1000|SUSPENDED|None|tag", State.PENDING, "suspended"),
        ("4711_3|1000|REQUEUED|None|tag", State.PENDING, "requeued"),
        ("4711_3|1000|EXPEDITING|None|tag", State.PENDING, "expediting"),
        ("4711_3|1000|RUNNING|None|tag", State.RUNNING, ""),
        ("4711_3|1000|COMPLETING|None|tag", State.UNKNOWN, ""),
        ("4711_3|1000|BRAND_NEW|None|tag", State.UNKNOWN, ""),
        ("4711_3|1000|OUT_OF_MEMORY|OutOfMemory|tag", State.ENDED, "out of memory (OUT_OF_MEMORY)"),
        ("4711|1000|CANCELLED|JobHeldUser|tag", State.ENDED, "cancelled (CANCELLED)"),
    ],
)
def test_states(listing, state, reason):
    seen = poll("4711_3", 3, listing)
    assert (seen.state, seen.reason) == (state, reason)


@pytest.mark.parametrize("listing", ["", "4711|1001|FAILED|None|tag", "4712|1000|FAILED|None|tag"])
def test_an_empty_list_or_a_copied_tag_ends_no_job(listing):
    assert poll("4711", 0, listing) is None


@pytest.mark.parametrize(
    "scontrol",
    [
        Reply(1, "", "slurm_load_jobs error: Invalid job id specified"),
        Reply(0, "JobId=4711 JobName=other UserId=a(1000) JobState=RUNNING Reason=None", ""),
    ],
)
def test_a_purged_or_reused_id_has_ended(scontrol):
    assert poll("4711", 0, "", scontrol).state is State.ENDED


@pytest.mark.parametrize("code", [0, 1])
def test_a_failed_poll_says_nothing_of_any_job(code):
    with pytest.raises(BackendError, match="timed out"):
        poll(None, 0, Reply(code, "", "slurm_load_jobs error: Socket timed out"))


@pytest.mark.parametrize(("indices", "state"), [("0-3%2", State.PENDING), ("0-2", State.ENDED)])
def test_a_job_missing_from_its_array_has_ended_only_if_scontrol_agrees(indices, state):
    shown = (
        f"JobId=4711 ArrayJobId=4711 ArrayTaskId={indices} ArrayTaskThrottle=2 JobName=tag "
        "UserId=a(1000) GroupId=a(1000) JobState=PENDING Reason=Priority Dependency=(null)"
    )
    assert poll("4711_3", 3, "4711_0|1000|PENDING|None|tag", Reply(0, shown, "")).state is state


def test_no_option_of_the_users_can_swallow_one_of_ours():
    with pytest.raises(SpecError, match="has no value"):
        directives(directives="--mail-user=")
    assert directives(directives="--site-option")[-1] == "--site-option"


def test_the_most_cores_that_a_spec_takes_can_be_asked_for():
    assert "--cpus-per-task=100000" in directives(job_cpu=100_000)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("90", 5400),
        ("30:00", 1800),
        ("2-00:00:00", 172_800),
        ("UNLIMITED", NEVER),
        ("9999-0", NEVER),
    ],
)
def test_a_partitions_time_limit_is_read_as_sbatch_reads_a_time(limit, expected):
    shown = Reply(0, f"PartitionName=long AllowGroups=ALL Default=YES QoS=N/A MaxTime={limit}", "")
    assert asyncio.run(Slurm().longest_walltime(Transcript(scontrol=shown), None)) == expected


def test_another_packages_backend_can_read_a_time_limit_with_no_reader_of_its_own():
    assert list(map(time_limit, ("2h", "01:00:00", "0s", "inf", ""))) == [7200, 3600, *[NEVER] * 3]


def test_a_lost_id_is_found_by_the_tag():
    assert poll(None, 1, "4711_[0-1]|1000|PENDING|None|tag").id == "4711_1"


def test_a_job_on_another_cluster_is_polled_there():
    west = Reply(0, "CLUSTER: west\n4711|1000|RUNNING|None|tag\n", "")
    seen = poll("4711;west", 0, "", squeue_west=west)
    assert (seen.state, seen.id) == (State.RUNNING, "4711;west")


@pytest.mark.parametrize("directive", ["--clusters=west", "-M east,west"])
def test_a_lost_id_is_found_on_the_cluster_that_the_job_was_sent_to(directive):
    west = Reply(0, "CLUSTER: west\n4711|1000|PENDING 1:00|None|tag\n", "")
    account = Transcript(squeue=Reply(0, "", ""), squeue_west=west)
    job = JobRef(account, "tag", 0, None, directives=[directive])
    assert asyncio.run(Slurm().poll(account, [job]))[job].id == "4711;west"


@pytest.mark.parametrize(
    ("state", "walltime", "interrupted"),
    [
        ("RUNNING 1-00:10:00", 87000, None),
        ("RUNNING 5:00", 300, None),
        ("RUNNING UNLIMITED", float("inf"), None),
        ("PREEMPTED 5:00", None, True),
        ("NODE_FAIL 5:00", None, True),
        ("OUT_OF_MEMORY 5:00", None, False),
    ],
)
def test_a_poll_tells_the_granted_time_and_whose_doing_an_end_was(state, walltime, interrupted):
    seen = poll("4711", 0, f"4711|1000|{state}|None|tag")
    assert (seen.walltime, seen.interrupted) == (walltime, interrupted)


@pytest.mark.parametrize(
    ("reason", "wait", "words"),
    [
        ("AssocMaxCpuMinutesPerJobLimit", Wait.HOPELESS, "lower walltime"),
        ("QOSMaxGRESPerNode", Wait.HOPELESS, "lower gpus"),
        ("QOSMaxMemoryPerJob", Wait.HOPELESS, "lower memory"),
        ("AssocGrpBillingMinutes", Wait.HOPELESS, "another account"),
        ("AccountNotAllowed", Wait.HOPELESS, "another account"),
        ("AssocGrpCPURunMinutesLimit", Wait.PASSING, "your account"),
        ("QOSGrpCpuLimit", Wait.PASSING, "its users share"),
        ("MaxCpuRunMinsPerUser", Wait.PASSING, "booked"),
        ("InvalidAccount", Wait.PASSING, "not confirmed"),
        ("QOSMaxGRESPerUser", Wait.OWN_LIMIT, "GPUs"),
        ("BrandNew", Wait.PASSING, "BrandNew"),
    ],
)
def test_reasons_are_sorted_and_put_in_words(reason, wait, words):
    found, text = explain(reason)
    assert found is wait and words in text and reason in text


@pytest.mark.parametrize(("partition", "hopeless"), [("short", True), ("short,long", False)])
def test_a_job_in_two_partitions_may_start_in_the_other(partition, hopeless):
    row = f"4711|1000|PENDING 9:00:00 0:00 N/A cpu=1 normal {partition} a|PartitionTimeLimit|tag"
    assert poll("4711", 0, row).hopeless is hopeless


@pytest.mark.parametrize(("start", "wait"), [("2026-03-02T00:10:30", 1230), ("N/A", None)])
def test_a_waiting_job_has_slurms_forecast(start, wait):
    times = f"2026-03-01T23:50:00;{start}"
    row = f"4711|1000|PENDING 9:00 0:00 N/A cpu=1 normal cpu a;{times}|Priority|tag"
    assert poll("4711", 0, row).expected_wait == wait


def test_a_limit_is_filled_by_the_owners_running_jobs_under_the_same_rules():
    rows = [
        "4711|1000|PENDING 9:00 0:00 N/A cpu=1 one cpu a|QOSMaxJobsPerUserLimit|tag",
        "1_2|1000|RUNNING 9:00 0:10 N/A cpu=1 one gpu a|None|my other job",
        "2|1000|RUNNING 9:00 0:10 N/A cpu=1 notebooks login a|None|x",
        "3|1000|COMPLETED 9:00 0:10 N/A cpu=1 one cpu a|None|x",
        "4|1001|RUNNING 9:00 0:10 N/A cpu=1 one cpu a|None|x",
    ]
    assert poll("4711", 0, "\n".join(rows)).held_by == {"1_2"}


def partitions(**qos):
    lines = (f"PartitionName={it} A=b Default=NO QoS={qos[it]} MaxTime=UNLIMITED\n" for it in qos)
    return Reply(0, "".join(lines), "")


def test_partitions_with_one_qos_share_its_limit_and_only_jobs_with_gpus_fill_that_on_gpus():
    rows = [
        "4711|1000|PENDING 9:00 0:00 N/A gres/gpu=1 normal a100 a|QOSMaxGRESPerUser|tag",
        "1|1000|RUNNING 9:00 0:10 N/A gres/gpu=1 long v100 a|None|x",
        "2|1000|RUNNING 9:00 0:10 N/A cpu=1 normal a100 a|None|x",
        "3|1000|RUNNING 9:00 0:10 N/A gres/gpu=1 long free a|None|x",
    ]
    shown = partitions(a100="gpu", v100="gpu", free="N/A")
    assert poll("4711", 0, "\n".join(rows), shown).held_by == {"1"}


@pytest.mark.parametrize(("qos", "hopeless"), [("N/A", True), ("roomy", False)])
def test_the_jobs_own_qos_holds_in_all_partitions_that_have_none(qos, hopeless):
    row = "4711|1000|PENDING 9:00:00 0:00 N/A cpu=1 normal a,b x|QOSMaxWallDurationPerJobLimit|tag"
    assert poll("4711", 0, row, partitions(a="N/A", b=qos)).hopeless is hopeless


@pytest.mark.parametrize(("used", "cause"), [("1:00:07", "out of time"), ("5:00", "the budget")])
def test_an_ended_job_has_its_size_its_time_and_its_cause(used, cause):
    granted = "cpu=32,mem=1.50G,node=1,billing=32,gres/gpu=2,gres/gpu:a100=2"
    seen = poll("4711", 0, f"4711|1000|TIMEOUT 1:00:00 {used} N/A {granted} q p a|TimeLimit|tag")
    assert seen.size == {"cores": 32, "memory": 1.5 * 2**30, "gpus": 2}
    assert seen.ran == {"1:00:07": 3607, "5:00": 300}[used] and seen.reason.startswith(cause)


def test_a_deleted_accounts_jobs_are_still_seen():
    class Squeue(Transcript):
        async def run(self, argv):
            if "--user=1000" in argv:
                return Reply(0, "", "squeue: error: Invalid user: 1000\n")
            return Reply(0, "4711|1000|RUNNING|None|tag", "")

    job = JobRef(Transcript(), "tag", 0, "4711")
    assert asyncio.run(Slurm().poll(Squeue(), [job]))[job].state is State.RUNNING


@pytest.mark.parametrize(
    ("cluster", "shown"),
    [("analysis", "analysis"), ("cluster-3fa9c1", "k_3fa9c1"), ("2nd", "k_2nd.kl")],
)
def test_the_eight_characters_that_squeue_shows_tell_the_cluster(cluster, shown):
    assert Slurm().tag_for(cluster, "gpu")[:8] == shown
