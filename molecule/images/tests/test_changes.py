"""One small image through its life, with a real registry. The tests follow one another."""

import base64
import json
import re
import socket
import subprocess
import time
from contextlib import suppress
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from kluster_runtime.gateway.tls import ensure_certificate

SMALL = {"name": "small", "flavour": "scheduler"}
LOGIN = base64.b64encode(b"admin:test-password").decode()
HTPASSWD = "admin:$2b$04$LkAtilrrDCQhtgpE2hlWJONNFG8WvHM6W/8X4AJiV3Qs9zQ6mQ86q\n"


@pytest.fixture(scope="module")
def folder(site):
    (site / "small").mkdir(exist_ok=True)
    return site / "small"


@pytest.fixture(scope="module")
def registry(folder):
    """With TLS and a password."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    tls = {"certificate": str(folder / "cert.pem"), "key": str(folder / "key.pem")}
    ensure_certificate(folder / "cert.pem", folder / "key.pem", "127.0.0.1")
    (folder / "htpasswd").write_text(HTPASSWD)
    (folder / "auth.json").write_text(json.dumps({"auths": {address: {"auth": LOGIN}}}))
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(folder / "registry")}},
        "http": {"addr": address, "tls": tls},
        "auth": {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}},
    }
    (folder / "registry.yml").write_text(json.dumps(config))
    with (folder / "registry.log").open("w") as log:
        command = ["docker-registry", "serve", folder / "registry.yml"]
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SSL_CERT_FILE", tls["certificate"])
            for _ in range(300):
                with suppress(OSError):
                    ask(address, "")
                    break
                time.sleep(0.1)
            yield address
    finally:
        process.terminate()
        process.wait()


def ask(registry, path):
    request = Request(f"https://{registry}/v2/{path}", headers={"Authorization": f"Basic {LOGIN}"})
    with build_opener(ProxyHandler({})).open(request) as answer:
        return json.load(answer)


@pytest.fixture(scope="module")
def build(playbook, folder, registry):
    settings = {
        "kluster_image_dir": str(folder / "build"),
        "kluster_image_sif_dir": str(folder / "sif"),
        "kluster_image_images": [SMALL],
        "kluster_image_registry": f"{registry}/dask",
        "kluster_image_registry_options": [f"--authfile={folder}/auth.json"],
        "kluster_image_offer": "oci",
    }
    return lambda *options, **changes: playbook(
        "playbooks/images.yml", *options, **settings | changes
    )


def offered(folder):
    record = json.loads((folder / "build/built.json").read_text())
    return record["settings"]["environments"]["small"]["image"]


def test_it_is_pushed_once_and_runs_from_the_registry(build, folder, registry, output, in_image):
    assert LOGIN not in build("-vvv", "--diff")
    (tag,) = ask(registry, "dask/kluster-small/tags/list")["tags"]
    assert offered(folder) == f"{registry}/dask/kluster-small:{tag}"
    # There is nowhere to pull a local base from.
    assert "changed=0 " in build(kluster_image_pull=True)
    output("podman", "pull", f"--authfile={folder}/auth.json", offered(folder))
    assert in_image(offered(folder), "uv", "--version").startswith("uv ")


def test_a_failed_build_leaves_the_old_image_on_offer(build, folder):
    before = offered(folder), list((folder / "sif").iterdir())
    assert "The base has no python3.99" in build(fails=True, kluster_image_python_version="3.99")
    assert (offered(folder), list((folder / "sif").iterdir())) == before


def test_a_new_base_wheel_or_build_option_is_a_change(build, folder, site, output):
    def would_build(**changes):
        said = build("--check", **changes)
        return (
            re.search(r"Look for an image with that tag\] \*+ (ok|changed)", said)[1] == "changed"
        )

    assert not would_build()
    assert would_build(kluster_image_build_options=["--label=site=ours"])

    wheel = next((site / "wheelhouse").glob("toolz-*.whl"))
    content = wheel.read_bytes()
    wheel.write_bytes(content[::-1])
    try:
        assert would_build()
    finally:
        wheel.write_bytes(content)

    base = output("podman", "image", "inspect", "--format={{.Id}}", "localhost/base")
    (folder / "empty").mkdir(exist_ok=True)
    (folder / "empty/Containerfile").write_text("FROM localhost/base\nLABEL patched=yes\n")
    output("podman", "build", "--pull=never", "--tag=localhost/base", folder / "empty")
    try:
        assert would_build()
    finally:
        output("podman", "tag", base, "localhost/base")


def test_a_rebuild_keeps_the_file_that_running_clusters_use(build, folder, registry):
    before = offered(folder)
    build(kluster_image_revision="2")
    tags = {before.rsplit(":", 1)[1], offered(folder).rsplit(":", 1)[1]}
    assert len(tags) == 2
    assert set(ask(registry, "dask/kluster-small/tags/list")["tags"]) == tags
    files = {path.name for path in (folder / "sif").iterdir()}
    assert files == {f"kluster-small-{tag}.sif" for tag in tags}


def test_removal_takes_every_build_and_no_other_image(build, folder, output):
    (folder / "sif/mine.sif").touch()
    build(kluster_image_state="absent")
    assert [path.name for path in (folder / "sif").iterdir()] == ["mine.sif"]
    stored = output("podman", "images", "--format={{.Repository}}").split()
    assert "localhost/kluster-small" not in stored
    assert "localhost/kluster-cpu" in stored
