"""A cut in a client's connection loses nothing. A relay before the gateway makes the cuts."""

import asyncio
import logging
import os
import signal
import time

import dask
import dask.array as da
import distributed
import numpy as np
import psutil
import pytest

from kluster_runtime import Cluster, ClusterFailed, GatewayError
from kluster_runtime.client import monitor, resuming, route
from kluster_runtime.client.api import in_a_thread
from kluster_runtime.gateway.tls import ensure_certificate

from .. import faults
from ..harness import Site, eventually, group_of
from ..relay import Relay
from .test_endings import started

LEAN = {"nanny": False, "maximum": 1}
BORROWER = """
import sys, kluster_runtime
client = kluster_runtime.Cluster.from_name(sys.argv[1]).get_client(set_as_default=False)
future = client.submit(abs, -1, key="borrowers")
print(future.result(), flush=True)
input()
"""
OWNER = """
import sys, time, kluster_runtime
with kluster_runtime.Cluster(lease=sys.argv[1], nanny=False, maximum=1) as cluster:
    client = cluster.get_client()
    client.submit(abs, -1).result()
    future = client.submit(lambda it: time.sleep(it) or "done", float(sys.argv[2]))
    time.sleep(0.2)
    print(cluster.id, flush=True)
    try:
        print(future.result())
    except Exception as error:
        print(error)
"""


@pytest.fixture
def relay(site):
    with Relay(site.port) as relay, dask.config.set({"kluster.proxy-address": relay.address}):
        yield relay


@pytest.fixture
def told(caplog):
    """What the user has been told of the connection. No library may have warned of anything."""

    def lines():
        warned = [it for it in caplog.records if it.levelno >= logging.WARNING]
        assert [it.getMessage() for it in warned if it.exc_info or it.name != "kluster"] == []
        return [
            word for it in warned for word in ("lost", "back") if f"is {word}" in it.getMessage()
        ]

    loggers = [logging.getLogger(it) for it in ("kluster", "distributed")]
    for logger in (it for it in loggers if not it.propagate):
        logger.addHandler(caplog.handler)
    yield lines
    for logger in loggers:
        logger.removeHandler(caplog.handler)


@pytest.fixture
def impatient(monkeypatch):
    """The client's times, a fifth as long. The scheduler keeps its own."""
    monkeypatch.setattr(resuming, "SILENCE", 3)
    monkeypatch.setattr(resuming, "_ATTEMPT_SECONDS", 2)
    monkeypatch.setattr(route, "_NO_ANSWER", 1)


@pytest.fixture(scope="module")
def shared(site):
    with site.cluster(minimum=1, maximum=1, cores=2, nanny=False) as cluster:
        cluster.wait_for_workers(1, 60)
        yield cluster


@pytest.fixture
def borrowed(site, shared, relay):
    with Cluster.from_name(shared.id, gateway=site.url, token=site.token()) as cluster:
        yield cluster


@pytest.fixture
def onlooker(shared):
    """A client that is never cut."""
    with shared.get_client(set_as_default=False) as client:
        yield client


def keys_on(client):
    return client.run_on_scheduler(lambda dask_scheduler: set(dask_scheduler.tasks))


def noted(folder, name, until=None):
    with (folder / "runs").open("a") as runs:
        print(name, file=runs)
    while until and not (folder / until).exists():
        time.sleep(0.02)
    return 1 / 0 if name == "fails" else name


def runs(folder):
    return sorted((folder / "runs").read_text().split()) if (folder / "runs").exists() else []


