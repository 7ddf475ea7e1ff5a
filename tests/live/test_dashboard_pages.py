"""What a browser gets from a dashboard's link: every page while it runs, and else a reason."""

import json
import re
from contextlib import contextmanager

import pytest
from distributed import Event, wait
from playwright.sync_api import expect

from kluster_runtime import protocol
from kluster_runtime.protocol import API, USER_SCOPE

from ..browsing import heading, under_a_path
from ..harness import eventually, fetch

PAGE = {"Accept": "text/html,*/*;q=0.8"}
NO_ENTRY = "This link no longer opens a dashboard"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with under_a_path(
        tmp_path_factory.mktemp("site"), defaults={"group": {"nanny": False}}
    ) as site:
        yield site


@contextmanager
def profile(browser, site):
    """A page, and the faults of all its tabs. Nothing leaves this machine."""
    with browser.new_context() as context:
        faults = []
        # Dask's Info pages take a style sheet from a public host.
        context.route(lambda url: not url.startswith(f"http://127.0.0.1:{site.port}/"), stub)
        context.on("response", lambda it: it.status >= 400 and faults.append((it.status, it.url)))
        context.on("requestfailed", lambda it: left(it) or faults.append((it.failure, it.url)))
        context.on("weberror", lambda it: faults.append((str(it.error), it.page.url)))
        context.on("console", lambda it: it.type == "error" and faults.append(it.text))
        page = context.new_page()
        page.set_default_timeout(90_000)
        yield page, faults


def stub(route):
    route.fulfill(body="", content_type="text/css")


def left(request):
    return "ERR_ABORTED" in request.failure


@pytest.fixture(scope="module")
def cluster(site):
    """It has a task that runs, one that is done and one that has failed."""
    with site.cluster(minimum=1, maximum=1, threads=2) as running, running.get_client() as client:
        done = client.submit(abs, -1, key="odd/key ?#")
        # None depends on another: Dask's own Groups page fails on that, on a LocalCluster too.
        failed = client.submit(lambda: 1 / 0, key=("failed", 0))
        wait([done, failed], 90)
        runs = client.submit(lambda go: go.wait(), go := Event(), key="runs")
        yield running
        go.set()
        runs.result(90)


def walk(page, start, wanted):
    """Follow the frame's links to the pages whose path is `wanted`, and return those paths."""
    page.goto(start)
    frame = page.frames[1]
    root = re.match(r".*/~[^/]+/\w+/", frame.url)[0]
    seen, waiting = set(), {frame.url}
    while waiting:
        seen.add(url := waiting.pop())
        frame.goto(url)
        if frame.locator("[data-root-id]").count():
            frame.wait_for_function("Bokeh.documents.length && Bokeh.documents[0].is_idle")
        links = frame.evaluate("[...document.links].map((it) => it.href)")
        own = {it for it in links if it.startswith("http://127.0.0.1")}
        assert [it for it in own if not it.startswith(root)] == []
        waiting |= {it for it in own - seen if re.match(wanted, it.removeprefix(root))}
    return {it.removeprefix(root) for it in seen}


def test_every_info_page_has_its_scripts(site, cluster, browser):
    with profile(browser, site) as (page, faults):
        seen = walk(page, cluster.dashboard_link.replace("/status", "/info"), "info")
        kinds = {it.split("/")[1] for it in seen}
        assert kinds == {"main", "worker", "logs", "task", "call-stack", "call-stacks"}
        assert len([it for it in seen if it.startswith("info/task/")]) == 3
        page.reload()
        (column := page.frame_locator("iframe").locator("th").first).click()
        expect(column).to_have_class(re.compile("dir-"))  # Its script has sorted the table.
        with page.context.expect_page() as tab:
            page.frame_locator("iframe").get_by_role("link", name="tls://").click(button="middle")
        tab.value.frame_locator("iframe").get_by_role("link", name="runs").click()
        expect(tab.value.frame_locator("iframe").locator("h1")).to_contain_text("Task:")
        assert faults == []


@pytest.mark.slow
def test_no_request_of_any_page_fails(site, cluster, browser):
    with profile(browser, site) as (page, faults):
        # That page runs a benchmark of the workers' disks.
        seen = walk(page, cluster.dashboard_link, "(?!hardware)")
        assert {"status", "graph", "individual-task-stream", "info/main/logs.html"} <= seen
        page.goto(page.url.replace("/status", "/statics/individual-cluster-map.html"))
        page.frame_locator("iframe").locator("circle.worker").first.wait_for()
        assert faults == [], "\n".join(re.sub("~[^/]+", "~", str(it)) for it in faults)


