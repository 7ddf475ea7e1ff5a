"""One run of ssh: it logs in, starts Kluster's server there, and then carries the channels."""

import atexit
import os
import re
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
    "-T",
    "-x",
    "-oRemoteCommand=none",
    "-oClearAllForwardings=yes",
    "-oServerAliveInterval=15",
)
_REFUSALS = ("Permission denied", "Host key verification failed", "Too many authentication")
_OTHER_RELEASE = (
    "the Python that kluster.ssh-python names has another release of Kluster; install this one "
    "there, or remove the setting"
)
_NO_SHELL = (
    "The login worked, but `bash -l` there ran no command. If your ~/.bash_profile exits or starts "
    "another shell, have it do so only in a terminal, as in: [ -t 0 ] && exec zsh"
)


class LoginFailed(GatewayError):
    was_refused = False
    """Whether ssh got as far as checking keys or passwords. Sites ban those who keep trying."""


class Login:
    def __init__(self, url: str, prompts: Prompts, shown: set[str], timeout: int | None) -> None:
        """Return once the server runs. ssh's lines are shown, unless they are in `shown`.

        `timeout` is for reaching the host, and includes the login at any jump host.
        """
        self._url, self._shown = url, shown
        self._last_lines: deque[str] = deque(maxlen=20)
        self._to_show: SimpleQueue[str | None] = SimpleQueue()
        self._channels: Channels | None = None
        self._trouble = ""
        self._has_started = self.fell_silent = False
        script, began = install.start_script(), time.monotonic()
        with prompts.relayed() as variables:
            self._process = _start_ssh(url, variables, timeout)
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
        self.seconds_taken = time.monotonic() - began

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
            # 255 is ssh's own status, and one below 0 is a signal's.
            if 0 <= (status := self._process.returncode) < 255 and not self._has_started:
                self._last_lines.append(_NO_SHELL)
            said = "\n".join(self._last_lines) or f"ssh ended with status {status}"
            error = LoginFailed(f"cannot start Kluster at {self._url}: {self._trouble or said}")
            error.was_refused = status != 255 or any(it in said for it in _REFUSALS)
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
                if line == install.STARTED:
                    self._has_started = True
                elif line == install.WANTS_WHEEL:
                    sink.write(install.sized_wheel())
                    sink.flush()
                elif line == READY:
                    self._channels = Channels(source, sink)
                    break
                elif line.startswith(READY[:-2]):
                    self._trouble = _OTHER_RELEASE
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
        self.fell_silent = not channels.has_ended
        self.end()
        channels.end()  # A master connection has copies of the pipes, and may not close them.


def stop_masters(destination: list[str], hops_left: int = 5) -> bool:
    """Have ssh's shared connections to a host and its jump hosts take no more sessions.

    One that has lost its network would hold each new login for many minutes. Its present sessions
    are left alone. Returns whether there was one.
    """

    def ssh(*options: str) -> str | None:
        argv, nothing = [_ssh(), *options, *destination], subprocess.DEVNULL
        with suppress(subprocess.SubprocessError):
            return os.fsdecode(
                subprocess.check_output(argv, stdin=nothing, stderr=nothing, timeout=5)
            )
        return None

    jumps = re.search(r"(?m)^proxyjump (\S+)", ssh("-G") or "") if hops_left else None
    hosts = jumps[1].split(",") if jumps else []
    stopped = [stop_masters([f"ssh://{it.removeprefix('ssh://')}"], hops_left - 1) for it in hosts]
    return ssh("-Ostop") is not None or any(stopped)


def _ssh() -> str:
    if not (ssh := shutil.which("ssh")):
        raise GatewayError("an ssh:// gateway needs the program ssh, which is not on your PATH")
    return ssh


def _start_ssh(
    url: str, variables: dict[str, str], timeout: int | None
) -> "subprocess.Popen[bytes]":
    limit = [f"-oConnectTimeout={timeout}"] if timeout else []
    argv, flags = [_ssh(), *_OPTIONS, *limit, *ssh_destination(url), _COMMAND], 0
    # Ctrl-C, or a notebook's interrupt, goes to ssh too. It must not cost a new login.
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        argv = ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh", *argv]
    pipe = subprocess.PIPE
    return subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, stderr=pipe, env=os.environ | variables, creationflags=flags
    )
