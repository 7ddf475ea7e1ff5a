"""A scheduler's reports are the user's to write."""

import json

from hypothesis import strategies as st
from pydantic import ValidationError

from kluster_runtime.control.accounting.delays import Delay
from kluster_runtime.control.model.description import describe
from kluster_runtime.control.model.records import ClusterRecord, Intent, Job
from kluster_runtime.control.model.reports import MESSAGE
from kluster_runtime.control.reconcile.snapshot import snapshot
from kluster_runtime.scaling.model import Amount, Submit
from kluster_runtime.scaling.plan import plan

from ..unit.records import running_cluster
from .values import for_any, text

JOB = "default.1.0"
numbers = st.sampled_from([0, 1, 2**63 - 1]) | st.integers(0, 99)
seconds = st.floats(0, 1e14)
workers = st.fixed_dictionaries(
    dict.fromkeys(("busy", "needed", "actors", "shuffling"), st.booleans())
    | {"started": st.none() | seconds, "results": numbers, "bytes": numbers}
)
amounts = st.floats(allow_nan=False, allow_infinity=False)
needs = st.dictionaries(st.sampled_from(["memory", "GPU", "group:default"]) | text, amounts)
drains = st.fixed_dictionaries({"state": st.sampled_from(["done", "failed"]), "reason": text})
stages = st.fixed_dictionaries(
    dict.fromkeys(("ready", "waiting", "running", "held"), numbers)
    | dict.fromkeys(("seconds", "new_for"), st.none() | seconds)
    | dict.fromkeys(("needs", "held_for"), st.just({}) | needs)
    | {"inputs": st.dictionaries(numbers, seconds, max_size=2), "spent": seconds}
)
reports = st.fixed_dictionaries(
    {
        "op": st.just("report"),
        "demand": st.lists(st.fixed_dictionaries({"needs": needs, "tasks": numbers}), max_size=3),
        "stages": st.lists(stages, max_size=3),
        "workers": st.dictionaries(st.just(f"{JOB}.0") | text, workers, max_size=3),
        "drains": st.dictionaries(st.just(JOB) | text, drains, max_size=2),
        "use": st.fixed_dictionaries({"default": st.fixed_dictionaries({"longest": seconds})}),
    }
)


@for_any(st.lists(reports, max_size=3), st.sampled_from(Intent))
def test_no_report_passes_a_limit_or_spoils_the_record(sent, intent):
    job = Job(name=JOB, group="default", tag="t", index=0, id="7", since=0, submitted_at=0)
    job.intent, cluster = intent, running_cluster(job)
    cluster.record.groups["default"].maximum = 50
    cluster.delays["default"] = Delay(20, "own jobs")
    for now, report in enumerate(sent, start=100):
        try:
            cluster.apply_report(MESSAGE.validate_json(json.dumps(report)), now)
        except ValidationError:
            continue
        actions = plan(snapshot(cluster, now, {}, Amount(3, 2**40, 0), 100))
        assert sum(action.jobs for action in actions if isinstance(action, Submit)) <= 3
        json.dumps(describe(cluster, now), allow_nan=False)
        stored = cluster.record.model_dump_json()
        assert ClusterRecord.model_validate_json(stored).model_dump_json() == stored
