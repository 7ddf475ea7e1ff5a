"""Memory held by the skewed job of examples/skewed.py, beside dask-jobqueue.

    SLURM_CONF=... python benchmarks/memory_hours.py

It needs the test Slurm (tests/testbed/slurm.sh), with nothing else of this user's in its queue,
12 GiB of free memory, and the `bench` extra. dask-jobqueue gets as many workers as both of
Kluster's groups together, each of the large size. The tasks' memory is real. Most of their time is
sleep, since ten workers share this machine's cores. Slurm is asked four times a second for the
memory of the running jobs, and that includes Kluster's scheduler.
"""

import argparse
import runpy
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from dask.utils import parse_bytes
from dask_jobqueue import SLURMCluster
from systems import HERE, area, kluster_site, queue, sampled, until

EXAMPLE = runpy.run_path(str(HERE.parent / "examples" / "skewed.py"))
GROUPS = EXAMPLE["GROUPS"]


class Run(NamedTuple):
    seconds: float
    gib_hours: float
    result: Any


def memory_held() -> int:
    return sum(parse_bytes(f"{it}iB") for it in queue("-t", "R,CG", field="%m"))


def measured(start: Any, job: Any) -> Run:
    """From asking for the cluster until the result is here. Memory counts until all jobs end."""
    with sampled(memory_held) as held:
        began = time.monotonic()
        with start() as cluster, cluster.get_client() as client:
            result = client.compute(job).result()
            seconds = time.monotonic() - began
        until(lambda: not queue())
    return Run(seconds, area(held) / 2**30 / 3600, result)


def with_jobqueue(folder: Path, job: Any) -> Run:
    def start() -> Any:
        cluster = SLURMCluster(
            cores=1,
            memory=GROUPS["large"]["memory"],
            log_directory=str(folder),
            scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        )
        cluster.adapt(minimum=0, maximum=sum(it["maximum"] for it in GROUPS.values()))
        return cluster

    return measured(start, job)


def with_kluster(folder: Path, job: Any) -> Run:
    with kluster_site(folder / "site") as make:
        return measured(lambda: make(groups=GROUPS), job)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--partitions", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=6, help="for a small partition")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    job, ratios = EXAMPLE["summary"](args.partitions, args.seconds), []
    print("| Round | jobqueue: seconds | GiB-hours | Kluster: seconds | GiB-hours |")
    print("|---|---|---|---|---|")
    for number in range(1, args.rounds + 1):
        with tempfile.TemporaryDirectory() as name:
            peer, ours = with_jobqueue(Path(name), job), with_kluster(Path(name), job)
        if not ours.result.equals(peer.result):
            raise AssertionError("the two results differ")
        cells = (f"{it.seconds:.0f} | {it.gib_hours:.2f}" for it in (peer, ours))
        print(f"| {number} |", " | ".join(cells), "|", flush=True)
        ratios.append((ours.seconds / peer.seconds, ours.gib_hours / peer.gib_hours))
    times, memory = (statistics.median(it) for it in zip(*ratios, strict=True))
    print(f"Kluster over dask-jobqueue, the median: time {times:.2f}, GiB-hours {memory:.2f}")


if __name__ == "__main__":
    main()
