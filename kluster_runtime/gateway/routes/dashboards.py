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
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from yarl import URL

from ... import protocol
from ...control.model.cluster import Cluster
from ...control.model.identity import Verb
from ...control.model.records import Status
from ...errors import AuthError, ClusterNotFound, GatewayError
from ..auth.browsers import Browsers
from ..relay import relay, relay_session
from ..tls import context_for
from ..web import SERVICE, caller_of, has_tls

_BROWSERS = web.AppKey("dashboard_browsers", Browsers)
_SESSION = web.AppKey("dashboard_session", aiohttp.ClientSession)
_COOKIE = "kluster-dashboard"
_SIGNED_OUT = "kluster-signed-out"
"""A cookie that the console's page sets on signing out, which it can while the gateway is down."""
_SANDBOX = "allow-scripts allow-downloads"
_PRIVATE = {"Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}
# A dashboard that is open in another tab needs no request to go on showing what it has.
_CLOSE_ON_SIGN_OUT = """
new BroadcastChannel("kluster sign-out").onmessage = () => {
  document.title = document.body.textContent = "You have signed out.";
};
"""
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_CLOSE_ON_SIGN_OUT.encode()).digest()).decode()
_FRAME_POLICY = (
    f"default-src 'none'; script-src 'sha256-{_SCRIPT_HASH}'; style-src 'unsafe-inline'; "
    "frame-src 'self'; frame-ancestors 'none'"
)
_FRAME = """\
<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{name}: Dask dashboard</title>
<style>
body {{ margin: 0 }}
body:not(:has(iframe)) {{ margin: 2rem; font-family: system-ui, sans-serif }}
iframe {{ display: block; border: 0; width: 100%; height: 100vh }}
</style>
<script>{script}</script>
<iframe title="Dask dashboard" sandbox="{sandbox}" src="{source}"></iframe>
"""


def attach(app: web.Application) -> None:
    app[_BROWSERS] = Browsers(app[SERVICE].controller)
    app.cleanup_ctx.append(_session)
    app.router.add_get("/clusters/{id}/~{pass}/{page:.*}", _framed)
    app.router.add_get("/clusters/{id}/{page:.*}", _visit)


async def _session(app: web.Application) -> AsyncIterator[None]:
    async with relay_session() as app[_SESSION]:
        yield


def _running(request: web.Request) -> Cluster | None:
    cluster = request.app[SERVICE].controller.clusters.get(request.match_info["id"])
    running = cluster and cluster.record.status is Status.RUNNING and cluster.record.scheduler
    return cluster if running else None


def _root(request: web.Request) -> str:
    """The dashboard's path as the browser sees it."""
    return f"{urlsplit(request.app[SERVICE].site.url).path}/clusters/{request.match_info['id']}/"


def _bad_ticket() -> AuthError:
    return AuthError(
        "ticket: this link is spent, old or incomplete, its cluster has ended, or you have "
        "signed out; get a new one from cluster.dashboard_link or `kluster show NAME`"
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


async def _visit(request: web.Request) -> web.StreamResponse:
    cluster, root, browsers = _running(request), _root(request), request.app[_BROWSERS]
    if "Authorization" in request.headers:
        caller = await caller_of(request)
        if not (cluster and caller.may(Verb.CONNECT, cluster.record.user, cluster.record.app)):
            raise ClusterNotFound("you have no running cluster with this id")
        return await _relay(request, cluster, root)
    if _SIGNED_OUT in request.cookies:
        sign_out(request)
    if cluster is None:
        raise _bad_ticket()

    key, url = cluster.record.tls_key, request.rel_url
    query = url.without_query_params("ticket").query
    page = URL.build(path=request.match_info["page"], query=query)
    known = browsers.holder(cluster, "cookie", request.cookies.get(_COOKIE, ""))
    if "ticket" in url.query:
        ticket, store = url.query["ticket"], request.app[SERVICE].controller.store
        signed = protocol.is_signed(key, "ticket", ticket)
        if not (signed and store.spend(ticket, protocol.expiry(ticket), time.time())) and not known:
            raise _bad_ticket()
        onward = web.Response(status=302, headers={"Location": f"{root}{page}", **_PRIVATE})
        _admit(request, cluster, onward)
        return onward
    # Another user's page, sandboxed or on another port of this host, must not ride on this cookie.
    own_origin = str(URL(request.app[SERVICE].site.url).origin())
    if not known or request.headers.get("Origin", own_origin) != own_origin:
        raise _bad_ticket()
    if request.headers.get("Sec-Fetch-Dest") != "document":
        return await _relay(request, cluster, root)
    source = f"{root}~{browsers.sign(cluster, 'frame', known)}/{page}"
    text = _FRAME.format(
        name=html.escape(cluster.record.name),
        script=_CLOSE_ON_SIGN_OUT,
        sandbox=_SANDBOX,
        source=html.escape(source),
    )
    headers = {"Content-Security-Policy": _FRAME_POLICY, "Cache-Control": "no-store", **_PRIVATE}
    return web.Response(text=text, content_type="text/html", headers=headers)


async def _framed(request: web.Request) -> web.StreamResponse:
    cluster, entry = _running(request), request.match_info["pass"]
    if not (cluster and request.app[_BROWSERS].holder(cluster, "frame", entry)):
        raise _bad_ticket()
    if request.headers.get("Sec-Fetch-Dest") == "document":
        # Opened in a tab of its own: keep the pass out of the address bar.
        raise web.HTTPFound(f"{_root(request)}{URL.build(path=request.match_info['page'])}")
    return await _relay(request, cluster, f"{_root(request)}~{entry}/")


async def _relay(request: web.Request, cluster: Cluster, root: str) -> web.StreamResponse:
    scheduler = cluster.record.scheduler
    assert scheduler, "a running cluster has one"
    url = URL.build(
        scheme="https",
        host=scheduler.host,
        port=scheduler.dashboard_port,
        path=f"/{request.match_info['page']}",
        query=request.query,
    )
    headers = {"Content-Security-Policy": f"sandbox {_SANDBOX}", **_PRIVATE}
    if "pass" in request.match_info:
        # To the sandbox, its own pages are foreign.
        headers["Access-Control-Allow-Origin"] = "*"

    def locate(target: URL) -> str:
        return root + target.raw_path_qs.lstrip("/")

    try:
        return await relay(
            request, request.app[_SESSION], url, context_for(cluster), headers, locate
        )
    except (aiohttp.ClientError, OSError) as error:
        raise GatewayError(f"the scheduler's dashboard does not answer: {error}") from None
