"""A create that is sent again makes no second cluster."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kluster_runtime.client import api as client_api
from kluster_runtime.client.api import Api
from kluster_runtime.errors import GatewayError
from kluster_runtime.protocol import API

from ..console_session import ConsoleSession
from ..harness import fetch, kluster

# These clusters need not start, and Dask is slow to.
WAITING = {"scheduler": {"setup": ["sleep 600"]}}


def create(site, key, spec=WAITING, **who):
    headers = {"Authorization": f"Bearer {site.token(**who)}", "Idempotency-Key": key}
    status, text, _ = fetch(f"{site.url}{API}/clusters", "POST", {"spec": spec}, headers)
    return status, json.loads(text)


def ids(site, user):
    return [it["id"] for it in site.api(user=user).clusters(ended=True)]


def test_a_key_gives_one_cluster_at_once_after_a_restart_and_after_its_end(site):
    def send(_=None):
        status, cluster = create(site, "1", WAITING | {"name": "once"}, user="ann")
        assert status == 201, cluster
        return cluster["id"], cluster["status"]

    with ThreadPoolExecutor(6) as pool:
        [(made, _)] = set(pool.map(send, range(6)))
    site.kill()
    site.start()
    assert send() == (made, "PENDING")
    site.api(user="ann").stop(made)
    assert (send(), ids(site, "ann")) == ((made, "STOPPED"), [made])


def test_a_key_is_one_users_and_one_apps(site):
    callers = [{"user": "bea"}, {"user": "bea", "app": "other"}, {"user": "cy"}]
    made = [
        create(site, "1", WAITING | {"name": f"n{at}"}, **it)[1] for at, it in enumerate(callers)
    ]
    assert [it["name"] for it in made] == ["n0", "n1", "n2"]
    assert ids(site, "cy") == [made[2]["id"]]


def test_a_key_with_another_spec_is_refused_and_a_refusal_spends_no_key(site):
    assert create(site, "2", {"profile": "none"}, user="dan")[0] == 422
    _, first = create(site, "2", user="dan")
    status, answer = create(site, "2", WAITING | {"cores": 2}, user="dan")
    assert (status, ids(site, "dan")) == (422, [first["id"]])
    assert re.match(f"Idempotency-Key: .* {first['name']}, .* use a new key", answer["error"])


@pytest.mark.parametrize("key", ["", "k" * 256, "é"])
def test_a_malformed_key_is_refused(site, key):
    status, answer = create(site, key, user="eve")
    assert (status, ids(site, "eve")) == (422, [])
    assert answer["error"].startswith("Idempotency-Key: give 1 to 255")


def test_the_console_and_graphql_take_a_key(site):
    session = ConsoleSession(site.api(user="fay").console_link())
    session.headers["Idempotency-Key"] = "3"
    assert len({session.call("POST", "clusters", {"spec": WAITING})[1]["id"] for _ in "ab"}) == 1

    fields = [f'{it}: createDaskCluster(input: {{name: "{it}", spec: $s}}) {{ id }}' for it in "ab"]
    query = f"mutation ($s: UntypedOptions) {{ {' '.join(fields)} }}"
    headers = {"Authorization": f"Bearer {site.token('gus')}", "Idempotency-Key": "3"}
    body = {"query": query, "variables": {"s": WAITING}}
    first, second = (fetch(f"{site.url}/graphql", "POST", body, headers)[1] for _ in "12")
    assert first == second
    assert [it["id"] for it in json.loads(first)["data"].values()] == ids(site, "gus")


@contextmanager
def losing(site, losses, honours=lambda creates: True):
    """A URL for the site, where the first creates are done and get one of `losses` for an answer.

    `honours` is given the creates so far. Unless it holds, this acts as Kluster 0.1 does.
    """
    creates = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
            headers, is_new = dict(self.headers), honours(len(creates))
            if not is_new:
                headers.pop("Idempotency-Key", None)
            status, text, _ = fetch(site.url + self.path, self.command, body, headers)
            if not is_new:
                text = text.replace("idempotency_keys", "other")
            if (self.command, self.path) == ("POST", f"{API}/clusters"):
                creates.append(status)
                if len(creates) <= len(losses):
                    status, text = losses[len(creates) - 1], ""
            if status:
                self.send_response(status)
                self.end_headers()
                self.wfile.write(text.encode())

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_the_client_and_the_cli_ask_again_for_a_lost_answer(site, tmp_path):
    with losing(site, [None, 502]) as url:
        api = Api(url, site.token("hal"))
        assert [api.create(WAITING, leased=True)["id"]] == ids(site, "hal")
    (spec := tmp_path / "spec.yml").write_text(json.dumps(WAITING))
    with losing(site, [None]) as url:
        kluster("create", "-f", spec, "--no-wait", "--gateway", url, env=site.user_env(user="ida"))
    assert len(ids(site, "ida")) == 1


@pytest.mark.parametrize(
    ("user", "honours"),
    [("old", lambda n: False), ("upgraded", lambda n: n > 0), ("back", lambda n: n == 0)],
)
def test_a_create_is_not_sent_twice_if_either_gateway_ignores_keys(site, user, honours):
    with losing(site, [None], honours) as url, pytest.raises(GatewayError, match="kluster list"):
        Api(url, site.token(user)).create(WAITING, leased=False)
    assert len(ids(site, user)) == 1


def test_the_client_gives_up_in_the_end_and_says_where_to_look(site, monkeypatch):
    monkeypatch.setattr(client_api, "_OUTAGE", 1)
    with losing(site, [504] * 99) as url, pytest.raises(GatewayError, match="may have been"):
        Api(url, site.token("jo")).create(WAITING, leased=False)
    assert len(ids(site, "jo")) == 1
