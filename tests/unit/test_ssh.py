"""ssh:// addresses, and the channels that share one login."""

import os
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kluster_runtime import SpecError
from kluster_runtime.client import settings
from kluster_runtime.personal.ssh.channels import Channels, in_background


@pytest.mark.parametrize(
    ("url", "arguments"),
    [
        ("ssh://Login_1", ["Login_1"]),
        (
            " ssh://ab12@login.example.org:2222/\n",
            ["-l", "ab12", "-p", "2222", "login.example.org"],
        ),
        ("ssh://ab12@example.org@[::1]", ["-l", "ab12@example.org", "::1"]),
    ],
)
def test_an_address_becomes_arguments_of_ssh(url, arguments):
    assert settings.ssh_destination(settings.ssh_gateway(url)) == arguments
    assert settings.configured_gateway(url) is None


@pytest.mark.parametrize(
    "rest",
    ["", "-oProxyCommand=id", "-l@host", "me:secret@host", "host/home", "$(id)", "a b", "host:0"],
)
def test_a_bad_address_is_refused_and_not_repeated(rest):
    with pytest.raises(SpecError, match=r"^gateway: write it as ssh://\[USER@\]HOST") as caught:
        settings.ssh_gateway(f"ssh://{rest}")
    assert "secret" not in str(caught.value)


@pytest.fixture
def ends():
    """A client's channels, whose server echoes on `echo`, and never reads on `stall`."""
    (up, to_server), (down, to_client) = os.pipe(), os.pipe()
    client = Channels(os.fdopen(down, "rb"), os.fdopen(to_server, "wb"))
    server = Channels(os.fdopen(up, "rb"), os.fdopen(to_client, "wb"))

    def accept(channel, request):
        while request == b"echo" and (content := channel.receive()):
            channel.send(content)

    in_background(client.run)
    in_background(server.run, accept)
    yield client, server
    client.end()


def connect(client, request):
    ours, theirs = socket.socketpair()
    ours.settimeout(30)
    in_background(client.open(request).relay, theirs)
    return ours


def test_channels_keep_their_bytes_apart_beside_one_that_stalls(ends):
    def echo(seed):
        data = random.Random(seed).randbytes(2**seed + seed)
        with connect(ends[0], b"echo") as connection, connection.makefile("rb") as back:
            threading.Thread(target=connection.sendall, args=[data]).start()
            return back.read(len(data)) == data

    with connect(ends[0], b"stall") as stalled:
        stalled.settimeout(1)
        with pytest.raises(TimeoutError):  # The rest is held back, and not piled up in memory.
            for _ in range(100):
                stalled.sendall(bytes(2**20))
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(echo, [0, 1, 9, 15, 20, 22, 24, 25]))


def test_a_cut_closes_every_channel(ends):
    client, server = ends
    with connect(client, b"echo") as connection:
        connection.sendall(b"x")
        assert connection.recv(1) == b"x"
        server.end()
        assert connection.recv(1) == b""
    assert client.open(b"echo").receive() == b""
