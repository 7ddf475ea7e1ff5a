"""What all routes share: credentials, request bodies, and errors as JSON."""

import base64
import json
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from ..control.identity import Caller
from ..control.service import Service
from ..errors import AuthError, KlusterError, SpecError
from .tokens import Verifier

SERVICE = web.AppKey("service", Service)
VERIFIER = web.AppKey("verifier", Verifier)

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def token_of(request: web.Request) -> str:
    """A bearer token, or the Basic password: the stock client has no bearer class."""
    header = request.headers.get("Authorization")
    if header is None:
        raise AuthError("header: the request has no token; send `Authorization: Bearer TOKEN`")
    scheme, _, value = header.strip().partition(" ")
    token = ""
    if scheme.lower() == "bearer":
        token = value.strip()
    elif scheme.lower() == "basic":
        try:
            token = base64.b64decode(value).decode().rpartition(":")[2]
        except ValueError:
            token = ""
    if not token or not token.isascii():
        raise AuthError("header: Authorization is malformed; send `Bearer TOKEN`")
    return token


async def caller_of(request: web.Request) -> Caller:
    return await request.app[VERIFIER].verify(token_of(request))


async def body_of(request: web.Request) -> dict[str, Any]:
    try:
        body = json.loads(await request.text())
    except (ValueError, LookupError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise SpecError("the request's body must be a JSON object")
    return body


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        # The stock routes split this header before any authenticator sees it.
        if " " not in request.headers.get("Authorization", " "):
            token_of(request)
        return await handler(request)
    except KlusterError as error:
        return web.json_response(
            {"error": str(error), "kind": _kind(error)},
            status=error.http_status,
            headers={"WWW-Authenticate": "Bearer"} if isinstance(error, AuthError) else None,
        )


def _kind(error: KlusterError) -> str:
    """The nearest of the classes that the client has too."""
    return next(
        it.__name__ for it in type(error).__mro__ if it.__module__ == KlusterError.__module__
    )
