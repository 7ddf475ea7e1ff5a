"""Many two-way channels over one pair of pipes: ssh's standard input and output.

So one login carries every request and connection, and needs no TCP forwarding. Both ends use this.
"""

import itertools
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any

# A frame is its kind, its channel's number and its content's length, and then the content.
_HEADER = struct.Struct("!BII")
_OPEN, _DATA, _CREDIT, _CLOSE, _HEARTBEAT = range(5)
_CHUNK = 2**20
_PIECE = 2**17
_WINDOW = 24
"""How many frames a channel may have unread. So one whose reader stalls holds up no other."""
_CREDIT_EVERY = 4


class Channel:
    def __init__(self, channels: "Channels", number: int) -> None:
        self._channels, self._number = channels, number
        self.inbox: SimpleQueue[bytes] = SimpleQueue()
        self.credit = threading.Semaphore(_WINDOW)
        self._read = 0
        self._is_closed = False

    def send(self, content: bytes) -> None:
        if not self._is_closed:
            self.credit.acquire()
        if self._is_closed:
            raise BrokenPipeError("the channel is closed")
        # One frame at a time, so that on a slow link other channels get their turns.
        written = self._channels.write(_DATA, self._number, content)
        while not (written.wait(1) or self._is_closed):
            pass

    def receive(self) -> bytes:
        """The content of the next `send` at the other end. Empty once the channel is closed."""
        content = self.inbox.get()
        self._read += 1
        if not self._read % _CREDIT_EVERY:
            self._channels.write(_CREDIT, self._number)
        return content

    def close(self, *, tell: bool = True) -> None:
        """Behind a jump host, a frame that gets no answer holds up the next one for 40 ms."""
        if self._channels.open_ones.pop(self._number, None):
            self._is_closed = True
            self.inbox.put(b"")
            self.credit.release()
            if tell:
                self._channels.write(_CLOSE, self._number)

    def relay(self, connection: socket.socket) -> None:
        """Copy both ways, until the channel or the connection closes. Then close the other."""

        def send_on() -> None:
            with suppress(OSError):
                while content := connection.recv(_CHUNK):
                    self.send(content)
            self.close()

        with connection:
            with suppress(OSError):  # A pair of Unix sockets has no such option.
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sending = in_background(send_on)
            with suppress(OSError):
                while content := self.receive():
                    connection.sendall(content)
            self.close()
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            sending.join()


class Channels:
    """The client's end opens channels, and the server's end accepts them."""

    def __init__(self, source: IO[bytes], sink: IO[bytes]) -> None:
        self._source, self._sink = source, sink
        self._outbox: SimpleQueue[tuple[bytes, bytes, threading.Event] | None] = SimpleQueue()
        self._numbers = itertools.count(1)
        self.open_ones: dict[int, Channel] = {}
        self.bytes_read = 0
        self.has_ended = False
        with suppress(ImportError, AttributeError, OSError):  # Linux's pipes are small by default.
            import fcntl

            for pipe in (source, sink):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2**20)
        # In a thread, so that neither a dead network nor Ctrl-C leaves half a frame behind.
        in_background(self._write_frames)

    def open(self, request: bytes) -> Channel:
        number = next(self._numbers)
        channel = self.open_ones[number] = Channel(self, number)
        self.write(_OPEN, number, request)
        if self.has_ended:
            channel.close()
        return channel

    def send_heartbeat(self) -> None:
        self.write(_HEARTBEAT, 0)

    def write(self, kind: int, number: int, content: bytes = b"") -> threading.Event:
        """Queue a frame. The event is set once it is written."""
        written = threading.Event()
        self._outbox.put((_HEADER.pack(kind, number, len(content)), content, written))
        return written

    def run(self, accept: Callable[[Channel, bytes], None] | None = None) -> None:
        """Read until the other end has gone. `accept` gets each new channel, in its own thread."""
        try:
            while True:
                kind, number, size = _HEADER.unpack(self._read(_HEADER.size))
                if kind > _HEARTBEAT:  # Another program has printed into the stream.
                    return
                content = self._read(size)
                if kind == _OPEN and accept:
                    self.open_ones[number] = Channel(self, number)
                    in_background(accept, self.open_ones[number], content)
                elif channel := self.open_ones.get(number):
                    if kind == _DATA:
                        channel.inbox.put(content)
                    elif kind == _CREDIT:
                        channel.credit.release(_CREDIT_EVERY)
                    else:
                        channel.close(tell=False)
        except (EOFError, OSError):
            pass
        finally:
            self.end()

    def _read(self, size: int) -> bytes:
        """Read in pieces, so that a long frame on a slow link does not look like silence."""
        pieces = []
        while size:
            if not (piece := self._source.read(min(size, _PIECE))):
                raise EOFError
            pieces.append(piece)
            size -= len(piece)
            self.bytes_read += len(piece)
        return b"".join(pieces)

    def end(self) -> None:
        self.has_ended = True
        self._outbox.put(None)
        for channel in self.open_ones.copy().values():
            channel.close()

    def _write_frames(self) -> None:
        with suppress(OSError), self._sink:
            while frame := self._outbox.get():
                header, content, written = frame
                self._sink.writelines([header, content])
                self._sink.flush()
                written.set()


def in_background(work: Callable[..., object], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name="kluster-ssh", daemon=True)
    thread.start()
    return thread
