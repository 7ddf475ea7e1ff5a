"""A misspelt role variable is refused, and a site's own variables are left alone."""

import pytest

from plugins.action.kluster_check import check_spelling

from ..harness import ROOT


def check(**variables):
    return check_spelling(variables, ROOT / "roles")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("kluster_gateway_prot", "kluster_gateway_port"),
        ("kluster_gatway_port", "kluster_gateway_port"),
        ("klustr_gateway_port", "kluster_gateway_port"),
        ("KLUSTER_GATEWAY_PORT", "kluster_gateway_port"),
        ("kluster_gateway_users_group", "kluster_gateway_user_group"),
        ("kluster_environment_package", "kluster_environment_packages"),
        ("kluster_slurm_qeue", "kluster_slurm_queue"),
    ],
)
def test_a_slip_is_refused_with_the_nearest_name(typed, meant):
    errors, _ = check(**{typed: 1})
    assert errors[0] == f"No role has the variable {typed}. Did you mean {meant}?"


@pytest.mark.parametrize("name", ["kluster_slurm_partition", "kluster_gateway_rack"])
def test_another_name_with_a_roles_prefix_gets_a_warning(name):
    assert check(**{name: 1}) == ([], [f"No role has the variable {name}, so it changes nothing."])


@pytest.mark.parametrize(
    "variables",
    [
        {"kluster_gateway_port": 1, "kluster_gateway_url": "set by a role"},
        {
            "kluster_site": "ours",
            "cluster_gateway_host": "ours",
            "vault_kluster_gateway_tls_key": "ours",
        },
        {"kluster_gateway_ports": [1], "kluster_gateway_port": "{{ kluster_gateway_ports[0] }}"},
        {"kluster_gateway_ports": [1], "kluster_runtime_own_variables": ["kluster_gateway_ports"]},
    ],
)
def test_real_variables_and_a_sites_own_pass_in_silence(variables):
    assert check(**variables) == ([], [])
