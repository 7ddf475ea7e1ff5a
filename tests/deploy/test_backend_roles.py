"""What the backends' roles hand the gateway. No batch system is asked."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from kluster_runtime.control.reconcile.backends import Backends
from kluster_runtime.spec.cluster import ClusterSpec
from kluster_runtime.spec.effective import effective_spec
from kluster_runtime.spec.site import load_site

from ..harness import ROOT, run


@pytest.fixture
def configure(tmp_path, env):
    """Gives the site config and the warnings of a worked inventory, with more roles beside it."""

    def call(*backends, **variables):
        files = [
            f"{ROOT}/roles/kluster_{role}/{kind}/main.yml"
            for role in ("runtime", "gateway", *backends)
            for kind in ("defaults", "vars")
        ]
        # As a role's defaults do, they give way to the inventory.
        (role := tmp_path / "site").mkdir()
        for kind in ("defaults", "vars"):
            (role / kind / "main").mkdir(parents=True)
            for at, file in enumerate(it for it in files if f"/{kind}/" in it):
                (role / kind / "main" / f"{at}.yml").symlink_to(file)
        template = f"{ROOT}/roles/kluster_gateway/templates/gateway.yml.j2"
        tasks = [
            {"include_role": {"name": "kluster_gateway", "tasks_from": "preflight"}},
            {"template": {"src": template, "dest": str(tmp_path / "gateway.yml")}},
        ]
        play = {"hosts": "kluster_gateway", "gather_facts": False, "roles": [str(role)]}
        (tmp_path / "play.json").write_text(json.dumps([play | {"tasks": tasks}]))
        variables |= {
            "ansible_become": False,
            "ansible_python_interpreter": sys.executable,
            "kluster_runtime_release": "1",
            "kluster_gateway_service": "process",
            "kluster_gateway_user_group": "",
            "kluster_gateway_backends": [f"{{{{ kluster_{it}_settings }}}}" for it in backends],
        }
        done = run(
            Path(sys.executable).with_name("ansible-playbook"),
            *("-clocal", "-i", ROOT / "inventories" / backends[-1], "-e", json.dumps(variables)),
            tmp_path / "play.json",
            cwd=ROOT,
            env=env,
            stdin=subprocess.DEVNULL,
        )
        return load_site(tmp_path / "gateway.yml", converted=True), " ".join(done.stderr.split())

    return call


def spec_on(site, **keys):
    return effective_spec(ClusterSpec.parse(keys), site, Backends(site).kinds)


def test_on_htcondor_only_workers_get_the_pools_defaults(configure):
    site, warnings = configure("htcondor")
    spec = spec_on(site)
    group, scheduler = spec.groups["default"], spec.scheduler
    assert (group.backend, group.account) == ("htcondor", "group_physics")
    assert list(group.directives) == ["requirements = OpSysMajorVer >= 9"]
    assert (scheduler.backend, scheduler.account, list(scheduler.directives)) == ("local", None, [])
    assert "replace" not in warnings


def test_on_lsf_the_commands_get_their_folders_and_do_not_retry(configure):
    site, _ = configure("lsf")
    release = "/shared/lsf/10.1/linux3.10-glibc2.17-x86_64"
    assert site.command_env == {
        "PATH": f"{release}/bin:/usr/local/bin:/usr/bin:/bin",
        "LSF_ENVDIR": "/shared/lsf/conf",
        "LSF_BINDIR": f"{release}/bin",
        "LSF_SERVERDIR": f"{release}/etc",
        "LSF_LIBDIR": f"{release}/lib",
        "LSB_NTRIES": "1",
    }
    assert spec_on(site).groups["default"].queue == "normal"


def test_grid_engine_and_pbs_each_find_their_own_qsub(configure):
    site, _ = configure("pbs", "gridengine", kluster_gridengine_gpu_resource="card")
    assert site.command_env == {
        "PATH": "/opt/sge/bin/lx-amd64:/usr/local/bin:/usr/bin:/bin",
        "SGE_ROOT": "/opt/sge",
        "SGE_CELL": "default",
    }
    assert site.backends["pbs"].command_env == {"PATH": "/opt/pbs/bin:/usr/local/bin:/usr/bin:/bin"}
    group = spec_on(site).groups["default"]
    assert (group.queue, list(group.directives)) == ("all.q", ["-l card={gpus}"])


def test_directives_that_replace_a_roles_own_get_a_warning(configure):
    config = {"defaults": {"group": {"directives": ["priority = 1"]}}}
    _, warnings = configure("htcondor", kluster_gateway_config=config)
    assert "so no job gets requirements = OpSysMajorVer >= 9." in warnings
