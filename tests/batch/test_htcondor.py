"""Jobs and clusters on a real HTCondor whose machine cannot read the user's home."""

import os
import pwd
import shutil
import sys
import sysconfig
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from kluster_runtime import Cluster, KlusterError, SpecError, on
from kluster_runtime.backends import make_backend
from kluster_runtime.backends.base import BackendError, OverQuota, Refused, State

from ..contract.bed import Bed
from ..contract.test_jobs import STAYS
from ..harness import (
    ROOT,
    Site,
    bare_python,
    eventually,
    kluster,
    link_packages,
    masks,
    run,
)
from ..htcondor_pool import BED, new_pool
from ..slurm.test_mixed_gpus import sif  # noqa: F401

SECRET = "hunter2-$(HOME)-$$(Name)"
SMALL = {"memory": "1GiB", "nanny": False}


@pytest.fixture(scope="module")
def _pool():
    apptainer = shutil.which("apptainer")
    # An ordinary user may be unable to open /dev/fuse, by which a SIF is mounted.
    images = [f"SINGULARITY = {apptainer}", "SINGULARITY_EXTRA_ARGUMENTS = --unsquash"]
    # Debian leaves out the SIF with which HTCondor would find this out.
    images += ["HasSIF = true", "STARTD_ATTRS = HasSIF"]
    tools = Path(apptainer or "").parent
    images += [f'STARTER_JOB_ENVIRONMENT = "PATH=/usr/local/bin:/usr/bin:/bin:{tools}"']
    own = ['Site = "A"', "STARTD_ATTRS = $(STARTD_ATTRS) Site", "MACHINE_RESOURCE_Tokens = 3"]
    with new_pool(*(images if apptainer else ()), *own, apart=True) as pool:
        yield pool


@pytest.fixture
def pool(_pool):
    with _pool.as_user():
        yield _pool
        _pool.run("condor_rm", "-all", check=False)
        eventually(lambda: not queue(_pool))


@pytest.fixture
def folder(pool):
    return Path(tempfile.mkdtemp(dir=pool.home))


@pytest.fixture
def bed(pool, folder):
    return Bed("htcondor", make_backend("htcondor"), folder / 'it\'s, $(a) "b"', pool.env)


def queue(pool):
    return pool.run("condor_q", "-af:j", "JobStatus").splitlines()


def ending(bed, program=STAYS, then=lambda job_id: None, **keys):
    """What a poll says of a job's end, and its log."""
    (job,) = bed.submit(batch := bed.batch(program, **keys))
    if "I am" in program:
        bed.said(batch, "I am")
    then(job.id)
    return bed.until(State.ENDED, [job])[0], bed.log(batch)


def where():
    try:
        os.listdir(os.environ["THE_HOME"])  # noqa: PTH208
    except PermissionError:
        return pwd.getpwuid(os.getuid()).pw_name, Path.cwd(), Path.home(), os.environ["TOKEN"]
    return "the home can be read"


def works_in_a_sandbox(pool, cluster):
    client = cluster.get_client()
    user, cwd, home, token = client.submit(where).result(60)
    assert (user, cwd.parent, home, token) == ("nobody", pool.folder / "execute", cwd, SECRET)
    scratch = client.run(lambda dask_worker: dask_worker.local_directory).popitem()[1]
    assert Path(scratch).is_relative_to(cwd)
    ads = pool.run("condor_q", "-long")
    assert "KlusterTag" in ads and "hunter2" not in ads and "PRIVATE KEY" not in ads
    return client


def test_a_personal_cluster_has_only_its_workers_in_the_pool(pool):
    env = {"TOKEN": SECRET, "THE_HOME": str(pool.home)}
    with Cluster(backend="htcondor", env=env, **SMALL) as cluster:
        assert queue(pool) == []
        client = works_in_a_sandbox(pool, cluster)
        assert client.run_on_scheduler(os.getuid) == os.getuid()
        client.submit(lambda: [Path(it).touch() for it in ("junk", "default.9.0.log")]).result()
    eventually(lambda: not queue(pool))
    assert [*pool.home.rglob("junk"), *pool.home.rglob("default.9.0.log")] == []


def test_a_site_has_the_scheduler_in_the_pool_too(pool, folder):
    env = {"TOKEN": SECRET, "THE_HOME": str(pool.home)}
    with Site(folder, "htcondor", pool.env) as site:
        assert "HTCondor, with 1 machine" in site.gateway("check", "--backend").stdout
        with site.cluster(env=env, **SMALL) as cluster:
            client = works_in_a_sandbox(pool, cluster)
            assert client.run_on_scheduler(os.getuid) == pwd.getpwnam("nobody").pw_uid
            assert "Start worker at" in cluster.get_logs()["default.1.0"]


