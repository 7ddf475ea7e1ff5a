"""What is written to PBS, and what is read from it. The replies are worded as in its source."""

import asyncio
import os
import pwd
import subprocess
import time
from dataclasses import replace

import dask.config
import pytest

from kluster_runtime import SpecError
from kluster_runtime.backends.account import BlockingAccount, Reply, blocking
from kluster_runtime.backends.base import BackendError, JobRef, OverQuota, Refused
from kluster_runtime.backends.batch import write_self_contained
from kluster_runtime.backends.pbs import Pbs, replies
from kluster_runtime.backends.pbs.directives import header
from kluster_runtime.personal.spec import validate_offline
from kluster_runtime.spec.cluster import load_spec
from kluster_runtime.spec.effective import effective_spec
from kluster_runtime.spec.policy import Policy
from kluster_runtime.spec.units import NEVER

from .conftest import Replaying, polled, step_of

ME = pwd.getpwuid(os.getuid()).pw_name
TEMPLATE = "-l select=1:ncpus={cores}:mem={memory}:gpu={gpus}:model=rome"


def directives(count=1, torque=False, **keys):
    return [it.removeprefix("#PBS ") for it in header(step_of("pbs", count, **keys), torque=torque)]


def requests(**keys):
    return [it for it in directives(**keys) if it.startswith("-l") and "walltime" not in it]


def test_a_request_is_rounded_up_and_covers_all_of_a_jobs_workers():
    keys = {"memory": "1GB", "processes": 2, "gpus": 1, "gpu_type": "a100", "walltime": "100.5h"}
    assert directives(3, queue="gpu", account="0123", **keys) == [
        "-q gpu", "-A 0123", "-l walltime=100:30:00",
        "-l select=1:ncpus=2:mem=1908mb:ngpus=2:gpu_type=a100",
        "-m n", "-N tag", "-S /bin/bash", "-j oe", "-o /dev/null", "-J 0-2", "-r y",
    ]  # fmt: skip
    on_torque = {"-l nodes=1:ppn=2:gpus=2:a100", "-l mem=1908mb", "-t 0-2"}
    assert on_torque <= set(directives(3, torque=True, **keys))


def test_one_job_is_no_array_and_a_scheduler_is_never_rerun():
    lines = directives(restartable=False, directives=["-r y"])
    assert [it for it in lines if it.startswith(("-J", "-r"))] == ["-r n"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, ["-l select=1:ncpus=1:mem=2048mb"]),
        ({"skip_directives": ["mem"]}, ["-l select=1:ncpus=1"]),
        ({"directives": ["#PBS -l mem=1gb"]}, ["-l select=1:ncpus=1:mem=1024mb"]),
        ({"directives": [TEMPLATE]}, ["-l select=1:ncpus=1:mem=2048mb:model=rome"]),
        (
            {"directives": [TEMPLATE, "-l mem=1gb"], "gpus": 2},
            ["-l select=1:ncpus=1:mem=1024mb:gpu=2:model=rome"],
        ),
        (
            {"directives": ["-l ncpus={cores},mem={memory},ngpus={gpus}"]},
            ["-l ncpus=1", "-l mem=2048mb"],
        ),
        ({"directives": [TEMPLATE, "-l nodes=1:ppn={cores}"]}, ["-l nodes=1:ppn=1"]),
    ],
)
def test_a_job_has_one_request(keys, expected):
    assert requests(**keys) == expected


@pytest.mark.parametrize(
    ("directive", "keys", "message"),
    [
        ("-l select=1:ncpus={cores}", {}, r"gpus: a job needs 1, .* for 0; write ngpus=\{gpus\}"),
        ("-l select=1:ncpus=4:mem=8gb", {}, "'-l select=1:ncpus=4:mem=8gb' asks for 0"),
        ("-l nodes=1:ppn=4", {}, r"write gpus=\{gpus\}"),
        ("-l ncpus=4", {}, "asks for 0"),
        ("-l select=1:ncpus=4+1:ngpus=1", {}, "asks for 0"),
        ("-l select=1:ngpus=1", {"processes": 2}, "needs 2, .* asks for 1"),
        ("-l select=1:ngpus=1:model=a100x", {"gpu_type": "a100"}, r"has no \{gpu_type\}"),
    ],
)
def test_a_request_that_leaves_out_the_gpus_is_refused_at_validation(directive, keys, message):
    with pytest.raises(SpecError, match=message):
        validate_offline(load_spec(backend="pbs", gpus=1, directives=[directive], **keys))


