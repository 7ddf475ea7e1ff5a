"""Sign-in through a real provider, npm's oidc-provider."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from urllib.parse import urlencode, urljoin

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from playwright.sync_api import expect

from kluster_runtime import AuthError, Cluster
from kluster_runtime.client.api import Api
from kluster_runtime.client.oidc import OidcProvider

from ..browsing import button, chromium, console_page, heading
from ..harness import ROOT, Site, eventually, fetch, free_port, kluster
from ..npm import from_npm

SECRET = "a secret: 100%"
RESOURCE = {"resource": "urn:kluster"}


class RealProvider:
    def __init__(self, folder):
        self.port, self.key = free_port(), folder / "provider.pem"
        self.url = f"http://127.0.0.1:{self.port}"
        self.home = from_npm("oidc", "oidc-provider@9")
        self.process = None
        shutil.copy(ROOT / "tests" / "testbed" / "oidc_provider.mjs", self.home)

    def start(self, token_seconds=600, redirects=()):
        """Start the provider, or restart it, with a new signing key."""
        self.stop()
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        key = rsa.generate_private_key(65537, 2048)
        self.key.write_bytes(key.private_bytes(*form, serialization.NoEncryption()))
        script = self.home / "oidc_provider.mjs"
        self.process = subprocess.Popen(
            ["node", script, str(self.port), self.key, str(token_seconds), *redirects]
        )
        eventually(self._answers)
        time.sleep(0.1)  # The gateway's least time between two fetches of the keys.

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def app_token(self):
        grant = OidcProvider(self.url).client_credentials("pipeline", SECRET, RESOURCE)
        return grant["access_token"]

    def _answers(self):
        with suppress(OSError):
            return fetch(f"{self.url}/jwks")


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    real = RealProvider(tmp_path_factory.mktemp("provider"))
    yield real
    real.stop()


@pytest.fixture(scope="module")
def site(tmp_path_factory, provider):
    login = {
        "client_id": "kluster-cli",
        "scope": "openid offline_access compute",
        "parameters": RESOURCE,
    }
    issuer = {"issuer": provider.url, "audience": "kluster", "accounts": "same", "login": login}
    config = {"auth": {"issuers": [issuer], "munge": False}, "timers": {"keys_soonest": "0.1s"}}
    with Site(tmp_path_factory.mktemp("site"), trust_all_users=True, **config) as running:
        yield running


def approve(url, name):
    """Go through the provider's forms, as a person in a browser would."""
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    page = browser.open(url)
    for _ in range(6):
        text = page.read().decode()
        if not (action := re.search(r'<form[^>]* action="([^"]+)"', text)):
            return
        fields = dict(re.findall(r'type="hidden" name="([^"]+)" value="([^"]*)"', text))
        form = urlencode(fields | {"login": name, "password": "any"}).encode()
        page = browser.open(urljoin(page.url, html.unescape(action[1])), form)


def test_login_by_device_flow_is_refreshed_until_the_provider_forgets_it(site, provider, tmp_path):
    provider.start(token_seconds=3)
    env = os.environ | {"XDG_CONFIG_HOME": str(tmp_path), "DASK_KLUSTER__GATEWAY": site.url}
    command = [sys.executable, "-m", "kluster_runtime", "login"]
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as login:
        approve(re.search(r"Open (\S+)", login.stderr.readline())[1], "carol")
        assert login.communicate(timeout=30)[0].endswith("as carol\n")

    for _ in range(2):
        time.sleep(3)
        who = json.loads(kluster("whoami", "--json", env=env).stdout)
        assert (who["user"], "kluster:user" in who["scopes"]) == ("carol", True)

    provider.start()
    time.sleep(3)
    assert "run `kluster login`" in kluster("list", env=env, check=False).stderr


def test_a_person_signs_in_to_the_console_and_the_next_one_is_asked_who_they_are(site, provider):
    provider.start(redirects=[f"{site.url}/console/"])
    api, console = site.api(user="erin", app="pipeline"), f"{site.url}/console/"
    cluster = api.create({"name": "hers"}, leased=False)
    with chromium() as browser, console_page(browser, (site.url, provider.url)) as page:
        page.goto(f"{console}?code=planted&state=elsewhere")
        expect(page.get_by_role("alert")).to_contain_text("was not started in this tab")

        page.goto(f"{console}#/clusters/{cluster['id']}")
        sign_in = page.get_by_role("button", name="Sign in with")
        sign_in.click()
        page.get_by_role("link", name="Cancel").click()
        expect(page.get_by_role("alert")).to_contain_text("The provider refused")

        sign_in.click()
        page.locator("[name=login]").fill("erin")
        page.locator("[name=password]").fill("any")
        button(page, "Sign-in").click()
        button(page, "Continue").click()
        expect(heading(page, "hers")).to_be_visible()
        assert page.url == f"{console}#/clusters/{cluster['id']}"
        button(page, "Stop").click()
        button(page, "Stop cluster").click()
        eventually(lambda: api.describe("hers")["status"] == "STOPPED")

        button(page, "Sign out").click()
        sign_in.click()
        page.locator("[name=login]").fill("frank")
        page.locator("[name=password]").fill("any")
        button(page, "Sign-in").click()
        button(page, "Continue").click()
        expect(page.get_by_role("banner")).to_contain_text("frank")


def test_an_app_signs_in_with_its_secret(site, provider, monkeypatch):
    provider.start()
    monkeypatch.setenv("KLUSTER_CLIENT_ID", "pipeline")
    monkeypatch.setenv("KLUSTER_CLIENT_SECRET", SECRET)
    who = Api(site.url).whoami()
    assert (who["user"], who["app"], who["scopes"]) == ("pipeline", "pipeline", [])
    monkeypatch.setenv("KLUSTER_CLIENT_SECRET", "wrong")
    with pytest.raises(AuthError, match="refused"):
        Api(site.url).whoami()


def test_a_new_key_is_taken_up_and_the_old_one_dropped(site, provider):
    provider.start()
    old = provider.app_token()
    assert Api(site.url, old).whoami()
    provider.start()
    assert Api(site.url, provider.app_token()).whoami()
    with pytest.raises(AuthError, match="signature"):
        Api(site.url, old).whoami()


def test_known_keys_outlast_an_outage_and_a_restart_of_the_gateway(site, provider):
    provider.start()
    api = Api(site.url, provider.app_token())
    assert api.whoami()
    provider.stop()
    site.kill()
    site.start()
    assert api.whoami()["user"] == "pipeline"


def test_an_outage_ends_no_cluster(site, provider):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KLUSTER_CLIENT_ID", "pipeline")
        patch.setenv("KLUSTER_CLIENT_SECRET", SECRET)
        provider.start(token_seconds=3)
        with Cluster(gateway=site.url, lease="3s", nanny=False) as cluster:
            client = cluster.get_client()
            provider.stop()
            time.sleep(3 + 3 + 1)
            with pytest.raises(AuthError, match="cannot reach"):
                cluster.describe()
            assert client.submit(abs, -1).result() == 1
            provider.start()
