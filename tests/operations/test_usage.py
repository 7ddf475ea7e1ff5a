import asyncio
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from kluster_runtime import SpecError
from kluster_runtime.control.accounting import usage
from kluster_runtime.control.model.identity import Caller, User
from kluster_runtime.control.model.reports import UseReport
from kluster_runtime.protocol import USER_SCOPE
from kluster_runtime.spec.usage import UsageQuery

HOUR = 3600
MARCH = datetime(2026, 3, 1, tzinfo=UTC).timestamp()
ADMIN = Caller(User("root"), "cli", admin=True)


@pytest.fixture
def report(store, sample):
    """Each cluster had a GPU for 4 hours, busy for 2, from an hour before March on."""
    owners = [
        (User("alice"), "cli"),
        (User("alice", "outside"), "cli"),
        *[(User("alice"), "etl")] * 120,
    ]
    for number, (user, app) in enumerate(owners):
        life = {"start_time": MARCH - HOUR, "stop_time": MARCH + 3 * HOUR}
        record = sample("ended", id=str(number), user=user, app=app, **life)
        for group in record.groups.values():
            group.job_seconds, group.use = 4 * HOUR, UseReport(threads=HOUR, gpus=2 * HOUR)
        record.groups["default"].use.peak = number
        store.save(record)

    def ask(caller, columns=slice(-2), **query):
        controller = SimpleNamespace(clusters={}, store=store)
        rows = asyncio.run(usage.report(controller, caller, UsageQuery.parse(query)))
        return [tuple(row.values())[columns] for row in rows]

    return ask


def test_each_sees_their_own_and_an_admin_everyones(report):
    assert report(Caller(User("alice"), "cli")) == [
        ("alice", "cli", "default", 1, 4, 1, 4, 2),
        ("alice", "cli", "scheduler", 1, 4, 0, 0, 0),
    ]
    login = Caller(User("alice"), "cli", frozenset({USER_SCOPE}))
    assert report(login, by="app") == [("cli", 1, 8, 1, 4, 2), ("etl", 120, 960, 120, 480, 240)]
    assert report(Caller(User("bob"), "cli")) == []
    assert [it[:2] for it in report(ADMIN, by="user")] == [("alice", 121), ("alice of outside", 1)]


def test_memory_held_is_summed_and_the_peak_is_the_largest_known(report):
    rows = report(ADMIN, slice(None), by="group")
    assert [(it[0], *it[-2:]) for it in rows] == [("default", 976, 121), ("scheduler", 976, None)]


def test_clusters_of_one_name_have_a_row_each(report):
    rows = report(ADMIN, by="cluster")
    assert (len(rows), rows[0]) == (122, ("ended", "0", 1, 8, 1, 4, 2))


def test_periods_share_out_a_cluster_that_spans_them(report):
    def gpu_hours(**period):
        return [it[-2] for it in report(Caller(User("alice"), "cli"), by="user", **period)]

    assert (gpu_hours(until="2026-03"), gpu_hours(since="2026-03-01")) == ([1], [3])
    assert gpu_hours(since="2026-03-01 01:00", until="2026-03-01T04:00+02:00") == [1]
    assert (
        gpu_hours(since="2026-03-02") == gpu_hours(until="2026-02") == gpu_hours(since="1h") == []
    )


@pytest.mark.parametrize(
    "query",
    [
        *({"since": it} for it in ("", "2026", "30", "12:00:00", "03/04/2026", "2026-13", "never")),
        {"since": "2026-04", "until": "2026-03"},
        {"by": "queue"},
    ],
)
def test_an_unclear_query_is_refused(query):
    with pytest.raises(SpecError, match=f"^{list(query)[-1]}: "):
        UsageQuery.parse(query)
