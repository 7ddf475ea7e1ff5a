"""Kluster, Dask Gateway and dask-jobqueue in turn, on one batch system: `make bench`.

docs/reference/measurements.md has the method.
"""

import argparse
import compileall
import gc
import json
import logging
import os
import platform
import re
import signal
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from importlib.metadata import version
from pathlib import Path

import results
import systems
import trials
from batch_systems import BATCH_SYSTEMS
from results import (
    ACCESS_POINT,
    GATEWAY,
    IMPORT,
    JOBQUEUE,
    MEASURES,
    NO_SUDO,
    PERSONAL,
    SITE,
    Measure,
    Runs,
    measures_on,
)

import kluster_runtime

_TRIALS = {
    "first": trials.new_cluster,
    "adaptive": trials.adaptive,
    "up": trials.many_jobs,
    "down": trials.many_jobs,
    "up_in_one": trials.one_job,
    "submits": trials.submit_calls,
    "pss": trials.idle_worker,
    "rss": trials.idle_worker,
    "tasks": trials.small_tasks,
    "list": trials.listing,
}


def _systems(backend: str) -> dict[str, Callable[[Path], AbstractContextManager[systems.Maker]]]:
    site = {"backend": backend, "limits": {"queued_jobs": 500}, "backends": {"local": {}}}
    near = partial(kluster_runtime.Cluster, scheduler={"backend": "local"})
    return {
        NO_SUDO: partial(systems.kluster_site, **site),
        SITE: partial(systems.kluster_site, sudo=backend == "slurm", **site),
        ACCESS_POINT: lambda folder: nullcontext(near),  # On that same gateway.
        PERSONAL: partial(systems.kluster_personal, backend=backend),
        GATEWAY: systems.dask_gateway,
        JOBQUEUE: BATCH_SYSTEMS[backend].jobqueue,
    }


def measure(backend: str, measures: list[Measure], rounds: int, folder: Path) -> Runs:
    batch = BATCH_SYSTEMS[backend]
    turns = dict.fromkeys(
        (trials.importing if system == IMPORT else _TRIALS[it.figure], system)
        for it in measures
        for system in (it.ours, it.peer)
        if system
    )
    wanted = {system for _, system in turns}
    wanted |= {SITE} if ACCESS_POINT in wanted else set()
    runs: Runs = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        makers = {
            system: stack.enter_context(start(folder / str(place)))
            for place, (system, start) in enumerate(_systems(backend).items())
            if system in wanted
        }
        for make in makers.values():  # Fills the file cache, and does the client's imports.
            trials.new_cluster(make, trials.Turn(batch, 0))
        for number in range(rounds):
            turn = trials.Turn(batch, (number + 0.5) / rounds)
            # Every other round runs backwards, so that no system always goes first.
            for trial, system in reversed(turns) if number % 2 else turns:
                systems.until(lambda: not batch.queue())
                gc.collect()
                for figure, value in trial(makers.get(system), turn).items():
                    runs[figure][system].append(value)
                    print(f"{number + 1}/{rounds} {figure}, {system}: {value:.2f}", file=sys.stderr)
    return runs


def _setting(backend: str, rounds: int, load: float) -> str:
    batch = BATCH_SYSTEMS[backend]
    release = re.findall(r"\d[\d.]+", systems.output_of(*batch.version))[0]
    gateway = f"Dask Gateway {version('dask-gateway-server')}, " if backend == "slurm" else ""
    return (
        f"Medians of {rounds}, with the least and the most. {len(os.sched_getaffinity(0))} cores "
        f"at a load of {load:.1f} beforehand, Python {platform.python_version()}, "
        f"Dask {version('distributed')}, {batch.title} {release}, "
        f"{gateway}dask-jobqueue {version('dask-jobqueue')}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", choices=BATCH_SYSTEMS, default="slurm")
    names = f"on Slurm: {' '.join(MEASURES)}; elsewhere: {' '.join(measures_on('htcondor'))}"
    parser.add_argument("--only", nargs="+", metavar="NAME", help=names)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--slurm-conf", type=Path, help="of a test Slurm that is running")
    parser.add_argument("--json", type=Path, help="by default in dist/; the chart goes beside it")
    parser.add_argument("--show", action="store_true", help="only print and draw that file")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be 1 or more")
    known = measures_on(args.backend)
    if unknown := set(args.only or ()) - known.keys():
        parser.error(f"--only: {args.backend} has no {min(unknown)}; it has {' '.join(known)}")
    if args.slurm_conf and args.backend != "slurm":
        parser.error("--slurm-conf is only for Slurm")
    stem = "speed" if args.backend == "slurm" else f"speed_{args.backend}"
    args.json = args.json or Path(f"dist/{stem}.json")
    if not args.show:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Leaves no gateway behind.
        load = os.getloadavg()[0]
        args.json.parent.mkdir(parents=True, exist_ok=True)
        # pip has done this for the peers, and does not for an editable install.
        compileall.compile_dir(Path(kluster_runtime.__file__).parent, quiet=1)
        logging.getLogger("distributed").setLevel(logging.ERROR)
        with (
            tempfile.TemporaryDirectory(prefix="kluster-bench-") as name,
            systems.slurm(Path(name), args.slurm_conf)
            if args.slurm_conf
            else BATCH_SYSTEMS[args.backend].started(Path(name)),
        ):
            chosen = [known[it] for it in args.only or known]
            runs = measure(args.backend, chosen, args.runs, Path(name))
            setting = _setting(args.backend, args.runs, load)
        measured = {"backend": args.backend, "setting": setting, "runs": runs}
        args.json.write_text(json.dumps(measured, indent=1) + "\n")
    results.show(args.json)


if __name__ == "__main__":
    main()