def test_a_user_may_put_the_scheduler_there_but_not_the_head(pool):
    with pytest.raises(SpecError, match="head: a job on HTCondor cannot submit"):
        Cluster(backend="htcondor", head="job")
    gpus = {"gpus": 1, "processes": 2, "gpu_check": False, "gpu_type": "a100", "minimum": 2}
    spec = {"scheduler": {"backend": "htcondor"}, "groups": {"gpu": {"memory": "1GiB"} | gpus}}
    with Cluster(spec, backend="htcondor") as cluster:
        (client := cluster.get_client()).wait_for_workers(2, 90)
        found = sorted(it["CUDA_VISIBLE_DEVICES"] for it in masks(client).values())
        assert (found, len(queue(pool))) == (["", "GPU-0a0a0a0a", "GPU-1b1b1b1b"], 2)


def test_a_python_in_the_home_is_copied_to_the_machines(pool, folder):
    """With a package that is installed for editing, beside data that must stay behind."""
    python = bare_python(folder / "my env")
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder / "my env"}))
    link_packages(packages, "kluster-runtime")
    for draft in packages.glob("*.pth"):
        draft.unlink()
    for name, text in {"mine/__init__.py": "def where(): return __file__", "data/big": ""}.items():
        (path := folder / "project" / name).parent.mkdir(parents=True)
        path.write_text(text)
    (packages / "editable.pth").write_text(f"{folder}/project\n{ROOT}\n")
    script = (
        "import mine, os, kluster_runtime\n"
        "with kluster_runtime.Cluster(backend='htcondor') as cluster:\n"
        "    client = cluster.get_client()\n"
        "    print(path := client.submit(mine.where).result(150))\n"
        "    print(client.submit(os.listdir, path.removesuffix('mine/__init__.py')).result())\n"
        "    cluster.scale(2)\n"
        "    client.wait_for_workers(2, 60)\n"
        "    print(cluster.describe()['events'])\n"
    )
    path, listed, events = run(
        python, "-c", script, env=os.environ | {"PYTHONPATH": ""}
    ).stdout.splitlines()
    assert path.startswith(f"{pool.folder}/execute/") and path.endswith("project/mine/__init__.py")
    assert listed == "['mine']" and "job" not in events
    eventually(lambda: not queue(pool) and not list(pool.home.rglob("*.tar")))
    # Only the first job had to find out.
    assert pool.run("condor_history", "-match", "2", "-af", "NumJobStarts").split() in (
        ["1", "2"],
        ["2", "1"],
    )


@pytest.mark.slow
def test_a_python_that_was_named_and_is_not_there_is_an_error_with_a_remedy(pool, folder):
    groups = {"default": SMALL | {"python": bare_python(folder / "env")}}
    told = pytest.raises(KlusterError, match=r"cannot see .*env/bin/python; set environment to")
    with Cluster(backend="htcondor", groups=groups) as cluster, told:
        cluster.get_client().submit(abs, 1).result(90)


def test_a_directive_sends_files_from_the_users_folder(pool, folder, monkeypatch):
    (folder / "helper.py").write_text("VALUE = 7")
    (folder / "in put.txt").write_text("read")
    monkeypatch.chdir(folder)
    sent = ["transfer_input_files = helper.py, in put.txt"]
    with Cluster(backend="htcondor", directives=sent, **SMALL) as cluster:
        task = cluster.get_client().submit(
            lambda: (__import__("helper").VALUE, Path("in put.txt").read_text())
        )
        assert task.result(60) == (7, "read")


@pytest.mark.parametrize("keys", [{}, {"working_directory": "/usr"}])
def test_sent_files_are_found_where_the_users_folder_is_open_too(pool, folder, monkeypatch, keys):
    (folder / "corr.json").touch()
    monkeypatch.chdir("/etc")
    sent = [f"transfer_input_files = {folder}/corr.json", "getenv = true"]
    with Cluster(backend="htcondor", directives=sent, **SMALL, **keys) as cluster:
        assert ("bin" if keys else "corr.json") in cluster.get_client().submit(os.listdir).result(
            60
        )


