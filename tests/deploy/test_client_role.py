"""What the client role writes for JupyterLab's Dask panel, as Dask then reads it."""

import json
import subprocess
import sys
from pathlib import Path

import dask.config

from kluster_runtime.extras.jupyterlab.site import sites_cluster

from ..harness import ROOT, run


def test_the_panels_config_yields_to_the_admins_own_and_can_be_removed(env, tmp_path):
    spec = {"groups": {"small": {"env": {"A": "it's: $HOME"}}, "big": {"cores": 8}}}
    own = "labextension: {default: {workers: 2}, factory: {module: other, class: Other}}"
    cases = {
        "plain": ("configure", {}),
        "spec": ("configure", {"kluster_client_jupyterlab_spec": spec}),
        "off": ("configure", {"kluster_client_jupyterlab": False}),
        "removed": ("remove", {}),
    }
    tasks = []
    for name, (step, variables) in cases.items():
        (folder := tmp_path / name).mkdir()
        if name != "plain":
            (folder / "dask.yaml").write_text(own)
            (folder / "00-kluster-jupyterlab.yaml").write_text("labextension: {old: 1}")
        role = {"name": "kluster_client", "tasks_from": step}
        tasks += [{"include_role": role, "vars": {"folder": str(folder), **variables}}]
    everywhere = {
        "ansible_python_interpreter": sys.executable,
        "kluster_runtime_dir": str(tmp_path / "runtime"),
        "kluster_client_gateway_url": "http://127.0.0.1:1",
        "kluster_client_config_dir": "{{ folder }}",
        "kluster_client_bin_dir": "",
        # As root, the role would prune this machine's own modules and kernels.
        "__kluster_client_is_root": False,
        "__kluster_client_share": str(tmp_path / "share"),
    }
    play = tmp_path / "play.json"
    play.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    ansible = Path(sys.executable).with_name("ansible-playbook"), "-ilocalhost,", "-clocal"
    run(*ansible, "-e", json.dumps(everywhere), play, cwd=ROOT, env=env, stdin=subprocess.DEVNULL)

    found = {it: dask.config.collect([str(tmp_path / it)], {})["labextension"] for it in cases}
    factory = {"module": sites_cluster.__module__, "class": sites_cluster.__name__}
    assert found["plain"] == {"factory": factory | {"spec": {}}}
    # The panel hands a class only args and kwargs.
    factory = {"module": "other", "class": "Other", "spec": spec}
    assert found["spec"] == {"factory": factory, "default": {"workers": 2}}
    # SCALE sets the first group.
    assert list(found["spec"]["factory"]["spec"]["groups"]) == ["small", "big"]
    for name in ("off", "removed"):
        assert [it.name for it in (tmp_path / name).glob("*jupyterlab*")] == []
        assert (tmp_path / name / "dask.yaml").read_text() == own
