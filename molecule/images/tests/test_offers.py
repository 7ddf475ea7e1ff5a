"""What the roles built runs clusters, and is offered as what it is."""

import json
import os
import sys
from pathlib import Path

import distributed
import pytest
import yaml

from kluster_runtime import Cluster

SITE = "playbooks/site.yml"
PYTHON = "{}.{}".format(*sys.version_info)


@pytest.fixture(scope="module")
def config(site):
    return yaml.safe_load((site / "config/gateway.yml").read_text())


@pytest.fixture(scope="module")
def references(site):
    return json.loads((site / "build/built.json").read_text())["references"]


@pytest.fixture(scope="module")
def look_into(site, config, output):
    """What the scheduler and a worker of a new cluster say of themselves."""
    command = site / "runtime/venv/bin/kluster", "gateway", "token", "--user=alice"
    token = output(*command, "--config", site / "config/gateway.yml")

    def here():
        from importlib.metadata import distributions

        return {
            "environ": dict(os.environ),
            "prefix": sys.prefix,
            "packages": {it.name.lower().replace("_", "-") for it in distributions()},
            "has_uv": os.access(Path(sys.executable).with_name("uv"), os.X_OK),
        }

    def look(**spec):
        with Cluster(gateway=config["public_url"], token=token, **spec) as cluster:
            client = cluster.get_client()
            return client.run_on_scheduler(here), client.submit(here).result(timeout=240)

    return look


def cupy_of(process):
    return [name for name in process["packages"] if name.startswith("cupy")]


def test_each_is_offered_with_its_versions_and_vendor(config):
    offered = config["environments"]
    assert [(name, it.get("gpu_vendor")) for name, it in offered.items()] == [
        *[("cpu", None), ("cuda", "nvidia"), ("rocm", "amd")],
        *[("nvidia", "nvidia"), ("amd", "amd"), ("light", None)],
    ]
    versions = {(it["dask"], it["python_version"]) for it in offered.values()}
    assert versions == {(distributed.__version__, PYTHON)}
    assert config["defaults"] == {"environment": "cpu", "scheduler": {"environment": "light"}}


@pytest.mark.parametrize(("name", "cupy"), [("cuda", "cupy-cuda12x"), ("rocm", "cupy-rocm-7-0")])
def test_a_gpu_image_is_scheduler_and_worker_with_no_gpu(name, cupy, look_into, config):
    for process in look_into(environment=name):
        assert process["environ"]["APPTAINER_CONTAINER"] == config["environments"][name]["image"]
        assert cupy_of(process) == [cupy]
        assert process["has_uv"]
        # Users' own environments are built there.
        assert process["environ"]["HOME"] != "/tmp"
        if name == "rocm":
            assert process["environ"]["LD_LIBRARY_PATH"].startswith("/opt/rocm/lib:")


@pytest.mark.parametrize(("name", "cupy"), [("nvidia", "cupy-cuda12x"), ("amd", "cupy-rocm-7-0")])
def test_a_gpu_environment_works_under_a_light_scheduler(name, cupy, look_into, site):
    scheduler, worker = look_into(groups={"gpu": {"environment": name}})
    assert scheduler["prefix"] == str((site / "shared/light").resolve())
    assert not scheduler["packages"] & {"numpy", "pandas", "bokeh"}
    assert cupy_of(worker) == [cupy]
    assert scheduler["has_uv"] and worker["has_uv"]
    if name == "amd":
        assert worker["environ"]["LD_LIBRARY_PATH"].endswith("/apps/rocm/lib")


def test_cupy_loads_as_far_as_it_can_without_a_device(references, in_image):
    script = (
        "try:\n import cupy; print(cupy.ndarray)\nexcept ImportError as e:\n print(e.__cause__)"
    )
    assert "cupy.ndarray" in in_image(references["cuda"], "python", "-c", script)
    assert "libamdhip64.so.7" in in_image(references["rocm"], "python", "-c", script)


def test_no_import_compiles_anything(config, output):
    """Python names the file that each module's code came from."""
    for name in ("cpu", "light"):
        it = config["environments"][name]
        container = ["apptainer", "exec", "--no-privs", it["image"]] if "image" in it else []
        python = [it["python"], "-Bvc", "import distributed"]
        said = output(*container, "bash", "-c", '"$@" 2>&1', "-", *python).splitlines()
        files = [line.rstrip("'") for line in said if line.startswith("# code object from")]
        assert len(files) > 100
        assert [file for file in files if not file.endswith(".pyc")] == []


def test_images_run_any_command_under_any_uid(references, in_image, output):
    for image in references.values():
        settings = json.loads(output("podman", "image", "inspect", image))[0]["Config"]
        assert not settings.get("Entrypoint")
        assert int(settings["User"].split(":")[0]) > 0
        found = in_image(image, "bash", "-lc", "touch ~/file && command -v python uv").split()
        assert found == ["/usr/local/kluster/bin/python", "/usr/local/kluster/bin/uv"]
    script = (
        "import bokeh, distributed\n"
        "with distributed.Client(n_workers=1, host='127.0.0.1') as client:\n"
        " print(client.submit(sum, [1, 2]).result())"
    )
    assert in_image(references["cpu"], "python", "-c", script) == "3"


def test_the_gateway_image_serves_under_any_uid(references, in_image, output, site):
    config = site / "in-image.yml"
    config.write_text(
        "{listen: '127.0.0.1:8000', state_dir: /tmp/state, backend: local, run_as: self}"
    )
    config.chmod(0o644)
    options = "--detach", "--rm=false", f"--volume={config}:/etc/kluster/gateway.yml:ro"
    container = in_image(*options, references["gateway"])
    script = """
    kluster gateway status --wait >&2
    export DASK_KLUSTER__GATEWAY=http://127.0.0.1:8000
    KLUSTER_TOKEN=$(kluster gateway token --user alice) kluster list --json
    """
    try:
        assert output("podman", "exec", container, "bash", "-ec", script) == "[]"
        output("podman", "stop", "--time=30", container)
        assert output("podman", "wait", container) == "0"
    finally:
        output("podman", "rm", "--force", "--time=0", container)


def test_a_run_for_the_gateway_alone_offers_the_same(playbook):
    assert "changed=0 " in playbook(SITE, "--tags=kluster_gateway", "--check")


def test_an_environment_of_another_vendor_is_built_beside_the_one_that_jobs_use(playbook, site):
    def cupy(build):
        return [it.name.split("-")[0] for it in build.glob("lib/*/site-packages/cupy_*-info")]

    playbook(
        SITE,
        "--tags=kluster_environment",
        kluster_environment_environments=[{"name": "nvidia", "flavour": "rocm"}],
        kluster_environment_scheduler="",
    )
    assert cupy(site / "shared/nvidia") == ["cupy_cuda12x"]
    assert cupy(site / "shared/.builds/nvidia/newest") == ["cupy_rocm_7_0"]
