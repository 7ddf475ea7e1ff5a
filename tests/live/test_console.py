"""The console in Chromium, on a gateway whose URL has a path."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dask.config
import pytest
from distributed import Event
from playwright.sync_api import expect

from kluster_runtime import Cluster, on
from kluster_runtime.client.api import Api
from kluster_runtime.gateway.tls import ensure_certificate
from kluster_runtime.protocol import USER_SCOPE

from ..browsing import button, console_page, heading, under_a_path
from ..harness import Site, eventually, fetch, kluster

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
CONFIG = {
    "auth": {"admins": ["root"]},
    "defaults": {"group": {"nanny": False, "memory": "1GiB"}},
    "limits": {"per_user": {"clusters": 2, "cores": 3}},
    "profiles": {"small": {"maximum": 5}, "wide": {"memory": "3GiB"}, "kept": {"user_groups": []}},
}
# What a page on another origin can try with the console's cookie.
FORGERY = """async ([cluster, key]) => {
  const attempt = (options) => fetch(cluster + "?span=900", {credentials: "include", ...options})
    .then((answer) => answer.type === "opaque" ? "refused" : answer.text(), () => "refused");
  const headers = {"Kluster-Console-Key": key};
  return Promise.all([
    attempt({}),
    attempt({mode: "no-cors"}),
    attempt({headers}),
    attempt({method: "DELETE"}),
    attempt({method: "DELETE", headers}),
    fetch(cluster.replace(/\\/\\w+$/, ""), {
      method: "POST", mode: "no-cors", credentials: "include", body: '{"spec": {"name": "forged"}}',
    }).then(() => "refused", () => "refused"),
  ]);
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with under_a_path(tmp_path_factory.mktemp("site"), **CONFIG) as running:
        yield running


@pytest.fixture(scope="module")
def cluster(site):
    """Alice's cluster, from an app whose name is markup. It has one worker, and room for two."""
    groups = {"cpu": {"profile": "small", "minimum": 1}, "idle_" + "x" * 58: {}}
    with site.cluster(token=site.token(app=MARKUP), name="n" * 63, groups=groups) as running:
        running.wait_for_workers(1)
        yield running


def link(site, name=None, user="alice"):
    return site.api(user=user, scope=[USER_SCOPE]).console_link(name)


def key_of(page):
    return page.evaluate("Object.values(localStorage)[0]")


def call(page, method, path, body=None):
    """Call a route as the page itself would, and return the status and the answer."""
    headers = {"Kluster-Console-Key": key_of(page)}
    send = "([url, how]) => fetch(url, how).then(async (it) => [it.status, await it.text()])"
    how = {"method": method, "headers": headers, "body": body and json.dumps(body)}
    return tuple(page.evaluate(send, [f"api/{path}", how]))


def tab_to(page, target):
    for _ in range(40):
        if target.evaluate("(it) => it === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {target}")


def press(page, target, key="Enter"):
    tab_to(page, target)
    page.keyboard.press(key)


def test_a_link_opens_once_and_signing_out_ends_the_session(site, browser, page):
    printed = kluster("console", env=site.user_env(scope=[USER_SCOPE])).stdout.strip()
    page.goto(site.url + "/")
    expect(page.get_by_label("the command", exact=True)).to_contain_text(f"--gateway {site.url}")
    page.goto(printed)
    expect(heading(page, "Clusters")).to_be_visible()
    assert page.url == f"{site.url}/console/"

    with console_page(browser, site.url) as second:
        second.goto(printed)
        expect(second.get_by_role("alert")).to_contain_text("This link is spent")
        expect(heading(second, "Sign in")).to_be_visible()

    page.goto(link(site, user="bob"))
    expect(page.get_by_role("alert")).to_contain_text("This link is for bob. Sign out")
    expect(page.get_by_role("banner")).to_contain_text("alice")

    (cookie,) = page.context.cookies()
    assert (cookie["path"], cookie["httpOnly"]) == ("/dask/console/api", True)
    halves = {"Cookie": f"{cookie['name']}={cookie['value']}", "Kluster-Console-Key": key_of(page)}
    assert fetch(f"{site.url}/console/api/home", headers=halves)[0] == 200
    button(page, "Sign out").click()
    expect(heading(page, "Sign in")).to_be_visible()
    eventually(lambda: fetch(f"{site.url}/console/api/home", headers=halves)[0] == 401)


def test_a_cluster_is_created_resized_paused_and_stopped_by_keyboard_alone(site, page):
    api, keys = site.api(user="carol", scope=[USER_SCOPE]), page.keyboard

    def bounds():
        group = api.describe("typed")["groups"]["wide"]
        return group["minimum"], group["maximum"]

    page.goto(link(site, user="carol"))
    press(page, button(page, "New cluster"))
    expect(page.get_by_role("dialog").get_by_role("checkbox")).to_have_count(3)
    keys.type("no good\n")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("is not a name")
    keys.press("Escape")
    press(page, button(page, "New cluster"))
    assert page.get_by_role("alert").count() == 0
    keys.press("Control+a")
    keys.type("typed")
    for profile in ("small", "wide"):
        press(page, page.get_by_role("checkbox", name=profile), "Space")
    keys.press("Tab")
    keys.type("2\n")
    expect(heading(page, "typed")).to_be_focused()
    assert (list(api.describe("typed")["groups"]), bounds()) == (["wide"], (0, 2))
    card = page.get_by_role("region", name="Group wide")
    expect(card).to_contain_text("3 GiB")

    tab_to(page, page.get_by_label("Workers of wide", exact=True))
    keys.type("1")
    # What is half typed outlasts the updates that bring the scheduler's start.
    expect(page.get_by_role("link", name="Dask dashboard")).to_be_visible()
    keys.press("Enter")
    expect(card).to_contain_text("1 running")
    assert bounds() == (1, 1)
    press(page, button(page, "Adapt wide"))
    eventually(lambda: bounds() == (0, 2))
    expect(card.locator("[aria-busy]")).to_have_count(0)

    press(page, page.get_by_label("Minimum of wide"), "0")
    press(page, page.get_by_label("Maximum of wide"), "4")
    keys.press("Enter")
    eventually(lambda: bounds() == (0, 4))

    press(page, button(page, "Pause wide"))
    expect(card).to_contain_text(re.compile("Paused.*0 running"))
    expect(button(page, "Resume wide")).to_be_focused()
    keys.press("Enter")
    expect(card).to_contain_text("No tasks")

    press(page, button(page, "Stop"))
    press(page, button(page, "Stop cluster"))
    expect(page.get_by_text("Stopped on request")).to_be_visible()
    eventually(lambda: api.describe("typed")["status"] == "STOPPED")
    press(page, page.get_by_role("link", name="Clusters"))
    press(page, page.get_by_label("Show ended clusters"), "Space")
    expect(page.get_by_role("table", name="Ended clusters")).to_contain_text("typed")


def test_the_list_follows_every_app_and_the_limits_hold(site, cluster, page):
    page.goto(link(site))
    table, usage = page.get_by_role("table"), page.get_by_label("Usage against your limits")
    expect(table).to_contain_text(MARKUP)
    expect(usage).to_contain_text(re.compile(r"Clusters1 of\s2Cores2 of\s3"))

    other = site.api(app="pipeline")
    other.create({"name": "second"}, leased=False)
    try:
        expect(table.get_by_role("row", name="second")).to_contain_text("pipeline")
        expect(usage).to_contain_text(re.compile(r"Clusters2 of\s2Cores3 of\s3"))
        button(page, "New cluster").click()
        button(page, "Create").click()
        expect(page.get_by_role("alert")).to_contain_text("limit is 2 clusters")

        page.goto(other.console_link())
        expect(page.get_by_text("Your link came from the app pipeline")).to_be_visible()
        expect(table.get_by_role("link")).to_have_text(["second"])
        assert call(page, "DELETE", f"clusters/{cluster.id}")[0] == 403
    finally:
        other.stop("second")


def test_a_group_shows_its_workers_against_its_demand_and_why_it_waits(site, cluster, page):
    page.goto(link(site, cluster.id))
    card = page.get_by_role("region", name="Group cpu")
    expect(card.locator(".key.tasks")).to_have_text("0 tasks")
    with cluster.get_client() as client:
        go = Event()
        futures = client.map(on("cpu")(lambda _, go=go: go.wait()), range(37))
        expect(card).to_contain_text(re.compile("At the site's limit on your cores.*2 running.*37"))
        eventually(lambda: "2,2,37]" in history(page, cluster))
        go.set()
        client.gather(futures)
    expect(card.locator(".key.tasks")).to_have_text("0 tasks")
    chart = card.get_by_role("img")
    expect(chart).to_have_accessible_name(re.compile("up to 2 workers and 37 tasks"))
    seen = set()
    for _ in range(50):
        chart.press("ArrowLeft")
        seen.add(card.locator(".key.tasks").inner_text())
    assert {"37 tasks", "0 tasks"} <= seen

    page.get_by_label("Workers of cpu", exact=True).fill("6")
    button(page, "Scale cpu").click()
    expect(page.get_by_role("alert")).to_contain_text("'small' allows 5 workers")
    cluster.scale(1, "cpu")


def history(page, cluster):
    shown = json.loads(call(page, "GET", f"clusters/{cluster.id}?span=900")[1])
    return json.dumps(shown["cluster"]["groups"]["cpu"]["history"], separators=",:")


def test_logs_stay_text_the_snippet_connects_and_a_phone_needs_no_sideways_scroll(
    site, cluster, browser, monkeypatch
):
    def fits():
        return page.evaluate("document.documentElement.scrollWidth") <= 320

    with console_page(browser, site.url, viewport={"width": 320, "height": 640}) as page:
        page.goto(link(site, cluster.id))
        snippet, names = page.get_by_label("Python to connect", exact=True).inner_text(), {}
        monkeypatch.setenv("KLUSTER_TOKEN", site.token())
        exec(snippet, names)
        with names["cluster"], names["client"] as client:
            client.run_on_scheduler(
                lambda: print(f"\x1b[31m{MARKUP}\x1b[0m{'w' * 300}", flush=True)
            )
        button(page, "Show logs").click()
        expect(page.get_by_label("Log", exact=True)).to_contain_text(MARKUP + "www")
        assert (page.locator("main img, main b").count(), fits()) == (0, True)

        page.get_by_role("link", name="Clusters").click()
        expect(page.get_by_role("table")).to_contain_text(MARKUP)
        assert (page.locator("main img, main b").count(), fits()) == (0, True)
        button(page, "New cluster").click()
        assert page.get_by_role("dialog").evaluate("(it) => it.scrollWidth <= it.clientWidth")

        page.keyboard.press("Escape")
        button(page, "Sign out").click()
        expect(heading(page, "Sign in")).to_be_visible()
        assert fits()
        page.goto(link(site, user="root"))
        page.get_by_role("link", name="Site").click()
        expect(page.get_by_role("table", name="Everyone's clusters")).to_contain_text(MARKUP)
        assert fits()


@contextmanager
def neighbour():
    """Another user's server on this host, and the cookies that it was sent."""
    cookies = []

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            cookies.append(self.headers.get("Cookie"))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server.server_port, cookies
        server.shutdown()


def test_no_other_origin_acts_or_reads_with_the_cookie(site, cluster, page):
    page.goto(link(site, cluster.id))
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Dask dashboard").click()
    opened.value.frame_locator("iframe").get_by_role("link", name="Workers").wait_for()
    target = f"{site.url}/console/api/clusters/{cluster.id}"
    given, refused = [target, key_of(page)], ["refused"] * 6

    dashboard = opened.value.frames[1]
    assert dashboard.evaluate(FORGERY, given) == refused
    assert dashboard.evaluate("() => { try { return localStorage.length } catch {} }") is None
    other = opened.value
    with neighbour() as (port, cookies):
        for host in ("localhost", "127.0.0.1"):
            other.goto(f"http://{host}:{port}/dask/console/api/")
            assert other.evaluate(FORGERY, given) == refused
    other.evaluate(
        """(src) => new Promise((onload) =>
          document.body.append(Object.assign(document.createElement("iframe"), {src, onload})))""",
        f"{site.url}/console/",
    )
    assert other.frames[1].locator("#app").count() == 0

    # Cookies know no ports, so the neighbour has it now. Alone it opens nothing.
    taken = {"Cookie": next(it for it in cookies if it)}
    url, keyed = f"{target}?span=900", taken | {"Kluster-Console-Key": key_of(page)}
    assert fetch(url, headers=keyed)[0] == 200
    assert fetch(url, headers=taken)[0] == 403
    assert fetch(url, headers=taken | {"Kluster-Console-Key": "a guess"})[0] == 401
    assert fetch(url, headers=keyed | {"Origin": f"http://127.0.0.1:{port}"})[0] == 403
    assert fetch(url, headers=keyed | {"Sec-Fetch-Site": "same-site"})[0] == 403
    assert fetch(f"{site.url}/api/kluster/v1/clusters", headers=keyed)[0] == 401
    mine = site.api(scope=[USER_SCOPE]).clusters()
    assert [(it["id"], it["status"]) for it in mine] == [(cluster.id, "RUNNING")]


def test_an_admin_sees_the_site_and_pauses_a_profile_and_a_user_cannot(site, cluster, page):
    page.goto(link(site, user="bob"))
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Clusters"])
    assert (
        call(page, "GET", "site")[0]
        == call(page, "PUT", "profiles/small/pause", {"duration": "1h"})[0]
        == 403
    )
    page.goto(f"{site.url}/console/#/clusters/{cluster.id}")
    expect(page.get_by_text("You have no cluster")).to_be_visible()
    button(page, "Sign out").click()
    expect(heading(page, "Sign in")).to_be_visible()

    page.goto(link(site, user="root"))
    page.get_by_role("link", name="Site").click()
    expect(page.get_by_role("table", name="Users")).to_contain_text(re.compile(r"alice1 of\s2"))
    profile = page.get_by_role("row", name="small")
    expect(profile.get_by_role("cell").nth(1)).to_have_text(re.compile("^[12]$"))
    page.get_by_label("Filter clusters").fill("nobody")
    expect(page.get_by_text("No cluster matches")).to_be_visible()
    page.get_by_label("Filter clusters").fill("ALICE")
    page.get_by_label("How long to pause small").select_option("1h")
    button(page, "Pause small").click()
    expect(profile).to_contain_text("Paused for")

    page.get_by_role("link", name=cluster.name).click()
    expect(page.get_by_role("region", name="Group cpu")).to_contain_text("Paused by the admin")
    expect(page.get_by_role("main").get_by_role("button")).to_have_text(["Stop"])
    assert call(page, "GET", f"clusters/{cluster.id}/logs")[0] == 403
    assert "ticket" not in call(page, "GET", f"clusters/{cluster.id}?span=900")[1]
    page.go_back()
    button(page, "Resume small").click()
    expect(profile).to_contain_text("Open")


def test_a_session_outlasts_a_restart_unless_its_user_is_barred(site, browser, page):
    with console_page(browser, site.url) as barred:
        for user, tab in {"dave": page, "mallory": barred}.items():
            tab.goto(link(site, user=user))
            expect(heading(tab, "Clusters")).to_be_visible()
        site.kill()
        expect(page.get_by_role("status")).to_contain_text("Trying again")
        config = site.config.read_text()
        site.config.write_text(config.replace("auth:\n", "auth:\n  barred: [mallory]\n"))
        site.start()
        expect(page.get_by_role("status")).to_be_empty()
        expect(heading(page, "Clusters")).to_be_visible()
        expect(barred.get_by_role("alert")).to_contain_text("has barred mallory")
        expect(heading(barred, "Sign in")).to_be_visible()


@pytest.mark.slow
def test_over_tls_a_page_that_asks_too_often_is_slowed_and_keeps_what_it_shows(browser, tmp_path):
    ensure_certificate(tmp_path / "crt", tmp_path / "key", "127.0.0.1")
    config = {"tls": {"cert_file": "crt", "key_file": "key"}, "limits": {"requests_per_second": 1}}
    with (
        Site(tmp_path, **config) as site,
        dask.config.set({"kluster.ca-file": str(tmp_path / "crt")}),
        console_page(browser, site.url, ignore_https_errors=True) as page,
    ):
        page.goto(link(site))
        expect(heading(page, "Clusters")).to_be_visible()
        assert [it["secure"] for it in page.context.cookies()] == [True]
        notice = page.get_by_role("status")
        eventually(lambda: call(page, "GET", "home")[0] == 429 and notice.inner_text())
        expect(heading(page, "Clusters")).to_be_visible()
        expect(notice).to_be_empty()


@pytest.mark.slow
def test_a_personal_cluster_has_a_console_of_its_own(browser):
    assert "name one" in kluster("console", check=False).stderr
    with Cluster(name="own", nanny=False):
        address = Api().console_link("own")
        with console_page(browser, address.partition("/console/")[0]) as page:
            page.goto(address)
            expect(page.get_by_label("Python to connect", exact=True)).to_contain_text('"personal"')
            assert call(page, "POST", "clusters", {"spec": {}})[0] == 404
            button(page, "Stop").click()
            button(page, "Stop cluster").click()
            expect(page.locator(".status")).to_have_text("Stopped")
        eventually(lambda: Api().describe("own")["status"] == "STOPPED")
