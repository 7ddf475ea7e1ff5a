"""A script with a prologue and a GPU group, on real HTCondor and Grid Engine."""

import os
import sys

import pytest

from ..gridengine import new_cell
from ..harness import eventually, processes_in, run
from ..htcondor_pool import new_pool

pytestmark = pytest.mark.slow

SCRIPT = """\
import os
from distributed import Client
from kluster_runtime import on
from kluster_runtime.jobqueue import {name}

cluster = {name}(
    cores=2, memory="1GiB", job_script_prologue=["source env.sh"], log_directory="logs", {more}
    groups={{"gpu": {{"gpus": 1, "gpu_check": False}}}},
)
print(cluster.job_script())
cluster.scale(jobs=1)
client = Client(cluster)
client.wait_for_workers(2, timeout=90)
print("found", client.submit(os.getenv, "MINE").result())
print("found", client.submit(on("gpu")(os.getenv), "MINE").result(90) + " on a GPU")
"""


def check(folder, name, more, request, env):
    (folder / "env.sh").write_text("export MINE=here\n")
    (folder / "script.py").write_text(SCRIPT.format(name=name, more=more))
    done = run(sys.executable, "-W", "error:Kluster", "script.py", cwd=folder, env=env)
    assert request in done.stdout
    assert done.stdout.endswith("found here\nfound here on a GPU\n")
    # The script has not closed its cluster.
    (logs,) = (folder / "logs").iterdir()
    assert (logs.is_symlink(), (logs / "default.1.0.log").exists()) == (False, True)
    eventually(lambda: processes_in(folder) == [])


def test_on_htcondor():
    with new_pool() as pool, pool.as_user():
        check(pool.home, "HTCondorCluster", 'disk="100MB",', "request_cpus = 2", os.environ)


def test_on_grid_engine(tmp_path):
    with new_cell() as cell:
        env = os.environ | cell.env | dict.fromkeys(("HOME", "XDG_STATE_HOME"), str(tmp_path))
        check(tmp_path, "SGECluster", "", "-l h_rt=1800", env)
