"""What is written to Flux, and what is read from the recorded replies of a real flux-core 0.88."""

import asyncio
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from kluster_runtime import SpecError
from kluster_runtime.backends.account import Reply
from kluster_runtime.backends.base import BackendError, JobRef, OverQuota, Refused
from kluster_runtime.backends.batch import check_submitted
from kluster_runtime.backends.flux import Flux, replies
from kluster_runtime.backends.flux.directives import options
from kluster_runtime.spec.cluster import load_spec
from kluster_runtime.spec.effective import effective_spec
from kluster_runtime.spec.policy import Policy
from kluster_runtime.spec.units import NEVER

from ..batch_systems import stand_in
from ..harness import eventually
from .conftest import Replaying, polled, step_of

TRANSCRIPT = json.loads(Path(__file__).with_name("flux-0.88-transcript.json").read_bytes())


def recorded(words, last=False):
    found = [it for it in TRANSCRIPT if " ".join(it["argv"]).endswith(words)]
    entry = found[-1 if last else 0]
    return entry["returncode"], entry["stdout"], entry["stderr"]


def words(count=1, **keys):
    batch = step_of("flux", count, **keys)
    return options(batch, batch.shape.walltime)


def test_a_request_has_no_memory_no_clock_time_and_none_of_the_submitters_secrets():
    asked = words(5, processes=2, gpus=1, gpu_type="a100", walltime="01:10:00", account="lab")
    assert asked[:7] == [
        "--bank=lab", "--nodes=1", "--ntasks=1", "--cores-per-task=2", "--gpus-per-task=2",
        "--time-limit=4200s", "--requires=(a100)",
    ]  # fmt: skip
    assert {"--cc=0-4", "--env=-*"} <= set(asked)
    assert not re.search("mem|signal", " ".join(asked))
    assert "--signal=TERM@10s" in words(restartable=False)


def test_a_directive_replaces_ours_and_cannot_undo_a_requirement():
    asked = words(directives=["#flux: -c 8", "--requires 'a or b'"], skip_directives=["time-limit"])
    assert asked[:4] == ["--nodes=1", "--ntasks=1", "--cores-per-task=8", "--requires=(a or b)"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"directives": ["--job-n=mine"]}, "Kluster's to set"),
        ({"directives": ["--bank={cc}"]}, "shell syntax"),
        ({"directives": ["--requires='a) or (b'"]}, "shell syntax"),
        ({"directives": ["--urgency"]}, "has no value"),
        ({"directives": ["-l select=1"]}, "not an option of flux submit"),
        ({"qos": "high"}, "Flux has none"),
        ({"queue": "short,long"}, "one queue"),
    ],
)
def test_bad_keys_are_refused_with_the_fix(keys, message):
    with pytest.raises(SpecError, match=message):
        words(**keys)


@pytest.mark.parametrize(
    "directive", ["-g4", "--exclusive", "-S queue=gpu", "--urgency=1 --cores=9"]
)
def test_a_site_refuses_what_could_pass_its_limits(directive):
    with pytest.raises(SpecError, match="does not allow"):
        effective_spec(load_spec(directives=[directive]), Policy(backend="flux"), {"flux": Flux()})


def test_what_a_submit_answers():
    assert replies.ids(Reply(*recorded("-c2 sleep 300"))) == ["fV9HNGf"]
    assert len(replies.ids(Reply(*recorded("-g1 sleep 300")))) == 5
    assert replies.ids(Reply(0, "Welcome to flux\n\u0192hyX9jm\n", "")) == ["fhyX9jm"]
    for reply, expected in [
        (recorded("-t 5m -n1 true"), Refused),
        (recorded("01:10:00 -n1 true"), Refused),
        ((1, "", "flux-job: user has max active jobs\n"), OverQuota),
        ((None, "", "flux gave no answer in 60 s"), BackendError),
    ]:
        with pytest.raises(BackendError) as raised:
            check_submitted(Reply(*reply), replies.NO_ANSWER, replies.QUOTA)
        assert (raised.type, str(raised.value)) == (expected, reply[2].strip())


