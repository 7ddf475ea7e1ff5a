import time
from pathlib import Path

import yaml

WORKED_INVENTORY = Path(__file__).parents[3] / "inventories/htcondor/hosts.yml"
NOBODY = 65534


def test_a_user_computes_on_a_node_that_cannot_read_her_home(gateway, compute_on):
    found = compute_on(gateway)
    places = [(it["host"], it["uid"], it["home"]) for it in found.values()]
    assert places == [("compute", NOBODY, False)] * 2


def test_the_jobs_are_hers_and_leave_the_queue(gateway):
    deadline = time.monotonic() + 60
    while left := gateway.check_output("condor_q -allusers -af ClusterId JobStatus"):
        assert time.monotonic() < deadline, left
        time.sleep(1)
    assert set(gateway.check_output("condor_history -af Owner").split()) == {"alice"}


def test_the_roles_variables_reach_a_job_beside_the_users_own(gateway, compute_on):
    own = 'Machine == "compute"'
    found = compute_on(gateway, groups={"own": {"directives": [f"requirements = {own}"]}})
    ad = found["worker"]["job_ad"]
    for line in ('AcctGroup = "0123"', 'Site = "test"', "(TotalCpus >= 2)", f"({own})"):
        assert line.lower() in ad.lower()


def test_the_log_of_a_failed_job_comes_back(gateway, compute_on):
    found = compute_on(gateway, scheduler={"setup": ["echo on $HOSTNAME", "false"]})
    assert "on compute" in found["error"]


def test_a_python_that_only_the_access_point_has_is_named_with_the_remedy(gateway, compute_on):
    error = compute_on(gateway, environment={"python": "/opt/kluster/venv/bin/python"})["error"]
    assert "compute cannot see /opt/kluster/venv/bin/python; set environment to an image" in error


def test_the_worked_inventory_keeps_schedulers_on_the_access_point(gateway, compute_on, playbook):
    config = yaml.safe_load(WORKED_INVENTORY.read_text())["all"]["vars"]["kluster_gateway_config"]
    only_it = "playbooks/site.yml", "--limit=gateway", "--tags=kluster_gateway"
    try:
        playbook(*only_it, kluster_gateway_config=config)
        found = compute_on(gateway)
    finally:
        playbook(*only_it)
    places = {name: (it["host"], it["uid"]) for name, it in found.items()}
    assert places == {"scheduler": ("gateway", 2001), "worker": ("compute", NOBODY)}
