"""`kluster validate --script` shows each group's script, and leaves no trace."""

import json
import os

import pytest

from ..batch_systems import stand_in
from ..harness import Site, kluster

SPEC = """\
groups:
  cpu: {cores: 2, processes: 3, setup: [module load gcc], env: {KEY: s3cret}}
  gpu: {gpus: 1}
"""


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "spec.yml").write_text(SPEC)
    return tmp_path / "spec.yml"


@pytest.mark.parametrize(
    ("keys", "cores", "gpus"),
    [
        ("backend=slurm", "#SBATCH --cpus-per-task=6", "#SBATCH --gres=gpu:1"),
        ("backend=htcondor", "request_cpus = 6", "request_gpus = 1"),
        ("backend=lsf", "bsub -W 60 -n 6", "-gpu num=1"),
        ("backend=kubernetes;environment={image: dask}", "cpu: '6'", "nvidia.com/gpu: '1'"),
    ],
)
def test_a_user_sees_them_on_a_host_without_the_system(spec, tmp_path, keys, cores, gpus):
    options = [f"--set={it}" for it in keys.split(";")]
    env = os.environ | {"XDG_STATE_HOME": str(tmp_path / "state"), "PATH": str(tmp_path)}
    shown = kluster("validate", spec, "--script", *options, env=env).stdout
    cpu, gpu = shown.split("# ==== group gpu")
    assert [cores in cpu, "module load gcc" in cpu, gpus in gpu] == [True] * 3
    assert "3 worker(s), each with 2 thread(s)" in cpu
    assert "s3cret" not in shown
    assert not (tmp_path / "state").exists()


def test_a_sites_have_its_defaults_and_its_queues_limit(spec, tmp_path):
    defaults = {"group": {"queue": "short", "setup": ["echo site"], "walltime": "3h"}}
    with stand_in("pbs") as pbs, Site(tmp_path, "pbs", pbs.env, defaults=defaults) as site:
        shown = kluster("validate", spec, "--script", "--json", env=site.user_env()).stdout
        assert pbs.calls("qsub") == []
    script = json.loads(shown)["cpu"]
    assert "#PBS -q short\n#PBS -l walltime=01:00:00\n" in script
    assert script.endswith("echo site\nmodule load gcc\n")
