"""Starting and stopping the gateway's process."""

import asyncio
import http.client
import logging
import os
import pwd
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from ...errors import GatewayError
from ...spec.site import SiteConfig
from ..admin import backup
from ..admin.check import check_config
from . import serving
from .proxy import ProxyProcess, end_process, start_detached
from .state import StateDir

log = logging.getLogger("kluster")

_START_SECONDS = 60
_STEADY_SECONDS = 5


def serve(site: SiteConfig) -> None:
    serving.log_as_json()
    if os.geteuid() == 0 and site.sudo:
        raise GatewayError("run_as: sudo is refused as root; use an unprivileged account")
    become_owner(site)
    check_config(site)
    if os.geteuid() == 0:
        log.warning("running as root, and so will every job; use an unprivileged account")
    with (state := StateDir(site.state_dir)).locked():
        backup.finish_restore(state)
        asyncio.run(serving.serve(site))


def become_owner(site: SiteConfig) -> None:
    """As root, become the gateway's account, to see what it sees and leave no file of root's."""
    if os.geteuid() == 0 and site.state_dir.exists() and (uid := site.state_dir.stat().st_uid):
        owner = pwd.getpwuid(uid)
        os.chdir("/")
        os.initgroups(owner.pw_name, owner.pw_gid)
        os.setgid(owner.pw_gid)
        os.setuid(uid)
        os.environ.update(HOME=owner.pw_dir, USER=owner.pw_name, LOGNAME=owner.pw_name)


@contextmanager
def as_owner(site: SiteConfig) -> Iterator[None]:
    """`become_owner` for a while, for work on files that starts no program."""
    if not (os.geteuid() == 0 and site.state_dir.exists()):
        yield
        return
    owner, groups, gid = site.state_dir.stat(), os.getgroups(), os.getegid()
    os.setgroups([])
    os.setegid(owner.st_gid)
    os.seteuid(owner.st_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(gid)
        os.setgroups(groups)


def is_up(site: SiteConfig, *, wait: bool) -> bool:
    deadline = time.monotonic() + _START_SECONDS * wait
    while not _answers(site):
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.1)
    return True


def stays_up(site: SiteConfig) -> bool:
    """Whether the same process still answers a little later: systemd restarts one that crashes."""
    before = StateDir(site.state_dir).holder()
    time.sleep(_STEADY_SECONDS)
    return StateDir(site.state_dir).holder() == before and is_up(site, wait=False)


def serve_detached(site: SiteConfig, config: Path) -> bool:
    """Start the gateway in the background, and wait for it. False if it was running already."""
    state = StateDir(site.state_dir)
    check_config(site)
    process = None
    if not state.holder():
        state.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        command = [sys.executable, "-m", "kluster_runtime", "gateway", "serve", "--config"]
        process = start_detached([*command, str(config.absolute())], state.log)
    deadline = time.monotonic() + _START_SECONDS
    while not is_up(site, wait=False):
        if process and process.poll() is not None:
            cause = "".join(state.log.read_text(errors="replace").splitlines()[-1:])
            raise GatewayError(f"the gateway did not start: {cause.removeprefix('Error: ')}")
        if time.monotonic() > deadline:
            if process:
                process.kill()
            raise GatewayError(f"the gateway does not answer at {site.url}; see {state.log}")
        time.sleep(0.1)
    return process is not None


def _answers(site: SiteConfig) -> bool:
    # Our own processes first: another gateway on the port would answer too.
    holder = StateDir(site.state_dir).holder()
    if not (holder and (site.proxy_key_file or ProxyProcess(site).find())):
        return False
    host = "127.0.0.1" if site.host == "0.0.0.0" else site.host
    connection = http.client.HTTPConnection(host, site.port, timeout=5)
    if site.tls:
        # No secret is sent, and the certificate need not name this address.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(host, site.port, timeout=5, context=context)
    with closing(connection), suppress(OSError, http.client.HTTPException):
        connection.request("GET", "/api/health")
        return connection.getresponse().status == 200
    return False


def stop(site: SiteConfig, *, keep_proxy: bool) -> list[str]:
    """Stop the gateway, and return the names of what was stopped."""
    stopped = []
    if pid := StateDir(site.state_dir).holder():
        with suppress(psutil.NoSuchProcess):
            end_process(psutil.Process(pid))
        stopped.append("the gateway")
    if not keep_proxy and ProxyProcess(site).stop():
        stopped.append("the proxy")
    return stopped