def test_a_click_on_a_plot_opens_the_workers_page_in_a_sandbox_of_its_own(site, cluster, browser):
    with profile(browser, site) as (page, faults):
        page.goto(cluster.dashboard_link.replace("/status", "/individual-nprocessing"))
        frame = page.frames[1]
        frame.wait_for_function("Bokeh.documents.length && Bokeh.documents[0].is_idle")

        def opened():
            page.mouse.click(120, 360)
            page.wait_for_timeout(500)
            return page.context.pages[1:]

        tab = eventually(opened)[0]
        expect(tab.frame_locator("iframe").get_by_role("link", name="Call Stacks")).to_be_visible()
        assert re.fullmatch(rf"{site.url}/clusters/\w+/info/worker/[^/~]+\.html", tab.url)
        assert (tab.evaluate("opener"), tab.frames[1].evaluate("origin")) == (None, "null")
        assert faults == []
        # Nor does a tab give the dashboard's code a way into the console.
        reach = """async (url) => {
          const tab = open(url);
          await new Promise((done) => setTimeout(done, 1000));
          try { return tab.localStorage.length; } catch { return "refused"; }
        }"""
        assert frame.evaluate(reach, f"{site.url}/console/") == "refused"


def test_a_link_says_that_its_cluster_starts_and_then_why_it_stopped(site, browser):
    api, hold = site.api(scope=[USER_SCOPE]), site.folder / "hold"
    hold.touch()
    spec = {"name": "brief", "scheduler": {"setup": f"while [ -e {hold} ]; do sleep 0.1; done"}}
    made = api.create(spec, leased=False)["id"]
    query = {"query": '{ daskCluster(id: "brief") { a: dashboardUrl, b: dashboardUrl } }'}
    answer = site.request("POST", "/graphql", site.token(), query)[1]
    link, unopened = json.loads(answer)["data"]["daskCluster"].values()
    with profile(browser, site) as (page, _), profile(browser, site) as (other, _):
        page.goto(api.console_link())
        expect(page.get_by_role("link", name="brief")).to_be_visible()
        page.goto(link)
        expect(heading(page, "Cluster brief is starting")).to_be_visible()
        hold.unlink()
        dashboard = page.frame_locator("iframe")
        expect(dashboard.get_by_role("link", name="Info")).to_be_visible(timeout=90_000)
        api.stop(made)

        dashboard.get_by_role("link", name="Info").click()
        expect(heading(dashboard, "Cluster brief has stopped")).to_be_visible()
        with page.context.expect_page() as tab:
            dashboard.get_by_role("link", name="See this cluster in the console").click()
        expect(heading(tab.value, "brief")).to_be_visible()

        other.goto(link)
        expect(heading(other, NO_ENTRY)).to_be_visible()
        for visitor, url in ((page, link), (other, unopened)):
            visitor.goto(url)
            expect(heading(visitor, "Cluster brief has stopped")).to_be_visible()
            expect(visitor.get_by_text("Stopped on request")).to_be_visible()
        page.get_by_role("link", name="See this cluster in the console").click()
        expect(heading(page, "brief")).to_be_visible()


def test_a_failed_clusters_reason_stays_text(site, browser):
    hold = site.folder / "fail"
    setup = f"until [ -e {hold} ]; do sleep 0.1; done; echo '<b>no module</b>'; exit 3"
    site.api().create({"name": "broken", "scheduler": {"setup": setup}}, leased=False)
    query = {"query": '{ daskCluster(id: "broken") { dashboardUrl } }'}
    answer = json.loads(site.request("POST", "/graphql", site.token(), query)[1])
    with profile(browser, site) as (page, _):
        page.goto(answer["data"]["daskCluster"]["dashboardUrl"])
        hold.touch()
        expect(heading(page, "Cluster broken has failed")).to_be_visible()
        expect(page.get_by_role("main")).to_contain_text("<b>no module</b>")


def test_a_stranger_gets_one_answer_and_a_program_gets_json(site, cluster):
    ended = site.api().create({"scheduler": {"setup": "sleep 600"}}, leased=False)["id"]
    site.api().stop(ended)
    expired = protocol.sign(cluster.security.tls_key, "ticket", -1)
    pages, errors = set(), set()
    for cluster_id in (cluster.id, ended, "0" * 32):
        for rest in ("status", f"status?ticket={expired}", "~a-1.2.3/dask/status"):
            url = f"{site.url}/clusters/{cluster_id}/{rest}"
            status, text, _ = fetch(url, headers=PAGE)
            pages.add((status, text.replace(cluster_id, "ID")))
            errors.add(fetch(url)[:2])
    [(status, text)], [(same, error)] = pages, errors
    assert (status, same, NO_ENTRY in text, json.loads(error)["kind"]) == (
        401,
        401,
        True,
        "AuthError",
    )
    with_token = PAGE | {"Authorization": f"Bearer {site.token()}"}
    answer = fetch(f"{site.url}/clusters/{ended}/status", headers=with_token)[1]
    assert json.loads(answer)["kind"] == "ClusterNotFound"


@pytest.mark.parametrize(
    "path",
    [
        "/clusters/",
        "/clusters/%3Cb%3E",
        "/console/old",
        "/console/api/home",
        "/graphql",
        "/metrics",
        "/api/v1/clusters/",
        f"{API}/clusters",
    ],
)
def test_any_address_gives_a_browser_a_way_on(site, browser, path):
    with profile(browser, site) as (page, _):
        assert page.goto(site.url + path).status >= 400
        expect(page.get_by_role("heading", level=1)).to_be_visible()
        page.get_by_role("link", name="console").click()
        expect(page).to_have_url(re.compile(f"^{site.url}/console/(#|$)"))
