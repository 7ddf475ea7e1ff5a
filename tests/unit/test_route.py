import socket
import ssl
import threading

import pytest

from kluster_runtime import GatewayError
from kluster_runtime.client import route


def test_a_proxy_that_hangs_up_for_want_of_the_route_is_asked_again(monkeypatch):
    monkeypatch.setattr(route, "_NO_CONNECTION", 0)
    greetings = []

    def hang_up_twice():
        with proxy:
            for _ in range(2):
                with proxy.accept()[0] as connection:
                    greetings.append(connection.recv(2**16))

    proxy = socket.create_server(("127.0.0.1", 0))
    address = f"gateway://127.0.0.1:{proxy.getsockname()[1]}/abc"
    threading.Thread(target=hang_up_twice, daemon=True).start()
    with pytest.raises(GatewayError, match="does not get through"):
        route.check_route(address, ssl.create_default_context())
    assert [b"daskgateway-abc" in it for it in greetings] == [True, True]
