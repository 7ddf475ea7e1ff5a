"""Relays each dashboard to its owner. The stock proxy checks nobody, so none has a route there.

A dashboard's pages come from the user's code, so they are sandboxed. A browser sends no cookie
from a sandbox: it gets a page of ours, which frames the dashboard under a path that holds a pass.
"""

import base64
import hashlib
import html
import time
from collections.abc import AsyncIterator
from functools import partial
from urllib.parse import quote, urlsplit

import aiohttp
from aiohttp import web
from yarl import URL

from ... import protocol
from ...control.model.cluster import Cluster
from ...control.model.description import describe
from ...control.model.identity import Verb
from ...control.model.records import Status
from ...control.model.reports import Endpoint
from ...errors import AuthError, ClusterFailed, ClusterNotFound, GatewayError
from ..auth.browsers import MOST_ENDED, Browsers
from ..pages import HEADING, PRIVATE, WAITING
from ..relay import relay, relay_session
from ..tls import context_for
from ..web import SERVICE, caller_of, has_tls

_BROWSERS = web.AppKey("dashboard_browsers", Browsers)
_SESSION = web.AppKey("dashboard_session", aiohttp.ClientSession)
_ENDED_KEYS = web.AppKey("ended_clusters_keys", dict[str, str])
_COOKIE = "kluster-dashboard"
_SIGNED_OUT = "kluster-signed-out"
"""A cookie that the console's page sets on signing out, which it can while the gateway is down."""
# A click on a plot opens a tab. That tab may do no more than one that any other site opens.
_SANDBOX = "allow-scripts allow-downloads allow-popups allow-popups-to-escape-sandbox"
# Dask's Info pages look for their scripts one level above its root. With this level between
# the pass and that root, they still hold the pass.
_DEEPER = "dask"
# A dashboard that is open in another tab needs no request to go on showing what it has.
_CLOSE_ON_SIGN_OUT = """
new BroadcastChannel("kluster sign-out").onmessage = () => {
  document.title = document.body.textContent = "You have signed out.";
};
"""
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_CLOSE_ON_SIGN_OUT.encode()).digest()).decode()
_FRAME_POLICY = (
    f"default-src 'none'; script-src 'sha256-{_SCRIPT_HASH}'; style-src 'unsafe-inline'; "
    "img-src data:; frame-src 'self'; frame-ancestors 'none'"
)
_FRAME_HEADERS = PRIVATE | {
    "Content-Security-Policy": _FRAME_POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_FRAME = """\
<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{name}: Dask dashboard</title>
<link rel="icon" href="data:,">
<style>
body {{ margin: 0 }}
body:not(:has(iframe)) {{ margin: 2rem; font-family: system-ui, sans-serif }}
iframe {{ display: block; border: 0; width: 100%; height: 100vh }}
</style>
<script>{script}</script>
<iframe title="Dask dashboard" sandbox="{sandbox}" src="{source}"></iframe>
"""


def attach(app: web.Application) -> None:
    controller = app[SERVICE].controller
    app[_BROWSERS], app[_ENDED_KEYS] = Browsers(controller), {}
    controller.on_end.append(partial(_keep_key, app[_ENDED_KEYS]))
    app.cleanup_ctx.append(_session)
    app.router.add_get("/clusters/{id}/~{pass}/{page:.*}", _framed)
    app.router.add_get("/clusters/{id}/{page:.*}", _visit)
    app.router.add_get("/clusters/{id}", _add_slash)


async def _session(app: web.Application) -> AsyncIterator[None]:
    async with relay_session() as app[_SESSION]:
        yield


async def _keep_key(keys: dict[str, str], cluster: Cluster) -> None:
    """The store drops an ended cluster's key, which alone tells its users from strangers."""
    keys[cluster.record.id] = cluster.record.tls_key
    if len(keys) > MOST_ENDED:
        del keys[next(iter(keys))]


def _cluster(request: web.Request) -> Cluster | None:
    """The request's cluster, if the key is known that signs its tickets."""
    service, cluster_id = request.app[SERVICE], request.match_info["id"]
    if cluster := service.controller.clusters.get(cluster_id):
        return cluster
    if (key := request.app[_ENDED_KEYS].get(cluster_id)) and (cluster := service.by_id(cluster_id)):
        cluster.record.tls_key = key
    return cluster


def _root(request: web.Request) -> str:
    """The dashboard's path as the browser sees it."""
    prefix = urlsplit(request.app[SERVICE].site.url).path
    return f"{prefix}/clusters/{quote(request.match_info['id'], safe='')}/"


def _bad_ticket(request: web.Request) -> AuthError:
    """The one answer to every stranger, whether the cluster runs, has ended or never was."""
    request[HEADING] = "This link no longer opens a dashboard"
    return AuthError(
        "ticket: this link is spent, old or incomplete, its cluster has ended, or you have "
        "signed out. A link opens once, within five minutes; while the cluster runs, get a new "
        "one from `cluster.dashboard_link` or `kluster show NAME`"
    )


def _browser_cookie(request: web.Request) -> str:
    """The cookie that names a browser to all dashboards, and to the console. It opens none."""
    return f"kluster-browser-{request.app[SERVICE].site.port}"


def sign_out(request: web.Request) -> None:
    """Close every dashboard that is open in the request's browser."""
    request.app[_BROWSERS].sign_out(request.cookies.get(_browser_cookie(request), ""))


def _admit(request: web.Request, cluster: Cluster, response: web.Response) -> None:
    url, browsers = request.app[SERVICE].site.url, request.app[_BROWSERS]
    name = _browser_cookie(request)
    browser = browsers.admit(cluster, request.cookies.get(name, ""))
    secure, everywhere = has_tls(request), f"{urlsplit(url).path}/"
    set_cookie = partial(response.set_cookie, httponly=True, samesite="Lax", secure=secure)
    set_cookie(_COOKIE, browsers.sign(cluster, "cookie", browser), path=_root(request))
    set_cookie(name, browser, path=everywhere)
    if _SIGNED_OUT in request.cookies:
        response.del_cookie(_SIGNED_OUT, path=everywhere)


async def _add_slash(request: web.Request) -> web.StreamResponse:
    raise web.HTTPFound(_root(request) + _below(_page(request)))


async def _visit(request: web.Request) -> web.StreamResponse:
    cluster, root, browsers = _cluster(request), _root(request), request.app[_BROWSERS]
    if "Authorization" in request.headers:
        caller = await caller_of(request)
        may = cluster and caller.may(Verb.CONNECT, cluster.record.user, cluster.record.app)
        if not (cluster and may and cluster.record.status is Status.RUNNING):
            raise ClusterNotFound("you have no running cluster with this id")
        return await _relay(request, cluster, root)
    if _SIGNED_OUT in request.cookies:
        sign_out(request)
    if cluster is None:
        raise _bad_ticket(request)

    key, page = cluster.record.tls_key, _page(request).without_query_params("ticket")
    known = browsers.holder(cluster, "cookie", request.cookies.get(_COOKIE, ""))
    if "ticket" in request.query:
        ticket, store = request.query["ticket"], request.app[SERVICE].controller.store
        signed = protocol.is_signed(key, "ticket", ticket)
        if not (signed and store.spend(ticket, protocol.expiry(ticket), time.time())) and not known:
            raise _bad_ticket(request)
        onward = web.Response(status=302, headers={"Location": root + _below(page), **PRIVATE})
        _admit(request, cluster, onward)
        return onward
    # Another user's page, sandboxed or on another port of this host, must not ride on this cookie.
    own_origin = str(URL(request.app[SERVICE].site.url).origin())
    if not known or request.headers.get("Origin", own_origin) != own_origin:
        raise _bad_ticket(request)
    if request.headers.get("Sec-Fetch-Dest") != "document":
        return await _relay(request, cluster, root)
    _require_dashboard(request, cluster)
    source = f"{root}~{browsers.sign(cluster, 'frame', known)}/{_DEEPER}/{_below(page)}"
    text = _FRAME.format(
        name=html.escape(cluster.record.name),
        script=_CLOSE_ON_SIGN_OUT,
        sandbox=_SANDBOX,
        source=html.escape(source),
    )
    return web.Response(text=text, content_type="text/html", headers=_FRAME_HEADERS)


async def _framed(request: web.Request) -> web.StreamResponse:
    cluster, entry = _cluster(request), request.match_info["pass"]
    if not (cluster and request.app[_BROWSERS].holder(cluster, "frame", entry)):
        raise _bad_ticket(request)
    if request.headers.get("Sec-Fetch-Dest") == "document":
        # Opened in a tab of its own: keep the pass out of the address bar.
        onward = _root(request) + _below(_page(request))
        return web.Response(status=302, headers={"Location": onward, **PRIVATE})
    return await _relay(request, cluster, f"{_root(request)}~{entry}/{_DEEPER}/")


def _page(request: web.Request) -> URL:
    """The page below the dashboard's root, still quoted: a `%2F` in it must not become a level."""
    steps = request.rel_url.raw_path.split("/")[3:]
    if "pass" in request.match_info:
        steps = steps[2:] if steps[1] == _DEEPER else steps[1:]
    if steps[:1] == ["info"] and steps[2:]:
        # The last level is a key or an address. A proxy that strips a prefix unquotes its slashes.
        # Dask's links have a plus for each space in it, which Dask then takes for a plus.
        steps[2:] = ["%2F".join(steps[2:]).replace("+", "%20")]
    query = request.rel_url.raw_query_string
    return URL.build(path="/" + "/".join(steps), query_string=query, encoded=True)


def _below(page: URL) -> str:
    return page.raw_path_qs.lstrip("/")


def _require_dashboard(request: web.Request, cluster: Cluster) -> Endpoint:
    """Where the dashboard is. Only those who may open it are to be told why there is none."""
    record = cluster.record
    if record.status is Status.RUNNING and record.scheduler:
        return record.scheduler
    if record.status is Status.PENDING:
        state, request[WAITING] = "is starting", True
        why = describe(cluster, time.time())["reason"] or "its scheduler does not run yet"
    elif record.status is Status.RUNNING:
        state, why = "has no dashboard here", "its scheduler was adopted, and serves its own"
    else:
        state, why = "has failed" if record.failed else "has stopped", record.reason
    request[HEADING] = f"Cluster {record.name} {state}"
    raise ClusterFailed(why)


async def _relay(request: web.Request, cluster: Cluster, root: str) -> web.StreamResponse:
    scheduler = _require_dashboard(request, cluster)
    origin = URL.build(scheme="https", host=scheduler.host, port=scheduler.dashboard_port)
    url = URL(f"{origin}{_page(request).raw_path_qs}", encoded=True)
    headers = {"Content-Security-Policy": f"sandbox {_SANDBOX}", **PRIVATE}
    if "pass" in request.match_info:
        # To the sandbox, its own pages are foreign.
        headers["Access-Control-Allow-Origin"] = "*"

    def locate(target: URL) -> str:
        return root + _below(target)

    try:
        return await relay(
            request, request.app[_SESSION], url, context_for(cluster), headers, locate
        )
    except (aiohttp.ClientError, OSError) as error:
        request[HEADING], request[WAITING] = f"Cluster {cluster.record.name} does not answer", True
        raise GatewayError(f"the scheduler's dashboard does not answer: {error}") from None
