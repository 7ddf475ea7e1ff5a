"""What is written for HTCondor, and what is made of its answers."""

import asyncio
import json
import os
import pwd
from dataclasses import replace
from types import SimpleNamespace

import pytest

from kluster_runtime import SpecError
from kluster_runtime.backends.account import Reply
from kluster_runtime.backends.base import JobRef, Refused
from kluster_runtime.backends.htcondor import HTCondor, description, pack, replies
from kluster_runtime.spec.cluster import load_spec
from kluster_runtime.spec.effective import effective_spec
from kluster_runtime.spec.policy import Policy

from ..harness import eventually
from .conftest import Replaying, polled, step_of

AD = {"ClusterId": 7, "ProcId": 0, "JobStatus": 1, "KlusterTag": "t", "RequestCpus": 8}
AD |= {"Owner": pwd.getpwuid(os.getuid()).pw_name, "EnteredCurrentStatus": 1000, "ServerTime": 1000}


def lines(**keys):
    batch = step_of("htcondor", 3, **keys)
    batch = replace(batch, account=SimpleNamespace(env={"HOME": "/home/a"}))
    image = batch.shape.environment and batch.shape.environment.image
    *written, queue = description.describe(replace(batch, image=image), ["in"], 0).splitlines()
    assert queue == "queue 3"
    return dict(line.split(" = ", 1) for line in written)


def on_a_site(allow=None, **keys):
    policy = Policy.parse({"backend": "htcondor", "allow": {"directives": allow}})
    return effective_spec(load_spec(**keys), policy, {"htcondor": HTCondor()}).groups["default"]


class Pool:
    """An account whose queue holds `ads`. `has` answers condor_status for a constraint."""

    uid, env = os.getuid(), {}

    def __init__(self, ads, has=lambda constraint: True, flocks=""):
        self.ads, self.has, self.flocks, self.calls = ads, has, flocks, []

    async def run(self, argv, cwd=None):
        self.calls.append(argv[0])
        if argv[0] == "condor_status":
            return Reply(0, "slot1@a\n" * self.has(argv[4]), "")
        printed = {"condor_q": json.dumps(self.ads), "condor_config_val": self.flocks}
        return Reply(0, printed.get(argv[0], ""), "")


def test_a_job_asks_for_all_its_workers():
    asked = lines(cores=2, processes=3, memory="1GB", gpus=1, account="cms", walltime="2h")
    keys = "request_cpus", "request_memory", "request_gpus", "accounting_group"
    assert [asked[key] for key in keys] == ["6", "2862", "3", "cms"]
    assert asked["allowed_job_duration"] == "7200"
    bare = lines(walltime="never", skip_directives=["RequestDisk", "stream_output"])
    assert not {"allowed_job_duration", "request_disk", "stream_output"} & bare.keys()


def test_the_lines_of_dask_jobqueues_header_can_be_skipped():
    skipped = "Stream_Output Stream_Error Log LogDirectory Error batch_name MY.DaskWorkerName"
    assert on_a_site(skip_directives=[*skipped.split(), "MY.JobId"])
    assert not {"stream_output", "batch_name"} & lines(skip_directives=skipped.split()).keys()


def test_a_directive_for_gpus_sets_the_key():
    assert on_a_site(["*"], directives=["RequestGPUs = 4"], processes=2).gpus == 2


@pytest.mark.parametrize("allowed", [None, ["getenv"]])
def test_a_site_has_no_variables_for_getenv_to_hand_on(allowed):
    with pytest.raises(SpecError, match=r"does not allow 'getenv'.* in env"):
        on_a_site(allowed, directives=["GetEnv = True"])


def test_requirements_and_files_add_to_klusters_own():
    given = [
        "requirements = A || B",
        "Requirements = C",
        "transfer_input_files = x/, ~/y, osdf://z",
    ]
    asked = lines(directives=given, env={"KLUSTER_WORKDIR": '["/a $(b)"]'})
    assert asked["requirements"] == "(!MY.KlusterIsOver) && (A || B) && (C)"
    assert asked["transfer_input_files"] == "in, /a $(DOLLAR)(b)/x/, /home/a/y, osdf://z"


