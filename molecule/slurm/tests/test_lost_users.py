"""A user leaves the group, or the site, while their cluster runs."""

import json

import pytest

from tests.harness import eventually


@pytest.mark.parametrize(
    ("name", "uid", "leave"),
    [("carol", 2010, "gpasswd --delete carol physics"), ("dave", 2011, "userdel --force dave")],
)
def test_their_cluster_can_still_be_deleted(host_named, gateway, user, name, uid, leave):
    hosts = list(map(host_named, ("gateway", "controller", "compute")))
    for host in hosts:
        host.check_output(f"useradd --create-home --uid {uid} --groups physics {name}")
    cluster = user(name).kluster("create", "--minimum=1")["id"]
    user(name).worker(cluster)
    for host in hosts:
        host.check_output(leave)

    def shown():
        return json.loads(gateway.check_output("kluster show --json %s", cluster))

    gateway.run("timeout 5 kluster delete %s", cluster)
    eventually(lambda: shown()["status"] in ("STOPPED", "FAILED"), 400)
    eventually(lambda: hosts[-1].run(f"pgrep --uid {uid}").rc == 1, 60)
    assert name in gateway.check_output("journalctl --unit=kluster-gateway --grep=poll")
