"""What the tests of pages run inside the laptop's network."""

import socket
import ssl
from contextlib import suppress
from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from ..harness import fetch


def visit(dashboard, console):
    from ..browsing import chromium, heading

    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(120_000)
        page.goto(console)
        heading(page, "seen").wait_for()
        # Unlike Chromium, this jar and Safari's keep a Secure cookie from plain HTTP on loopback.
        opener = build_opener(ProxyHandler({}), HTTPCookieProcessor(jar := CookieJar()))
        address = opener.open(dashboard).url
        cookies = [{"name": it.name, "value": it.value, "url": address} for it in jar]
        page.context.add_cookies(cookies)
        page.goto(address)
        page.frame_locator("iframe").locator("canvas").first.wait_for()


def knock(cluster_id, *ports):
    """Another user of the laptop gets nothing from its ports."""
    statuses = []
    for port in ports:
        for path in (f"clusters/{cluster_id}/status", f"api/kluster/v1/clusters/{cluster_id}"):
            with suppress(OSError):
                statuses.append(fetch(f"http://{port}/{path}")[0])
    assert statuses.count(401) == 2 and min(statuses) >= 400, statuses

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    for port in ports:
        answer = b""
        with suppress(OSError), socket.socket() as plain:
            plain.settimeout(10)
            plain.connect(("127.0.0.1", int(port.partition(":")[2])))
            answer = context.wrap_socket(plain, server_hostname=f"daskgateway-{cluster_id}").recv(9)
        assert answer == b""  # A scheduler greets whom it accepts.
