"""Listening inside a range of ports, which all jobs on a node share."""

import errno
import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .node import Fatal


class PortRange:
    """The value of the spec's `key`, such as `20000:20100`. With None, the system chooses."""

    def __init__(self, text: str | None, key: str = "ports", *, spare: str | None = None) -> None:
        """The ports in `spare` come last, since another of the job's servers has no others."""
        self.text, self.key, self.spare = text, key, spare

    def tries(self) -> Iterator[int]:
        """Each port, and then an error. Only listening shows whether a port is free.

        The order is random, so that a new worker seldom has the address of one that just ended.
        """
        ports = list(_numbers(self.text))
        random.SystemRandom().shuffle(ports)
        yield from sorted(ports, key=_numbers(self.spare).__contains__)
        raise Fatal(
            f"{self.key}: no port of {self.text or 'the system'} is free on "
            f"{socket.gethostname()}; widen the range, or run fewer workers on one node"
        )

    def listener(self, host: str) -> socket.socket:
        tries = self.tries()
        while True:
            with _unless_taken():
                return socket.create_server((host, next(tries)))


class ListensInRange:
    """A base for Dask's servers, which are given port 0.

    Dask's own ranges are not for schedulers, and their error names no key.
    """

    port_range = PortRange(None)

    async def listen(self, address: str, *args: Any, **kwargs: Any) -> None:
        listen = super().listen  # type: ignore[misc]
        if not self.port_range.text:
            await listen(address, *args, **kwargs)
            return
        for port in self.port_range.tries():
            with _unless_taken():
                await listen(f"{address.removesuffix(':0')}:{port}", *args, **kwargs)
                return


def _numbers(text: str | None) -> range:
    first, _, last = (text or "0").partition(":")
    return range(int(first), int(last or first) + 1)


@contextmanager
def _unless_taken() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
