"""A group's keys from the header of dask-jobqueue's job."""

import math
import re
import shlex
from collections.abc import Iterable
from typing import Any

from dask.utils import parse_bytes

from ...backends import make_backend
from ...errors import SpecError
from ...spec.cluster import Group
from ...spec.units import format_time
from .dialects import DIALECTS
from .resolving import Resolved

# These become keys, so that a group's own keys can replace them.
_TIME = re.compile(r"(?:-[tW] |-l (?:walltime|h_rt)=)([^,]*)")
_KEY = re.compile(r"-[pqAPn] |--cpus-per-task=|request_cpus ")
_VARIABLES = "(?i)environment = "  # HTCondor's.


def request_keys(resolved: Resolved, left: list[str], *, whole: bool) -> dict[str, Any]:
    """What the header asks for. What cannot be followed is added to `left`.

    Unless `whole`, the lines that the user has not chosen are left for Kluster to write.
    """
    dialect, given = resolved.dialect, resolved.given
    own, extra = _lines(resolved.job, given)
    present = [*own, *extra]
    skipped = [it for it in _lines(resolved.unskipped, given)[0] if it not in own]
    skip = [
        name
        for line in dialect.lines
        if _matching(line.pattern, skipped) and not _matching(line.pattern, present)
        for name in line.skip
    ]
    # Kluster has options of its own to skip, such as Slurm's --nodes.
    unknown = (it for it in resolved.job.job_directives_skip if it not in "\n".join(skipped))
    skip += sorted(it for it in unknown if re.fullmatch("--nodes|--no-requeue|--gres", it))
    for line in () if whole else dialect.lines:
        own = own if line.argument in given else without(line.pattern, own)
    own = without(dialect.already_so, without(dialect.naming, own))
    if dialect not in DIALECTS.values():  # The header is Slurm's, and the directives are not.
        own, skip = without("-[Jeo] |-n 1$", own), list(resolved.job.job_directives_skip)
    extra = without(dialect.already_so, extra)
    left += [f"the directive {it}" for it in _matching(dialect.naming, extra)]

    keys: dict[str, Any] = {}
    for text in _matching(_VARIABLES, extra):
        keys["env"] = _variables(text.partition("=")[2].strip())
    extra = without(_VARIABLES, extra)
    directives = []
    for text in own:
        keys |= (found := _as_keys(text, resolved))
        directives += [] if found else [text]
    directives += without(dialect.naming, extra)
    return keys | {"directives": directives, "skip_directives": skip}


def without(pattern: str, directives: Iterable[str]) -> list[str]:
    return [it for it in directives if not re.match(pattern, it)]


def _matching(pattern: str, directives: Iterable[str]) -> list[str]:
    return [it for it in directives if re.match(pattern, it)]


def _lines(job: Any, given: dict[str, Any]) -> tuple[list[str], list[str]]:
    """dask-jobqueue's own lines of a header, and the user's."""
    extra = job.job_extra_directives or {}
    if hasattr(job, "job_header_dict"):  # HTCondor's, whose requests are expressions.
        asked = {
            "RequestCpus": f"request_cpus = {job.worker_cores}",
            "RequestMemory": f"request_memory = {math.ceil(job.worker_memory / 2**20)}",
            "RequestDisk": f"request_disk = {job.worker_disk // 2**10}",
        }
        own = [it for key, it in asked.items() if key in job.job_header_dict.keys() - extra]
        return own, [f"{key} = {value}" for key, value in extra.items()]
    theirs = [line.strip() for it in extra for line in str(it).splitlines()]
    lines = [it.partition(" ")[2] for it in job.job_header.splitlines()]
    # LSF's has no unit, since dask-jobqueue guesses the site's.
    limit = f"-M {math.ceil(parse_bytes(given.get('mem') or job.worker_memory) / 2**20)}MB"
    own = [re.sub(r"^-M \d+$", limit, it) for it in lines[: len(lines) - len(theirs)]]
    return list(map(_plain, own)), [_plain(it) for it in theirs if it]


def _plain(line: str) -> str:
    """A line without a comment at its end, or blanks in a list of queues or licences."""
    line = re.sub(r"""\s+#[^"']*$""", "", line)
    return line.replace(", ", ",") if re.match("-[Lpq] |--licenses", line) else line


def _variables(text: str) -> dict[str, str]:
    """HTCondor has two forms: `"A=1 B='x y'"`, and `A=1;B=x y`."""
    pairs = shlex.split(text[1:-1]) if text.startswith('"') else filter(None, text.split(";"))
    return dict(pair.strip().partition("=")[::2] for pair in pairs)


def _as_keys(line: str, resolved: Resolved) -> dict[str, Any]:
    """The key that a line sets, as its batch system reads it. Empty for any other line."""
    time = _TIME.fullmatch(line)
    if not (time or _KEY.match(line)):
        return {}
    theirs = resolved.dialect.cluster_class
    backend = make_backend(next(key for key, it in DIALECTS.items() if it.cluster_class == theirs))
    try:
        keys = backend.directed_keys(Group().changed(directives=[line]))
    except SpecError:
        if not time:
            raise
        return {"walltime": time[1]}  # Kluster takes more forms, and has the clearer error.
    return {key: format_time(it) if key == "walltime" else it for key, it in keys.items()}
