"""The console's page of one cluster. What it changes goes through the API's own handlers."""

import asyncio
import logging
import time

from aiohttp import web

from ... import protocol
from ...backends.slices import in_slices
from ...control.model.cluster import Cluster
from ...control.model.description import describe
from ...control.model.identity import Verb
from ...control.model.records import Status
from ...control.reconcile.controller import Controller
from ...errors import SpecError
from ...gateway.routes import api
from ...gateway.web import SERVICE
from . import history
from .answers import answer, shape_shown
from .sign_in import ROOT, in_session

_HISTORY = web.AppKey("history", history.History)
_SAMPLE_SECONDS = 2


def attach(app: web.Application) -> None:
    controller, app[_HISTORY] = app[SERVICE].controller, history.History()
    controller.spawn(_keep_sampling(controller, app[_HISTORY]))
    routes = [
        ("GET", "/clusters/{cluster}", _cluster),
        ("DELETE", "/clusters/{cluster}", api.stop),
        ("GET", "/clusters/{cluster}/logs", api.logs),
        ("PUT", "/clusters/{cluster}/bounds", api.resize),
        ("PUT", "/clusters/{cluster}/pause", api.pause),
    ]
    if not app[SERVICE].site.personal:  # A head ends with its one cluster.
        routes.append(("POST", "/clusters", api.create))
    for method, path, handler in routes:
        app.router.add_route(method, ROOT + path, in_session(handler))


async def _keep_sampling(controller: Controller, kept: history.History) -> None:
    while True:
        async for cluster in in_slices(list(controller.clusters.values())):
            if cluster.plan_budget.debt:
                continue
            try:
                with cluster.plan_budget:
                    kept.sample(cluster, controller.paused_profiles, time.time())
            except Exception:
                cluster.log(logging.ERROR, "could not be sampled", exc_info=True)
        kept.note_ends(set(controller.clusters))
        await asyncio.sleep(_SAMPLE_SECONDS)


async def _cluster(request: web.Request) -> web.Response:
    caller, service, now = await api.asker(request), request.app[SERVICE], time.time()
    cluster = service.find(caller, request.match_info["cluster"], Verb.SEE)
    spans = {str(it): it for it in history.SPANS}
    if not (span := spans.get(request.query.get("span", ""))):
        raise SpecError(f"span: give one of {', '.join(spans)}")
    record, shown, kept = cluster.record, describe(cluster, now), request.app[_HISTORY]
    for name, group in shown["groups"].items():
        group["shape"] = shape_shown(record.spec.groups[name])
        group["paused"] = now < record.groups[name].paused_until
        group["tasks"] = kept.tasks(record.id, name) if record.status is Status.RUNNING else 0
        group["history"] = kept.of(record.id, name, span, record.stop_time or now)
    may = {verb.name.lower(): caller.may(verb, record.user, record.app) for verb in Verb}
    shown |= {"may": may, "dashboard": _dashboard(cluster) if may["connect"] else None}
    return answer(service, caller, cluster=shown)


def _dashboard(cluster: Cluster) -> str | None:
    record = cluster.record
    if record.status is not Status.RUNNING or not record.scheduler:
        return None
    return protocol.dashboard_link("..", record.id, record.tls_key)
