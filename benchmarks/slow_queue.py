"""Kluster and dask-jobqueue on a Slurm where every job waits, as it does at a real site.

    python benchmarks/slow_queue.py

It needs the `bench` extra. Every trial has a new gateway and state folder, so Kluster starts
knowing nothing of the queue. The targets are for the default delay. To run two at once, give each
its own --json, and its own four ports by setting the first in KLUSTER_TEST_SLURM_PORT.
"""

import argparse
import json
import logging
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import slow_queue_chart
import slow_queue_trials as trials
import systems
from results import JOBQUEUE, PERSONAL, SITE
from slow_queue_trials import Bench, Figures

Runs = dict[str, dict[str, Figures | None]]
"""By trial, then by system. A trial that failed has None."""

_SYSTEMS: dict[str, Callable[[Path], AbstractContextManager[systems.Maker]]] = {
    SITE: lambda folder: systems.kluster_site(folder, sudo=True),
    # Beside the delay, making a certificate takes no time.
    PERSONAL: lambda folder: systems.kluster_personal(folder, tls=False),
    JOBQUEUE: systems.jobqueue,
}
_TRIALS = {
    "first": (trials.first_result, (SITE, PERSONAL, JOBQUEUE)),
    "pipeline": (trials.pipeline, (SITE, JOBQUEUE)),
    "notebook": (trials.notebook, (SITE, JOBQUEUE)),
    "small": (trials.small_tasks, (SITE, JOBQUEUE)),
    "loop": (trials.loop, (SITE, JOBQUEUE)),
    "blocks-up": (trials.blocks_gpu_up, (SITE,)),
    "blocks-queued": (trials.blocks_gpu_queued, (SITE,)),
}

Reading = tuple[float, str]
"""The score that a target is for, and the table's cell."""


@dataclass(frozen=True)
class Row:
    title: str
    trial: str
    read: Callable[[Figures, int], Reading]
    """From a trial's figures and the delay."""
    most: float | None = None
    unit: str = ""
    ours: str = SITE
    as_ratio: bool = False
    """Whether the target is for Kluster's score over the peer's."""


def _seconds(run: Figures, delay: int) -> Reading:
    return run["seconds"], f"{run['seconds']:.1f} s"


def _in_delays(figure: str) -> Callable[[Figures, int], Reading]:
    return lambda run, delay: (
        run[figure] / delay,
        f"{run[figure] / delay:.2f} ({run[figure]:.1f} s)",
    )


def _count(figure: str) -> Callable[[Figures, int], Reading]:
    return lambda run, delay: (run[figure], f"{run[figure]} (done in {run['seconds']:.1f} s)")


def _held(run: Figures, delay: int) -> Reading:
    held, used = run["gpu_seconds_held"], run["gpu_seconds_used"]
    return held / used, f"{held / used:.2f} ({held:.0f} / {used:.0f})"


def _waits(run: Figures, delay: int) -> Reading:
    return max(run["waits"][2:]), ", ".join(f"{it:.1f}" for it in run["waits"]) + " s"


def _growth(run: Figures, delay: int) -> Reading:
    if run["workers"] < trials.LOOP_WORKERS:
        return float("inf"), f"never (at most {run['workers']} in {run['seconds']:.0f} s)"
    return _in_delays("seconds")(run, delay)


_FIRST, _TIMES = "Nothing to a first result", " times the peer's"
_ROWS = (
    Row(f"{_FIRST}, site mode", "first", _seconds, 1.25, _TIMES, as_ratio=True),
    Row(f"{_FIRST}, personal mode", "first", _seconds, 1.25, _TIMES, PERSONAL, as_ratio=True),
    Row("Pipeline: delays felt before the GPU stage", "pipeline", _in_delays("wait_for_gpu"), 0.25),
    Row(
        "Pipeline: delays felt before the last stage", "pipeline", _in_delays("wait_for_cpu"), 0.25
    ),
    Row("Pipeline: GPU-seconds held / used", "pipeline", _held, 1.3),
    Row("Pipeline: nothing to its result", "pipeline", _seconds),
    Row("Notebook: each call's wait", "notebook", _waits, 1, " s from the third on"),
    Row("2,000 tasks of 1 ms: jobs beyond the first", "small", _count("jobs"), 2),
    Row("Loop: delays until 3 workers", "loop", _growth, 2),
    Row("200 blocks: most held, GPU up", "blocks-up", _count("blocks"), 40),
    Row("200 blocks: most held, GPU queued", "blocks-queued", _count("blocks"), 40),
)