def test_an_evicted_worker_hands_over_its_results_and_does_not_run_again(pool):
    with Cluster(backend="htcondor", minimum=2, maximum=2, **SMALL) as cluster:
        (client := cluster.get_client()).wait_for_workers(2, 60)
        first = queue(pool)[0].split()[0]
        workers = client.scheduler_info(n_workers=-1)["workers"]
        (address,) = (at for at, it in workers.items() if it["name"].startswith("default.1.0"))
        kept = client.scatter("not to be computed again", workers=[address])
        pool.run("condor_vacate_job", first)
        eventually(lambda: first not in [line.split()[0] for line in queue(pool)])
        assert kept.result(10) == "not to be computed again"
        assert pool.run("condor_history", first, "-af", "NumJobStarts") == "1\n"
        eventually(lambda: len(client.nthreads()) == 2 and address not in client.nthreads())


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("condor_vacate_job", "evicted from its machine"),
        ("condor_hold", "held by condor_hold"),
        ("condor_rm", "removed (via condor_rm (by user games))"),
    ],
)
def test_a_job_that_is_taken_away_ends_with_its_log(pool, bed, command, reason):
    seen, log = ending(bed, then=lambda job_id: pool.run(command, job_id))
    assert (seen.reason, seen.interrupted, "I am" in log) == (reason, True, True)
    eventually(lambda: not queue(pool))


def test_jobs_past_their_limits_are_removed_and_the_cause_is_told(pool, bed):
    seen, log = ending(bed, "x = b'1' * 2**28; " + STAYS, memory="128MiB")
    assert seen.reason.startswith("out of memory (") and "I am" in log
    assert (seen.out_of_memory, seen.interrupted) == (True, False)
    seen, log = ending(bed, walltime="3s")
    assert seen.reason.startswith("out of time (") and "I am" in log
    assert (seen.out_of_memory, seen.interrupted) == (False, False) and 2 <= seen.ran < 30
    eventually(lambda: not queue(pool))


def test_a_job_whose_input_has_gone_is_removed_and_the_file_is_named(pool, bed):
    (job,) = bed.submit(batch := bed.batch(STAYS, directives=["hold = true"]))
    (bed.folder / batch.env_file).unlink()
    pool.run("condor_release", job.id)
    (seen,) = bed.until(State.ENDED, [job])
    assert (
        seen.reason.startswith("its input files could not be sent")
        and batch.env_file in seen.reason
    )
    eventually(lambda: not queue(pool))
    assert bed.poll([job])[0].reason == seen.reason


def test_requests_that_no_machine_fits_name_their_key_and_one_that_must_wait_does_not(bed):
    def lines(*directives):
        return {"directives": directives}

    bed.until(State.RUNNING, bed.submit(bed.batch(STAYS, cores=15, gpus=2)))
    at_a_site = "requirements = stringListMember(Site, DESIRED_Sites)"
    impossible = {
        "lower cores": {"cores": 17},
        "lower memory": {"memory": "33GiB"},
        "change gpu_type": {"gpus": 1, "gpu_type": "a10"},
        "directives for GPUs": {"gpus": 1} | lines("gpus_minimum_capability = 9.0"),
        "meets 'TARGET.HasCVMFS'": lines("requirements = TARGET.HasCVMFS"),
        "meets 'stringListMember": lines('+DESIRED_Sites = "B,C"', at_a_site),
        "did you mean request_disk?": lines("request_dsk = 4"),
        "has 4 of the resource 'tokens'": lines("request_tokens = 4"),
        "of disk; ask for less": {"processes": 10**4, "job_cpu": 1, "job_mem": "10GiB"},
    }
    possible = [
        {"gpus": 1, "gpu_type": "a100"},
        {"gpus": 1} | lines("gpus_minimum_capability = 7.0"),
        lines('+DESIRED_Sites = "A,B"', at_a_site),
        lines('+Fits = TARGET.Site == "A"', "requirements = Fits"),
        lines('requirements = MY.Owner == "games" && ImageSize > 0', "request_tokens = 3"),
    ]
    jobs = []
    for keys in (*({"cores": 2} | it for it in possible), *impossible.values()):
        hasty = ["+KlusterPatience = 1", 'requirements = OpSys == "LINUX"']
        hasty += keys.get("directives", ())
        (job,) = bed.submit(bed.batch(STAYS, **keys | {"directives": hasty}))
        jobs.append(replace(job, directives=hasty))
    # Jobs are judged in their order, so by then all have been.
    seen = eventually(lambda: (it := bed.poll(jobs))[-1].hopeless and it)
    assert [it.reason for it in seen[:5]] == ["queued: no free machine fits it"] * 5
    for words, it in zip(impossible, seen[5:], strict=True):
        assert it.hopeless and words in it.reason


