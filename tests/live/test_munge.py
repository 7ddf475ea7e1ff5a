"""Sign-in through the host's real MUNGE daemon."""

import os
import pwd
import shutil

import pytest

from kluster_runtime import Cluster
from kluster_runtime.protocol import API, munge_payload

from ..conftest import need
from ..harness import run


@pytest.fixture(autouse=True)
def _munge():
    need(shutil.which("munge") and run("munge", "-n", check=False).returncode == 0, "MUNGE")


def sign_in(site, credential):
    return site.request("POST", f"{API}/sign-in/munge", body={"credential": credential})


def test_a_user_needs_no_token(site):
    with Cluster(gateway=site.url) as cluster:
        assert cluster.describe()["user"] == pwd.getpwuid(os.getuid()).pw_name


def test_a_credential_is_good_once_and_for_one_gateway(site):
    credential = run("munge", input=munge_payload(site.url)).stdout
    assert sign_in(site, credential)[0] == 200
    status, text = sign_in(site, credential)
    assert (status, "used before" in text) == (401, True)
    for other in (
        run("munge", input=munge_payload("https://other:8000")).stdout,
        run("munge", "-n").stdout,
        "x",
        None,
    ):
        assert sign_in(site, other)[0] == 401


def test_a_gateway_that_runs_jobs_as_itself_admits_only_itself(site):
    if os.geteuid():
        pytest.skip("needs root, to be another user")
    credential = run("munge", input=munge_payload(site.url), user=65534).stdout
    status, text = sign_in(site, credential)
    assert (status, "admits only" in text) == (403, True)
