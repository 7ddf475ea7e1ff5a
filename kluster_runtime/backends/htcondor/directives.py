"""A user's lines for the submit description, `key = value`: parsed, and checked."""

import re
from collections.abc import Iterable
from typing import Any

from ...errors import SpecError
from ...spec.cluster import JobShape
from ...spec.policy import ANY, Policy
from ..directives import check_allowed

# With these changed, Kluster would lose the job, its log or its id.
_OURS = re.compile(
    r"arguments|args|executable|transfer_executable|input|output|error|std(in|out|err)|queue"
    r"|initial_?dir|iwd|remote_initialdir|transfer_output(_remaps)?|output_destination"
    r"|on_exit_\w+|periodic_release|max_retries|retry_until|success_exit_code|leave_in_queue"
    r"|(remove_|hold_)?kill_sig|(job)?batch_?name|max_(idle|materialize)|noop_job\w*"
    r"|process|procid|cluster|clusterid|dollar|if|elif|else|endif|include|use|warning"
    r"|\+(kluster(?!patience$)\w*|owner|user|cmd|args|arguments|iwd|out|err|procid|clusterid"
    r"|jobstatus|requirements|periodicremove|onexit\w+|transfer(input|output))"
)
_REMEDIES = {
    "output": "logs are kept with the cluster; remove it, and use `kluster logs`",
    "error": "logs are kept with the cluster; remove it, and use `kluster logs`",
    "environment": "would be shown to all users; put the variables in env",
    "env": "would be shown to all users; put the variables in env",
    "machine_count": "a job on HTCondor has one node; remove it, and raise maximum instead",
    "request_cpu": "did you mean request_cpus?",
    "request_gpu": "did you mean request_gpus?",
    "request_mem": "did you mean request_memory?",
}
# What these ask for is so already, if the value is as given here. They are left out.
_ALREADY = {
    "getenv": "true",
    "should_transfer_files": "yes|if_needed",
    "when_to_transfer_output": "on_exit(_or_evict)?",
    "transfer_output_files": '""',
    "stream_error": "true|false",
}
# dask-jobqueue writes these lines, so its users may skip them.
_NOT_WRITTEN = re.compile(r"(stream_)?error|log(directory)?|\+daskworker\w+|\+jobid")
_UNIVERSES = ("vanilla", "container", "docker")
_OTHER_NAMES = {
    "requestcpus": "request_cpus", "requestmemory": "request_memory",
    "requestdisk": "request_disk", "requestgpus": "request_gpus", "prio": "priority",
    "transferinputfiles": "transfer_input_files", "requiregpus": "require_gpus",
}  # fmt: skip
_ALLOWED_BY_DEFAULT = (
    "requirements", "rank", "priority", "request_disk", "transfer_input_files", "stream_output",
    "transfer_container", "use_x509userproxy", "x509userproxy", "+klusterpatience", "batch_name",
)  # fmt: skip
_SPEC_KEYS = {
    "request_cpus": "cores", "request_memory": "memory", "request_gpus": "gpus",
    "require_gpus": "gpu_type", "accounting_group": "account", "allowed_job_duration": "walltime",
    "container_image": "environment", "+maxruntime": "walltime", "+requestruntime": "walltime",
    "+jobflavour": "walltime",
}  # fmt: skip
_COUNTS = ("request_cpus", "request_gpus", "+klusterpatience")
_TIMES = ("+maxruntime", "+requestruntime", "allowed_job_duration")
# CERN's names for walltimes, in minutes.
_FLAVOURS = {
    "espresso": 20, "microcentury": 60, "longlunch": 120, "workday": 480, "tomorrow": 1440,
    "testmatch": 3 * 1440, "nextweek": 7 * 1440,
}  # fmt: skip
_UNITS = {"k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_BARE_UNITS = {"request_memory": "m", "request_disk": "k"}
EXPRESSIONS = ("requirements", "require_gpus", "periodic_remove")
"""These add to Kluster's own, and to each other."""


def parse(items: Iterable[str]) -> list[tuple[str, str]]:
    """Each directive's key, in one spelling, and its value."""
    found = []
    for item in items:
        name, _, value = (part.strip() for part in item.partition("="))
        if not (value and (key := _key(name))):
            raise SpecError(
                f"directives: {item!r} is not a line of a submit description; "
                "write it as key = value, or +Attribute = value"
            )
        if problem := _problem(key, value):
            raise SpecError(f"directives: {item!r} {problem}")
        if key not in _ALREADY:
            found.append((key, value))
    return found


def _key(name: str) -> str:
    """To HTCondor, case does not matter, and `MY.Name` is `+Name`. Empty for what is no key."""
    if not re.fullmatch(r"(\+|my\.)?[a-z_]\w*", name, re.ASCII | re.I):
        return ""
    key = name.lower().replace("my.", "+")
    return _OTHER_NAMES.get(key.lstrip("+"), key)


def _problem(key: str, value: str) -> str:
    if key in _REMEDIES:
        return f"cannot be used: {_REMEDIES[key]}"
    if _OURS.fullmatch(key) or not re.fullmatch(_ALREADY.get(key, ".*"), value, re.I):
        return "is Kluster's to set; remove it"
    if key == "universe" and value.lower() not in _UNIVERSES:
        return f"cannot run Dask's jobs; choose among {', '.join(_UNIVERSES)}"
    if key in (*_COUNTS, *_TIMES) and not re.fullmatch(r"[1-9][0-9]{0,8}", value):
        return f"needs a whole number{' of seconds' * (key in _TIMES)}, above 0"
    if key in _BARE_UNITS and not size(key, value):
        return f"needs a size; write it as in {key} = 4GB"
    if (key in EXPRESSIONS or key[0] == "+") and not _is_closed(value):
        return "has a bracket or a quote that is not closed; close it"
    return ""


def _is_closed(expression: str) -> bool:
    """Whether the expression stays within brackets that are put around it."""
    rest = re.sub(r"\"[^\"]*\"|'[^']*'", "", expression)
    while (shorter := re.sub(r"\([^()\"']*\)", "", rest)) != rest and "/*" not in rest:
        rest = shorter
    return not re.search(r"[()\"']|/[/*]", rest)


def size(key: str, value: str) -> int:
    """Bytes, or 0 for what is no size. HTCondor's GB is 1024 MB."""
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,12})?) *(?:([kmgt])i?b?)?", value.lower())
    return int(float(match[1]) * _UNITS[match[2] or _BARE_UNITS[key]]) if match else 0


