"""Gets tokens from an OIDC provider."""

import base64
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote_plus, urlencode
from urllib.request import Request

from ..errors import AuthError
from ..protocol import is_protected, new_pkce
from .http import Http

Grant = dict[str, Any]


class _OidcRefusal(AuthError):
    def __init__(self, issuer: str, answer: dict[str, Any]) -> None:
        self.code = answer.get("error")
        super().__init__(f"{issuer} refused: {answer.get('error_description') or self.code}")


class OidcProvider:
    """Gets tokens by device flow, by refresh, and by client credentials."""

    def __init__(self, issuer: str) -> None:
        self.issuer = issuer
        self._endpoints = self._ask(f"{issuer.rstrip('/')}/.well-known/openid-configuration")

    def device_flow(self, login: dict[str, Any], tell: Callable[[str], None]) -> Grant:
        client = {"client_id": login["client_id"], **login["parameters"]}
        verifier, challenge = new_pkce()
        asked = {**client, **challenge, "scope": login["scope"]}
        device = self._post("device_authorization_endpoint", asked)
        page = device.get("verification_uri_complete") or device.get("verification_uri")
        tell(f"Open {page} and confirm the code {device.get('user_code')}")
        form = {
            **client,
            "grant_type": "urn:ietf:params:oauth:grant-type:device_code",
            "device_code": device.get("device_code"),
            "code_verifier": verifier,
        }
        pause = float(device.get("interval", 5))
        while True:  # The provider ends this, with expired_token.
            time.sleep(pause)
            try:
                return self._grant(form)
            except _OidcRefusal as refusal:
                if refusal.code not in ("authorization_pending", "slow_down"):
                    raise
                pause += 5 * (refusal.code == "slow_down")

    def refresh(self, client_id: str, refresh_token: str) -> Grant:
        form = {"client_id": client_id, "refresh_token": refresh_token}
        return self._grant({**form, "grant_type": "refresh_token"})

    def client_credentials(self, client_id: str, secret: str, parameters: dict[str, str]) -> Grant:
        pair = base64.b64encode(f"{quote_plus(client_id)}:{quote_plus(secret)}".encode()).decode()
        return self._grant({**parameters, "grant_type": "client_credentials"}, f"Basic {pair}")

    def _grant(self, form: dict[str, Any], authorization: str | None = None) -> Grant:
        grant = self._post("token_endpoint", form, authorization)
        if not isinstance(grant.get("access_token"), str):
            raise AuthError(f"{self.issuer} answered without a token")
        return grant

    def _post(self, endpoint: str, form: dict[str, Any], authorization: str | None = None) -> Grant:
        if endpoint not in self._endpoints:
            raise AuthError(f"{self.issuer} has no {endpoint}; ask its admin to turn that flow on")
        return self._ask(str(self._endpoints[endpoint]), urlencode(form).encode(), authorization)

    def _ask(self, url: str, form: bytes | None = None, authorization: str | None = None) -> Grant:
        if not is_protected(url):
            raise AuthError(f"{url} is not an https:// URL, so no secret goes there")
        headers = {"Authorization": authorization} if authorization else {}
        try:
            status, answer = Http(url).exchange(Request(url, form, headers))
        except OSError as error:
            raise AuthError(f"cannot reach {self.issuer} to sign in: {error}") from None
        if not isinstance(answer, dict):
            raise AuthError(f"{url} answers with HTTP {status}, and no JSON object")
        if status >= 300 or "error" in answer:
            raise _OidcRefusal(self.issuer, answer)
        return answer
