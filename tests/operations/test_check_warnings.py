"""`kluster gateway check` warns of groups and GPU types that the site does not have."""

import os

import pytest

from kluster_runtime.backends.slurm.replies import gpu_types

from ..harness import Site

PROFILES = {"big": {"user_groups": ["root", "rooot"]}}


def warnings(site, *options):
    done = site.gateway("check", *options)
    assert done.stdout.startswith("The config is valid")
    return done.stderr.splitlines()


@pytest.mark.parametrize("claim", [None, "groups"])
def test_an_unknown_group_is_warned_of_unless_a_token_may_name_it(tmp_path, claim):
    issuer = {"issuer": "https://127.0.0.1:1", "audience": None, "groups_claim": claim}
    site = Site(tmp_path, profiles=PROFILES, auth={"issuers": [issuer]}, trust_all_users=True)
    text = "profiles.big.user_groups: this host has no Unix group 'rooot'; the nearest is root"
    assert warnings(site) == ([] if claim else [f"Warning: {text}"])


def test_a_gpu_type_that_slurm_lacks_is_warned_of(tmp_path, slurm):
    types = {"good": "a100", "typo": "a10", "capital": "A100"}
    profiles = {name: {"gpus": 1, "gpu_type": it} for name, it in types.items()}
    profiles["elsewhere"] = {"gpus": 1, "gpu_type": "h100", "backend": "local"}
    site = Site(
        tmp_path,
        backend="slurm",
        backends={"local": {}},
        command_env={"SLURM_CONF": os.environ["SLURM_CONF"]},
        profiles=profiles,
        defaults={"group": {"gpus": 1, "gpu_type": "v100"}},
        allow={"gpu_types": ["a100", "l40"]},
    )
    assert warnings(site) == []
    assert warnings(site, "--backend") == [
        f"Warning: {key}: slurm has no GPU type {typed!r}; the nearest is a100"
        for key, typed in {
            "profiles.capital.gpu_type": "A100",
            "profiles.typo.gpu_type": "a10",
            "defaults.group.gpu_type": "v100",
            "allow.gpu_types": "l40",
        }.items()
    ]


@pytest.mark.parametrize(
    ("gres", "expected"),
    [
        ("gpu:a100:4(S:0,2-3),gpu:1g.5gb:7(S:1),shard:t4:8", {"a100", "1g.5gb"}),
        ("gpu:4(S:0-1),gpu:no_consume:2", set()),
        ("gpu:2080:no_consume:1", {"2080"}),
        ("(null)", set()),
    ],
)
def test_slurms_gpu_types_are_read(gres, expected):
    assert gpu_types(f"NodeName=n1 Arch=x86_64 Gres={gres} NodeAddr=n1\n") == expected


def test_hidden_nodes_say_nothing_of_gpu_types():
    assert gpu_types("No nodes in the system\n") is None
