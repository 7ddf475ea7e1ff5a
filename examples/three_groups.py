"""Small I/O workers, a high-memory worker and GPU workers, each there only while it is needed.

    python examples/three_groups.py --plot workers.png

The stages sleep in place of real work, so it runs anywhere.
"""

import argparse
import time
from pathlib import Path

import dask
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kluster_runtime import Cluster, on

FILES, BATCHES = 40, 12


@on("io")
def read(index: int) -> np.ndarray:
    time.sleep(1.5)
    return np.full(300, index)


@on(resources={"memory": 6 * 2**30})
def mix(parts: list[np.ndarray]) -> list[np.ndarray]:
    time.sleep(10)
    return np.split(np.random.default_rng(0).permutation(np.concatenate(parts)), BATCHES)


@on("gpu")
def score(batch: np.ndarray) -> int:
    time.sleep(2)
    return int(batch.sum())


def draw(times: list[float], sizes: dict[str, list[int]], path: Path) -> None:
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    axes.stackplot(times, *sizes.values(), labels=list(sizes), step="post")
    axes.set(xlabel="Seconds", ylabel="Running workers", xlim=(0, times[-1]))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="upper right", ncols=len(sizes))
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--spec", default=Path(__file__).with_suffix(".yml"))
    parser.add_argument("--plot", type=Path, default=Path("workers.png"))
    args = parser.parse_args()

    batches = dask.delayed(mix)([dask.delayed(read)(index) for index in range(FILES)])
    total = dask.delayed(sum)([dask.delayed(score)(batches[index]) for index in range(BATCHES)])
    times: list[float] = []
    sizes: dict[str, list[int]] = {}
    with Cluster(args.spec) as cluster, cluster.get_client() as client:
        future, started, watch_until = client.compute(total), time.monotonic(), float("inf")
        # The future is kept throughout: its result moves to a small worker, and the GPUs go.
        while (now := time.monotonic() - started) < watch_until:
            times.append(now)
            for name, group in cluster.describe()["groups"].items():
                sizes.setdefault(name, []).append(group["running"])
            if future.done():
                watch_until = min(watch_until, now + 12)
            time.sleep(0.25)
        print("Total:", future.result())
        print("Workers left:", {name: counts[-1] for name, counts in sizes.items()})
    draw(times, sizes, args.plot)
    print("Plot:", args.plot)


if __name__ == "__main__":
    main()
