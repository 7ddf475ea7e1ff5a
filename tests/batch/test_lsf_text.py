"""The text of LSF's requests and replies. The replies are written after published ones."""

import json
import os
import pwd
import shlex

import pytest

from kluster_runtime import SpecError
from kluster_runtime.backends.account import Reply, blocking
from kluster_runtime.backends.base import BackendError, JobRef, OverQuota, Refused
from kluster_runtime.backends.lsf import Lsf, directives, replies
from kluster_runtime.spec.cluster import ClusterSpec
from kluster_runtime.spec.effective import effective_spec
from kluster_runtime.spec.policy import Policy
from kluster_runtime.spec.units import NEVER

from .conftest import Replaying, polled, step_of

ME = pwd.getpwuid(os.getuid()).pw_name
OURS = "-env none -J tag -o /dev/null"


def request(count=1, **keys):
    return shlex.join(directives.options(step_of("lsf", count, **keys))).replace("'", "")


def record(**fields):
    known = {"JOBID": "7", "JOBINDEX": "0", "USER": ME, "JOB_NAME": "tag", "STAT": "RUN"}
    return dict.fromkeys(replies.FIELDS, "") | known | fields


def listing(*records):
    return json.dumps({"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}, indent=2)


def answering(answers):
    account = Replaying(answers, os.getuid())
    account.env = {}
    return account


def test_a_request_states_its_units_and_keeps_to_one_host():
    keys = {"cores": 2, "processes": 2, "memory": "3GiB", "walltime": "61s", "account": "lab"}
    assert request(5, **keys, gpus=1, gpu_type="a100", queue="a,b") == (
        "-q a b -P lab -W 2 -n 4 -R span[hosts=1] -R rusage[mem=6144MB/host] -M 6144MB "
        "-gpu num=2/host:j_exclusive=yes:gmodel=a100 -env none -J tag[1-5] -o /dev/null"
    )
    assert request(restartable=False, directives=["-r"], walltime="never") == (
        f"-n 1 -R span[hosts=1] -R rusage[mem=2048MB/host] -M 2048MB {OURS} -rn"
    )


def test_a_job_of_several_nodes_has_the_same_on_each():
    assert request(nodes=3, cores=4, gpus=2, gpu_vendor="amd") == (
        "-W 60 -n 12 -R span[ptile=4] -R rusage[mem=2048MB/host] -M 6144MB "
        f"-gpu num=2/host:j_exclusive=yes:gvendor=amd {OURS}"
    )


@pytest.mark.parametrize(
    ("given", "there", "gone"),
    [
        (
            ['#BSUB -R "select[mem>4000] span[hosts=1]"'],
            "-R select[mem>4000] -R span[h",
            "rusage[]",
        ),
        (["-R avx2", "-R \"hname!='a'\""], "-R select[avx2] -R select[hname!=", "-R avx2"),
        (['-R "rusage[mem=8000]"'], "-M 2048MB -env none -R rusage[mem=8000]", "/host"),
        (["-R rusage[tmp=9]"], "/host] -M 2048MB -env none -R rusage[tmp=9]", "rusage[]"),
        (["-R 'select[mem>{memory}] rusage[mem={memory}]'"], ">2048MB] -R rusage[mem=2048MB]", "{"),
        (['-gpu "num=1:mps=yes"'], "-gpu num=1:j_exclusive=yes:mps=yes -env none -J", "1/host"),
        (["-R rusage[ngpus_physical=1]"], "-R rusage[ngpus_physical=1]", "-gpu"),
        (["-W30 -x", "-W 1:30", "-G lab"], "-W 1:30 -x -G lab", "-W 60"),
    ],
)
def test_a_directive_replaces_ours_or_adds_to_it(given, there, gone):
    asked = request(directives=given)
    assert (there in asked, gone in asked, asked.count("span[")) == (True, False, 1)


def test_what_dask_jobqueues_users_skip_can_be_skipped():
    assert request(skip_directives=["-R", "-n ", "#BSUB -M"]) == f"-W 60 {OURS}"
    assert "span" not in request(skip_directives=['-R "span[hosts=1]"'])


@pytest.mark.parametrize(
    ("keys", "in_effect"),
    [
        ({"directives": ["-q 'a b' -P lab -W 1:30"]}, {"queue": "a,b", "walltime": 5400}),
        ({"directives": ["-n 8"], "nodes": 2}, {"job_cpu": 4}),
        ({"directives": ["-M 8G!"], "nodes": 2, "processes": 2}, {"memory": 2 * 2**30}),
        ({"directives": ["-R rusage[mem=1GB/task]"], "cores": 3}, {"job_mem": 3 * 2**30}),
        (
            {"directives": ["-gpu num=4:gmodel=V100"], "processes": 2},
            {"gpus": 2, "gpu_type": "V100"},
        ),
        ({"directives": ["-gpu num=1/task"], "cores": 3}, {"gpus": 3}),
    ],
)
def test_limits_count_what_a_directive_asks_for(keys, in_effect):
    shape = step_of("lsf", **keys).shape
    assert {key: getattr(shape, key) for key in in_effect} == in_effect


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"directives": ["-oo out"]}, "Kluster's to set"),
        ({"directives": ["-Is"]}, "Kluster's to set"),
        ({"directives": ["-env all"]}, "use env"),
        ({"directives": ["-nnodes 2"]}, "set nodes instead"),
        ({"directives": ["-x rm"]}, "not a bsub option"),
        ({"directives": ["-q"]}, "not a bsub option"),
        ({"directives": ["-G -K"]}, "shell syntax"),
        ({"directives": ["-R '2*{select[a]} + 1*{select[b]}'"]}, "a field but"),
        ({"directives": ["-R 'select[a] || rusage[mem=9GB]'"]}, "not a list of sections"),
        ({"directives": ["-R span[ptile=2]"]}, "use nodes"),
        ({"directives": ["-R span[hosts=1]"], "nodes": 2}, "use nodes"),
        ({"directives": ["-M 8000"]}, "needs one size with a unit"),
        ({"directives": ["-W 1h"]}, "is not a time"),
        ({"directives": ["-n 2,8"]}, "one whole number"),
        ({"directives": ["-n 3"], "nodes": 2}, "no multiple of nodes"),
        ({"directives": ["-gpu -"]}, "add gpus: 1"),
        ({"directives": ["-gpu num=1"], "processes": 2}, "cannot each have their own"),
        ({"directives": ["-R rusage[ngpus_physical=1]"], "gpu_type": "a100"}, "has no effect"),
        ({"skip_directives": ["span"], "nodes": 2}, "needs -n and span"),
        ({"skip_directives": ["-J"]}, "cannot be skipped"),
        ({"qos": "high"}, "LSF has none"),
    ],
)
def test_a_spec_that_would_not_take_effect_is_refused(keys, message):
    with pytest.raises(SpecError, match=message):
        step_of("lsf", **keys)


