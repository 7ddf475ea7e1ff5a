"""One run of ssh: it logs in, starts Kluster's server there, and then carries the channels."""

import atexit
import os
import shutil
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from queue import Empty, SimpleQueue

from ...client.settings import ssh_destination
from ...errors import GatewayError
from . import install
from .channels import Channels, in_background
from .prompts import Prompts

READY = b"kluster-ssh: ready 1\n"
"""The server's first line. Its number goes up when the frames or the calls change."""
HEARTBEAT_EVERY = 2
_SILENT_BEATS = 10

# The user's own shell reads this, and it may be csh or fish. Batch commands are often on the PATH
# of login shells alone. What a profile prints or reads is kept away from Kluster's pipes.
_COMMAND = (
    "exec sh -c 'exec 7<&0 8>&1 9>&2 </dev/null >/dev/null 2>&1; export KLUSTER_SSH_PATH=$PATH; "
    'exec bash -l -c "exec bash -s <&7 >&8 2>&9 7<&- 8>&- 9>&-"\''
)
# Whatever else ssh's config says holds. Its port forwardings belong to the user's own logins.
_OPTIONS = (
    "-T", "-x", "-oRemoteCommand=none", "-oClearAllForwardings=yes", "-oConnectTimeout=20",
    "-oServerAliveInterval=15",
)  # fmt: skip
_REFUSALS = ("Permission denied", "Host key verification failed", "Too many authentication")


class LoginFailed(GatewayError):
    was_refused = False
    """Whether ssh got as far as checking keys or passwords. Sites ban those who keep trying."""


class Login:
    def __init__(self, url: str, prompts: Prompts, shown: set[str]) -> None:
        """Return once the server runs. ssh's lines are shown, unless they are in `shown`."""
        self._url, self._shown = url, shown
        self._last_lines: deque[str] = deque(maxlen=20)
        self._to_show: SimpleQueue[str | None] = SimpleQueue()
        self._channels: Channels | None = None
        self._trouble = ""
        script = install.start_script()
        with prompts.relayed() as variables:
            self._process = _start_ssh(url, variables)
            # If it is still at a prompt then, ending it gives the terminal its echo back.
            atexit.register(self.end)
            try:
                in_background(self._run, script, in_background(self._read_errors))
                self._wait(prompts)
            except BaseException:
                self.end()
                raise
            finally:
                atexit.unregister(self.end)

    @property
    def channels(self) -> Channels | None:
        """None once the connection is lost."""
        return self._channels if self._channels and not self._channels.has_ended else None

    def end(self) -> None:
        self._process.terminate()

    def _wait(self, prompts: Prompts) -> None:
        """Show and ask in the caller's thread, which has the notebook's cell and gets Ctrl-C."""
        while True:
            try:
                line = self._to_show.get(timeout=0.1)
            except Empty:
                prompts.answer()
                continue
            if line is None:
                break
            self._show(line)
        if not self._channels:
            said = "\n".join(self._last_lines) or f"ssh ended with status {self._process.poll()}"
            error = LoginFailed(f"cannot start Kluster at {self._url}: {self._trouble or said}")
            error.was_refused = self._process.poll() != 255 or any(it in said for it in _REFUSALS)
            raise error

    def _show(self, line: str) -> None:
        if line not in self._shown:
            self._shown.add(line)
            print(line, file=sys.stderr, flush=True)

    def _read_errors(self) -> None:
        assert self._process.stderr
        with self._process.stderr as errors:
            for raw in errors:
                line = "".join(filter(str.isprintable, raw.decode(errors="replace"))).rstrip()
                if line:
                    self._last_lines.append(line)
                    (self._show if self._channels else self._to_show.put)(line)

    def _run(self, script: bytes, reading_errors: threading.Thread) -> None:
        source, sink = self._process.stdout, self._process.stdin
        assert source and sink
        with suppress(OSError):
            sink.write(script)
            sink.flush()
        try:
            for line in source:  # Other lines are a start-up file's chatter.
                if line == install.WANTS_WHEEL:
                    sink.write(install.sized_wheel())
                    sink.flush()
                elif line == READY:
                    self._channels = Channels(source, sink)
                    break
                elif line.startswith(READY[:-2]):
                    self._trouble = install.OTHER_RELEASE
                    break
        except OSError:
            pass
        finally:
            if not self._channels:
                with suppress(OSError):
                    sink.close()
                self._process.wait()
                reading_errors.join(2)  # A master connection that stays behind keeps the pipe.
            self._to_show.put(None)
        if self._channels:
            in_background(self._watch, self._channels)
            self._channels.run()
            self.end()
            self._process.wait()
        source.close()

    def _watch(self, channels: Channels) -> None:
        """End a connection that has fallen silent. Time that this process spent asleep is free."""
        silent, heard = 0, 0
        while silent < _SILENT_BEATS and not channels.has_ended:
            time.sleep(HEARTBEAT_EVERY)
            silent = silent + 1 if channels.bytes_read == heard else 0
            heard = channels.bytes_read
        self.end()
        channels.end()  # A master connection has copies of the pipes, and may not close them.


def _start_ssh(url: str, variables: dict[str, str]) -> "subprocess.Popen[bytes]":
    if not (ssh := shutil.which("ssh")):
        raise GatewayError(f"{url} needs the program ssh, which is not on your PATH")
    argv, flags = [ssh, *_OPTIONS, *ssh_destination(url), _COMMAND], 0
    # Ctrl-C, or a notebook's interrupt, goes to ssh too. It must not cost a new login.
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        argv = ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh", *argv]
    pipe = subprocess.PIPE
    return subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, stderr=pipe, env=os.environ | variables, creationflags=flags
    )
