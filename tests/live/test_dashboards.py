"""Nothing of a cluster is open to whoever can reach its ports."""

import asyncio
import re
import socket
import ssl
from contextlib import suppress

import aiohttp
import psutil
import pytest
from distributed import Client

from kluster_runtime import protocol

from ..harness import fetch, processes_in


@pytest.fixture(scope="module")
def cluster(site):
    with site.cluster(minimum=1) as running:
        running.wait_for_workers(1)
        yield running


def enter(cluster):
    status, _, headers = fetch(cluster.dashboard_link)
    assert status == 302
    return {"Cookie": headers["Set-Cookie"].partition(";")[0]}


def test_a_link_opens_once_and_its_cookie_opens_nothing_else(site, cluster):
    link = cluster.dashboard_link
    page = link.partition("?")[0]
    assert fetch(page)[0] == 401
    assert [fetch(link)[0], fetch(link)[0]] == [302, 401]
    assert fetch(f"{page}?ticket={protocol.sign(cluster.security.tls_key, 'ticket', -1)}")[0] == 401
    assert fetch(f"{page}?ticket={protocol.sign('another key', 'ticket', 60)}")[0] == 401

    cookie = enter(cluster)
    status, text, headers = fetch(page, headers=cookie)
    assert (status, "bokeh" in text.lower()) == (200, True)
    policy = headers["Content-Security-Policy"].split()
    assert (policy[0], "allow-same-origin" in policy) == ("sandbox", False)
    for origin in ("null", "http://127.0.0.1:1"):
        assert fetch(page, headers=cookie | {"Origin": origin})[0] == 401
    assert fetch(f"{site.url}{protocol.API}/clusters", headers=cookie)[0] == 401
    assert fetch(page.replace("/status", "/~1.2.3/status"))[0] == 401


def test_websockets_are_relayed_for_the_owner_alone(cluster):
    page, cookie = cluster.dashboard_link.partition("?")[0], enter(cluster)
    session = re.search(r'"token":\s*"([^"]+)"', fetch(page, headers=cookie)[1])[1]

    async def first_message(headers):
        async with (
            aiohttp.ClientSession(headers=headers) as http,
            http.ws_connect(f"{page}/ws", protocols=["bokeh", session]) as websocket,
        ):
            return await websocket.receive_str()

    assert "ACK" in asyncio.run(first_message(cookie))
    with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
        asyncio.run(first_message({}))


def test_no_port_of_a_cluster_answers_a_stranger(site, cluster):
    jobs = processes_in(site.folder_of(cluster))
    ports = {
        connection.laddr.port
        for process in {*jobs, *(child for job in jobs for child in job.children(recursive=True))}
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert len(ports) == 4  # The scheduler, its dashboard, the nanny and the worker.
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    for port in ports:
        for wrap in (lambda plain: plain, trusting.wrap_socket):
            answer = b""
            with suppress(OSError), wrap(socket.create_connection(("127.0.0.1", port), 5)) as link:
                link.sendall(b"GET /health HTTP/1.0\r\n\r\n")
                answer = link.recv(100)
            assert len(answer) <= 7  # At most a TLS alert.


def test_another_clusters_key_is_refused(site, cluster):
    with site.cluster() as other, pytest.raises(OSError, match=r"TLS|[Cc]ertificate|Timed out"):
        Client(cluster.scheduler_address, security=other.security, timeout=1)
