"""What runs on the login node: personal mode, for a client at the other end of ssh.

It listens on no port, and ends with the connection. Clusters do not depend on it.
"""

import asyncio
import json
import logging
import os
import socket
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

from ...agent.startup import versions
from ...client.api import Api
from ...client.http import tls_context
from ...client.progress.notices import log
from ...client.route import relay
from ...errors import KlusterError, VersionMismatch
from ...spec.cluster import ClusterSpec
from .channels import Channel, Channels, in_background
from .login import HEARTBEAT_EVERY, READY

_OF_PERSONAL_MODE = ("validate", "scripts", "prepare", "clusters", "renew", "on_cluster")
_caller: ContextVar[Channel] = ContextVar("caller")


def serve() -> None:
    # Private copies, so that whatever else prints or reads stays out of the frames.
    source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    log.addHandler(_TellCaller())
    server = _Server()
    sink.write(b"\n" + READY)
    channels = Channels(source, sink)

    def beat() -> None:
        while True:
            channels.send_heartbeat()
            time.sleep(HEARTBEAT_EVERY)

    in_background(beat)
    channels.run(server.accept)
    while server.creating:  # Half a cluster would hold its name, and might never end.
        time.sleep(0.1)


class _Server:
    def __init__(self) -> None:
        self._api = Api("personal")
        self.creating: list[object] = []
        mode = self._api.mode
        self._calls: dict[str, Callable[..., Any]] = {
            "create": self._create,
            "doctor": _doctor,
            "ticket": self._ticket,
            **{name: getattr(mode, name) for name in _OF_PERSONAL_MODE},
        }

    def accept(self, channel: Channel, request: bytes) -> None:
        verb, *arguments = json.loads(request)
        _caller.set(channel)
        with closing(channel), suppress(OSError):
            if verb == "relay":
                with suppress(KlusterError):  # The cluster has ended.
                    self._relay(channel, *arguments)
            elif verb == "connect":
                _connect(channel, *arguments)
            else:
                channel.send(json.dumps(self._answer(verb, arguments)).encode())
                channel.close(tell=False)

    def _answer(self, verb: str, arguments: list[Any]) -> dict[str, Any]:
        try:
            return {"result": self._calls[verb](*arguments)}
        except KlusterError as error:
            cluster = getattr(error, "cluster", None)
            return {"error": str(error), "kind": type(error).__name__, "cluster": cluster}
        except Exception as error:
            return {"error": f"on {socket.gethostname()}: {error!r}", "kind": "KlusterError"}

    def _create(self, spec: Mapping[str, Any], leased: bool, cluster_id: str) -> Any:
        if leased:
            self._check_versions(spec)
        self.creating.append(spec)
        try:
            return self._api.mode.create(spec, leased, cluster_id)
        except FileExistsError:  # A cut has swallowed the first answer, and the client asks again.
            return self._api.describe(cluster_id)
        finally:
            self.creating.pop()

    def _check_versions(self, keys: Mapping[str, Any]) -> None:
        """Refuse now what `get_client()` would refuse after the wait in the queue."""
        spec, here = ClusterSpec.parse(keys), versions.here()
        differ = spec.match_versions and versions.differ(client := spec.client.model_dump(), here)
        if differ and not self._api.mode.validate(keys)["scheduler"]["environment"]:
            raise VersionMismatch(
                f"{sys.executable} on {socket.gethostname()} has {versions.named(here)}, and this "
                f"client has {versions.named(client)}. Add `environment: {{sync: true}}`, or name "
                "a Python there that has the same as Dask's config key kluster.ssh-python"
            )

    def _ticket(self, name: str, seconds: float) -> str:
        from ..join import Ticket

        return Ticket.for_cluster(self._api, name, seconds).as_text()

    def _relay(self, channel: Channel, cluster_id: str, for_http: bool) -> None:
        """Connect to a cluster's head. HTTP gets its TLS here: no browser trusts a head's own."""
        url, ca = self._api.mode.locate(cluster_id)
        head = urlsplit(url)
        if for_http and ca:
            ours, theirs = socket.socketpair()
            in_background(asyncio.run, _add_tls(theirs, str(head.hostname), head.port, ca))
        else:
            ours = socket.create_connection((head.hostname, head.port or 0), 15)
            ours.settimeout(None)
        channel.relay(ours)


def _connect(channel: Channel, address: str) -> None:
    """Say whether the worker at that address answers, and then relay to it."""
    worker = urlsplit(address)
    try:
        connection = socket.create_connection((worker.hostname, worker.port or 0), 3)
    except OSError:
        channel.send(b"false")
        return
    connection.settimeout(None)
    channel.send(b"true")
    channel.relay(connection)


async def _add_tls(plain: socket.socket, host: str, port: int | None, ca: str) -> None:
    reader, writer = await asyncio.open_connection(sock=plain)
    with closing(writer), suppress(OSError):
        head = await asyncio.open_connection(host, port, ssl=tls_context(ca))
        await relay((reader, writer), head)


def _doctor(spec: Mapping[str, Any]) -> Any:
    from ..doctor import examine

    return examine(ClusterSpec.parse(spec), log.warning)


class _TellCaller(logging.Handler):
    """Sends a notice to the client whose call it belongs to."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            if channel := _caller.get(None):
                channel.send(json.dumps({"notice": record.getMessage()}).encode())
            else:
                print(record.getMessage(), file=sys.stderr)
