"""Runs the roles' Molecule scenarios."""

import subprocess
import sys

from .harness import ROOT, run

# These end with the second run, which must change nothing.
WITHOUT_TESTS = ("image_role", "kubernetes_role")


def assert_scenario_passes(scenario, env):
    command = [sys.executable, "-m", "molecule", "test", "--scenario-name", scenario]
    done = run(*command, cwd=ROOT, env=env | {"NO_COLOR": "1"}, stdin=subprocess.DEVNULL)
    proof = "idempotence: Executed: Successful" if scenario in WITHOUT_TESTS else " passed"
    assert proof in done.stdout + done.stderr
