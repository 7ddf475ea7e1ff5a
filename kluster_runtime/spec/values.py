"""The kinds of value that specs and configs hold."""

import os
import re
from collections.abc import Callable
from typing import Annotated, Any, cast

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    ValidationInfo,
)

from .units import AUTO, NEVER, Auto, format_time, parse_memory, parse_time

MAX_WORKERS = 100_000


def _text(value: object) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, int | float):
        raise ValueError(
            "must be text; quote it, since unquoted YAML turns 0123 into 83 and 3.10 into 3.1"
        )
    if not isinstance(value, str):
        raise ValueError("must be text")
    if re.search("[\0\ud800-\udfff]", value):
        raise ValueError("holds a character that is not text; remove it")
    return value


def without_secrets(text: str) -> str:
    """The text with the user, password and query of each URL hidden. The agent has a copy."""
    # A password may hold a slash that nobody has escaped. A port is not one.
    text = re.sub(r"://([^\s/]*|[^\s/:]*:(?!\d+/)\S*)@", "://***@", text)
    return re.sub(r"(://[^\s?]*)(\?\S+)?", lambda it: it[1] + "?***" * bool(it[2]), text)


def matching(pattern: str, fix: str) -> BeforeValidator:
    """A validator for text that matches `pattern`, once the blanks around it are gone."""

    def check(value: object) -> str:
        text = _text(value).strip(" ")
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(fix)
        return text

    return BeforeValidator(check)


def _variable(value: object, info: ValidationInfo) -> str:
    # A whole number from Python is what its author meant; one from Ansible may not be.
    exact = type(value) is int and not (info.context or {}).get("converted")
    return str(value) if exact else _text(value)


def requiring(holds: Callable[[Any], object], fix: str) -> Callable[[Any], Any]:
    """A validator that says `fix` of a value for which `holds` is false."""

    def check(value: object) -> object:
        if not holds(value):
            raise ValueError(fix)
        return value

    return check


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else [] if value is None else value


def _lines(value: object) -> object:
    listed = _listed(value)
    if not isinstance(listed, list | tuple):
        return listed
    if any(isinstance(item, dict) for item in listed):
        raise ValueError("has a line with ': ', which YAML takes for a mapping; quote that line")
    return [line for item in listed for line in re.split(r"\r\n?|\n", _text(item).rstrip("\r\n"))]


def _directive(value: object) -> str:
    text = _text(value).strip(" ").removeprefix("#$ ")  # As a Grid Engine script has it.
    # HTCondor's `key = value` and LSF's `-R` hold comparisons.
    compares = re.match(r"\+?[A-Za-z_][\w.]* *=|(#BSUB +)?-R", text)
    if not text.isprintable() or re.search(r"[$`;\\]" if compares else r"[$`;<>\\]", text):
        raise ValueError("holds a line break or shell syntax; give one plain option an item")
    return text


def _ports(value: object) -> str:
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    text = "{}:{}".format(*cast(list[object], value)) if is_pair else str(value)
    match = re.fullmatch(
        r"([0-9]{1,5})(?:\s*(?:[:\u2010-\u2015-]|\.\.|to)\s*([0-9]{1,5}))?", text.strip()
    )
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]) < 2**16:
        raise ValueError(
            "is not a port or a range of them; write the first and the last, as in 20000-20100"
        )
    return ":".join(str(int(it)) for it in match.groups() if it)


def port_numbers(ports: str) -> range:
    first, _, last = ports.partition(":")
    return range(int(first), int(last or first) + 1)


def _port_range(value: object) -> str:
    numbers = port_numbers(ports := _ports(value))
    if len(numbers) == 1:
        raise ValueError(
            "is one port, and jobs need a range; write it as in 20000-20100, "
            "since YAML may read a range with a colon as one number"
        )
    if numbers.start < 1024:
        raise ValueError("has ports that only root may use; start at 1024 or above")
    return ports


def _dump_time(seconds: float, info: SerializationInfo) -> Any:
    if seconds == NEVER or not (info.context or {}).get("numbers"):
        return "auto" if isinstance(seconds, Auto) else format_time(seconds)
    return int(seconds) if seconds == int(seconds) else seconds


def _time_or_auto(value: object) -> float:
    try:
        return AUTO if value is AUTO or str(value).strip().lower() == "auto" else parse_time(value)
    except ValueError as error:
        raise ValueError(f"{error}; or write auto") from None


