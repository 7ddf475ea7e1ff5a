"""What dask-jobqueue's arguments come to. An asynchronous cluster starts only if awaited."""

import json
import warnings

import dask.config
import dask_jobqueue
import pytest
from distributed import Security

from kluster_runtime import SpecError
from kluster_runtime.jobqueue import (
    HTCondorCluster,
    JobQueueCluster,
    LSFCluster,
    PBSCluster,
    SGECluster,
    SLURMCluster,
)
from kluster_runtime.personal.spec import validate_offline
from kluster_runtime.spec.cluster import load_spec

pytestmark = pytest.mark.filterwarnings("error:Kluster does not follow")
SIZE = {"cores": 8, "memory": "16GiB"}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def unstarted(cls=SLURMCluster, **arguments):
    disk = {"disk": "1GiB"} if cls is HTCondorCluster else {}
    return cls(**SIZE | disk | arguments, asynchronous=True)


def in_effect(cls=SLURMCluster, **arguments):
    cluster = unstarted(cls, **arguments)
    return cluster._api.validate(cluster._asked)


def group(cls=SLURMCluster, **arguments):
    return in_effect(cls, **arguments)["groups"]["default"]


@pytest.mark.parametrize("cls", [SLURMCluster, PBSCluster, HTCondorCluster, SGECluster, LSFCluster])
def test_sizes_are_for_a_job_and_nothing_queues_at_first(cls):
    spec = in_effect(cls)
    shown = spec["groups"]["default"]
    assert (shown["processes"], shown["threads"], shown["memory"]) == (4, 2, 4 * 2**30)
    assert (shown["job_cpu"], shown["job_mem"]) == (1 if cls is SGECluster else 8, 16 * 2**30)
    assert (shown["minimum"], shown["maximum"]) == (0, 0)
    assert shown["walltime"] == ("never" if cls is HTCondorCluster else 1800)
    assert (spec["head"], spec["scheduler"]["backend"]) == ("here", "local")
    assert spec["idle_timeout"] == "never"
    assert shown["directives"]  # Without one, the GPUs that a queue gives unasked are hidden.


@pytest.mark.parametrize(
    ("cls", "arguments", "there", "gone"),
    [
        (SLURMCluster, {"memory": "28GB", "job_cpu": 16}, ["--mem=27648M", "per-task=16"], []),
        (SLURMCluster, {"job_mem": "120GB", "walltime": 90}, ["--mem=122880M", "--time=90"], []),
        (SLURMCluster, {"job_directives_skip": ["--mem", "-t "]}, [], ["--mem", "--time"]),
        (SLURMCluster, {"job_directives_skip": ["cpus-per"]}, ["--mem="], ["--cpus-per-task"]),
        (
            SLURMCluster,
            {"job_extra_directives": ["-t 1-0", "--export=ALL", "-L a, b", "--gres=gpu:2"]},
            ["--time=1-0", "--licenses=a,b", "--gres=gpu:2"],
            ["--time=30"],
        ),
        (SLURMCluster, {"job_extra_directives": {"-C geyser": None}}, ["constraint=geyser"], []),
        (PBSCluster, {"job_extra_directives": ["-V"]}, ["select=1:ncpus=8:mem=16GB"], ["-V"]),
        (
            PBSCluster,
            {"resource_spec": "nodes=1:ppn=8", "walltime": "600"},
            ["=00:10:00"],
            ["select"],
        ),
        (
            PBSCluster,
            {"job_directives_skip": ["select"], "job_extra_directives": ["-l ncpus=8,mem=16GB"]},
            ["-l ncpus=8", "-l mem=16GB"],
            ["select"],
        ),
        (PBSCluster, {"job_directives_skip": ["select"]}, ["walltime"], ["select", "-l mem"]),
        (LSFCluster, {"project": "lab", "ncpus": 2}, ["-P lab", "-n 2", "-M 16384MB", "-W 30"], []),
        (LSFCluster, {"job_directives_skip": ["-M"]}, ["span[hosts=1]"], ["-M", "rusage"]),
        (
            HTCondorCluster,
            {"job_extra_directives": {"+JobFlavour": '"longlunch"', "getenv": True}},
            ["request_cpus = 8", "request_disk = 1048576K", "allowed_job_duration = 7200"],
            [],
        ),
        (
            HTCondorCluster,
            {"job_directives_skip": ["RequestDisk"]},
            [],
            ["request_disk", "duration"],
        ),
    ],
)
def test_the_request_is_dask_jobqueues(cls, arguments, there, gone):
    script = unstarted(cls, **arguments).job_script()
    assert [it for it in there if it not in script] == [it for it in gone if it in script] == []


def test_grid_engines_slots_and_gpus_come_by_directive():
    shown = group(
        SGECluster, processes=2, resource_spec="h_vmem=2G,gpu=2", job_extra_directives=["-pe smp 8"]
    )
    assert (shown["job_cpu"], shown["memory"], shown["gpus"]) == (8, 8 * 2**30, 1)


