"""Finding and activating a conda environment. These are made by hand, with conda's layout."""

import json
import shutil

import pytest

from kluster_runtime import SpecError
from kluster_runtime.personal.spec import validate_offline
from kluster_runtime.spec.cluster import load_spec

from ..harness import ROOT, run
from ..packages import like_conda

SCRIPT = ROOT / "kluster_runtime/agent/startup/activate-conda.sh"
SHOW = "import json, os, sys; print(json.dumps([sys.prefix, dict(os.environ)]))"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """An installation that nothing leads to, with the environment `sci`."""
    root = tmp_path_factory.mktemp("apps") / "it's $(conda)"
    for prefix in (root, root / "envs/sci"):
        like_conda(prefix)
    (root / "bin/conda").touch(0o755)
    return root


@pytest.fixture
def activate(tmp_path):
    def activate(wanted, **variables):
        env = {"HOME": tmp_path, "PATH": "/usr/bin:/bin"} | variables
        done = run("bash", SCRIPT, wanted, "-c", SHOW, env=env, check=False)
        return done.stderr if done.returncode else json.loads(done.stdout)

    return activate


def test_a_name_is_found_by_whatever_leads_to_its_installation(activate, root, tmp_path):
    prefix = str(root / "envs/sci")
    assert "has no environment named sci" in activate("sci")
    (program := tmp_path / "micromamba").write_text(
        f"#!/bin/sh\ncat <<'END'\n{json.dumps({'envs': [prefix]}, indent=2)}\nEND"
    )
    program.chmod(0o755)
    for variables in (
        {"PATH": f"{root}/bin:/usr/bin:/bin"},
        {"CONDA_EXE": root / "bin/conda"},
        {"MAMBA_ROOT_PREFIX": root},
        {"CONDA_ENVS_PATH": f"/nowhere:{root}/envs"},
        {"MAMBA_EXE": program},
    ):
        assert activate("sci", **variables)[0] == prefix
    assert activate("base", MAMBA_ROOT_PREFIX=root)[0] == str(root)
    assert activate("$APPS/envs/sci", APPS=root)[0] == prefix
    assert activate("~/envs/sci/", HOME=root)[0] == prefix

    (tmp_path / ".conda").mkdir()
    (known := tmp_path / ".conda/environments.txt").write_text(f"/removed/sci\n{prefix}\n")
    assert activate("sci")[0] == prefix
    assert f"named si (it has {prefix}); give the prefix" in activate("si")
    (tmp_path / "other/sci/conda-meta").mkdir(parents=True)
    known.write_text(f"{prefix}\n{tmp_path}/other/sci\n")
    assert "sci could be" in activate("sci")


def test_it_is_activated_in_place_of_the_one_that_was(activate, root, tmp_path):
    prefix = shutil.copytree(root / "envs/sci", tmp_path / "envs/sci", symlinks=True)
    (prefix / "conda-meta/state").write_text(json.dumps({"env_vars": {"OWN": "it's $(id)"}}))
    (prefix / "etc/conda/env_vars.d").mkdir()
    (prefix / "etc/conda/env_vars.d/a.json").write_text('{"OWN": "lost", "DECLARED": 1}')
    (undo := tmp_path / "old/etc/conda/deactivate.d").mkdir(parents=True)
    (undo / "a.sh").write_text("unset OLD")
    before = {"CONDA_PREFIX": tmp_path / "old", "OLD": "1", "PATH": f"{tmp_path}/old/bin:/bin"}
    _, found = activate(prefix, **before)
    assert found.items() >= {
        ("PATH", f"{prefix}/bin:/bin"), ("CONDA_PREFIX", str(prefix)), ("CONDA_DEFAULT_ENV", "sci"),
        ("GREETING", f"from {prefix}"), ("OWN", "it's $(id)"), ("DECLARED", "1"),
    }  # fmt: skip
    assert "OLD" not in found


def test_a_prefix_that_will_not_do_says_why(activate, tmp_path):
    assert "cannot see /no/such" in activate("/no/such")
    assert "SCRATCH is not set" in activate("${SCRATCH}/env")
    assert "is no conda environment; for another kind, give {python" in activate(tmp_path)
    (tmp_path / "conda-meta").mkdir()
    assert "has no Python and no Dask" in activate(tmp_path)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"environment": {"conda": "environment.yml"}}, "create it, and give its name"),
        ({"environment": {"conda": "a; rm b"}}, "is not a conda environment"),
        ({"environment": {"conda": "a", "dask": "2026.7.1"}}, "is a whole environment"),
        ({"environment": {"conda": "a", "image": "a.sif"}}, "give its Python as python: PATH"),
        ({"environment": {"conda": "a"}, "backend": "kubernetes"}, "give {image: REF, python"),
    ],
)
def test_what_cannot_work_is_refused(keys, message):
    with pytest.raises(SpecError, match=message):
        validate_offline(load_spec(**keys))
