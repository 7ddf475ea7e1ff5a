"""The CLI on the gateway's host, where Dask's config names the site config."""

import json
import os

import pytest

from kluster_runtime.gateway.auth import sign_in
from kluster_runtime.spec.site import load_site

from ..harness import kluster


@pytest.fixture
def typed(site):
    keys = {"DASK_KLUSTER__GATEWAY": site.url, "DASK_KLUSTER__SITE_CONFIG": str(site.config)}
    env = os.environ | keys | {"SUDO_USER": "dana"}
    return lambda *args, **more: kluster(*args, env=env | more, check=False)


def test_whoever_reads_the_key_is_an_admin_with_no_login(site, typed):
    api = site.api()
    cluster_id = api.create({"scheduler": {"memory": "3GiB"}}, leased=False)["id"]
    api.wait(cluster_id, lambda it: it["status"] == "RUNNING")
    row = dict(zip(*map(str.split, typed("list", "--everyone").stdout.splitlines()), strict=False))
    assert [row[it] for it in ("USER", "CORES", "MEMORY", "GPUS")] == ["alice", "1", "3GiB", "0"]
    assert "==> scheduler <==" in typed("logs", cluster_id).stdout
    assert "alice" in typed("usage").stdout
    shown = typed("show", cluster_id).stdout
    assert "RUNNING" in shown and "Dashboard" not in shown
    assert "STOPPED" in typed("delete", cluster_id).stdout
    last = json.loads((site.state / "audit.log").read_text().splitlines()[-1])
    assert (last["action"], last["user"], last["owner"]) == ("stop", "dana", "alice")


def test_a_given_token_wins(site, typed):
    assert typed("whoami", KLUSTER_TOKEN=site.token("bob")).stdout.startswith("bob with")


def test_the_admins_token_is_only_for_that_configs_gateway_and_makes_no_key(site, tmp_path):
    config = load_site(site.config)
    assert sign_in.on_host(config, site.url)
    for other in (f"{site.url}0", f"{site.url}/other", "https://elsewhere.example.org"):
        assert sign_in.on_host(config, other) is None
    assert sign_in.on_host(config.model_copy(update={"state_dir": tmp_path}), site.url) is None
    assert list(tmp_path.iterdir()) == []


def test_who_cannot_read_the_config_signs_in_as_ever(typed):
    refusal = typed("list", "--everyone", DASK_KLUSTER__SITE_CONFIG="/missing.yml").stderr
    assert "kluster login" in refusal or "only an admin" in refusal  # The second with MUNGE.


def test_the_gateways_commands_find_the_config(typed):
    assert "The gateway answers" in typed("gateway", "status").stdout
    assert "/other.yml" in typed("gateway", "status", KLUSTER_CONFIG="/other.yml").stderr
    assert "--config, KLUSTER_CONFIG" in kluster("gateway", "status", check=False).stderr
