"""Adds this machine's workers to a cluster, and takes them out again without loss."""

import base64
import json
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import Popen
from urllib.parse import urlsplit

from pydantic import BaseModel

from .. import protocol
from ..agent.startup.node import LEAVE_SIGNALS
from ..client.api import Api
from ..client.http import Http
from ..client.progress.notices import Say
from ..errors import GatewayError, KlusterError, SpecError
from ..private_files import write_private


class Ticket(BaseModel):
    """All that it takes to join one cluster, for a short time."""

    url: str
    ca: str | None
    cluster: str
    signed: str

    @classmethod
    def for_cluster(cls, api: Api, name: str, seconds: float) -> "Ticket":
        if api.ssh_url:  # A ticket holds the head's own address.
            return cls.from_text(api.mode.ask("ticket", name, seconds))
        cluster_id = api.describe(name)["id"]
        signed = protocol.sign(api.connection(cluster_id)["tls_key"], "join", seconds)
        url, ca = api.mode.locate(cluster_id)
        return cls(url=url, ca=ca, cluster=cluster_id, signed=signed)

    @classmethod
    def from_text(cls, text: str) -> "Ticket":
        with suppress(ValueError):
            ticket = cls.model_validate_json(base64.urlsafe_b64decode(text))
            if protocol.is_protected(ticket.url):
                return ticket
        raise SpecError("this is not a whole ticket; make one with `kluster join NAME --ticket`")

    def as_text(self) -> str:
        return base64.urlsafe_b64encode(self.model_dump_json().encode()).decode()


def join(ticket: Ticket, group: str | None, interface: str | None, seconds: float, say: Say) -> int:
    """Run a job's workers here until they have left, and return their exit status."""
    http = Http(ticket.url, ticket.ca, direct=True)
    path = f"{protocol.API}/clusters/{ticket.cluster}/joined"
    place = http.call("POST", path, ticket.signed, {"group": group})

    def leave() -> None:
        signed = protocol.sign(place["tls_key"], "join", protocol.TICKET_SECONDS)
        http.call("DELETE", f"{path}/{place['job']}", signed)

    # The group's interface and folder are those of its own nodes.
    here = {"interface": interface, "local_directory": None, "walltime": None, "joined": True}
    try:
        _check_scheduler(place["settings"]["scheduler"])
        with tempfile.TemporaryDirectory(prefix="kluster-") as folder:
            files = {
                "cluster.crt": place["tls_cert"],
                "cluster.key": place["tls_key"],
                "settings.json": json.dumps(place["settings"] | here),
            }
            for name, content in files.items():
                write_private(Path(folder, name), content)
            (agent := Path(folder, "agent.zip")).write_bytes(base64.b64decode(place["agent"]))
            command = [sys.executable, str(agent), f"{folder}/settings.json", place["job"]]
            env = os.environ | place["env"] | {"KLUSTER_JOB_START": str(time.time())}
            say(f"Joining as {place['job']}. Ctrl-C or SIGTERM leaves without loss.")
            return _supervise(Popen(command, env=env), seconds, leave, say)
    finally:
        with suppress(KlusterError):
            leave()


def _check_scheduler(address: str) -> None:
    parts = urlsplit(address)
    try:
        socket.create_connection((parts.hostname, parts.port or 0), 10).close()
    except OSError as error:
        raise GatewayError(
            f"this host reaches the gateway, but not the scheduler at {parts.netloc} ({error}); "
            "workers talk to it, and to each other, directly"
        ) from None


def _supervise(workers: Popen[bytes], seconds: float, leave: Callable[[], None], say: Say) -> int:
    signals: list[int] = []
    for number in LEAVE_SIGNALS:
        signal.signal(number, lambda received, frame: signals.append(received))
    leave_at, leaving = time.monotonic() + seconds, False
    while workers.poll() is None:
        if signals.count(signal.SIGINT) > 1:
            _kill(workers)
        elif not leaving and (signals or time.monotonic() > leave_at):
            with suppress(OSError):  # The terminal may have gone.
                say("Leaving once tasks have ended and results are elsewhere. Ctrl-C twice kills.")
            leaving = True
            try:
                leave()
            except KlusterError as error:
                say(f"The workers cannot be drained, and are killed: {error}")
                _kill(workers)
        time.sleep(0.1)
    return workers.returncode


def _kill(workers: Popen[bytes]) -> None:
    import psutil

    with suppress(psutil.Error):
        for child in psutil.Process(workers.pid).children(recursive=True):
            child.kill()
    workers.kill()
