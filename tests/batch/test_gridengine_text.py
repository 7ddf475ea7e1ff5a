"""What Grid Engine is asked for in cells that name things differently, and what its words mean."""

import pytest

from kluster_runtime import SpecError
from kluster_runtime.backends import make_backend
from kluster_runtime.backends.account import Reply
from kluster_runtime.backends.base import BackendError, Refused
from kluster_runtime.backends.gridengine import replies, request
from kluster_runtime.backends.gridengine.cell import Cell, ParallelEnvironment, Resource
from kluster_runtime.spec.cluster import ClusterSpec
from kluster_runtime.spec.effective import effective_spec
from kluster_runtime.spec.policy import Policy

from .conftest import step_of

ENVIRONMENTS = ("mpi $fill_up", "any $pe_slots", "smp $pe_slots", "by8 8", "by4 4", "loose2 2")
RECORD = (
    "all.q:node2:lab:ann:tag:7:sge:0:1:1:4:{failed}:{status}:{ran}:0.1:0.1:4.0:0:0:0:0:7:0:0:0.0:4"
    ":0:0:0:4:1:NONE:dept:smp:4:2:0.1:0.0:0.0:-l h_rt=60,h_vmem=2G -pe smp 4:0.0:{task}:0.0:0:0"
)


def cell_with(*resources, environments=ENVIRONMENTS, projects=()):
    return Cell(
        {it.split()[0]: Resource(*it.split()) for it in resources},
        [ParallelEnvironment(*it.split(), not it.startswith("loose")) for it in environments],
        list(projects),
    )


def shape_of(**keys):
    return step_of("gridengine", **{"walltime": "never"} | keys).shape


def asked(cell, **keys):
    shape = shape_of(**keys)
    return request.shown(
        request.options(shape, cell, *request.environments(shape, cell)[:1] or [None])
    )


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        (["m_mem_free MEMORY YES", "h_vmem MEMORY NO"], "-l m_mem_free=2048M"),
        (["mem_free MEMORY JOB"], "-l mem_free=4096M"),
        (["h_vmem MEMORY YES"], "-l h_vmem=2688M"),
        (["h_rss MEMORY YES", "tmem MEMORY HOST"], "-l h_rss=2048M -l tmem=4096M"),
        (["mem_free MEMORY NO", "tmpfs MEMORY YES"], ""),
    ],
)
def test_memory_is_asked_for_as_the_cell_counts_it(resources, expected):
    assert asked(cell_with(*resources), cores=2, memory="4GiB") == f"{expected} -pe smp 2".strip()


@pytest.mark.parametrize(
    ("resources", "keys", "expected"),
    [
        ([], {"walltime": "2h", "queue": "a,b", "account": "x"}, "-q a,b -A x -l h_rt=7200"),
        (["gpu INT YES"], {"cores": 4, "gpus": 1}, "-l gpu=0.25 -pe smp 4"),
        (["GPUs RSMAP JOB"], {"processes": 2, "gpus": 1}, "-l GPUs=2 -pe smp 2"),
        (["gpu INT JOB", "v100 BOOL NO"], {"gpus": 1, "gpu_type": "v100"}, "-l gpu=1 -l v100=true"),
        (["gpu INT JOB"], {"gpus": 2, "directives": ["-l cards={gpus}"]}, "-l cards=2"),
        ([], {"directives": ["-l cards={gpus},model={gpu_type}"]}, ""),
        ([], {"gpus": 1, "skip_directives": ["gpu"]}, ""),
        (["gpu RSMAP HOST"], {"nodes": 3, "cores": 4, "gpus": 1}, "-l gpu=1 -pe by4 12"),
        ([], {"nodes": 2, "cores": 2}, "-pe by4 8"),
        ([], {"cores": 3, "directives": ["-pe an* {cores}"]}, "-pe any 3"),
        ([], {"directives": ["-pe by8 {cores}"]}, ""),
        ([], {"cores": 3, "skip_directives": ["-pe"]}, ""),
        (["h_rss MEMORY NO"], {"cores": 2, "directives": ["-l h_rss={memory}"]},
         "-l h_rss=1024M -pe smp 2"),
        (["h_vmem MEMORY YES"], {"directives": ["-l h_vmem=4G -pe smp 4"]},
         "-l h_vmem=4G -pe smp 4"),
        ([], {"directives": ["-soft -l a=b -hard -l h=n1*|n2*", "-R y"]},
         "-l h=n1*|n2* -R y -soft -l a=b"),
    ],
)  # fmt: skip
def test_a_request(resources, keys, expected):
    assert asked(cell_with(*resources), **keys) == expected


@pytest.mark.parametrize(
    ("counted", "each", "address_space"),
    [("NO", 16, 4480), ("JOB", 16, 4480), ("YES", 16, 16768), ("NO", 8, 4480)],
)
def test_a_directives_memory_is_multiplied_only_if_the_cell_does_so(counted, each, address_space):
    cell = cell_with("h_vmem MEMORY YES", f"mem_free MEMORY {counted}")
    keys = {"cores": 4, "memory": "16GiB", "directives": [f"-l mem_free={each}G"]}
    assert asked(cell, **keys) == f"-l h_vmem={address_space}M -l mem_free={each}G -pe smp 4"
    assert shape_of(**keys).job_mem == 4 * each * 2**30  # What a site's limits count.


def test_an_unusual_environment_is_used_only_by_name_where_its_rule_is_unknown():
    cell = Cell({}, [ParallelEnvironment("node", None)], [], from_qconf=False)
    with pytest.raises(Refused, match=r"cores: .*found: node.*-pe NAME \{cores\}"):
        asked(cell, cores=2)
    assert asked(cell, cores=2, directives=["-pe node {cores}"]) == "-pe node 2"
    assert asked(cell, directives=["-pe node {cores}"]) == ""
    assert asked(Cell({}, [], [], from_qconf=False), directives=["-pe any 3"]) == "-pe any 3"


