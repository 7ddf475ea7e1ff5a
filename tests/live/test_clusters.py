"""The Python API, on the local backend."""

import asyncio
import os
import subprocess
import sys
import threading
import time

import dask.array as da
import distributed
import pytest

from kluster_runtime import (
    Cluster,
    ClusterFailed,
    ClusterNotFound,
    GatewayError,
    KlusterError,
    SpecError,
    list_clusters,
)

from ..harness import eventually, group_of, processes_in, run


def logged(index, ledger, seconds):
    with ledger.open("a") as file:
        file.write(f"{index}\n")
    time.sleep(seconds)
    return index


def test_a_group_grows_from_zero_and_returns_losing_no_result(site, tmp_path):
    ledger = tmp_path / "ledger"
    with site.cluster(groups={"default": {"maximum": 2, "idle_timeout": "1s"}}) as cluster:
        client = cluster.get_client()
        assert group_of(cluster)["running"] + group_of(cluster)["pending"] == 0
        futures = client.map(logged, range(12), ledger=ledger, seconds=0.5)
        eventually(lambda: group_of(cluster)["running"] == 2)
        distributed.wait(futures)

        eventually(lambda: group_of(cluster)["running"] == 1)
        eventually(lambda: group_of(cluster)["reason"] == "holding results")
        assert client.gather(futures) == list(range(12))
        assert sorted(map(int, ledger.read_text().split())) == list(range(12))

        del futures
        eventually(lambda: group_of(cluster)["running"] == 0)
        assert client.submit(abs, client.scatter(-3)).result() == 3

    assert cluster.describe()["status"] == "STOPPED"
    assert not processes_in(site.folder_of(cluster))
    kept = {path.name for path in site.folder_of(cluster).iterdir()}
    assert {"scheduler.sh", "scheduler.0.log", "default.1.sh", "default.1.0.log"} <= kept
    assert not {"cluster.key", "scheduler.json", "default.env"} & kept
    assert "Traceback" not in cluster.get_logs()["default.1.0"]


def test_scaling_down_under_load_runs_no_task_twice(site, tmp_path):
    ledger = tmp_path / "ledger"
    with site.cluster(minimum=3, nanny=False) as cluster:
        client = cluster.get_client()
        client.wait_for_workers(3)
        futures = [
            client.submit(logged, n, ledger, 0.7, resources={"memory": 1}) for n in range(12)
        ]
        eventually(ledger.exists)
        cluster.scale(1)
        eventually(lambda: group_of(cluster)["running"] == 1)
        assert client.gather(futures) == list(range(12))
    assert sorted(map(int, ledger.read_text().split())) == list(range(12))


def test_a_result_that_no_other_worker_can_load_keeps_its_worker(site):
    class Stubborn:
        def __reduce__(self):
            return int, ("not a number",)

    with site.cluster(minimum=2, nanny=False) as cluster:
        client = cluster.get_client()
        client.wait_for_workers(2)
        held = [client.submit(Stubborn, workers=[it], pure=False) for it in client.nthreads()]
        distributed.wait(held)
        cluster.scale(1)
        eventually(lambda: "could not load" in group_of(cluster)["reason"])
        assert all(len(holders) == 1 for holders in client.who_has(held).values())
        assert len(client.nthreads()) == 2


def test_a_borrower_disconnects_and_only_close_stops(site):
    where = {"gateway": site.url, "token": site.token()}
    with site.cluster(name="shared", nanny=False) as owner:
        with pytest.raises(KlusterError, match="already"):
            site.cluster(name="shared")
        with Cluster.from_name("shared", **where) as borrowed, distributed.Client(borrowed):
            assert da.ones(10, chunks=5).sum().compute() == 10
        (listed,) = list_clusters(**where)
        assert (listed["id"], listed["status"]) == (owner.id, "RUNNING")

        with pytest.raises(SpecError, match="minimum: -1"):
            owner.scale(-1)
        with pytest.raises(SpecError, match="did you mean default"):
            owner.scale(1, group="defualt")
        owner.scale(0)
        owner.adapt(maximum=5)
        assert (group_of(owner)["minimum"], group_of(owner)["maximum"]) == (0, 5)

        Cluster.from_name(owner.id, **where).close()
    owner.close()
    assert list_clusters(**where) == []
    with pytest.raises(ClusterFailed, match="stopped on request"):
        Cluster.from_name("shared", **where)
    with pytest.raises(ClusterNotFound):
        Cluster.from_name("never-was", **where)


def test_the_api_is_asynchronous_on_request(site):
    where = {"gateway": site.url, "token": site.token(), "asynchronous": True}

    async def use():
        async with Cluster(name="awaited", nanny=False, **where) as cluster:
            await cluster.scale(1)
            client = await cluster.get_client()
            await client.wait_for_workers(1)
            assert await client.submit(abs, -2) == 2
            async with Cluster.from_name("awaited", **where) as borrowed:
                assert (await borrowed.describe())["groups"]["default"]["running"] == 1
                assert "scheduler" in await borrowed.get_logs()
            assert len(await list_clusters(**where)) == 1
        assert await list_clusters(**where) == []

    asyncio.run(use())


