"""Kluster's own routes."""

import hmac
import time
from typing import Annotated, Any

from aiohttp import web
from pydantic import Field
from pydantic_core import to_json

from ...backends.slices import in_slices
from ...control import prebuilds
from ...control.accounting.report import report
from ...control.model.cluster import Cluster
from ...control.model.description import describe, resources, worker_jobs
from ...control.model.identity import Caller, Verb
from ...control.model.records import Status
from ...control.service import Bounds, Pause
from ...errors import AuthError, ClusterFailed
from ...protocol import API, is_signed
from ...spec.cluster import ClusterSpec
from ...spec.model import Model
from ...spec.update import Update
from ..web import SERVICE, body_of, caller_of, idempotency_key_of, token_of

routes = web.RouteTableDef()
IN_CONSOLE = "console_caller"
_CLUSTER = API + "/clusters/{cluster}"


class _NewCluster(Model):
    spec: dict[str, Any] = {}
    leased: bool = False


class _FirstBuilds(Model):
    spec: dict[str, Any] = {}
    folder: Annotated[str, Field(pattern="^build-[0-9a-f]{32}$")] | None = None


class _Update(Model):
    spec: dict[str, Any]


class _Watch(Model):
    after: int = 0
    wait: Annotated[float, Field(ge=0, le=30)] = 0


async def asker(request: web.Request) -> Caller:
    """Who is asking. The console, which uses some of these handlers, has checked that already."""
    return request.get(IN_CONSOLE) or await caller_of(request)


async def _cluster(request: web.Request, verb: Verb) -> tuple[Caller, Cluster]:
    caller = await asker(request)
    return caller, request.app[SERVICE].find(caller, request.match_info["cluster"], verb)


def _described(cluster: Cluster, status: int = 200, **more: object) -> web.Response:
    shown = describe(cluster, time.time()) | {"version": cluster.version, **more}
    return web.json_response(shown, status=status)


def _lease_key(cluster: Cluster) -> str:
    """A key that renews only this lease. It outlasts its creator's token and an issuer's outage."""
    return hmac.new(cluster.record.token.encode(), b"lease", "sha256").hexdigest()


@routes.get(API + "/whoami")
async def whoami(request: web.Request) -> web.Response:
    caller, service = await caller_of(request), request.app[SERVICE]
    groups = await service.user_groups(caller)
    who = {
        "user": str(caller.user),
        "app": caller.app,
        "scopes": sorted(caller.scopes),
        "admin": caller.admin,
        "profiles": [name for name, it in service.site.profiles.items() if it.is_for(groups)],
        "backends": service.site.backend_kinds(),
        "environments": list(service.site.environments),
        "idempotency_keys": True,
    }
    return web.json_response(who)


