import pytest

from ..browsing import chromium, console_page


@pytest.fixture(scope="module")
def browser():
    # Chromium installs no service worker from a server whose certificate it has only let pass.
    with chromium("--ignore-certificate-errors") as running:
        yield running


@pytest.fixture
def page(site, browser):
    with console_page(browser, site.url) as new:
        yield new