def test_a_poll_finds_the_jobs_of_a_partly_refused_batch():
    class Capped(Replaying):
        async def write(self, folder, files):
            pass

    queued = {"userid": 0, "state": "SCHED"}
    listed = [
        queued | {"jobid": "fA", "name": "tag.0"},
        queued | {"jobid": "fB", "name": "other.1"},
    ]
    answers = {
        "flux resource": (0, "{}", ""),
        "flux submit": (1, "fB\nfA\n", "flux-job: user has max active jobs\n"),
        "flux jobs": (0, json.dumps({"jobs": listed}), ""),
    }
    account = Capped(answers)
    account.env = {"PATH": "/bin"}
    batch = replace(step_of("flux", 3), account=account, command=["python"])
    with pytest.raises(OverQuota):
        asyncio.run(Flux().submit(batch))
    jobs = [JobRef(account, "tag", index, None) for index in range(3)]
    assert polled(Flux(), account, jobs) == [("pending", "queued"), ("ended", ""), ("ended", "")]
    answers["flux submit"] = 0, "fB\nfA\n", ""
    with pytest.raises(BackendError, match="cannot tell the jobs' ids") as raised:
        asyncio.run(Flux().submit(batch))
    assert raised.type is BackendError


def test_each_recorded_state_and_ending():
    shown = {}
    for command in ("-a --json", "--json faQgpKi"):
        jobs, _ = replies.jobs(Reply(*recorded(command)))
        shown |= {key: replies.seen(it, key) for key, it in jobs.items()}
    impossible = shown.pop("fsL8csy")
    assert impossible.state == "ended"
    assert impossible.reason.startswith("failed (unsatisfiable request: need 1 slot(s) with 9 GPU")
    assert {key: (it.state, it.reason) for key, it in shown.items()} == {
        **dict.fromkeys(["fV9HNGf", "faPCq3M", "faPCq3N", "faQgpKh", "fhQuRYB"], ("running", "")),
        "faQgpKi": ("pending", "queued"),
        "faMiqm1": ("ended", "cancelled"),
        "fnM32vj": ("ended", "failed (exit status 3)"),
        "f4QcZGes": ("ended", "out of time (resource allocation expired)"),
    }


def poll(reply, *ids, owner=None):
    # Kluster's names end in the job's index.
    viewer = Replaying({"flux": (reply[0], reply[1].replace("-cpu", "-cpu.0"), reply[2])})
    return polled(
        Flux(), viewer, [JobRef(owner or viewer, "kluster-demo-cpu", 0, it) for it in ids]
    )


@pytest.mark.parametrize(("start", "wait"), [(2230.0, 1230), (0, None), (None, None)])
def test_a_waiting_job_has_the_schedulers_forecast(start, wait):
    job = {"state": "SCHED", "t_submit": 1000.0, "annotations": {"sched": {"t_estimate": start}}}
    assert replies.seen(job, "1").expected_wait == wait


def test_polls_by_id_and_by_name():
    running, gone = ("running", ""), ("ended", "no longer known to Flux")
    assert poll(recorded("--json fV9HNGf"), "fV9HNGf") == [running]
    assert poll(recorded("--json f1234"), "f1234") == [gone]
    assert poll(recorded("fV9HNGf f1234"), "fV9HNGf", "f1234") == [running, gone]
    assert poll(recorded("jobs --json"), None) == [running]
    assert poll(recorded("--name=kluster-none"), None, "fV9HNGf") == [("ended", ""), None]
    with pytest.raises(BackendError, match="Unable to connect"):
        poll(recorded("jobs --json", last=True), "fV9HNGf")


