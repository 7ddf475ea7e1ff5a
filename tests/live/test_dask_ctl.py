"""The real dask-ctl, on the newest Dask that it runs on."""

import os
import sys

import pytest

from ..harness import ROOT, run

SPEC = "version: 1\nmodule: kluster_runtime\nclass: Cluster\nkwargs: {name: ctl, nanny: false}\n"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_dask_ctl_creates_lists_scales_gets_and_deletes(tmp_path):
    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "install", ROOT, "dask-ctl", "distributed==2026.3.0", "setuptools<80")
    (tmp_path / "spec.yml").write_text(SPEC)
    env = os.environ | {"DASK_CTL__DISABLE_DISCOVERY": "['proxycluster']", "COLUMNS": "300"}

    def ctl(*args):
        return run(programs / "dask", "cluster", *args, env=env, cwd=tmp_path).stdout

    assert "Created cluster ctl" in ctl("create", "-f", "spec.yml")
    try:
        assert "Scaled cluster ctl to 2" in ctl("scale", "ctl", 2)
        (row,) = [line.split() for line in ctl("list").splitlines() if "gateway://" in line]
        assert (row[0], row[3:6], row[-1]) == ("ctl", ["kluster", "2", "2"], "Running")
        program = "from dask_ctl.lifecycle import *; client = get_cluster('ctl').get_client()"
        program += "; print(client.submit(abs, -1).result())"
        assert run(programs / "python", "-c", program, env=env, cwd=tmp_path).stdout == "1\n"
    finally:
        assert "Deleted" in ctl("delete", "ctl")
    assert "gateway://" not in ctl("list")
