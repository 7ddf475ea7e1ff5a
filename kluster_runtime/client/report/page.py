"""A report as HTML, with no script and no other file."""

from collections.abc import Callable, Mapping
from html import escape
from typing import Any

from ...spec.units import format_memory
from . import text

_Data = Mapping[str, Any]

# Each rule is under the one class, and text has no colour, so that it suits any notebook.
_RULES = {
    "": "font: 14px/1.5 system-ui, sans-serif; max-width: 60em; overflow-wrap: anywhere",
    "h2": "font-size: 1.3em; margin: 0 0 .2em",
    "h3": "font-size: 1.1em; margin: 1.2em 0 .5em; padding-top: .7em; border-top: 1px solid #8885",
    "pre": "margin: .5em 0; padding: .6em .8em; background: #8882; white-space: pre-wrap",
    ".facts, .charts": "display: grid; gap: .6em 1.5em; margin: 0 0 1em",
    ".facts": "grid-template-columns: repeat(auto-fit, minmax(max(9em, 21%), 1fr))",
    ".charts": "grid-template-columns: repeat(auto-fit, minmax(min(20em, 100%), 1fr))",
    "small": "display: flex; justify-content: space-between; font-size: .85em; opacity: .8",
    "svg": "display: block; width: 100%; height: 6em; background: #8881",
    "i": "display: inline-block; width: .8em; height: .8em; margin: 0 .3em 0 .8em",
}
_STYLE = "".join(f".kluster-report {it and f':is({it})'} {{{rule}}}" for it, rule in _RULES.items())
_GREY, _LIGHT, _DARK = "#8885", "#8fbbe8", "#2563b0"
_WORKERS = {"asked": ("waiting", _GREY), "running": ("idle", _LIGHT), "busy": ("busy", _DARK)}
_MEMORY = {"memory_held": ("held", _LIGHT), "memory_used": ("used", _DARK)}


def as_page(report: _Data) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta name="color-scheme" content="light dark">'
        f"<title>{escape(report['name'])}: Kluster report</title>"
        f'<body style="max-width: 840px; margin: 1.5em auto; padding: 0 1em">{as_html(report)}'
        "</body></html>\n"
    )


def as_html(report: _Data) -> str:
    groups = report["groups"]
    parts = [f"<h2>Cluster report</h2><p>{escape(text.headline(report))}</p><h3>Advice</h3>"]
    parts += [f"<p>{escape(it)}</p>" for it in text.reasons(groups) or ["None."]]
    if advice := text.advice(groups):
        parts.append(f"<pre>{escape(advice)}</pre>")
    for name, group in groups.items():
        facts = (
            f"<div><small>{k}</small>{escape(it)}</div>" for k, it in text.facts(group).items()
        )
        parts.append(f"<h3>Group {escape(text.title(name, group))}</h3>")
        parts.append(f'<div class="facts">{"".join(facts)}</div>')
        if any(point["asked"] for point in group["timeline"]):
            workers = _chart(report, group, "Workers", _WORKERS, str)
            memory = _chart(report, group, "Memory", _MEMORY, format_memory)
            parts.append(f'<div class="charts">{workers}{memory}</div>')
    # The other classes keep a $ from being typeset.
    classes = "kluster-report tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><style>{_STYLE}</style>{"".join(parts)}</div>'


def _chart(
    report: _Data, group: _Data, title: str, layers: _Data, as_text: Callable[[float], str]
) -> str:
    """Each layer is drawn over the one before. Where nothing is known, the chart has a gap."""
    points, gap = group["timeline"], report["timeline_gap"]
    span = max(report["as_of"] - report["start_time"], points[-1]["time"] + 1)
    top = max(point[key] for point in points for key in layers)
    starts = [point["time"] for point in points]
    ends = [min(end, start + gap) for start, end in zip(starts, [*starts[1:], span], strict=True)]
    paths = legend = ""
    for key, (label, colour) in layers.items():
        bars = "".join(
            f"M{point['time']:.0f} 1V{1 - point[key] / top:.3f}H{end:.1f}V1z"
            for point, end in zip(points, ends, strict=True)
            if point[key]
        )
        paths += f'<path fill="{colour}" d="{bars}"/>'
        legend += f'<i style="background: {colour}"></i>{label}'
    caption = escape(f"{title}, up to {as_text(top)}")
    return (
        f"<div><small><span>{caption}</span><span>{legend}</span></small>"
        f'<svg role="img" aria-label="{caption}" viewBox="0 0 {span:.1f} 1" '
        f'preserveAspectRatio="none">{paths}</svg>'
        f"<small><span>start</span><span>{text.duration(span)}</span></small></div>"
    )