def skipped(shape: JobShape) -> set[str]:
    keys = {item: _key(item.partition("=")[0].strip()) for item in shape.skip_directives}
    keys = {item: key for item, key in keys.items() if not _NOT_WRITTEN.fullmatch(key)}
    for item, key in keys.items():
        if key not in (*_SPEC_KEYS, "request_disk", "stream_output", "batch_name"):
            raise SpecError(
                f"skip_directives: {item!r} is not a line that can be left out; remove it"
            )
    return set(keys.values())


def check(shape: JobShape, policy: Policy) -> None:
    for key in ("queue", "qos"):
        if getattr(shape, key):
            raise SpecError(
                f"{key}: HTCondor has none; remove it, and choose machines with a directive "
                "such as 'requirements = ...'"
            )
    given = [key for key, _ in parse(shape.directives)]
    inherits = any(_key(it.partition("=")[0].strip()) == "getenv" for it in shape.directives)
    if inherits and ANY not in (policy.allow.directives or ()):  # Personal mode allows any.
        raise SpecError(
            "directives: this site does not allow 'getenv', since your variables do not reach its "
            "jobs; put those that you need in env"
        )
    # The admin may spell a key in any of HTCondor's ways, and lists an attribute without its +.
    if listed := policy.allow.directives:
        names = [_key(f"{sign}{it}") or it for it in listed for sign in ("", "+")]
        policy = policy.changed(allow=policy.allow.model_copy(update={"directives": names}))
    check_allowed(policy, given, skipped(shape), _ALLOWED_BY_DEFAULT, _SPEC_KEYS)


def directed_keys(shape: JobShape) -> dict[str, Any]:
    given = dict(parse(shape.directives))
    keys: dict[str, Any] = {}
    if minutes := _FLAVOURS.get(given.get("+jobflavour", "").strip('"')):
        keys["walltime"] = 60 * minutes
    if times := [int(given[key]) for key in _TIMES if key in given]:
        keys["walltime"] = max(times)
    if "accounting_group" in given:
        keys["account"] = given["accounting_group"]
    if "request_cpus" in given:
        keys["job_cpu"] = int(given["request_cpus"])
    if "request_gpus" in given:
        keys["gpus"], rest = divmod(int(given["request_gpus"]), shape.per_node)
        if rest:
            raise SpecError(
                f"directives: the GPUs of request_gpus do not divide among {shape.per_node} "
                "processes; set gpus instead, or change processes"
            )
    return keys


def directed_memory(shape: JobShape) -> int | None:
    value = dict(parse(shape.directives)).get("request_memory")
    return size("request_memory", value) if value else None
