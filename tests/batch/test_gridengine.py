"""Jobs and clusters on a real Grid Engine of two hosts, set up as sites differ.

Unless a test says otherwise, Kluster runs on a submit host that qconf tells nothing.
"""

import os
import re
import signal
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from kluster_runtime import Cluster, ClusterFailed
from kluster_runtime.backends import backend_here, make_backend
from kluster_runtime.backends.base import BackendError, OverQuota, Refused, State
from kluster_runtime.spec.policy import Policy
from kluster_runtime.spec.units import NEVER

from ..contract.bed import Bed
from ..contract.test_jobs import STAYS
from ..gridengine import new_cell
from ..harness import Site, eventually, group_of, kluster, run

ONE_SLOT = "users {*} to slots=1"
WORKER = {"memory": "512MiB", "interface": "lo", "nanny": False}
TWO_EACH = {"nodes": 2, "job_cpu": 2, "directives": ["-pe two_each {cores}"]}


@pytest.fixture(scope="module")
def cell():
    with new_cell() as it:
        yield it


@pytest.fixture
def bed(cell, tmp_path):
    # An earlier cluster's jobs would fill quotas, and keep the cell's settings from changing.
    eventually(lambda: not cell.run("qstat").stdout)
    it = Bed("gridengine", make_backend("gridengine"), tmp_path / "a b", cell.env)
    yield it
    it.clear()


@pytest.fixture(params=["submit host", "admin host"])
def either_host(request, cell):
    with cell.on_an_admin_host() if request.param == "admin host" else nullcontext():
        yield


@pytest.fixture
def defaults(cell):
    """The folder for the cell's files of default options. A user's own are read in the same way."""
    yield (common := cell.folder / "default/common")
    for name in ("sge_request", "sge_qstat"):
        (common / name).unlink(missing_ok=True)


