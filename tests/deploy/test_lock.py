"""The lock agrees with pyproject.toml. If it does not, run `make lock UPGRADE=`."""

import re
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ..harness import ROOT

LOCK = (ROOT / "roles/kluster_runtime/files/requirements.txt").read_text()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
ASKED = [*PROJECT["project"]["dependencies"], *PROJECT["dependency-groups"]["roles"]]
# Each pin, with its hashes and the comment on who needs it.
ENTRIES = [
    (Requirement(head), rest) for head, rest in re.findall(r"(?m)^(\w.*) \\\n((?: .*\n)+)", LOCK)
]


def version_of(pin):
    (only,) = pin.specifier
    assert only.operator == "=="
    return only.version


@pytest.mark.parametrize("python", ["3.11.0", "3.12.0", "3.13.0"])
def test_it_has_one_fitting_pin_for_each_requirement(python):
    host = {"python_full_version": python, "sys_platform": "linux"}
    pins = [it for it, _ in ENTRIES if not it.marker or it.marker.evaluate(host)]
    for asked in map(Requirement, ASKED):
        (pin,) = [it for it in pins if it.name == canonicalize_name(asked.name)]
        assert version_of(pin) in asked.specifier, asked
        assert asked.extras <= pin.extras, asked


def test_it_has_nothing_that_is_no_longer_asked_for():
    direct = {pin.name for pin, rest in ENTRIES if "(pyproject.toml" in rest}
    assert direct == {canonicalize_name(Requirement(it).name) for it in ASKED}


def test_it_pins_the_dask_of_the_roles():
    defaults = yaml.safe_load((ROOT / "roles/kluster_runtime/defaults/main.yml").read_text())
    versions = {version_of(it) for it, _ in ENTRIES if it.name in ("dask", "distributed")}
    assert versions == {defaults["kluster_runtime_dask_version"]}


def test_every_line_is_a_pin_with_hashes_and_none_an_address():
    assert len(ENTRIES) == len(re.findall(r"(?m)^[^ #]", LOCK)) > len(ASKED)
    assert [pin for pin, rest in ENTRIES if "--hash=sha256:" not in rest] == []
    assert "/" not in LOCK
