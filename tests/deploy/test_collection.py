"""The whole path: the collection rolls a gateway out, and an analysis runs on it through Slurm."""

import json
import re
import subprocess
import sys

import awkward as ak
import numpy as np
import pytest
import uproot

from ..harness import ROOT, free_port, processes_in, run

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def playbook(slurm, tmp_path, env):
    """Runs the installed collection's playbooks, from outside the checkout."""
    options = {"cwd": tmp_path, "env": env, "stdin": subprocess.DEVNULL}
    run("ansible-galaxy", "collection", "build", ROOT, **options)
    archive = next(tmp_path.glob("kluster-dask-*.tar.gz"))
    run("ansible-galaxy", "collection", "install", "--offline", archive, **options)

    installed = tmp_path / "home/.ansible/collections/ansible_collections/kluster/dask"
    with_slurm = tmp_path / "slurm.ini"
    with_slurm.write_text("[kluster_slurm]\nlocalhost\n")
    inventory = ["-i", installed / "inventories/local", "-i", with_slurm]
    site = {
        "kluster_gateway_port": free_port(),
        "kluster_slurm_conf": env["SLURM_CONF"],
        "kluster_slurm_queue": "cpu",
        # The analysis needs uproot on the workers.
        "kluster_gateway_config": {"defaults": {"environment": {"python": sys.executable}}},
    }

    def play(name, *args, **variables):
        extra = ["-e", json.dumps(site | variables)]
        command = ["ansible-playbook", *inventory, f"kluster.dask.{name}", *extra, *args]
        return run(*command, **options).stdout

    yield play
    if (tmp_path / "home/.config/kluster/gateway.yml").exists():
        play("uninstall")


def write_events(path, count=4000):
    """Returns what reading them serially gives."""
    random = np.random.default_rng(7)
    met, jet_counts = random.gamma(2, 25, count), random.poisson(3, count)
    jet_pt = random.exponential(35, jet_counts.sum())
    with uproot.recreate(path) as file:
        file.mktree("Events", {"MET_pt": "float64", "Jet_pt": "var * float64"})
        file["Events"].extend({"MET_pt": met, "Jet_pt": ak.unflatten(jet_pt, jet_counts)})
    return np.histogram(met, bins=10, range=(0, 200))[0], (jet_pt > 40).sum()


def test_it_rolls_out_computes_on_slurm_and_uninstalls(playbook, tmp_path, env):
    def example(name, *args):
        return run(sys.executable, ROOT / "examples" / name, *args, cwd=tmp_path, env=env).stdout

    def queue():
        """The jobs of this gateway."""
        return [it for it in run("squeue", "-h", "-o", "%Z").stdout.split() if str(state) in it]

    state = tmp_path / "home/.local/state/kluster/gateway"
    playbook("site", "--skip-tags=verify")
    assert "got 5050" in playbook("verify")

    histogram, jets = write_events(tmp_path / "events.root")
    shown = example("nanoaod.py", "events.root", "--plot", "met.png")
    assert f"0-200 GeV: {' '.join(map(str, histogram))}\n" in shown
    assert f"Jet_pt > 40: {jets}\n" in shown
    assert int(re.search(r"on (\d+) workers", shown)[1]) >= 2
    assert (tmp_path / "met.png").read_bytes().startswith(b"\x89PNG")
    assert queue() == []

    mean = re.fullmatch(r"5000 row means, which average (\S+)\n", example("array_mean.py"))
    assert float(mean[1]) == pytest.approx(1, abs=0.01)

    run(sys.executable, "-m", "kluster_runtime", "create", env=env)
    assert len(queue()) == 1
    playbook("uninstall")
    assert (queue(), processes_in(tmp_path)) == ([], [])
    assert (state / "store.sqlite").exists()
    playbook("uninstall", kluster_gateway_purge=True)
    assert not state.exists()