@pytest.mark.parametrize(
    ("image", "written"),
    [("lab/dask:1", "docker://lab/dask:1"), ("a.sif", "/home/a/a.sif"), ("/cvmfs/a", "/cvmfs/a")],
)
def test_an_image_is_named_as_htcondor_needs_it(image, written):
    assert lines(environment={"image": image})["container_image"] == written


@pytest.mark.parametrize("image", ["/a,b.sif", "/$$(Name).sif", "/a\\"])
def test_a_path_that_htcondor_would_misread_is_refused(image):
    with pytest.raises(Refused, match="rename it"):
        lines(environment={"image": image})


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"queue": "short"}, "queue: HTCondor has none"),
        ({"nodes": 2}, "nodes: a job on htcondor has one"),
        ({"skip_directives": ["output"]}, "not a line that can be left out"),
        ({"directives": "Output = x"}, "use `kluster logs`"),
        ({"directives": "environment = A=1"}, "put the variables in env"),
        ({"directives": "queue = 9"}, "Kluster's to set"),
        ({"directives": "queue 9"}, "write it as key = value"),
        ({"directives": 'MY.KlusterTag = "x"'}, "Kluster's to set"),
        ({"directives": "should_transfer_files = NO"}, "Kluster's to set"),
        ({"directives": "universe = local"}, "choose among vanilla"),
        ({"directives": "requirements = true) || (true"}, "not closed"),
        ({"directives": "request_memory = lots"}, "needs a size"),
        ({"directives": "request_gpu = 1"}, "did you mean request_gpus"),
        ({"directives": "request_mem = 4GB"}, "did you mean request_memory"),
        ({"directives": "request_gpus = 1", "processes": 2}, "do not divide among 2"),
        ({"directives": "+Site = $(HOME)"}, "shell syntax"),
    ],
)
def test_what_cannot_take_effect_is_refused_with_a_remedy(keys, words):
    with pytest.raises(SpecError, match=words):
        on_a_site(["*"], **keys)


def test_a_site_allows_only_harmless_directives_and_counts_the_others():
    assert on_a_site(directives=["requirements = Memory > 9", "RequestDisk = 9GB"])
    for directive in ("request_cpus = 9", "+RequestCpus = 9", "+Anything = 1"):
        with pytest.raises(SpecError, match="this site does not allow"):
            on_a_site(directives=[directive])
    given = ["request_cpus = 9", "MY.RequestMemory = 3GB", '+JobFlavour = "workday"']
    group = on_a_site(["RequestCpus", "request_memory", "JobFlavour"], directives=given)
    assert (group.job_cpu, group.job_mem, group.walltime) == (9, 3 * 2**30, 8 * 3600)


@pytest.mark.parametrize(
    ("more", "state", "reason"),
    [
        ({"LastRejMatchReason": "no match found "}, "pending", "queued: no free machine fits it"),
        ({"JobStatus": 2, "LastRejMatchReason": "no match found "}, "running", ""),
        ({"JobStatus": 7}, "pending", "suspended by its machine"),
        ({"JobStatus": 3}, "unknown", ""),
        ({"NumJobStarts": 1}, "ended", "evicted from its machine"),
        (
            {"NumJobStarts": 1, "VacateReason": "Error from a: Singularity test failed"},
            "ended",
            "failed on its machine (Error from a: Singularity test failed)",
        ),
        ({"NumJobStarts": 1, "KlusterRestarts": 1}, "pending", "queued"),
        ({"JobStatus": 4, "ExitSignal": 9}, "ended", "killed by signal 9"),
        ({"JobStatus": 5, "HoldReasonCode": 34, "HoldReason": "x"}, "ended", "out of memory (x)"),
        (
            {"JobStatus": 5, "HoldReasonCode": 26, "HoldReason": "Disk usage"},
            "ended",
            "out of disk; raise request_disk in directives (Disk usage)",
        ),
        # A pool's policy has released it, and its requirements keep it from running.
        ({"LastHoldReasonCode": 46, "LastHoldReason": "x"}, "ended", "out of time (x)"),
    ],
)
def test_an_ad_is_put_into_words(more, state, reason):
    pool = Pool([AD | more])
    assert polled(HTCondor(), pool, [JobRef(pool, "t", 0, "7.0")]) == [(state, reason)]