@pytest.mark.parametrize("cut", ["reset", "swallow"])
def test_all_that_is_done_around_a_cut_happens_once(
    borrowed, onlooker, relay, told, impatient, tmp_path, cut
):
    client = borrowed.get_client()
    dropped = client.submit(abs, -1, key="dropped")
    cancelled = client.submit(abs, -2, key="cancelled")
    distributed.wait([dropped, cancelled])
    ends, fails = (client.submit(noted, tmp_path, it, "cut") for it in ("ends", "fails"))
    queue = distributed.Queue()
    eventually(lambda: len(runs(tmp_path)) == 2)
    under_way = [
        in_a_thread(ends.result),
        in_a_thread(lambda: len(distributed.wait([ends, fails]).done)),
        in_a_thread(lambda: len(list(distributed.as_completed([ends, fails])))),
        in_a_thread(lambda: [*client.run(noted, tmp_path, "run", "cut").values()]),
    ]
    eventually(lambda: len(runs(tmp_path)) == 3)
    getattr(relay, cut)()
    (tmp_path / "cut").touch()
    del dropped
    cancelled.cancel()
    array = np.ones(10**5)
    total, later = client.submit(np.sum, array), client.submit(noted, tmp_path, "later")
    under_way += [
        in_a_thread(lambda: client.scatter(5).result()),
        in_a_thread(lambda: queue.put(7)),
        in_a_thread(da.ones(6, chunks=2).sum().compute),
    ]
    eventually(told)
    time.sleep(0.2)
    array[:] = 0
    relay.mend()
    assert [it.result(60) for it in under_way] == ["ends", 2, 2, ["run"], 5, None, 6]
    assert client.gather([total, later]) == [10**5, "later"]
    assert isinstance(fails.exception(), ZeroDivisionError)
    assert runs(tmp_path) == ["ends", "fails", "later", "run"]
    assert (queue.qsize(), keys_on(onlooker) & {"dropped", "cancelled"}) == (1, set())
    assert told() == ["lost", "back"]


def test_a_transfer_goes_on_from_where_each_cut_left_it(borrowed, relay, told):
    size = 40 * 2**20
    client = distributed.Client(borrowed)
    array = np.random.default_rng(0).integers(256, size=size, dtype="u1")
    relay.rate = size / 2
    with client:
        there_and_back = in_a_thread(lambda: client.scatter(array).result())
        for part in (0.3, 0.7, 1.3, 1.7):
            eventually(lambda part=part: relay.carried > part * size)
            relay.reset(new="pass")
        assert (there_and_back.result(60) == array).all()
    assert relay.carried < 2.9 * size
    assert told() == ["lost", "back"] * 4


def test_an_asynchronous_client_resumes(site, shared, relay, told):
    async def work():
        found = Cluster.from_name(
            shared.id, gateway=site.url, token=site.token(), asynchronous=True
        )
        async with found as cluster, cluster.get_client() as client:
            future = client.submit(lambda: time.sleep(0.5) or 1)
            await asyncio.sleep(0.2)
            relay.reset()
            asyncio.get_running_loop().call_later(1, relay.mend)
            return await future

    assert (asyncio.run(work()), told()) == (1, ["lost", "back"])


@pytest.mark.slow
def test_a_busy_scheduler_is_no_cut(borrowed, told, impatient):
    client = borrowed.get_client()
    assert client.run_on_scheduler(lambda: time.sleep(8) or 1) == 1
    assert told() == []


@pytest.mark.slow
def test_a_task_that_is_left_with_a_busy_scheduler_runs(borrowed, impatient, tmp_path):
    with borrowed.get_client() as client:
        in_a_thread(lambda: client.run_on_scheduler(lambda: time.sleep(9)))
        time.sleep(6)
        distributed.fire_and_forget(client.submit(noted, tmp_path, "left"))
    assert eventually(lambda: runs(tmp_path)) == ["left"]


@pytest.mark.slow
def test_a_slow_transfer_is_no_cut(borrowed, relay, told, impatient):
    client = borrowed.get_client()
    relay.rate = 100_000
    assert len(client.submit(os.urandom, 500_000).result()) == 500_000
    assert told() == []


def test_a_client_that_closes_frees_at_once(borrowed, onlooker):
    with borrowed.get_client() as client:
        distributed.wait(held := client.submit(abs, -1, key="held"))
    eventually(lambda: held.key not in keys_on(onlooker), 5)


@pytest.mark.parametrize("cut", ["reset", "swallow"])
def test_closing_during_a_cut_is_quick(borrowed, relay, told, cut):
    client = borrowed.get_client()
    future = client.submit(abs, -3)
    distributed.wait(future)
    getattr(relay, cut)()
    waiting = in_a_thread(future.result)
    time.sleep(0.2)
    began = time.monotonic()
    client.close()
    assert waiting.exception(5)
    assert time.monotonic() < began + 8
    assert "back" not in told()


