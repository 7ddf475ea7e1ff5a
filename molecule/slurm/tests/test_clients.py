"""What users and admins find on their hosts after a roll-out."""

import json

import pytest

FRAME = """
import dask.dataframe, pandas
from kluster_runtime import Cluster
with Cluster() as cluster:
    frame = dask.dataframe.from_pandas(pandas.DataFrame({"x": range(101)}), 3)
    print(cluster.get_client().compute(frame.x.sum()).result())
"""
IN_KERNEL = """
import sys
from jupyter_client.manager import run_kernel
with run_kernel(kernel_name="kluster-cpu") as kernel:
    kernel.execute_interactive(sys.argv[1], timeout=120)
"""


@pytest.fixture(scope="module")
def visitor(user, login_node):
    return user("alice", login_node)


@pytest.mark.parametrize("module", ["kluster", "kluster/cpu"])
def test_a_module_gives_a_python_with_kluster_and_pandas(visitor, module):
    assert visitor.shell(f"module load {module}; python - <<'E'{FRAME}E") == "5050"


def test_unloading_the_module_takes_it_away(visitor):
    line = (
        "before=$PATH; module load kluster; echo $PATH; module unload kluster; echo $PATH $before"
    )
    loaded, unloaded, before = visitor.shell(line).split()
    assert loaded != unloaded == before


def test_a_jupyter_kernel_starts_a_cluster(visitor):
    said = visitor.output("/shared/kluster/cpu/bin/python", "-c", IN_KERNEL, FRAME)
    assert "5050" in said.split()


def test_the_wheel_installs_into_a_users_own_environment(visitor):
    pip = "own/bin/pip install --quiet --no-index --find-links /shared/wheelhouse"
    visitor.shell(f"python3 -m venv own; module load kluster; {pip} -r $KLUSTER_REQUIREMENTS")
    assert visitor.shell("own/bin/kluster --version") == visitor.shell("kluster --version")
    assert "got 5050" in visitor.shell("own/bin/kluster verify")


def test_root_sees_everyones_clusters_and_which_jobs_are_theirs(gateway, clusters):
    listed = json.loads(gateway.check_output("kluster list --everyone --json"))
    assert {it["user"]: it["id"] for it in listed} == clusters
    header = gateway.check_output("kluster list --everyone").splitlines()[0].upper()
    assert [it for it in ("USER", "CORES", "MEMORY", "GPUS") if it not in header] == []
    for cluster in listed:
        jobs = gateway.check_output("squeue --noheader --user=%s", cluster["user"]).splitlines()
        shown = cluster["name"].replace("cluster-", "k_")
        assert [it.split()[2] for it in jobs] == [shown, shown]
