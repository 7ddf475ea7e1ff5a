"""What the admin's page costs the gateway at a large site."""

import asyncio
import json
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from kluster_runtime.backends import slices
from kluster_runtime.control.model.cluster import Cluster
from kluster_runtime.control.model.identity import Caller, User
from kluster_runtime.control.model.records import Job, Status, unsaved_record
from kluster_runtime.control.reconcile.backends import Backends
from kluster_runtime.control.reconcile.controller import Controller
from kluster_runtime.control.service import Service
from kluster_runtime.control.storage.store import Store
from kluster_runtime.extras.console import site_view
from kluster_runtime.gateway.routes.api import IN_CONSOLE
from kluster_runtime.gateway.web import SERVICE
from kluster_runtime.spec.cluster import ClusterSpec
from kluster_runtime.spec.site import load_site

from ..harness import Site

CLUSTERS, JOBS, ACTIVE = 5000, 20, 50


async def fill(service, admin, folder):
    spec = await service.validate(admin, ClusterSpec.parse({"profile": "small"}))
    alike = {"group": "default", "tag": "tag", "since": 0, "submitted_at": 0}
    jobs = {f"j{at}": Job(name=f"j{at}", index=at, **alike) for at in range(JOBS)}
    for number in range(CLUSTERS):
        record = unsaved_record(spec, 0, folder / f"{number:032x}")
        record.user, record.status = User(f"user{number // 5}"), Status.RUNNING
        record.jobs = dict(jobs)
        service.controller.clusters[record.id] = Cluster(record, 0)


async def look(app, admin, query=""):
    """The answer, and how often other tasks could run meanwhile."""
    request = make_mocked_request("GET", f"/?{query}", app=app)
    request[IN_CONSOLE] = admin
    turns, answer = 0, asyncio.create_task(site_view._site(request))
    while not answer.done():
        await asyncio.sleep(0)
        turns += 1
    return json.loads(answer.result().text), turns


@pytest.mark.filterwarnings("ignore:It is recommended to use web.RequestKey")
def test_a_look_at_5000_clusters_adds_up_only_those_that_have_changed(tmp_path, monkeypatch):
    work = Counter()

    def count(name, real):
        monkeypatch.setattr(site_view, name, lambda it: work.update([name]) or real(it))

    count("_entry", site_view._entry), count("row", site_view.row)
    # By this clock, a slice is over as soon as a cluster has been added up.
    monkeypatch.setattr(slices, "time", SimpleNamespace(monotonic=lambda: work["_entry"]))

    async def measure(store):
        site = load_site(Site(tmp_path, profiles={"small": {}}).config)
        app, admin = web.Application(), Caller(User("root"), "console", admin=True)
        controller = Controller(Backends(site), store)
        app[SERVICE] = Service(controller, None)
        site_view.attach(app)
        await fill(app[SERVICE], admin, tmp_path)
        shown, turns = await look(app, admin)
        assert shown["usage"]["cores"]["used"] == CLUSTERS * JOBS
        assert turns >= work["_entry"] == CLUSTERS

        for cluster in list(controller.clusters.values())[:ACTIVE]:
            cluster.record.jobs["more"] = cluster.record.jobs["j0"]
            for hook in controller.on_settled:
                hook(cluster, 0)
        for query, changed in {"": ACTIVE, "filter=ser": 0, "clusters=200&users=100": 0}.items():
            work.clear()
            shown, _ = await look(app, admin, query)
            assert shown["usage"]["cores"]["used"] == CLUSTERS * JOBS + ACTIVE
            assert shown["pages"]["clusters"]["of"] == CLUSTERS
            assert (work["_entry"], work["row"]) == (changed, site_view.CLUSTERS_A_PAGE)

    with closing(Store(tmp_path / "store")) as store:
        asyncio.run(measure(store))
