"""Clusters of a user whom the gateway can no longer act as. sudo and the queue are stand-ins."""

import asyncio
import os
import time
from contextlib import asynccontextmanager, closing

import pytest

from kluster_runtime import GatewayError
from kluster_runtime.backends.base import BackendError, Seen, State
from kluster_runtime.backends.local import Local
from kluster_runtime.control.accounting.counters import Failure
from kluster_runtime.control.model.description import seconds_used
from kluster_runtime.control.model.records import Job, Status
from kluster_runtime.control.reconcile import backends
from kluster_runtime.control.reconcile.controller import Controller
from kluster_runtime.control.storage.store import Store
from kluster_runtime.gateway.process import stop_clusters
from kluster_runtime.reasons import Reason
from kluster_runtime.spec.site import SiteConfig

from ..harness import Site, eventually, free_port, processes_in
from ..unit.records import running_cluster

PATIENCE = 0.5
SUDO = """\
#!/bin/sh
cat >/dev/null
[ ! -e "$0.refuses" ] || { echo "sudo: a password is required" >&2; exit 1; }
echo '{"code": 0, "out": "", "err": ""}'
"""


class Queue(Local):
    """Has one running job, 4711, and runs a command in the account for each verb."""

    private = down = cancelled = False

    async def poll(self, viewer, jobs):
        await self._command(viewer)
        seen = Seen(State.ENDED if self.cancelled else State.RUNNING, id="4711")
        return {job: seen for job in jobs if job.account is viewer or not self.private}

    async def cancel(self, account, ids):
        await self._command(account)
        self.cancelled = True

    async def _command(self, account):
        await account.run(["true"])
        if self.down:
            raise BackendError("no answer")


@pytest.fixture(params=["shown", "private"])
def queue(request, monkeypatch):
    (queue := Queue()).private = request.param == "private"
    monkeypatch.setattr(backends, "make_backend", lambda kind: queue)
    return queue


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    """While this file exists, sudo refuses."""
    (sudo := tmp_path / "sudo").write_text(SUDO)
    sudo.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return tmp_path / "sudo.refuses"


@pytest.fixture
def config(tmp_path, store, queue, refusal, monkeypatch):
    """A site's config, whose store has alice's running cluster."""
    monkeypatch.setattr("kluster_runtime.control.model.jobs._CANCEL_AGAIN", 0.1)
    times = dict.fromkeys(("since", "submitted_at", "started_at", "joined_at"), time.time())
    job = Job(name="scheduler.0", group="scheduler", tag="t", index=0, id="4711", **times)
    store.save(running_cluster(job).record.model_copy(update={"uid": os.getuid() + 1}))
    timers = dict.fromkeys(("poll_soonest", "poll_waiting", "poll_quiet"), "0.05s")
    keys = {"listen": f"127.0.0.1:{free_port()}", "state_dir": tmp_path, "backend": "local"}
    keys |= {"run_as": "sudo", "sudo": {"group": "dask"}}
    return SiteConfig.parse(keys | {"timers": timers | {"without_account": f"{PATIENCE}s"}})


@asynccontextmanager
async def controlled(config, store):
    (controller := Controller(backends.Backends(config), store)).start()
    try:
        yield controller.clusters["x"]
    finally:
        await controller.close()


async def delete(cluster, seconds=20):
    cluster.stop(Reason("stopped_by_admin", admin="root"))
    await cluster.until(lambda: cluster.record.status is Status.STOPPED, seconds)


def test_a_removed_users_cluster_runs_until_it_is_deleted_and_then_ends(
    config, store, queue, refusal, caplog
):
    async def story():
        refusal.touch()
        async with controlled(config, store) as cluster:
            await asyncio.sleep(2.5 * PATIENCE)
            assert (cluster.record.status, len(cluster.record.jobs)) == (Status.RUNNING, 1)
            await delete(cluster)
        return cluster

    cluster, record = asyncio.run(story()), store.get("x")
    assert (record.status, record.cause["jobs"]) == (Status.STOPPED, ["4711"])
    left = "stopped by the admin root; alice may still have the local jobs 4711"
    assert record.reason.startswith(left) and left in caplog.text
    assert f"a {'poll' if queue.private else 'command'} as alice failed" in caplog.text
    assert cluster.counters.failures[Failure.CLEANUP] == 1
    assert bool(cluster.counters.failures[Failure.POLL]) == queue.private
    now, later = (seconds_used(cluster, "scheduler", time.time() + it) for it in (0, 3600))
    assert now == later and now["core"][0] > 0


def test_no_job_is_given_up_for_an_outage(config, store, queue, refusal):
    async def story():
        refusal.touch()
        async with controlled(config, store) as cluster:
            await asyncio.sleep(2 * PATIENCE)
            # The directory comes back, and the batch system goes.
            refusal.unlink()
            queue.down = True
            await delete(cluster, 2.5)
            assert cluster.record.status is Status.STOPPING
            queue.down = False
            await delete(cluster)

    asyncio.run(story())
    assert queue.cancelled and store.get("x").cause["code"] == "stopped_by_admin"


def test_stopping_all_clusters_ends_a_removed_users_too(config, store, refusal):
    refusal.touch()
    count, [(record, *job)] = stop_clusters.stop_clusters(config, force=False)
    assert (count, record.user.name, job) == (1, "alice", ["local", "4711"])
    assert store.not_ended() == []


def test_only_a_forced_stop_ends_clusters_while_the_batch_system_is_down(
    config, store, queue, monkeypatch
):
    queue.down = True
    monkeypatch.setattr(stop_clusters, "_STOP_SECONDS", 0.5)
    monkeypatch.setattr(stop_clusters, "_FORCED_SECONDS", 0.5)
    with pytest.raises(GatewayError, match=r"x of alice \(x\).*--force"):
        stop_clusters.stop_clusters(config, force=False)
    assert [job[1:] for job in stop_clusters.stop_clusters(config, force=True)[1]] == [
        ("local", "4711")
    ]
    assert (store.get("x").status, store.get("x").tls_key) == (Status.STOPPED, "")


@pytest.mark.parametrize("options", [[], ["--keep-proxy"]])
def test_a_stop_tells_schedulers_to_end_where_it_cannot_cancel(tmp_path, options):
    (bash := tmp_path / "bash").write_text(
        '#!/bin/sh\ncase "$2" in "kill -TERM"*) exit 1;; esac\nexec /bin/bash "$@"\n'
    )
    bash.chmod(0o755)
    with Site(tmp_path, command_env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}) as site:
        api = site.api()
        cluster_id = api.create({}, leased=False)["id"]
        api.wait(cluster_id, lambda it: it["status"] == "RUNNING")
        said = site.gateway("stop", "--clusters", "--force", *options).stdout
        assert "1 cluster" in said and "Job left" not in said
        eventually(lambda: not processes_in(site.folder_of(cluster_id)))
        with closing(Store(site.state / "store.sqlite")) as store:
            assert store.get(cluster_id).cause == {"code": "gateway_shut_down"}
