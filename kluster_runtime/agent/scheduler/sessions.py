"""Keeps the session of a client that is cut off, and so its futures, for the cluster's lease."""

import asyncio
from typing import Any

from distributed.core import Status

from ..session import RESUME, SILENCE, TICK, Session
from .guard import Guard, logger


class ClientSessions:
    def __init__(self, scheduler: Any) -> None:
        self.scheduler = scheduler
        self.guard = Guard(scheduler.outbox, "keep a client's connection")
        self._sessions: dict[str, Session] = {}
        self._timers: set[asyncio.Task[None]] = set()
        scheduler.handlers[RESUME] = self._resume

    async def _resume(self, comm: Any, name: str, lease: float, is_new: bool) -> Any:
        if is_new:
            self._sessions[name] = Session(self.scheduler.handle_comm)
            self._timers.add(timer := asyncio.create_task(self._keep(name, lease)))
            timer.add_done_callback(self._timers.discard)
        session = self._sessions.get(name)
        if not session or session.ending:
            return {"is_kept": False}
        # If this scheduler was only busy, it has not missed the client.
        answer = {"is_kept": True, "was_missed": session.quiet > SILENCE / 2}
        await comm.write(answer)
        session.use(comm)
        try:
            with self.guard:
                await session.carry(comm)
        finally:
            if self.scheduler.status != Status.running:
                session.end()
        return Status.dont_reply

    async def _keep(self, name: str, lease: float) -> None:
        session, away = self._sessions[name], 0.0
        while not session.ending and away <= lease:
            await asyncio.sleep(TICK)
            session.tick()
            away = away + TICK if _is_cut(session) else 0
        if not session.ending:
            logger.info("A client has been away for the lease, so its futures are released")
        self._sessions.pop(name).end()


def is_away(scheduler: Any, client: str) -> bool:
    """Whether this client is cut off, and may yet return."""
    session = getattr(scheduler.client_comms[client].comm, "session", None)
    return bool(session and _is_cut(session))


def _is_cut(session: Session) -> bool:
    return not session.comm or session.quiet > SILENCE
