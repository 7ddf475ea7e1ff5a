"""JupyterHub's tokens. They say nothing themselves, so the hub is asked about each."""

import asyncio
import re
import ssl

from ..control.identity import User
from ..errors import AuthError, GatewayError, SpecError
from ..spec.site import JupyterHub
from .issuer_keys import NO_ANSWER, ask

HUB_APP = "jupyterhub"
_OWN_SCOPE = "users:activity"
_TOKEN = re.compile(r"[\w+/=~-]{8,256}", re.ASCII)


class Hub:
    def __init__(self, entry: JupyterHub) -> None:
        self._entry = entry
        # Anyone can send a token, and the hub answers everybody in one thread.
        self._turns = asyncio.Semaphore(8)
        try:
            self._tls = ssl.create_default_context(cafile=entry.ca_file)
        except OSError as error:
            raise SpecError(
                f"auth.jupyterhub.ca_file: cannot load {entry.ca_file} ({error}); "
                "give a PEM certificate"
            ) from None

    async def owner_of(self, token: str) -> tuple[User, frozenset[str]]:
        """The user, and their groups on the hub."""
        if not _TOKEN.fullmatch(token):
            raise AuthError("format: the token is malformed, neither a JWT nor one of JupyterHub's")
        entry, headers = self._entry, {"Authorization": f"Bearer {token}"}
        try:
            async with self._turns:
                status, owner = await ask(
                    "GET", f"{entry.api_url}/user", headers=headers, ssl=self._tls
                )
        except NO_ANSWER as error:
            cause = str(error) or "it gave no answer"
            raise GatewayError(f"the hub at {entry.api_url} cannot be asked: {cause}") from None
        if status in (401, 403):
            raise AuthError(
                "jupyterhub: the site's hub does not know this token; "
                "restart your notebook server, or run `kluster login`"
            )
        name = owner.get("name")
        if status != 200 or not isinstance(name, str):
            raise GatewayError(
                f"the hub at {entry.api_url} answers with HTTP {status}, and no user; "
                "auth.jupyterhub.api_url usually ends in /hub/api"
            )
        if owner.get("kind") != "user" or not name.isprintable():
            raise AuthError("jupyterhub: the token is not a user's")
        # A name is not enough: each server or service that a user visits gets a token in theirs.
        # Only their own server's token, and those that they make, may report their activity.
        if {f"{_OWN_SCOPE}!user={name}", _OWN_SCOPE}.isdisjoint(owner.get("scopes", ())):
            raise AuthError(f"jupyterhub: the token lacks the scope {_OWN_SCOPE}!user")
        account = name if entry.accounts == "same" else entry.accounts.get(name)
        user = User(account) if account else User(name, entry.api_url)
        return user, frozenset(owner.get("groups", ()))
