"""A personal cluster's head: the same gateway, for one user and one cluster."""

import asyncio
import getpass
import logging
import signal
import socket
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..backends import make_backend, variables
from ..backends.account import OwnAccount
from ..backends.addresses import reachable_address
from ..backends.base import Backend, BackendError
from ..backends.beside import SchedulerBeside
from ..control.description import describe
from ..control.identity import Caller, User
from ..control.records import ENDED
from ..errors import GatewayError
from ..protocol import USER_SCOPE, is_loopback
from ..spec.cluster import ClusterSpec
from ..spec.head import ABANDONED, Address, Ending, Lease, Orders, Pulse, StopAsked
from ..spec.site import HeadConfig
from .app import running
from .certificate import ensure_certificate
from .state import StateDir
from .tokens import TokenRequest, issue

_PULSE = 30


def run_head(folder: Path) -> None:
    """Returns when the cluster has ended."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("kluster").setLevel(logging.INFO)
    orders = Orders.read(folder)
    if orders is None:
        raise GatewayError(f"{socket.gethostname()} finds no orders in {folder}")
    Orders.remove(folder)
    if (lease := Lease.read(folder)) and time.time() > lease.until:
        StopAsked(reason=ABANDONED).write(folder)
        return
    spec = ClusterSpec.parse(orders.spec)
    # SQLite stays on the node's own disk.
    with tempfile.TemporaryDirectory(prefix="kluster-head-") as state:
        asyncio.run(_serve(_config(orders, spec, folder, Path(state)), orders, spec, folder))


def _config(orders: Orders, spec: ClusterSpec, folder: Path, state: Path) -> HeadConfig:
    alone = spec.backend == "local" and not (orders.adopted or spec.scheduler.interface)
    host = "127.0.0.1" if alone else reachable_address(spec.scheduler.interface, orders.peer)
    with socket.create_server((host, 0)) as probe:
        port = probe.getsockname()[1]
    config: dict[str, Any] = {
        "listen": f"{host}:{port}",
        "state_dir": state,
        "jobs_dir": folder.parent,
        "backend": spec.backend,
        "run_as": "self",
        "trust_all_users": True,
        "auth": {"munge": False},
        "allow": {"directives": "*"},
        "timers": {"without_gateway": "5s"},
    }
    if not is_loopback(host):
        ensure_certificate(state / "head.crt", state / "head.key", host)
        config["tls"] = {"cert_file": state / "head.crt", "key_file": state / "head.key"}
    # As it is: a shell's exported functions have names that a config would refuse.
    environ = variables.on_this_node(orders.environ)
    return HeadConfig.parse(config).model_copy(update={"command_env": environ})


async def _serve(site: HeadConfig, orders: Orders, spec: ClusterSpec, folder: Path) -> None:
    backend = make_backend(site.backend)
    if orders.place == "job":
        await _check_can_submit(backend, site, folder)
    if orders.place == "job" or orders.adopted:
        backend = SchedulerBeside(backend, in_job=orders.place == "job")
    caller = Caller(User(getpass.getuser()), "personal", frozenset({USER_SCOPE}))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with running(site, backend, listener) as (service, proxy):
            proxy.start_proxy_process()  # It ends with this process.
            await _proxy_has_routes(proxy)
            cluster = await service.create(
                caller, spec, leased=orders.leased, cluster_id=folder.name, adopted=orders.adopted
            )

            def look_for_stop(*, signalled: bool) -> None:
                if asked := StopAsked.read(folder):
                    cluster.stop(asked.reason)
                elif signalled:
                    cluster.stop("its head was cancelled, or ran out of time", failed=True)
                service.controller.wake(cluster)

            on_signal = partial(look_for_stop, signalled=True)
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, on_signal)
            _address(site, caller).write(folder)
            next_pulse = 0.0
            while cluster.record.status not in ENDED:
                await cluster.until(lambda: cluster.record.status in ENDED, 1)
                with suppress(OSError):  # A home that is full or away for a while ends no cluster.
                    look_for_stop(signalled=False)
                    if time.time() > next_pulse:
                        Pulse(until=time.time() + 10 * _PULSE).write(folder)
                        next_pulse = time.time() + _PULSE
                if proxy.proxy_process.poll() is not None:
                    proxy.start_proxy_process()
            Ending(description=describe(cluster, time.time())).write(folder)
            Address.remove(folder)
            for secrets in (folder / "head").glob("*.env"):
                secrets.unlink(missing_ok=True)
        proxy.proxy_process.terminate()


async def _proxy_has_routes(proxy: Any) -> None:
    try:
        await asyncio.wait_for(proxy.asked.wait(), 30)
    except TimeoutError:
        raise GatewayError("the proxy did not start") from None


async def _check_can_submit(backend: Backend, site: HeadConfig, folder: Path) -> None:
    account = OwnAccount(site.command_env, site.timers.command)
    try:
        await backend.try_submit(account, folder / "head" / "head.sh")
    except (BackendError, OSError) as error:
        raise GatewayError(
            f"jobs cannot submit jobs on {socket.gethostname()} ({error}); "
            "add `head: here` to the spec, to keep the head on the host that you submit from"
        ) from None


def _address(site: HeadConfig, caller: Caller) -> Address:
    asked = {"user": caller.user.name, "app": caller.app, "scope": [USER_SCOPE], "expires": "3650d"}
    return Address(
        url=site.url,
        host=socket.gethostname(),
        ca=site.tls and site.tls.cert_file.read_text(),
        token=issue(StateDir(site.state_dir), TokenRequest.parse(asked)),
    )
