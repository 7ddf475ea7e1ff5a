"""What a job finds out or sets up on its node: scratch folder, address, keys and signals."""

import asyncio
import os
import re
import signal
import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

Settings = dict[str, Any]

# A client imports this module too, and may be on Windows, which lacks two of them.
LEAVE_SIGNALS = [
    getattr(signal, it) for it in ("SIGHUP", "SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, it)
]


class Fatal(Exception):
    """The job cannot go on. The message is the last line of its log."""


def private_folder(base: str | None) -> str:
    """A new folder that only this user can open, under `base` or the node's temporary folder."""
    if base is None:
        return tempfile.mkdtemp(prefix="kluster-")
    path = Path(os.path.expandvars(base)).expanduser().absolute()
    if unset := re.search(r"\$\{?\w+\}?", str(path)):
        raise Fatal(f"local_directory: {unset[0]} is not set on {socket.gethostname()}")
    try:
        for folder in reversed([path, *path.parents]):
            with suppress(FileExistsError):
                folder.mkdir()
                # Under a folder like /tmp, the next user needs room beside this one.
                if folder.parent.stat().st_mode & 0o002:
                    folder.chmod(0o1777)
        return tempfile.mkdtemp(prefix="kluster-", dir=path)
    except OSError as error:
        raise Fatal(f"local_directory: cannot write in {path}: {error.strerror}") from None


def interfaces() -> dict[str, str]:
    """Map each network interface to its first IPv4 address."""
    import psutil

    return {
        name: address.address
        for name, addresses in psutil.net_if_addrs().items()
        for address in reversed(addresses)
        if address.family == socket.AF_INET
    }


def own_address(interface: str | None, peer: str) -> str:
    """The address of `interface`, or else the one that this node reaches `peer` from."""
    if interface is None:
        try:
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
                probe.connect((peer, 9))  # Only picks a route: nothing is sent.
                return str(probe.getsockname()[0])
        except OSError as error:
            raise Fatal(f"{socket.gethostname()} cannot reach {peer}: {error}") from None
    if interface not in (found := interfaces()):
        raise Fatal(
            f"interface: {socket.gethostname()} has no {interface!r} with an IPv4 address; "
            f"it has {', '.join(sorted(found))}"
        )
    return found[interface]


def default_interface() -> str:
    """The interface of this host's default route, or its only one."""
    routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    names = [it[0] for it in routes if it[1] == "00000000"][:1] or sorted({it[0] for it in routes})
    if len(names) > 1:
        raise Fatal(f"scheduler.interface: name the one that workers reach: {', '.join(names)}")
    return names[0] if names else "lo"


def job_start() -> float:
    """When the job started, as its script noted before `setup` took its time."""
    return float(os.environ["KLUSTER_JOB_START"])


def key_pair(settings: Settings) -> tuple[str, str]:
    return f"{settings['folder']}/cluster.crt", f"{settings['folder']}/cluster.key"


def dask_security(settings: Settings) -> Any:
    from distributed.security import Security

    cert, key = key_pair(settings)
    authority = cert
    if adopted := settings["adopted"]:
        # A name that is not a full path is that of a copy in the cluster's folder.
        named = adopted["ca_file"], adopted["cert_file"], adopted["key_file"]
        authority, cert, key = (it and str(Path(settings["folder"], it)) for it in named)
    if cert is None:
        return Security()
    roles = ("client", "scheduler", "worker")
    certs = {f"tls_{role}_cert": cert for role in roles}
    keys = {f"tls_{role}_key": key for role in roles}
    return Security(tls_ca_file=authority, require_encryption=True, **certs, **keys)


def ignore_leave_signals() -> None:
    """Ignore what a terminal or Slurm sends to all of a joined job: its parent starts a drain.

    This sets a handler that does nothing, since children would inherit SIG_IGN.
    """

    def handle_all(handler: Any) -> None:
        for number in LEAVE_SIGNALS:
            signal.signal(number, handler)

    handle_all(lambda number, frame: None)
    os.register_at_fork(after_in_child=lambda: handle_all(signal.SIG_DFL))


async def terminated(at_once: Callable[[], None] = lambda: None) -> None:
    """Returns when the job is told to end. `at_once` runs before the loop does anything more."""
    told = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, told.set)
    # This replaces a handler that does nothing. The loop hears of signals through a socket.
    signal.signal(signal.SIGTERM, lambda number, frame: at_once())
    await told.wait()


async def first_of(*waits: Any) -> int:
    """The index of the first wait to finish, or its error. The others are cancelled."""
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        first = next(task for task in tasks if task.done())
        first.result()
        return tasks.index(first)
    finally:
        for task in tasks:
            task.cancel()
