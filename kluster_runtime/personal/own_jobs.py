"""Jobs that the client submits itself, a personal head and the doctor's, and where they listen."""

import os
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..agent.startup.node import Fatal, own_address
from ..agent.startup.ports import PortRange
from ..backends import script
from ..backends.account import BlockingAccount, blocking, variables
from ..backends.base import Backend, JobBatch
from ..errors import KlusterError, SpecError
from ..protocol import is_loopback
from ..spec.cluster import ClusterSpec, JobShape
from ..spec.effective import has_default_walltime
from .spec import validate_personal


def own_account() -> BlockingAccount:
    """The caller's account, with their variables, as their own sbatch would pass them on."""
    return BlockingAccount(variables.for_commands(os.environ))


def with_allowed_walltime(asked: ClusterSpec, name: str, backend: Backend) -> ClusterSpec:
    """Cut the default walltime of the scheduler or a group. A longer job might wait for ever."""
    shape = validate_personal(asked).shapes()[name]
    if not has_default_walltime(asked, name, shape, backend):
        return asked
    longest = blocking(backend.longest_walltime_for(own_account(), shape))
    return asked.with_shape(name, walltime=min(longest, shape.walltime))


def submit_kluster(
    backend: Backend,
    shape: JobShape,
    folder: Path,
    name: str,
    tag: str,
    arguments: Sequence[str],
    reads: Sequence[str] = (),
    module: str = "kluster_runtime",
    *,
    submits: bool = True,
) -> str:
    """Submit a job that runs `kluster ARGUMENTS`, in this Python if it can, and return its id."""
    account = own_account()
    files = {"job.env": script.env_file(shape.env), "job.setup": script.setup_file(shape.setup)}
    blocking(account.write(folder, files))
    python, image = sys.executable, None
    if not backend.shares_files and shape.environment:
        python, image = shape.environment.python or "python", shape.environment.image
    command = [python, "-P", "-m", module, *arguments]
    batch = JobBatch(account, folder, name, tag, 1, shape, command, "job.env", "job.setup", False)
    return blocking(backend.submit(replace(batch, image=image, files=reads, submits=submits)))[0]


def listener(host: str, ports: str | None) -> socket.socket:
    try:
        return PortRange(ports).listener(host)
    except Fatal as error:
        raise KlusterError(str(error)) from None


def reachable_address(interface: str | None, peer: str) -> str:
    """Choose the interface's address, else the host name's, else the one that leads to `peer`."""
    if interface:
        try:
            return own_address(interface, peer)
        except Fatal as error:
            raise SpecError(str(error)) from None
    for host in (socket.gethostname(), peer):
        with suppress(Fatal):
            if not is_loopback(address := own_address(None, host)):
                return address
    return "127.0.0.1"
