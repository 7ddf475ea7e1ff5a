"""The scale benchmark, small: the real gateway and store, with simulated Slurm and agents."""

import json
import sys

import pytest

from ..harness import ROOT, run


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_many_clusters_take_no_more_polls_than_one_and_a_restart_submits_nothing():
    printed = run(sys.executable, ROOT / "benchmarks/scale.py", 20, "--seconds", 10).stdout
    found = json.loads(printed)
    assert found["quiet"]["polls"] <= 1  # One in 30 s.
    assert found["submits_after_restart"] == 0
