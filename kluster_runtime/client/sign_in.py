"""Where the client's token comes from, and how it is renewed."""

import json
import os
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..errors import AuthError
from ..private_files import write_private
from ..protocol import API, munge_payload
from .http import Http
from .oidc import Grant, OidcProvider
from .settings import setting

_RENEW_AFTER = 0.8
"""The share of a token's life after which a new one is fetched."""


class Credentials:
    """A token that renews itself. `fetch` is passed the one that has run out, if any."""

    def __init__(self, fetch: Callable[[str | None], Grant]) -> None:
        self._fetch = fetch
        self._grant: Grant = {}
        self._lock = threading.Lock()

    def token(self, refused: str | None = None) -> str:
        with self._lock:
            held = self._grant.get("access_token")
            if held is None or held == refused:
                self._grant = _with_renew_at(self._fetch(held))
            if time.time() > self._grant.get("renew_at", float("inf")):
                with suppress(AuthError):  # While the provider is down, the old one may still do.
                    self._grant = _with_renew_at(self._fetch(self._grant["access_token"]))
            token = str(self._grant["access_token"]).strip()
        if not (token.isascii() and token.isprintable()):
            raise AuthError("format: the token is malformed; it must be one line of ASCII")
        return token


def find_credentials(http: Http, token: str | Credentials | None) -> Credentials:
    """Try the argument, KLUSTER_TOKEN, an app's secret, the saved login, JupyterHub, MUNGE."""
    if isinstance(token, Credentials):
        return token
    unasked = Credentials(lambda stale: _from_hub(http) or _with_munge(http))
    return chosen_credentials(http, token) or unasked


def chosen_credentials(http: Http, token: str | None = None) -> Credentials | None:
    """The credentials that the user has given or saved, if any."""
    if token := token or os.environ.get("KLUSTER_TOKEN"):
        return Credentials(lambda stale: {"access_token": token})
    if os.environ.get("KLUSTER_CLIENT_ID"):
        return Credentials(lambda stale: _as_app(http))
    if (saved := SavedLogin(http.url)).path.exists():
        return Credentials(saved.grant)
    return None


def choose_issuer(http: Http, wanted: str | None, *, for_login: bool) -> dict[str, Any] | None:
    offered = http.call("GET", f"{API}/sign-in", None)["issuers"]
    usable = [it for it in offered if it["login"] or not for_login]
    fitting = [it for it in usable if wanted in (None, it["issuer"])]
    if len(fitting) > 1 or (wanted and not fitting):
        names = ", ".join(it["issuer"] for it in offered) or "none"
        raise AuthError(f"name one of the gateway's issuers as KLUSTER_ISSUER; it has {names}")
    return dict(fitting[0]) if fitting else None


class SavedLogin:
    """The file of one gateway's login, so that no token goes to a gateway that it is not for."""

    def __init__(self, url: str) -> None:
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        self.path = config / "kluster" / "logins" / f"{quote(url, safe='')}.json"

    def save(self, grant: Grant) -> Grant:
        grant = _with_renew_at(grant)
        kept = ("access_token", "renew_at", "refresh_token", "issuer", "client_id")
        content = {key: grant[key] for key in kept if key in grant}
        write_private(self.path, json.dumps({"format": 1, **content}))
        return content

    def grant(self, stale: str | None = None) -> Grant:
        saved = self._read()
        if saved["access_token"] != stale or "refresh_token" not in saved:
            return saved
        # A refresh token may be good only once, so the user's processes take turns.
        with self.path.with_suffix(".lock").open("a") as lock:
            with suppress(OSError, ImportError):  # Some file systems have no locks, nor Windows.
                import fcntl

                fcntl.flock(lock, fcntl.LOCK_EX)
            if (saved := self._read())["access_token"] != stale:
                return saved
            try:
                provider = OidcProvider(saved["issuer"])
                fresh = provider.refresh(saved["client_id"], saved["refresh_token"])
            except AuthError as error:
                raise AuthError(f"your login has run out ({error}); run `kluster login`") from None
            return self.save(saved | _with_renew_at(fresh))

    def _read(self) -> Grant:
        try:
            saved = json.loads(self.path.read_bytes())
            return {**saved, "access_token": saved["access_token"]}
        except (OSError, ValueError, LookupError, TypeError):
            raise AuthError(f"{self.path} holds no login; run `kluster login`") from None


def _with_renew_at(grant: Grant) -> Grant:
    if "expires_in" not in grant:
        return grant
    dated = {key: value for key, value in grant.items() if key != "expires_in"}
    return dated | {"renew_at": time.time() + _RENEW_AFTER * float(grant["expires_in"])}


def _as_app(http: Http) -> Grant:
    entry = choose_issuer(http, os.environ.get("KLUSTER_ISSUER"), for_login=False)
    secret = os.environ.get("KLUSTER_CLIENT_SECRET")
    if not (entry and secret):
        raise AuthError(
            "KLUSTER_CLIENT_ID needs KLUSTER_CLIENT_SECRET, and a gateway with an OIDC provider"
        )
    parameters = dict(entry["login"]["parameters"] if entry["login"] else {})
    if scope := os.environ.get("KLUSTER_SCOPE"):
        parameters["scope"] = scope
    provider = OidcProvider(entry["issuer"])
    return provider.client_credentials(os.environ["KLUSTER_CLIENT_ID"], secret, parameters)


def _from_hub(http: Http) -> Grant | None:
    """JupyterHub's token. It opens the user's server, so only the configured gateway may get it."""
    token = os.environ.get("JUPYTERHUB_API_TOKEN")
    if not token or str(setting("gateway")).strip().rstrip("/") != http.url:
        return None
    asks = http.call("GET", f"{API}/sign-in", None).get("jupyterhub")
    return {"access_token": token} if asks else None


def _with_munge(http: Http) -> Grant:
    fix = f"there is no token for {http.url}; run `kluster login`, or set KLUSTER_TOKEN"
    try:
        made = subprocess.run(
            ["munge", "--ttl=60"],
            input=munge_payload(http.url),
            capture_output=True,
            text=True,
            check=True,
            timeout=30,
        )
    except (OSError, subprocess.SubprocessError):
        raise AuthError(fix) from None
    try:
        return dict(http.call("POST", f"{API}/sign-in/munge", None, {"credential": made.stdout}))
    except AuthError as error:
        raise AuthError(f"{fix} ({error})") from None
