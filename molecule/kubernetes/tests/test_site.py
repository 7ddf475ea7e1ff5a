"""In this order: the later tests change the site, and the last removes it."""

import json
import os
import re
import ssl
import time
import urllib.request
from base64 import b64encode
from http.cookiejar import CookieJar
from pathlib import Path

import dask.config
import distributed
import pytest
import yaml

from kluster_runtime import on
from kluster_runtime.backends.kubernetes.access import RIGHTS
from kluster_runtime.errors import ClusterFailed, SpecError
from tests.harness import eventually, group_of

SITE = ("playbooks/site.yml", "--tags=kluster_kubernetes")


def browser(**certificate):
    trust = ssl.create_default_context(**certificate)
    trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return urllib.request.build_opener(
        urllib.request.HTTPSHandler(context=trust),
        urllib.request.ProxyHandler({}),
        urllib.request.HTTPCookieProcessor(CookieJar()),
    )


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
        # A submit that the restart cut off is made again, under the next number.
        logs = [log for job, log in cluster.get_logs().items() if job.startswith("gpu.")]
        assert "Start worker at" in "".join(logs)

        page = browser(cafile=dask.config.get("kluster.ca-file")).open(cluster.dashboard_link)
        assert b"Dask" in page.read()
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


def test_a_diff_shows_what_would_change_and_no_secret(playbook, space):
    before = space.admin("get", "secret/kluster-gateway", "-oyaml")
    files = {"extra.pem": "not-to-be-seen"}
    changes = {"kluster_kubernetes_files": files, "kluster_kubernetes_image": "localhost/other:1"}
    shown = playbook(*SITE, "--check", "--diff", "-vvv", **changes)
    assert re.search(r"\+ [\"]?extra.pem[\"]?: [\"]?hidden, new", shown)
    assert re.search(r"\+ [- \"]*image[\"]?: [\"]?localhost/other:1", shown)
    for secret in (*yaml.safe_load(before)["data"].values(), b64encode(b"not-to-be-seen").decode()):
        assert secret not in shown
    assert space.admin("get", "secret/kluster-gateway", "-oyaml") == before


def test_a_wrong_way_to_the_namespace_names_the_variables(playbook):
    shown = playbook(*SITE, fails=True, kluster_kubernetes_context="nowhere")
    assert re.search("nowhere.*kluster_kubernetes_context", shown)
    shown = playbook("playbooks/backup.yml", fails=True, kluster_kubernetes_kubectl="no-kubectl")
    assert re.search("no-kubectl.*kluster_kubernetes_kubectl", shown)


@pytest.mark.parametrize("mode", [(), ("--check",)])
def test_another_host_learns_how_to_reach_and_scrape_the_gateway(playbook, tmp_path, mode):
    options = "--limit=elsewhere", "--tags=learn", "-v", *mode
    shown = playbook("molecule/kubernetes/elsewhere.yml", *options, learnt=str(tmp_path / "it"))
    url, certificate, key = json.loads((tmp_path / "it").read_text())
    request = urllib.request.Request(f"{url}/metrics", headers={"Authorization": f"Bearer {key}"})
    assert b"kluster_" in browser(cadata=certificate).open(request).read()
    assert "changed=0" in shown
    assert key not in shown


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
