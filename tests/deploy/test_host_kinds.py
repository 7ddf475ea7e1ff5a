"""What the roles do on EL8 and beside batch systems. The host's facts and dnf are stand-ins."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ..conftest import need
from ..harness import ROOT, run

EL8 = {"os_family": "RedHat", "distribution_major_version": "8", "user_uid": 0}
VARIABLES = [
    {"include_vars": f"{ROOT}/roles/kluster_{role}/{kind}/main.yml"}
    for role in ("runtime", "gateway")
    for kind in ("defaults", "vars")
]


@pytest.fixture
def ansible(tmp_path, env):
    """Runs a playbook on a host whose python3 is too old, and returns what dnf was asked."""
    (folder := tmp_path / "bin").mkdir()
    for name in ("sh", "sleep", "uname", "mkdir", "chmod", "rm", "ln"):
        (folder / name).symlink_to(shutil.which(name))
    install = f'echo "$@" >>{tmp_path}/dnf.log; ln -sf {sys.executable} {folder}/python3.12'
    for name, script in {"python3": "exit 1", "dnf": install}.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)

    def call(*arguments):
        program = Path(sys.executable).with_name("ansible-playbook")
        options = {"cwd": ROOT, "env": env | {"PATH": str(folder)}, "stdin": subprocess.DEVNULL}
        (log := tmp_path / "dnf.log").write_text("")
        said = run(program, "-clocal", *arguments, check=False, **options)
        return said.stdout, log.read_text().splitlines()

    return call


@pytest.fixture
def play(ansible, tmp_path):
    def call(*tasks, facts=EL8, **variables):
        variables |= {"ansible_python_interpreter": sys.executable, "ansible_facts": facts}
        playbook = [{"hosts": "all", "gather_facts": False, "tasks": tasks}]
        (tmp_path / "play.json").write_text(json.dumps(playbook))
        said, asked = ansible("-ilocalhost,", "-e", json.dumps(variables), tmp_path / "play.json")
        assert "failed=0" in said, said
        return asked

    return call


def test_a_host_with_only_an_old_python_gets_one_before_the_first_module(ansible, tmp_path):
    (hosts := tmp_path / "hosts").write_text("[kluster_gateway]\nel8\n[kluster_pbs]\nel8\n")
    only_pbs = ("-i", hosts, "--tags=kluster_pbs", f"-ekluster_pbs_bin_dir={tmp_path}")
    for expected in (["install -y python3.12"], []):
        said, asked = ansible(*only_pbs, "playbooks/site.yml")
        assert asked == expected
        assert said.index("Give Ansible a Python") < said.index("Ask PBS for its queues")


def test_on_el8_the_runtimes_python_is_installed_with_dnfs_command(play, tmp_path):
    system = {"python": f"{tmp_path}/bin/python3.12", "packages": ["python3.12", "python3.12-pip"]}
    python = {"include_role": {"name": "kluster_runtime", "tasks_from": "python"}}
    asked = play(python, __kluster_runtime_systems={"RedHat": system})
    assert asked == ["install -y python3.12 python3.12-pip"]


def test_a_missing_python_fails_a_run_with_the_remedy_and_not_a_check(ansible, tmp_path):
    role = {"role": "kluster_runtime", "kluster_runtime_python": f"{tmp_path}/missing"}
    (playbook := tmp_path / "play.json").write_text(json.dumps([{"hosts": "all", "roles": [role]}]))
    options = [f"-eansible_python_interpreter={sys.executable}", "-ilocalhost,", playbook]
    options += [f"-ekluster_runtime_dir={tmp_path}/runtime"]
    assert "failed=0" in ansible("--check", *options)[0]
    assert "give its path as kluster_runtime_python" in " ".join(ansible(*options)[0].split())


def test_on_el8_the_launchers_python_is_installed_with_dnfs_command(play, tmp_path):
    need(os.getuid() == 0 and Path("/usr/bin/sudo").exists(), "root and sudo")
    asked = play(
        {"include_role": {"name": "kluster_gateway", "tasks_from": "sudo"}},
        kluster_runtime_system_python=f"{tmp_path}/bin/python3.12",
    )
    assert asked == ["install -y python3.12"]


def rendered(play, folder, template, **variables):
    """A template of the gateway's role, with the roles' own variables."""
    source = str(ROOT / "roles/kluster_gateway/templates" / template)
    render = {"template": {"src": source, "dest": str(folder / "rendered")}}
    play(*VARIABLES, render, **{"kluster_gateway_user_group": "users", **variables})
    return (folder / "rendered").read_text()


@pytest.mark.parametrize("major", ["8", "9"])
def test_on_el8_the_launcher_does_not_use_python_3_6(play, tmp_path, major):
    facts = EL8 | {"distribution_major_version": major}
    config = rendered(play, tmp_path, "gateway.yml.j2", facts=facts, kluster_runtime_release="1")
    assert ("/usr/bin/python3.12" in config) == (major == "8")


@pytest.mark.parametrize(
    ("backends", "has_own_tmp", "runs_setuid_programs"),
    [
        (["slurm", "gridengine"], True, False),
        (["pbs"], False, True),
        (["htcondor", "slurm"], False, False),
        (["lsf", "slurm"], True, True),
    ],
)
def test_the_unit_allows_only_what_its_backends_need_to_sign_in(
    play, tmp_path, backends, has_own_tmp, runs_setuid_programs
):
    unit = rendered(
        play,
        tmp_path,
        "kluster-gateway.service.j2",
        kluster_gateway_backends=[{"backend": it} for it in backends],
        kluster_gateway_user_group="",
    ).splitlines()
    assert ("PrivateTmp=yes" in unit) == has_own_tmp
    assert ("NoNewPrivileges=yes" not in unit) == runs_setuid_programs
    assert ("CapabilityBoundingSet=CAP_NET_BIND_SERVICE" in unit) == runs_setuid_programs
    assert "DevicePolicy=closed" in unit
