"""The admin's page: all users and all clusters, by what they hold."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from aiohttp import web
from pydantic import Field

from ...backends.slices import in_slices
from ...control.accounting import limits
from ...control.model.cluster import Cluster
from ...control.service import Service
from ...gateway.routes import api
from ...gateway.web import SERVICE
from ...spec.model import Model
from ...spec.policy import UserLimits
from .answers import answer, profile_shown, row
from .sign_in import ROOT, in_session

USERS_A_PAGE, CLUSTERS_A_PAGE = 10, 25
_NO_LIMITS = UserLimits()
_SHORTEST_ID = 6

Item = TypeVar("Item")


class _Held(NamedTuple):
    """In the order in which a tie is broken."""

    cores: float = 0
    gpus: float = 0
    memory: float = 0
    clusters: float = 0


class _Entry(NamedTuple):
    """What the page needs to count, sort and find a cluster, without a look at its jobs."""

    held: _Held
    id: str
    user: str
    workers: dict[str, int]
    """By profile."""
    words: tuple[str, ...]


class _Query(Model):
    filter: Annotated[str, Field(max_length=300)] = ""
    sort: Literal["cores", "gpus", "memory", "clusters"] = "cores"
    users: int = 1
    clusters: int = 1
    """The number of the page, as is `users`."""


_ENTRIES = web.AppKey("site_entries", WeakKeyDictionary[Cluster, _Entry])


def attach(app: web.Application) -> None:
    app[_ENTRIES] = app[SERVICE].controller.new_cache()  # A look adds up only what has changed.
    app.router.add_get(ROOT + "/site", in_session(_site))
    app.router.add_put(ROOT + "/profiles/{profile}/pause", in_session(api.pause_profile))


async def _site(request: web.Request) -> web.Response:
    caller, service = await api.asker(request), request.app[SERVICE]
    clusters, query = service.everyones(caller), _Query.parse(dict(request.query))
    known, entries, workers = request.app[_ENTRIES], [], Counter[str]()
    by_user = defaultdict[str, list[_Held]](list)
    async for cluster in in_slices(reversed(clusters)):
        if not (entry := known.get(cluster)):
            entry = known[cluster] = _entry(cluster)
        entries.append(entry)
        by_user[entry.user].append(entry.held)
        for profile, count in entry.workers.items():
            workers[profile] += count
    held = {user: _sum(each) async for user, each in in_slices(by_user.items())}
    found = await _found(service, entries, query.filter.strip())
    owners, first = sorted({it.user for it in found}), _Held._fields.index(query.sort)
    users, users_page = _page(
        owners, lambda it: (held[it][first], held[it]), query.users, USERS_A_PAGE
    )
    shown, clusters_page = _page(
        found, lambda it: (it.held[first], it.held), query.clusters, CLUSTERS_A_PAGE
    )
    per_user = service.site.limits.per_user
    return answer(
        service,
        caller,
        usage=_usage(_sum(list(held.values())), _NO_LIMITS),
        profiles=[
            profile_shown(service, it) | {"running": workers[it]} for it in service.site.profiles
        ],
        users=[{"name": it, "usage": _usage(held[it], per_user)} for it in users],
        clusters=[
            row(current) | {"held": it.held._asdict()}
            for it in shown
            if (current := service.by_id(it.id))
        ],
        pages={"users": users_page, "clusters": clusters_page},
    )


def _entry(cluster: Cluster) -> _Entry:
    record, usage = cluster.record, limits.usage(_NO_LIMITS, [cluster])
    profiles = {name: it.profile for name, it in record.spec.groups.items() if it.profile}
    workers = {it.profile: 0 for it in record.live_groups.values() if it.profile}
    for job in record.jobs.values():
        if profile := profiles.get(job.group):
            workers[profile] = workers.get(profile, 0) + len(cluster.workers.get(job.name, ()))
    user, held = str(record.user), _Held(*(usage[it]["used"] or 0 for it in _Held._fields))
    words = tuple(it.casefold() for it in (user, record.name, record.app, *workers))
    return _Entry(held, record.id, user, workers, words)


async def _found(service: Service, entries: list[_Entry], sought: str) -> list[_Entry]:
    """The filter's clusters. A whole name matches no longer one: `al` is not `alice`."""
    if not sought:
        return entries
    kind, _, name = sought.partition(":")
    if kind == "user":
        return [it for it in entries if it.user == name.strip()]
    if kind == "profile":
        return [it for it in entries if name.strip() in it.workers]
    whole, partly, word = [], [], sought.casefold()
    async for entry in in_slices(entries):
        if word in entry.words:
            whole.append(entry)
        elif word in " ".join(entry.words) or (
            len(word) >= _SHORTEST_ID and entry.id.startswith(word)
        ):
            partly.append(entry)
    return whole if whole or sought in service.site.profiles else partly


def _page(
    items: list[Item], key: Callable[[Item], Any], number: int, size: int
) -> tuple[list[Item], dict[str, int]]:
    """One page of the items, largest first. A number beyond the end gives the last page."""
    number = max(1, min(number, -(-len(items) // size)))
    shown = heapq.nlargest(number * size, items, key)[(number - 1) * size :]
    return shown, {"number": number, "size": size, "of": len(items)}


def _sum(held: list[_Held]) -> _Held:
    return _Held(*map(sum, zip(*held, strict=True)))


def _usage(held: _Held, most: UserLimits) -> dict[str, dict[str, float | None]]:
    return {name: {"used": it, "limit": getattr(most, name)} for name, it in held._asdict().items()}
