"""Each role's example does what its README says, with no other role's help."""

import os

ROLE = os.environ.get("ROLE", "kluster_runtime")
# A command for the host, and what it prints.
PROOFS = {
    "kluster_runtime": ("/opt/kluster/venv/bin/python -c 'import kluster_runtime, pandas'", ""),
    "kluster_environment": ("/shared/apps/kluster/cpu/bin/kluster --help", "A Dask cluster"),
    "kluster_client": ("/opt/kluster/venv/bin/dask config get kluster.gateway", "example.org"),
    "kluster_gateway": ("kluster gateway status", "The gateway answers"),
    "kluster_monitoring": ("promtool check config /etc/prometheus/prometheus.yml", "alerts.yml"),
}


def test_the_example_has_its_effect(gateway, playbook, scratch):
    if ROLE in PROOFS:
        command, words = PROOFS[ROLE]
        assert words in gateway.check_output(command)
    else:
        wrong = {f"{ROLE}_{'requirements' if ROLE == 'kluster_htcondor' else 'queue'}": "nope("}
        assert "nope(" in playbook(scratch / "example.yml", fails=True, **wrong)
