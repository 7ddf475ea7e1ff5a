"""Signing in to the console and out of it, and the check on each of its requests.

A session takes a cookie and a key. Browsers send a cookie to every port of a host, where other
users may listen, so it is not enough. The key is in the page's storage, which is its origin's.

A link's session has the token that asked for the link, and that is checked on every request.
"""

import secrets
from collections.abc import Awaitable
from dataclasses import replace
from typing import Annotated, Any

from aiohttp import web
from pydantic import Field
from yarl import URL

from ...control.model.identity import Caller, Verb
from ...control.storage.audit import audit
from ...errors import AuthError, Forbidden, GatewayError
from ...gateway.auth.issuer_keys import NoAnswer, discover, request_json
from ...gateway.auth.senders import sender_of
from ...gateway.routes import api, dashboards
from ...gateway.web import (
    SERVICE,
    STRANGERS,
    VERIFIER,
    Handler,
    body_of,
    caller_of,
    has_tls,
    token_of,
)
from ...protocol import API, TICKET_SECONDS, USER_SCOPE, is_protected, new_pkce
from ...spec.model import Model, quoted
from ...spec.site import Issuer, Login
from .sessions import Session, SessionStore

ROOT = "/console/api"
_KEY = "Kluster-Console-Key"
_SESSION_SECONDS = 12 * 3600
_TICKETS = web.AppKey("console_tickets", SessionStore)
_SESSIONS = web.AppKey("console_sessions", SessionStore)

_Text = Annotated[str, Field(max_length=8192)]


class _Proof(Model):
    """A link's ticket, or else what came of the code flow."""

    ticket: _Text | None = None
    issuer: _Text = ""
    code: _Text = ""
    verifier: _Text = ""


def attach(app: web.Application) -> None:
    site = app[SERVICE].site
    app[_TICKETS] = SessionStore(site, "tickets", TICKET_SECONDS)
    app[_SESSIONS] = SessionStore(site, "sessions", _SESSION_SECONDS)
    app.router.add_post(API + "/console-ticket", _ticket)
    app.router.add_post(API + "/clusters/{cluster}/console-ticket", _ticket)
    app.router.add_get(ROOT + "/ways", _methods)
    app.router.add_post(ROOT + "/authorize", _authorize)
    app.router.add_post(ROOT + "/session", _sign_in)
    app.router.add_delete(ROOT + "/session", _sign_out)


def in_session(handler: Handler) -> Handler:
    async def checked(request: web.Request) -> web.StreamResponse:
        _require_own_page(request)
        sessions, (secret, key) = request.app[_SESSIONS], _cookie_and_key(request)
        if not (session := sessions.find(secret, key)):
            raise AuthError("Your session has ended. Sign in again.")
        try:
            request[api.IN_CONSOLE] = await _verify_again(request, session)
        except (AuthError, Forbidden) as error:
            sessions.end(secret)
            raise AuthError(f"Your session has ended ({error}). Sign in again.") from None
        request.app[SERVICE].rates.count(session.caller.user)
        return await handler(request)

    return checked


async def _ticket(request: web.Request) -> web.Response:
    """Issue a ticket for `kluster console`. Its session can do what this token can, no longer."""
    caller, about = await caller_of(request), {}
    if name := request.match_info.get("cluster"):
        about["cluster"] = request.app[SERVICE].find(caller, name, Verb.SEE).record.id
    ticket = request.app[_TICKETS].add(Session(caller, token_of(request)))
    return web.json_response({"ticket": ticket, **about})


async def _methods(request: web.Request) -> web.Response:
    site = request.app[SERVICE].site
    issuers = [entry.issuer for entry in site.auth.issuers if entry.login]
    return web.json_response({"gateway": site.url, "personal": site.personal, "issuers": issuers})


async def _authorize(request: web.Request) -> web.Response:
    _require_own_page(request)
    issuer = _Proof.parse(await body_of(request)).issuer
    return web.json_response(await CodeFlow(request, issuer).begin())


async def _sign_in(request: web.Request) -> web.Response:
    _require_own_page(request)
    site, proof = request.app[SERVICE].site, _Proof.parse(await body_of(request))
    if proof.ticket is None:
        token = await CodeFlow(request, proof.issuer).finish(proof.code, proof.verifier)
        session, method = Session(await request.app[VERIFIER].verify(token)), "oidc"
    else:
        session, method = _spend(request, proof.ticket), "link"
    caller = await _verify_again(request, session)
    audit(site.state_dir, "sign-in", caller.user, app=caller.app, method=f"console {method}")
    _end_session(request)
    key = secrets.token_urlsafe(24)
    response = web.json_response({"key": key})
    response.set_cookie(
        _cookie_name(request),
        request.app[_SESSIONS].add(session, key),
        max_age=_SESSION_SECONDS,
        path="",  # The browser then takes this route's folder, under whatever prefix it sees.
        httponly=True,
        samesite="Strict",
        secure=has_tls(request),
    )
    return response


