"""What the console says when its gateway restarts, is upgraded, or ends with its one cluster."""

import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dask.config
import psutil
import pytest
from playwright.sync_api import expect

from kluster_runtime import Cluster
from kluster_runtime.client.api import Api
from kluster_runtime.gateway.process.proxy import ProxyProcess
from kluster_runtime.gateway.process.state import StateDir
from kluster_runtime.gateway.tls import ensure_certificate
from kluster_runtime.protocol import USER_SCOPE
from kluster_runtime.spec.site import load_site

from ..browsing import button, console_page, heading, hide, show, under_a_path
from ..firefox import firefox, shows
from ..harness import ROOT, eventually, fetch, heads_in, kluster
from .test_upgrade import Installation, last_release  # noqa: F401

CONFIG = {"auth": {"admins": ["root"]}, "profiles": {f"p{it}": {} for it in range(12)}}
slow = pytest.mark.slow


def link(site):
    return site.api(user="root", scope=[USER_SCOPE]).console_link()


@contextmanager
def down(site):
    site.kill()
    try:
        yield
    finally:
        site.start()


def test_an_outage_is_in_view_and_it_and_its_errors_go_by_themselves(browser, tmp_path):
    with under_a_path(tmp_path, **CONFIG) as site, console_page(browser, site.url) as page:
        page.goto(link(site))
        page.get_by_role("link", name="Site").click()
        notice = page.get_by_role("status")
        expect(heading(page, "Site")).to_be_visible()
        with down(site):
            button(page, "Pause p9").click()
            expect(page.get_by_role("alert")).to_contain_text("down or restarting")
            page.get_by_label("Filter clusters").scroll_into_view_if_needed()
            expect(page.get_by_role("banner")).not_to_be_in_viewport()
            expect(notice).to_contain_text(re.compile(r"as of \d\d:\d\d:\d\d. Trying again"))
            expect(notice).to_be_in_viewport(ratio=1)
        expect(notice).to_be_empty()
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(page.get_by_role("row", name="p9")).to_contain_text("Open")


@slow
def test_a_gateway_that_hangs_is_an_outage_and_a_link_waits_for_one_to_end(browser, tmp_path):
    with under_a_path(tmp_path, **CONFIG) as site, console_page(browser, site.url) as page:
        unopened, notice = link(site), page.get_by_role("status")
        page.goto(site.url + "/")
        expect(heading(page, "Sign in")).to_be_visible()
        with down(site):
            page.goto(unopened)
            expect(notice).to_contain_text("Trying again")
        expect(heading(page, "Clusters")).to_be_visible()
        (gateway := psutil.Process(StateDir(site.state).holder())).suspend()
        try:
            expect(notice).to_contain_text("is not answering")
        finally:
            gateway.resume()
        expect(notice).to_be_empty()


@pytest.mark.parametrize(
    ("engine", "scheme"),
    [
        ("chromium", "http"),
        pytest.param("chromium", "https", marks=slow),
        pytest.param("firefox", "http", marks=slow),
        pytest.param("firefox", "https", marks=slow),
    ],
)
def test_a_reload_during_an_outage_waits_and_comes_back_signed_in(
    browser, tmp_path, engine, scheme
):
    config, trust = {}, nullcontext()
    if scheme == "https":
        ensure_certificate(tmp_path / "crt", tmp_path / "key", "127.0.0.1")
        config = {"tls": {"cert_file": "crt", "key_file": "key"}}
        trust = dask.config.set({"kluster.ca-file": str(tmp_path / "crt")})
    with (
        trust,
        under_a_path(tmp_path, **CONFIG, **config) as site,
        firefox() if engine == "firefox" else console_page(browser, site.url) as page,
    ):
        page.goto(link(site))
        shows(page, "No clusters are running")
        page.evaluate("navigator.serviceWorker.ready.then(() => true)")
        page.goto(address := f"{site.url}/console/#/site?filter=kept")
        with down(site):
            page.reload()
            shows(page, "The gateway is restarting")
            ProxyProcess(load_site(site.config)).stop()
            page.reload()
            shows(page, "The gateway is restarting")
        shows(page, "No cluster matches")
        assert page.evaluate("location.href") == address


@slow
def test_after_an_upgrade_an_open_page_is_replaced_by_the_new_one_whole(browser, tmp_path):
    def files():
        loaded = page.evaluate("performance.getEntriesByType('resource').map((it) => it.name)")
        return {it for it in loaded if it.endswith((".js", ".css"))}

    newer = shutil.copytree(ROOT / "kluster_runtime", tmp_path / "newer/kluster_runtime")
    home = newer / "extras/console/static/home.js"
    home.write_text(home.read_text().replace("No clusters are running", "None runs"))
    with under_a_path(tmp_path, **CONFIG) as site, console_page(browser, site.url) as page:
        page.goto(link(site))
        shows(page, "No clusters are running")
        before = files()
        with down(site):
            site.env["PYTHONPATH"] = str(newer.parent)
        shows(page, "None runs")
        assert len(before) == len(files()) > 10
        assert {fetch(it)[0] for it in before} == {404}


