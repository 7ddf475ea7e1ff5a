"""A personal cluster's head: the same gateway, for one user and one cluster."""

import asyncio
import logging
import signal
import socket
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from subprocess import Popen
from typing import Any

from ..agent.startup.node import Fatal, default_interface, own_address
from ..backends import make_backend
from ..backends.account import OwnAccount, own_name, variables
from ..backends.base import Backend, BackendError
from ..control.accounting.report import report
from ..control.model.description import describe, scheduler_ends_by
from ..control.model.identity import Caller, User
from ..control.model.records import ENDED, Job
from ..control.reconcile.backends import BackendInstance, Backends
from ..control.reconcile.job_files import agent_archive
from ..errors import GatewayError
from ..gateway.auth.tokens import TokenRequest, issue
from ..gateway.process.app import running
from ..gateway.process.state import StateDir
from ..gateway.tls import ensure_certificate
from ..private_files import write_private
from ..protocol import USER_SCOPE, is_loopback
from ..reasons import Reason, described
from ..spec.cluster import SCHEDULER, ClusterSpec
from ..spec.site import SiteConfig
from . import head_job
from .colocated_scheduler import ColocatedScheduler
from .files import Address, EarlyJobs, Ending, LastReport, Lease, Orders, Pulse, StopAsked
from .head_client import Head
from .own_jobs import listener, reachable_address
from .pod_files import PodHeadFiles
from .spec import HeadConfig, policy_keys

_PULSE = 30


