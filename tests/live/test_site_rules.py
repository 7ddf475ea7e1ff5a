"""What a site offers, and what its admin can do."""

import grp
import json
import os
import pwd
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dask.config
import pytest
import yaml

from kluster_runtime import AuthError, Cluster, Forbidden, GatewayError, LimitError, SpecError
from kluster_runtime.client.http import tls_context
from kluster_runtime.gateway.tls import ensure_certificate

from ..harness import Site, eventually, fetch

ME = pwd.getpwuid(os.getuid())
LOGIN = {"app": "cli", "scope": ["kluster:user"]}
# A scheduler that never starts is enough to count, and costs nothing.
ASLEEP = {"scheduler": {"setup": "sleep 120"}}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    config = {
        "auth": {"admins": ["operator"]},
        "allow": {"queues": ["short"], "walltime": "2h"},
        "limits": {"per_user": {"clusters": 2}},
        "environments": {"usual": {"python": sys.executable}},
        "profiles": {
            "small": {"memory": "1G"},
            "big": {"queue": "big", "maximum": 2, "user_groups": [grp.getgrgid(ME.pw_gid).gr_name]},
        },
    }
    with Site(tmp_path_factory.mktemp("site"), **config) as running:
        yield running


def test_whoami_lists_what_the_site_offers(site):
    assert site.cli("whoami").stdout.splitlines()[1:] == ["Profiles: small", "Environments: usual"]


def test_a_profile_grants_its_user_groups_what_others_may_not_ask_for(site):
    member, other = site.api(user=ME.pw_name), site.api(user="stranger")
    assert (set(member.whoami()["profiles"]), other.whoami()["profiles"]) == (
        {"small", "big"},
        ["small"],
    )
    assert member.validate({"profile": "big"})["groups"]["default"]["queue"] == "big"
    for api, spec, message in [
        (other, {"profile": "big"}, "offers you no 'big'"),
        (other, {"queue": "big"}, "does not allow 'big'"),
        (other, {"walltime": "3h"}, "over this site's 2h"),
        (member, {"profile": "big", "cores": 64}, "cores: the profile 'big' fixes it"),
        (member, {"profile": "big", "minimum": 3}, "minimum: 3 is over"),
    ]:
        with pytest.raises(SpecError, match=message):
            api.validate(spec)
    cluster = member.create({"profile": "big", **ASLEEP}, leased=False)
    with pytest.raises(LimitError, match="allows 2 workers"):
        member.resize(cluster["id"], None, 3, 3)
    member.stop(cluster["id"])


def test_simultaneous_requests_from_many_apps_cannot_pass_a_limit(site):
    def attempt(app):
        try:
            return site.api(user="eager", app=f"app{app}").create(ASLEEP, leased=False)
        except LimitError:
            return None

    with ThreadPoolExecutor(8) as pool:
        made = [cluster for cluster in pool.map(attempt, range(8)) if cluster]
    assert len(made) == 2
    for cluster in made:
        site.api(user="eager", **LOGIN).stop(cluster["id"])


def test_an_admin_lists_and_stops_any_cluster_and_the_audit_log_says_so(site):
    admin = site.api(user="operator", **LOGIN)
    with site.cluster(name="theirs") as cluster:
        assert [it["user"] for it in admin.clusters(everyone=True)] == ["alice"]
        for refused in (
            lambda: admin.connection(cluster.id),
            lambda: admin.logs(cluster.id),
            lambda: admin.resize(cluster.id, None, 1, 1),
            lambda: site.api(user="operator").clusters(everyone=True),
            lambda: site.api(**LOGIN).clusters(everyone=True),
        ):
            with pytest.raises(Forbidden):
                refused()
        assert admin.stop(cluster.id)["reason"] == "stopped by the admin operator"
    lines = [json.loads(line) for line in (site.state / "audit.log").read_text().splitlines()]
    assert [(it["action"], it["user"]) for it in lines if it.get("cluster") == cluster.id] == [
        ("create", "alice"),
        ("connect", "alice"),
        ("stop", "operator"),
    ]


def test_a_new_key_ends_tokens_and_no_cluster(site):
    cluster = site.cluster(lease="2s")
    site.gateway("rotate-key")
    with pytest.raises(AuthError, match="signature"):
        cluster.describe()
    time.sleep(3.5)
    assert site.api().describe(cluster.id)["status"] == "RUNNING"
    site.api().stop(cluster.id)


def test_a_barred_user_is_refused_and_their_clusters_stop(site):
    api = site.api(user="mallory")
    cluster = api.create(ASLEEP, leased=False)
    config = yaml.safe_load(site.config.read_text())
    config["auth"]["barred"] = ["mallory"]
    site.config.write_text(yaml.dump(config))
    site.gateway("stop", "--keep-proxy")
    site.start()
    with pytest.raises(Forbidden, match="barred"):
        api.clusters()
    admin = site.api(user="operator", **LOGIN)
    eventually(lambda: admin.describe(cluster["id"])["status"] == "STOPPED")


def test_an_authority_that_is_added_after_a_refusal_is_trusted_at_once(tmp_path, monkeypatch):
    ensure_certificate(tmp_path / "crt", tmp_path / "key", "127.0.0.1")
    with Site(tmp_path, tls={"cert_file": "crt", "key_file": "key"}) as site:
        with pytest.raises(GatewayError, match="CERTIFICATE_VERIFY_FAILED"):
            site.api().clusters()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "crt"))
        assert site.api().clusters() == []
    tls_context.cache_clear()


def test_tls_a_path_prefix_and_a_new_certificate(tmp_path):
    cert, key = tmp_path / "crt", tmp_path / "key"
    ensure_certificate(cert, key, "127.0.0.1")
    site = Site(tmp_path, tls={"cert_file": "crt", "key_file": "key"})
    site.url += "/services/dask"
    site.config.write_text(site.config.read_text() + f"public_url: {site.url}\n")
    with site:
        with pytest.raises(GatewayError, match=r"kluster\.ca-file"):
            site.cluster()
        with dask.config.set({"kluster.ca-file": str(cert)}):
            cluster_id = site.api().create({"nanny": False}, leased=False)["id"]
            eventually(lambda: site.api().describe(cluster_id)["status"] == "RUNNING")
            site.gateway("stop")
            cert.unlink()
            ensure_certificate(cert, key, "127.0.0.1")
            site.start()
            with Cluster.from_name(cluster_id, gateway=site.url, token=site.token()) as cluster:
                assert cluster.get_client().submit(abs, -1).result() == 1
                assert cluster.dashboard_link.startswith(f"{site.url}/clusters/")


def test_behind_an_ingress_that_carries_only_http_the_error_says_so(site):
    class Ingress(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
            status, text, _ = fetch(site.url + self.path, self.command, body, dict(self.headers))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        do_GET = do_POST = do_PUT = do_DELETE = relay

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Ingress) as ingress:
        threading.Thread(target=ingress.serve_forever, daemon=True).start()
        where = {"gateway": f"http://127.0.0.1:{ingress.server_port}", "token": site.token()}
        with Cluster(**where) as cluster:
            with pytest.raises(GatewayError, match="API answers, but Dask's traffic"):
                cluster.get_client()
            with (
                dask.config.set({"kluster.proxy-address": site.url.removeprefix("http://")}),
                Cluster.from_name(cluster.id, **where) as direct,
            ):
                assert direct.get_client().run_on_scheduler(lambda: 1) == 1
        ingress.shutdown()
