"""What the next person at a browser finds after Sign out. The gateway's URL has a path."""

import pytest
from playwright.sync_api import expect

from kluster_runtime import protocol

from ..browsing import button, console_page, heading, under_a_path
from ..harness import eventually, fetch

LOG = "info/main/logs.html"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with under_a_path(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module")
def new_link(site):
    """Makes links to the scheduler's log, which is a page of the dashboard."""
    api = site.api()
    cluster = api.create({"name": "hers"}, leased=False)["id"]
    eventually(lambda: api.describe(cluster)["status"] == "RUNNING")
    key = api.connection(cluster)["tls_key"]
    return lambda: protocol.dashboard_link(site.url, cluster, key).replace("status?", f"{LOG}?")


class Visit:
    """A browser with the console in one tab, and the scheduler's log in another."""

    def __init__(self, site, page, link):
        self.site, self.console, self.log = site, page, page.context.new_page()
        page.goto(site.api().console_link())
        expect(heading(page, "Clusters")).to_be_visible()
        self.open_log(link)
        self.address, self.framed = self.log.url, self.log.frames[1].url
        cookies = "; ".join(f"{it['name']}={it['value']}" for it in page.context.cookies())
        key = page.evaluate("Object.values(localStorage)[0]")
        self.copied = {"Cookie": cookies, "Kluster-Console-Key": key}

    def open_log(self, link):
        self.log.goto(link)
        expect(self.log.frame_locator("iframe").get_by_text("Scheduler at")).to_be_visible()

    def sign_out(self):
        button(self.console, "Sign out").click()
        expect(heading(self.console, "Sign in")).to_be_visible()
        expect(self.log.locator("body")).to_have_text("You have signed out.")
        assert self.console.evaluate("localStorage.length") == 0

    def statuses(self):
        """What copies of the session, of the dashboard's cookie and of its pass still open."""
        urls = f"{self.site.url}/console/api/home", self.address, self.framed
        return [fetch(url, headers=self.copied)[0] for url in urls]


@pytest.fixture
def visit(site, browser, new_link):
    with console_page(browser, site.url) as page:
        yield Visit(site, page, new_link())


def test_signing_out_closes_this_browsers_tabs_and_no_other_browsers(
    site, browser, visit, new_link
):
    second_tab = visit.console.context.new_page()
    second_tab.goto(visit.console.url)
    expect(heading(second_tab, "Clusters")).to_be_visible()
    with console_page(browser, site.url) as page:
        elsewhere = Visit(site, page, new_link())
    assert visit.statuses() == [200, 200, 200]

    visit.sign_out()
    expect(heading(second_tab, "Sign in")).to_be_visible()
    assert visit.log.reload().status == 401
    eventually(lambda: visit.statuses() == [401, 401, 401])

    visit.open_log(new_link())
    site.kill()
    site.start()
    assert (visit.statuses(), elsewhere.statuses()) == ([401, 401, 401], [200, 200, 200])
    assert visit.log.reload().status == 200


def test_signing_out_while_the_gateway_is_down_takes_effect_when_it_is_back(site, visit):
    site.kill()
    try:
        visit.sign_out()
    finally:
        site.start()
    eventually(lambda: visit.statuses() == [401, 401, 401])
    visit.console.goto(site.api(user="bob").console_link())
    expect(visit.console.get_by_role("banner")).to_contain_text("bob")


@pytest.mark.parametrize("first", ["dashboard", "console"])
def test_a_tab_that_is_closed_before_the_gateway_is_back_has_signed_out_too(site, visit, first):
    site.kill()
    try:
        visit.sign_out()
        visit.console.close()
    finally:
        site.start()
    if first == "console":
        visit.log.goto(site.api(user="bob").console_link())
        expect(visit.log.get_by_role("banner")).to_contain_text("bob")
        assert visit.statuses() == [401, 401, 401]
    assert visit.log.goto(visit.address).status == 401
    assert visit.statuses()[1:] == [401, 401]
