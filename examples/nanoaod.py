"""Missing transverse momentum and a jet count from a CMS NanoAOD file, in chunks on a cluster.

    python examples/nanoaod.py EVENTS.root --plot met.png

The workers need uproot, and must see the file under the same path.
"""

import argparse
from pathlib import Path

import numpy as np
import uproot
from distributed import get_worker
from matplotlib.figure import Figure

from kluster_runtime import Cluster

MET_EDGES = np.linspace(0, 200, 11)
JET_THRESHOLD = 40


def analyse(source: str, start: int, stop: int) -> tuple[np.ndarray, int, str]:
    with uproot.open({source: "Events"}) as tree:
        events = tree.arrays(["MET_pt", "Jet_pt"], entry_start=start, entry_stop=stop, library="np")
    histogram, _ = np.histogram(events["MET_pt"], MET_EDGES)
    jets = np.count_nonzero(np.concatenate(events["Jet_pt"]) > JET_THRESHOLD)
    return histogram, int(jets), get_worker().name


def draw(histogram: np.ndarray, title: str, path: Path) -> None:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.stairs(histogram, MET_EDGES, fill=True)
    axes.set(xlabel="Missing transverse momentum (GeV)", ylabel="Events / 20 GeV", xlim=(0, 200))
    axes.set_title(title, parse_math=False)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="a ROOT file with an Events tree: a path or a URL")
    parser.add_argument("--spec", help="a YAML spec for the cluster")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--chunks", type=int, default=8)
    parser.add_argument("--plot", type=Path, default=Path("met.png"))
    args = parser.parse_args()
    if min(args.workers, args.chunks) < 1:
        parser.error("--workers and --chunks must be at least 1")

    source = args.file if "://" in args.file else str(Path(args.file).resolve())
    try:
        with uproot.open({source: "Events"}) as tree:
            entries = tree.num_entries
            tree.arrays(["MET_pt", "Jet_pt"], entry_stop=1)
    except (OSError, KeyError, ValueError) as error:
        parser.error(f"{args.file} is not a NanoAOD file with MET_pt and Jet_pt: {error}")
    cuts = np.unique(np.linspace(0, entries, args.chunks + 1, dtype=int)).tolist()

    with Cluster(args.spec) as cluster, cluster.get_client() as client:
        cluster.scale(args.workers)
        client.wait_for_workers(args.workers)
        parts = client.gather(client.map(analyse, [source] * (len(cuts) - 1), cuts[:-1], cuts[1:]))

    histogram = sum((part[0] for part in parts), np.zeros(len(MET_EDGES) - 1, int))
    print(f"{entries} events in {len(parts)} chunks on {len({part[2] for part in parts})} workers")
    print("MET_pt in 10 bins over 0-200 GeV:", *histogram)
    print(f"Jets with Jet_pt > {JET_THRESHOLD}:", sum(part[1] for part in parts))
    draw(histogram, Path(args.file).name, args.plot)
    print("Plot:", args.plot)


if __name__ == "__main__":
    main()
