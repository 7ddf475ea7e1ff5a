"""A client's end of its session: it notices a cut, connects again, and tells the user of both."""

import asyncio
import atexit
import os
import secrets
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from distributed.comm import CommClosedError

from ..agent import compat
from ..agent.session import RESUME, SILENCE, TICK, Channel, Session
from ..agent.startup.node import first_of
from ..spec.units import format_time
from .api import ACTIVE
from .connector import THROUGH
from .monitor import ClusterMonitor
from .progress.notices import warn_from_loop
from .route import proxy_answers

Dial = Callable[[], Awaitable[Any]]

_ATTEMPT_SECONDS = 10
_LONGEST_PAUSE = 2
# As long as Dask's own client tries. One that is back too late for its futures can still go on.
_LEAST_PATIENCE = 30
_CLOSING_TICKS = 2
_REASON_SECONDS = 5

_sessions: set["ClientSession"] = set()
_telling = threading.Lock()


class Resumer:
    """Makes a client's connections as channels of a session, if its scheduler keeps sessions."""

    def __init__(
        self, client: Any, monitor: ClusterMonitor, give_up: Callable[[str], None]
    ) -> None:
        self._monitor, self._give_up = monitor, give_up
        self._session: ClientSession | None = None
        self._is_possible = compat.RESUMING.is_on
        self._loop, self._starting = asyncio.get_running_loop(), asyncio.Lock()
        for arguments in (client.connection_args, client.rpc.connection_args):
            arguments[THROUGH] = self._open

    def why_too_late(self) -> str:
        """Empty unless the client has lost its futures to the lease."""
        return self._session.too_late if self._session else ""

    def end(self, error: Exception) -> None:
        if self._session:
            self._session.end(error)

    async def _open(self, dial: Dial, deserialize: bool) -> Channel | None:
        # Dask's progress bars connect with the client's arguments, from a loop of their own.
        if asyncio.get_running_loop() is not self._loop:
            return None
        async with self._starting:
            if self._is_possible and (not self._session or self._session.ending):
                session = ClientSession(dial, self._monitor, self._give_up)
                self._is_possible = await session.start()
                self._session = session if self._is_possible else None
        return self._session.open(ClientChannel, deserialize) if self._session else None


