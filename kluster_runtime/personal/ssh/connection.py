"""This process's connection to one host. It logs in when it is needed, and again after a cut."""

import json
import os
import socket
import threading
import time
from contextlib import closing, suppress
from typing import Any

from ... import errors
from ...client.progress.notices import log
from ...client.settings import ssh_destination
from ...errors import GatewayError, KlusterError
from .channels import Channel, in_background
from .login import Login, stop_masters
from .prompts import Prompts

_LONGEST_PAUSE = 5
_PAUSE_AFTER_REFUSAL = 30
# After a cut, an attempt must not hang on a network that has gone. But ssh counts the time at a
# jump host's prompt too, so a login that may ask the user gets as long as sshd allows by default.
_TIMEOUT, _TIMEOUT_WITH_PROMPT = 20, 120
_LONGEST_WITHOUT_PROMPT = 3


class Cut(GatewayError):
    """The connection was lost before the answer came."""


class Connection:
    def __init__(self, url: str) -> None:
        self.url = url
        self._prompts = Prompts()
        self._login: Login | None = None
        self._logging_in = threading.Lock()
        self._shown: set[str] = set()
        self._error = ""
        self._timeout: int | None = None
        self._failures = self._refusals = 0
        self._failed_at = self._next_try = 0.0
        self._listeners: dict[tuple[str, bool], socket.socket] = {}
        self._listening = threading.Lock()

    def allow_a_login(self) -> None:
        """End the pause after a failed login: the user has asked for something anew."""
        self._next_try = 0

    def call(self, verb: str, *arguments: Any) -> Any:
        """Call one of the server's functions, and show the notices that it logs."""
        with closing(self._open(verb, *arguments)) as channel:
            while content := channel.receive():
                if "result" in (answer := json.loads(content)):
                    channel.close(tell=False)
                    return answer["result"]
                if "error" in answer:
                    error: Any = getattr(errors, answer["kind"], KlusterError)(answer["error"])
                    error.cluster = answer.get("cluster")
                    raise error
                log.warning("%s", answer["notice"])
        raise Cut(f"the connection to {self.url} was lost")

    def port(self, cluster_id: str, *, for_http: bool) -> int:
        """A port on loopback that leads to a cluster's head, and to nothing else. Cuts keep it."""
        with self._listening:
            if (key := (cluster_id, for_http)) not in self._listeners:
                self._listeners[key] = socket.create_server(("127.0.0.1", 0))
                in_background(self._accept, self._listeners[key], key)
            return int(self._listeners[key].getsockname()[1])

    def channel_to(self, address: str) -> Channel | None:
        """A channel to a worker's address. None if the login node does not reach it."""
        channel = self._open("connect", address)
        if not (answer := channel.receive()):
            raise Cut(f"the connection to {self.url} was lost")
        return channel if json.loads(answer) is True else None

    def close_ports(self, cluster_id: str) -> None:
        for for_http in (True, False):
            if listener := self._listeners.pop((cluster_id, for_http), None):
                with listener, suppress(OSError):
                    listener.shutdown(socket.SHUT_RDWR)  # On Linux, only this ends `accept`.

    def _accept(self, listener: socket.socket, key: tuple[str, bool]) -> None:
        def relay(connection: socket.socket) -> None:
            with connection, suppress(KlusterError, RuntimeError):
                # A prompt may wait for an hour, and Dask's attempts must not pile up behind it.
                if not self._logging_in.acquire(timeout=_LONGEST_PAUSE):
                    return
                self._logging_in.release()
                self._open("relay", *key).relay(connection)

        while self._listeners.get(key) is listener:
            try:
                in_background(relay, listener.accept()[0])
            except (OSError, RuntimeError):  # Python 3.12 starts no thread as it exits.
                time.sleep(0.1)

    def _open(self, *request: Any) -> Channel:
        asked_at = time.monotonic()
        with self._logging_in:
            while not (channels := self._login and self._login.channels):
                pause = self._next_try - time.monotonic()
                if self._failed_at > asked_at or pause > _LONGEST_PAUSE:
                    raise GatewayError(self._error)
                if not threading.main_thread().is_alive():
                    raise Cut(f"the connection to {self.url} is lost, and this process is ending")
                time.sleep(max(pause, 0))
                self._log_in()
        return channels.open(json.dumps(request).encode())

    def _log_in(self) -> None:
        lost, self._login = self._login, None
        if lost:
            may_ask = lost.seconds_taken > _LONGEST_WITHOUT_PROMPT
            if lost.fell_silent and stop_masters(ssh_destination(self.url)):
                may_ask = True
            self._timeout = max(self._timeout or 0, _TIMEOUT_WITH_PROMPT if may_ask else _TIMEOUT)
        try:
            self._login = Login(self.url, self._prompts, self._shown, self._timeout)
        except GatewayError as error:
            self._error, self._failed_at = str(error), time.monotonic()
            pause = min(self._failures / 2, _LONGEST_PAUSE - 1)
            if getattr(error, "was_refused", False):
                pause = _PAUSE_AFTER_REFUSAL * 4**self._refusals
                self._refusals += 1
            self._failures, self._next_try = self._failures + 1, self._failed_at + pause
            raise GatewayError(self._error) from None
        self._failures = self._refusals = 0


_connections: dict[tuple[int, str], Connection] = {}
_finding = threading.Lock()


def connection_to(url: str) -> Connection:
    """The one connection that all of this process's clusters on that host share."""
    with _finding:
        if (key := (os.getpid(), url)) not in _connections:
            _connections[key] = Connection(url)
        return _connections[key]
