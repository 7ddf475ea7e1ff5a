"""Kluster's own routes."""

from typing import Annotated, Any

from aiohttp import web
from pydantic import Field

from ..control.cluster import Cluster
from ..control.records import Status
from ..control.service import Bounds
from ..errors import ClusterFailed
from ..protocol import API
from ..spec.cluster import ClusterSpec
from ..spec.model import Model
from .web import SERVICE, body_of, caller_of

routes = web.RouteTableDef()
_CLUSTER = API + "/clusters/{cluster}"


class _NewCluster(Model):
    spec: dict[str, Any] = {}
    leased: bool = False


class _Watch(Model):
    after: int = 0
    wait: Annotated[float, Field(ge=0, le=30)] = 0


async def _cluster(request: web.Request, *, manage: bool = False) -> Cluster:
    caller = await caller_of(request)
    return request.app[SERVICE].find(caller, request.match_info["cluster"], manage=manage)


def _described(cluster: Cluster, status: int = 200) -> web.Response:
    return web.json_response(cluster.describe() | {"version": cluster.version}, status=status)


@routes.get(API + "/whoami")
async def whoami(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    who = {"user": str(caller.user), "app": caller.app, "scopes": sorted(caller.scopes)}
    return web.json_response(who)


@routes.post(API + "/validate")
async def validate(request: web.Request) -> web.Response:
    await caller_of(request)
    asked = ClusterSpec.parse(_NewCluster.parse(await body_of(request)).spec)
    return web.json_response(request.app[SERVICE].validate(asked).shown())


@routes.get(API + "/clusters")
async def list_clusters(request: web.Request) -> web.Response:
    clusters = request.app[SERVICE].visible(await caller_of(request), ended="all" in request.query)
    return web.json_response([cluster.describe() for cluster in clusters])


@routes.post(API + "/clusters")
async def create(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    new = _NewCluster.parse(await body_of(request))
    asked = ClusterSpec.parse(new.spec)
    return _described(await request.app[SERVICE].create(caller, asked, leased=new.leased), 201)


@routes.get(_CLUSTER)
async def describe(request: web.Request) -> web.Response:
    """With `after=VERSION&wait=SECONDS`, the answer waits for a change."""
    cluster = await _cluster(request)
    watch = _Watch.parse(dict(request.query))
    await cluster.until(lambda: cluster.version != watch.after, watch.wait)
    return _described(cluster)


@routes.delete(_CLUSTER)
async def stop(request: web.Request) -> web.Response:
    cluster = await _cluster(request, manage=True)
    request.app[SERVICE].stop(cluster)
    return _described(cluster)


@routes.get(_CLUSTER + "/connection")
async def connection(request: web.Request) -> web.Response:
    record = (await _cluster(request)).record
    if record.status is not Status.RUNNING:
        raise ClusterFailed(f"cluster {record.name} is {record.status}: {record.reason}")
    return web.json_response({"tls_cert": record.tls_cert, "tls_key": record.tls_key})


@routes.put(_CLUSTER + "/bounds")
async def resize(request: web.Request) -> web.Response:
    cluster = await _cluster(request, manage=True)
    request.app[SERVICE].resize(cluster, Bounds.parse(await body_of(request)))
    return _described(cluster)


@routes.put(_CLUSTER + "/lease")
async def renew(request: web.Request) -> web.Response:
    cluster = await _cluster(request, manage=True)
    request.app[SERVICE].renew(cluster)
    return _described(cluster)


@routes.delete(_CLUSTER + "/lease")
async def detach(request: web.Request) -> web.Response:
    cluster = await _cluster(request, manage=True)
    request.app[SERVICE].detach(cluster)
    return _described(cluster)


@routes.get(_CLUSTER + "/logs")
async def logs(request: web.Request) -> web.Response:
    return web.json_response(await request.app[SERVICE].logs(await _cluster(request)))