def test_a_sites_fixed_request_does_not_drop_a_users_gpus():
    defaults = {"group": {"directives": ["-l select=1:ncpus=4"]}}
    policy = Policy.parse({"backend": "pbs", "defaults": defaults})
    with pytest.raises(SpecError, match=r"groups\.default\.gpus: a job needs 1"):
        effective_spec(load_spec(gpus=1), policy, {"pbs": Pbs()})


@pytest.mark.parametrize(
    ("directive", "keys"),
    [
        ("-l select=1:ncpus=4:ngpus=2:gpu_model=a100", {"processes": 2, "gpu_type": "a100"}),
        ("-l nodes=1:ppn=4:gpus=1:a100", {"gpu_type": "a100"}),
        ("-l select=1:system=big", {"skip_directives": ["ngpus"]}),
    ],
)
def test_a_fixed_request_that_brings_the_gpus_is_kept(directive, keys):
    assert requests(gpus=1, directives=[directive], **keys) == [directive]


def test_workers_fit_the_memory_of_a_directive_and_the_scheduler_shares_only_a_template():
    fixed = load_spec(backend="pbs", processes=2, directives=["-l select=1:ncpus=8:mem=3gb"])
    spec = validate_offline(fixed)
    assert (spec.groups["default"].memory, spec.scheduler.directives) == (3 * 2**29, [])
    spec = validate_offline(load_spec(backend="pbs", directives=[TEMPLATE]))
    assert spec.scheduler.directives == [TEMPLATE]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"directives": ["-N mine"]}, "Kluster's to set"),
        ({"directives": ["-W block=true"]}, "Kluster's to set"),
        ({"directives": ["-v TOKEN=x"]}, "shows variables to every user"),
        ({"directives": ["-l place=$(id)"]}, "shell syntax"),
        ({"directives": ["-l select=1:ncpus={cpus}"]}, "unknown field"),
        ({"directives": ["--mem=4G"]}, "not a qsub option"),
        ({"directives": ["-l mem=lots"]}, "mem=lots"),
        ({"directives": ["-l mem=99{memory}"]}, r"a size, or \{memory\} alone"),
        ({"directives": ["-l mem={cores}00gb"]}, r"a size, or \{memory\} alone"),
        ({"skip_directives": ["-N"]}, "cannot be skipped"),
        ({"queue": "short,long"}, "one queue"),
        ({"gpus": 1, "gpu_type": "a100+8"}, "adds nodes"),
    ],
)
def test_bad_keys_are_refused_with_the_fix(keys, message):
    with pytest.raises(SpecError, match=message):
        step_of("pbs", **keys)


def test_a_site_allows_only_what_cannot_pass_its_limits_until_it_lists_more():
    def check(directive, **allow):
        policy = Policy.parse({"backend": "pbs", "allow": allow})
        effective_spec(load_spec(directives=[directive]), policy, {"pbs": Pbs()})

    check("-m ae -M a@example.org")
    check("-l place=excl", directives=["place"])
    for directive in ("-l select=9", "-l place=excl,ngpus=4", "-q gpu", "-m a -l nodes=9"):
        with pytest.raises(SpecError, match="does not allow"):
            check(directive, directives=["place", "m"])
        with pytest.raises(SpecError, match="does not allow"):
            check(directive)


def test_jobqueue_yaml_gives_the_defaults():
    section = {
        "cores": 4,
        "memory": "8GiB",
        "processes": 2,
        "queue": "regular",
        "walltime": "600",
        "resource-spec": "select=1:ncpus=4:mem=9gb",
        "job-extra-directives": ["-N dask", "-W group_list=lab"],
    }
    with dask.config.set({"jobqueue.pbs": section}):
        lines, spec = directives(), validate_offline(load_spec(backend="pbs"))
    expected = {"-l select=1:ncpus=4:mem=9gb", "-l walltime=00:10:00", "-W group_list=lab"}
    assert expected <= set(lines)
    assert (spec.scheduler.queue, spec.scheduler.directives) == ("regular", ["-W group_list=lab"])


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ((0, "4711.pbs01\n", ""), "4711.pbs01"),
        ((0, "Maintenance on 24 Dec\n2026\n4711[].a.org\n", "warning"), "4711[].a.org"),
        ((0, "4711\n", ""), "4711"),
        ((0, "4711.a\n4712.a\n", ""), BackendError),
        ((0, "", ""), BackendError),
        ((None, "", "qsub gave no answer in 60 s"), BackendError),
        ((-9, "", ""), BackendError),
        ((255, "", "Failed to recv data from background qsub\n"), BackendError),
        ((162, "", "qsub: cannot connect to server a (errno=15010)\n"), BackendError),
        ((170, "", "qsub: Unknown queue\n"), Refused),
        ((38, "", "qsub: would exceed queue generic's per-user limit\n"), OverQuota),
        ((38, "", "qsub: Maximum number of jobs already in queue workq\n"), OverQuota),
    ],
)  # fmt: skip
def test_what_qsub_answers(reply, expected):
    if isinstance(expected, str):
        assert replies.submitted(Reply(*reply)) == expected
    else:
        with pytest.raises(BackendError) as raised:
            replies.submitted(Reply(*reply))
        assert raised.type is expected


