"""Who gets in, and what they may do."""

import base64
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from kluster_runtime.client.api import Api
from kluster_runtime.protocol import API

from ..harness import Site, fetch

KEYS = {"rsa": rsa.generate_private_key(65537, 2048), "ec": ec.generate_private_key(ec.SECP256R1())}


def outside(issuer="rsa", key=None, **claims):
    claims = {"iss": issuer, "aud": "kluster", "sub": "7", "exp": 2**32} | claims
    claims = {name: value for name, value in claims.items() if value is not None}
    key = key or KEYS[issuer]
    return jwt.encode(claims, key, "RS256" if isinstance(key, rsa.RSAPrivateKey) else "ES256")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for name, key in KEYS.items():
        form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        (folder / name).write_bytes(key.public_key().public_bytes(*form))
    issuers = [
        {
            "issuer": "rsa",
            "audience": "kluster",
            "public_key_file": "rsa",
            "accounts": {"7": "alice"},
        },
        {"issuer": "ec", "audience": None, "public_key_file": "ec", "app_claim": "client_app"},
    ]
    with Site(folder, auth={"issuers": issuers}, trust_all_users=True) as running:
        yield running


@pytest.fixture(scope="module")
def cluster(site):
    with site.cluster(name="mine", token=site.token(app="notebook")) as running:
        yield running


BUILT_IN = {"iss": "kluster", "aud": "kluster", "sub": "alice", "exp": 2**32}
BAD_HEADERS = {
    "expired": (f"Bearer {outside(exp=time.time() - 1)}", "expired"),
    "endless": (f"Bearer {outside(exp=None)}", "expiry"),
    "early": (f"Bearer {outside(nbf=2**32 - 1)}", "not valid yet"),
    "unsigned": (f"Bearer {jwt.encode(BUILT_IN, None, 'none')}", "unsigned"),
    "forged": (f"Bearer {jwt.encode(BUILT_IN, 'x' * 32)}", "signature"),
    "other-key": (f"Bearer {outside(key=rsa.generate_private_key(65537, 2048))}", "signature"),
    "other-algorithm": (f"Bearer {jwt.encode(BUILT_IN | {'iss': 'rsa'}, 'x' * 32)}", "algorithm"),
    "foreign": (f"Bearer {outside('elsewhere', KEYS['rsa'])}", "issuer"),
    "audience": (f"Bearer {outside(aud='other')}", "audience"),
    "nameless": (f"Bearer {outside(sub=None)}", "'sub'"),
    "garbage": ("Bearer a.b.c", "malformed"),
    "one-word": ("Bearer", "malformed"),
    "empty": ("", "malformed"),
    "not-base64": ("Basic \xe9!", "malformed"),
    "stock-scheme": ("token abc", "malformed"),
    "absent": (None, "no token"),
}


@pytest.mark.parametrize(("header", "check"), BAD_HEADERS.values(), ids=BAD_HEADERS)
def test_a_bad_token_gets_401_with_the_failed_check(site, header, check):
    headers = {} if header is None else {"Authorization": header}
    for method, path in [
        ("GET", f"{API}/clusters"),
        ("GET", "/api/v1/clusters/"),
        ("DELETE", "/api/v1/clusters/x"),
    ]:
        status, text, _ = fetch(site.url + path, method, headers=headers)
        assert (status, check in text) == (401, True), text


def test_a_token_is_checked_on_every_request(site):
    token = site.token(expires="2s")
    basic = {"Authorization": "Basic " + base64.b64encode(f"anyone:{token}".encode()).decode()}
    status, _, headers = fetch(f"{site.url}/api/v1/clusters/", headers=basic)
    assert (status, headers["Set-Cookie"]) == (200, None)
    time.sleep(2)
    assert fetch(f"{site.url}/api/v1/clusters/", headers=basic)[0] == 401


def statuses(site, cluster, token):
    ours, stock = f"{API}/clusters/{cluster.id}", f"/api/v1/clusters/{cluster.id}"
    lists = (
        site.request("GET", f"{API}/clusters", token),
        site.request("GET", "/api/v1/clusters/", token),
    )
    connects = [
        ("GET", ours + "/connection"),
        ("GET", stock),
        ("GET", f"/clusters/{cluster.id}/health"),
    ]
    manages = [
        ("PUT", ours + "/bounds", {}),
        ("POST", stock + "/scale", {"count": 0}),
        ("POST", stock + "/adapt", {}),
    ]
    return (
        {cluster.id in text for _, text in lists},
        {site.request(method, path, token)[0] == 200 for method, path in connects},
        {site.request(method, path, token, body)[0] == 200 for method, path, body in manages},
    )


def test_users_and_apps_get_what_is_theirs(site, cluster):
    everything, nothing = ({True},) * 3, ({False},) * 3
    handed_over = {False}, {True}, {False}
    assert statuses(site, cluster, site.token(app="notebook")) == everything
    assert statuses(site, cluster, site.token(app="cli", scope=["kluster:user"])) == everything
    assert statuses(site, cluster, outside(sub=7, client_id="notebook")) == everything
    assert statuses(site, cluster, site.token(app="other")) == handed_over
    assert statuses(site, cluster, site.token("bob", "notebook", ["kluster:user"])) == nothing
    assert statuses(site, cluster, outside(sub="alice", scope="kluster:user")) == nothing
    assert statuses(site, cluster, outside("ec", aud=None, scope="kluster:user")) == nothing


def test_only_a_manager_stops_a_cluster(site, cluster):
    for token in (site.token(app="other"), site.token("bob", "notebook")):
        for path in (f"{API}/clusters/{cluster.id}", f"/api/v1/clusters/{cluster.id}"):
            assert site.request("DELETE", path, token)[0] in (403, 404)
        assert site.request("GET", f"{API}/clusters/mine", token)[0] == 404
        assert site.request("GET", f"{API}/agent/{cluster.id}", token)[0] == 401
    assert cluster.describe()["status"] == "RUNNING"


def test_an_outside_name_is_its_issuers_own(site):
    who = Api(site.url, outside("ec", sub="a.b@example.org", client_app="viewer")).whoami()
    assert (who["user"], who["app"]) == ("a.b@example.org of ec", "viewer")


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"\xff", b"[" * 9999, b'{"spec": 1, "cluster_options": 1}']
)
def test_a_bad_body_gets_422(site, body):
    for path in (f"{API}/clusters", "/api/v1/clusters/"):
        assert site.request("POST", path, site.token(), body)[0] == 422


def test_odd_text_is_never_a_server_error(site, cluster):
    token = site.token(app="notebook")
    for method, path, body in [
        ("GET", "/api/v1/clusters/a%0Ab", None),
        ("GET", "/api/v1/clusters/?status=a%0Ab", None),
        ("POST", f"/api/v1/clusters/{cluster.id}/scale", {"count": "1\n"}),
        ("POST", f"{API}/validate", {"spec": {"\ud800": 1}}),
        ("POST", f"{API}/validate", {"spec": {"name": "\ud800"}}),
    ]:
        assert site.request(method, path, token, body)[0] in (404, 422)
