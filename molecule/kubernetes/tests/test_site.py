"""In this order: the later tests change the site, and the last removes it."""

import os
import ssl
import time
import urllib.request
from http.cookiejar import CookieJar
from pathlib import Path

import dask.config
import distributed
import pytest
import yaml

from kluster_runtime import Cluster, on
from kluster_runtime.backends.kubernetes.access import RIGHTS
from kluster_runtime.errors import ClusterFailed, SpecError
from tests.harness import eventually, group_of
from tests.kubernetes.node import Namespace

SITE = ("playbooks/site.yml", "--tags=kluster_kubernetes")


@pytest.fixture(scope="module")
def space(scratch):
    return Namespace(
        Path(os.environ.get("KLUSTER_TEST_KUBERNETES") or scratch / "site/node"), "molecule"
    )


@pytest.fixture(scope="module")
def create(scratch, space):
    """`Cluster`, for a user with the settings that the client role wrote."""
    command = "exec", "deployment/kluster-gateway", "--", "kluster", "gateway", "token"
    token = space.admin(*command, "--user=alice").strip()
    with dask.config.set(yaml.safe_load((scratch / "site/dask/kluster.yaml").read_text())):
        yield lambda **keys: Cluster(token=token, **keys)


def uid_of(space, part):
    return [it["metadata"]["uid"] for it in space.pods(part)]


def test_two_groups_compute_from_zero_and_back_through_a_restart(space, create):
    def step(value):
        time.sleep(2)
        return [*value, distributed.get_worker().name.partition(".")[0]]

    def powers():
        token = Path("/var/run/secrets/kubernetes.io").exists()
        return token, Path("/var/lib/kluster").exists()

    def names(objects):
        return {it for it in objects if not it.startswith("pod/kluster-gateway")}

    before, proxy, gateway = space.objects(), uid_of(space, "proxy"), uid_of(space, "gateway")
    groups = {
        "cpu": {"maximum": 2, "idle_timeout": "1s"},
        "gpu": {"gpus": 1, "gpu_check": False, "maximum": 1, "idle_timeout": "1s"},
    }
    with create(name="x" * 63, groups=groups) as cluster:
        client = cluster.get_client()
        assert len(space.pods()) == 3
        first = client.map(on("cpu")(step), [[n] for n in range(8)])
        second = client.map(on("gpu")(step), first)
        seen = client.submit(on("cpu")(powers))
        distributed.wait(first, 120, "FIRST_COMPLETED")
        space.admin("delete", "pod", space.pod_name("kluster-gateway"))
        assert not all(it.done() for it in second)
        assert client.gather(second) == [[n, "cpu", "gpu"] for n in range(8)]
        assert seen.result() == client.run_on_scheduler(powers) == (False, False)
        del first, second, seen
        eventually(lambda: len(space.pods()) == 3, 120)
        assert (cluster.describe()["events"], group_of(cluster, "gpu")["running"]) == ([], 0)
        assert "Start worker at" in cluster.get_logs()["gpu.1.0"]

        trust = ssl.create_default_context(cafile=dask.config.get("kluster.ca-file"))
        trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        handlers = urllib.request.HTTPSHandler(context=trust), urllib.request.ProxyHandler({})
        browser = urllib.request.build_opener(
            *handlers, urllib.request.HTTPCookieProcessor(CookieJar())
        )
        assert b"Dask" in browser.open(cluster.dashboard_link).read()
    assert uid_of(space, "proxy") == proxy
    assert uid_of(space, "gateway") != gateway
    eventually(lambda: names(space.objects()) == names(before))


def test_users_are_kept_from_klusters_secrets_and_told_of_a_bad_image(create):
    with pytest.raises(SpecError, match="Kluster's own"):
        create(volumes={"path": "/keys", "secret": "kluster-gateway"})
    with pytest.raises(ClusterFailed, match=r"(ErrImagePull|ImagePullBackOff).*missing"):
        create(environment={"image": "localhost:9/missing:1"})


def test_the_gateway_has_the_rights_that_the_backend_names_and_no_more(space):
    rules = yaml.safe_load(space.admin("get", "role/kluster-gateway", "-oyaml"))["rules"]
    assert {it["resources"][0]: tuple(it["verbs"]) for it in rules} == RIGHTS


def test_a_bad_config_and_check_mode_change_nothing(playbook, space):
    gateway = uid_of(space, "gateway")
    shown = playbook(*SITE, fails=True, kluster_kubernetes_config={"limts": {}})
    assert "did you mean limits" in shown
    shown = playbook(*SITE, "--check", kluster_kubernetes_ingress_host="dask.example.org")
    assert "changed=0" not in shown
    assert uid_of(space, "gateway") == gateway
    assert "ingress" not in str(space.objects())


def test_a_new_config_cuts_no_client_and_removal_takes_clusters_along(playbook, space, create):
    cluster = create(minimum=1, lease="1h")
    client, proxy = cluster.get_client(), uid_of(space, "proxy")
    held = client.submit(os.urandom, 8)
    value = held.result()
    changes = {"kluster_kubernetes_ingress_host": "dask.example.org"}
    playbook(*SITE, **changes)
    assert "dask.example.org" in space.admin("get", "ingress/kluster")
    assert client.submit(bytes, held).result() == value
    assert (cluster.describe()["status"], uid_of(space, "proxy")) == ("RUNNING", proxy)

    cluster.detach()
    client.close()
    playbook("playbooks/uninstall.yml")
    assert space.is_left_with({"persistentvolumeclaim/kluster-state"})
    playbook("playbooks/uninstall.yml", kluster_gateway_purge=True)
    assert space.is_left_with()
