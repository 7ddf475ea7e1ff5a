"""What all routes share: credentials, request bodies, errors as JSON, and a limit on strangers."""

import asyncio
import base64
import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from aiohttp import web

from ..control.accounting.throttles import RateLimiter
from ..control.model.identity import Caller
from ..control.service import Service
from ..errors import AuthError, KlusterError, SpecError, TooLarge, TooManyRequests
from ..protocol import is_loopback
from ..spec.files import MAX_DEPTH, MAX_VALUES
from .auth.senders import sender_of
from .auth.tokens import Verifier
from .pages import error_page, wants_page

SERVICE = web.AppKey("service", Service)
VERIFIER = web.AppKey("verifier", Verifier)
STRANGERS = web.AppKey("strangers", RateLimiter)
STRANGERS_A_SECOND = 20

_STRANGERS_WAIT = 0.1
_BODY_SECONDS = 10
ERROR_HEADERS: dict[int, dict[str, str]] = {
    AuthError.http_status: {"WWW-Authenticate": "Bearer"},
    TooManyRequests.http_status: {"Retry-After": "1"},
}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def has_tls(request: web.Request) -> bool:
    """Whether the browser speaks TLS. Over SSH, it reaches a head by plain HTTP on loopback."""
    site = request.app[SERVICE].site
    is_relayed = site.personal and is_loopback(request.host.rpartition(":")[0])
    return site.url.startswith("https:") and not is_relayed


def token_of(request: web.Request) -> str:
    """A bearer token, or the Basic password: the stock client has no bearer class."""
    header = request.headers.get("Authorization")
    if header is None:
        raise AuthError("header: the request has no token; send `Authorization: Bearer TOKEN`")
    scheme, _, value = header.strip().partition(" ")
    token = ""
    if scheme.lower() in ("bearer", "jupyterhub"):  # The stock client's JupyterHubAuth sends that.
        token = value.strip()
    elif scheme.lower() == "basic":
        with suppress(ValueError):
            token = base64.b64decode(value).decode().rpartition(":")[2]
    if not token or not token.isascii():
        raise AuthError("header: Authorization is malformed; send `Bearer TOKEN`")
    return token


async def caller_of(request: web.Request) -> Caller:
    caller = await request.app[VERIFIER].verify(token_of(request), request)
    request.app[SERVICE].rates.count(caller.user)
    return caller


def idempotency_key_of(request: web.Request) -> str | None:
    key = request.headers.get("Idempotency-Key")
    if key is not None and not re.fullmatch("[ -~]{1,255}", key):
        raise SpecError("Idempotency-Key: give 1 to 255 ASCII characters, such as a random UUID")
    return key


async def body_of(request: web.Request) -> dict[str, Any]:
    largest = request.client_max_size
    size = f"{largest // 2**20} MiB" if largest >= 2**20 else f"{largest // 2**10} KiB"
    too_large = TooLarge(f"the request's body is over the limit of {size}")
    if (request.content_length or 0) > largest:
        raise too_large
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            body = json.loads(await request.text())
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except TimeoutError:
        raise SpecError(f"the request's body did not arrive within {_BODY_SECONDS} s") from None
    except RecursionError:
        raise SpecError(f"the request's body nests deeper than {MAX_DEPTH} levels") from None
    except (ValueError, LookupError, ConnectionError, web.RequestPayloadError):
        body = None
    if not isinstance(body, dict):
        raise SpecError("the request's body must be a JSON object")
    _check_size(body)
    return body


def _check_size(body: dict[str, Any]) -> None:
    """Hold the body to the limits of a spec's file, with one level more for its envelope."""
    level: list[Any] = list(body.values())
    values = 0
    for _ in range(MAX_DEPTH + 1):
        if (values := values + len(level)) > MAX_VALUES:
            raise TooLarge(f"the request's body holds over {MAX_VALUES} values")
        nested = (it for it in level if isinstance(it, dict | list))
        level = [value for it in nested for value in (it.values() if isinstance(it, dict) else it)]
    if level:
        raise SpecError(f"the request's body nests deeper than {MAX_DEPTH} levels")


@web.middleware
async def limit_strangers(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Slow an address that keeps sending requests with no valid token.

    A login node or an ingress is one address for many. So every token is checked first, and only
    refusals count. The answer still names the failed check, so that a client renews its token.
    """
    response = await handler(request)
    # An answer that is sent already was relayed from a dashboard, and is no refusal of ours.
    if response.status == AuthError.http_status and not response.prepared:
        try:
            request.app[STRANGERS].count(sender_of(request))
        except TooManyRequests as error:
            response.set_status(error.http_status)
            response.headers.update(ERROR_HEADERS[error.http_status])
            await asyncio.sleep(_STRANGERS_WAIT)
    return response


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A browser that has followed a link gets a page instead."""
    site_url = request.app[SERVICE].site.url
    try:
        # The stock routes split this header before any authenticator sees it.
        if " " not in request.headers.get("Authorization", " "):
            token_of(request)
        return await handler(request)
    except KlusterError as error:
        if wants_page(request):
            response = error_page(request, error.http_status, str(error), site_url)
        else:
            answer = {"error": str(error), "kind": kind_of(error)}
            response = web.json_response(answer, status=error.http_status)
        response.headers.update(ERROR_HEADERS.get(error.http_status, {}))
        return response
    except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
        if wants_page(request):
            return error_page(request, error.status, "", site_url)
        raise
    except ConnectionError:
        if request.transport and not request.transport.is_closing():
            raise
        return web.Response(status=400)  # The sender has hung up, which is no fault to log.


def kind_of(error: KlusterError) -> str:
    """The name of the error's nearest class that the client has too."""
    classes = type(error).__mro__
    return next(it.__name__ for it in classes if it.__module__ == KlusterError.__module__)
