"""The monitoring role's rules, and its edit of a site's config."""

import re
import runpy
import shutil

import pytest
import yaml

from ..conftest import need
from ..harness import ROOT, run

FILES = ROOT / "roles/kluster_monitoring/files"
RULES = yaml.safe_load((FILES / "alerts.yml").read_text())["groups"][0]["rules"]
ENTRIES = {
    "rule_files": "/k/alerts.yml",
    "scrape_configs": {"job_name": "kluster", "scheme": "https"},
}
edit = runpy.run_path(str(FILES / "edit_config.py"))["edit"]

# For each alert: a minute at which it fires, and each series when all is well and when not.
CASES = {
    "KlusterDown": (5, {"up{}": ("1 1 1 1 0 0", "1 1 0 0 0 0")}),
    "KlusterRestarting": (5, {"process_start_time_seconds{}": ("1 1 2 2 3 3", "1 2 3 4 5 6")}),
    "KlusterStoreFailing": (5, {'kluster_ready{part="store"}': ("1 0 1 1 1 0", "1 1 0x3")}),
    "KlusterBackendFailing": (9, {'kluster_ready{part="backend"}': ("1x6 0x2", "1 0x8")}),
    "KlusterPollsFailing": (20, {'kluster_failures_total{kind="poll"}': ("0x9 8x10", "0+2x20")}),
    "KlusterJobsLeft": (20, {'kluster_failures_total{kind="cleanup"}': ("3x20", "0x9 1x10")}),
    "KlusterStateDiskLow": (9, {"kluster_state_free_bytes{}": ("6e8x9", "4e8x9")}),
    "KlusterLoopSlow": (9, {"kluster_loop_delay_seconds{}": ("0.1x7 30 30", "6x9")}),
    "KlusterSchedulersSilent": (15, {"kluster_silent_clusters{}": ("0x12 9x2", "1x15")}),
    "KlusterClustersFailing": (
        20,
        {'kluster_failures_total{kind="cluster"}': ("90x10 0x4 1x4", "0+1x20")},
    ),
    "KlusterJobsFailing": (
        40,
        {
            'kluster_failures_total{kind="submit"}': ("0+1x40", "0+1x40"),
            'kluster_failures_total{kind="worker"}': ("0x35 99x4", "0+1x40"),
            'kluster_failures_total{kind="poll"}': ("0+9x40", "0x40"),
        },
    ),
    "KlusterQueueSlow": (1, {"kluster_longest_pending_seconds{}": ("3600x1", "15000x1")}),
    "KlusterGpusIdle": (
        180,
        {
            "kluster_gpu_held_seconds_total{}": ("0+60x180", "0+60x180"),
            "kluster_gpu_busy_seconds_total{}": ("0+30x180", "0+3x180"),
        },
    ),
}


def test_each_alert_fires_on_its_fault_and_not_otherwise(tmp_path):
    need(shutil.which("promtool"), "promtool")
    tests = []
    for rule in RULES:
        minute, series = CASES[rule["alert"]]
        own = dict(re.findall(r'(\w+)="(\w+)"', next(iter(series)))) if len(series) == 1 else {}
        labels = {"job": "kluster", **own, **rule["labels"]}
        for fires in (False, True):
            inputs = [
                {"series": name.replace("{", '{job="kluster",'), "values": values[fires]}
                for name, values in series.items()
            ]
            expected = [{"exp_labels": labels, "exp_annotations": rule["annotations"]}] * fires
            check = {"alertname": rule["alert"], "eval_time": f"{minute}m", "exp_alerts": expected}
            tests.append({"interval": "1m", "input_series": inputs, "alert_rule_test": [check]})
    file = tmp_path / "tests.yml"
    file.write_text(yaml.dump({"rule_files": [str(FILES / "alerts.yml")], "tests": tests}))
    assert "SUCCESS" in run("promtool", "test", "rules", file).stdout


def test_the_manual_explains_each_alert():
    page = (ROOT / "docs/admins/troubleshoot.md").read_text()
    assert set(re.findall(r"`(Kluster[A-Z]\w+)`", page)) == {rule["alert"] for rule in RULES}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# Nothing yet.\n",
        "rule_files:\n  # - first.yml\n\nscrape_configs: # Ours\n  # Itself.\n  - job_name: a\n",
        "scrape_configs:\n- job_name: a\n  params: {x: [y]}\nrule_files:\n    - a.yml\n",
        "rule_files: []\nscrape_configs: [\n  {job_name: a},\n]\n",
        "---\n'rule_files': [a.yml, \"b.yml\"] # Zürich\n",
        "\ufeffrule_files: [a.yml]\r\nscrape_configs:\r\n  - job_name: a\r\n",
        "scrape_configs:\n  - &first\n    job_name: a\n  - <<: *first\n    job_name: b\n",
    ],
)
def test_a_config_gains_the_entries_once_and_comes_back_byte_for_byte(text):
    before, edited = yaml.safe_load(text) or {}, edit(text, ENTRIES)
    lists = {key: [item, *(before.get(key) or [])] for key, item in ENTRIES.items()}
    assert yaml.safe_load(edited) == before | lists
    assert edit(edited, ENTRIES) == edited
    assert edit(edit(edited, ENTRIES | {"rule_files": "other"}), {}) == text


def test_a_config_may_lack_its_last_line_break():
    assert yaml.safe_load(edit("rule_files:\n- a", ENTRIES))["rule_files"] == ["/k/alerts.yml", "a"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("scrape_configs: [{job_name: kluster}]", "a job kluster of its own"),
        ("rule_files: a.yml", "a list under rule_files"),
        ("rule_files: null", "make it a plain list"),
        ('{"global": {}}', "make it a plain list"),
    ],
)
def test_a_config_that_cannot_be_edited_safely_is_refused(text, words):
    with pytest.raises(ValueError, match=words):
        edit(text, ENTRIES)