@pytest.fixture(scope="module")
def site(cell, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gridengine")
    allow = {"allow": {"directives": ["pe"]}}
    with Site(folder, "gridengine", cell.env, timers={"poll_waiting": "0.5s"}, **allow) as it:
        yield it


def only(bed, jobs, condition):
    return eventually(lambda: condition(seen := bed.poll(jobs)[0]) and seen)


def shown(cell, job):
    return cell.run("qstat", "-j", job.id.partition(".")[0]).stdout


@contextmanager
def quota(cell, rule):
    cell.qconf("-Arqs", f"{{\nname own\nenabled TRUE\nlimit {rule}\n}}\n")
    try:
        yield
    finally:
        cell.run("qconf", "-drqs", "own")


def test_a_newcomers_workers_get_their_cores_and_can_use_their_memory(cell, user_of):
    def fill():
        import mmap

        return len(mmap.mmap(-1, 4 * 2**30)), os.environ["PE"], os.environ["NSLOTS"]

    user_of(cell)
    with Cluster(backend="gridengine", cores=2, memory="4GiB") as cluster:
        assert cluster.get_client().submit(fill).result() == (4 * 2**30, "smp", "2")
    eventually(lambda: not cell.run("qstat").stdout)


def test_the_doctor_passes_where_qconf_is_denied(cell, user_of, tmp_path):
    denied = run(cell.folder / "commands/qconf", "-sc", check=False)
    assert "not an admin host" in denied.stderr
    user_of(cell)
    (tmp_path / "spec.yml").write_text("{backend: gridengine, cores: 2}")
    found = yaml.safe_load(kluster("doctor", "-f", tmp_path / "spec.yml").stdout)
    assert (found["backend"], found["head"]) == ("gridengine", "job")


@pytest.mark.parametrize(
    ("counted", "expected"),
    [("YES", {"gpu=0.5", "h_vmem=2688M"}), ("JOB", {"gpu=1", "h_vmem=5376M"})],
)
def test_how_the_cell_counts_is_found_out(cell, bed, either_host, counted, expected):
    edits = f"gpu gpu INT <= YES {counted} 0 0", f"h_vmem h_vmem MEMORY <= YES {counted} 1G 0"
    with cell.changed("-sc", "-Mc", *edits):
        (job,) = bed.submit(bed.batch(STAYS, cores=2, memory="4GiB", gpus=1, queue="closed.q"))
        assert expected <= set(re.split(r"[\s,]", shown(cell, job)))
        bed.clear()


def test_a_count_that_a_load_report_hides_and_a_flag_for_a_gpus_type_are_found(cell, bed):
    edits = "mem_free mf MEMORY <= YES YES 0 0", "v100 v100 BOOL == YES NO 0 0"
    values = "complex_values slots=16,h_vmem=64G,gpu=4,mem_free=900G,v100=true"
    with cell.changed("-sc", "-Mc", *edits):
        cell.run("qconf", "-rattr", "exechost", *values.split(), "localhost", "node2")
        try:
            keys = {"cores": 2, "memory": "1GiB", "gpus": 1, "gpu_type": "v100"}
            (job,) = bed.submit(bed.batch(STAYS, queue="closed.q", **keys))
            assert "mem_free=512M" in shown(cell, job) and "v100=true" in shown(cell, job).lower()
        finally:
            bed.clear()
            usual = "slots=16,h_vmem=64G,gpu=4,gpu_type=a100"
            cell.run("qconf", "-rattr", "exechost", "complex_values", usual, "localhost", "node2")


def test_where_a_site_turns_down_every_probe_gpus_need_a_directive(cell, bed):
    cell.qconf("-Aprj", "name lab\noticket 0\nfshare 0\nacl NONE\nxacl NONE\n")
    keys = {"cores": 2, "gpus": 1, "account": "lab", "queue": "closed.q"}
    with cell.changed("-sconf", "-Mconf", "enforce_project true"):
        with pytest.raises(Refused, match=r"-l gpu=1 if that is for each job, or -l gpu=0\.5"):
            bed.submit(bed.batch(STAYS, **keys))
        (job,) = bed.submit(bed.batch(STAYS, **keys, directives=["-l gpu=1"]))
        assert re.search(r"project: +lab", text := shown(cell, job)) and "smp range: 2" in text
        bed.clear()
    cell.run("qconf", "-dprj", "lab")


def test_what_only_qconf_could_tell_is_refused_with_a_remedy_that_works(cell, bed):
    with pytest.raises(Refused, match=r"nodes: .*found: mpi, smp, two_each.*-pe NAME \{cores\}"):
        bed.submit(bed.batch(STAYS, nodes=2, cores=2))
    with pytest.raises(Refused, match=r"no parallel environment 'two_eahc'.*two_each"):
        bed.submit(bed.batch(STAYS, cores=2, directives=["-pe two_eahc 2"]))
    with pytest.raises(Refused, match=r"account: .*directive -A NAME"):
        bed.submit(bed.batch(STAYS, account="lab"))
    (job,) = bed.submit(bed.batch(STAYS, cores=2, directives=["-A lab", "-pe two_each {cores}"]))
    assert "two_each range: 2" in shown(cell, job)


def test_where_qconf_answers_a_job_of_two_nodes_needs_no_directive(cell, bed):
    with cell.on_an_admin_host():
        (job,) = bed.submit(bed.batch(STAYS, nodes=2, account="lab", queue="closed.q"))
    assert re.search(r"account: +lab", text := shown(cell, job)) and "two_each range: 4" in text


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (
            {"nodes": 2, "directives": ["-pe mpi {cores}"]},
            "2 slots on 1 host(s), and the job needs 2",
        ),
        ({"cores": 4, "directives": ["-pe two_each 4"]}, "allocation rule is $pe_slots"),
    ],
)
def test_a_job_that_its_parallel_environment_lays_out_wrongly_says_so(bed, keys, words):
    bed.until(State.ENDED, bed.submit(batch := bed.batch(STAYS, **keys)))
    assert words in bed.log(batch) and "I am" not in bed.log(batch)


def test_grid_engine_is_not_taken_for_pbs(cell, monkeypatch):
    monkeypatch.setenv("PATH", str(cell.folder / "commands"))
    assert backend_here() == "gridengine"


def test_a_job_of_two_nodes_has_workers_on_both_and_their_results_outlive_a_qdel(cell, site):
    def note(value):
        return os.urandom(8)

    groups = {"wide": WORKER | TWO_EACH | {"processes": 2, "minimum": 4, "maximum": 4}}
    with site.cluster(groups=groups | {"other": WORKER | {"minimum": 1}}) as cluster:
        client = cluster.get_client()
        client.wait_for_workers(5)
        places = client.run(lambda: [os.getenv(it) for it in ("PE", "HOSTNAME", "JOB_ID")])
        wide = {worker: it for worker, it in places.items() if it[0] == "two_each"}
        assert sorted(it[1] for it in wide.values()) == ["localhost"] * 2 + ["node2"] * 2
        kept = [client.submit(note, it, workers=[it], allow_other_workers=True) for it in wide]
        values = client.gather(kept)
        cell.run("qdel", next(iter(wide.values()))[2])
        eventually(lambda: not wide.keys() & client.nthreads().keys())
        assert client.gather(kept) == values


@pytest.mark.slow
def test_a_job_of_two_nodes_is_replaced_whole_when_one_is_lost(cell, site):
    with site.cluster(**WORKER, **TWO_EACH, minimum=2, maximum=2, death_timeout="10s") as cluster:
        client = cluster.get_client()
        client.wait_for_workers(2)
        before = client.run(lambda: (os.getenv("HOSTNAME"), os.getpid()))
        os.kill(dict(before.values())["node2"], signal.SIGKILL)
        eventually(lambda: len(now := client.nthreads()) == 2 and not before.keys() & now, 60)