def test_the_doctor_tries_each_groups_request(pool, folder):
    big = {"cores": 99, "directives": ["+KlusterPatience = 1"]}
    (folder / "spec.yml").write_text(yaml.dump({"backend": "htcondor", "groups": {"big": big}}))
    refused = kluster("doctor", "-f", folder / "spec.yml", check=False)
    assert refused.returncode == 1 and "no machine in the pool has 99 cores" in refused.stderr


def test_a_misspelt_directive_is_refused_and_leaves_no_job(pool, bed):
    with pytest.raises(Refused, match="knows no 'reqest_disk'"):
        bed.submit(bed.batch(STAYS, directives=["reqest_disk = 1GB"]))
    eventually(lambda: not queue(pool))


def test_the_directives_of_dask_jobqueues_users_take_effect(pool, bed):
    usual = [
        "universe = vanilla", "getenv = True", "should_transfer_files = YES", "hold = true",
        "when_to_transfer_output = ON_EXIT", 'transfer_output_files = ""', "log = dask.events",
        '+JobFlavour = "longlunch"', 'MY.Project = "a, b # c"', "request_disk = 3GB",
        "Requirements = Memory >= 100", "rank = Mips", "RequestMemory = 1.5 GB", "priority = 3",
    ]  # fmt: skip
    bed.submit(bed.batch(STAYS, account="physics", directives=usual))
    names = "AllowedJobDuration", "Project", "RequestDisk", "RequestMemory", "AcctGroup", "JobPrio"
    assert pool.run("condor_q", "-af", *names) == f"7200 a, b # c {3 * 2**20} 1536 physics 3\n"


def test_an_images_name_stays_text(pool, bed):
    image = f"{pool.home}/$(HOME) $ENV(HOME) 'a\".sif"
    Path(image).touch()
    bed.submit(bed.batch(STAYS, environment={"image": image}, directives=["hold = true"]))
    assert image in pool.run("condor_q", "-af", "TransferInput")


@pytest.mark.parametrize("name", ["$$(Name)", "two\nlines"])
def test_a_folder_that_htcondor_would_misread_is_refused(bed, name):
    with pytest.raises(Refused, match="choose another state-dir"):
        bed.submit(replace(bed.batch(STAYS), folder=bed.folder / name))


def test_a_users_quota_names_the_jobs_that_fill_it():
    with new_pool("MAX_JOBS_PER_OWNER = 3") as pool, pool.as_user():
        bed = Bed("htcondor", make_backend("htcondor"), pool.home / "jobs", pool.env)
        jobs = bed.submit(bed.batch(STAYS, count=3, directives=["hold = true"]))
        with pytest.raises(OverQuota) as refusal:
            bed.submit(bed.batch(STAYS))
        assert refusal.value.held_by == {job.id for job in jobs}


def test_a_schedd_that_is_down_ends_no_job_and_refuses_none():
    with new_pool() as pool:
        with pool.as_user():
            bed = Bed("htcondor", make_backend("htcondor"), pool.home / "jobs", pool.env)
            jobs = bed.submit(bed.batch(STAYS, directives=["hold = true"]))
        run(BED, "stop", pool.folder)
        with pool.as_user():
            for attempt in (bed.poll, bed.cancel, lambda _: bed.submit(bed.batch(STAYS))):
                with pytest.raises(BackendError) as failure:
                    attempt(jobs)
                assert not isinstance(failure.value, Refused)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_workers_run_in_an_image_from_the_users_home(sif, _pool):  # noqa: F811
    shutil.chown(shutil.copy(sif, _pool.home), "games")
    group = {"environment": {"image": f"~/{sif.name}"}, "env": {"NOTE": "ours"}, "gpus": 1}
    group |= {"idle_timeout": "1h"}
    names = "APPTAINER_CONTAINER", "NOTE", "CUDA_VISIBLE_DEVICES"
    with _pool.as_user():
        groups = {"boxed": SMALL | group | {"gpu_check": False}}
        with Cluster(backend="htcondor", groups=groups) as cluster:
            task = cluster.get_client().submit(
                on("boxed")(lambda: [*map(os.getenv, names), sys.prefix])
            )
            image, note, gpu, prefix = task.result(120)
            assert image and (note, gpu[:4], prefix) == ("ours", "GPU-", "/usr")
            task.cancel()  # Or the drain would wait for another worker to take the result.
            _pool.run("condor_vacate_job", "-all")  # The signal has to pass through Apptainer.
            eventually(lambda: "Stopping worker" in cluster.get_logs()["boxed.1.0"])
