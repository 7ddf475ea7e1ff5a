"""What a user has set for Dask, dask-jobqueue or their batch system is followed, or noticed."""

import os
import subprocess
import sys

import dask.config
import pytest

from kluster_runtime import SpecError
from kluster_runtime.backends import make_backend
from kluster_runtime.backends.script import SETUP, setup_file
from kluster_runtime.client.api import unread_by_a_site
from kluster_runtime.client.surroundings import with_surroundings
from kluster_runtime.personal.spec import validate_offline
from kluster_runtime.personal.user_defaults import with_user_defaults
from kluster_runtime.spec.cluster import load_spec
from kluster_runtime.spec.effective import replaced_keys
from kluster_runtime.spec.units import NEVER


def followed(jobqueue=None, backend="slurm", **keys):
    with dask.config.set({f"jobqueue.{backend}": jobqueue or {}}):
        spec, notices = with_user_defaults(load_spec(backend=backend, **keys))
    return spec.groups["default"], spec.scheduler, "\n".join(notices)


def test_a_variable_lies_below_jobqueue_yaml_and_the_spec(monkeypatch):
    habits = {"ACCOUNT": "lab", "PARTITION": "a", "QOS": "q", "TIMELIMIT": "1-2", "CLUSTERS": "w"}
    for name, value in habits.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    group, scheduler, notices = followed({"queue": "b"}, qos="mine")
    assert (group.account, group.queue, group.qos, group.walltime) == ("lab", "b", "mine", 93600)
    assert (group.directives, scheduler.directives) == (["--clusters=w"], ["--clusters=w"])
    assert (scheduler.account, scheduler.walltime) == ("lab", 93600)
    assert notices == ""
    assert "SBATCH_ACCOUNT, SBATCH_CLUSTERS" in unread_by_a_site("slurm")[0]
    assert unread_by_a_site("kubernetes") == []


@pytest.mark.parametrize(("name", "value"), [("TIMELIMIT", "soon"), ("ACCOUNT", "a\n#SBATCH -N9")])
def test_a_malformed_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"SBATCH_{name}", value)
    with pytest.raises(SpecError, match=f"SBATCH_{name}"):
        followed()


def test_jobqueues_ports_are_followed_and_the_rest_is_named():
    settings = {
        "worker-extra-args": ["--worker-port", "9000:9100", "--nanny-port=9200", "--pid-file x"],
        "python": f"srun {sys.executable}",
        "log-directory": "logs",
        "job-extra-directives": ["-o out.txt"],
        "scheduler-options": {"dashboard_address": ":1"},
    }
    group, _, notices = followed(settings)
    assert (group.worker_port, group.nanny_port) == ("9000:9100", "9200")
    assert group.environment.python == sys.executable
    for left in ("--pid-file x", "srun", "log-directory", "-o out.txt", "dashboard_address"):
        assert left in notices
    assert followed({"name": "dask-worker", "shebang": "#!/usr/bin/env bash", "cores": 2})[2] == ""


@pytest.mark.parametrize("python", ["srun python", "/usr/bin/env python", "/bin/python -u"])
def test_a_command_line_is_no_python(python):
    with pytest.raises(SpecError, match="is a command line"):
        validate_offline(load_spec(backend="slurm", python=python))


@pytest.mark.parametrize(
    "keys", [{"processes": 2, "worker_port": 9000}, {"nanny": False, "nanny_port": 9000}]
)
def test_ports_that_cannot_be_used_are_refused(keys):
    with pytest.raises(SpecError, match="_port: "):
        validate_offline(load_spec(backend="slurm", **keys))


def test_a_directive_that_replaces_the_specs_account_gets_a_notice():
    asked = load_spec(backend="slurm", account="mine", directives=["-A old"])
    notices = replaced_keys(asked, validate_offline(asked), {"slurm": make_backend("slurm")})
    assert notices == ["groups.default.account: a directive replaces it, with old"]


def test_a_setting_that_cannot_travel_is_named_and_a_password_stays():
    settings = {"mine.thing": object(), "gateway.auth.kwargs.password": "s3cret", "mine.n": 3}
    with dask.config.set(settings):
        keys, notices = with_surroundings({})
    sent = keys["groups"]["default"]["env"]["DASK_INTERNAL_INHERIT_CONFIG"]
    config = dask.config.deserialize(sent)
    assert (config["mine"], "gateway" in config) == ({"n": 3}, False)
    assert [it for it in notices if "mine.thing does not reach jobs" in it] == notices != []


