"""The console's page of one cluster. What it changes goes through the API's own handlers."""

import time
from dataclasses import replace
from typing import Any

from aiohttp import web

from ... import protocol
from ...backends.base import State
from ...control.accounting import limits
from ...control.accounting.advice import advise
from ...control.accounting.report import summary
from ...control.model.cluster import Cluster
from ...control.model.description import describe
from ...control.model.identity import Verb
from ...control.model.records import ACTIVE, Intent, Status
from ...control.reconcile.snapshot import snapshot
from ...control.service import Service
from ...errors import SpecError
from ...gateway.routes import api
from ...gateway.web import SERVICE
from ...scaling.model import UNLIMITED, GroupView
from ...scaling.sizing import fewest_jobs, most_jobs
from ...spec.cluster import SCHEDULER, Group
from ...spec.units import format_memory, format_time
from . import history
from .answers import answer, shape_shown
from .series import SPANS
from .sign_in import ROOT, in_session


def attach(app: web.Application) -> None:
    history.attach(app)
    routes = [
        ("GET", "/clusters/{cluster}", _cluster),
        ("PATCH", "/clusters/{cluster}", api.update),
        ("DELETE", "/clusters/{cluster}", api.stop),
        ("GET", "/clusters/{cluster}/logs", api.logs),
        ("PUT", "/clusters/{cluster}/bounds", api.resize),
        ("PUT", "/clusters/{cluster}/pause", api.pause),
    ]
    if not app[SERVICE].site.personal:  # A head ends with its one cluster.
        routes.append(("POST", "/clusters", api.create))
    for method, path, handler in routes:
        app.router.add_route(method, ROOT + path, in_session(handler))


async def _cluster(request: web.Request) -> web.Response:
    caller, service, now = await api.asker(request), request.app[SERVICE], time.time()
    cluster = service.find(caller, request.match_info["cluster"], Verb.SEE)
    spans = {str(it): it for it in SPANS}
    if not (span := spans.get(request.query.get("span", ""))):
        raise SpecError(f"span: give one of {', '.join(spans)}")
    record, shown, kept = cluster.record, describe(cluster, now), request.app[history.HISTORY]
    points = kept.of(cluster, span, now)
    for name, group in shown["groups"].items():
        group["shape"] = shape_shown(record.spec.groups[name])
        group["keys"] = _editable_keys(record.spec.groups[name])
        group["memory"] = _memory(cluster, name)
        group["paused"] = now < record.groups[name].paused_until
        group["tasks"] = kept.tasks(cluster, name)
        group["history"] = points[name]
        group["waiting_since"] = _waiting_since(cluster, name)
    shown[SCHEDULER]["waiting_since"] = _waiting_since(cluster, SCHEDULER)
    for name, planned in _planned(service, cluster, now).items():
        shown["groups"][name] |= planned
    shown["report"] = summary(cluster, now)["groups"]
    for name, used in shown["report"].items():
        used["advice"], used["why"] = advise(cluster, name, service.backends)
    may = {verb.name.lower(): caller.may(verb, record.user, record.app) for verb in Verb}
    shown |= {"may": may, "dashboard": _dashboard(cluster) if may["connect"] else None}
    return answer(service, caller, cluster=shown)


def _editable_keys(group: Group) -> dict[str, Any]:
    """The keys of the form that changes a group. `env` and `setup` may hold secrets."""
    written = {"memory": format_memory(group.memory), "walltime": format_time(group.walltime)}
    return group.model_dump(include={"cores", "gpus", "queue", "reserved"}) | written


def _memory(cluster: Cluster, name: str) -> dict[str, int] | None:
    """What the group's workers use now, and what they have, which an update changes slowly."""
    limit = 0
    for job in cluster.jobs_of(name) if cluster.linked else ():
        each = cluster.shape(name).memory
        if job.former:
            each = job.former.job_mem * job.former.job_nodes // job.former.per_job
        limit += each * len(cluster.workers.get(job.name, ()))
    return {"used": cluster.use(name).memory, "limit": limit} if limit else None


def _waiting_since(cluster: Cluster, name: str) -> float | None:
    """When the job that has been in the queue longest was submitted."""
    wanted = (it for it in cluster.jobs_of(name) if it.intent is Intent.KEEP)
    return min((it.submitted_at for it in wanted if it.state is State.PENDING), default=None)


def _planned(service: Service, cluster: Cluster, now: float) -> dict[str, dict[str, Any]]:
    """By group: the workers that the plan would keep, and those that it has asked for ahead."""
    if cluster.record.status not in ACTIVE:
        return {}
    controller, planned = service.controller, {}
    usage = limits.usage(service.site.limits.per_user, controller.of_user(cluster.record.user))
    for view in snapshot(cluster, now, controller.paused_profiles).groups:
        if not view.removed:
            jobs, cause = _most_jobs(cluster, view, usage)
            fewest, most = (it * view.shape.per_job for it in (min(fewest_jobs(view), jobs), jobs))
            ahead = min(view.use.guessed, sum(not it.leaving for it in view.jobs))
            planned[view.name] = {
                "will_run": {"fewest": fewest, "most": most, "cause": cause},
                "asked_ahead": ahead * view.shape.per_job,
            }
    return planned


def _most_jobs(
    cluster: Cluster, view: GroupView, usage: dict[str, dict[str, Any]]
) -> tuple[int, dict[str, Any]]:
    """How many jobs the group can have while other groups hold what they do, and why no more."""
    if view.paused:
        return 0, view.paused
    limited = {key: it for key, it in usage.items() if key in vars(UNLIMITED)}
    left = {key: it["limit"] - it["used"] for key, it in limited.items() if it["limit"] is not None}
    own = (cluster.size(view.name, it) for it in cluster.jobs_of(view.name) if not it.external)
    fitting, resource = sum(own, replace(UNLIMITED, **left)).holds(view.job_size)
    # A limit ends no job: there may be more, that were joined by hand or are older than it.
    kept = [it for it in view.jobs if not (it.leaving or it.draining or it.outdated)]
    caps = [
        (most_jobs(view), {"code": "whole_jobs", "per_job": view.shape.per_job}),
        (max(fitting, len(kept)), {"code": "limit", "resource": resource, **usage[resource]}),
    ]
    if view.blocked:
        filling = cluster.own_limits[view.name].held_by
        admitted = sum(cluster.record.jobs[it.name].id in filling for it in kept)
        caps.append((admitted, {"code": "backend_limit", "words": view.blocked.words}))
    jobs, cause = min(caps, key=lambda it: it[0])
    return int(jobs), cause


def _dashboard(cluster: Cluster) -> str | None:
    record = cluster.record
    if record.status is not Status.RUNNING or not record.scheduler:
        return None
    return protocol.dashboard_link("..", record.id, record.tls_key)
