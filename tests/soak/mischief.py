"""Faults of every kind, at random moments, over several users' working clusters."""

import asyncio
import inspect
import os
import random
import signal
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import closing, suppress
from functools import partial

import aiohttp
import dask
import psutil

from kluster_runtime import Cluster, KlusterError, list_clusters
from kluster_runtime.control.storage.store import Store
from kluster_runtime.gateway.process.state import StateDir
from kluster_runtime.personal.records import Records
from kluster_runtime.protocol import SECRET_FILES

from .. import faults
from ..harness import eventually, heads_in, processes_in
from ..relay import Relay
from .tenant import Tenant

SEED = int(os.environ.get("KLUSTER_SOAK_SEED", "1"))
FAULTS = int(os.environ.get("KLUSTER_SOAK_FAULTS", "200"))
TIME_LIMIT = 1000 + 10 * FAULTS
USERS = ("alice", "bob", "carol")
SITE = {
    "jobs_dir": "jobs",  # Apart from the state, whose disk gets full.
    "timers": {"command": "5s", "poll_waiting": "1s", "longest_retry": "2s"},
}
# Clusters must mostly live long enough to publish, and workers die most often. Others weigh 2.
WEIGHTS = {"worker_killed": 6, "job_cancelled": 4, "second_gateway": 1}
WEIGHTS |= {"scheduler_killed": 1, "head_killed": 1, "cluster_deleted": 1}


class Mischief(ABC):
    """Each public method is a fault. It returns False if it finds no target.

    A subclass adds a batch system's own faults, and says how its jobs are found.
    """

    SPEC: dict
    ALONE: dict
    """What the user in personal mode adds to the spec."""
    SUBMIT: str
    POLL: str

    def __init__(self, site):
        self._site, self._chance = site, random.Random(SEED + 1)
        self._spec = spec = self.SPEC | {"minimum": 1, "maximum": 2, "lease": "1m"}
        self._tenants = [Tenant(partial(site.cluster, spec, site.token(user))) for user in USERS]
        self._alone = Tenant(partial(Cluster, spec | self.ALONE))
        self.relay = Relay(site.port)
        """Carries the Dask traffic of the site's tenants."""
        self.everyone = [*self._tenants, self._alone]

    @abstractmethod
    def _processes(self, cluster_id, role):
        """Those of a cluster's scheduler, or of one group's workers."""

    @abstractmethod
    def _leftovers(self):
        """The jobs in the queue, and any of their processes that do not name the site's folder."""

    def _some_worker(self):
        _, cluster = self._someone()
        found = cluster and self._processes(cluster.id, "default")
        return self._chance.choice(found) if found else None

    def _someone(self):
        tenant = self._chance.choice(self._tenants)
        return tenant, tenant.cluster

    def _linger(self):
        time.sleep(self._chance.uniform(0.5, 3))

    def _restart(self):
        eventually(lambda: StateDir(self._site.state).holder() is None, 90)
        self._site.start()

    def _at_a_submit(self, moment):
        self._site.commands.fault(self.SUBMIT, moment)
        with suppress(KlusterError):
            self._site.api(user="dave").create(self._spec | {"lease": "5s"}, leased=True)
        self._restart()

    def gateway_killed(self):
        self._site.kill()
        self._linger()
        self._restart()

    def gateway_killed_before_a_submit(self):
        self._at_a_submit(faults.BEFORE_THE_SUBMIT)

    def gateway_killed_after_a_submit(self):
        self._at_a_submit(faults.AFTER_THE_SUBMIT)

    def second_gateway(self):
        assert "another gateway" in self._site.gateway("serve", check=False).stderr

    def proxy_killed(self):
        psutil.Process(pid := faults.proxy_pid(self._site)).kill()
        eventually(lambda: faults.proxy_pid(self._site) != pid)

    def clients_cut(self):
        self.relay.reset(new=self._chance.choice(["close", "hold"]))
        self._linger()
        self.relay.mend()

    def clients_traffic_swallowed(self):
        self.relay.swallow()
        self._linger()
        self.relay.mend()

    def personal_proxy_killed(self):
        if not (found := self._alone.cluster and faults.proxies_of_head(self._alone.cluster)):
            return False
        faults.kill(found)

    def scheduler_killed(self):
        tenant, cluster = self._someone()
        if not (found := cluster and self._processes(cluster.id, "scheduler")):
            return False
        tenant.doomed.add(cluster.id)
        faults.kill(found)

    def head_killed(self):
        cluster = self._alone.cluster
        if not (found := cluster and heads_in(Records().folder(cluster.id))):
            return False
        self._alone.doomed.add(cluster.id)
        faults.kill(found)

    def worker_killed(self):
        if not (worker := self._some_worker()):
            return False
        faults.kill([worker])

    def worker_retired(self):
        if not (client := self._someone()[0].client):
            return False
        with suppress(Exception):  # An earlier fault may have ended this client.
            client.retire_workers(list(client.nthreads())[:1], callback_timeout=10)

    def cluster_deleted(self):
        tenant, cluster = self._someone()
        if not cluster:
            return False
        tenant.doomed.add(cluster.id)
        with suppress(KlusterError):
            cluster.close()

    def stop_on_a_full_disk(self):
        dave = self._site.api(user="dave")
        cluster_id = dave.create(self._spec, leased=False)["id"]
        with faults.filled(self._site.state):
            assert dave.stop(cluster_id, wait=False)["status"] in ("STOPPING", "STOPPED")
        eventually(lambda: dave.describe(cluster_id)["status"] == "STOPPED", 120)

    def ctrl_c_at_a_submit(self):
        program = f"import kluster_runtime as k; k.Cluster({self._spec}, lease='1h').close()"
        env, submits = self._site.user_env(user="dave"), self._site.commands.calls
        before = len(submits(self.SUBMIT))
        command = [sys.executable, "-c", faults.HEEDS_CTRL_C + program]
        with subprocess.Popen(command, env=env) as creator:
            eventually(lambda: submits(self.SUBMIT)[before:] or creator.poll() is not None, 90)
            creator.send_signal(signal.SIGINT)

    def command_hangs(self):
        name = self._chance.choice([self.SUBMIT, self.POLL])
        first = self._chance.choice(["", '$real "$@" >/dev/null;'])
        self._site.commands.fault(name, f'rm -f "$0.fault"; {first} sleep 30')

    def disk_full(self):
        with faults.filled(self._site.state):
            self._linger()

    def nonsense(self):
        async def send(cluster):
            async with asyncio.timeout(5), faults.as_scheduler(self._site, cluster.id) as socket:
                for _ in range(100):
                    await socket.send_str(self._chance.randbytes(2000).hex())

        if not (cluster := self._someone()[1]):
            return False
        with suppress(OSError, aiohttp.ClientError):
            asyncio.run(send(cluster))