def small(constraint):
    return "TotalSlotCpus >= 8" not in constraint and "GLIDEIN" not in constraint


@pytest.mark.parametrize(
    ("pool", "patience"),
    [
        ({"has": small}, 120),
        ({"has": small, "flocks": "cm.example.org"}, 3600),
        ({"has": lambda it: small(it) or "GLIDEIN" in it}, 3600),
        ({"has": lambda it: False}, 3600),
    ],
    ids=["fixed", "flocking", "glideins", "empty"],
)
def test_a_pool_that_may_grow_is_given_time(pool, patience):
    for waited in (10, patience - 1, patience):
        account = Pool([AD | {"ServerTime": 1000 + waited}], **pool)
        (seen,) = asyncio.run(HTCondor().poll(account, [JobRef(account, "t", 0, "7.0")])).values()
        assert (seen.reason[:22], seen.hopeless) == ("no machine in the pool", waited == patience)


def test_the_retry_of_a_job_that_waited_in_vain_does_not_wait_as_long_again():
    backend, verdicts = HTCondor(), []
    for waited in (10, 120, 10):
        pool = Pool([AD | {"ServerTime": 1000 + waited}], has=small)
        (seen,) = asyncio.run(backend.poll(pool, [JobRef(pool, "t", 0, "7.0")])).values()
        verdicts.append(seen.hopeless)
    assert verdicts == [False, True, True]


def test_many_idle_jobs_cost_one_question_to_the_pool_and_later_polls_none():
    pool, backend = Pool([AD | {"ProcId": n, "ServerTime": 1060} for n in range(500)]), HTCondor()
    for _ in range(3):
        polled(backend, pool, [JobRef(pool, "t", n, f"7.{n}") for n in range(500)])
    assert pool.calls == ["condor_q", "condor_status", "condor_q", "condor_q"]


def test_only_a_jobs_owner_can_tell_that_it_is_gone():
    gateway, owner = Pool([]), Pool([])
    assert polled(HTCondor(), gateway, [JobRef(owner, "t", 0, "7.0")]) == [None]


def test_a_banner_hides_no_job():
    assert replies.ads(Reply(0, f"[Welcome]\n{json.dumps([AD], indent=0)}\n", "")) == [AD]


def test_a_python_that_is_too_large_to_send_is_an_error_with_a_remedy(tmp_path):
    (packages := tmp_path / "site-packages").mkdir()
    with (packages / "huge.so").open("wb") as file:
        file.truncate(pack.LARGEST)
    held = {"JobStatus": 5, "HoldReasonCode": 3, "HoldReasonSubCode": 97, "Iwd": str(tmp_path)}
    pool, backend = Pool([AD | held]), HTCondor()
    pool.env, job = {"PYTHONPATH": str(packages)}, JobRef(pool, "t", 0, "7.0")
    seen = eventually(lambda: (it := asyncio.run(backend.poll(pool, [job]))[job]).hopeless and it)
    assert "each job may be sent 4; set environment to an image" in seen.reason
    assert "condor_release" not in pool.calls


def test_a_deleted_accounts_jobs_are_unknown_and_hide_no_others():
    viewer, gone = Pool([AD | {"JobStatus": 2}]), Replaying({}, 2**31 - 7)
    jobs = [JobRef(viewer, "t", 0, "7.0"), JobRef(gone, "t", 0, "8.0")]
    assert polled(HTCondor(), viewer, jobs) == [("running", ""), None]
