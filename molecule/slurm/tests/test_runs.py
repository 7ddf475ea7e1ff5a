"""A run that is cut down, or that finds something broken or misspelt."""

import re

import pytest

SITE = "playbooks/site.yml"
TAGS = ["kluster_slurm", "kluster_runtime", "kluster_environment", "kluster_gateway"]


@pytest.mark.parametrize(
    "option",
    [f"--tags={it}" for it in [*TAGS, "kluster_client", "verify"]]
    + [f"--limit={it}" for it in ("controller", "gateway")],
)
def test_each_tag_and_limit_works_alone(playbook, option):
    assert set(re.findall(r"changed=\d+", playbook(SITE, option))) == {"changed=0"}


def test_a_login_node_alone_gets_all_that_it_lacks(playbook, login_node):
    files = "/etc/dask/* /etc/lmod/modules/kluster/* /usr/local/share/jupyter/kernels/*/*"
    before = login_node.check_output(f"sha1sum {files}")
    login_node.check_output(f"rm {files}")
    playbook(SITE, "--limit=controller")
    assert login_node.check_output(f"sha1sum {files}") == before


def test_what_has_gone_missing_is_installed_again(playbook, gateway):
    runtime, cpu = (
        f"{it}/lib/*/site-packages" for it in ("/opt/kluster/venv", "/shared/kluster/cpu")
    )
    gateway.check_output("/opt/kluster/venv/bin/pip uninstall --yes click")
    gateway.check_output(f"rm -r {runtime}/kluster_runtime/spec {cpu}/toolz/itertoolz.py")
    assert gateway.run("kluster --version").failed
    assert "repaired click==" in playbook(SITE, "--check", "--diff", "--tags=kluster_runtime")
    assert "got 5050" in playbook(SITE)


def test_a_misspelt_variable_is_refused(playbook):
    output = playbook(SITE, fails=True, kluster_gateway_prot=9000)
    assert "kluster_gateway_prot. Did you mean kluster_gateway_port?" in output
    assert "changed=0" in output


def test_a_profile_that_no_one_can_use_gets_a_warning(playbook):
    profiles = {"big": {"user_groups": ["phisics"]}, "fast": {"gpus": 1, "gpu_type": "h900"}}
    output = playbook(SITE, "--tags=kluster_gateway", kluster_gateway_config={"profiles": profiles})
    assert re.search(r"\[WARNING\]: profiles.big[^[]*phisics[^[]*physics", output)
    assert re.search(r"\[WARNING\]: profiles.fast[^[]*h900", output)
    playbook(SITE, "--tags=kluster_gateway")
