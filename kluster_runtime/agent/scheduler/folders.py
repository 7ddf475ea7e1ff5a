"""Keeps the cluster in its clients' current folder, so that a relative path means the same."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from ..startup import workdir
from .demand import outside_clients
from .guard import GuardedPlugin
from .workers import group_of

WORK_IN = "kluster-work-in"
"""A message from a client to the scheduler and on to workers, and a notice on the way back."""


@dataclass
class _Place:
    """Where a process with clients is, and what it has been told."""

    folder: str = ""
    inode: int | None = None
    told: set[str] = field(default_factory=set)


class FolderFollower(GuardedPlugin):
    """Moves the cluster only when nobody relies on its old folder, since a process has just one."""

    name = "kluster-folders"
    purpose = "move tasks to the client's folder, so give absolute paths"

    def __init__(self, scheduler: Any, *, follows: bool) -> None:
        super().__init__(scheduler)
        self.follows = follows
        self._folder = next(iter(workdir.creators_folders()), "") if follows else ""
        self._inode: int | None = None
        self._trouble = ""
        """The first trouble that a node had with this folder."""
        self._places: dict[str, _Place] = {}
        """Where each process with clients is."""
        self._process_of: dict[str, str] = {}
        """Each client's process. A client that was made from an address names none."""
        scheduler.handlers["kluster_work_in"] = self._work_in_and_wait
        scheduler.stream_handlers[WORK_IN] = self.guard.wrap(self._work_in)

    async def _work_in_and_wait(self, **place: Any) -> bool:
        """Take in a client's folder. True if the client is to say when that changes."""
        before = self._folder, self._inode
        if self.follows:
            with self.guard:
                self._work_in(**place)
        if (self._folder, self._inode) != before and self.scheduler.workers:
            await asyncio.sleep(0.1)  # `Client.run` takes a faster way to workers than tasks do.
        return self.follows

    def _work_in(self, client: str, process: str, folder: str, inode: int, **kwargs: Any) -> None:
        self._process_of[client] = process
        place = self._places.setdefault(process, _Place())
        place.folder, place.inode = folder, inode
        self._follow(client)

    def update_graph(self, scheduler: Any, *, client: str, **kwargs: Any) -> None:
        """Try again to follow: what kept the cluster in another folder may have ended."""
        self._follow(client)

    def _follow(self, client: str) -> None:
        place = self._place_of(client)
        if place and place.folder != self._folder and self._is_in_use():
            self._tell(
                client,
                f"this client is in {place.folder}, but tasks go on running in {self._folder}, "
                "which another client or unfinished tasks use",
            )
        elif place and (place.folder, place.inode) != (self._folder, self._inode):
            self._folder, self._inode, self._trouble = place.folder, place.inode, ""
            workdir.follow(place.folder)  # The scheduler reads files too, as it optimizes a graph.
            for address in self.scheduler.workers:
                self.add_worker(self.scheduler, address)
        elif self._trouble and client in outside_clients(self.scheduler):
            self._tell(client, self._trouble)

    def _is_in_use(self) -> bool:
        scheduler = self.scheduler
        places = map(self._place_of, outside_clients(scheduler))
        return bool(self._folder) and bool(
            any(not it or it.folder == self._folder for it in places)
            or any(worker.processing for worker in scheduler.workers.values())
            or scheduler.queued
            or scheduler.unrunnable
        )

    def _place_of(self, client: str) -> _Place | None:
        return self._places.get(self._process_of.get(client, ""))

    def _tell(self, client: str, trouble: str) -> None:
        """Warn a client, directly if possible, so that a short script hears before it ends."""
        text = f"{trouble}; give absolute paths, or set working_directory"
        if not (place := self._place_of(client)):
            self.scheduler.outbox.tell("folder", text)
        elif text not in place.told:
            place.told.add(text)
            self.scheduler.client_send(client, {"op": WORK_IN, "text": text})

    def add_worker(self, scheduler: Any, worker: str) -> None:
        """Send a worker the folder on its stream, so that it comes before any later task."""
        if self._folder and group_of(scheduler.workers[worker]):
            message = {"op": WORK_IN, "folder": self._folder, "inode": self._inode}
            scheduler.worker_send(worker, message)

    def remove_client(self, scheduler: Any, client: str) -> None:
        process = self._process_of.pop(client, None)
        if process and process not in self._process_of.values():
            del self._places[process]

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == WORK_IN and not self._trouble:
            self._trouble = msg["trouble"]
            for client in outside_clients(self.scheduler):
                self._tell(client, self._trouble)
