"""Keeps the session of a client that is cut off, and so its futures, for the cluster's lease.

The lease begins when the connection closes. A silent client may only be suspended or busy, and TCP
closes the connection of one that has gone.
"""

import asyncio
from typing import Any

from distributed.core import Status

from .. import compat
from ..session import RESUME, SILENCE, TICK, Session
from .guard import Guard, logger


class _KeptSession(Session):
    def __init__(self, scheduler: Any, lease: float) -> None:
        super().__init__(scheduler.handle_comm)
        self.lease = lease
        self.away = 0.0
        """The seconds since its connection closed."""
        self.locks: set[tuple[Any, str]] = set()
        """The name and the id of each lock or semaphore that the client has acquired."""
        self.timer: asyncio.Task[None] | None = None

    @property
    def is_awaited(self) -> bool:
        """Whether the client seems to be cut off, and not yet for longer than the lease."""
        return not self.comm or SILENCE < self.quiet <= SILENCE + self.lease / TICK


class ClientSessions:
    def __init__(self, scheduler: Any) -> None:
        self.scheduler = scheduler
        self._guard = Guard(scheduler.outbox, "keep a client's connection")
        self._sessions: dict[str, _KeptSession] = {}
        self._dasks_acquire = scheduler.handlers.get("semaphore_acquire")
        if compat.RESUMING.is_on:
            scheduler.handlers[RESUME] = self._resume
            scheduler.handlers["semaphore_acquire"] = self._acquire
        else:  # The notice of all other features has no room for this one.
            scheduler.outbox.tell("resuming", compat.notice([compat.RESUMING]))

    def close(self) -> None:
        for session in self._sessions.values():
            session.end()

    async def _resume(self, comm: Any, name: str, lease: float, is_new: bool) -> Any:
        if is_new:
            new = self._sessions[name] = _KeptSession(self.scheduler, lease)
            new.timer = asyncio.create_task(self._keep(name))
        session = self._sessions.get(name)
        if not session or session.ending:
            return {"is_kept": False}
        # If this scheduler was only busy, it has not missed the client.
        answer = {"is_kept": True, "was_missed": session.quiet > SILENCE / 2}
        session.use(comm)
        session.away = 0
        await comm.write(answer)
        with self._guard:
            await session.carry(comm)
        if not session.may_return:
            session.end()
        return Status.dont_reply

    async def _keep(self, name: str) -> None:
        session = self._sessions[name]
        while not session.ending and session.away <= session.lease:
            await asyncio.sleep(TICK)
            session.tick()
            session.away = 0 if session.comm else session.away + TICK
            with self._guard:
                self._keep_locks(session)
        if not session.ending:
            logger.info("A client has been away for the lease, so its futures are released")
        self._sessions.pop(name).end()

    async def _acquire(self, comm: Any, name: Any, lease_id: str, **arguments: Any) -> Any:
        is_acquired = await self._dasks_acquire(name=name, lease_id=lease_id, **arguments)
        if is_acquired and (session := getattr(comm, "session", None)):
            session.locks.add((name, lease_id))
        return is_acquired

    def _keep_locks(self, session: _KeptSession) -> None:
        """Dask would give a silent client's lock to another, and the first would never know."""
        for name, lease_id in list(session.locks):
            semaphores = self.scheduler.extensions["semaphores"]
            if lease_id not in semaphores.leases.get(name, ()):
                session.locks.remove((name, lease_id))
            elif session.quiet > 2:
                semaphores.refresh_leases(name, [lease_id])


def is_away(scheduler: Any, client: str) -> bool:
    """Whether this client's connection has closed, and it may yet return."""
    session = _session_of(scheduler, client)
    return bool(session and not session.comm)


def keeps_futures(scheduler: Any) -> bool:
    """Whether a client that is cut off has futures, which an idle timeout must not end."""
    holders = {name for name, it in scheduler.clients.items() if it.wants_what}
    sessions = (_session_of(scheduler, name) for name in holders & scheduler.client_comms.keys())
    return any(it and it.is_awaited for it in sessions)


def _session_of(scheduler: Any, client: str) -> _KeptSession | None:
    return getattr(scheduler.client_comms[client].comm, "session", None)
