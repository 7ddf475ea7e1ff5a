import pytest

from kluster_runtime import SpecError
from kluster_runtime.backends import make_backend
from kluster_runtime.personal.spec import validate_offline
from kluster_runtime.spec.cluster import ClusterSpec, load_spec
from kluster_runtime.spec.effective import effective_spec
from kluster_runtime.spec.policy import Policy

GiB = 2**30
FILE = """\
name: train
backend: slurm
environment: {dask: 2023.10, python: 3.10}
groups:
  cpu: &cpu
    walltime: 12:00:00
    account: 0123
    qos: no
    setup: |
      module load gcc
      source ~/env.sh
  gpu:
    <<: *cpu
    gpus: 1
    gpu_type: 2g.10gb
"""


def in_effect(policy=None, **keys):
    site = Policy.parse({"backend": "slurm", **(policy or {})})
    return effective_spec(load_spec(keys), site, {site.backend: make_backend(site.backend)}).shown()


@pytest.mark.parametrize(
    "saved",
    [FILE.encode(), FILE.replace("\n", "\r\n").encode("utf-8-sig"), FILE.encode("utf-16")],
    ids=["plain", "crlf-bom", "utf-16"],
)
def test_a_file_is_read_as_typed(tmp_path, saved):
    (tmp_path / "spec.yml").write_bytes(saved)
    spec = validate_offline(load_spec(tmp_path / "spec.yml")).shown()
    gpu = spec["groups"]["gpu"]
    assert (gpu["walltime"], gpu["account"], gpu["qos"]) == (43200, "0123", "no")
    assert gpu["setup"] == ["module load gcc", "source ~/env.sh"]
    assert spec["environment"] == {"python": "3.10", "dask": "2023.10"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"name: a\nname: b\n", "line 2: name is given twice"),
        (b"groups:\n\tcpu: {}\n", "line 2.*not tabs"),
        ("scheduler:\u00a0\n  cores: 1\n".encode(), "no-break spaces"),
        (b"- name: a\n", "must be a mapping"),
        (b"name: caf\xe9\n", "save it as UTF-8"),
        (b"a: " + b"[" * 5000, "nests deeper"),
        (b"a: &a [*a]", "nests deeper"),
        (b"#" * 300_000, "limit of 256 KiB"),
        (
            b"a0: &a0 [x]\n"
            + b"".join(b"a%d: &a%d [%s]\n" % (n + 1, n + 1, b"*a%d," % n * 9) for n in range(9)),
            "aliases",
        ),
    ],
    ids=["twice", "tab", "no-break", "list", "latin-1", "deep", "loop", "large", "aliases"],
)
def test_a_bad_file_names_the_cause(tmp_path, content, message):
    (tmp_path / "spec.yml").write_bytes(content)
    with pytest.raises(SpecError, match=message):
        load_spec(tmp_path / "spec.yml")


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ({"memroy": "4G"}, "groups.a.memroy: unknown key; did you mean memory"),
        ({"memory": 12}, "groups.a.memory: 12 has no unit.*12GiB"),
        ({"memory": None}, "groups.a.memory: an empty value"),
        ({"walltime": "10:00"}, "groups.a.walltime: '10:00'.*10h00m"),
        ({"walltime": "0s"}, "above zero"),
        ({"account": 83}, "groups.a.account: 83 must be text; quote it"),
        ({"cores": 0}, "groups.a.cores: 0.*1"),
        ({"cores": "many"}, "groups.a.cores: 'many' must be a whole number"),
        ({"cores": True}, "whole number"),
        ({"queue": "a", "partition": "b"}, "partition: means the same as queue"),
        ({"minimum": 3, "maximum": 2}, "groups.a.minimum: 3 is above the maximum of 2"),
        ({"processes": 4, "maximum": 2}, "groups.a.maximum: 2 is less than the 4 processes"),
        ({"gpu_type": "a100"}, "add gpus: 1"),
        ({"env": {"A B": "1"}}, "variable's name"),
        ({"setup": [{"echo a": "b"}]}, "quote that line"),
        ({"environment": "cuda"}, "groups.a.environment: this site offers no 'cuda'"),
        ({"environment": "science"}, "write {conda: science}"),
        ({"environment": "requirements.txt"}, "write {requirements: requirements.txt}"),
        ({"log_directory": "logs"}, "kluster logs"),
    ],
)
def test_a_bad_value_names_key_value_and_fix(group, message):
    with pytest.raises(SpecError, match=message):
        in_effect(groups={"a": group})


@pytest.mark.parametrize("key", ["queue", "account", "qos", "gpu_type", "interface", "directives"])
@pytest.mark.parametrize(
    "tail", ["\n#SBATCH -N9", "\n", ";id", "$(id)", "`id`", " && id", "|id", "'"]
)
def test_shell_syntax_never_reaches_a_directive(key, tail):
    value = ("--nice=1" if key == "directives" else "short") + tail
    with pytest.raises(SpecError, match=key):
        in_effect(gpus=1, **{key: value})


@pytest.mark.parametrize(
    ("key", "value"),
    [("queue", name) for name in ("short,long", "all.q", "gpu_p")]
    + [("gpu_type", name) for name in ("a100", "2g.10gb", "nvidia_h100_nvl_1g.12gb")],
)
def test_real_names_are_kept(key, value):
    assert in_effect(gpus=1, **{key: value})["groups"]["default"][key] == value


