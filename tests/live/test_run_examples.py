"""The workflows in examples/, and commands that run in another environment than the caller's."""

import os
import re
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import awkward as ak
import dask
import numpy as np
import pytest
import uproot

from ..conftest import need
from ..harness import ROOT, eventually, kluster, run
from ..htcondor_pool import new_pool
from ..slurm.test_mixed_gpus import sif  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_reanas_array_runs_on_its_old_dask_beside_a_current_cluster(site):
    if sys.version_info >= (3, 12):
        pytest.skip("Dask 2023.1.0 needs Python 3.11")
    folder = ROOT / "examples/reana_array"
    with site.cluster(minimum=1) as current, current.get_client() as client:
        kept = client.submit(lambda: dask.__version__)
        shown = site.cli("run", "-f", "reana.yaml", "--", "python", "row_means.py", cwd=folder)
        assert kept.result() == dask.__version__ != "2023.1.0"
    mean, versions = re.fullmatch(r"5000 row means, .* (\S+)\n.*: (.*)\n", shown.stdout).groups()
    assert "folder" not in shown.stderr
    assert float(mean) == pytest.approx(1, abs=0.01)
    assert versions.split() in (["2023.1.0"] * 3, ["2023.1.0"] * 4)

    other = site.cli("run", "-f", folder / "reana.yaml", sys.executable, "-V", check=False)
    assert (other.returncode, "write plain `python`" in other.stderr) == (1, True)


def test_the_command_runs_in_the_workflows_image(sif, tmp_path):  # noqa: F811
    (tmp_path / "reana.yaml").write_text(f"resources: {{dask: {{image: {sif}}}}}")
    (tmp_path / "step.py").write_text(
        "import os, distributed\n"
        "with distributed.Client(os.environ['DASK_SCHEDULER_URI']) as client:\n"
        "    print(client.submit(os.getenv, 'APPTAINER_CONTAINER').result())\n"
        "print(os.environ['APPTAINER_CONTAINER'])\n"
    )
    shown = kluster("run", "-f", "reana.yaml", "python", "step.py", cwd=tmp_path).stdout
    assert shown.splitlines() == [str(sif)] * 2


def write_events(path, count=2000):
    random = np.random.default_rng(7)

    def particles(usual_number, **more):
        numbers = random.poisson(usual_number, count)
        ranges = {"pt": (5, 120), "eta": (-3, 3), "phi": (-3, 3), "mass": (0, 10), **more}
        fields = {name: random.uniform(*it, numbers.sum()) for name, it in ranges.items()}
        return ak.unflatten(ak.zip(fields), numbers)

    events = {
        **dict.fromkeys(("run", "luminosityBlock", "event"), np.arange(count)),
        "MET_pt": random.gamma(2, 25, count),
        "MET_phi": random.uniform(-3, 3, count),
        "Electron": particles(0.6, charge=(-1, 1)),
        "Muon": particles(0.6, charge=(-1, 1)),
        "Jet": particles(6, btagCSVV2=(0, 0.7)),
    }
    with uproot.recreate(path) as file:
        file.mktree("Events", {name: ak.type(it).content for name, it in events.items()})
        file["Events"].extend(events)


def one_tag_histogram(path):
    """The example's first region, event by event and without coffea."""

    def kept(event, kind, least):
        return (event[f"{kind}_pt"] > least) & (abs(event[f"{kind}_eta"]) < 2.4)

    columns = uproot.open({path: "Events"}).arrays(
        filter_name="/Electron_|Muon_|Jet_/", library="np"
    )
    sums = []
    for values in zip(*columns.values(), strict=True):
        event = dict(zip(columns, values, strict=True))
        leptons = sum(kept(event, "Electron", 20)) + sum(kept(event, "Muon", 20))
        jets = kept(event, "Jet", 15)
        if leptons == 1 and sum(jets) >= 4 and sum(event["Jet_btagCSVV2"][jets] > 0.5) == 1:
            sums.append(sum(event["Jet_pt"][jets]))
    return np.histogram(sums, 24, (0, 600))[0].tolist()


def test_the_coffea_analysis_gives_a_serial_runs_histograms(site, tmp_path):
    """It runs on made-up events, or on the file that KLUSTER_TEST_NANOAOD names."""
    need(find_spec("coffea"), "coffea")
    if not (events := os.environ.get("KLUSTER_TEST_NANOAOD")):
        write_events(events := str(tmp_path / "events.root"))
    events, folder = str(Path(events).absolute()), ROOT / "examples/ttbar"
    analysis = sys.executable, folder / "analysis.py", events
    run(*analysis, "--serial", "--output=serial.root", cwd=tmp_path)
    site.cli("run", "-f", folder / "reana.yaml", "--", *analysis, "--chunk=70", cwd=tmp_path)
    check_histograms(tmp_path, events)


def test_the_coffea_analysis_runs_on_htcondor_with_no_shared_disk():
    """The jobs cannot read the home, with the script and the events. HTCondor sends the events."""
    need(find_spec("coffea"), "coffea")
    with new_pool(apart=True) as pool, pool.as_user():
        folder = Path(shutil.copytree(ROOT / "examples/ttbar", pool.home / "ttbar"))
        write_events(events := folder / "events.root")
        analysis = sys.executable, "analysis.py", events.name
        run(*analysis, "--serial", "--output=serial.root", cwd=folder)
        keys = "--set=backend=htcondor", "--set=directives=transfer_input_files = events.root"
        kluster("run", "-f", "reana.yaml", *keys, "--", *analysis, "--chunk=70", cwd=folder)
        check_histograms(folder, str(events))
        assert "slot1_" in eventually(lambda: pool.run("condor_history", "-af", "LastRemoteHost"))


def check_histograms(folder, events):
    serial, spread = (
        {name: it.values(flow=True).tolist() for name, it in uproot.open(path).items(cycle=False)}
        for path in (folder / "serial.root", folder / "histograms.root")
    )
    assert spread == serial
    assert len(spread) == 7 and all(map(sum, spread.values()))
    assert spread["4j1b_nominal"][1:-1] == one_tag_histogram(events)
    assert (folder / "histograms.png").read_bytes().startswith(b"\x89PNG")