def test_shutting_the_client_down_stops_the_cluster(site):
    cluster = site.cluster()
    cluster.get_client().shutdown()
    assert cluster.describe()["status"] == "STOPPED"


@pytest.mark.parametrize(
    ("ending", "status"),
    [("pass", "STOPPED"), ("os.kill(os.getpid(), 9)", "STOPPED"), ("c.detach()", "RUNNING")],
    ids=["exit", "killed", "detached"],
)
def test_a_cluster_ends_with_its_owner_unless_detached(site, ending, status):
    program = (
        f"import os, kluster_runtime as k; c = k.Cluster(lease='3s'); "
        f"print(c.id, flush=True); {ending}"
    )
    done = run(sys.executable, "-c", program, env=site.user_env(), check=False)
    cluster_id, api = done.stdout.strip(), site.api()
    if status == "RUNNING":
        assert "after 1h without tasks" in done.stderr
        time.sleep(4.5)
    eventually(lambda: api.describe(cluster_id)["status"] == status)
    api.stop(cluster_id)


def test_an_idle_cluster_ends_even_with_a_client(site):
    with site.cluster(idle_timeout="1s") as cluster:
        eventually(lambda: cluster.describe()["reason"] == "idle for 1s")


def test_users_text_stays_text_and_their_secrets_stay_out_of_scripts(site, tmp_path):
    secret = "s3cret $(touch pwned) 'q' \"d\" \\ \n#SBATCH -N9"
    (tmp_path / "site.sh").write_text("false\nexport SOURCED=yes\n")
    keys = {
        "env": {"SECRET": secret, "SCRATCH": str(tmp_path)},
        "setup": f"source {tmp_path}/site.sh",
    }
    with site.cluster(local_directory="$SCRATCH/dask", nanny=False, **keys) as cluster:
        client = cluster.get_client()
        env = client.submit(lambda: dict(os.environ)).result()
        (folder,) = (tmp_path / "dask").iterdir()
        assert folder.stat().st_mode & 0o777 == 0o700
        assert "s3cret" not in subprocess.getoutput("ps axww") + str(cluster.describe())
    assert (env["SECRET"], env["SOURCED"]) == (secret, "yes")
    assert "PYTEST_VERSION" not in env
    assert not folder.exists()
    kept = [*site.folder_of(cluster).iterdir(), *site.state.glob("*.*")]
    assert not [path for path in kept if b"s3cret" in path.read_bytes()]


@pytest.mark.parametrize(
    ("scheduler", "message"),
    [
        ({"setup": ["no-such-command", "true"]}, "no-such-command: command not found"),
        ({"interface": "ib9"}, "has no 'ib9'.* lo"),
        ({"environment": {"python": "/no/python"}}, "cannot see /no/python"),
        ({"local_directory": "$NOWHERE/x"}, "NOWHERE is not set"),
    ],
)
def test_why_a_scheduler_did_not_start_reaches_the_caller(site, scheduler, message):
    with pytest.raises(ClusterFailed, match=message):
        site.cluster(scheduler=scheduler)


def test_why_workers_do_not_start_reaches_the_caller(site, caplog):
    with site.cluster(setup="echo no module foo >&2; exit 3", minimum=2) as cluster:
        with pytest.raises(ClusterFailed, match="no module foo"):
            cluster.wait_for_workers(1)
        eventually(lambda: "no module foo" in caplog.text)
        assert cluster.describe()["status"] == "RUNNING"
    assert "no module foo" in cluster.get_logs()["default.1.0"]


@pytest.mark.slow
def test_a_worker_that_keeps_running_out_of_memory_says_so(site):
    with site.cluster(memory="20MiB", minimum=1) as cluster:
        eventually(lambda: "raise memory" in str(cluster.describe()["events"]), 90)


def test_a_bad_spec_or_gateway_is_an_error_and_never_a_local_cluster(site):
    with pytest.raises(SpecError, match="offers no 'dask'"):
        site.cluster(environment="dask")
    with pytest.raises(GatewayError, match="cannot reach"):
        Cluster(gateway="http://127.0.0.1:1", token="x")
    with pytest.raises(SpecError, match="in the clear"):
        Cluster(gateway="http://example.org", token="x")


def test_ctrl_c_while_the_lease_thread_starts_stops_the_cluster(site, monkeypatch):
    start = threading.Thread.start

    def interrupted(thread):
        start(thread)
        if thread.name == "kluster-monitor":
            raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        site.cluster(name="interrupted", lease="1h")
    eventually(lambda: "interrupted" not in [it["name"] for it in site.api().clusters()], 20)