def test_workers_of_two_jobs_on_a_host_take_different_gpus(site):
    keys = {"gpus": 1, "gpu_check": False, "minimum": 2, "queue": "all.q@localhost"}
    with site.cluster(**WORKER, **keys) as cluster:
        (client := cluster.get_client()).wait_for_workers(2)
        assert len(set(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values())) == 2


def test_a_refusal_and_a_wait_reach_the_user_in_words(site):
    with pytest.raises(ClusterFailed, match=r"h_vmem=\d+M.*check cores, memory.*offers only"):
        site.cluster(scheduler={"memory": "100GiB"})
    with site.cluster(queue="closed.q", minimum=1) as cluster:
        eventually(lambda: "because it is disabled" in (group_of(cluster)["reason"] or ""))


def test_gpus_that_are_counted_for_each_slot_are_shared_out(cell, bed, either_host):
    with cell.changed("-sc", "-Mc", "gpu gpu INT <= YES YES 0 0"):
        jobs = bed.submit(bed.batch(STAYS, count=5, cores=3, gpus=1, queue="all.q@node2"))
        expected = [State.RUNNING] * 4 + [State.PENDING]
        eventually(lambda: [it.state for it in bed.poll(jobs)] == expected)
        only(bed, jobs[4:], lambda it: "gpu" in it.reason)
        bed.clear()


def test_a_resource_that_hosts_only_measure_can_be_asked_for(cell, bed):
    directives = ["-l mf=10M", "-pe smp 2", "-cwd", "-S /bin/bash", "-j y", "-soft -l arch=none"]
    jobs = bed.submit(bed.batch(STAYS, memory="10MiB", directives=directives))
    assert bed.until(State.RUNNING, jobs)[0].size == {"cores": 2}
    assert "mem_free=10M" in (text := shown(cell, jobs[0])) and "h_vmem=645M" in text
    keys = {"memory": "10MiB", "queue": "short.q", "walltime": "2h"}
    with pytest.raises(Refused, match="no queue can ever"):
        bed.submit(bed.batch(STAYS, directives=directives, **keys))


def test_a_parallel_environment_is_one_that_the_queue_has(cell, bed):
    cell.qconf("-Ap", cell.run("qconf", "-sp", "smp").stdout.replace("smp", "shared_node"))
    with cell.changed("-sq short.q", "-Mq", "pe_list shared_node"), cell.on_an_admin_host():
        (job,) = bed.submit(bed.batch(STAYS, cores=3, queue="short.q"))
        assert "shared_node range: 3" in shown(cell, job)
        bed.clear()
    cell.run("qconf", "-dp", "shared_node")


def test_files_of_defaults_neither_change_a_request_nor_end_a_job(cell, bed, defaults):
    (defaults / "sge_request").write_text("-q all.q -l h_rt=1 -N x -b n -o /none/x -cwd -soft\n")
    (defaults / "sge_qstat").write_text("-s p -u nobody\n")
    jobs = bed.submit(bed.batch(STAYS, count=2, queue="short.q", env={"TOKEN": "s3cret"}))
    assert [it.walltime for it in bed.until(State.RUNNING, jobs)] == [300, 300]
    assert cell.run("qstat", "-s", "r", "-u", "*").stdout.count("short.q@") == 2
    assert "s3cret" not in shown(cell, jobs[0])
    (defaults / "sge_qstat").write_text("-q closed.q\n")
    assert [it.state for it in bed.poll(jobs)] == [State.UNKNOWN] * 2


def test_a_limit_that_the_site_adds_and_that_is_below_the_memory_is_told(bed, defaults):
    (defaults / "sge_request").write_text("-l s_vmem=200M\n")
    bed.until(State.ENDED, bed.submit(batch := bed.batch(STAYS)))
    assert "to 200 MiB" in bed.log(batch) and "add the directive" in bed.log(batch)


def test_an_ended_job_says_why(cell, bed):
    hungry = "import os, time; os.fork(); os.fork(); a = b'x' * 150_000_000; time.sleep(60)"
    batches = [
        bed.batch("exit(99)"),
        bed.batch(STAYS, setup="exit 100"),
        bed.batch(STAYS, walltime="3s"),
        bed.batch(hungry, directives=["-l h_vmem=300M"]),
        bed.batch("import os; os.kill(os.getpid(), 9)"),
        bed.batch(STAYS),
    ]
    jobs = [bed.submit(it)[0] for it in batches]
    bed.said(batches[-1], "I am")
    cell.run("qdel", jobs[-1].id)
    seen = bed.until(State.ENDED, jobs)
    assert [(it.reason, it.interrupted, it.out_of_memory) for it in seen] == [
        ("failed (exit status 1)", False, False),
        ("failed (exit status 1)", False, False),
        ("out of time (exit status 143)", False, False),
        ("out of memory (exit status 143)", False, True),
        ("failed (exit status 137)", False, False),
        ("deleted or killed (exit status 143)", True, False),
    ]
    assert 3 <= seen[2].ran < 30


