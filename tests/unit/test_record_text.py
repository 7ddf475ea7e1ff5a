"""A stored record opens under earlier and later releases of its format."""

import json

import pytest
from pydantic import ValidationError

from kluster_runtime.control.model import jobs
from kluster_runtime.control.storage.record_text import read_record, record_text
from kluster_runtime.spec.cluster import Environment
from kluster_runtime.spec.units import Auto

from .records import running_cluster


@pytest.fixture
def record():
    record = running_cluster(jobs.external("default.1", "default", 0)).record
    record.spec = record.spec.with_shape("default", ahead=False, working_directory="/work")
    return record


def test_a_record_comes_back_whole(record):
    read = read_record(record_text(record))
    assert read.model_dump_json() == record.model_dump_json()
    assert isinstance(read.spec.groups["default"].idle_timeout, Auto)


def test_directives_that_the_first_release_refuses_are_kept_out_of_its_sight(record):
    record.spec = record.spec.with_shape("default", directives=["requirements = Memory > 9"])
    assert ">" not in json.dumps(json.loads(record_text(record))["spec"])
    assert read_record(record_text(record)).spec == record.spec


@pytest.mark.parametrize(
    "keys", [{"conda": "science"}, {"dask": "2026.7.1", "requirements": {"lines": ["--pre", "a"]}}]
)
def test_an_environment_that_the_first_release_lacks_is_one_that_it_cannot_start(record, keys):
    chosen = Environment.parse(keys)
    record.spec = record.spec.changed(environment=chosen).with_shape("default", environment=chosen)
    seen = json.loads(record_text(record))["spec"]
    for part in (seen, seen["groups"]["default"]):
        assert list(part["environment"]) == ["python"]
        assert "later-release" in part["environment"]["python"]
    assert read_record(record_text(record)).spec == record.spec


def test_a_later_releases_additions_are_ignored_and_the_user_is_told(record):
    data = json.loads(record_text(record)) | {"novelty": 1}
    data["groups"]["default"]["novelty"] = data["jobs"]["default.1"]["novelty"] = 1
    data["spec_additions"][""] |= {"priority": 3, "unset": None}
    data["spec_additions"]["default"] |= {"racks": 2, "idle_timeout": "learned"}
    read = read_record(json.dumps(data))
    group = read.spec.groups["default"]
    assert (group.ahead, group.working_directory, group.idle_timeout) == (False, "/work", 30)
    (notice,) = read.events
    assert notice.text.endswith("priority, groups.default.idle_timeout, groups.default.racks")


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"spec": 1}', '{"spec": {"groups": []}}'])
def test_damage_is_refused(text):
    with pytest.raises(ValidationError):
        read_record(text)