def test_a_site_allows_selections_and_no_request_that_its_limits_could_not_count():
    def at_a_site(directive, **allow):
        policy = Policy.parse({"backend": "lsf", "allow": allow})
        spec = ClusterSpec.parse({"directives": [directive]})
        return effective_spec(spec, policy, {"lsf": Lsf()}).groups["default"]

    assert at_a_site("-R 'select[avx2] span[hosts=1]' -B").job_mem == 2 * 2**30
    for hidden in ("-R 'select[avx2]rusage[mem=9GB]'", "-Rrusage[mem=9GB]", "-B -gpu num=8", "-x"):
        with pytest.raises(SpecError, match="this site does not allow"):
            at_a_site(hidden)
    assert at_a_site("-R rusage[mem=3GB]", directives=["rusage"]).job_mem == 3 * 2**30
    with pytest.raises(SpecError, match="with a unit"):
        at_a_site("-R rusage[mem=3]", directives=["rusage"])


def test_the_id_is_found_among_what_an_esub_prints():
    out = "Job <3> costs 5 units\nJob <7> is submitted to default queue <normal>.\n"
    assert replies.submitted(Reply(0, out, "LSF is down. Please wait ...\n")) == "7"


@pytest.mark.parametrize(
    ("code", "err", "kind"),
    [
        (255, "Give a timeout with -W.\nRequest aborted by esub. Job not submitted.\n", Refused),
        (255, "LSF is down. Please wait ...\nx: No such queue. Job not submitted.\n", Refused),
        (255, "User <a>: Pending job threshold reached. Job not submitted.\n", OverQuota),
        (255, "Job array index too large. Job not submitted.\n", OverQuota),
        (255, "Failed in an LSF library call: LIM is down. Job not submitted.\n", BackendError),
        (None, "User <a>: Pending job threshold reached. Retrying in 60 seconds...", BackendError),
        (0, "", BackendError),
    ],
)
def test_only_a_clear_no_is_a_refusal(code, err, kind):
    with pytest.raises(BackendError) as raised:
        replies.submitted(Reply(code, "", err))
    assert raised.type is kind


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"RUNTIMELIMIT": "90.0/hostA", "RUN_TIME": "12 second(s)", "NALLOC_SLOT": "40"},
            {"state": "running", "walltime": 5400, "ran": 12, "size": {"cores": 40}},
        ),
        ({"RUNTIMELIMIT": "00:10:00", "RUN_TIME": "00:01:01"}, {"walltime": 600, "ran": 61}),
        (
            {"STAT": "PEND", "PEND_REASON": "Not enough job slot(s): 3 hosts; Closed: 1 host;"},
            {"state": "pending", "reason": "Not enough job slot(s): 3 hosts; Closed: 1 host"},
        ),
        ({"STAT": "PSUSP"}, {"state": "pending", "reason": "held", "ran": None}),
        ({"STAT": "SSUSP", "RUN_TIME": "9 second(s)"}, {"reason": "suspended by LSF", "ran": 9}),
        ({"STAT": "UNKWN"}, {"state": "unknown"}),
        ({"STAT": "ZOMBI"}, {"state": "ended", "interrupted": True}),
        ({"STAT": "DONE"}, {"reason": "completed", "interrupted": None}),
        ({"STAT": "EXIT", "EXIT_CODE": "3"}, {"reason": "failed (exit status 3)"}),
        (
            {"STAT": "EXIT", "EXIT_REASON": "TERM_PREEMPT: job killed after preemption"},
            {"reason": "preempted (TERM_PREEMPT)", "interrupted": True},
        ),
        (
            {"STAT": "EXIT", "EXIT_REASON": "TERM_MEMLIMIT: job killed after reaching LSF memory"},
            {"out_of_memory": True, "interrupted": False},
        ),
    ],
)
def test_a_record_is_read(fields, expected):
    seen = replies.seen(record(**fields), "7")
    assert {key: getattr(seen, key) for key in expected} == expected


