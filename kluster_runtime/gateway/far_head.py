"""The head's side of its files, where its job sees none of its creator's."""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path

from ..backends.account import Account
from ..backends.base import BackendError
from ..backends.courier import Courier
from ..backends.logs import read_logs
from ..spec.cluster import SCHEDULER
from ..spec.head import Address, Ending, LastLogs, Lease

log = logging.getLogger("kluster")

_FOR_A_CLIENT = 20
# JSON may take six bytes for a character, and a copy holds little.
_SCHEDULER_LOG = 2**15
_OTHER_LOGS = 2**16


class FarFiles:
    def __init__(self, courier: Courier, account: Account, folder: Path) -> None:
        self.courier = courier
        self.account = account
        self.folder = folder
        self.files = folder / "head"

    async def receive_lease(self) -> None:
        await self.courier.receive(self.account, self.files, [Lease.file])

    async def send_address(self) -> None:
        await self.courier.send(self.account, self.files, [Address.file])

    async def send_ending(self) -> None:
        logs = await read_logs(self.account, self.folder)
        share = _OTHER_LOGS // max(1, len(logs))
        tails = {
            job: text[-(_SCHEDULER_LOG if job == SCHEDULER else share) :]
            for job, text in logs.items()
        }
        LastLogs(logs=tails).write(self.folder)
        try:
            await self.courier.send(self.account, self.files, [LastLogs.file, Ending.file])
        except BackendError as error:
            log.warning("the cluster's end could not be reported: %s", error)

    async def leave(self) -> None:
        """A client that is looking takes the ending and releases the copy. Else we release it."""
        deadline = time.monotonic() + _FOR_A_CLIENT
        with suppress(BackendError):
            while await self.courier.receive(self.account, self.files, []):
                if time.monotonic() > deadline:
                    await self.courier.release(self.account, self.files)
                await asyncio.sleep(0.5)
