"""A pytest plugin that runs dask-jobqueue's installed live tests against Kluster's classes.

The package has no conftest.py, so the fixtures are here. `--system` is dask-jobqueue's name for a
batch system, and `--theirs` leaves its own classes in place.
"""

import asyncio
import inspect
import json
from pathlib import Path

import dask.config
import dask_jobqueue
import pytest
from distributed.utils import LoopRunner

from kluster_runtime import jobqueue

CLASSES = {
    "slurm": "SLURMCluster",
    "htcondor": "HTCondorCluster",
    "sge": "SGECluster",
    "pbs": "PBSCluster",
    "lsf": "LSFCluster",
}
# These make no cluster, and so would pass or fail whatever Kluster does.
NO_CLUSTER = ("test_job", "test_slurm_runner")
outcomes = {}


def pytest_addoption(parser):
    parser.addoption("--system", choices=CLASSES)
    parser.addoption("--theirs", action="store_true")


def pytest_configure(config):
    for name in () if config.getoption("theirs") else jobqueue.__all__:
        setattr(dask_jobqueue, name, getattr(jobqueue, name))
    dask_jobqueue.core.JobQueueCluster = dask_jobqueue.JobQueueCluster
    dask.config.set({"jobqueue.htcondor.disk": "100MB"})


def pytest_collection_modifyitems(config, items):
    def is_live(item):
        named = [mark.args[0] for mark in item.iter_markers("env")]
        return config.getoption("system") in named or "EnvSpecificCluster" in item.fixturenames

    items[:] = [it for it in items if is_live(it) and it.originalname not in NO_CLUSTER]


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if inspect.iscoroutinefunction(test := pyfuncitem.obj):
        names = inspect.signature(test).parameters
        asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in names}))
        return True
    return None


def pytest_runtest_makereport(item, call):
    if call.excinfo or call.when == "call":
        outcomes.setdefault(item.name, call.excinfo.exconly()[:300] if call.excinfo else "passed")
        Path("outcomes.json").write_text(json.dumps(outcomes))


@pytest.fixture
def EnvSpecificCluster(request):
    return getattr(dask_jobqueue, CLASSES[request.config.getoption("system")])


@pytest.fixture
def loop():
    runner = LoopRunner()
    runner.start()
    yield runner.loop
    runner.stop()