def test_a_client_by_address_resumes_too_and_two_clients_tell_of_one_cut(borrowed, relay, told):
    with distributed.Client(borrowed.scheduler_address) as client:
        futures = [it.submit(abs, -1) for it in (client, borrowed.get_client())]
        relay.reset()
        time.sleep(0.5)
        relay.mend()
        assert ([it.result(30) for it in futures], told()) == ([1, 1], ["lost", "back"])


@pytest.mark.slow
def test_a_lock_stays_its_holders_through_a_cut(site, relay):
    brief = {"distributed.scheduler.locks.lease-timeout": "4s"}
    env = {"DASK_DISTRIBUTED__SCHEDULER__LOCKS__LEASE_VALIDATION_INTERVAL": "200ms"}
    with dask.config.set(brief), site.cluster(scheduler={"env": env}) as cluster:
        cluster.get_client()
        with distributed.Lock("held") as lock:
            relay.reset()
            time.sleep(5)
            relay.mend()
            assert not distributed.Lock(lock.name).acquire(timeout=0.1)


def test_an_owner_that_exits_without_closing_is_quick_and_quiet(site):
    program = "import kluster_runtime as k; client = k.Cluster().get_client(); print(flush=True)"
    with started(program, env=site.user_env()) as owner:
        owner.stdout.readline()
        assert owner.communicate(timeout=10) == ("", "")


def test_a_program_that_exits_without_closing_frees_at_once(site, shared, onlooker):
    with started(BORROWER, shared.id, env=site.user_env()) as borrower:
        assert borrower.communicate("\n", timeout=60) == ("1\n", "")
    eventually(lambda: "borrowers" not in keys_on(onlooker), 5)


def test_after_the_lease_futures_are_freed_and_a_late_client_hears_why(site):
    with site.cluster(lease="3s", **LEAN) as cluster, Relay(site.port) as relay:
        onlooker = cluster.get_client()
        with dask.config.set({"kluster.proxy-address": relay.address}):
            borrowed = Cluster.from_name(cluster.id, gateway=site.url, token=site.token())
        with borrowed, borrowed.get_client() as client:
            distributed.wait(held := client.submit(abs, -1))
            relay.reset()
            time.sleep(2)
            assert held.key in keys_on(onlooker)
            eventually(lambda: held.key not in keys_on(onlooker))
            relay.mend()
            for _ in "12":  # A call that waits for the connection, and one that comes after it.
                with pytest.raises(Exception, match="longer than its lease of 3s"):
                    held.result(40)
            assert client.submit(abs, -2).result(30) == 2


@pytest.mark.slow
def test_a_client_that_cannot_return_gives_up_with_the_cause(site, relay, monkeypatch):
    monkeypatch.setattr(resuming, "_LEAST_PATIENCE", 1)
    with site.cluster(lease="2s", **LEAN) as cluster:
        client = cluster.get_client()
        future = client.submit(time.sleep, 600)
        relay.reset()
        for call in (future.result, client.nthreads, da.ones(2).sum().compute):
            with pytest.raises(ClusterFailed, match="longer than its lease of 2s"):
                call()
        relay.mend()
        assert cluster.get_client().run_on_scheduler(lambda: 1) == 1


def test_a_cluster_that_ends_during_a_cut_gives_its_reason(site, relay):
    with site.cluster(**LEAN) as cluster:
        future = cluster.get_client().submit(time.sleep, 600)
        relay.swallow()
        site.api().stop(cluster.id)
        with pytest.raises(ClusterFailed, match="stopped on request"):
            future.result(10)


@pytest.mark.slow
def test_an_owner_that_is_cut_off_keeps_its_cluster_and_its_workers_follow_the_work(site, told):
    groups = {"default": LEAN | {"idle_timeout": "1s"}}
    with Relay(site.port) as relay:
        through = {"gateway": f"http://{relay.address}", "token": site.token()}
        with Cluster(groups=groups, idle_timeout="6s", **through) as cluster:
            client = cluster.get_client()
            future = client.submit(abs, -1)
            time.sleep(0.2)
            relay.reset()
            eventually(lambda: site.api().describe(cluster.id)["groups"]["default"]["running"])
            time.sleep(12)
            relay.mend()
            assert (future.result(30), told()) == (1, ["lost", "back"])
            del future
            eventually(lambda: not group_of(cluster)["running"])


