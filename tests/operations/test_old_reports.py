"""Reports of clusters that ended under an earlier release say what is known, and no more."""

import json
import os
import shutil
from html.parser import HTMLParser
from types import SimpleNamespace

from kluster_runtime.client.report import Report, page
from kluster_runtime.control.accounting.report import report
from kluster_runtime.control.model.cluster import Cluster

from ..harness import kluster
from .conftest import SAMPLES

UNKNOWN = ("deaths", "out_of_memory", "longest_queue_wait")


def of_sample(sample):
    return report(Cluster(sample("ended"), 0), SimpleNamespace(), 0)


def test_a_stored_record_has_its_hours_and_its_wait(sample):
    group = of_sample(sample)["groups"]["default"]
    assert group["memory"] == {"asked": 2 * 2**30, "peak": None, "spilled": None}
    assert group["queue_wait"] > 0 < group["usage"]["gpu_hours"]["busy"]
    assert [group[key] for key in UNKNOWN] == [None] * 3
    assert (group["advice"], group["timeline"]) == ({}, [])


def test_a_personal_clusters_ending_has_its_hours(tmp_path):
    folder = shutil.copytree(SAMPLES / "1/personal", tmp_path / "personal")
    env = os.environ | {"DASK_KLUSTER__STATE_DIR": str(folder)}
    shown = kluster("report", "mine", "--json", "--html", tmp_path / "page", env=env).stdout
    group = json.loads(shown)["groups"]["default"]
    assert group["usage"]["core_hours"]["held"] > 0
    assert {*group["memory"].values(), group["queue_wait"], *map(group.get, UNKNOWN)} == {None}
    assert "unknown" in (tmp_path / "page").read_text()


def test_users_text_stays_text_in_the_page(sample):
    evil, tags = '</title></style><script>"', []
    shown = of_sample(sample)
    group = shown["groups"]["default"] | {"why": [evil], "advice": {"memory": evil}}
    shown = Report(shown | {"name": evil, "groups": {evil: group}})
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(page.as_page(shown) + shown._repr_html_())
    assert "pre" in tags and "script" not in tags
