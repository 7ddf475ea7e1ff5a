"""The console's lists: a user's clusters, and the whole site's."""

from collections import Counter
from typing import Any

from aiohttp import web

from ...control.accounting import limits
from ...control.model.cluster import Cluster
from ...control.model.description import describe
from ...control.service import Service
from ...gateway.routes import api
from ...gateway.web import SERVICE
from ...spec.effective import layered
from ...spec.policy import UserLimits
from .answers import answer, shape_shown
from .sign_in import ROOT, in_session

MOST_ROWS = 100


def attach(app: web.Application) -> None:
    for path, handler in {"/home": _home, "/ended": _ended, "/site": _site}.items():
        app.router.add_get(ROOT + path, in_session(handler), allow_head=False)
    app.router.add_put(ROOT + "/profiles/{profile}/pause", in_session(api.pause_profile))


async def _home(request: web.Request) -> web.Response:
    caller, service = await api.asker(request), request.app[SERVICE]
    site, groups = service.site, await service.user_groups(caller)
    offered = [name for name, profile in site.profiles.items() if profile.is_for(groups)]
    return answer(
        service,
        caller,
        clusters=[_row(cluster) for cluster in service.visible(caller)],
        usage=limits.usage(site.limits.per_user, service.controller.of_user(caller.user)),
        default=shape_shown(site.defaults.group),
        profiles=[_profile(service, name) for name in offered],
    )


async def _ended(request: web.Request) -> web.Response:
    clusters = request.app[SERVICE].visible(await api.asker(request), ended=True)
    return web.json_response([_row(it) for it in reversed(clusters) if it.record.stop_time])


async def _site(request: web.Request) -> web.Response:
    """The admin's view of all clusters. Only so many rows are sent, so `?filter=` acts here."""
    caller, service = await api.asker(request), request.app[SERVICE]
    clusters, sought = service.everyones(caller), request.query.get("filter", "").strip().casefold()
    found = [
        it
        for it in reversed(clusters)
        if sought in f"{it.record.name} {it.record.user} {it.record.app}".casefold()
        or sought == it.record.id
    ]
    workers = _workers_by_profile(clusters)
    per_user, of_user = service.site.limits.per_user, service.controller.of_user
    return answer(
        service,
        caller,
        usage=limits.usage(UserLimits(), clusters),
        profiles=[_profile(service, it) | {"running": workers[it]} for it in service.site.profiles],
        found=len(found),
        clusters=[_row(cluster) for cluster in found[:MOST_ROWS]],
        users=[
            {"name": str(user), "usage": limits.usage(per_user, of_user(user))}
            for user in sorted({it.record.user for it in found[:MOST_ROWS]}, key=str)
        ],
    )


def _row(cluster: Cluster) -> dict[str, Any]:
    return describe(cluster, None) | {"events": []}


def _workers_by_profile(clusters: list[Cluster]) -> Counter[str | None]:
    workers: Counter[str | None] = Counter()
    for cluster in clusters:
        for job in cluster.record.jobs.values():
            if shape := cluster.record.spec.groups.get(job.group):
                workers[shape.profile] += len(cluster.workers.get(job.name, ()))
    return workers


def _profile(service: Service, name: str) -> dict[str, Any]:
    shape = layered(service.site.profiles[name], service.site.defaults.group.set_keys())
    until = service.controller.paused_profiles.get(name, 0)
    return {"name": name, "shape": shape_shown(shape), "paused_until": until}
