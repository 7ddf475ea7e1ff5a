"""`kluster verify` exits with 3 when a job crashes, and with 1 when none gets to run."""

import os

import pytest

from ..harness import ROOT, Site, kluster
from .test_upgrade import Installation

DIE_IN_A_TASK = "async def _die(*args, **kwargs): os._exit(9)\nGroupWorker.execute = _die"
DIE_AT_A_CLIENT = "JobScheduler.add_client = lambda *args, **kwargs: __import__('os')._exit(9)"
CRASHES = {
    "worker raises": ("worker", "raise RuntimeError('broken release')", "broken release"),
    "worker exits": ("worker", "raise SystemExit(0)", "group default: job"),
    "worker dies in a task": ("worker", DIE_IN_A_TASK, "the test task failed"),
    "wrong result": ("worker", "import builtins; builtins.sum = WRONG", "got 7"),
    "scheduler cannot import": ("scheduler", "import missing_part", "has no missing_part"),
    "scheduler dies later": ("scheduler", DIE_AT_A_CLIENT, "the scheduler: job"),
}
WRONG = "lambda it, *rest, sum=sum, **keys: 7 if type(it) is range else sum(it, *rest, **keys)"


def broken_release(folder, role, line):
    installed = Installation(folder / "installed", ROOT)
    with (installed.packages / f"kluster_runtime/agent/{role}/main.py").open("a") as file:
        print(line.replace("WRONG", WRONG), file=file)
    return installed.python


def verify(site, *args):
    return site.gateway("verify", "--user=alice", *args, check=False, timeout=90)


@pytest.mark.parametrize(("role", "line", "cause"), CRASHES.values(), ids=CRASHES)
def test_a_crash_gives_3_and_its_cause_long_before_the_timeout(tmp_path, role, line, cause):
    with Site(tmp_path, python=broken_release(tmp_path, role, line)) as site:
        done = verify(site)
        assert done.returncode == 3, done.stderr
        assert cause in ("\n" + done.stderr).partition("\nError: ")[2]


def test_a_personal_head_that_crashes_gives_3(tmp_path):
    installed = Installation(tmp_path / "installed", ROOT)
    (installed.packages / "kluster_runtime/personal/head.py").write_text("raise OSError('broken')")
    env = os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    done = kluster("verify", python=installed.python, env=env, cwd=tmp_path, check=False)
    assert (done.returncode, "broken" in done.stderr) == (3, True), done.stderr


def test_a_wait_a_limit_and_a_gateway_that_is_down_give_1(tmp_path):
    (slow := tmp_path / "slow.yml").write_text("setup: sleep 60")
    (large := tmp_path / "large.yml").write_text("cores: 8")
    with Site(tmp_path, limits={"per_user": {"cores": 4}}) as site:
        waited, refused = verify(site, "-f", slow, "--timeout=8s"), verify(site, "-f", large)
    for done, words in (
        (waited, "no result within"),
        (refused, "cores"),
        (verify(site), "not run"),
    ):
        assert (done.returncode, words in done.stderr) == (1, True), done.stderr
