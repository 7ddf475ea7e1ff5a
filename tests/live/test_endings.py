"""A cluster does not end under work, and its end explains itself."""

import gc
import os
import signal
import subprocess
import sys
import time
import weakref

import dask.array as da
import distributed
import pytest
from distributed.client import FutureCancelledError

from kluster_runtime import Cluster, ClusterFailed, on
from kluster_runtime.client.api import Api

from ..harness import Site, eventually, kluster

CREATOR = """
import sys, time, kluster_runtime
cluster = kluster_runtime.Cluster(name="leased", lease="2s", nanny=False, maximum=1)
client = cluster.get_client() if sys.argv[1:] else None
print(cluster.id, flush=True)
input()
print(client.submit(abs, -1).result())
"""
WAITER = """
import time, kluster_runtime
cluster = kluster_runtime.Cluster(name="deleted", nanny=False, maximum=1)
client = cluster.get_client()
future = client.submit(time.sleep, 600)
print(flush=True)
for call in (future.result, lambda: client.submit(abs, 1), client.nthreads):
    try:
        call()
    except kluster_runtime.ClusterFailed as error:
        print(error, flush=True)
"""
# Its stop begins only after the line that drops the object.
DROPPER = """
import gc, threading, time, kluster_runtime
from kluster_runtime.client.api import Api
stop, went_on = Api.stop, threading.Event()
def slow_stop(*args, **kwargs):
    assert went_on.wait(10), "the program was held up"
    time.sleep(0.5)
    return stop(*args, **kwargs)
Api.stop = slow_stop
print(kluster_runtime.Cluster().id)
gc.collect()
went_on.set()
"""


def started(program, *arguments, env):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.Popen(command, env=env, text=True, **pipes)


def test_a_borrowers_client_keeps_a_cluster_whose_creator_was_killed(site):
    with started(CREATOR, env=site.user_env()) as creator:
        cluster = Cluster.from_name(
            creator.stdout.readline().strip(), gateway=site.url, token=site.token()
        )
        with cluster.get_client() as client:
            creator.kill()
            time.sleep(4)
            assert client.submit(abs, -1).result() == 1
    eventually(lambda: "lease of 2s" in cluster.describe()["reason"])


@pytest.mark.slow
def test_a_suspended_creator_finds_its_cluster_again(site):
    with started(CREATOR, "connected", env=site.user_env()) as creator:
        creator.stdout.readline()
        creator.send_signal(signal.SIGSTOP)
        time.sleep(8)
        creator.send_signal(signal.SIGCONT)
        assert creator.communicate("\n", timeout=60)[0] == "1\n"


@pytest.mark.parametrize("mode", ["site", "personal"])
def test_after_a_delete_calls_raise_its_reason_and_the_exit_is_quick_and_quiet(site, mode):
    env = site.user_env() if mode == "site" else dict(os.environ)
    with started(WAITER, env=env) as waiter:
        waiter.stdout.readline()
        kluster("delete", "deleted", env=env)
        # Each of Dask's own timeouts is 30 s.
        said, warned = waiter.communicate(timeout=20)
    assert [("stopped on request" in line) for line in said.splitlines()] == [True] * 3
    assert (waiter.returncode, "Traceback" in warned) == (0, False)
    assert len(warned.splitlines()) <= 2, warned


@pytest.mark.parametrize("mode", ["site", "personal"])
def test_the_slow_stop_of_a_dropped_cluster_holds_up_only_the_exit(site, mode):
    env = site.user_env() if mode == "site" else dict(os.environ)
    with started(DROPPER, env=env) as dropper:
        said, warned = dropper.communicate(timeout=60)
    assert (dropper.returncode, warned) == (0, "")
    api = site.api() if mode == "site" else Api()
    assert "stopped on request" in api.describe(said.strip())["reason"]


def test_a_dropped_cluster_that_has_ended_is_not_stopped_again(site, monkeypatch):
    cluster = site.cluster()
    site.api().stop(cluster_id := cluster.id)
    weakly = weakref.proxy(cluster)
    eventually(lambda: weakly.status.name == "closed")
    stopped = []
    monkeypatch.setattr(Api, "stop", lambda api, name, wait: stopped.append(name))
    del cluster
    gc.collect()
    assert cluster_id not in stopped


def test_an_ended_clusters_error_is_also_each_type_that_dask_would_raise(site):
    with site.cluster(nanny=False, maximum=1) as cluster, distributed.Client(cluster) as client:
        future = client.submit(time.sleep, 600)
        queue, lock = distributed.Queue(), distributed.Lock()
        lock.acquire()
        site.api().stop(cluster.id)
        calls = [
            (future.result, FutureCancelledError),
            (lambda: client.gather([future]), distributed.CancelledError),
            (lambda: client.scatter(1), OSError),
            (lambda: client.submit(abs, 1), distributed.client.ClosedClientError),
            (da.ones(4).sum().compute, ClusterFailed),
            (queue.qsize, ClusterFailed),
            (lambda: cluster.scheduler_info, ClusterFailed),
        ]
        for call, caught_as in calls:
            with pytest.raises(caught_as, match="stopped on request"):
                call()
        lock.release()


def test_a_task_that_kills_its_workers_is_still_blamed(site):
    env = {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1"}
    with site.cluster(maximum=1, env=env) as cluster, cluster.get_client() as client:
        with pytest.raises(distributed.KilledWorker):
            client.submit(os._exit, 1).result(60)
        assert client.submit(abs, -1).result(60) == 1


@pytest.mark.slow
def test_a_task_that_keeps_terminating_its_job_is_blamed_in_the_end(tmp_path):
    env = {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
    with Site(tmp_path, timers={"longest_retry": "0.5s"}) as site:
        client = site.cluster(maximum=1, nanny=False, env=env).get_client()
        with client.cluster, pytest.raises(distributed.KilledWorker):
            client.submit(lambda: (os.kill(os.getpid(), 15), time.sleep(60))).result(150)


@pytest.mark.parametrize("nanny", [True, False])
def test_a_job_that_gets_sigterm_moves_its_results_and_gives_no_wrong_one(site, tmp_path, nanny):
    def counted():
        (tmp_path / f"ran.{time.monotonic_ns()}").touch()
        return os.getpgrp()

    def status_of_a_program():
        first = not (tmp_path / "began").exists()
        script = 'touch "$0"; sleep "$1"'
        return subprocess.run(["sh", "-c", script, tmp_path / "began", str(60 * first)]).returncode

    groups = {"first": {"nanny": nanny, "maximum": 1}, "second": {"minimum": 1, "nanny": False}}
    with site.cluster(groups=groups) as cluster, cluster.get_client() as client:
        cluster.wait_for_workers(1, 60)
        done = client.submit(on("first")(counted))
        job, running = done.result(60), client.submit(on("first")(status_of_a_program))
        eventually((tmp_path / "began").exists)
        os.killpg(job, signal.SIGTERM)
        assert client.gather([done, running]) == [job, 0]
        assert len(list(tmp_path.glob("ran.*"))) == 1
        told = eventually(lambda: cluster.describe()["events"])[0]["text"]
        assert f"job first.1.0 (id {job}) ended" in told
