"""dask-jobqueue's own live tests, from its installed package, against Kluster's classes."""

import json
import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from ..batch_systems import stand_in
from ..gridengine import new_cell
from ..harness import ROOT, run
from ..htcondor_pool import new_pool

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

# Each with the start of its error. docs/users/move-from-jobqueue.md says why.
EVERYWHERE = {
    "test_security": "FileNotFoundError",
    "test_security_temporary": "AttributeError",
    "test_security_temporary_defaults": "AttributeError|Failed: DID NOT WARN",
}
CANNOT_PASS = {
    "slurm": {
        "test_different_interfaces_on_scheduler_and_workers": "(?s).*eth0",
        "test_worker_name_uses_cluster_name": "AssertionError",
    },
    "htcondor": {
        "test_basic": "AttributeError: 'coroutine'",
        "test_extra_args_broken_cancel": "AttributeError: 'coroutine'",
    },
    "lsf": dict.fromkeys(
        ("test_basic", "test_adaptive", "test_adaptive_grouped"), ".*pending_jobs"
    ),
}


@pytest.mark.parametrize(
    "system",
    [
        pytest.param("slurm", marks=pytest.mark.xdist_group("testbed")),
        *("htcondor", "sge", "pbs", "lsf"),
    ],
)
def test_all_pass_but_those_that_the_manual_lists(system, request, tmp_path):
    with ExitStack() as stack:
        folder, env = tmp_path, {}
        if system == "slurm":
            request.getfixturevalue("slurm")
        elif system == "htcondor":
            folder = stack.enter_context(stack.enter_context(new_pool()).as_user()).home
        else:
            env = stack.enter_context(new_cell() if system == "sge" else stand_in(system)).env
        env = os.environ | env | {"PYTHONPATH": str(ROOT), "XDG_STATE_HOME": str(folder)}
        env["HOME"] = str(folder)  # A prologue runs in a login shell.
        options = ["-p", "tests.jobqueue.swap", "-p", "no:cacheprovider"]
        options += ["--rootdir", folder, "-c", os.devnull, "--pyargs", "dask_jobqueue.tests"]
        options += ["--system", system, *os.environ.get("KLUSTER_TEST_JOBQUEUE", "").split()]
        done = run(sys.executable, "-m", "pytest", *options, env=env, cwd=folder, check=False)
        outcomes = json.loads(Path(folder, "outcomes.json").read_text())
    print(json.dumps(outcomes, indent=1), done.stdout[-20000:])
    failed = {name: it for name, it in outcomes.items() if it != "passed"}
    expected = EVERYWHERE | CANNOT_PASS.get(system, {})
    assert failed.keys() == expected.keys()
    assert all(re.match(expected[name], failed[name]) for name in failed)
    assert outcomes.keys() >= {"test_basic", "test_cluster", "test_adapt"}
    manual = (ROOT / "docs/users/move-from-jobqueue.md").read_text()
    assert [name for name in expected if f"`{name}`" not in manual] == []
