"""Lets the gateway answer requests in the middle of a long loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

Item = TypeVar("Item")

# A request takes several turns of the event loop, and waits in each for every such loop's slice.
_SLICE, _LONGEST_SLICE = 0.0005, 0.02


async def in_slices(items: Iterable[Item]) -> AsyncIterator[Item]:
    """Yield the items, and let other tasks run now and then. They must not change `items`."""
    until = time.monotonic() + _SLICE
    for item in items:
        yield item
        if time.monotonic() > until:
            left_at = time.monotonic()
            await asyncio.sleep(0)
            # A flood of requests makes turns long, and must not starve the loop.
            away = time.monotonic() - left_at
            until = time.monotonic() + min(max(_SLICE, away / 4), _LONGEST_SLICE)
