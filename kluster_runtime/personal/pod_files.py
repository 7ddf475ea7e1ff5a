"""How a head in a pod sends the files that its clients read. `pod_head.py` fetches them."""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path

from ..backends.account import Account
from ..backends.account.logs import read_logs
from ..backends.base import BackendError, FileTransport
from ..spec.cluster import SCHEDULER
from .files import Address, Ending, LastLogs, LastReport, Lease

log = logging.getLogger("kluster")

_FOR_A_CLIENT = 20
# JSON may take six bytes for a character, and a copy holds little.
_SCHEDULER_LOG = 2**15
_OTHER_LOGS = 2**16


class PodHeadFiles:
    def __init__(self, transport: FileTransport, account: Account, folder: Path) -> None:
        self.transport = transport
        self.account = account
        self.folder = folder
        self.files = folder / "head"

    async def receive_lease(self) -> None:
        await self.transport.receive(self.account, self.files, [Lease.file])

    async def send_address(self) -> None:
        await self.transport.send(self.account, self.files, [Address.file])

    async def send_ending(self) -> None:
        logs = await read_logs(self.account, self.folder)
        share = _OTHER_LOGS // max(1, len(logs))
        sizes = dict.fromkeys(logs, share) | {SCHEDULER: _SCHEDULER_LOG}
        tails = {job: text[-sizes[job] :] for job, text in logs.items()}
        LastLogs(logs=tails).write(self.folder)
        names = [LastLogs.file, LastReport.file, Ending.file]
        try:
            await self.transport.send(self.account, self.files, names)
        except BackendError as error:
            log.warning("the cluster's end could not be reported: %s", error)

    async def leave(self) -> None:
        """Give a client time to fetch the ending and release the copy. If none does, release it."""
        deadline = time.monotonic() + _FOR_A_CLIENT
        with suppress(BackendError):
            while await self.transport.receive(self.account, self.files, []):
                if time.monotonic() > deadline:
                    await self.transport.release(self.account, self.files)
                await asyncio.sleep(0.5)