def record(job_id="7.a", name="tag", **attributes):
    pairs = {"Job_Name": name, "Job_Owner": f"{ME}@login1", **attributes}.items()
    return f"Job Id: {job_id}\n" + "".join(f"    {key} = {it}\n" for key, it in pairs) + "\n"


def poll(answers, *ids):
    account = Replaying(answers, os.getuid())
    return polled(Pbs(), account, [JobRef(account, "tag", 0, it) for it in ids or ["7.a"]])


@pytest.mark.parametrize(
    ("state", "more", "expected"),
    [
        ("Q", {"comment": "Not Running: Insuff\n\ticient ngpus"}, ("pending", "Not Running: Insufficient ngpus")),  # noqa: E501
        ("Q", {"comment": "Job Array Began at Sat", "Hold_Types": "n"}, ("pending", "queued")),
        ("Q", {"Hold_Types": "u"}, ("pending", "held")),
        ("H", {}, ("pending", "held")),
        ("W", {}, ("pending", "waiting for its start time")),
        ("T", {}, ("pending", "in transit")),
        *((it, {"comment": "Job run at Sat"}, ("pending", "suspended")) for it in "SU"),
        *((it, {}, ("running", "")) for it in "REB"),
        ("F", {"Exit_status": 0}, ("ended", "completed (exit status 0)")),
        ("F", {"Exit_status": -27}, ("ended", "out of memory (exit status -27)")),
        ("X", {"Exit_status": -29}, ("ended", "out of time (exit status -29)")),
        ("X", {"Exit_status": 2, "comment": "Subjob finished"}, ("ended", "Subjob finished")),
        ("C", {"exit_status": -11}, ("ended", "out of time (exit status -11)")),
        ("F", {"Exit_status": -11}, ("ended", "failed (exit status -11)")),
        ("F", {"comment": "Not Running: Queue not started."}, ("ended", "deleted")),
        ("M", {"substate": 42}, ("unknown", "")),
        ("M", {"substate": 92, "Exit_status": 0}, ("ended", "completed (exit status 0)")),
        ("Z", {}, ("unknown", "")),
    ],
)  # fmt: skip
def test_each_state(state, more, expected):
    assert poll({"qstat": (0, record(job_state=state, **more), "")}) == [expected]


@pytest.mark.parametrize(("start", "wait"), [("Mon Mar  2 00:10:30 2026", 1230), ("UNKNOWN", None)])
def test_a_waiting_job_has_the_servers_forecast(start, wait):
    job = {"job_state": "Q", "ctime": "Sun Mar  1 23:50:00 2026", "estimated.start_time": start}
    assert replies.seen(job, "1").expected_wait == wait


def test_unknown_and_finished_ids_spoil_no_others():
    complaints = "qstat: Unknown Job Id 8.a\nqstat: 9.a Job has finished, use -x or -H to obtain\n"
    answers = {
        "qstat -f -x": (0, record("9.a", job_state="F", Exit_status=-27), ""),
        "qstat": (35, record("7.a.example.org", job_state="R"), complaints),
    }
    running, unknown = ("running", ""), ("ended", "no longer known to PBS")
    memory = "ended", "out of memory (exit status -27)"
    assert poll(answers, "7.a", "8.a", "9.a") == [running, unknown, memory]
    answers["qstat -f -x"] = 0, "", "qstat: PBS is not configured to maintain job history\n"
    assert poll(answers, "7.a", "8.a", "9.a") == [running, unknown, unknown]


@pytest.mark.parametrize(
    "reply",
    [
        (0, "", ""),
        (0, record()[:30], ""),
        (159, "", "qstat: Unauthorized Request  7.a\n"),
        (0, record(job_state="R") + record("8.a", note="x\n" + record(job_state="F")), ""),
    ],
    ids=["empty", "cut-short", "hidden", "posing-as-ours"],
)
def test_an_answer_that_says_nothing_sure_takes_no_job_for_dead(reply):
    assert poll({"qstat": reply}) == [None]


@pytest.mark.parametrize(
    ("limit", "expected"),
    [("90", 90), ("30:00", 1800), ("48:00:00", 172_800), ("0", NEVER), ("99999:00:00", NEVER)],
)
def test_a_queues_time_limit_is_read_as_qsub_reads_a_walltime(limit, expected):
    queue = f"Queue: long\n    resources_max.walltime = {limit}\n"
    account = Replaying({"qstat -B": (0, "Server: a\n", ""), "qstat -Q": (0, queue, "")})
    assert asyncio.run(Pbs().longest_walltime(account, "long")) == expected


