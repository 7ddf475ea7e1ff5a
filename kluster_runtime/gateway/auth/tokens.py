"""Writes the built-in issuer's tokens, and checks every issuer's."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jwt
from aiohttp import web

from ...control.model.identity import DEFAULT_APP, Caller, User
from ...errors import AuthError, Forbidden
from ...protocol import USER_SCOPE
from ...spec.model import Model, quoted
from ...spec.site import BUILT_IN_ISSUER, Issuer, SiteConfig
from ...spec.values import Line, Period
from ..process.state import StateDir
from .issuer_keys import Key, KeyFile, KeySet
from .jupyterhub import HUB_APP, Hub

# RFC 9068's claim, that of Keycloak and of Entra's version 2, and that of Entra's version 1.
_APP_CLAIMS = ("client_id", "azp", "appid")
_ON_HOST = "on_host"

_FAILED_CHECKS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "expiry: the token has expired; get a new one",
    jwt.ImmatureSignatureError: "not before: the token is not valid yet; check the clocks",
    jwt.InvalidAudienceError: "audience: the token was written for another service",
}


class _WrongKey(AuthError):
    """None of the keys tried has signed the token."""


class TokenRequest(Model):
    user: Line
    app: Line = DEFAULT_APP
    scope: list[Line] = []
    expires: Period


def issue(state: StateDir, request: TokenRequest, *, on_host: bool = False) -> str:
    """Write a token. With `on_host`, its holder is an admin, whatever `auth.admins` says."""
    now = time.time()
    claims = {
        "iss": BUILT_IN_ISSUER,
        "aud": BUILT_IN_ISSUER,
        "sub": request.user,
        "client_id": request.app,
        "scope": " ".join(request.scope),
        "iat": int(now),
        "exp": int(now + request.expires),
    } | ({_ON_HOST: True} if on_host else {})
    return jwt.encode(claims, state.secret("issuer"), "HS256")


class Verifier:
    def __init__(
        self, site: SiteConfig, has_older_clusters: Callable[[User], bool] = lambda user: False
    ) -> None:
        self._has_older_clusters = has_older_clusters
        self._auth = site.auth
        self._state = StateDir(site.state_dir)
        self._issuers = {entry.issuer: entry for entry in site.auth.issuers}
        self._keys = {
            entry.issuer: KeyFile(entry) if entry.public_key_file else KeySet(entry, site)
            for entry in site.auth.issuers
        }
        self._hub = Hub(site.auth.jupyterhub) if site.auth.jupyterhub else None

    async def verify(self, token: str, request: web.Request | None = None) -> Caller:
        # A JWT has dots, so no other issuer's token is ever shown to the hub.
        if self._hub and "." not in token:
            user, groups = await self._hub.owner_of(token, request)
            return self.caller(user, HUB_APP, frozenset(), groups)
        try:
            unverified = jwt.decode_complete(token, options={"verify_signature": False})
        except (jwt.PyJWTError, ValueError, RecursionError):
            raise AuthError("format: the token is malformed, not a JWT") from None
        header, issuer = unverified["header"], unverified["payload"].get("iss")
        if str(header.get("alg")).lower() == "none":
            raise AuthError("signature: the token is unsigned")
        if issuer == BUILT_IN_ISSUER:
            # Read each time, so that a new key takes effect at once.
            claims = _decode(token, [Key(self._state.secret("issuer"), ["HS256"])], issuer)
            user, app = User(_name(claims, "sub")), _name(claims, "client_id")
            caller = self.caller(user, app, _words(claims.get("scope")), frozenset())
            return replace(caller, admin=True, on_host=True) if claims.get(_ON_HOST) else caller
        if not isinstance(issuer, str) or issuer not in self._issuers:
            raise AuthError(f"issuer: this gateway does not trust {quoted(issuer)}")
        entry, keys, key_id = self._issuers[issuer], self._keys[issuer], header.get("kid")
        try:
            claims = _decode(token, await keys.find(key_id), entry.audience)
        except _WrongKey:
            claims = _decode(token, await keys.find(key_id, again=True), entry.audience)
        return self._outside_caller(entry, claims)

    def _outside_caller(self, entry: Issuer, claims: dict[str, Any]) -> Caller:
        name = _name(claims, entry.user_claim)
        account = name if entry.same_names else entry.accounts.get(name)
        user = User(account) if account else User(name, entry.issuer)
        sought = [entry.app_claim] if entry.app_claim else _APP_CLAIMS
        app_claim = next((it for it in sought if claims.get(it) is not None), None)
        app = _name(claims, app_claim) if app_claim else DEFAULT_APP
        scopes = _words(claims.get("scope")) | _words(claims.get("scp"))
        if entry.login and app == entry.login.client_id:
            scopes |= {USER_SCOPE}
        caller = self.caller(user, app, scopes, _words(claims.get(entry.groups_claim or "")))
        if app_claim in sought[1:] and self._has_older_clusters(user):
            return replace(caller, former_app=DEFAULT_APP)
        return caller

    def caller(
        self, user: User, app: str, scopes: frozenset[str], groups: frozenset[str]
    ) -> Caller:
        """Apply the site's lists of admins and barred users to a checked identity."""
        if str(user) in self._auth.barred:
            raise Forbidden(f"the admin has barred {user} from this gateway")
        admin = not user.issuer and user.name in self._auth.admins and USER_SCOPE in scopes
        return Caller(user, app, scopes, groups, admin)


def _decode(token: str, keys: Sequence[Key], audience: str | None) -> dict[str, Any]:
    # Some issuers write `sub` as a number, and `iat` only says that two clocks differ.
    lenient = {"verify_sub": False, "verify_iat": False, "verify_jti": False}
    options: Any = {"require": ["exp"], "verify_aud": audience is not None, **lenient}
    check = ""
    for key in keys:
        try:
            return jwt.decode(token, key.key, key.algorithms, options, audience=audience)
        except jwt.InvalidAlgorithmError:
            check = check or "signature: the token's algorithm is not that of its issuer's key"
        except (jwt.InvalidSignatureError, jwt.InvalidKeyError):
            check = "signature: the token was not signed with its issuer's current key"
        except jwt.MissingRequiredClaimError as error:
            check = {"exp": "expiry", "aud": "audience"}.get(error.claim, "claims")
            raise AuthError(f"{check}: the token has no {error.claim!r} claim") from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
            check = _FAILED_CHECKS.get(type(error), "format: the token is malformed")
            raise AuthError(check) from None
    raise _WrongKey(check)


def _name(claims: dict[str, Any], claim: str) -> str:
    value = claims.get(claim)
    text = str(value) if type(value) in (str, int) else ""
    if not text or not text.isprintable() or len(text) > 255:
        raise AuthError(f"claims: the token's {claim!r} claim is missing, or is no name")
    return text


def _words(claim: object) -> frozenset[str]:
    return frozenset(map(str, claim if isinstance(claim, list) else str(claim or "").split()))
