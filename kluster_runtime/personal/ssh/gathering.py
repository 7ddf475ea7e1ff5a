"""Fetches large results from their workers, by way of the login node.

The scheduler would first hold all of them in its own memory, and only then pass them on. It still
brings small results, and whatever does not arrive this way, as after a cut.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from ...agent import compat
from ...client.api import in_a_thread
from ...errors import KlusterError
from .channels import Channel, in_background

_LARGE = 32 * 2**20
_WORKERS_AT_ONCE = 4
_ACCEPT_SECONDS = 30


class DirectGather:
    """For a client that has connected. `reach` opens a channel to a worker, or gives None."""

    def __init__(self, client: Any, reach: Callable[[str], Channel | None]) -> None:
        self._client, self._reach = client, reach
        self._turns = asyncio.Semaphore(_WORKERS_AT_ONCE)
        if compat.DIRECT_GATHER.is_on:
            client.scheduler.gather = self._gather

    def _turn_off(self) -> None:
        vars(self._client.scheduler).pop("gather", None)

    async def _gather(self, keys: list[Any]) -> Any:
        scheduler = self._client.scheduler
        answer = await scheduler.kluster_gather(keys=keys, below=_LARGE)
        if answer and "holders" not in answer:
            return answer
        data: dict[Any, Any] = {}
        if answer:
            for found in await asyncio.gather(*(self._fetch(*it) for it in answer["holders"])):
                data |= found
        else:  # The scheduler is of an earlier release.
            self._turn_off()
        rest = await scheduler.__getattr__("gather")(keys=[it for it in keys if it not in data])
        return rest | {"data": data | rest["data"]} if rest["status"] == "OK" else rest

    async def _fetch(self, worker: str, keys: list[Any]) -> dict[Any, Any]:
        pool = self._client.rpc
        async with self._turns:
            with (
                suppress(OSError, KlusterError),
                socket.create_server(("127.0.0.1", 0)) as listener,
            ):
                channel = await asyncio.wrap_future(in_a_thread(lambda: self._reach(worker)))
                if not channel:
                    self._turn_off()
                    return {}
                address = f"tls://127.0.0.1:{listener.getsockname()[1]}"
                in_background(_relay_once, listener, channel)
                with closing(channel):
                    try:
                        answer = await compat.get_data_from_worker(pool, keys, address)
                    finally:
                        pool.remove(address)
                return dict(answer.get("data", {}))  # A busy worker gives none.
        return {}


def _relay_once(listener: socket.socket, channel: Channel) -> None:
    with suppress(OSError):
        listener.settimeout(_ACCEPT_SECONDS)
        with listener:
            connection = listener.accept()[0]
        channel.relay(connection)