def test_the_defaults_are_the_documented_ones():
    spec = in_effect()
    group, scheduler = spec["groups"]["default"], spec["scheduler"]
    keys = ("cores", "memory", "minimum", "maximum", "idle_timeout", "walltime")
    assert [group[key] for key in keys] == [1, 2 * GiB, 0, 10, 30, 3600]
    assert (scheduler["walltime"], spec["idle_timeout"], spec["lease"]) == (28800, 3600, 120)
    assert in_effect({"backend": "local"})["scheduler"]["walltime"] == "never"


def test_jobqueue_names_are_accepted():
    typed = {"partition": "p", "project": "x", "job-script-prologue": ["a"], "python": "/bin/py"}
    group = in_effect(groups={"a": typed})["groups"]["a"]
    assert (group["queue"], group["account"], group["setup"]) == ("p", "x", ["a"])
    assert group["environment"] == {"python": "/bin/py"}


def test_a_job_holds_all_of_its_workers():
    group = in_effect(cores=2, memory="1.5G", processes=3)["groups"]["default"]
    assert (group["threads"], group["job_cpu"], group["job_mem"]) == (2, 6, 4.5 * GiB)


@pytest.mark.parametrize(
    ("asked", "given"), [({}, GiB), ({"memory": "9G"}, GiB), ({"memory": "500M"}, 500 * 2**20)]
)
def test_workers_stay_within_the_memory_that_a_directive_gives(asked, given):
    spec = in_effect(cores=2, processes=2, directives=["--mem-per-cpu=512"], **asked)
    assert (spec["groups"]["default"]["memory"], spec["groups"]["default"]["job_mem"]) == (
        given,
        2 * GiB,
    )


def test_the_users_keys_lie_over_the_sites():
    site = {"defaults": {"group": {"queue": "short", "cores": 4, "setup": "a", "env": {"A": "1"}}}}
    spec = in_effect(site, cores=2, setup="b", env={"B": 2}, account="mine")
    group = spec["groups"]["default"]
    assert (group["queue"], group["cores"], group["setup"]) == ("short", 2, ["a", "b"])
    assert group["env"] == {"A": "1", "B": "2"}
    assert [spec["scheduler"][key] for key in ("queue", "cores", "account")] == ["short", 1, "mine"]


@pytest.mark.parametrize(
    ("site", "keys", "message"),
    [
        ({"allow": {"queues": ["short"]}}, {"queue": "short,long"}, "does not allow 'long'"),
        ({"allow": {"accounts": []}}, {"scheduler": {"account": "x"}}, "scheduler.account"),
        ({}, {"directives": ["--gres=gpu:4"]}, "does not allow '--gres'; set gpus"),
        ({}, {"directives": ["--nice=1 -N 9"]}, "does not allow '--nodes'"),
        ({}, {"directives": ["--mem=0"]}, "all of a node's"),
        ({}, {"directives": ["--exclusive"]}, "allow.directives"),
        ({}, {"skip_directives": ["--time"]}, "does not allow '--time'"),
        ({"allow": {"directives": "*"}}, {"directives": ["--job-n=x"]}, "Kluster's to set"),
        ({"limits": {"per_user": {"memory": "9G"}}}, {"skip_directives": "--mem"}, "memory limit"),
        ({}, {"backend": "local"}, "this gateway runs slurm"),
        ({}, {"cores": 2, "groups": {"a": {}}}, "move it under groups"),
    ],
)
def test_the_sites_rules_hold(site, keys, message):
    with pytest.raises(SpecError, match=message):
        in_effect(site, **keys)


@pytest.mark.parametrize(
    ("typed", "stored", "seconds"), [(" Auto", "auto", 30), ("30s", "30s", 30), ("2m", "2m", 120)]
)
def test_auto_is_stored_as_itself_and_shown_as_seconds(typed, stored, seconds):
    spec = load_spec(groups={"a": {"idle_timeout": typed}})
    again = ClusterSpec.model_validate_json(spec.model_dump_json())
    assert again.given()["groups"]["a"]["idle_timeout"] == stored
    shown = again.shown()["groups"]["a"]
    assert (shown["idle_timeout"], shown["idle_timeout_is_auto"]) == (seconds, stored == "auto")


def test_a_spec_crosses_the_wire_unchanged():
    spec = load_spec(memory="1M", walltime="90.5s", idle_timeout="never", environment="site")
    assert ClusterSpec.parse(spec.given()) == spec


def test_leaving_a_key_out_is_no_way_past_the_sites_lists():
    spec = in_effect(
        {"allow": {"queues": ["a", "b"], "gpu_types": "t4", "walltime": "10m"}}, gpus=1
    )
    group, scheduler = spec["groups"]["default"], spec["scheduler"]
    assert (group["queue"], group["gpu_type"], group["walltime"]) == ("a", "t4", 600)
    assert (scheduler["queue"], scheduler["walltime"]) == ("a", 600)


def test_the_scheduler_keeps_the_rules_that_every_group_keeps():
    directives = ["--mem-per-cpu=1G", "--nice=1"]
    scheduler = in_effect(directives=directives, skip_directives="--mem", python="/p")["scheduler"]
    assert (scheduler["directives"], scheduler["skip_directives"]) == (directives[:1], ["--mem"])
    assert scheduler["environment"] == {"python": "/p"}
