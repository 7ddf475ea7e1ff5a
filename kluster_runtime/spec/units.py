"""Sizes and times as people type them."""

import math
import re
from datetime import timedelta
from decimal import Decimal

NEVER = math.inf


class Auto(float):
    """A time that Kluster chooses. Its value holds for as long as there is nothing to go by."""


AUTO = Auto(30)

_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_SIZE = re.compile(rf"({_NUMBER}(?:e\+?[0-9]{{1,2}})?)\s*([a-z]*)")
_SIZE_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", start=1)
    # A lone letter is binary, as in Slurm and Dask Gateway; GB is decimal, as in Dask.
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
# Below this, a bare number is more likely megabytes or gigabytes than bytes.
_SMALLEST_BARE_SIZE = 16 * 2**20
_LARGEST_SIZE = 2**60

_CLOCK = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,5})(?::([0-5]?[0-9]))?(?::([0-5]?[0-9]))?")
_TERM = rf"({_NUMBER})\s*([a-z]+)[\s,]*"
_TIME_UNITS = {
    name: Decimal(seconds)
    for seconds, names in {
        "0.001": "ms",
        "1": "s sec secs second seconds",
        "60": "m min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
        "604800": "w week weeks",
    }.items()
    for name in names.split()
}
_LONGEST_TIME = 3650 * 86400


def parse_memory(value: object) -> int:
    """Bytes, rounded up."""
    match = _SIZE.fullmatch(str(value).strip().lower())
    if not match or match[2] not in _SIZE_UNITS or Decimal(match[1]) == 0:
        raise ValueError("is not a size above zero; write it with a unit, as in 4GiB or 500MB")
    size: int = math.ceil(Decimal(match[1]) * _SIZE_UNITS[match[2]])
    if not match[2] and size < _SMALLEST_BARE_SIZE:
        raise ValueError(
            f"has no unit and is too small to be bytes; write {match[1]}GiB or {match[1]}MiB"
        )
    if size > _LARGEST_SIZE:
        raise ValueError("is more than any machine has; write a size such as 4GiB")
    return size


def parse_time(value: object) -> float:
    """Seconds, rounded up to the millisecond, or NEVER."""
    if isinstance(value, timedelta):
        value = f"{value.total_seconds():f}s"
    text = str(value).strip().lower()
    if text == "never":
        return NEVER
    if re.fullmatch(_NUMBER, text):
        # YAML readers other than ours turn 12:00:00 into 43200.
        quote = "" if isinstance(value, str) else ', and quote a clock time, as in "12:00:00"'
        raise ValueError(f"has no unit; write {text}s, {text}m or {text}h{quote}")
    seconds = _clock_seconds(text) if _CLOCK.fullmatch(text) else _worded_seconds(text)
    if seconds > _LONGEST_TIME:
        raise ValueError("is over ten years; write a shorter time, or never")
    return seconds


def _clock_seconds(text: str) -> float:
    ((days, hours, minutes, seconds),) = _CLOCK.findall(text)
    if not days and not seconds:
        raise ValueError(
            "means minutes to some systems and hours to others; "
            f"write {hours}m{minutes}s or {hours}h{minutes}m"
        )
    return ((int(days or 0) * 24 + int(hours)) * 60 + int(minutes or 0)) * 60 + int(seconds or 0)


def _worded_seconds(text: str) -> float:
    terms = re.findall(_TERM, text) if re.fullmatch(f"(?:{_TERM}){{1,6}}", text) else []
    if not terms or any(unit not in _TIME_UNITS for _, unit in terms):
        raise ValueError("is not a time; write it as in 30s, 1h30m, 12:00:00 or 2-00:00:00")
    seconds = sum(Decimal(number) * _TIME_UNITS[unit] for number, unit in terms)
    return math.ceil(seconds * 1000) / 1000


def format_memory(size: float) -> str:
    power = max(0, min(5, (int(size).bit_length() - 1) // 10))
    return f"{size / 1024**power:.4g}{('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def format_time(seconds: float) -> str:
    """The form that `parse_time` reads back, to the millisecond."""
    if seconds == NEVER:
        return "never"
    minutes, rest = divmod(seconds, 60)
    hours, minutes = divmod(int(minutes), 60)
    parts = ((hours, "h"), (minutes, "m"), (round(rest, 3), "s"))
    return "".join(f"{number:g}{unit}" for number, unit in parts if number) or "0s"