def _cells(row: Row, runs: dict[str, Figures | None], delay: int) -> tuple[str, ...]:
    def read(system: str) -> tuple[float | None, str]:
        run = runs.get(system)
        return row.read(run, delay) if run else (None, "failed" if system in runs else "")

    (score, ours), (peer_score, theirs) = read(row.ours), read(JOBQUEUE)
    if row.as_ratio and score is not None:
        score = score / peer_score if peer_score else None
        ours += f" ({score:.2f} times)" if score else ""
    if row.most is None:
        return row.title, ours, theirs, "", ""
    met = "" if score is None else "yes" if score <= row.most else "no"
    return row.title, ours, theirs, f"at most {row.most:g}{row.unit}", met


def table(results: dict[str, Any]) -> str:
    lines = [
        results["setting"],
        "",
        "| Work | Kluster | dask-jobqueue | Target | Met |",
        "|---|---|---|---|---|",
    ]
    for row in _ROWS:
        if row.ours in (runs := results["runs"].get(row.trial, {})):
            lines.append(f"| {' | '.join(_cells(row, runs, results['delay']))} |")
    return "\n".join(lines)


@contextmanager
def _within(seconds: int) -> Iterator[None]:
    """One bound for a whole trial, since making a cluster takes no timeout."""

    def give_up(*_: object) -> None:
        # A TimeoutError is an OSError, which clients take for a reason to try again.
        raise RuntimeError(f"the trial took more than {seconds} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds, 60)  # Again, in case closing hangs as well.
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _run(name: str, system: str, delay: int, folder: Path) -> Figures:
    systems.until(lambda: not systems.queue())  # So every job that is seen is this trial's.
    folder.mkdir()
    os.environ["XDG_STATE_HOME"] = str(folder / "user")
    with (
        systems.slow_sbatch(folder / "bin", delay) as submitted,
        _SYSTEMS[system](folder / "system") as make,
        _within(300 + 8 * delay),
    ):
        return _TRIALS[name][0](Bench(make, system == JOBQUEUE, delay, submitted))


def measure(names: list[str], with_peer: bool, delay: int, folder: Path) -> Iterator[Runs]:
    """Gives the runs so far after each trial, so that a late failure does not lose them."""
    runs: Runs = {}
    for name in dict.fromkeys(names):
        for place, system in enumerate(_TRIALS[name][1]):
            if system == JOBQUEUE and not with_peer:
                continue
            print(f"{name}, {system}", file=sys.stderr)
            try:
                figures = _run(name, system, delay, folder / f"{name}-{place}")
            except Exception:
                traceback.print_exc()
                figures = None
            runs.setdefault(name, {})[system] = figures
            yield runs


def _setting(delay: int) -> str:
    slurm = systems.output_of("sbatch", "--version").split()[-1]
    return (
        f"Every job waits {delay} s. One run each. {len(os.sched_getaffinity(0))} cores at a load "
        f"of {os.getloadavg()[0]:.1f} beforehand, Dask {version('distributed')}, Slurm {slurm}, "
        f"dask-jobqueue {version('dask-jobqueue')}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=_TRIALS, default=list(_TRIALS))
    parser.add_argument("--delay", type=int, default=20, help="of every job, in seconds")
    parser.add_argument("--no-peer", action="store_true", help="leave out dask-jobqueue")
    parser.add_argument("--slurm-conf", type=Path, help="of a test Slurm that is running")
    parser.add_argument(
        "--json", type=Path, default=Path("dist/slow_queue.json"), help="the chart goes beside it"
    )
    parser.add_argument("--show", action="store_true", help="only print and draw that file")
    args = parser.parse_args()
    if args.delay < 1:
        parser.error("--delay must be 1 or more")
    if not args.show:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Leaves no gateway behind.
        args.json.parent.mkdir(parents=True, exist_ok=True)
        logging.getLogger("distributed").setLevel(logging.ERROR)
        with (
            tempfile.TemporaryDirectory(prefix="kluster-bench-") as name,
            systems.slurm(Path(name, "slurm"), args.slurm_conf),
        ):
            setting = {"setting": _setting(args.delay), "delay": args.delay}
            for runs in measure(args.only, not args.no_peer, args.delay, Path(name)):
                args.json.write_text(json.dumps(setting | {"runs": runs}, indent=1) + "\n")
    results = json.loads(args.json.read_text())
    print(table(results))
    if drawn := {key: run for key, run in results["runs"].get("pipeline", {}).items() if run}:
        slow_queue_chart.draw(drawn, results["delay"], args.json.with_suffix(".png"))
    if not all(run for by_system in results["runs"].values() for run in by_system.values()):
        sys.exit("some trials failed")


if __name__ == "__main__":
    main()
