"""The console: a page of static files, and the routes that it calls."""

from aiohttp import web

from . import entry, page, views


def attach(app: web.Application) -> None:
    for part in (entry, views, page):
        part.attach(app)
