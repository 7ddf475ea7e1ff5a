"""How a range of ports is written, and which range each job gets."""

import pytest
import yaml

from kluster_runtime import SpecError
from kluster_runtime.agent.startup.ports import PortRange
from kluster_runtime.backends import make_backend
from kluster_runtime.spec.cluster import load_spec
from kluster_runtime.spec.effective import effective_spec
from kluster_runtime.spec.policy import Policy

WRITTEN = ["20000-20100", "20000:20100", "'20000:20100'", "[20000, 20100]", "20000 - 20100"]


def in_effect(spec, **site):
    policy = Policy.parse({"backend": "local", **site})
    kinds = {name: make_backend(kind) for name, kind in policy.backend_kinds().items()}
    shapes = effective_spec(load_spec(spec), policy, kinds).shapes()
    return {name: shape.ports for name, shape in shapes.items()}


@pytest.mark.parametrize("typed", [*WRITTEN, "20000\u201320100", "20000..20100"])
def test_a_range_is_read_as_typed_and_after_another_yaml_reader(tmp_path, typed):
    (file := tmp_path / "spec.yml").write_text(f"ports: {typed}", encoding="utf-8")
    assert load_spec(file).ports == load_spec(yaml.safe_load(f"ports: {typed}")).ports
    assert load_spec(file).ports == "20000:20100"


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (yaml.safe_load("20:30"), "one port"),
        ("20:30", "only root"),
        ("20100-20000", "the first and the last"),
        ("20000-70000", "the first and the last"),
        ("20000,20100", "the first and the last"),
        ([20000, 20001, 20002], "the first and the last"),
        (True, "the first and the last"),
    ],
)
def test_what_is_no_range_is_refused(value, words):
    with pytest.raises(SpecError, match=f"ports: .*{words}"):
        load_spec(ports=value)


def test_the_nearest_range_holds():
    spec = {"groups": {"a": {}, "b": {"ports": "2010-2020"}, "c": {"backend": "far"}}}
    site = {"ports": "2000-2999", "backends": {"far": {"kind": "local", "ports": "2500-3999"}}}
    own = {"scheduler": "2000:2999", "a": "2000:2999", "b": "2010:2020", "c": "2500:3999"}
    assert in_effect(spec, **site) == own
    narrowed = dict.fromkeys(own, "2600:2700") | {"b": "2010:2020"}
    assert in_effect(spec | {"ports": "2600-2700"}, **site) == narrowed


@pytest.mark.parametrize(
    "spec",
    [
        {"ports": "1999-2100"},
        {"scheduler": {"ports": "2900-3000"}},
        {"nanny_port": 3000},
        {"profile": "outside"},
    ],
)
def test_nothing_leaves_the_sites_range(spec):
    with pytest.raises(SpecError, match="is not within this site's ports, 2000:2999"):
        in_effect(spec, ports="2000-2999", profiles={"outside": {"ports": "4000-4100"}})


def test_a_range_too_small_for_one_job_is_refused():
    with pytest.raises(SpecError, match="ports: one job needs 6 ports"):
        in_effect({"processes": 3}, ports="2000-2004")


def test_a_nanny_takes_its_workers_own_port_last():
    tries = PortRange("2000:2009", spare="2003").tries()
    assert [next(tries) for _ in range(10)][-1] == 2003
