"""Whose page it is after a sign-in at a real OIDC provider."""

import pytest
from playwright.sync_api import expect

from ..browsing import button, console_page, heading
from .test_oidc import provider, site  # noqa: F401


@pytest.mark.slow
def test_a_page_left_open_comes_back_only_for_its_own_user(site, provider, browser):  # noqa: F811
    def sign_in_anew(user):
        page.context.clear_cookies()  # As when the session's time is up.
        page.get_by_role("button", name="Sign in with").click()
        page.locator("[name=login]").fill(user)
        page.locator("[name=password]").fill("any")
        button(page, "Sign-in").click()
        button(page, "Continue").click()
        expect(page.get_by_role("banner")).to_contain_text(user)

    provider.start(redirects=[f"{site.url}/console/"])
    cluster = site.api(user="erin").create({"name": "hers"}, leased=False)
    with console_page(browser, (site.url, provider.url)) as page:
        page.goto(f"{site.url}/console/#/clusters/{cluster['id']}")
        for user, shown in (("erin", "hers"), ("erin", "hers"), ("frank", "Clusters")):
            sign_in_anew(user)
            expect(heading(page, shown)).to_be_visible()
