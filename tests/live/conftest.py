import pytest

from ..browsing import chromium, console_page


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(site, browser):
    with console_page(browser, site.url) as new:
        yield new
