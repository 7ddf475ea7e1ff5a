"""The command that `kluster run` runs: how it starts, and the signals that end it."""

import os
import re
import secrets
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ...agent.startup import versions
from ...agent.startup.builder import build
from ...agent.startup.node import Fatal
from ...backends import script
from ...errors import KlusterError, VersionMismatch
from ...spec.cluster import ClusterSpec, Environment
from ...spec.environments import build_variables
from .guard import MARK, Guard, ProcessTree

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
# `timeout` signals its child and then its whole group, and wrappers pass on what they got too.
_ECHO_SECONDS = 0.5
_ASK_VERSIONS = """\
import importlib.metadata as m, sys
print(m.version("distributed"), "%d.%d" % sys.version_info[:2])"""


class NotRunnable(KlusterError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Signals:
    """Turns a signal into `SystemExit`. While signals are held, one is only recorded."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self._echoes_until = 0.0
        self._held = False
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in _ENDING:
            # What nohup ignores stays ignored, for the command too.
            if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):
                self._before[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def hold(self) -> None:
        self._held = True

    @contextmanager
    def held(self) -> Iterator[None]:
        self.hold()
        yield
        self._held = False
        self._unwind()

    def _note(self, number: int, frame: object) -> None:
        if time.monotonic() < self._echoes_until:
            return
        self._echoes_until = time.monotonic() + _ECHO_SECONDS
        self.received.append(number)
        self._unwind()

    def _unwind(self) -> None:
        if self.received and not self._held:
            self.hold()
            raise SystemExit(128 + self.received[0])


def check_command(command: Sequence[str], environ: Mapping[str, str]) -> None:
    """Raise with a shell's status if the command cannot run, before any wait in a queue."""
    path = environ.get("PATH")
    if shutil.which(command[0], path=path):
        return
    if shutil.which(command[0], os.F_OK, path):
        raise NotRunnable(f"{command[0]} is not executable; put python or sh before it", 126)
    raise NotRunnable(f"{command[0]}: there is no such command", 127)


def supervise(
    command: Sequence[str], environ: Mapping[str, str], signals: Signals, guard: Guard, grace: float
) -> int:
    """Run the command. After a signal it has `grace` seconds to end, or until a second one."""
    signals.hold()
    mark = secrets.token_hex(8)
    try:
        # In this process group and with these files, so that it has the terminal and any pipes.
        child = subprocess.Popen(command, env={**environ, MARK: mark}, close_fds=False)
    except OSError as error:
        raise NotRunnable(f"{command[0]} cannot be run: {error.strerror}", 126) from None
    root = child.pid, os.getsid(0), mark
    tree = ProcessTree(*root)
    guard.watch(tree=root)
    while not signals.received and child.poll() is None:
        time.sleep(0.05)
    if signals.received:
        if not _may_be_ctrl_c(signals.received[0]):
            tree.send(signals.received[0])
        tree.kill_after(grace, unless_sooner=lambda: len(signals.received) > 1)
    status = child.wait()
    return status if status >= 0 else 128 - status


def _may_be_ctrl_c(number: int) -> bool:
    """Whether this may be Ctrl-C, which the terminal has sent to the command already."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
        return number == signal.SIGINT and os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@dataclass(frozen=True)
class Launch:
    """How to start the command, so that it has the same Dask as its cluster."""

    command: Sequence[str]
    environ: dict[str, str]
    client: versions.Versions | None = None
    """The command's versions, if it is a Python that has Dask."""

    @classmethod
    def prepare(cls, spec: ClusterSpec, command: Sequence[str], folder: Path) -> Self:
        """Build what the command needs, before the cluster starts: that may take minutes.

        `folder` is where the cluster's keys will be.
        """
        (wanted, env), environ = _environment_of(spec), dict(os.environ)
        if wanted and wanted.dask and not wanted.sync:
            programs = _build(wanted, spec.client.python, env).parent
            path = f"{programs}{os.pathsep}{environ.get('PATH', os.defpath)}"
            environ |= {"PATH": path, "VIRTUAL_ENV": str(programs.parent)}
        elif wanted and wanted.image and shutil.which("apptainer"):
            # As in the jobs, the host's Python packages stay out.
            environ.pop("PYTHONPATH", None)
            image = os.path.expanduser(script.image_name(wanted.image))  # noqa: PTH111
            inside = [*script.apptainer_exec(folder), image, *command]
            return cls(inside, environ | {"PYTHONNOUSERSITE": "1"})
        check_command(command, environ)
        client = _versions_of(command[0], environ)
        dask = spec.match_versions and wanted and wanted.dask
        if client and dask and versions.release(client["dask"]) != versions.release(dask):
            raise VersionMismatch(
                f"the spec asks for Dask {dask}, and {command[0]} has {versions.named(client)}; "
                "write plain `python`, which is built for the run"
            )
        return cls(command, environ, client)

    def check_versions(self, connection: dict[str, Any]) -> None:
        ours, theirs = self.client, connection.get("versions")
        if ours and theirs and versions.differ(ours, theirs):
            raise VersionMismatch(versions.client_refusal(ours, theirs, connection["offered"]))


def _environment_of(spec: ClusterSpec) -> tuple[Environment | None, Mapping[str, str]]:
    """The environment and `env` of the workers for plain tasks. It has the command's packages."""
    for shape in sorted(spec.groups.values(), key=lambda group: group.gpus):
        if environment := shape.environment or spec.environment:
            return environment, shape.env
    return spec.environment or spec.scheduler.environment, spec.scheduler.env


def _build(wanted: Environment, python: str | None, env: Mapping[str, str]) -> Path:
    """Build the environment as the jobs will ask for it, so that a shared disk needs one build."""
    before = dict(os.environ)
    for name, value in build_variables(wanted, env).items():
        if not value.startswith("/") or Path(value).parent.exists():  # Else only nodes have it.
            os.environ[name] = value
    try:
        return build(dict(wanted, python=wanted.python or python, image=None))
    except Fatal as error:
        raise KlusterError(str(error)) from None
    finally:
        os.environ.clear()
        os.environ.update(before)


def _versions_of(program: str, environ: dict[str, str]) -> versions.Versions | None:
    if not re.fullmatch(r"python[\d.]*", Path(program).name):
        return None
    asked = subprocess.run(
        [program, "-c", _ASK_VERSIONS],
        env=environ,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    found = re.search(r"(\S+) (\d+\.\d+)$", asked.stdout)
    return {"dask": found[1], "python": found[2]} if found else None