def _dump_memory(size: int, info: SerializationInfo) -> int | str:
    return size if (info.context or {}).get("numbers") else f"{size}B"


_NOT_A_SWITCH = requiring(lambda it: not isinstance(it, bool), "must be a whole number")
_ABOVE_ZERO = requiring(lambda seconds: seconds > 0, "must be above zero, as in 30m")
_FINITE = requiring(lambda seconds: seconds != NEVER, "is not allowed here; write a time, as in 2m")

Listed = BeforeValidator(_listed)
OrEmpty = BeforeValidator(lambda value: {} if value is None else value)

Text = Annotated[str, BeforeValidator(_text)]
Line = Annotated[str, matching(r"[^\x00-\x1f\x7f]{1,4096}", "must be one line of text")]
Lines = Annotated[list[str], BeforeValidator(_lines)]
Directives = Annotated[list[Annotated[str, BeforeValidator(_directive)]], Listed]
People = Annotated[
    list[Annotated[str, matching(r"[^,\x00-\x1f]+", "is not one name; write several as [a, b]")]],
    Listed,
]
Word = Annotated[
    str,
    matching(
        r"\w[\w.@+:/=-]{0,127}",
        "may hold only letters, digits and _ . @ + : / = -; remove spaces and shell syntax",
    ),
]
Queue = Annotated[
    str,
    matching(
        r"\w[\w.@+-]{0,127}(, *\w[\w.@+-]{0,127}){0,15}",
        "is not a queue's name; write it as in gpu_p or short,long, with no shell syntax",
    ),
    AfterValidator(lambda text: text.replace(" ", "")),
]
GpuType = Annotated[
    str, matching(r"\w[\w.+-]{0,127}", "is not a GPU type; write it as in a100 or 2g.10gb")
]
DaskVersion = Annotated[
    str,
    matching(
        r"20\d\d\.\d{1,2}(\.\d{1,3}[\w.+]{0,40})?", "is not a Dask release; write it as in 2026.7.1"
    ),
]
PythonVersion = Annotated[
    str,
    matching(r"3\.\d{1,2}(\.\d{1,3})?", "is not a Python version; write it as in 3.12"),
    AfterValidator(lambda text: ".".join(text.split(".")[:2])),
]
Package = Annotated[
    str,
    matching(
        r"[\w/][ -~]{0,999}(?<!\\)",
        "is not a package; write it as in numpy or numpy==2.3, or give a project's full path",
    ),
]
Conda = Annotated[
    str,
    matching(
        r"(?!.*\.ya?ml$)(\w[\w.+@-]{0,254}|(/|~/|\$\{?[A-Za-z_])[^\x00-\x1f\x7f]{0,4095})",
        "is not a conda environment; create it, and give its name or the full path of its folder",
    ),
]
Image = Annotated[
    str,
    matching(
        r"[\w/~][^\x00-\x1f\x7f]{0,4095}",
        "is not an image; give a SIF's path, or a registry's name",
    ),
]
Name = Annotated[
    str,
    matching(
        r"\w[\w.-]{0,62}",
        "is not a name; use up to 63 letters, digits and _ . -, and do not begin with . or -",
    ),
]
Variables = Annotated[
    dict[
        Annotated[str, matching(r"[A-Za-z_]\w*", "is not a variable's name; write it as MY_VAR")],
        Annotated[str, BeforeValidator(_variable)],
    ],
    OrEmpty,
]
Ports = Annotated[str, BeforeValidator(_ports)]
PortRange = Annotated[str, BeforeValidator(_port_range)]
Count = Annotated[int, Field(ge=0, le=MAX_WORKERS), BeforeValidator(_NOT_A_SWITCH)]
Positive = Annotated[int, Field(ge=1, le=MAX_WORKERS), BeforeValidator(_NOT_A_SWITCH)]
Memory = Annotated[int, PlainValidator(parse_memory), PlainSerializer(_dump_memory)]
Time = Annotated[float, PlainValidator(parse_time), PlainSerializer(_dump_time)]
TimeOrAuto = Annotated[float, PlainValidator(_time_or_auto), PlainSerializer(_dump_time)]
Walltime = Annotated[Time, AfterValidator(_ABOVE_ZERO)]
Period = Annotated[Walltime, AfterValidator(_FINITE)]
