"""The gateway in the foreground: its sockets, its log, its proxy, and what systemd is told."""

import asyncio
import gc
import json
import logging
import os
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from ...control.reconcile.backends import Backends
from ...errors import KlusterError
from ...spec.site import SiteConfig
from .app import running
from .proxy import ProxyProcess

log = logging.getLogger("kluster")

_PROXY_CHECK = 1.0
_OPEN_FILES = 65536
_FIRST_SOCKET = 3


async def serve(site: SiteConfig) -> None:
    """Run until SIGTERM or SIGINT. The caller holds the state's lock."""
    _allow_open_files()
    # Each look at a cluster makes objects that last a few seconds. By Python's default, they would
    # set off collections of every cluster's records, and no request is answered during one.
    gc.set_threshold(100_000)
    process, inherited = ProxyProcess(site), inherited_socket()
    if site.proxy_key_file and not inherited:
        inherited = socket.create_server((site.host, site.port), backlog=1024)
    with inherited or process.inner_socket() as listener:
        async with running(Backends(site), listener) as (_, proxy):

            def keep_proxy() -> None:
                if not inherited:
                    process.ensure(proxy)

            keep_proxy()
            notify_ready()
            log.info("serving %s at %s", " and ".join(site.backend_kinds()), site.url)
            await _until_signalled(keep_proxy)


def _allow_open_files() -> None:
    """Raise the usual limit of 1024: each cluster has a socket here, and several in the proxy."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, min(most, _OPEN_FILES)), most))


async def _until_signalled(keep_proxy: Callable[[], None]) -> None:
    told = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, told.set)
    trouble = ""
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(told.wait(), _PROXY_CHECK)
            return
        try:
            keep_proxy()
            trouble = ""
        except (KlusterError, OSError) as error:
            if str(error) != trouble:
                log.error("the proxy is down: %s", trouble := str(error))


def inherited_socket() -> socket.socket | None:
    """The inner port's socket, if systemd holds it for us. Then the proxy is a unit too."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return None
    listener = socket.socket(fileno=_FIRST_SOCKET)
    listener.set_inheritable(False)
    return listener


def notify_ready() -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", "\0" + address[1:] if address[0] == "@" else address)


class JsonLines(logging.Formatter):
    """The gateway's log: one JSON object a line, on standard error."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "level": record.levelname, "logger": record.name}
        if cluster := getattr(record, "cluster", None):
            entry["cluster"] = str(cluster)
        entry["message"] = record.getMessage()
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("kluster").setLevel(logging.INFO)
