"""Connections between a client and its scheduler that outlive the sockets under them.

Each connection that Dask makes is a `Channel`, and all of one client's share a `Session`. That cuts
their messages into numbered packets, keeps each until the other end has it, and sends those again
on its next socket. So a message arrives once and in order, and to Dask a cut is only a delay.
"""

import asyncio
import itertools
import json
import struct
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple

from distributed.comm import CommClosedError

from . import compat
from .startup.node import first_of

RESUME = "kluster_session"
"""The request after which a connection carries a session. A new packet format needs a new name."""
TICK = 1.0
SILENCE = 15
"""The ticks without a packet after which a connection that is still open counts as cut."""

_OPEN, _DATA, _CLOSE, _HEARTBEAT, _GOODBYE = range(5)
# Kind, channel, size, the packet's number, and the number of the last that was received.
_HEADER = struct.Struct("!BQIQQ")
_LENGTH = struct.Struct("!Q")
_PACKET_BYTES = 2**21
# A slow link brings this much within SILENCE.
_READ_BYTES = 2**16


class _Packet(NamedTuple):
    kind: int
    channel: int = 0
    payload: bytes | memoryview = b""


class Session:
    """One end. `accept` is given each channel that the other end opens."""

    def __init__(self, accept: Callable[["Channel"], object] | None = None) -> None:
        self.channels: dict[int, Channel] = {}
        self.comm: Any = None
        """The connection that carries the session now."""
        self.quiet = 0
        """Ticks since the other end was heard. Unlike a clock, they stand while this end does."""
        self.ending: Exception | None = None
        self.may_return = True
        """False once the other end has said goodbye."""
        self._accept = accept
        self._first_comm: Any = None
        self._channel_numbers = itertools.count(1)
        self._unsent: dict[int, deque[Iterator[_Packet]]] = {}
        self._unconfirmed: deque[_Packet] = deque()
        self._confirmed = self._received = 0
        self._owes_heartbeat = False
        self._has_news = asyncio.Event()

    def use(self, comm: Any) -> None:
        """Move to a new connection, which `carry` then serves."""
        self.disconnect()
        self.comm, self.quiet = comm, 0
        self._first_comm = self._first_comm or comm

    async def carry(self, comm: Any) -> None:
        """Send and receive until this connection is lost, or the session ends."""
        try:
            if stream := comm.stream:
                with suppress(OSError):
                    await first_of(self._send(stream), self._receive(stream))
        finally:
            if self.comm is comm:
                self.disconnect()

    def disconnect(self) -> None:
        if self.comm:
            self.comm.abort()
        self.comm = None

    def tick(self) -> None:
        self.quiet += 1
        self._confirm()

    def say_goodbye(self) -> None:
        """Tell the other end, if that can be done at once, that this connection is the last."""
        if self.comm and self.comm.stream:
            with suppress(OSError):
                self.comm.stream.write(_HEADER.pack(_GOODBYE, 0, 0, 0, 0))

    def end(self, error: Exception | None = None) -> None:
        """Close every channel. Calls that are under way raise `error`."""
        self.ending = self.ending or error or CommClosedError("the connection was closed")
        self.say_goodbye()
        self.disconnect()
        for channel in list(self.channels.values()):
            self.forget(channel)
        self._unsent.clear()
        self._unconfirmed.clear()

    def open(self, kind: type["Channel"], deserialize: bool) -> "Channel":
        number = next(self._channel_numbers)
        self.channels[number] = kind(self, number, self._first_comm, deserialize)
        self.queue(number, [_Packet(_OPEN, number)])
        return self.channels[number]

    def queue(self, channel: int, packets: Iterable[_Packet]) -> None:
        self._unsent.setdefault(channel, deque()).append(iter(packets))
        self._has_news.set()

    def forget(self, channel: "Channel", *, flush: bool = False) -> None:
        del self.channels[channel.number]
        channel.inbox.put_nowait(None)
        if not flush:
            self._unsent.pop(channel.number, None)

    @property
    def is_sending(self) -> bool:
        return bool(self._unsent)

    @property
    def has_delivered(self) -> bool:
        return not (self._unsent or self._unconfirmed)

    def _confirm(self) -> None:
        self._owes_heartbeat = True
        self._has_news.set()

    async def _send(self, stream: Any) -> None:
        number = 0
        while not stream.closed():
            number = max(number, self._confirmed)
            if number < self._confirmed + len(self._unconfirmed) or self._take_a_packet():
                packet = self._unconfirmed[number - self._confirmed]
                await self._write(stream, packet, number := number + 1)
                if len(packet.payload) > _READ_BYTES:
                    await asyncio.sleep(0)  # On a fast link, nothing else would get a turn.
            elif self._owes_heartbeat:
                await self._write(stream, _Packet(_HEARTBEAT))
            else:
                self._has_news.clear()
                await self._has_news.wait()

    def _take_a_packet(self) -> bool:
        """Channels take turns, so that a large result does not hold up small messages."""
        while self._unsent:
            messages = self._unsent.pop(channel := next(iter(self._unsent)))
            if not (packet := next(messages[0], None)):
                messages.popleft()
            if messages:
                self._unsent[channel] = messages
            if packet:
                self._unconfirmed.append(packet)
                return True
        return False

    def _write(self, stream: Any, packet: _Packet, number: int = 0) -> Any:
        kind, channel, payload = packet
        self._owes_heartbeat = False
        header = _HEADER.pack(kind, channel, len(payload), number, self._received)
        if len(payload) > _READ_BYTES:
            stream.write(header)
        else:
            payload = header + payload
        return asyncio.shield(stream.write(payload))  # Tornado logs a write that is cancelled.

    async def _receive(self, stream: Any) -> None:
        space = compat.new_buffer(2 * _PACKET_BYTES)
        while True:
            header = await stream.read_bytes(_HEADER.size)
            kind, channel, size, number, confirmed = _HEADER.unpack(header)
            self.quiet, payload = 0, space[:size]
            for start in range(0, size, _READ_BYTES):
                await stream.read_into(payload[start : start + _READ_BYTES])
                self.quiet = 0
            if self.ending:
                return
            self.may_return &= kind != _GOODBYE
            while self._confirmed < confirmed:
                self._unconfirmed.popleft()
                self._confirmed += 1
            if number > self._received:
                self._received = number
                self._deliver(kind, channel, payload)
            if size > _READ_BYTES or kind == _CLOSE:
                self._confirm()
                await asyncio.sleep(0)

    def _deliver(self, kind: int, number: int, payload: memoryview) -> None:
        if kind == _OPEN and self._accept:
            comm = self._first_comm
            self.channels[number] = Channel(self, number, comm, comm.deserialize)
            self._accept(self.channels[number])
        elif (channel := self.channels.get(number)) and kind == _DATA:
            channel.take(payload)
        elif channel:
            self.forget(channel)