def run_head(
    folder: Path, brought: Path | None = None, standby: "Popen[bytes] | None" = None
) -> None:
    """Run the head until its cluster has ended. In a pod, its orders are the file `brought`."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("kluster").setLevel(logging.INFO)
    if brought:
        write_private(folder / "head" / Orders.file, brought.read_text())
    orders = Orders.read(folder)
    if orders is None:
        raise GatewayError(f"{socket.gethostname()} finds no orders in {folder}")
    Orders.remove(folder)
    try:
        asyncio.run(_run(orders, folder, standby, in_pod=bool(brought)))
    except BackendError as error:
        raise GatewayError(str(error)) from None


async def _run(
    orders: Orders, folder: Path, standby: "Popen[bytes] | None", *, in_pod: bool
) -> None:
    spec, pod = ClusterSpec.parse(orders.spec), None
    kinds = {name: make_backend(name) for name in spec.backends()}
    for transport in filter(None, (it.transport for it in kinds.values())):
        transport.ends_with_host = True
    backend = kinds[spec.backend_of(SCHEDULER)]
    if in_pod and backend.transport:
        pod = PodHeadFiles(backend.transport, OwnAccount({}, 60), folder)
        await pod.receive_lease()
    if (lease := Lease.read(folder)) and time.time() > lease.until:
        StopAsked(**described(Reason("abandoned"))).write(folder)
        if pod:
            await pod.leave()
        else:
            Head(folder).cancel_early_jobs()
        return
    host = _host(orders, spec)
    with (
        listener(host, spec.scheduler.ports or spec.ports) as reserved,
        tempfile.TemporaryDirectory(prefix="kluster-head-") as state,  # SQLite needs a local disk.
    ):
        site = _config(orders, spec, folder, Path(state), reserved.getsockname(), in_pod=in_pod)
        backends, in_job = Backends(site, kinds), orders.place == "job"
        if backend.transport and not in_job:
            # It named one of this host's interfaces, and the scheduler's job has its own.
            spec = spec.changed(scheduler=spec.scheduler.changed(interface=None))
        if in_job:
            await _check_can_submit(backend, site, folder)
        if in_job or standby or orders.adopted:
            beside = ColocatedScheduler(standby, in_job=in_job, in_pod=bool(backend.transport))
            backends.of_schedulers = BackendInstance(spec.backend_of(SCHEDULER), beside, site)
        failed = await _serve(backends, orders, spec, folder, pod, reserved)
    if pod and not failed:  # A failure stays, for its owner to read.
        await pod.leave()


def _host(orders: Orders, spec: ClusterSpec) -> str:
    """The address to listen on: one that the scheduler can reach."""
    interface = spec.scheduler.interface
    if spec.backends() == ["local"] and not (orders.adopted or interface):
        return "127.0.0.1"
    host = reachable_address(interface, orders.peer)
    # Debian gives a host's own name to loopback, which a job on another host cannot reach.
    is_apart = orders.place == "here" and spec.backend_of(SCHEDULER) != "local"
    if is_loopback(host) and is_apart and not (orders.adopted or interface):
        with suppress(Fatal):
            return own_address(default_interface(), "")
    return host


def _config(
    orders: Orders,
    spec: ClusterSpec,
    folder: Path,
    state: Path,
    address: tuple[str, int],
    *,
    in_pod: bool,
) -> HeadConfig:
    host, port = address
    config: dict[str, Any] = {
        "listen": f"{host}:{port}",
        "state_dir": state,
        "jobs_dir": folder.parent,
        **policy_keys(spec),
        "run_as": "self",
        "trust_all_users": True,
        "auth": {"munge": False},
        "timers": {"without_gateway": "5s"},
    }
    if in_pod:  # A transport's tunnel starts and ends on loopback.
        config |= {"listen": f"0.0.0.0:{port}", "public_url": f"https://{host}:{port}"}
    if in_pod or not is_loopback(host):
        ensure_certificate(state / "head.crt", state / "head.key", host, *["127.0.0.1"] * in_pod)
        config["tls"] = {"cert_file": state / "head.crt", "key_file": state / "head.key"}
    # As it is: a shell's exported functions have names that a config would refuse.
    environ = variables.on_this_node(orders.environ)
    return HeadConfig.parse(config).model_copy(update={"command_env": environ})


async def _serve(
    backends: Backends,
    orders: Orders,
    spec: ClusterSpec,
    folder: Path,
    pod: PodHeadFiles | None,
    reserved: socket.socket,
) -> bool:
    """Run the gateway until its cluster has ended. True if the cluster failed."""
    caller = Caller(User(own_name()), "personal", frozenset({USER_SCOPE}))
    with socket.create_server(("127.0.0.1", 0)) as inner:
        async with running(backends, inner) as (service, proxy):
            reserved.close()  # Only now, since other jobs on this host look for ports too.
            proxy.start_proxy_process()  # It ends with this process.
            agent_archive()  # Compiled while the proxy starts.
            try:
                await asyncio.wait_for(proxy.asked.wait(), 30)
            except TimeoutError:
                raise GatewayError("the proxy did not start") from None
            cluster = await service.create(
                caller, spec, leased=orders.leased, cluster_id=folder.name, adopted=orders.adopted
            )
            if early := EarlyJobs.read(folder):
                service.controller.take_over_jobs(
                    cluster, list(map(Job.model_validate, early.jobs))
                )

            backend, ends_by = backends.named[spec.backend_of(SCHEDULER)], None
            if pod:
                cluster.head_job = socket.gethostname()  # A pod has its own name for a host name.
            elif orders.place == "job":
                head_job.note_wait(cluster, service.controller.delays, folder)
                service.controller.spawn(head_job.note_grant(cluster, backend, folder))

            def look_for_stop(*, signalled: bool) -> None:
                if asked := StopAsked.read(folder):
                    cluster.stop(Reason(**asked.cause), failed=asked.failed)
                elif signalled:
                    cluster.stop(Reason("head_cancelled"), failed=True)
                service.controller.wake(cluster)

            def write_report() -> None:
                with suppress(OSError):
                    LastReport(report=report(cluster, backends, time.time())).write(folder)

            on_signal = partial(look_for_stop, signalled=True)
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, on_signal)
            write_report()
            _address(backends.site, caller).write(folder)
            if pod:
                await pod.send_address()
            next_pulse = next_report = 0.0
            while cluster.record.status not in ENDED:
                await cluster.until(lambda: cluster.record.status in ENDED, 1)
                with suppress(OSError):  # A home that is full or away for a while ends no cluster.
                    look_for_stop(signalled=False)
                    if time.time() > next_pulse:
                        Pulse(until=time.time() + 10 * _PULSE).write(folder)
                        next_pulse = time.time() + _PULSE
                if (now := time.time()) > next_report:
                    write_report()
                    next_report = now + min(_PULSE, 2 + (now - cluster.record.start_time) / 4)
                if proxy.proxy_process.poll() is not None:
                    proxy.start_proxy_process()
                ends_by = scheduler_ends_by(cluster) or ends_by
            if cluster.record.cause == Reason("head_cancelled"):
                why = await head_job.why_terminated(backend, folder, ends_by)
                cluster.record.reason, cluster.record.cause = str(why), why
            write_report()
            with suppress(OSError):  # A client then sees that this job has gone.
                Ending(description=describe(cluster, time.time())).write(folder)
            if pod:
                await pod.send_ending()
            Address.remove(folder)
            for secrets in (folder / "head").glob("*.env"):
                secrets.unlink(missing_ok=True)
        proxy.proxy_process.terminate()
    return cluster.record.failed


async def _check_can_submit(backend: Backend, site: HeadConfig, folder: Path) -> None:
    account = OwnAccount(site.command_env, site.timers.command)
    try:
        await backend.try_submit(account, folder / "head" / "head.sh")
    except (BackendError, OSError) as error:
        raise GatewayError(
            f"jobs cannot submit jobs on {socket.gethostname()} ({error}); "
            "add `head: here` to the spec, to keep the head on the host that you submit from"
        ) from None


def _address(site: SiteConfig, caller: Caller) -> Address:
    asked = {"user": caller.user.name, "app": caller.app, "scope": [USER_SCOPE], "expires": "3650d"}
    return Address(
        url=site.url,
        host=socket.gethostname(),
        ca=site.tls and site.tls.cert_file.read_text(),
        token=issue(StateDir(site.state_dir), TokenRequest.parse(asked)),
    )
