"""What the gateway takes from systemd, and tells it."""

import os
import socket

_FIRST_SOCKET = 3


def inherited_socket() -> socket.socket | None:
    """The inner port, where a socket unit holds it. Then the proxy is a unit too."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return None
    listener = socket.socket(fileno=_FIRST_SOCKET)
    listener.set_inheritable(False)
    return listener


def notify_ready() -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", "\0" + address[1:] if address[0] == "@" else address)