@pytest.mark.parametrize(
    ("backend", "directive", "seconds"),
    [
        ("slurm", "--time=00:10:00", 600),
        ("slurm", "-t 90", 5400),
        ("slurm", "--time=10:30", 660),
        ("slurm", "--time=1-2:30", 95400),
        ("slurm", "--time=0", NEVER),
        ("pbs", "-l walltime=10:30", 630),
        ("pbs", "-l walltime=90", 90),
        ("flux", "--time-limit=90", 5400),
        ("flux", "-t 1.5h", 5400),
    ],
)
def test_a_directives_time_means_what_it_means_to_its_system(backend, directive, seconds):
    asked = load_spec(backend=backend, walltime="1m", directives=[directive])
    spec = validate_offline(asked)
    assert spec.groups["default"].walltime == seconds
    (notice,) = replaced_keys(asked, spec, {backend: make_backend(backend)})
    assert notice.startswith("groups.default.walltime: a directive replaces it")


@pytest.mark.parametrize(
    ("backend", "directive"),
    [("slurm", "--time=1h"), ("pbs", "-l walltime=1h"), ("flux", "-t 1:0")],
)
def test_a_time_that_its_system_would_not_read_is_refused(backend, directive):
    with pytest.raises(SpecError, match="is not a time"):
        validate_offline(load_spec(backend=backend, directives=[directive]))


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        (["true", "grep -q $SECRET /dev/null"], "failed with status 1: grep -q $SECRET /dev/null"),
        (["f() { return 4; }", "f now"], "failed with status 4: f now"),
        (["(exit 2)", "true"], "failed with status 2: (exit 2)"),
        (["true", "exit 3"], "failed with status 3: exit 3"),
        (["true", "test -e /no/where || exit"], "failed with status 1: test -e /no/where"),
        (["export KEY=s3cret && false"], "failed with status 1: export KEY=..."),
        (["false -H 'Authorization: s3cret'"], "failed with status 1: false -H ..."),
        (["false https://me:s3cret@x"], "failed with status 1: false ..."),
        (["false login --token s3cret"], "failed with status 1: false login ..."),
        (["trap : EXIT", "true\nfalse here"], "failed with status 1: false here"),
        (["true", "if then"], "line 2: syntax error"),
    ],
)
def test_the_line_of_setup_that_fails_is_named(tmp_path, lines, said):
    (tmp_path / "setup").write_bytes(setup_file(lines))
    (tmp_path / "job").write_text(SETUP.format(setup=tmp_path / "setup") + "echo went on")
    env = {"PATH": os.environ["PATH"], "SECRET": "s3cret"}
    done = subprocess.run(["bash", tmp_path / "job"], env=env, capture_output=True, text=True)
    assert (said in done.stderr, "s3cret" in done.stderr, done.stdout) == (True, False, "")


@pytest.mark.parametrize(
    ("backend", "section", "settings", "expected", "left"),
    [
        (
            "htcondor",
            "htcondor",
            {"disk": "1GiB", "job-extra-directives": {"+Site": '"a"', "log": "x", "rank": "Mips"}},
            {"directives": ["request_disk = 1048576", '+Site = "a"', "rank = Mips"]},
            "the directive log = x",
        ),
        (
            "gridengine",
            "sge",
            {
                "project": "lab",
                "resource-spec": "h_vmem=3G",
                "job-extra": ["-V", "-N a", "-pe smp 2"],
            },
            {"account": "lab", "directives": ["-l h_vmem=3G", "-pe smp 2"], "job_cpu": 2},
            "the directive -N a",
        ),
        (
            "lsf",
            "lsf",
            {"walltime": "01:30", "ncpus": 4, "mem": 8 * 2**30, "use-stdin": False, "shebang": "x"},
            {"walltime": 5400, "job_cpu": 4, "job_mem": 8 * 2**30},
            "shebang",
        ),
    ],
)
def test_each_systems_own_keys_are_followed(backend, section, settings, expected, left, caplog):
    size = {"cores": 2, "memory": "4GiB", "processes": 2}
    with dask.config.set({f"jobqueue.{section}": size | settings}):
        spec = validate_offline(load_spec(backend=backend))
    group = spec.groups["default"]
    assert {key: getattr(group, key) for key in expected} == expected
    assert (group.cores, group.processes, group.memory) == (1, 2, 2 * 2**30)
    assert (spec.scheduler.job_cpu, spec.scheduler.directives) == (1, [])
    assert caplog.messages == [f"jobqueue.{section}: Kluster does not follow {left}"]


def test_a_scheduler_on_the_submitting_host_takes_its_interface_and_no_job_key():
    settings = {"scheduler-options": {"interface": "ib0"}, "job-script-prologue": ["source x"]}
    with dask.config.set({"jobqueue.htcondor": settings}):
        scheduler = validate_offline(load_spec(backend="htcondor")).scheduler
    assert (scheduler.backend, scheduler.interface, scheduler.setup) == ("local", "ib0", [])