@pytest.mark.parametrize(
    ("reason", "waited", "hopeless"),
    [
        ("There are no suitable hosts for the job;", "30", False),
        ("There are no suitable hosts for the job;", "1300", True),
        ("There are no suitable hosts for the job;", "00:25:00", True),
        ("Dependency condition invalid or never satisfied;", "1", True),
        ("Job dependency condition not satisfied;", "9000", False),
    ],
)
def test_a_job_with_no_host_is_given_up_once_none_has_come(reason, waited, hopeless):
    seen = replies.seen(record(STAT="PEND", PEND_REASON=reason, PEND_TIME=waited), "7")
    assert seen.hopeless is hopeless


@pytest.mark.parametrize(
    ("reason", "own"),
    [
        ("User has reached the per-user job slot limit of the queue (Queue: a);", True),
        (f"Resource (slot) limit defined on user has been reached (User: {ME}, Limit: 2);", True),
        ("Resource (slot) limit defined on user group has been reached (User: lab, L: 2);", False),
        ("One of the user's groups has reached its job slot limit;", False),
        ("The queue has reached its job slot limit;", False),
    ],
)
def test_a_limit_that_others_fill_too_is_not_the_owners(reason, own):
    assert replies.is_at_a_limit(record(STAT="PEND", PEND_REASON=reason)) is own


@pytest.mark.parametrize(
    "reply",
    [
        (0, "", ""),
        (255, "", "Failed in an LSF library call: LIM is down; try later\n"),
        (None, "", "Job <7> is not found\nbjobs gave no answer in 60 s"),
        (255, listing(record())[:-9], "Job <8> is not found\n"),
        (255, listing({"JOBID": "7", "ERROR": "Cannot connect to LSF"}), ""),
        (0, listing({"JOBID": "7", "STAT": "RUN"}), ""),
    ],
)
def test_a_poll_with_no_whole_answer_ends_no_job(reply):
    account = answering({"bjobs": reply})
    for job_id in ("7", None):
        with pytest.raises(BackendError):
            polled(Lsf(), account, [JobRef(account, "tag", 0, job_id)])


def test_a_job_is_gone_only_by_its_owners_word():
    element = record(JOBINDEX="2", JOB_NAME="tag[2]")
    printed = listing(element, {"JOBID": "8", "ERROR": "Job <8> is not found"})
    owner, other = (answering({"bjobs": (255, f"Welcome {{\n{printed}", "")}) for _ in range(2))
    jobs = [JobRef(owner, "tag", at, it) for at, it in enumerate(["7[1]", "7[2]", "8", "9"])]
    gone = "ended", "no longer known to LSF"
    assert polled(Lsf(), owner, jobs) == [gone, ("running", ""), gone, None]
    assert polled(Lsf(), other, jobs) == [None, ("running", ""), None, None]


def test_a_cancel_fails_only_for_a_job_that_may_still_run():
    gone = "Job <7[1-2:1]>: Job has already finished\nJob <8>: No matching job found\n"
    blocking(Lsf().cancel(answering({"bkill": (255, "", gone)}), ["7[1]", "7[2]", "8"]))
    denied = answering({"bkill": (255, "", f"{gone}Job <9>: User permission denied\n")})
    with pytest.raises(BackendError, match="permission denied"):
        blocking(Lsf().cancel(denied, ["9"]))


QUEUES = """
QUEUE: quick
  -- For tests.  This is one of the default queues.

DEFAULT LIMITS:
 RUNLIMIT
 5.0 min of hostA

MAXIMUM LIMITS:
 CPULIMIT                 RUNLIMIT
 900.0 min of hostA       30.0 min of hostA
-------------------------------------------------------------------------------

QUEUE: day
  -- The RUNLIMIT is a day.  This is one of the default queues.

 RUNLIMIT
 1440.0 min
-------------------------------------------------------------------------------

QUEUE: open
  -- No description provided.

DEFAULT LIMITS:
 RUNLIMIT
 60.0 min

MAXIMUM LIMITS:
 MEMLIMIT
      8 G
"""


@pytest.mark.parametrize(
    ("queue", "seconds"), [("quick", 1800), (None, 86400), ("quick,day", 86400), ("open", NEVER)]
)
def test_a_queues_limit_is_its_maximum_and_not_its_default(queue, seconds):
    account = answering({"bqueues": (0, QUEUES, "")})
    assert blocking(Lsf().longest_walltime(account, queue)) == seconds
