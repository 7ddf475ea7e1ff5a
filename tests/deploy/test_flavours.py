"""What the image and environment roles make of their variables. Nothing is built or pulled."""

import json
import re
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

from kluster_runtime.spec.policy import Policy

from ..conftest import need
from ..harness import ROOT, run


@pytest.fixture
def play(tmp_path, env):
    """Runs tasks in check mode, and returns the output as one line."""

    def call(tasks, **variables):
        playbook = tmp_path / "playbook.json"
        folders = {f"kluster_{it}_dir": str(tmp_path / it) for it in ("image", "environment")}
        settings = {"ansible_python_interpreter": sys.executable, **folders, **variables}
        one = {"hosts": "all", "gather_facts": False, "vars": settings, "tasks": tasks}
        playbook.write_text(json.dumps([one]))
        command = ["ansible-playbook", "-ilocalhost,", "-clocal", "--check", "--diff", playbook]
        options = {"cwd": ROOT, "env": env, "stdin": subprocess.DEVNULL}
        return " ".join(run(*command, **options).stdout.split())

    return call


def role(name, **variables):
    return {"ansible.builtin.include_role": {"name": name}, "vars": variables}


def save(variable, path):
    content = f"{{{{ {variable} | to_json }}}}"
    return {"ansible.builtin.copy": {"content": content, "dest": str(path)}, "check_mode": False}


def policy_in(path):
    return Policy.model_validate({"backend": "local", **json.loads(path.read_text())})


@pytest.mark.slow
def test_one_template_gives_each_flavour_its_base_and_packages(play, tmp_path):
    need(shutil.which("podman"), "podman")
    odd = "odd; python_version > '3' and os_name != \"$(id)\""
    old = {"name": "old", "dask": "2025.5.0", "python_version": "3.11", "packages": [odd]}
    said = play(
        [role("kluster_image"), save("kluster_image_settings", tmp_path / "layer")],
        kluster_image_images=[{"name": "cuda"}, {"name": "rocm"}, old | {"flavour": "scheduler"}],
        kluster_image_offer="oci",
        kluster_image_scheduler="old",
    )

    slim = "python:3.{}-slim-bookworm".format
    rocm = "rocm/dev-ubuntu-24.04:7.0.2-complete"
    assert re.findall(r"\+FROM (\S+)", said) == [slim(12), rocm, slim(11)]
    cuda, rocm, old = (
        {it.split("==")[0] for it in json.loads(line)[4:]} - {"distributed", "uv>=0.12"}
        for line in re.findall(r"\+RUN (\[.*?\]) \+", said)
    )
    usual = {"dask[diagnostics]", "numpy", "pandas", "pyarrow"}
    assert (cuda, rocm) == (usual | {"cupy-cuda12x[ctk]"}, usual | {"cupy-rocm-7-0"})
    assert old == {"dask", odd}

    policy = policy_in(tmp_path / "layer")
    vendors = {name: it.gpu_vendor for name, it in policy.environments.items()}
    assert vendors == {"cuda": "nvidia", "rocm": "amd", "old": None}
    old = policy.environments["old"]
    assert (old.dask, old.python_version) == ("2025.5.0", "3.11")
    assert re.fullmatch(r"localhost/kluster-old:[0-9a-f]{12}", old.image)
    assert policy.defaults.environment.name == "cuda"
    assert policy.defaults.scheduler.environment.name == "old"


def test_an_environment_is_offered_with_the_versions_that_it_has(play, tmp_path):
    (tmp_path / "environment").mkdir()
    (tmp_path / "environment/mine").symlink_to(sys.prefix)
    play(
        [role("kluster_environment"), save("kluster_environment_settings", tmp_path / "layer")],
        kluster_environment_state="unchanged",
        kluster_environment_name="mine",
        kluster_runtime_dask_version="2025.5.0",
    )
    policy = policy_in(tmp_path / "layer")
    mine = policy.environments["mine"]
    python = "{}.{}".format(*sys.version_info)
    assert (mine.dask, mine.python_version) == (version("distributed"), python)
    assert policy.defaults.environment.name == "mine"


IMAGE_MISTAKES = [
    ({"python_version": 3.10}, "unquoted, 3.10 becomes 3.1"),
    ({"images": [{"name": "cpu", "packages": "numpy scipy"}]}, "wrong type of packages"),
    ({"images": [{"name": "../cpu"}]}, "must be text of small letters"),
    ({"images": [{"name": "cpu"}, {"name": "cpu"}]}, "have one name"),
    ({"images": [{"name": "cpu", "dask": "latest"}]}, "dask latest and base"),
    ({"base": "debian\nRUN id"}, "base debian RUN id"),
    ({"default": "gateway"}, "must each be one of cpu, or empty"),
    ({"registry": "https://registry.example.org"}, "with no scheme"),
    ({"offer": "sif"}, "kluster_image_sif_dir must be a full path"),
]
ENVIRONMENT_MISTAKES = [
    ({"name": ".."}, "must be text of letters"),
    ({"environments": [{"name": "a", "dask": 2025.10}]}, "wrong type of dask"),
    ({"environments": [{"name": "a", "flavour": "hip"}]}, "cpu, cuda, rocm, scheduler"),
    ({"scheduler": "light"}, "must each be one of cpu, or empty"),
    ({"name": "taken"}, "both an environment and an image"),
]


@pytest.mark.parametrize(
    ("name", "mistakes"),
    [("kluster_image", IMAGE_MISTAKES), ("kluster_environment", ENVIRONMENT_MISTAKES)],
    ids=["image", "environment"],
)
def test_a_mistake_is_refused_with_its_fix(name, mistakes, play):
    tasks = [
        {
            "block": [role(name, **{f"{name}_{key}": it for key, it in variables.items()})],
            "rescue": [{"name": "Was refused", "ansible.builtin.debug": {}}],
        }
        for variables, _ in mistakes
    ]
    *answers, _ = play(
        tasks,
        # Then a mistake that gets through builds nothing and reaches nothing.
        kluster_environment_state="unchanged",
        kluster_image_state="absent",
        kluster_image_settings={"environments": {"taken": {}}},
    ).split("Was refused")
    for answer, (_, message) in zip(answers, mistakes, strict=True):
        assert message in answer
