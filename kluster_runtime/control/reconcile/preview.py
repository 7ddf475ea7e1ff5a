"""The scripts that a spec's jobs would run. Nothing is written to disk or submitted."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...backends.account import Account, Reply
from ...backends.base import BackendError, JobBatch
from ...errors import SpecError
from ...spec.cluster import ClusterSpec, Group
from ...spec.effective import has_default_walltime
from ...spec.units import format_memory
from ..model import jobs
from ..model.records import ClusterRecord, unsaved_record
from . import job_files
from .backends import Backends

# The other files hold variables, which may be secrets, and the agent's settings.
_SHOWN = (".sub", ".yaml", ".sh")


class _Paper(Account):
    """Keeps what is written in memory. Questions for the batch system go to the real account."""

    def __init__(self, real: Account) -> None:
        self.real, self.uid, self.env, self.timeout = real, real.uid, real.env, real.timeout
        self.files: dict[str, bytes] = {}

    async def write(self, folder: Path, files: Mapping[str, bytes]) -> None:
        self.files |= files

    async def run(self, argv: Sequence[str], cwd: Path = Path("/")) -> Reply:
        try:
            return await self.real.run(argv)
        except OSError as error:  # Most scripts can be shown on a host that lacks the system.
            return Reply(127, "", str(error))

    async def _do(self, verb: str, arguments: dict[str, Any]) -> Any:
        raise PermissionError(f"a preview may not {verb}")


async def job_scripts(
    asked: ClusterSpec, spec: ClusterSpec, uid: int, jobs_dir: Path, backends: Backends
) -> dict[str, str]:
    """The script of one job of each group. `spec` is what is in effect for `asked`."""
    record = unsaved_record(spec.changed(name=spec.name or "NAME"), uid, jobs_dir / "ID")
    scripts = {}
    for name in spec.groups:
        try:
            scripts[name] = await _script(asked, record, name, backends)
        except BackendError as error:
            raise SpecError(
                f"groups.{name}: no script for {spec.backend_of(name)}: {error}"
            ) from None
    return scripts


async def _script(asked: ClusterSpec, record: ClusterRecord, name: str, backends: Backends) -> str:
    backend, group = backends.of(record, name), record.spec.groups[name]
    paper, first_job = (
        _Paper(backend.account(record)),
        jobs.new_batch(record, name, backend.kind, 1, 0),
    )
    batch = await job_files.prepare(record, first_job, backends, paper)
    if has_default_walltime(asked, name, group, backend.kind):
        with suppress(BackendError):
            longest = await backend.kind.longest_walltime_for(paper, group)
            batch = replace(batch, shape=batch.shape.changed(walltime=min(longest, group.walltime)))
    command = await backend.kind.write_batch(batch)
    return _as_one_text(batch, group, paper.files, command)


def _as_one_text(
    batch: JobBatch, group: Group, files: Mapping[str, bytes], command: list[str]
) -> str:
    """The file that the batch system is given, and below it those that this file refers to."""
    names = [name for suffix in _SHOWN for name in sorted(files, key=len) if name.endswith(suffix)]
    first, *others = (files[name].decode() for name in names)
    shebang, _, rest = first.partition("\n") if first.startswith("#!") else ("", "", first)
    size = f"{group.threads} thread(s) and {format_memory(group.memory)}"
    notes = [f"The job starts {group.per_job} worker(s), each with {size}."]
    notes += [f"It is submitted by: {shlex.join(command)}"] * bool(command)
    lines = [shebang, *(f"# {it}" for note in notes for it in note.splitlines()), rest]
    lines += [f"# ---- {name}\n{text}" for name, text in zip(names[1:], others, strict=True)]
    if batch.shape.setup:
        lines += ["\n".join([f"# ---- {batch.setup_file}", *batch.shape.setup, ""])]
    return "\n".join(filter(None, lines))
