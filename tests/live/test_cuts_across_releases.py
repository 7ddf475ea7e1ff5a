"""Clients resume on other Dask releases, and go on as Dask's own where their scheduler cannot."""

import sys

import dask
import distributed
import pytest

from ..harness import ROOT, eventually, run
from ..relay import Relay
from .test_changed_dask import dask_without
from .test_versions import python_with

CLIENT = """
import runpy, sys, time
import dask, distributed
from kluster_runtime import Cluster

relay = runpy.run_path(sys.argv[1])["Relay"](int(sys.argv[2]))
dask.config.set({"kluster.proxy-address": relay.address})
with Cluster(environment={"dask": dask.__version__}, nanny=False, maximum=1) as cluster:
    client = cluster.get_client()
    held = client.scatter(b"x" * 2**21)
    with distributed.Lock("held"):
        running = client.submit(lambda it: time.sleep(1) or it * 2, held)
        relay.reset()
        later = client.submit(len, running)
        time.sleep(2)
        relay.mend()
    print(len(running.result()), later.result())
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("release", ["2023.1.0", "2025.5.0"])
def test_a_client_of_an_older_dask_resumes(site, release):
    if release < "2025" and sys.version_info >= (3, 12):
        pytest.skip("Dask 2023.1.0 needs Python 3.11")
    arguments = ROOT / "tests/relay.py", site.port
    done = run(python_with(release), "-c", CLIENT, *arguments, env=site.user_env())
    assert done.stdout.split() == [str(2**22)] * 2
    assert ("is back" in done.stderr, "Traceback" in done.stderr) == (True, False), done.stderr


def test_with_a_scheduler_that_keeps_no_sessions_a_cut_costs_only_the_futures(site, tmp_path):
    scheduler = {"env": dask_without(tmp_path, "handshake_configuration")}
    with (
        Relay(site.port) as relay,
        dask.config.set({"kluster.proxy-address": relay.address}),
        site.cluster(scheduler=scheduler, nanny=False, maximum=1) as cluster,
    ):
        client = cluster.get_client()
        distributed.wait(lost := client.submit(abs, -1))
        relay.reset()
        eventually(lambda: client.status == "connecting")
        relay.mend()
        eventually(lost.cancelled)
        with pytest.raises(distributed.CancelledError, match="connection to the scheduler"):
            lost.result()
        assert client.submit(abs, -2).result(30) == 2
        assert "so resuming after a cut is off" in str(cluster.describe()["events"])
