"""Writes the built-in issuer's tokens, and checks every issuer's."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from ..control.identity import Caller, User
from ..errors import AuthError, SpecError
from ..spec.model import Model, quoted
from ..spec.site import BUILT_IN_ISSUER, Issuer, SiteConfig
from ..spec.values import Line, Period
from .state import StateDir

DEFAULT_APP = "default"

# The key decides which algorithms are allowed. The token never does.
_ALGORITHMS: dict[Any, list[str]] = {
    rsa.RSAPublicKey: ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
    ec.EllipticCurvePublicKey: ["ES256", "ES384", "ES512"],
    ed25519.Ed25519PublicKey: ["EdDSA"],
    ed448.Ed448PublicKey: ["EdDSA"],
}
_FAILED_CHECKS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "expiry: the token has expired; get a new one",
    jwt.ImmatureSignatureError: "not before: the token is not valid yet; check the clocks",
    jwt.InvalidAudienceError: "audience: the token was written for another service",
    jwt.InvalidSignatureError: "signature: the token was not signed with its issuer's key",
    jwt.InvalidAlgorithmError: "signature: the token's algorithm is not that of its issuer's key",
}


@dataclass(frozen=True)
class _Key:
    key: Any
    algorithms: Sequence[str]


class TokenRequest(Model):
    user: Line
    app: Line = DEFAULT_APP
    scope: list[Line] = []
    expires: Period


def issue(state: StateDir, request: TokenRequest) -> str:
    now = time.time()
    claims = {
        "iss": BUILT_IN_ISSUER,
        "aud": BUILT_IN_ISSUER,
        "sub": request.user,
        "client_id": request.app,
        "scope": " ".join(request.scope),
        "iat": int(now),
        "exp": int(now + request.expires),
    }
    return jwt.encode(claims, state.secret("issuer"), "HS256")


class Verifier:
    def __init__(self, site: SiteConfig) -> None:
        self._state = StateDir(site.state_dir)
        self._issuers = {entry.issuer: entry for entry in site.auth.issuers}
        self._keys = {entry.issuer: _public_key(entry) for entry in site.auth.issuers}

    async def verify(self, token: str) -> Caller:
        header, issuer = _peek(token)
        if str(header.get("alg")).lower() == "none":
            raise AuthError("signature: the token is unsigned")
        if issuer == BUILT_IN_ISSUER:
            key = _Key(self._state.secret("issuer"), ["HS256"])
            claims = _decode(token, key, BUILT_IN_ISSUER)
            return _caller(User(_name(claims, "sub")), claims, "client_id")
        if not isinstance(issuer, str) or issuer not in self._issuers:
            raise AuthError(f"issuer: this gateway does not trust {quoted(issuer)}")
        entry = self._issuers[issuer]
        claims = _decode(token, self._keys[issuer], entry.audience)
        name = _name(claims, entry.user_claim)
        account = name if entry.same_names else entry.accounts.get(name)
        return _caller(User(account) if account else User(name, issuer), claims, entry.app_claim)


def _public_key(entry: Issuer) -> _Key:
    where = f"auth.issuers: public_key_file {entry.public_key_file}"
    try:
        key = load_pem_public_key(entry.public_key_file.read_bytes())
    except OSError as error:
        raise SpecError(f"{where}: {error.strerror}") from None
    except (ValueError, UnsupportedAlgorithm):
        raise SpecError(
            f"{where} is no PEM public key; it must start with BEGIN PUBLIC KEY"
        ) from None
    for kind, algorithms in _ALGORITHMS.items():
        if isinstance(key, kind):
            return _Key(key, algorithms)
    raise SpecError(f"{where} cannot sign tokens; give an RSA, EC or EdDSA key")


def _peek(token: str) -> tuple[dict[str, Any], object]:
    try:
        unverified = jwt.decode_complete(token, options={"verify_signature": False})
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise AuthError("format: the token is malformed, not a JWT") from None
    return unverified["header"], unverified["payload"].get("iss")


def _decode(token: str, key: _Key, audience: str | None) -> dict[str, Any]:
    # Some issuers write `sub` as a number, and `iat` only says that two clocks differ.
    lenient = {"verify_sub": False, "verify_iat": False, "verify_jti": False}
    options: Any = {"require": ["exp"], "verify_aud": audience is not None, **lenient}
    try:
        return jwt.decode(token, key.key, key.algorithms, options, audience=audience)
    except jwt.MissingRequiredClaimError as error:
        check = {"exp": "expiry", "aud": "audience"}.get(error.claim, "claims")
        raise AuthError(f"{check}: the token has no {error.claim!r} claim") from None
    except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
        raise AuthError(_FAILED_CHECKS.get(type(error), "format: the token is malformed")) from None


def _name(claims: dict[str, Any], claim: str) -> str:
    value = claims.get(claim)
    text = str(value) if type(value) in (str, int) else ""
    if not text or not text.isprintable() or len(text) > 255:
        raise AuthError(f"claims: the token's {claim!r} claim is missing, or is no name")
    return text


def _caller(user: User, claims: dict[str, Any], app_claim: str) -> Caller:
    app = DEFAULT_APP if claims.get(app_claim) is None else _name(claims, app_claim)
    scope = claims.get("scope")
    scopes = scope if isinstance(scope, list) else str(scope or "").split()
    return Caller(user, app, frozenset(map(str, scopes)))
