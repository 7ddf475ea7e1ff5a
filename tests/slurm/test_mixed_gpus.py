"""One cluster: a scheduler with only Dask, a CUDA group, and a ROCm group that runs from a SIF."""

import importlib.util
import os
import shutil
import sys
import sysconfig

import distributed
import pytest

from kluster_runtime import on

from ..conftest import need
from ..harness import ROOT, bare_python, eventually, group_of, link_packages, masks, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

GPU = {"gpus": 1, "gpu_check": False, "queue": "gpu", "processes": 2, "minimum": 2, "maximum": 2}


@pytest.fixture(scope="module")
def sif(tmp_path_factory):
    """The test hosts' Debian with this Dask, and variables that a job's own must replace."""
    need(os.geteuid() == 0 and shutil.which("mmdebstrap"), "root, podman and mmdebstrap")
    need(shutil.which("apptainer"), "Apptainer")
    need(sys.base_prefix == "/usr", "Debian's Python")
    folder = tmp_path_factory.mktemp("image")
    name = run(ROOT / "tests/testbed/host_image.sh", ROOT / ".cache").stdout.strip()
    archive = ROOT / ".cache" / (name.removeprefix("localhost/").replace(":", "-") + ".tar")
    (root := folder / "root").mkdir()
    run("tar", "-xf", archive, "-C", root, "--exclude=./dev/*")
    packages = root / "usr/local/lib/python{}.{}/dist-packages".format(*sys.version_info)
    shutil.copytree(link_packages(folder / "links", "distributed"), packages, dirs_exist_ok=True)
    (root / "usr/local/bin/python").symlink_to("/usr/bin/python3")
    (variables := root / ".singularity.d/env").mkdir(parents=True)
    (variables / "90-environment.sh").write_text(
        "export ROCR_VISIBLE_DEVICES=9 HIP_VISIBLE_DEVICES=9 NOTE=image\n"
    )
    image = folder / "rocm 7.sif"
    run("apptainer", "build", "--mksquashfs-args=-noD -noF", image, root)
    shutil.rmtree(root)
    yield image
    image.unlink()


def test_a_model_goes_through_a_queue_to_both_vendors(site, sif, tmp_path):
    need(importlib.util.find_spec("torch"), "PyTorch")
    import torch

    note = 'it\'s $HOME, `id` and "more"'
    torch_alone = link_packages(tmp_path / "torch", "torch", "numpy")
    bound = f"{torch_alone},{sysconfig.get_path('purelib')}"
    env = {"PYTHONPATH": str(torch_alone), "APPTAINER_BIND": bound, "NOTE": note}
    spec = {
        "scheduler": {"environment": {"python": bare_python(tmp_path / "bare")}},
        "groups": {
            "cuda": GPU,
            "rocm": {**GPU, "gpu_vendor": "amd", "environment": {"image": str(sif)}, "env": env},
        },
    }

    def predict(models, inputs):
        with distributed.worker_client():
            model = models.get().result()
        return model(inputs).detach(), os.getenv("APPTAINER_CONTAINER"), os.getenv("NOTE")

    with site.cluster(spec) as cluster, cluster.get_client() as client:
        cluster.wait_for_workers(4, timeout=300)
        seen = masks(client)
        assert set(seen.pop("scheduler").values()) == {""}
        assert {(name.partition(".")[0], *mask) for name, mask in seen.items()} == {
            ("cuda", "CUDA_VISIBLE_DEVICES"),
            ("rocm", "ROCR_VISIBLE_DEVICES"),
        }
        assert sorted(device for mask in seen.values() for device in mask.values()) == [*"0123"]
        (script,) = site.folder_of(cluster).glob("rocm*.sh")
        assert " --rocm " in script.read_text()

        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
        inputs, models = torch.rand(5, 4), distributed.Queue()
        for group, place in [("cuda", [None, None]), ("rocm", [str(sif), note])]:
            models.put(client.scatter(model))
            outputs, *where = client.submit(on(group)(predict), models, inputs, pure=False).result()
            torch.testing.assert_close(outputs, model(inputs))
            assert where == place
        for library in ("torch", "numpy"):
            assert not client.run_on_scheduler(importlib.util.find_spec, library)


def test_a_scheduler_runs_from_an_image_and_a_missing_image_is_the_reason(site, sif):
    groups = {"lost": {"minimum": 1, "environment": {"image": str(sif.with_name("none.sif"))}}}
    with site.cluster(environment={"image": str(sif)}, groups=groups) as cluster:
        assert cluster.get_client().run_on_scheduler(os.getenv, "APPTAINER_CONTAINER") == str(sif)
        eventually(lambda: "none.sif" in str(group_of(cluster, "lost")["reason"]), 90)
        assert "\x1b" not in group_of(cluster, "lost")["reason"]
