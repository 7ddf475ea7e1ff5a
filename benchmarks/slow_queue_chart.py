"""The pipeline's GPU jobs over time, one system above the other."""

from itertools import accumulate
from pathlib import Path
from typing import Any

_STAGES = {"read": "CPU stage", "infer": "GPU stage", "reduce": "CPU"}
_BUSY, _HELD, _WAITING = "#0072b2", "#e69f00", "#333333"


def _busy(spans: list[list[float]]) -> tuple[list[float], list[int]]:
    edges = sorted(edge for start, end in spans for edge in ((start, 1), (end, -1)))
    return [at for at, _ in edges], list(accumulate(change for _, change in edges))


def _panel(axes: Any, system: str, run: dict[str, Any], top: int) -> None:
    for name, label in _STAGES.items():
        start, end = min(run["tasks"][name])[0], max(end for _, end in run["tasks"][name])
        axes.axvspan(start, end, color="#eeeeee", ec="white", lw=1.5, zorder=0)
        axes.text((start + end) / 2, top + 0.4, label, ha="center", va="center", fontsize=9)
    filled = {"step": "post", "lw": 0}
    axes.fill_between(
        *zip(*run["held"], strict=True), color=_HELD, label="Held, GPU idle", **filled
    )
    axes.fill_between(*_busy(run["tasks"]["infer"]), color=_BUSY, label="Held, GPU busy", **filled)
    waiting = zip(*run["waiting"], strict=True)
    axes.step(*waiting, where="post", color=_WAITING, ls="--", lw=1.4, label="Waiting in the queue")
    axes.set_title(
        f"{system}: {run['seconds']:.0f} s, with {run['gpu_seconds_held']:.0f} GPU-seconds held "
        f"for {run['gpu_seconds_used']:.0f} used",
        loc="left",
        fontsize=11,
    )
    axes.set(ylabel="GPU jobs", yticks=range(top + 1), ylim=(0, top + 0.75))
    axes.spines[["top", "right"]].set_visible(False)


def draw(runs: dict[str, dict[str, Any]], delay: int, path: Path) -> None:
    """`runs` has the figures of the pipeline's trial, by system."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.8 + 1.8 * len(runs)), layout="constrained")
    panels = figure.subplots(len(runs), sharex=True, squeeze=False)[:, 0]
    top = max(count for run in runs.values() for _, count in (*run["held"], *run["waiting"]))
    for axes, (system, run) in zip(panels, runs.items(), strict=True):
        _panel(axes, system, run, top)
    panels[-1].set_xlim(left=0)
    panels[-1].set_xlabel(f"Seconds from asking for a cluster. Every job waits {delay} s.")
    handles, _ = panels[0].get_legend_handles_labels()
    figure.legend(handles=handles, loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(path, dpi=120)