def has_service_worker(page):
    return page.evaluate("navigator.serviceWorker.getRegistration().then(Boolean)")


@slow
def test_after_a_rollback_an_open_page_is_the_last_releases(browser, tmp_path, last_release):  # noqa: F811
    installed = Installation(tmp_path / "installed", ROOT)
    config = CONFIG | {"python": installed.python, "env": {"PYTHONPATH": ""}}
    with under_a_path(tmp_path, **config) as site, console_page(browser, site.url) as page:
        page.goto(link(site))
        page.get_by_role("link", name="Site").click()
        expect(heading(page, "Site")).to_be_visible()
        page.evaluate("navigator.serviceWorker.ready.then(() => true)")
        with down(site):
            installed.install(last_release)
        expect(page.locator("script")).to_have_attribute("src", "main.js")
        eventually(lambda: not has_service_worker(page))
        page.goto(link(site))
        shows(page, "No clusters are running")


@contextmanager
def another_program(port, status, text):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(text.encode())

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


@slow
@pytest.mark.parametrize(
    ("engine", "status", "text", "is_like_the_proxy"),
    [
        ("chromium", 404, "Nothing of the kind", False),
        ("chromium", 404, "404 page not found", True),
        ("firefox", 200, "Another program", False),
        ("firefox", 503, "Closed today", True),
    ],
)
def test_a_program_that_takes_the_port_later_is_not_hidden(
    browser, tmp_path, engine, status, text, is_like_the_proxy
):
    with firefox() if engine == "firefox" else console_page(browser, "http") as page:
        with under_a_path(tmp_path, **CONFIG) as site:
            page.goto(link(site))
            shows(page, "No clusters are running")
            page.evaluate("navigator.serviceWorker.ready.then(() => true)")
        page.reload()
        shows(page, "The gateway is restarting")
        with another_program(site.port, status, text):
            if is_like_the_proxy:
                page.reload()
                shows(page, "Show the error instead")
                page.evaluate("document.querySelector('button').click()")
            shows(page, text)
            eventually(lambda: not has_service_worker(page))


@contextmanager
def personal_console(browser):
    """A personal cluster, and a page that shows it."""
    with Cluster(name="own", nanny=False) as cluster, console_page(browser, "http") as page:
        page.goto(Api().console_link("own"))
        expect(page.locator(".status")).to_have_text("Running")
        yield cluster, page


def test_a_personal_cluster_that_is_stopped_says_so_in_every_tab(browser):
    with personal_console(browser) as (cluster, page):
        hidden = page.context.new_page()
        hidden.goto(page.url)
        expect(heading(hidden, "own")).to_be_visible()
        hide(hidden)
        button(page, "Stop").click()
        button(page, "Stop cluster").click()
        eventually(lambda: Api().describe("own")["status"] == "STOPPED")
        show(hidden)
        for tab in (page, hidden):
            expect(tab.locator(".status")).to_have_text("Stopped")
            expect(tab.get_by_role("status")).to_be_empty()
        expect(page.get_by_text(f"kluster logs {cluster.id} --gateway personal")).to_be_visible()


@slow
def test_a_head_that_cannot_be_reached_is_not_said_to_have_stopped(browser):
    with personal_console(browser) as (cluster, page):
        (head,) = heads_in(cluster.id)
        (proxy,) = (it for it in head.children() if it.name().endswith("proxy"))
        head.suspend()
        try:
            proxy.kill()
            expect(page.get_by_role("status")).to_contain_text("may be running or not")
            expect(page.locator(".status")).to_have_text("Running")
        finally:
            head.resume()
        expect(page.get_by_role("status")).to_be_empty()

        button(page, "Stop").click()
        button(page, "Stop cluster").click()
        expect(page.locator(".status")).to_have_text("Stopped")


@slow
def test_over_ssh_the_page_names_that_gateway_and_sees_the_end(browser, tmp_path):
    """This ssh is a stand-in, which runs its command here."""
    (ssh := tmp_path / "ssh").write_text('#!/bin/bash\nexec sh -c "${@: -1}"\n')
    ssh.chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    env["DASK_KLUSTER__SSH_PYTHON"], gateway = sys.executable, "ssh://me@login.invalid:2222"
    serve = [sys.executable, "-um", "kluster_runtime", "console", "own", "--gateway", gateway]
    with (
        Cluster(name="own", nanny=False) as cluster,
        subprocess.Popen(serve, env=env, stdout=subprocess.PIPE, text=True) as command,
        console_page(browser, "http") as page,
    ):
        try:
            page.goto(command.stdout.readline())
            expect(heading(page, "own")).to_be_visible()
            page.reload()
            snippet = page.get_by_label("Python to connect", exact=True)
            expect(snippet).to_contain_text(f'gateway="{gateway}"')
            cluster.close()
            assert command.wait(60) == 0
        finally:
            command.terminate()
        expect(page.locator(".status")).to_have_text("Stopped")
        offered = page.get_by_label("the commands", exact=True).inner_text().splitlines()
        assert len(offered) == 2
        for line in offered:
            assert line.endswith(gateway) and kluster(*line.split()[1:], env=env).stdout
