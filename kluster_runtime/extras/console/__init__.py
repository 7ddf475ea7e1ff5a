"""The console: a page of static files, and the routes that it calls."""

import hashlib
from functools import partial
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web

from . import cluster_view, ending_view, home_view, sign_in, site_view

_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    # The browser itself then refuses to turn any string into markup. The one policy is main.js's,
    # and makes nothing but the service worker's URL.
    "require-trusted-types-for 'script'; trusted-types service-worker"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_FOR_GOOD = "max-age=31536000, immutable"
_BUILD = web.AppKey("console_build", str)


def attach(app: web.Application) -> None:
    """Serve the console. Its files name each other by relative paths, so any prefix works."""
    sign_in.attach(app)
    for view in (home_view, cluster_view, site_view, ending_view):
        view.attach(app)
    # Read now: an upgrade replaces the files before it restarts the gateway.
    static = (files(__package__) / "static").iterdir()
    contents = {it.name: it.read_bytes() for it in static if PurePath(it.name).suffix in _TYPES}
    # The page loads its files from a folder that is named for them all, so releases never mix.
    build = app[_BUILD] = hashlib.sha256(repr(sorted(contents.items())).encode()).hexdigest()[:12]
    contents["index.html"] = contents["index.html"].replace(b"BUILD/", f"{build}/".encode())
    for name, content in contents.items():
        serve = partial(_serve, content, _TYPES[PurePath(name).suffix])
        app.router.add_get(f"/console/{name}".removesuffix("index.html"), serve)
        app.router.add_get(f"/console/{build}/{name}", partial(serve, cache=_FOR_GOOD))
    for path in ("/", "/console"):
        app.router.add_get(path, _to_console)
    app.on_response_prepare.append(_protect)


async def _serve(
    content: bytes, kind: str, request: web.Request, cache: str = "no-store"
) -> web.Response:
    headers = {"Cache-Control": cache}
    return web.Response(body=content, content_type=kind, charset="utf-8", headers=headers)


async def _to_console(request: web.Request) -> web.Response:
    return web.Response(status=302, headers={"Location": "console/"})


async def _protect(request: web.Request, response: web.StreamResponse) -> None:
    if request.path.startswith("/console/"):
        response.headers.update(_HEADERS | {"Kluster-Console-Build": request.app[_BUILD]})
        response.headers.setdefault("Cache-Control", "no-store")
