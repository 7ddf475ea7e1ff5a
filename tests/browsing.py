"""Chromium, for the tests of pages."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from .conftest import need
from .harness import Site

expect.set_options(timeout=45_000)


@contextmanager
def chromium(*flags):
    """A browser. While it is open, this thread has a running event loop."""
    # The shell is the same engine without the browser's own windows, and takes half the CPU.
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    need(program, "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@contextmanager
def console_page(browser, url, **options):
    """A page in a new profile. It must raise nothing, and ask for nothing outside `url`."""
    with browser.new_context(**options) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda it: it.url.startswith(url) or faults.append(it.url))
        page.on("console", lambda it: "Content Security" in it.text and faults.append(it.text))
        yield page
        assert faults == []


def under_a_path(folder, **config):
    """A site whose URL has a path."""
    site = Site(folder, **config)
    site.url += "/dask"
    site.config.write_text(site.config.read_text() + f"public_url: {site.url}\n")
    return site


def heading(page, name):
    return page.get_by_role("heading", name=name, exact=True, level=1)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def double_click(page, target, answered):
    """A double-click whose second click comes only once `answered` is on the page."""
    target.hover()
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        expect(answered).to_be_visible()


@contextmanager
def losing_answers(page, method):
    """The gateway acts on such requests, and the open form gets no answer."""

    def lose(route):
        if route.request.method != method:
            return route.fallback()
        route.fetch()
        return route.abort()

    page.route("**/api/**", lose)
    yield
    expect(page.get_by_role("dialog").get_by_role("alert")).to_be_visible()
    page.unroute("**/api/**")


def hide(page):
    """Tell the page that its tab is hidden, which a headless one never is. It looks once more."""
    with page.expect_request_finished():
        page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: 1})")


def show(page):
    page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")