@pytest.mark.slow
def test_the_lease_is_renewed_after_a_request_has_vanished(site):
    relay = Relay(site.port)
    with (
        relay,
        Cluster(lease="12s", gateway=f"http://{relay.address}", token=site.token()) as owned,
    ):
        relay.swallow()
        time.sleep(3)
        relay.mend()
        time.sleep(12)
        assert owned.describe()["status"] == "RUNNING"


def test_a_stop_does_not_wait_out_a_silent_gateway(site, monkeypatch):
    monkeypatch.setattr(monitor, "_STOP_PATIENCE", 1)
    with Relay(site.port) as relay:
        cluster = Cluster(gateway=f"http://{relay.address}", token=site.token())
        relay.swallow()
        with pytest.raises(GatewayError, match="does not answer"):
            cluster.close()
        relay.mend()
        cluster.close()
    assert site.api().describe(cluster.id)["status"] == "STOPPED"


@pytest.mark.slow
def test_ctrl_c_during_a_cut_ends_the_program_soon(site):
    with Relay(site.port) as relay:
        env = site.user_env() | {"DASK_KLUSTER__GATEWAY": f"http://{relay.address}"}
        with started(faults.HEEDS_CTRL_C + OWNER, "1m", "600", env=env) as owner:
            cluster_id = owner.stdout.readline().strip()
            relay.swallow()
            owner.send_signal(signal.SIGINT)
            assert "does not answer" in owner.communicate(timeout=25)[1]
    site.api().stop(cluster_id)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["site", "personal"])
def test_a_frozen_client_goes_on_whatever_its_lease(site, mode):
    env = site.user_env() if mode == "site" else dict(os.environ)
    with started(OWNER, "2s", "5", env=env) as owner:
        owner.stdout.readline()
        owner.send_signal(signal.SIGSTOP)
        time.sleep(25)  # Longer than the silence after which a client connects again.
        owner.send_signal(signal.SIGCONT)
        said, warned = owner.communicate(timeout=40)
    assert ("done" in said, "Traceback" in warned) == (True, False), warned


def test_a_killed_owners_cluster_ends_after_one_lease(site):
    with started(OWNER, "4s", "600", env=site.user_env()) as owner:
        cluster_id = owner.stdout.readline().strip()
        owner.kill()
    killed_at, api = time.monotonic(), site.api()
    eventually(lambda: "lease of 4s" in api.describe(cluster_id)["reason"])
    assert 3 < time.monotonic() - killed_at < 8


@pytest.mark.slow
def test_a_blocked_event_loop_is_no_cut(site, told):
    async def work():
        async with site.cluster(lease="2s", asynchronous=True, **LEAN) as cluster:
            future = (await cluster.get_client()).submit(abs, -1)
            await distributed.wait(future)
            time.sleep(25)
            return await future

    assert (asyncio.run(work()), told()) == (1, [])


def test_a_personal_clusters_client_outlives_the_heads_proxy(told):
    with Cluster(**LEAN) as cluster:
        distributed.wait(future := cluster.get_client().submit(abs, -1))
        faults.kill(faults.proxies_of_head(cluster))
        assert (future.result(30), told()) == (1, ["lost", "back"])


@pytest.mark.slow
def test_a_renewed_certificate_loses_nothing(tmp_path, told):
    def renew():
        """As the roles do: the gateway gets the pair, and clients the certificate."""
        for name in ("crt", "key"):
            (tmp_path / name).unlink(missing_ok=True)
        ensure_certificate(tmp_path / "crt", tmp_path / "key", "127.0.0.1")

    renew()
    with (
        Site(tmp_path, tls={"cert_file": "crt", "key_file": "key"}) as site,
        dask.config.set({"kluster.ca-file": str(tmp_path / "crt")}),
        site.cluster(**LEAN) as cluster,
    ):
        future = cluster.get_client().submit(noted, tmp_path, "once", "renewed")
        eventually(lambda: runs(tmp_path))
        proxy = psutil.Process(faults.proxy_pid(site))
        site.gateway("stop", "--keep-proxy")
        renew()
        site.start()
        assert faults.proxy_pid(site) != proxy.pid
        (tmp_path / "renewed").touch()
        assert (future.result(60), runs(tmp_path), told()) == ("once", ["once"], ["lost", "back"])
        eventually(lambda: in_a_thread(cluster.describe).exception() is None, 10)
