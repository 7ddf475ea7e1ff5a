"""Brings ssh's questions to a notebook's cell. In a terminal, ssh asks them by itself."""

import ctypes
import os
import shlex
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ...errors import GatewayError

_ENABLE_ASKPASS = ("DISPLAY", "WAYLAND_DISPLAY", "SSH_ASKPASS_REQUIRE")
# ssh runs this for each question. The answer comes through a named pipe, and is never on a disk.
_ASKPASS = """\
#!/bin/sh
[ "$SSH_ASKPASS_PROMPT" = none ] && { printf '%s\\n' "$1" >&2; exit; }
cd FOLDER && printf %s "$1" >draft && command -p mv draft question || exit
IFS= read -r answer <answer && printf '%s\\n' "$answer"
"""


class Prompts:
    def __init__(self) -> None:
        ipython = sys.modules.get("IPython")
        shell = ipython and ipython.get_ipython()
        # Some systems set SSH_ASKPASS for everyone, and ssh runs it only on a desktop or by force.
        has_askpass = os.environ.get("SSH_ASKPASS") and any(map(os.environ.get, _ENABLE_ASKPASS))
        is_ours = hasattr(os, "mkfifo") and not has_askpass
        self._kernel: Any = is_ours and getattr(shell, "kernel", None)
        self._asking = threading.Lock()
        self._asker: int | None = None
        self._has_asked = False
        self._in_a_cell = True
        if shell and self._kernel:
            shell.events.register("pre_run_cell", self._cell_starts)
            shell.events.register("post_run_cell", self._cell_ends)

    def _cell_starts(self, cell: object) -> None:
        self._in_a_cell = True

    def _cell_ends(self, result: object) -> None:
        """Wait for the answer to an open question, which can be given only while its cell runs."""
        self._in_a_cell = False
        if not isinstance(getattr(result, "error_in_exec", None), KeyboardInterrupt):
            with suppress(KeyboardInterrupt), self._asking:
                return
        # An interrupt reaches only the main thread. Another would wait for its answer for ever.
        if asker := self._asker:
            interrupt = ctypes.py_object(KeyboardInterrupt)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(asker), interrupt)

    @contextmanager
    def relayed(self) -> Iterator[dict[str, str]]:
        """Yield the variables that make ssh ask through `answer`."""
        if not self._kernel:
            yield {}
            return
        if self._has_asked:  # Each login may ring the user's phone.
            self._require_a_cell()
        with tempfile.TemporaryDirectory(prefix="kluster-ssh-") as name:
            self._folder = Path(name)
            askpass = self._folder / "askpass"
            askpass.write_text(_ASKPASS.replace("FOLDER", shlex.quote(name)), "utf-8")
            askpass.chmod(0o700)
            os.mkfifo(self._folder / "answer")
            with (self._folder / "answer").open("r+b", buffering=0) as self._answers:
                # Before OpenSSH 8.4, it is DISPLAY that turns the program on.
                display = {"DISPLAY": os.environ.get("DISPLAY") or "none"}
                yield {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force", **display}

    def answer(self) -> None:
        """Put ssh's question to the user, if it has one."""
        if not (self._kernel and (file := self._folder / "question").exists()):
            return
        question, self._has_asked = file.read_text("utf-8", "replace"), True
        file.unlink()
        with self._asking:
            ask = self._kernel.raw_input if "(yes/no" in question else self._kernel.getpass
            try:
                self._asker = threading.get_ident()
                self._require_a_cell()
                self._answers.write(f"{ask(question)}\n".encode())
            except KeyboardInterrupt:
                if threading.current_thread() is threading.main_thread():
                    raise
                raise GatewayError("the login was interrupted") from None
            except NotImplementedError:
                raise GatewayError(
                    f"ssh asks {question.strip()!r}, and nobody can answer in this notebook; "
                    "log in with a key, or share a login by ssh's ControlMaster"
                ) from None
            finally:
                self._asker = None

    def _require_a_cell(self) -> None:
        if not self._in_a_cell:
            raise GatewayError("ssh has to log in again, and asks only while a cell runs")
