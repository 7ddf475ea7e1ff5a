"""A report's numbers in words, which the terminal and the page share."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from ...spec.units import format_memory, format_time

_Data = Mapping[str, Any]


def headline(report: _Data) -> str:
    text = f"{report['name']} is {report['status']}"
    if not report["as_of"]:
        return text
    start = time.strftime("%F %H:%M", time.localtime(report["start_time"]))
    return f"{text}. This covers {duration(report['as_of'] - report['start_time'])} from {start}"


def title(name: str, group: _Data) -> str:
    return f"{name} (removed)" if group["removed"] else name


def facts(group: _Data) -> dict[str, str]:
    """A group's numbers, by their labels. Every group has the same labels."""
    memory, usage = group["memory"], group["usage"]
    wait, longest = group["queue_wait"], group["longest_queue_wait"]
    return {
        "Memory asked for": _known(memory["asked"], format_memory),
        "Memory at its peak": _known(memory["peak"], format_memory),
        "Spilled to disk": _known(memory["spilled"], format_memory),
        "Cores busy": _busy(usage["core_hours"]),
        "GPUs busy": _busy(usage["gpu_hours"]),
        "Queue wait": _known(wait, duration)
        + (f", at most {duration(longest)}" if longest and longest > wait else ""),
        "Deaths": _known(group["deaths"], str),
        "Out of memory": _known(group["out_of_memory"], str),
    }


def advice(groups: _Data) -> str:
    """The groups' advice as a spec's YAML. Empty if there is none."""
    import yaml

    keys = {name: group["advice"] for name, group in groups.items() if group["advice"]}
    return yaml.safe_dump({"groups": keys}, sort_keys=False, allow_unicode=True) if keys else ""


def reasons(groups: _Data) -> list[str]:
    return [f"{name}: {why}" for name, group in groups.items() for why in group["why"]]


def duration(seconds: float) -> str:
    return format_time(round(max(0, seconds), 1 if seconds < 10 else 0))


def _known(value: float | None, as_text: Callable[[float], str]) -> str:
    return "unknown" if value is None else as_text(value)


def _busy(hours: _Data) -> str:
    if not (held := hours["held"]):
        return "unknown" if held is None else "none held"
    return f"{hours['busy'] / held:.0%} of {duration(3600 * held)}"
