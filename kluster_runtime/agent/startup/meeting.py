"""How workers that queued beside their scheduler find it: by a file in the cluster's folder."""

import asyncio
import json
import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from .node import Fatal, Settings

_FILE = "scheduler-address.json"


def announce(settings: Settings, address: str, versions: object) -> None:
    """In a pod the folder cannot be written, and no worker waits for the file."""
    told = {"scheduler": address, "versions": versions if settings["match_versions"] else None}
    path = Path(settings["folder"], _FILE)
    with suppress(OSError), open(path, "x", opener=partial(os.open, mode=0o600)) as file:
        json.dump(told, file)


async def find_scheduler(settings: Settings) -> Settings:
    """Wait for the scheduler, and return the settings that were not known before it ran."""
    folder, began = Path(settings["folder"]), time.monotonic()
    while (waited := time.monotonic() - began) < (settings["scheduler_patience"] or 1e9):
        # Listing the folder makes NFS drop its memory that the file was not there.
        names = os.listdir(folder)  # noqa: PTH208
        if _FILE in names:
            with suppress(ValueError):  # It is still being written.
                return dict(json.loads((folder / _FILE).read_text()))
        elif f"{settings['group']}.json" not in names:
            raise Fatal("the cluster has ended")
        await asyncio.sleep(min(0.05 + waited / 50, 2))
    raise Fatal(f"the scheduler has not started in {waited:.0f} s, so this worker gives up")
