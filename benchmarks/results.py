"""The targets, and a run's results as a table and a chart."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

SITE, PERSONAL = "Kluster", "Kluster, personal"
NO_SUDO = "Kluster without sudo"
ACCESS_POINT = "Kluster, with its scheduler on the access point"
GATEWAY, JOBQUEUE, IMPORT = "Dask Gateway", "dask-jobqueue", "import distributed"

Runs = dict[str, dict[str, list[float]]]
"""By figure, then by system."""


@dataclass(frozen=True)
class Measure:
    title: str
    figure: str
    peer: str | None
    target: float | None
    """For the ratio of the medians, or with no peer for Kluster's median."""
    unit: str = "s"
    ours: str = SITE
    more_is_better: bool = False


MEASURES = {
    "site": Measure("New cluster to first result, site mode", "first", GATEWAY, 0.5),
    "sudo": Measure("The same, for sudo's cost", "first", NO_SUDO, None),
    "personal": Measure(
        "New cluster to first result, personal mode", "first", GATEWAY, 0.6, ours=PERSONAL
    ),
    "adaptive": Measure("Adaptive, no workers to first result", "adaptive", JOBQUEUE, 0.6),
    "up": Measure("0 to 8 workers, one a job", "up", JOBQUEUE, 0.6),
    "one-job": Measure("0 to 8 workers in one job", "up_in_one", JOBQUEUE, 0.35),
    "down": Measure("8 workers to none, jobs gone", "down", JOBQUEUE, 1),
    "submits": Measure("Submit calls for 500 workers", "submits", None, 1, ""),
    "pss": Measure("An idle worker with its nanny, PSS", "pss", JOBQUEUE, 0.7, "MiB"),
    "rss": Measure(
        "The same as RSS, which counts shared pages twice", "rss", JOBQUEUE, None, "MiB"
    ),
    "tasks": Measure("20,000 small tasks", "tasks", GATEWAY, 0.9, "a second", more_is_better=True),
    "list": Measure("`kluster list`", "list", IMPORT, 1),
}
# Dask Gateway has no backend for HTCondor or Grid Engine.
_BESIDE_JOBQUEUE = {
    "personal": replace(MEASURES["personal"], peer=JOBQUEUE, target=1.25),
    "site": replace(MEASURES["site"], peer=JOBQUEUE, target=1.25),
    "up-personal": replace(MEASURES["up"], title="0 to 8 workers, personal mode", ours=PERSONAL),
    "up": replace(MEASURES["up"], title="0 to 8 workers, site mode"),
}


def measures_on(backend: str) -> dict[str, Measure]:
    if backend == "htcondor":
        title = "New cluster to first result, site mode with the scheduler on the access point"
        near = replace(_BESIDE_JOBQUEUE["site"], title=title, ours=ACCESS_POINT)
        return {"access-point": near} | _BESIDE_JOBQUEUE
    return MEASURES if backend == "slurm" else _BESIDE_JOBQUEUE


def _measured(results: dict[str, Any]) -> list[tuple[Measure, list[float], list[float]]]:
    measures = measures_on(results.get("backend", "slurm")).values()
    found = [(it, results["runs"].get(it.figure, {})) for it in measures]
    ran = ((it, by) for it, by in found if {it.ours, it.peer or it.ours} <= by.keys())
    return [(it, by[it.ours], by.get(it.peer or "", [])) for it, by in ran]


def _spread(values: list[float], unit: str) -> str:
    form = ".2f" if unit == "s" else ",.0f"
    middle = f"{median(values):{form}} {unit}".strip()
    return f"{middle} ({min(values):{form}} to {max(values):{form}})"


def _verdict(measure: Measure, score: float) -> tuple[str, str]:
    if measure.target is None:
        return "", ""
    if measure.more_is_better:
        return f"at least {measure.target:g}", "yes" if score >= measure.target else "no"
    return f"at most {measure.target:g}", "yes" if score <= measure.target else "no"


def table(results: dict[str, Any]) -> str:
    lines = [
        results["setting"],
        "",
        "| Measure | Kluster | Peer | Its figure | Ratio | Target | Met |",
        "|---|---|---|---|---|---|---|",
    ]
    for measure, ours, theirs in _measured(results):
        score = median(ours) / (median(theirs) if theirs else 1)
        peer = (measure.peer, _spread(theirs, measure.unit), f"{score:.2f}") if theirs else [""] * 3
        cells = measure.title, _spread(ours, measure.unit), *peer, *_verdict(measure, score)
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines)


def draw(results: dict[str, Any], path: Path) -> None:
    """The times to start and stop workers. Each whisker spans the runs."""
    from matplotlib.figure import Figure

    colours = {SITE: "#0072b2", GATEWAY: "#999999", JOBQUEUE: "#e69f00"}
    rows = [row for row in _measured(results) if row[0].unit == "s" and row[0].peer in colours]
    if not rows:
        return
    figure = Figure(figsize=(8, 0.9 + 0.55 * len(rows)), layout="constrained")
    axes, legend = figure.subplots(), {}
    for place, (measure, ours, theirs) in enumerate(rows):
        for offset, system, values in ((-0.19, SITE, ours), (0.19, measure.peer, theirs)):
            middle, at = median(values), place + offset
            whisker = [[middle - min(values)], [max(values) - middle]]
            legend[system] = axes.barh(
                at, middle, 0.36, xerr=whisker, color=colours[system], error_kw={"lw": 0.8}
            )
            beside = {"xytext": (4, 0), "textcoords": "offset points", "va": "center"}
            axes.annotate(f"{middle:.2f}", (max(values), at), fontsize=9, **beside)
    axes.set_yticks(range(len(rows)), [measure.title for measure, *_ in rows])
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel(f"Seconds, median of {len(rows[0][1])}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(legend.values(), legend, loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(path, dpi=120)


def show(path: Path) -> None:
    """Prints the table of a JSON file, and draws its chart beside it."""
    results = json.loads(path.read_text())
    print(table(results))
    draw(results, path.with_suffix(".png"))