def soak(site, mischief):
    """Make the faults while the tenants work, and check that nothing was lost or leaked."""
    with mischief.relay, dask.config.set({"kluster.proxy-address": mischief.relay.address}):
        _soak(site, mischief)


def _soak(site, mischief):
    everyone, names = mischief.everyone, _faults_of(mischief)
    try:
        for tenant in everyone:
            tenant.start()
        eventually(lambda: all(tenant.published for tenant in everyone), 120)
        made = _make_faults(mischief, names)
    finally:
        site.commands.mend()
        for tenant in everyone:
            tenant.done.set()
    for tenant in everyone:
        tenant.join()
        eventually(partial(tenant.attempt, tenant.compute), 600)
        tenant.cluster.close()

    print(made, [tenant.results for tenant in everyone])
    assert [wrong for tenant in everyone for wrong in tenant.wrongs] == []
    assert sorted(made) == names or FAULTS < 200
    _assert_nothing_is_left(site, mischief._leftovers)


def _faults_of(mischief):
    return [name for name, _ in inspect.getmembers(mischief, inspect.ismethod) if name[0] != "_"]


def _make_faults(mischief, names):
    chance, made = random.Random(SEED), Counter()
    while made.total() < FAULTS:
        time.sleep(chance.uniform(0, 2))
        (name,) = chance.choices(names, [WEIGHTS.get(it, 2) for it in names])
        print(time.strftime("%T"), made.total(), name)
        if getattr(mischief, name)() is not False:
            made[name] += 1
    return made


def _assert_nothing_is_left(site, leftovers):
    users = [site.api(user=name) for name in (*USERS, "dave")]
    eventually(lambda: not (any(it.clusters() for it in users) or list_clusters()), 120)
    personal = os.environ["XDG_STATE_HOME"]
    eventually(lambda: not (leftovers() or processes_in(site.jobs) or processes_in(personal)))
    assert faults.routes(site) == []
    assert [path for pattern in SECRET_FILES for path in site.jobs.rglob(pattern)] == []
    files = [path for path in site.folder.rglob("*") if path.is_file()]
    assert [path for path in files if b"PRIVATE KEY" in path.read_bytes()] == []
    assert faults.is_whole(site)
    with closing(Store(site.state / "store.sqlite")) as store:
        assert store.not_ended() == []
