"""The console: a page of static files, and the routes that it calls."""

from functools import partial
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web

from . import cluster_view, sign_in, views

_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    # The browser itself then refuses to turn any string into markup.
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def attach(app: web.Application) -> None:
    """Serve the console. Its files name each other by relative paths, so any prefix works."""
    sign_in.attach(app)
    views.attach(app)
    cluster_view.attach(app)
    # Read now: an upgrade replaces the files before it restarts the gateway.
    for file in (files(__package__) / "static").iterdir():
        if kind := _TYPES.get(PurePath(file.name).suffix):
            path = f"/console/{file.name}".removesuffix("index.html")
            app.router.add_get(path, partial(_serve, file.read_bytes(), kind))
    for path in ("/", "/console"):
        app.router.add_get(path, _to_console)
    app.on_response_prepare.append(_protect)


async def _serve(content: bytes, kind: str, request: web.Request) -> web.Response:
    return web.Response(body=content, content_type=kind, charset="utf-8")


async def _to_console(request: web.Request) -> web.Response:
    return web.Response(status=302, headers={"Location": "console/"})


async def _protect(request: web.Request, response: web.StreamResponse) -> None:
    if request.path.startswith("/console/"):
        response.headers.update(_HEADERS)
