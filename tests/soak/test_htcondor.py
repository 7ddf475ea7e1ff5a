"""The soak on a real HTCondor, with that system's own faults."""

import multiprocessing
import os
import re
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from ..faults import Commands, small_disk
from ..harness import Site, eventually, processes_in, run
from ..htcondor_pool import USER, new_pool
from .mischief import SITE, TIME_LIMIT, Mischief, soak

_POOL = """
# A second machine for the schedulers, which no fault takes down.
STEADY = $(STARTD)
STEADY_ARGS = -local-name STEADY
STEADY.STARTD_NAME = steady
STEADY.STARTD_LOG = $(LOG)/SteadyLog
STEADY.STARTD_ADDRESS_FILE = $(LOG)/.steady_address
STEADY.STARTD_CLAIM_ID_FILE = $(LOG)/.steady_claim_id
STEADY.EXECUTE = $(LOCAL_DIR)/steady
DAEMON_LIST = $(DAEMON_LIST), STEADY
DC_DAEMON_LIST = + STEADY
# The master starts a dead daemon again after seconds, however often it has died.
MASTER_BACKOFF_CONSTANT = 2
MASTER_BACKOFF_CEILING = 3
# A dead machine's jobs stay in the queue this long. By default that is 40 minutes, and if their
# personal head was killed too, nobody is left to remove them sooner.
JOB_DEFAULT_LEASE_DURATION = 30
"""
_IS_STEADY = 'regexp("steady", TARGET.Name)'


class OnHTCondor(Mischief):
    SPEC = {
        "scheduler": {"directives": [f"requirements = {_IS_STEADY}"]},
        "directives": [f"requirements = !{_IS_STEADY}"],
        "nanny": False,
    }
    ALONE = {"backend": "htcondor", "scheduler": {"interface": "lo"}}
    SUBMIT, POLL = "condor_submit", "condor_q"

    def __init__(self, site, pool, root):
        super().__init__(site)
        self._pool, self._root = pool, root
        self._master = psutil.Process(int((pool.folder / "run/master.pid").read_text()))

    def _processes(self, cluster_id, role):
        # A job runs from a copy of its files, so only its ad names the cluster's folder.
        return [
            process
            for process in processes_in(f"/{role}.json")
            if cluster_id in self._attribute(process, "OrigIwd")
        ]

    def _attribute(self, process, name):
        """From the ad of a process's job. It is empty for any process outside this pool."""
        with suppress(psutil.Error, OSError, KeyError, TypeError):
            ad = Path(process.environ()["_CONDOR_JOB_AD"])
            if ad.is_relative_to(self._pool.folder):
                return re.search(rf"^{name} = (.*)", ad.read_text(), re.M)[1]
        return ""

    def _leftovers(self):
        alive = [it for it in psutil.process_iter() if self._attribute(it, "OrigIwd")]
        sandboxes = [*self._pool.folder.glob("*/dir_*")]
        return [*self._pool.run("condor_q", "-af", "GlobalJobId").split(), *alive, *sandboxes]

    def _daemon(self, name):
        def found():
            with suppress(psutil.NoSuchProcess):
                children = self._master.children()
                return [it for it in children if it.name() == name and "STEADY" not in it.cmdline()]

        return eventually(found)[0]

    def _signal(self, number, *processes):
        for process in processes:
            with suppress(ProcessLookupError):
                self._root.apply(os.kill, (process.pid, number))

    def _crash(self, name):
        """Kill a daemon with all that it has started, and wait until the master starts it again."""
        self._signal(signal.SIGSTOP, daemon := self._daemon(name))
        self._signal(signal.SIGSTOP, *(children := daemon.children(recursive=True)))
        self._signal(signal.SIGKILL, *children, daemon)
        eventually(lambda: not daemon.is_running())
        self._daemon(name)

    def _to_a_job(self, command):
        """Run a command on a worker's job, and return the job's id."""
        worker = self._some_worker()
        job = worker and [self._attribute(worker, name) for name in ("ClusterId", "ProcId")]
        if not (job and all(job)) or run(command, ".".join(job), check=False).returncode:
            return False
        return ".".join(job)

    def job_cancelled(self):
        return self._to_a_job("condor_rm")

    def job_evicted(self):
        return self._to_a_job("condor_vacate_job")

    def job_held(self):
        if not (job := self._to_a_job("condor_hold")):
            return False
        self._linger()
        if self._chance.random() < 0.5:  # Otherwise it stays held, and must still leave the queue.
            run("condor_release", job, check=False)

    def startd_killed(self):
        """The workers' machine dies with its jobs, and with no word to the schedd."""
        self._crash("condor_startd")

    def schedd_killed(self):
        """Its shadows die with it, as with their host. One that outlived it would evict its job."""
        self._crash("condor_schedd")
        eventually(lambda: run("condor_q", check=False).returncode == 0)

    def schedd_frozen(self):
        self._signal(signal.SIGSTOP, schedd := self._daemon("condor_schedd"))
        try:
            for _ in range(3):  # About as long as the gateway waits for a command.
                self._linger()
        finally:
            self._signal(signal.SIGCONT, schedd)


@pytest.mark.slow
@pytest.mark.timeout(TIME_LIMIT)
def test_a_site_loses_nothing_and_leaks_nothing(monkeypatch):
    with (
        new_pool(_POOL) as pool,
        small_disk(state := pool.home / "state"),
        # The test goes on as the pool's user. This process stays root, to signal the daemons.
        multiprocessing.get_context("spawn").Pool(1) as root,
    ):
        shutil.chown(state, USER, USER)
        run("install", "-d", "-o", "daemon", pool.folder / "steady")  # Its startd waits for this.
        eventually(lambda: "steady" in pool.run("condor_status", "-af", "Name"))
        with pool.as_user(), monkeypatch.context() as patch:
            patch.setenv("XDG_STATE_HOME", str(pool.home / "personal"))
            commands = Commands(pool.home / "bin", OnHTCondor.SUBMIT, OnHTCondor.POLL)
            env = {"PATH": f"{commands.folder}:{os.environ['PATH']}"}
            with Site(pool.home, "htcondor", env, **SITE) as site:
                site.commands = commands
                soak(site, OnHTCondor(site, pool, root))


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_the_jobs_of_a_dead_machine_are_replaced_long_before_their_lease_ends():
    with (
        new_pool("MASTER_BACKOFF_CONSTANT = 2") as pool,
        multiprocessing.get_context("spawn").Pool(1) as root,
        pool.as_user(),
        Site(pool.home, "htcondor", backends={"local": {}}) as site,
        site.cluster(scheduler={"backend": "local"}, minimum=1, maximum=1, nanny=False) as cluster,
    ):
        cluster.wait_for_workers(1)
        (first,) = pool.run("condor_q", "-af", "ClusterId").split()
        OnHTCondor(site, pool, root).startd_killed()
        assert cluster.get_client().submit(abs, -1).result(240) == 1
        assert first not in pool.run("condor_q", "-af", "ClusterId").split()
        assert "no longer answers" in cluster.describe()["events"][0]["text"]