@pytest.mark.parametrize(
    ("cls", "directives"),
    [
        (HTCondorCluster, {"request_gpus": 2}),
        (LSFCluster, ['-gpu "num=2"']),
        (SGECluster, ["-l gpu=2"]),
    ],
)
def test_a_jobs_gpus_decide_its_processes_unless_the_user_has(cls, directives):
    with pytest.warns(match="a job has 2, each with its own GPUs"):
        shown = group(cls, job_extra_directives=directives)
    assert (shown["processes"], shown["threads"], shown["gpus"]) == (2, 4, 1)
    with pytest.raises(SpecError, match="processes"):
        group(cls, job_extra_directives=directives, processes=4)


@pytest.mark.parametrize("text", ["\"A=1 B='x y'\"", "A=1; B=x y"])
def test_htcondors_variables_stay_out_of_the_jobs_ad(text):
    cluster = unstarted(HTCondorCluster, job_extra_directives={"environment": text})
    spec, _ = cluster._arguments.beneath(load_spec(cluster._asked))
    assert spec.groups["default"].env == {"A": "1", "B": "x y"}
    assert "x y" not in cluster.job_script()


def test_a_relative_python_starts_in_the_current_folder(tmp_path):
    assert group(python="bin/py")["environment"] == {"python": f"{tmp_path}/bin/py"}


def test_another_groups_keys_go_before_the_arguments_directives():
    directives = ["--partition=cpu  # ours", "--mem-per-cpu=1G", "-N 2", "-t 90", "-C avx"]
    script = unstarted(
        job_extra_directives=directives,
        job_directives_skip=["--mem"],
        groups={"gpu": {"gpus": 1, "queue": "gpu"}},
    ).job_script("gpu")
    asked = {it.removeprefix("#SBATCH --") for it in script.splitlines()}
    assert asked >= {"partition=gpu", "gres=gpu:1", "mem=4096M", "cpus-per-task=2", "nodes=1"}
    assert asked >= {"time=90", "constraint=avx"}


@pytest.mark.parametrize(
    ("backend", "settings", "expected"),
    [
        (
            "slurm",
            {"job-extra-directives": None, "scheduler-options": None, "queue": "a, b"},
            {"queue": "a,b"},
        ),
        (
            "slurm",
            {"worker-extra-args": "--nthreads 3", "interface": "ib0", "cores": "4"},
            {"threads": 3},
        ),
        (
            "slurm",
            {"local-directory": "/a b's", "setup": ["x"]},
            {"local_directory": "/a b's", "setup": ["x"]},
        ),
        (
            "slurm",
            {"job-directives-skip": ["--nodes", "mem="]},
            {"skip_directives": ["--mem", "--nodes"]},
        ),
        ("lsf", {"account": "lab", "mem": "8GiB"}, {"account": "lab", "job_mem": 8 * 2**30}),
        ("pbs", {"job-cpu": 3}, {"job_cpu": 3}),
        (
            "htcondor",
            {"walltime": "2h", "job-extra-directives": ["a = b"]},
            {"walltime": 7200, "directives": ["a = b"]},
        ),
    ],
)
def test_jobqueue_yaml_is_read_as_people_type_it(backend, settings, expected, caplog):
    with dask.config.set({f"jobqueue.{backend}": settings}):
        shown = validate_offline(load_spec(backend=backend)).groups["default"]
    assert ({key: getattr(shown, key) for key in expected}, caplog.messages) == (expected, [])


def test_an_argument_replaces_its_setting_and_config_name_the_whole_section():
    mine = {"queue": "a", "job-script-prologue": ["echo a"], "job-extra-directives": ["-C a"]}
    with dask.config.set({"jobqueue.slurm": mine, "jobqueue.other": {"account": "lab"}}):
        replaced, elsewhere = group(job_script_prologue=["echo b"]), group(config_name="other")
    assert (replaced["queue"], replaced["directives"][1:]) == ("a", ["-C a"])
    assert [it for it in replaced["setup"] if "echo" in it] == ["echo b"]
    assert (elsewhere["queue"], elsewhere["account"], elsewhere["setup"]) == (None, "lab", [])


