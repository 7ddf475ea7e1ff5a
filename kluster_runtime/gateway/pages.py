"""An error as a page, for a person whose browser has followed a link."""

import html
import re
from urllib.parse import quote, urlsplit

from aiohttp import web

PRIVATE = {"Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}
HEADING = "page_heading"
"""A request's key for the heading that its error gets."""
WAITING = "page_waiting"
"""A request's key that is true if its error may pass by itself."""

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'self'"
_HEADINGS = {401: "This address needs a token", 404: "There is no such page"}
_PAGE = """\
<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{heading}</title>
<link rel="icon" href="data:,">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root {{ color-scheme: light dark; font: 1rem/1.5 system-ui, sans-serif; overflow-wrap: anywhere }}
main {{ max-width: 38rem; margin: 12vh auto; padding: 0 1.25rem }}
h1 {{ font-size: 1.5rem; line-height: 1.25 }}
p {{ white-space: pre-wrap }}
</style>
<main><h1>{heading}</h1>{paragraphs}</main>
"""


def wants_page(request: web.Request) -> bool:
    """Some programs accept HTML too, but a browser's address bar sends no token."""
    accepts = "text/html" in request.headers.get("Accept", "")
    return accepts and request.method == "GET" and "Authorization" not in request.headers


def error_page(request: web.Request, status: int, text: str, site_url: str) -> web.Response:
    heading = request.get(HEADING) or _HEADINGS.get(status, "This page cannot be shown")
    headers = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-store", **PRIVATE}
    paragraphs = [re.sub("`([^`\n]+)`", r"<code>\1</code>", html.escape(_sentence(text)))]
    if request.get(WAITING):
        headers["Refresh"] = "3"
        paragraphs.append("This page tries again by itself.")
    if any(it.canonical == "/console/" for it in request.app.router.resources()):
        paragraphs.append(_console_link(request, site_url))
    body = "".join(f"<p>{it}</p>" for it in paragraphs if it)
    page = _PAGE.format(heading=html.escape(heading), paragraphs=body)
    return web.Response(status=status, text=page, content_type="text/html", headers=headers)


def _sentence(text: str) -> str:
    """An error's words, without the name of the check that begins those of a refusal."""
    text = re.sub("^(ticket|header): ", "", text)
    return text[:1].upper() + text[1:]


def _console_link(request: web.Request, site_url: str) -> str:
    """The id comes from the address, so the link does not tell whether there is such a cluster."""
    target, words = f"{urlsplit(site_url).path}/console/", "Go to the console"
    if cluster_id := request.match_info.get("id"):
        target, words = f"{target}#/clusters/{quote(cluster_id)}", "See this cluster in the console"
    # The console cannot be shown in a dashboard's frame.
    tab = "_blank" if request.headers.get("Sec-Fetch-Dest") == "iframe" else "_self"
    return f'<a href="{html.escape(target)}" target="{tab}">{words}</a>'