class Channel(compat.CommLike):
    def __init__(self, session: Session, number: int, comm: Any, deserialize: bool) -> None:
        super().__init__(comm, deserialize)
        self.session, self.number = session, number
        self.inbox: asyncio.Queue[list[memoryview] | None] = asyncio.Queue()
        """The frames of each message that has come, and then None."""
        self._is_done = False
        self._spaces = _spaces_for_messages(self.inbox.put_nowait)
        self._space = next(self._spaces)

    def take(self, payload: memoryview) -> None:
        while payload:
            size = min(len(payload), len(self._space))
            self._space[:size], payload = payload[:size], payload[size:]
            self._space = self._space[size:]
            while not self._space:
                self._space = next(self._spaces)

    async def read(self, deserializers: Any = None) -> Any:
        if (frames := await self.inbox.get()) is None:
            self._is_done = True
            self.inbox.put_nowait(None)
            raise self._closed_error()
        return await self.load(frames, deserializers)

    async def write(self, msg: Any, serializers: Any = None, on_error: str = "message") -> int:
        frames = await self.dump(msg, serializers, on_error)
        # Nobody waits for a batch, such as of submits. So its arrays may change during a cut, and
        # an error would only be logged.
        is_batch = isinstance(msg, list) and on_error == "raise"
        payloads = list(map(bytes, _payloads(frames))) if is_batch else _payloads(frames)
        if self.is_open:
            self.session.queue(self.number, (_Packet(_DATA, self.number, it) for it in payloads))
        elif not is_batch:
            raise self._closed_error()
        return sum(map(len, frames))

    async def close(self) -> None:
        self.abort(flush=True)

    def abort(self, *, flush: bool = False) -> None:
        self._is_done = True
        if self.is_open:
            self.session.forget(self, flush=flush)
            self.session.queue(self.number, [_Packet(_CLOSE, self.number)])

    @property
    def is_open(self) -> bool:
        return self.number in self.session.channels

    def closed(self) -> bool:
        """Not before all has been read: a scheduler would drop a client's last messages."""
        return self._is_done

    def _closed_error(self) -> Exception:
        return copy(self.session.ending or CommClosedError(f"{self!r} is closed"))


def _payloads(frames: list[memoryview]) -> Iterator[bytes | memoryview]:
    """A message's bytes. Shards of one buffer arrive in one, so that Dask need not join them."""
    buffers = itertools.groupby(frames, lambda it: id(it.obj))
    sizes = json.dumps([list(map(len, shards)) for _, shards in buffers]).encode()
    parts, size = [], 0
    for frame in (memoryview(_LENGTH.pack(len(sizes)) + sizes), *frames):
        for start in range(0, len(frame), _PACKET_BYTES):
            parts.append(frame[start : start + _PACKET_BYTES])
            if (size := size + len(parts[-1])) >= _PACKET_BYTES:
                yield b"".join(parts) if parts[1:] else parts[0]
                parts, size = [], 0
    if parts:
        yield b"".join(parts)


def _spaces_for_messages(done: Callable[[Any], None]) -> Generator[memoryview, None, None]:
    """The buffers that `_payloads` fill, one after the other. `done` gets each message's frames."""

    def one_message() -> Iterator[memoryview]:
        yield (length := memoryview(bytearray(_LENGTH.size)))
        yield (sizes := memoryview(bytearray(*_LENGTH.unpack(length))))
        frames = []
        for shards in json.loads(bytes(sizes)):
            yield (buffer := compat.new_buffer(sum(shards)))
            ends = itertools.accumulate(shards, initial=0)
            frames += [buffer[start:end] for start, end in itertools.pairwise(ends)]
        done(frames)

    while True:
        yield from one_message()