def test_another_group_shares_the_place_and_has_a_size_of_its_own():
    groups = {"gpu": {"gpus": 1, "memory": "3GiB"}}
    cluster = unstarted(PBSCluster, account="lab", job_script_prologue=["echo a"], groups=groups)
    script = cluster.job_script("gpu")
    assert "select=1:ncpus=2:mem=3072mb:ngpus=1" in script
    assert "#PBS -A lab" in script
    assert script.count("echo a") == 1


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"worker_extra_args": ["--lifetime", "25m"]}, "--lifetime 25m .workers are replaced"),
        ({"worker_extra_args": ["--memory-limit 0"]}, "--memory-limit 0"),
        ({"worker_command": "dask_cuda.cli"}, "dask_cuda.cli"),
        ({"job_extra_directives": ["-o out.txt"]}, "-o out.txt"),
        ({"scheduler_options": {"dashboard_address": ":8787"}}, "dashboard_link"),
        ({"scheduler_options": {"contact_address": "tcp://a:1"}}, "contact_address"),
        ({"protocol": "ucx://"}, "protocol"),
        ({"security": Security()}, "TLS keys of its own"),
        ({"scheduler_cls": object}, "scheduler_cls"),
        ({"shebang": "#!/bin/tcsh"}, "tcsh"),
        ({"silence_logs": "debug"}, "get_logs"),
        ({"job_cls": type("Mine", (SLURMCluster.job_cls,), {})}, "job_cls"),
        ({"cls": HTCondorCluster, "submit_command_extra": ["-spool"]}, "submit_command_extra"),
    ],
)
def test_what_cannot_be_followed_is_warned_of_at_the_callers_line(arguments, named):
    with pytest.warns(UserWarning, match=f"Kluster does not follow .*{named}") as warned:
        unstarted(**arguments)
    assert [it.filename for it in warned] == [__file__]


def test_what_holds_anyway_gets_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        shown = group(
            security=True,
            protocol="tcp://",
            shebang="#!/bin/bash -l",
            scheduler_options={"dashboard_address": ":0", "host": "0.0.0.0"},
            worker_extra_args=["--no-dashboard", "--memory-limit=1GiB", "--preload", "mine"],
        )
    assert shown["memory"] == 2**30
    assert shown["setup"]  # That makes its shell a login shell.


@pytest.mark.parametrize(
    "arguments", [{"cores": None}, {"wrong": 1}, {"host": "a"}, {"dashboard_address": ":1"}]
)
def test_errors_are_dask_jobqueues_own(arguments):
    with pytest.raises(ValueError) as theirs:
        dask_jobqueue.SLURMCluster(**SIZE | arguments)
    with pytest.raises(ValueError) as ours:
        unstarted(**arguments)
    assert str(ours.value).splitlines()[0] == str(theirs.value).splitlines()[0]


def test_an_unquoted_clock_time_in_the_config_is_named():
    with dask.config.set({"jobqueue.slurm.walltime": 43200}), pytest.warns(match="quote"):
        unstarted()


def test_a_job_class_must_be_of_a_system_that_kluster_has():
    assert "#PBS" in unstarted(JobQueueCluster, job_cls=PBSCluster.job_cls).job_script()
    with pytest.raises(SpecError, match="job_cls"):
        unstarted(JobQueueCluster, job_cls=dask_jobqueue.OARCluster.job_cls)


@pytest.mark.parametrize(
    ("asked", "jobs"),
    [
        ({"n": 5}, 2),
        ({"jobs": 3}, 3),
        ({"cores": 17}, 3),
        ({"memory": "33GiB", "jobs": 1}, 3),
        ({}, 0),
    ],
)
def test_scale_keeps_whole_jobs(asked, jobs):
    cluster = unstarted(n_workers=40)
    cluster.scale(**asked)
    assert len(cluster.worker_spec) == jobs


@pytest.mark.parametrize(
    ("asked", "workers"),
    [
        ({}, (0, 100_000)),
        ({"minimum": 1, "maximum": 5}, (4, 8)),
        ({"minimum_jobs": 1, "maximum_jobs": 3, "maximum": 1}, (4, 12)),
        ({"minimum_cores": 9, "maximum_memory": "70GiB", "maximum": float("inf")}, (8, 16)),
    ],
)
def test_adapt_counts_whole_jobs(asked, workers):
    adaptivity = unstarted().adapt(**asked)
    assert (adaptivity.minimum, adaptivity.maximum) == workers


def test_adapt_warns_of_dasks_own_knobs():
    with pytest.warns(match="target_duration"):
        unstarted().adapt(target_duration="1h")


def test_dask_jobqueues_defaults_are_not_the_users_settings():
    def walltime():
        return validate_offline(load_spec(backend="slurm")).groups["default"].walltime

    with dask.config.set({"jobqueue.slurm.queue": "a"}):
        assert walltime() == 3600
    with dask.config.set({"jobqueue.slurm.walltime": json.loads('"00:30:00"')}):
        assert walltime() == 1800


def test_a_system_that_dask_jobqueue_lacks_has_a_section_too():
    settings = {"queue": "a", "cores": 2, "walltime": "90", "job-extra-directives": ["--urgency=3"]}
    with dask.config.set({"jobqueue.flux": settings}):
        shown = validate_offline(load_spec(backend="flux")).groups["default"]
    assert (shown.queue, shown.job_cpu, shown.walltime) == ("a", 2, 5400)
    assert shown.directives == ["--urgency=3"]


def test_a_script_can_be_shown_on_a_host_without_the_system(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}")
    for name in ("bash", "date", "chmod", "sleep"):
        (tmp_path / name).symlink_to(f"/bin/{name}")
    with PBSCluster(**SIZE) as cluster:
        assert "#PBS -l select=1:ncpus=8:mem=16GB" in cluster.job_script()
