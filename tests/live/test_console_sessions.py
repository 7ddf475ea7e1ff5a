"""What a console's session may do, and for how long."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from kluster_runtime.protocol import USER_SCOPE

from ..console_session import ConsoleSession
from ..harness import Site, eventually


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    config = {"auth": {"admins": ["alice"]}, "profiles": {"small": {}}}
    with Site(tmp_path_factory.mktemp("site"), **config) as running:
        yield running


def test_a_link_and_its_session_end_with_the_token_that_asked(site):
    api = site.api(expires="6s")
    unopened, session = api.console_link(), ConsoleSession(api.console_link())
    assert session.call("GET", "home")[0] == 200
    refusal = eventually(lambda: session.call("GET", "home")[1].get("error"))
    assert "the token has expired" in refusal
    assert not ConsoleSession(unopened).opened


def test_a_link_that_several_open_at_once_admits_one(site):
    with ThreadPoolExecutor(8) as pool:
        sessions = list(pool.map(ConsoleSession, [site.api().console_link()] * 8))
    assert sum(it.opened for it in sessions) == 1


def test_an_admins_app_is_no_admin_and_another_user_sees_nothing(site):
    own = site.api(scope=[USER_SCOPE])
    path = "clusters/" + own.create({"name": "hers"}, leased=False)["id"]
    changes = [("PUT", f"{path}/bounds", {}), ("PUT", f"{path}/pause", {}), ("DELETE", path)]
    admins = [("GET", "site"), ("PUT", "profiles/small/pause", {})]
    reads = [("GET", f"{path}?span=900"), ("GET", f"{path}/logs")]
    app = ConsoleSession(site.api(app="console").console_link())
    bob = ConsoleSession(site.api(user="bob", scope=[USER_SCOPE]).console_link())
    assert {app.call(*it)[0] for it in changes + admins} == {403}
    assert {bob.call(*it)[0] for it in changes + reads} == {404}
    own.stop("hers")
    eventually(lambda: ConsoleSession(own.console_link()).call("GET", "ended")[1])
    for session in (app, bob):
        assert session.call("GET", "home")[1]["clusters"] == session.call("GET", "ended")[1] == []


def test_a_new_key_ends_sessions_and_links(site):
    unopened, session = site.api().console_link(), ConsoleSession(site.api().console_link())
    assert session.call("GET", "home")[0] == 200
    site.gateway("rotate-key")
    assert session.call("GET", "home")[0] == 401
    assert not ConsoleSession(unopened).opened