def test_a_job_at_its_users_limit_is_held_by_that_users_running_jobs():
    """The dependency's name is from flux-accounting's source."""
    listed = [
        {"jobid": "fA", "userid": 0, "name": "tag.0", "state": "RUN"},
        {"jobid": "fB", "userid": 7, "name": "other", "state": "RUN"},
        {"jobid": "fC", "userid": 0, "name": "tag.1", "state": "DEPEND"},
        {"jobid": "fD", "userid": 0, "name": "tag.2", "state": "DEPEND"},
    ]
    listed[2]["dependencies"] = ["max-running-jobs-user-limit"]
    listed[3]["dependencies"] = ["after-finish=fB"]
    account = Replaying({"flux": (0, json.dumps({"jobs": listed}), "")})
    jobs = [JobRef(account, "tag", index, None) for index in (1, 2)]
    at_limit, other = asyncio.run(Flux().poll(account, jobs)).values()
    assert at_limit.held_by == {"fA"}
    assert not other.held_by


def test_only_its_owner_can_say_that_a_job_is_gone():
    """In private mode, another user's job gets the reply of an unknown one."""
    assert poll(recorded("--json f1234"), "f1234", owner=Replaying({}, 2001)) == [None]


@pytest.mark.parametrize(
    ("limit", "expected"),
    [(None, 7200), (90, 90), ("90", 90), ("1.5h", 5400), (0, NEVER), ("0", NEVER), ("inf", NEVER)],
)
def test_a_queues_time_limit_replaces_the_instances(limit, expected):
    own = {} if limit is None else {"policy": {"limits": {"duration": limit}}}
    config = {"policy": {"limits": {"duration": "2h"}}, "queues": {"long": own}}
    account = Replaying({"flux config": (0, json.dumps(config), ""), "flux": (0, "{}", "")})
    assert asyncio.run(Flux().longest_walltime(account, "long")) == expected


@pytest.mark.parametrize(("limit", "expected"), [("90", 5400), ("90s", 90), ("inf", NEVER)])
def test_a_bare_number_in_a_directives_time_limit_is_minutes(limit, expected):
    assert step_of("flux", directives=[f"-t {limit}"]).shape.walltime == expected


def test_cancelling_an_ended_job_is_no_error_but_a_lost_broker_is():
    asyncio.run(Flux().cancel(Replaying({"flux": recorded("cancel faMiqm1")}), ["faMiqm1"]))
    with pytest.raises(BackendError):
        asyncio.run(Flux().cancel(Replaying({"flux": recorded("jobs --json", True)}), ["faMiqm1"]))


def test_the_stand_in_agrees_with_the_transcript(tmp_path):
    compared = "name", "state", "result", "returncode", "exception", "urgency", "duration"
    ours = {}

    def translated(text):
        return re.sub(r"\bf\w{6,7}\b", lambda it: ours.get(it[0], it[0]), text)

    def gist(text):
        found = json.loads(text or "{}")
        jobs = found.get("jobs", [found] if found else [])
        return "jobs" in found, {it["jobid"]: [it.get(key) for key in compared] for it in jobs}

    with stand_in("flux") as flux:
        for entry in TRANSCRIPT[:-2]:  # Kluster uses neither `flux cancel --all` nor `flux batch`.
            argv = list(map(translated, entry["argv"]))
            if argv[1] == "batch":
                argv = ["flux", "submit", *argv[2:], "sleep", "300"]
            if argv[1] == "jobs":
                expected = gist(translated(entry["stdout"]))
                eventually(
                    lambda argv=argv, it=expected: gist(flux.run(*argv, check=False).stdout) == it,
                    10,
                )
            done = flux.run(*argv, check=False)
            if argv[1] == "submit":
                ours |= dict(zip(entry["stdout"].split(), done.stdout.split(), strict=True))
            assert (done.returncode, done.stderr) == (
                entry["returncode"],
                translated(entry["stderr"]),
            )
        flux.env["FLUX_URI"] = "local:///nonexistent/local"
        assert flux.run("flux", "jobs", "--json", check=False).stderr == TRANSCRIPT[-1]["stderr"]