def _spend(request: web.Request, ticket: str) -> Session:
    if not (session := request.app[_TICKETS].find(ticket)):
        raise AuthError("This link is spent, old or incomplete. `kluster console` gives a new one.")
    # Any page can open a link, and must not swap the session for one of its own user's.
    current = request.app[_SESSIONS].find(*_cookie_and_key(request))
    if current and current.caller.user != session.caller.user:
        raise Forbidden(f"This link is for {session.caller.user}. Sign out, then open it again.")
    request.app[_TICKETS].end(ticket)
    return session


async def _sign_out(request: web.Request) -> web.Response:
    _require_own_page(request)
    _end_session(request)
    dashboards.sign_out(request)
    response = web.json_response({})
    response.del_cookie(_cookie_name(request), path="")
    return response


def _end_session(request: web.Request) -> None:
    request.app[_SESSIONS].end(request.cookies.get(_cookie_name(request), ""))


async def _verify_again(request: web.Request, session: Session) -> Caller:
    verifier, then = request.app[VERIFIER], session.caller
    if session.token:
        caller = await verifier.verify(session.token, request)
    else:
        caller = verifier.caller(then.user, then.app, then.scopes, then.groups)
    return replace(caller, app="console") if USER_SCOPE in caller.scopes else caller


def _cookie_name(request: web.Request) -> str:
    """A name with the port, or two gateways on one host would replace each other's cookie."""
    return f"kluster-console-{request.app[SERVICE].site.port}"


def _cookie_and_key(request: web.Request) -> tuple[str, str]:
    return request.cookies.get(_cookie_name(request), ""), request.headers.get(_KEY, "")


def _require_own_page(request: web.Request) -> None:
    """Refuse other sites' pages. Sec-Fetch-Site comes first: it holds through an SSH tunnel."""
    own, headers = str(URL(request.app[SERVICE].site.url).origin()), request.headers
    if "Sec-Fetch-Site" in headers:
        foreign = headers["Sec-Fetch-Site"] != "same-origin"
    else:
        foreign = headers.get("Origin", own) != own
    if foreign or _KEY not in headers:
        raise Forbidden(f"only the console's own page may call this; programs use {API}")


class CodeFlow:
    """OIDC's authorization code flow, with PKCE. The page keeps the state between its secret."""

    def __init__(self, request: web.Request, issuer: str) -> None:
        # Anyone can start this, and each step calls the provider, which might ban the gateway.
        request.app[STRANGERS].count(("provider", sender_of(request)))
        site = request.app[SERVICE].site
        entry = next((it for it in site.auth.issuers if it.issuer == issuer), None)
        if not (entry and entry.login):
            raise AuthError(f"issuer: this gateway has no sign-in through {quoted(issuer)}")
        self._entry: Issuer = entry
        self._login: Login = entry.login
        self._client = {
            **entry.login.parameters,
            "client_id": entry.login.client_id,
            "redirect_uri": f"{site.url}/console/",
        }

    async def begin(self) -> dict[str, str]:
        """Return where to send the browser, and what it must keep until it is back."""
        state, (verifier, challenge) = secrets.token_urlsafe(24), new_pkce()
        query = {
            **self._client,
            "response_type": "code",
            # The token is checked once and dropped, so there is nothing to refresh.
            "scope": " ".join(it for it in self._login.scope.split() if it != "offline_access"),
            "state": state,
            # The provider has a session of its own, which may be that of whoever sat here last.
            "prompt": "login",
            **challenge,
        }
        url = URL(await self._endpoint("authorization_endpoint")).update_query(query)
        return {"url": str(url), "state": state, "verifier": verifier}

    async def finish(self, code: str, verifier: str) -> str:
        """Exchange the code for an access token."""
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        url = await self._endpoint("token_endpoint")
        status, grant = await self._reach(request_json("POST", url, data=self._client | form))
        if not isinstance(token := grant.get("access_token"), str):
            cause = grant.get("error_description") or grant.get("error") or f"HTTP {status}"
            raise AuthError(f"{self._entry.issuer} refused: {cause}")
        if "." not in token:
            raise AuthError(f"{self._entry.issuer} gave a token that is no JWT; tell the admin")
        return token

    async def _endpoint(self, name: str) -> str:
        url = str((await self._reach(discover(self._entry))).get(name))
        if not is_protected(url):
            raise GatewayError(f"{self._entry.issuer} has no https:// URL as its {name}")
        return url

    async def _reach(self, request: Awaitable[Any]) -> Any:
        try:
            return await request
        except NoAnswer as error:
            raise GatewayError(f"the gateway cannot reach {self._entry.issuer}: {error}") from None
