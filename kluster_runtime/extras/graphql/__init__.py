"""`/graphql`, and which other origins' pages may call it."""

from aiohttp import web

from ...errors import Forbidden, KlusterError, SpecError
from ...gateway.web import ERROR_HEADERS, SERVICE, body_of, caller_of, idempotency_key_of, kind_of
from ...spec.model import quoted
from .fields import Root

MAX_BYTES = 64 * 1024


def attach(app: web.Application) -> None:
    app.add_routes([web.options("/graphql", preflight), web.post("/graphql", post)])


def _cors(request: web.Request) -> dict[str, str]:
    """The CORS headers. Never Allow-Credentials: a page gets in with a token, not a cookie."""
    origin = request.headers.get("Origin")
    if origin not in request.app[SERVICE].site.auth.origins:
        return {"Vary": "Origin"}
    return {"Vary": "Origin", "Access-Control-Allow-Origin": str(origin)}


async def preflight(request: web.Request) -> web.Response:
    if "Access-Control-Allow-Origin" not in (headers := _cors(request)):
        raise Forbidden(f"origin: {quoted(request.headers.get('Origin'))} is not in auth.origins")
    # GraphQL clients add headers of their own, and the wildcard does not cover Authorization.
    headers["Access-Control-Allow-Headers"] = "Authorization, Content-Type, *"
    headers["Access-Control-Allow-Methods"] = "POST"
    headers["Access-Control-Max-Age"] = "600"
    return web.Response(status=204, headers=headers)


async def post(request: web.Request) -> web.Response:
    headers = _cors(request) | {"Cache-Control": "no-store"}
    try:
        status, body = await _answer(request)
    except KlusterError as error:
        status = 400 if type(error) is SpecError else error.http_status
        body = {"errors": [{"message": str(error), "extensions": {"kind": kind_of(error)}}]}
        headers |= ERROR_HEADERS.get(status, {})
    return web.json_response(body, status=status, headers=headers)


async def _answer(request: web.Request) -> tuple[int, dict[str, object]]:
    caller = await caller_of(request)
    body = await body_of(request.clone(client_max_size=MAX_BYTES))
    query, variables, operation = map(body.get, ("query", "variables", "operationName"))
    if not (
        isinstance(query, str)
        and isinstance(variables, dict | None)
        and isinstance(operation, str | None)
    ):
        raise SpecError('send {"query": TEXT}, and beside it any "variables" as an object')

    from .query import answer  # Most gateways are never asked, and need not load it.

    root = Root(request.app[SERVICE], caller, idempotency_key_of(request))
    return await answer(root, query, variables, operation or None)
