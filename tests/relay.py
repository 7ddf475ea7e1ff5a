"""A TCP relay on loopback, through which tests cut a client's connections."""

import socket
import struct
import threading
import time
from contextlib import suppress


class Relay:
    """Passes connections on to `port`. `rate` limits each to that many bytes a second."""

    def __init__(self, port, rate=None):
        self.target, self.rate = port, rate
        self.carried = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._new = "pass"
        self._passing, self._sockets = set(), []
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.reset()

    def reset(self, new="close"):
        """Break all connections. Until `mend`, new ones are accepted and then closed, or held."""
        self._new = new
        self._passing.clear()
        broken, self._sockets = self._sockets, []
        for end in broken:
            with suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(socket.SHUT_RD)  # Wakes the thread that reads it.
            end.close()

    def swallow(self):
        """Drop all traffic and tell neither end. Today's connections stay dead after `mend`."""
        self._new = "hold"
        self._passing.clear()

    def mend(self):
        self._new = "pass"

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self._sockets.append(near)
                if self._new == "close" or (self._new == "pass" and not self._connect(near)):
                    near.close()

    def _connect(self, near):
        with suppress(OSError):
            self._sockets.append(far := socket.create_connection(("127.0.0.1", self.target)))
            self._passing |= {near, far}
            for ends in ((near, far), (far, near)):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._copy, args=ends, daemon=True).start()
            return True

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                if source in self._passing:
                    sink.sendall(data)
                    self.carried += len(data)
                    time.sleep(len(data) / self.rate if self.rate else 0)
        if source in self._passing:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)
