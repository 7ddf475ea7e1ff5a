"""A user's lists of clusters, running and ended."""

import time
from typing import Annotated

from aiohttp import web
from pydantic import Field

from ...control.accounting import limits
from ...control.model.cluster import Cluster
from ...control.model.identity import User, Verb
from ...gateway.routes import api
from ...gateway.web import SERVICE
from ...spec.model import Model
from .answers import answer, profile_shown, row, shape_shown
from .sign_in import ROOT, in_session

_LAST_END = web.AppKey("last_end", dict[User, float])
_MOST_JUST_ENDED = 10


class _Ended(Model):
    since: Annotated[float, Field(allow_inf_nan=False)] | None = None


def attach(app: web.Application) -> None:
    last_end = app[_LAST_END] = {}

    async def note_end(cluster: Cluster) -> None:
        last_end[cluster.record.user] = time.time()

    app[SERVICE].controller.on_end.append(note_end)
    for path, handler in {"/who": _who, "/home": _home, "/ended": _ended}.items():
        app.router.add_get(ROOT + path, in_session(handler))


async def _who(request: web.Request) -> web.Response:
    return answer(request.app[SERVICE], await api.asker(request))


async def _home(request: web.Request) -> web.Response:
    caller, service = await api.asker(request), request.app[SERVICE]
    site, groups = service.site, await service.user_groups(caller)
    offered = [name for name, profile in site.profiles.items() if profile.is_for(groups)]
    return answer(
        service,
        caller,
        clusters=[row(cluster) for cluster in service.visible(caller)],
        # Ended clusters are read from the store, so the page asks for them only when this changes.
        last_end=request.app[_LAST_END].setdefault(caller.user, time.time()),
        usage=limits.usage(site.limits.per_user, service.controller.of_user(caller.user)),
        default=shape_shown(site.defaults.group),
        profiles=[profile_shown(service, name) for name in offered],
    )


async def _ended(request: web.Request) -> web.Response:
    """The caller's ended clusters, latest first. With `since`, the last few to end after that."""
    caller, service = await api.asker(request), request.app[SERVICE]
    store, since = service.controller.store, _Ended.parse(dict(request.query)).since
    if since is None:
        records = store.ended(caller.user)
    else:
        records = [it async for it in store.ended_since(since, caller.user)]
    records = [it for it in records if caller.may(Verb.CHANGE, it.user, it.app)]
    records.sort(key=lambda it: it.stop_time or 0, reverse=True)
    shown = records if since is None else records[:_MOST_JUST_ENDED]
    return web.json_response([row(Cluster(it, time.time())) for it in shown])