class ClientSession(Session):
    """Lasts while it has a channel. `give_up` is called if the scheduler stays out of reach."""

    def __init__(self, dial: Dial, monitor: ClusterMonitor, give_up: Callable[[str], None]) -> None:
        super().__init__()
        self.too_late = ""
        """What to say once the scheduler has released this client's futures."""
        self._dial, self._monitor, self._give_up = dial, monitor, give_up
        self._name = secrets.token_hex(16)
        self._cut_for: float | None = None
        """The seconds since the user was told of a cut, counted in ticks."""
        self._is_silent = asyncio.Event()
        self._loop, self._pid = asyncio.get_running_loop(), os.getpid()
        self._cluster, self._lease = monitor.latest["name"], monitor.latest["lease"]

    async def start(self) -> bool:
        """False if the scheduler keeps no sessions, as that of an earlier release."""
        if not await self._connect(is_new=True):
            return False
        self._tasks = [asyncio.create_task(it) for it in (self._stay_connected(), self._count())]
        _sessions.add(self)
        return True

    def end(self, error: Exception | None = None) -> None:
        super().end(error)
        _sessions.discard(self)
        for task in self._tasks:
            task.cancel()

    async def flush(self) -> None:
        """Wait until the scheduler has all that was sent. A cut is not waited out."""
        while self.comm and not self.has_delivered:
            if self.quiet > (SILENCE if self.is_sending else _CLOSING_TICKS):
                break
            await asyncio.sleep(0.005)

    def before_exit(self) -> None:
        """Free the futures of a client that is never closed. Its loop is in another thread."""

        async def say_goodbye() -> None:
            self.say_goodbye()

        if self.comm and self._loop.is_running() and os.getpid() == self._pid:
            with suppress(RuntimeError, TimeoutError):
                asyncio.run_coroutine_threadsafe(say_goodbye(), self._loop).result(1)

    async def _connect(self, *, is_new: bool = False) -> Any:
        comm = await self._dial()
        try:
            await _shake_hands(comm)
            await comm.write(
                {"op": RESUME, "name": self._name, "lease": self._lease, "is_new": is_new}
            )
            if (answer := await comm.read()) and answer["is_kept"]:
                self.use(comm)
            return answer
        finally:
            if self.comm is not comm:
                comm.abort()

    async def _count(self) -> None:
        try:
            while self.channels or (self.comm and not self.has_delivered):
                await asyncio.sleep(TICK)
                self.tick()
                if self.quiet > SILENCE:
                    self._is_silent.set()
                if self._cut_for is not None:
                    self._cut_for += TICK
                    if self._cut_for > max(self._lease, _LEAST_PATIENCE):
                        self._tell_too_late("Call get_client() for a new client")
                        self._give_up(self.too_late)
                        return
        finally:
            self.end()

    async def _stay_connected(self) -> None:
        try:
            while True:
                # A silent connection stays until it is replaced, since it may yet be good.
                self._is_silent.clear()
                self._tasks[2:] = [carrying := asyncio.create_task(self.carry(self.comm))]
                await first_of(asyncio.shield(carrying), self._is_silent.wait())
                if self.ending or not self.may_return:
                    await self._hear_why()
                    return
                if not self.comm:
                    self._tell_of_cut()
                with self._monitor.hurried():
                    answer = await self._connect_again()
                if not (answer and answer["is_kept"]):
                    self._tell_too_late("Submit them again")
                    self.end(CommClosedError(self.too_late))
                    return
                if answer["was_missed"]:
                    self._tell_of_cut()
                self._tell_of_return()
        finally:
            self.end()

    async def _hear_why(self) -> None:
        """The scheduler has closed. Calls wait a moment, to raise the cluster's reason."""
        with self._monitor.hurried(), suppress(TimeoutError):
            async with asyncio.timeout(_REASON_SECONDS):
                while self._monitor.latest["status"] in ACTIVE and not self.ending:
                    await asyncio.sleep(0.05)
                await asyncio.sleep(0.05)  # The monitor's call is in the loop's queue.

    async def _connect_again(self) -> Any:
        pause = 0.05
        while True:
            # A scheduler that is only busy is silent too, but the proxy before it is not.
            if self._cut_for is None and not await proxy_answers(self._first_comm.peer_address):
                self._tell_of_cut()
            try:
                with suppress(TimeoutError):
                    return await asyncio.wait_for(self._connect(), _ATTEMPT_SECONDS)
            except Exception:
                self._tell_of_cut()
                await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE))

    def _tell_of_cut(self) -> None:
        with _telling:
            is_news = not self._is_any_client_cut()
            self._cut_for = self._cut_for or 0
        if is_news:
            warn_from_loop(
                "The connection to cluster %s is lost; trying again. Its tasks run on, and futures "
                "are kept for its lease of %s",
                self._cluster,
                format_time(self._lease),
            )

    def _tell_of_return(self) -> None:
        with _telling:
            was_cut, self._cut_for = self._cut_for is not None, None
            is_news = was_cut and not self._is_any_client_cut()
        if is_news:
            warn_from_loop("The connection to cluster %s is back", self._cluster)

    def _is_any_client_cut(self) -> bool:
        """The user hears of a cut once, however many clients the cluster has here."""
        cut = (it for it in _sessions.copy() if it._cut_for is not None)
        return any(it._monitor.latest["id"] == self._monitor.latest["id"] for it in cut)

    def _tell_too_late(self, remedy: str) -> None:
        self.too_late = (
            f"This client was cut off from cluster {self._cluster} for longer than its lease of "
            f"{format_time(self._lease)}, so its futures are gone. {remedy}, and give clusters a "
            "longer `lease` to outlast such cuts"
        )
        warn_from_loop("%s", self.too_late)


async def _shake_hands(comm: Any) -> None:
    """Make Dask's handshake. Its `connect` would too, but hides why attempts fail."""
    comm.local_info = comm.handshake_info()
    await comm.write(comm.local_info)
    comm.remote_info = await comm.read()
    comm.handshake_options = comm.handshake_configuration(comm.local_info, comm.remote_info)


class ClientChannel(Channel):
    """Answers Dask's handshake itself, which the session has made: a cut must not time it out."""

    session: ClientSession
    _has_read = _has_written = _has_batches = False

    async def read(self, deserializers: Any = None) -> Any:
        if self._has_read:
            return await super().read(deserializers)
        self._has_read = True
        return dict(self.remote_info)

    async def write(self, msg: Any, serializers: Any = None, on_error: str = "message") -> int:
        self._has_batches |= isinstance(msg, list)
        if self._has_written:
            return await super().write(msg, serializers, on_error)
        self._has_written = True
        return 0

    def closed(self) -> bool:
        """Nobody reads an idle channel, and Dask's pool must not use it again."""
        return not self.is_open

    async def close(self) -> None:
        await super().close()
        if self._has_batches:  # Other messages have had their answers.
            await self.session.flush()
        if not self.session.channels:
            self.session.end()


@atexit.register
def _before_exit() -> None:
    for session in _sessions.copy():
        session.before_exit()