def test_a_server_that_is_down_is_an_error():
    down = 255, "", "Connection refused\nqstat: cannot connect to server a (errno=15010)\n"
    with pytest.raises(BackendError, match="cannot connect"):
        poll({"qstat": down})
    with pytest.raises(BackendError, match="Unauthorized"):
        refused = 159, "", "qdel: Unknown Job Id 7.a\nqdel: Unauthorized Request  8.a\n"
        asyncio.run(Pbs().cancel(Replaying({"qdel": refused}), ["7.a", "8.a"]))


def test_a_variable_that_the_login_profile_made_read_only_ends_no_job(tmp_path):
    (tmp_path / "g.env").touch()
    account = BlockingAccount({"MINE": "kept", "TMOUT": "900"})
    command = ["sh", "-c", "echo $MINE"]
    batch = replace(
        step_of("pbs"), account=account, folder=tmp_path, env_file="g.env", command=command
    )
    blocking(write_self_contained(batch, [], "0"))
    subprocess.run(["bash", "-c", 'readonly TMOUT; source "$0"', batch.script], check=True)
    assert (tmp_path / "g.1.0.log").read_text().endswith("kept\n")


def test_a_lost_id_is_looked_for_on_the_server_that_the_job_was_sent_to():
    shown = (
        f"Job Id: 7.far\n    Job_Name = tag\n    Job_Owner = {ME}@host\n    job_state = R\n"
        "    Resource_List.walltime = 00:10:00\n"
    )
    answers = {
        "qstat --version": (0, "pbs_version = 23.06.06", ""),
        "qselect -q @far": (0, "7.far\n", ""),
        "qselect": (0, "", ""),
        "qstat": (0, shown, ""),
    }
    viewer = Replaying(answers, os.getuid())
    job = JobRef(viewer, "tag", 0, None, queue="work@far")
    seen = asyncio.run(Pbs().poll(viewer, [job]))[job]
    assert (seen.id, seen.walltime) == ("7.far", 600)


def test_a_job_that_can_never_run_is_told_from_one_at_its_owners_limit():
    def seen(comment, waited=0):
        shown = record(job_state="Q", comment=comment, qtime=time.ctime(time.time() - waited))
        account = Replaying(
            {"qstat": (0, shown, ""), "qselect": (0, "5.a\n6[1].a\n", "")}, os.getuid()
        )
        (it,) = asyncio.run(Pbs().poll(account, [JobRef(account, "tag", 0, "7.a")])).values()
        return it.hopeless, it.held_by

    assert seen("Can Never Run: Insufficient amount of queue resource: ncpus") == (True, None)
    no_node = "Can Never Run: Insufficient amount of resource: ncpus"
    assert (seen(no_node, waited=60), seen(no_node, waited=3600)) == ((False, None), (True, None))
    assert seen("Not Running: Server job limit reached for user a") == (False, {"5.a", "6[1].a"})
    assert seen("Not Running: Queue workq job limit has been reached.") == (False, None)


@pytest.mark.parametrize(
    ("version", "queue", "asked", "held_by"),
    [
        ("pbs_version = 23.06.06", "work@far", "qselect -q @far -T -s RE", {"5.a"}),
        ("Version: 6.1.3", None, "qselect -s RE", {"5.a"}),
        ("Version: 6.1.3", None, "another command", None),
    ],
)
def test_the_jobs_that_fill_a_limit_are_asked_for_as_the_server_expects(
    version, queue, asked, held_by
):
    comment = "Not Running: User has reached server running job limit."
    answers = {
        "qstat --version": (0, version, ""),
        "qstat": (0, record(job_state="Q", comment=comment), ""),
        asked: (0, "5.a\n", ""),
        "qselect": (2, "", "qselect: invalid option"),
    }
    account = Replaying(answers, os.getuid())
    (seen,) = asyncio.run(Pbs().poll(account, [JobRef(account, "tag", 0, "7.a", queue)])).values()
    assert (seen.reason, seen.held_by) == (comment, held_by)


def test_a_deleted_accounts_jobs_are_unknown_and_hide_no_others():
    listing = record(job_state="R") + record("8.a", job_state="R", Job_Owner="gone@login1")
    viewer, gone = Replaying({"qstat -f": (0, listing, "")}, os.getuid()), Replaying({}, 2**31 - 7)
    jobs = [JobRef(viewer, "tag", 0, "7.a"), *(JobRef(gone, "tag", 0, it) for it in ("8.a", None))]
    assert polled(Pbs(), viewer, jobs) == [("running", ""), None, None]
