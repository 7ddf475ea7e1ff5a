"""Keeps pods' logs in their cluster's folder, since a log goes with its pod."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import aiohttp

from ...private_files import write_private
from ..base import BackendError
from . import names
from .api import Api, Object
from .status import has_log

_MOST_BYTES = 2**16
_QUERY = {"container": names.CONTAINER, "tailLines": "1000"}
_TO_READ = aiohttp.ClientTimeout(total=10)
_TO_END = aiohttp.ClientTimeout(total=120)
# The kubelet says this in place of a log that it has removed.
_NO_LOG = b"unable to retrieve container logs"


async def save(api: Api, pod: Object) -> None:
    """A log that cannot be had holds nothing up."""
    await _copy(api, pod, _TO_READ, {}, lambda: None)


async def follow(api: Api, pod: Object) -> None:
    """Returns once the log is open, so that the pod can be deleted. It is saved when it ends."""
    opened = asyncio.Event()
    task = api.spawn(_copy(api, pod, _TO_END, {"follow": "true"}, opened.set))
    task.add_done_callback(lambda _: opened.set())
    with suppress(TimeoutError):
        await asyncio.wait_for(opened.wait(), 2)


async def _copy(
    api: Api,
    pod: Object,
    limits: aiohttp.ClientTimeout,
    query: dict[str, str],
    opened: Callable[[], None],
) -> None:
    metadata, tail = pod["metadata"], b""
    notes = metadata.get("annotations", {})
    folder, job = Path(notes.get(names.FOLDER_NOTE, "")), notes.get(names.JOB_NOTE, "")
    ours = names.secret_name(folder) == metadata["labels"].get(names.FOLDER_LABEL)
    if not (ours and re.fullmatch(r"\w[\w.-]*", job) and has_log(pod)):
        return
    with suppress(BackendError):
        path = f"pods/{metadata['name']}/log"
        async with api.stream("GET", path, None, limits, **_QUERY, **query) as response:
            opened()
            async for chunk in response.content.iter_any():
                tail = (tail + chunk)[-_MOST_BYTES:]
    if tail and not tail.startswith(_NO_LOG):
        with suppress(OSError):
            write_private(folder / f"{job}.log", tail.decode(errors="replace"))