@pytest.mark.slow
def test_a_poll_waits_for_a_record_that_is_written_late(cell, bed):
    with cell.changed("-sconf", "-Mconf", "reporting_params accounting=true flush_time=00:00:06"):
        jobs = bed.submit(bed.batch(STAYS))
        bed.until(State.RUNNING, jobs)
        cell.run("qdel", jobs[0].id)
        assert bed.until(State.ENDED, jobs)[0].interrupted


def test_a_job_in_an_error_state_is_hopeless(cell, bed):
    (prolog := cell.folder / "prolog").write_text("#!/bin/sh\nexit 100\n")
    prolog.chmod(0o755)
    with cell.changed("-sq short.q", "-Mq", f"prolog {prolog}"):
        jobs = bed.submit(bed.batch(STAYS, queue="short.q"))
        assert "prolog" in only(bed, jobs, lambda it: it.hopeless).reason


def test_a_suspension_is_announced_by_sigterm(cell, bed):
    told = "import signal; signal.signal(15, lambda *_: exit(print('told')))\n"
    jobs = bed.submit(batch := bed.batch(told + STAYS))
    bed.said(batch, "I am")
    cell.run("qmod", "-sj", jobs[0].id)
    bed.said(batch, "told")


@pytest.mark.parametrize("limit", ["quota", "maxujobs"])
def test_a_job_at_its_owners_limit_names_the_jobs_that_fill_it(cell, bed, limit):
    by_jobs = cell.changed("-ssconf", "-Msconf", "maxujobs 1")
    with quota(cell, ONE_SLOT) if limit == "quota" else by_jobs:
        bed.until(State.RUNNING, first := bed.submit(bed.batch(STAYS)))
        second = bed.submit(bed.batch(STAYS))
        assert only(bed, second, lambda it: it.held_by).held_by == {first[0].id}


def test_where_the_scheduler_keeps_no_messages_a_jobs_owner_still_hears_why(cell, bed):
    with cell.changed("-ssconf", "-Msconf", "schedd_job_info false"), quota(cell, ONE_SLOT):
        bed.until(State.RUNNING, first := bed.submit(bed.batch(STAYS)))
        seen = only(bed, bed.submit(bed.batch(STAYS)), lambda it: it.reason != "queued")
        assert ('in rule "own/1"' in seen.reason, seen.held_by) == (True, {first[0].id})


def test_caps_on_submits_are_quotas(cell, bed):
    with cell.changed("-sconf", "-Mconf", "max_u_jobs 1", "max_aj_tasks 2"):
        with pytest.raises(OverQuota, match="more than 2 tasks"):
            bed.submit(bed.batch(STAYS, count=3))
        jobs = bed.submit(bed.batch(STAYS, count=2, queue="closed.q"))
        with pytest.raises(OverQuota) as refusal:
            bed.submit(bed.batch(STAYS))
        assert refusal.value.held_by == {job.id for job in jobs}


def test_walltimes_and_queues_are_read_from_the_cell(bed):
    queues = (None, "short.q", "short.q,all.q")
    longest = [bed.do(bed.backend.longest_walltime(bed.account, it)) for it in queues]
    assert longest == [NEVER, 3600, NEVER]
    policy = Policy.parse({"backend": "gridengine", "allow": {"queues": ["shrt.q"]}})
    with pytest.raises(BackendError, match=r"no queue 'shrt\.q'.*short\.q"):
        bed.do(bed.backend.check(bed.account, policy))


def test_a_host_that_may_not_submit_is_found_out(cell, bed):
    bed.do(bed.backend.try_submit(bed.account, Path("unused")))
    cell.run("qconf", "-ds", "login")
    try:
        with pytest.raises(BackendError, match="submit host"):
            bed.do(bed.backend.try_submit(bed.account, Path("unused")))
    finally:
        cell.run("qconf", "-as", "login")


def test_while_the_master_is_down_nothing_is_refused_and_no_job_ends(cell, bed):
    jobs = bed.submit(batch := bed.batch(STAYS, queue="closed.q"))
    master = int((cell.folder / "spool/qmaster/qmaster.pid").read_text())
    os.kill(master, signal.SIGKILL)
    try:
        for verb in (bed.poll, bed.cancel, lambda _: bed.submit(replace(batch, tag="other"))):
            with pytest.raises(BackendError) as failure:
                verb(jobs)
            assert not isinstance(failure.value, Refused)
    finally:
        cell.run("sge_qmaster")
        eventually(lambda: cell.run("qstat", check=False).returncode == 0)
    assert bed.poll(jobs)[0].state is State.PENDING
