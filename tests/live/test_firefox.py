"""The console's main jobs in Firefox, at a phone's size, on a gateway whose URL has a path."""

import pytest

from kluster_runtime.protocol import USER_SCOPE

from ..browsing import under_a_path
from ..firefox import ENTER, firefox, shows
from ..harness import eventually

CONFIG = {
    "auth": {"admins": ["alice"]},
    "defaults": {"group": {"nanny": False}},
    "profiles": {"small": {}},
}


@pytest.mark.slow
def test_a_cluster_is_created_scaled_paused_found_and_stopped(tmp_path):
    def on_show(text, within="main"):
        shows(page, text, within)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

    with under_a_path(tmp_path, **CONFIG) as site, firefox(390, 844) as page:
        api = site.api(scope=[USER_SCOPE])
        page.goto(api.console_link())
        page.press("New cluster")
        page.type("walked")
        page.press("Create")
        on_show("walked", "h1")
        page.press("Workers of small")
        page.type("1" + ENTER)
        on_show("1 running")
        page.press("Show logs")
        shows(page, "distributed", "#log")
        page.press("Pause small")
        on_show("0 running")
        assert [it["groups"]["small"]["cause"]["code"] for it in api.clusters()] == ["paused"]

        page.press("Site")
        page.press("Filter clusters")
        page.type("alice" + ENTER)
        on_show("Show all")
        page.press("walked")
        on_show("walked", "h1")
        page.go_back()
        on_show("Show all")
        assert page.evaluate("document.querySelector('[type=search]').value") == "alice"

        page.press("walked")
        page.press("Stop")
        page.press("Stop cluster")
        eventually(lambda: api.describe("walked")["status"] == "STOPPED")
        page.press("Clusters")
        on_show("Stopped on request", "table")
        page.press("Show ended clusters")
        on_show("walked", "[aria-label='Ended clusters']")
        page.press("Sign out")
        on_show("Sign in", "h1")