@routes.post(API + "/validate")
async def validate(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    asked = ClusterSpec.parse(_NewCluster.parse(await body_of(request)).spec)
    return web.json_response((await request.app[SERVICE].validate(caller, asked)).shown())


@routes.post(API + "/validate/scripts")
async def scripts(request: web.Request) -> web.Response:
    caller = await caller_of(request)
    asked = ClusterSpec.parse(_NewCluster.parse(await body_of(request)).spec)
    return web.json_response(await request.app[SERVICE].job_scripts(caller, asked))


@routes.post(API + "/builds")
async def first_builds(request: web.Request) -> web.Response:
    caller, body = await caller_of(request), _FirstBuilds.parse(await body_of(request))
    service, asked = request.app[SERVICE], ClusterSpec.parse(body.spec)
    return web.json_response(await prebuilds.before_create(service, caller, asked, body.folder))


@routes.get(API + "/clusters")
async def list_clusters(request: web.Request) -> web.Response:
    caller, service = await caller_of(request), request.app[SERVICE]
    if "everyone" in request.query:
        # For a large site, even the writing of all the JSON at once would hold up the loop.
        everyones, now = in_slices(service.everyones(caller)), time.time()
        rows = [to_json(describe(it, now) | {"held": resources(it)}) async for it in everyones]
        return web.json_response(text=f"[{b','.join(rows).decode()}]")
    clusters = service.visible(caller, ended="all" in request.query)
    shown = [describe(cluster, time.time()) for cluster in clusters]
    return web.json_response(text=to_json(shown).decode())  # It is several times quicker.


@routes.post(API + "/clusters")
async def create(request: web.Request) -> web.Response:
    caller = await asker(request)
    new = _NewCluster.parse(await body_of(request))
    asked, key = ClusterSpec.parse(new.spec), idempotency_key_of(request)
    cluster = await request.app[SERVICE].create_once(caller, asked, key, leased=new.leased)
    return _described(cluster, 201, **({"lease_key": _lease_key(cluster)} if new.leased else {}))


@routes.get(_CLUSTER)
async def show(request: web.Request) -> web.Response:
    """With `after=VERSION&wait=SECONDS`, the answer waits for a change."""
    _, cluster = await _cluster(request, Verb.SEE)
    watch = _Watch.parse(dict(request.query))
    await cluster.until(lambda: cluster.version != watch.after, watch.wait)
    return _described(cluster)


@routes.patch(_CLUSTER)
async def update(request: web.Request) -> web.Response:
    caller, cluster = await _cluster(request, Verb.CHANGE)
    asked = Update.parse(_Update.parse(await body_of(request)).spec)
    await request.app[SERVICE].update(caller, cluster, asked)
    return _described(cluster)


@routes.delete(_CLUSTER)
async def stop(request: web.Request) -> web.Response:
    caller, cluster = await _cluster(request, Verb.STOP)
    request.app[SERVICE].stop(caller, cluster)
    return _described(cluster)


@routes.get(_CLUSTER + "/connection")
async def connection(request: web.Request) -> web.Response:
    service = request.app[SERVICE]
    record = service.connect(*await _cluster(request, Verb.CONNECT))
    if record.status is not Status.RUNNING:
        raise ClusterFailed(f"cluster {record.name} is {record.status}: {record.reason}")
    keys = {"tls_cert": record.tls_cert, "tls_key": record.tls_key}
    adopted = record.adopted and record.adopted.model_dump()
    return web.json_response(
        {**keys, "proxy_address": service.site.proxy_address, "adopted": adopted}
        | {"seal": record.seals, **service.versions(record)}
    )


@routes.put(_CLUSTER + "/bounds")
async def resize(request: web.Request) -> web.Response:
    caller, cluster = await _cluster(request, Verb.CHANGE)
    request.app[SERVICE].resize(caller, cluster, Bounds.parse(await body_of(request)))
    return _described(cluster)


@routes.post(_CLUSTER + "/builds")
async def build(request: web.Request) -> web.Response:
    caller, cluster = await _cluster(request, Verb.CHANGE)
    service, asked = request.app[SERVICE], prebuilds.NewBuilds.parse(await body_of(request))
    return web.json_response(await prebuilds.before_change(service, caller, cluster, asked))


@routes.put(_CLUSTER + "/pause")
async def pause(request: web.Request) -> web.Response:
    caller, cluster = await _cluster(request, Verb.CHANGE)
    request.app[SERVICE].pause(caller, cluster, Pause.parse(await body_of(request)))
    return _described(cluster)


@routes.put(API + "/profiles/{profile}/pause")
async def pause_profile(request: web.Request) -> web.Response:
    caller, name = await asker(request), request.match_info["profile"]
    request.app[SERVICE].pause_profile(caller, name, Pause.parse(await body_of(request)))
    return web.json_response({"profile": name})


def _with_join_ticket(request: web.Request) -> Cluster:
    cluster = request.app[SERVICE].controller.clusters.get(request.match_info["cluster"])
    if not (cluster and is_signed(cluster.record.tls_key, "join", token_of(request))):
        raise AuthError("ticket: it has expired, or its cluster has ended; get a new one")
    return cluster


@routes.post(_CLUSTER + "/joined")
async def join(request: web.Request) -> web.Response:
    cluster, group = _with_join_ticket(request), Bounds.parse(await body_of(request)).group
    return web.json_response(request.app[SERVICE].admit_joined_job(cluster, group))


@routes.delete(_CLUSTER + "/joined/{job}")
async def leave(request: web.Request) -> web.Response:
    request.app[SERVICE].release_joined_job(_with_join_ticket(request), request.match_info["job"])
    return web.json_response({})


@routes.put(_CLUSTER + "/lease")
async def renew(request: web.Request) -> web.Response:
    service = request.app[SERVICE]
    cluster = service.controller.clusters.get(request.match_info["cluster"])
    if not (cluster and hmac.compare_digest(token_of(request), _lease_key(cluster))):
        _, cluster = await _cluster(request, Verb.CHANGE)
    cluster.renewed_at = time.time()
    return _described(cluster)


@routes.delete(_CLUSTER + "/lease")
async def detach(request: web.Request) -> web.Response:
    caller, cluster = await _cluster(request, Verb.CHANGE)
    request.app[SERVICE].detach(caller, cluster)
    return _described(cluster)


@routes.get(_CLUSTER + "/report")
async def show_report(request: web.Request) -> web.Response:
    _, cluster = await _cluster(request, Verb.SEE)
    await cluster.catch_up()
    return web.json_response(report(cluster, request.app[SERVICE].backends, time.time()))


@routes.get(_CLUSTER + "/jobs")
async def list_jobs(request: web.Request) -> web.Response:
    _, cluster = await _cluster(request, Verb.SEE)
    return web.json_response(worker_jobs(cluster))


@routes.get(_CLUSTER + "/logs")
async def logs(request: web.Request) -> web.Response:
    _, cluster = await _cluster(request, Verb.READ_LOGS)
    return web.json_response(await request.app[SERVICE].logs(cluster))
