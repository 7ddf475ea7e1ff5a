"""Dask Gateway's proxy, as a process that outlives the gateway."""

import asyncio
import errno
import json
import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil
from aiohttp import web
from dask_gateway_server.proxy import Proxy

from ...control.model.cluster import Cluster
from ...errors import AuthError, GatewayError
from ...private_files import write_private
from ...spec.site import SiteConfig
from .state import StateDir


class KlusterProxy(Proxy):
    """The routing table that the proxy process watches."""

    @classmethod
    def of_site(cls, site: SiteConfig, inner_port: int, **traits: Any) -> "KlusterProxy":
        if site.proxy_key_file:
            token = _read_key(site.proxy_key_file)
            traits |= {"gateway_address": site.listen, "gateway_url": site.job_url}
        else:
            token = StateDir(site.state_dir).secret("proxy")
            traits |= {"address": site.listen, "gateway_address": f"127.0.0.1:{inner_port}"}
            if site.tls:
                traits |= {"tls_cert": str(site.tls.cert_file), "tls_key": str(site.tls.key_file)}
        return cls(api_token=token, externally_managed=True, **traits)

    async def setup(self, app: web.Application) -> None:
        await super().setup(app)
        self.asked = asyncio.Event()
        # A running proxy asks for the events after the last that it saw. With numbers above any
        # earlier gateway's, it is told to fetch the whole table instead.
        self.events: list[Any] = []
        self.offset = time.time_ns() // 1000
        self._next_id = self.offset + 1

    async def routes_handler(self, request: web.Request) -> web.StreamResponse:
        self.asked.set()
        try:
            response: web.StreamResponse = await super().routes_handler(request)
        except ConnectionError:  # The proxy drops each watch after a minute, and opens another.
            return web.Response()
        except web.HTTPUnauthorized:
            raise AuthError("signature: this is not the proxy's token") from None
        return response

    async def route(self, cluster: Cluster) -> None:
        if scheduler := cluster.record.scheduler:
            target = f"tls://{scheduler.host}:{scheduler.port}"
            await self.add_route(kind="SNI", sni=cluster.record.id, target=target)

    async def unroute(self, cluster: Cluster) -> None:
        await self.remove_route(kind="SNI", sni=cluster.record.id)


class ProxyProcess:
    """Starts, finds and ends the proxy where no service manager does."""

    def __init__(self, site: SiteConfig) -> None:
        self.site = site
        self.state = StateDir(site.state_dir)

    def find(self) -> psutil.Process | None:
        with suppress(psutil.Error, KeyError):
            record = self._record()
            process = psutil.Process(record["pid"])
            if process.cmdline() == record["command"]:
                return process
        return None

    def inner_socket(self) -> socket.socket:
        """The gateway's listening socket, on the port that a running proxy expects."""
        listener = _shared_port(self._record()["inner_port"] if self.find() else 0)
        listener.listen(1024)
        return listener

    def ensure(self, proxy: KlusterProxy) -> None:
        """Leave a running proxy alone, unless its settings or its certificate have changed."""
        settings = self._settings(proxy)
        # The program's path is left out, since each release has its own.
        running = self._record() if self.find() else {"command": [""]}
        running["command"][0] = settings["command"][0]
        if settings.items() <= running.items():
            return
        self.stop()
        _check_free(self.site, bind=True)
        # The proxy keeps the inner port bound, so no other user can take it during a restart.
        with _shared_port(settings["inner_port"]) as held:
            env, log = proxy_environment(proxy.api_token), self.state.proxy_log
            process = start_detached(settings["command"], log, env=env, pass_fds=[held.fileno()])
        self._remember(process.pid, proxy)

    def become(self, proxy: KlusterProxy) -> NoReturn:
        """Turn this process into the proxy, for a service manager."""
        self._remember(os.getpid(), proxy)
        command = proxy.get_start_command(is_child_process=False)
        os.execve(command[0], command, proxy_environment(proxy.api_token))

    def _settings(self, proxy: KlusterProxy) -> dict[str, Any]:
        return {
            "command": proxy.get_start_command(is_child_process=False),
            "certificate": self.site.tls.cert_file.read_text() if self.site.tls else "",
            "port": self.site.port,
            "inner_port": int(proxy.gateway_address.rpartition(":")[2]),
        }

    def _remember(self, pid: int, proxy: KlusterProxy) -> None:
        write_private(self.state.proxy_record, json.dumps({"pid": pid, **self._settings(proxy)}))

    def check_port(self) -> None:
        """Raise unless the public port is free, or held by this gateway's proxy."""
        if not (self.find() and self._record()["port"] == self.site.port):
            _check_free(self.site, bind=False)

    def stop(self) -> bool:
        if process := self.find():
            end_process(process)
        return process is not None

    def _record(self) -> dict[str, Any]:
        path = self.state.proxy_record
        return dict(json.loads(path.read_text())) if path.exists() else {}


def proxy_environment(token: str) -> dict[str, str]:
    # Most of its memory is the buffers of open connections. By default, Go takes as much again.
    return {"DASK_GATEWAY_PROXY_TOKEN": token, "GOGC": "25"}


def _read_key(path: Path) -> str:
    with suppress(OSError):
        if len(key := path.read_text().strip()) >= 32:
            return key
    raise GatewayError(f"proxy_key_file: {path} must be readable, with 32 characters or more")


def _check_free(site: SiteConfig, *, bind: bool) -> None:
    try:
        socket.create_server((site.host, site.port)).close()
    except OSError as error:
        # A service manager may grant a low port, so here only a listener tells that it is taken.
        grantable = error.errno == errno.EACCES and not bind
        if grantable and not _has_listener(site):
            return
        if grantable or error.errno == errno.EADDRINUSE:
            raise GatewayError(
                f"listen: port {site.port} is taken by another program; "
                "end that program, or choose another port"
            ) from None
        raise GatewayError(
            f"listen: cannot listen on {site.listen} ({error}); "
            "give an address of this host, and a port above 1023"
        ) from None


def _has_listener(site: SiteConfig) -> bool:
    ours = {socket.gethostbyname(site.host), "0.0.0.0", "::"}
    return any(
        it.laddr and it.laddr.port == site.port and (it.laddr.ip in ours or site.host == "0.0.0.0")
        for it in psutil.net_connections("tcp")
        if it.status == psutil.CONN_LISTEN
    )


def start_detached(command: list[str], log_file: Path, **options: Any) -> subprocess.Popen[bytes]:
    """Start a process that outlives this one."""
    with log_file.open("a") as log:
        options |= {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        return subprocess.Popen(command, cwd="/", start_new_session=True, **options)


def end_process(process: psutil.Process, patience: float = 10) -> None:
    """Send SIGTERM, kill the process after `patience`, and give up after as long again."""
    with suppress(psutil.NoSuchProcess):
        process.terminate()
        deadline = time.monotonic() + patience
        # Not `wait`: in a container without an init process, nobody reaps the zombie.
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline + patience:
                raise GatewayError(
                    f"process {process.pid} does not end, though it was killed; "
                    "it may be waiting for a disk that hangs"
                )
            if time.monotonic() > deadline:
                process.kill()
            time.sleep(0.02)


def _shared_port(port: int) -> socket.socket:
    """Bind a port with SO_REUSEPORT. Linux lets only the same user's sockets share it."""
    shared = socket.socket()
    shared.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    shared.bind(("127.0.0.1", port))
    return shared
