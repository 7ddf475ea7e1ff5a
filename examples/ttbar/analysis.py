"""Top-quark pairs in CMS NanoAOD with coffea, in the manner of the Analysis Grand Challenge.

    kluster run -f reana.yaml -- python analysis.py EVENTS.root
    python analysis.py --serial EVENTS.root

Events need one lepton and four jets. Those with one b-tag fill the jets' summed momentum, and
those with more the mass of the top candidate, each at three jet energy scales. The cuts are looser
than the Challenge's, so that a small file fills both. It needs the extra `coffea`, also on
the workers, and they must see the files under the names given. An HTCondor pool with no shared disk
reads them from URLs, or is sent them:

    kluster run -f reana.yaml --set backend=htcondor \\
        --set 'directives=transfer_input_files = EVENTS.root' -- python analysis.py EVENTS.root
"""

import argparse
import os
from contextlib import ExitStack
from pathlib import Path

import awkward as ak
import numpy as np
import uproot
from coffea import processor
from coffea.nanoevents import NanoAODSchema
from distributed import Client
from hist import Hist

LEPTON_PT, JET_PT, MOST_ETA, B_TAG = 20, 15, 2.4, 0.5
JET_SCALES = {"nominal": 1.0, "scale_up": 1.03, "scale_down": 0.97}


class TopPairs(processor.ProcessorABC):
    def process(self, events: ak.Array) -> dict:
        leptons = sum(
            ak.sum((kind.pt > LEPTON_PT) & (abs(kind.eta) < MOST_ETA), axis=1)
            for kind in (events.Electron, events.Muon)
        )
        histograms = {"met": filled(events.MET.pt, 10, 200, "Missing transverse momentum")}
        for variation, scale in JET_SCALES.items():
            jets = scaled(events.Jet, scale)
            jets = jets[(jets.pt > JET_PT) & (abs(jets.eta) < MOST_ETA)]
            jets = jets[(leptons == 1) & (ak.num(jets) >= 4)]
            tags = ak.sum(jets.tagged, axis=1)
            summed, mass = ak.sum(jets[tags == 1].pt, axis=1), top_mass(jets[tags >= 2])
            histograms[f"4j1b_{variation}"] = filled(summed, 24, 600, "Summed jet momentum")
            histograms[f"4j2b_{variation}"] = filled(mass, 24, 600, "Mass of the top candidate")
        return histograms

    def postprocess(self, accumulator: dict) -> dict:
        return accumulator


def scaled(jets: ak.Array, scale: float) -> ak.Array:
    fields = {"pt": jets.pt * scale, "eta": jets.eta, "phi": jets.phi, "mass": jets.mass * scale}
    return ak.zip(
        fields | {"tagged": jets.btagCSVV2 > B_TAG},
        with_name="PtEtaPhiMLorentzVector",
        behavior=jets.behavior,
    )


def top_mass(jets: ak.Array) -> ak.Array:
    """That of the three jets with the most transverse momentum together, one of them tagged."""
    one, two, three = ak.unzip(ak.combinations(jets, 3))
    candidates = (one + two + three)[one.tagged | two.tagged | three.tagged]
    return ak.flatten(candidates.mass[ak.argmax(candidates.pt, axis=1, keepdims=True)], axis=None)


def filled(values: ak.Array, bins: int, top: float, label: str) -> Hist:
    return Hist.new.Reg(bins, 0, top, label=f"{label} (GeV)").Double().fill(np.asarray(values))


def draw(histograms: dict[str, Hist], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, region in zip(figure.subplots(1, 2), ("4j1b", "4j2b"), strict=True):
        for variation in JET_SCALES:
            histogram = histograms[f"{region}_{variation}"]
            axes.stairs(*histogram.to_numpy(), label=variation)
        axes.set(title=region, xlabel=histogram.axes[0].label, ylabel="Events")
        axes.legend()
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", help="NanoAOD files: paths or URLs")
    parser.add_argument("--serial", action="store_true", help="in this process, with no cluster")
    parser.add_argument("--chunk", type=int, default=100_000, help="events in each task")
    parser.add_argument("--output", type=Path, default=Path("histograms.root"))
    args = parser.parse_args()
    if not (args.serial or "DASK_SCHEDULER_URI" in os.environ):
        parser.error("there is no cluster; start this with `kluster run`, or add --serial")
    if args.chunk < 1:
        parser.error("--chunk must be at least 1")
    for name in args.files:
        if "://" not in name and not Path(name).is_file():
            parser.error(f"there is no file {name}")

    NanoAODSchema.warn_missing_crossrefs = False
    with ExitStack() as stack:
        executor = processor.IterativeExecutor(status=False)
        if not args.serial:
            client = stack.enter_context(Client(os.environ["DASK_SCHEDULER_URI"]))
            executor = processor.DaskExecutor(client=client, status=False)
        runner = processor.Runner(executor, schema=NanoAODSchema, chunksize=args.chunk)
        histograms = runner({"ttbar": args.files}, treename="Events", processor_instance=TopPairs())

    with uproot.recreate(args.output) as output:
        for name, histogram in sorted(histograms.items()):
            output[name] = histogram
            print(f"{name}:", *histogram.values().astype(int))
    draw(histograms, args.output.with_suffix(".png"))


if __name__ == "__main__":
    main()