def test_an_account_is_a_project_where_the_cell_has_projects():
    assert asked(cell_with(projects=["lab"]), account="lab", directives=["-A x"]) == "-P lab -A x"


@pytest.mark.parametrize(
    ("resources", "keys", "message"),
    [
        ([], {"gpus": 1}, r"gpus: .* -l NAME=\{gpus\}"),
        (["gpu INT JOB"], {"gpus": 1, "gpu_type": "a100"}, r"gpu_type: .*NAME=\{gpu_type\}"),
        (["gpu INT JOB"], {"gpus": 2, "directives": ["-l gpu=1"]}, "a job needs 2"),
        (["gpu INT JOB"], {"gpus": 1, "nodes": 2}, "nodes: .* only on a job's first host"),
        (["gpu RSMAP YES"], {"gpus": 1, "cores": 4}, "set job_cpu: 1"),
        (["mem MEMORY JOB"], {"cores": 2, "directives": ["-l mem=1G"]}, "counts mem once"),
        (["mem MEMORY NO"], {"cores": 2, "directives": ["-l mem=1G"]}, "counts mem once"),
        ([], {"nodes": 2, "cores": 9}, "nodes: .* allocation rule 9 .*by8 has 8"),
        ([], {"directives": ["-pe mpi 4"]}, r"cores: .*mpi has \$fill_up"),
        ([], {"directives": ["-pe smb 4"]}, "no parallel environment 'smb'.*smp"),
    ],
)
def test_what_a_cell_cannot_give_is_refused_with_a_remedy(resources, keys, message):
    with pytest.raises(Refused, match=message):
        asked(cell_with(*resources), **keys)


@pytest.mark.parametrize(
    ("directive", "message"),
    [
        ("-N mine", "Kluster's to set"),
        ("-S /bin/csh", "Kluster's to set"),
        ("-w v", "Kluster's to set"),
        ("-V", "use env"),
        ("-l a=b#c", "shell syntax"),
        ("-P -sync", "shell syntax"),
        ("-l 'a=b -N x'", "a space"),
        ("-l h_vmem=lots", "must be a size"),
        ("-l gpu=1", r"gpus: is 0.*set gpus, and write -l gpu=\{gpus\}"),
        ("-l arch=x,GPUs", "gpus: is 0"),
        ("-l h_rt=1h", "not a time"),
        ("-pe smp 2-8", "as in -pe smp 4"),
        ("-pe smp", "not a qsub option"),
        ("-soft", "not a qsub option"),
    ],
)
def test_a_bad_directive_is_refused(directive, message):
    with pytest.raises(SpecError, match=message):
        shape_of(directives=[directive])


def test_limits_count_what_directives_ask_for():
    shape = shape_of(directives=["-pe smp 4", "-l m_mem_free=2g,h_rt=1:30:", "-q a.q", "-P lab"])
    assert (shape.job_cpu, shape.job_mem, shape.walltime) == (4, 8 * 10**9, 5400)
    assert (shape.queue, shape.account) == ("a.q", "lab")


@pytest.mark.parametrize(
    ("directive", "allowed", "message"),
    [
        ("-m e -M a@b.example -cwd", None, None),
        ("-pe smp 4", None, "not allow '-pe'; set cores"),
        ("-l mf=9G", None, "not allow '-l mem_free'; set memory"),
        ("-l arch=x,gpu=4", ["arch"], "not allow '-l gpu'"),
        ("-pe smp 4 -l h_vmem=1G", ["pe", "h_vmem"], None),
    ],
)
def test_a_site_chooses_the_directives(directive, allowed, message):
    policy = Policy.parse({"backend": "gridengine", "allow": {"directives": allowed}})
    given = (
        ClusterSpec.parse({"directives": [directive]}),
        policy,
        {"gridengine": make_backend("gridengine")},
    )
    if message:
        with pytest.raises(SpecError, match=message):
            effective_spec(*given)
    else:
        assert effective_spec(*given).groups["default"].directives == [directive]


def test_qos_is_refused():
    with pytest.raises(SpecError, match="qos: Grid Engine has none"):
        shape_of(qos="high")


def test_folded_tasks_are_unfolded_and_an_odd_byte_hides_nothing():
    job = "<JB_job_number>7</JB_job_number><JB_name>a\x01</JB_name><tasks>1,4-10:3</tasks>"
    (row,) = replies.rows(Reply(0, f"Welcome\n<job_info><job_list>{job}</job_list></job_info>", ""))
    assert row.ids() == ["7.1", "7.4", "7.7", "7.10"]
    with pytest.raises(BackendError):
        replies.rows(Reply(0, f"<job_info><job_list>{job}", ""))


@pytest.mark.parametrize(
    ("failed", "status", "ran", "reason", "interrupted"),
    [
        (0, 0, 3, "exited by itself, or at a warning such as qdel's", None),
        (37, 137, 61, "out of time", False),
        (37, 137, "9.5", "out of memory", False),
        (100, 137, 3, "deleted or killed", True),
        (28, 0, 0, "Grid Engine could not run it, and gives the code 28", False),
    ],
)
def test_the_record_of_a_job_is_read_and_those_of_its_nodes_are_not(
    failed, status, ran, reason, interrupted
):
    lines = [
        RECORD.format(failed=failed, status=status, ran=ran, task="NONE"),
        RECORD.format(failed=0, status=5, ran=1, task="1.node2"),
    ]
    seen = replies.endings("\n".join(lines), {"7"})["ann", "tag", "7.2"]
    assert (seen.reason, seen.interrupted) == (f"{reason} (exit status {status})", interrupted)
