import json

import pytest

PROGRAM = """
import json, os, socket, sys
from kluster_runtime import Cluster, KlusterError

def describe():
    return {
        "uid": os.getuid(),
        "host": socket.gethostname(),
        "home": os.access("/srv/alice", os.R_OK),
        "env": dict(os.environ),
        "job_ad": open(os.environ.get("_CONDOR_JOB_AD", os.devnull)).read(),
    }

try:
    with Cluster(json.loads(sys.argv[1])) as cluster:
        client = cluster.get_client()
        worker = client.submit(describe).result(120)
        print(json.dumps({"worker": worker, "scheduler": client.run_on_scheduler(describe)}))
except KlusterError as error:
    print(json.dumps({"error": str(error)}))
"""


@pytest.fixture(scope="session")
def controller(host_named):
    return host_named("controller")


@pytest.fixture(scope="session")
def master(host_named):
    """Grid Engine's."""
    return host_named("compute")


@pytest.fixture(scope="session")
def compute_on():
    """Has Alice run a cluster from her home, and tells where its scheduler and a worker ran."""

    def run(host, **spec):
        python = "cd /srv/alice && runuser -u alice -- /opt/kluster/venv/bin/python -c %s %s"
        return json.loads(host.check_output(python, PROGRAM, json.dumps(spec)))

    return run
