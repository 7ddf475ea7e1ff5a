"""Backends from other packages, and the choice of one."""

import os
import shutil
import sys
import tomllib

import pytest

from kluster_runtime import SpecError
from kluster_runtime.backends import ENTRY_POINTS, backend_here, make_backend
from kluster_runtime.backends.slurm import Slurm

from ..conftest import need
from ..harness import ROOT, run

EXAMPLE = ROOT / "examples/backend"


def install(folder, **backends):
    """What an installer leaves for a package's entry points."""
    (info := folder / "theirs-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1.0\n")
    lines = (f"{name} = {value}" for name, value in backends.items())
    (info / "entry_points.txt").write_text("\n".join([f"[{ENTRY_POINTS}]", *lines]))


def test_a_bad_entry_point_is_named_and_none_replaces_a_built_in_backend(tmp_path, monkeypatch):
    install(tmp_path, slurm="nowhere:Theirs", lost="nowhere:Theirs", other="builtins:dict")
    monkeypatch.syspath_prepend(tmp_path)
    assert isinstance(make_backend("slurm"), Slurm)
    for name, message in [
        ("lost", r"'lost' \(nowhere:Theirs\) does not load: No module named 'nowhere'"),
        ("other", "builtins:dict is not a subclass"),
        ("othr", "there is no 'othr'.*other"),
    ]:
        with pytest.raises(SpecError, match=message):
            make_backend(name)


@pytest.mark.parametrize(
    ("commands", "uri", "expected"),
    [
        ("qsub qstat qdel", None, "local"),
        ("qsub qstat qselect qdel flux", None, "pbs"),
        ("sbatch squeue scancel scontrol qsub qstat qdel flux", None, "slurm"),
        ("sbatch squeue scancel scontrol flux", "local:///run/mine", "flux"),
    ],
)
def test_the_backend_here_is_known_by_its_commands(commands, uri, expected, tmp_path, monkeypatch):
    for name in commands.split():
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("FLUX_URI", raising=False)
    if uri:
        monkeypatch.setenv("FLUX_URI", uri)
    assert backend_here() == expected


@pytest.mark.slow
def test_the_manuals_example_keeps_the_contract(tmp_path):
    need(shutil.which("tsp"), "Task Spooler (task-spooler)")
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    install(tmp_path, **project["entry-points"][ENTRY_POINTS])
    env = os.environ | {
        "PYTHONPATH": f"{tmp_path}:{EXAMPLE}",
        "KLUSTER_CONTRACT": "spooler",
        "KLUSTER_CONTRACT_BED": f"{{folder: {tmp_path}, patience: 60}}",
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "TS_SOCKET": f"{tmp_path}/socket",
    }
    run("tsp", "-S", "8", env=env)
    try:
        done = run(sys.executable, "-m", "pytest", "tests/contract", cwd=ROOT, env=env)
    finally:
        run("tsp", "-K", env=env)
    assert " passed" in done.stdout
