"""Keeps the cluster in its clients' current folder, so that a relative path means the same."""

import asyncio
from typing import Any

from distributed.diagnostics.plugin import SchedulerPlugin

from . import workdir
from .placement import group_of
from .tally import Tally, outside_clients

WORK_IN = "kluster-work-in"
"""A message from a client to the scheduler, and from there to workers."""
_FIX = "give absolute paths, or set working_directory"


class Folders(SchedulerPlugin):
    """A process has one folder, so the cluster moves only when nobody relies on the old one."""

    name = "kluster-folders"

    def __init__(self, scheduler: Any, tally: Tally, *, follows: bool) -> None:
        self.scheduler = scheduler
        self.tally = tally
        self.follows = follows
        self._folder = next(iter(workdir.creators_folders()), "") if follows else ""
        self._inode: int | None = None
        self._of_client: dict[str, str] = {}
        scheduler.add_plugin(self)
        scheduler.handlers["kluster_work_in"] = self._greet
        scheduler.stream_handlers[WORK_IN] = self._work_in

    async def _greet(self, client: str, folder: str, inode: int) -> bool:
        """From a client that has just connected. True if it is to tell when its folder changes."""
        before = self._folder
        if self.follows:
            self._work_in(client, folder, inode)
        if self._folder != before and self.scheduler.workers:
            await asyncio.sleep(0.1)  # `Client.run` takes a faster way to workers than tasks do.
        return self.follows

    def _work_in(self, client: str, folder: str, inode: int, **kwargs: Any) -> None:
        scheduler = self.scheduler
        self._of_client[client] = folder
        if self._folder not in ("", folder):
            theirs = {self._of_client.get(it, self._folder) for it in outside_clients(scheduler)}
            busy = any(worker.processing for worker in scheduler.workers.values())
            if self._folder in theirs or busy or scheduler.queued or scheduler.unrunnable:
                self.tally.notify(
                    "folders differ",
                    f"a client is in {folder}, but tasks go on running in {self._folder}, which "
                    f"another client or unfinished tasks use; {_FIX}",
                )
                return
        if (folder, inode) != (self._folder, self._inode):
            self._folder, self._inode = folder, inode
            workdir.follow(folder)  # The scheduler reads files too, as it optimizes a graph.
            for address in scheduler.workers:
                self.add_worker(scheduler, address)

    def add_worker(self, scheduler: Any, worker: str) -> None:
        """On the worker's stream, so that it comes before any later task."""
        if self._folder and group_of(scheduler.workers[worker]):
            message = {"op": WORK_IN, "folder": self._folder, "inode": self._inode}
            scheduler.worker_send(worker, message)

    def remove_client(self, scheduler: Any, client: str) -> None:
        self._of_client.pop(client, None)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == WORK_IN:
            self.tally.notify("folder unseen", f"{msg['trouble']}; {_FIX}")
