"""What the backends that run a batch system's commands share."""

import pwd
import re
import shlex
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import TypeVar

from ..spec.model import nearest
from ..spec.policy import Policy
from ..spec.units import NEVER, parse_time
from .account import Reply, variables
from .base import BackendError, JobBatch, OverQuota, Refused
from .nodes import NodeLauncher, launch_script, node_script_name
from .script import env_file, job_script

Result = TypeVar("Result")

_TEN_YEARS = 3650 * 86400
_passwd_entry = cache(pwd.getpwuid)


def check_submitted(reply: Reply, no_answer: re.Pattern[str], quota: re.Pattern[str]) -> None:
    """Raise if a submit failed. Only a clear no is a refusal: otherwise the jobs may exist."""
    if reply.code is None or reply.code < 0 or (reply.code and no_answer.search(reply.err)):
        raise BackendError(reply.message)
    if reply.code:
        raise (OverQuota if quota.search(reply.err) else Refused)(reply.message)


async def submit_within_quota(
    batch: JobBatch,
    submit: Callable[[JobBatch], Awaitable[Result]],
    filling: Callable[[JobBatch, str], Awaitable[Iterable[str] | None]],
) -> Result:
    """Submit, and if a quota refuses a single job, find out whether waiting can help.

    `filling` gets the refusal's text. If the quota is the owner's own, it lists their jobs' ids.
    """
    for _ in range(2):  # The owner's last job may have ended since the first refusal.
        try:
            return await submit(batch)
        except OverQuota as error:
            refusal, held_by = str(error), None
            with suppress(BackendError):
                held_by = await filling(batch, refusal) if batch.count == 1 else None
            error.held_by = None if held_by is None else frozenset(held_by)
            if error.held_by != frozenset():
                raise
    remedy = "ask for less, or choose another account, qos or queue"
    raise Refused(f"you may submit no jobs like it; {remedy} ({refusal})")


def check_cancelled(reply: Reply, gone: re.Pattern[str], command: str) -> None:
    """Raise unless every complaint of the command is about a job that has ended already."""
    complaints = [line for line in reply.err.splitlines() if line.startswith(command)]
    if reply.code != 0 and not (complaints and all(map(gone.search, complaints))):
        raise BackendError(reply.message)


def check_queues(policy: Policy, queues: Collection[str], lacks: str, elsewhere: str = "") -> None:
    """Raise if the site's config names a queue that the batch system lacks.

    `lacks` starts the message, as in "PBS has no queue". A name that holds `elsewhere` is another
    server's, and is not checked.
    """
    defaults = policy.defaults.group.queue, policy.defaults.scheduler.queue
    named = [name for queue in defaults if queue for name in queue.split(",")]
    for name in (*named, *(policy.allow.queues or ())):
        if name not in queues and not (elsewhere and elsewhere in name):
            raise BackendError(f"{lacks} {name!r}; {nearest(name, queues)}")


def user_name(uid: int) -> str:
    """The name by which most systems know a job's owner. Empty if the account has been deleted."""
    with suppress(KeyError):
        return _passwd_entry(uid).pw_name
    return ""


def time_limit(printed: str, read: Callable[[str], float | None] = parse_time) -> float:
    """Read a queue's time limit. Zero, many years or anything but a time stands for none."""
    with suppress(ValueError):
        if (seconds := read(printed)) and seconds <= _TEN_YEARS:
            return seconds
    return NEVER


async def write_self_contained(
    batch: JobBatch,
    directives: Sequence[str],
    index: str,
    *,
    launcher: NodeLauncher | None = None,
    warnings: Sequence[str] = (),
    prologue: Sequence[str] = (),
) -> list[str]:
    """Write a script that opens its own log, and reads its variables from a file.

    Handed to the batch system, the variables would be stored with the job, where others read them.
    Returns the command that runs the script, for a system that does not read its first line.
    `launcher` is for a job of several nodes, and `warnings` is as for `job_script`. Each node runs
    `prologue` before the user's variables and setup.
    """
    inherited = f"inherited.{batch.env_file}"

    def opening(index: str) -> list[str]:
        return [
            f'exec >>{shlex.quote(str(batch.folder / batch.name))}."{index}".log 2>&1 || exit',
            f"source {shlex.quote(str(batch.folder / inherited))} || exit",
            f"shopt -q login_shell || export PATH={shlex.quote(batch.account.env['PATH'])}",
            *prologue,
        ]

    # An export fails where the login profile has made the variable read-only, as with TMOUT.
    files = {inherited: env_file(variables.for_job(batch.account.env)) + b"true\n"}
    first_lines = [*directives, *opening(index)]
    if launcher and launcher.command:
        on_a_node = [*opening("$1"), launcher.opening]
        files[node_script_name(batch)] = job_script(batch, on_a_node, "$1", warnings=warnings)
        script = launch_script(batch, first_lines, index, launcher)
    else:
        first_lines += [launcher.opening] if launcher else []
        script = job_script(batch, first_lines, index, warnings=warnings)
    await batch.account.write(batch.folder, files | {batch.script.name: script})
    return script.decode().partition("\n")[0].removeprefix("#!").split()
