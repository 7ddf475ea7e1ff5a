"""Getting a token without one: the routes for that, and the way for the gateway's own admins."""

import asyncio
import os
import pwd
import re
import socket
from typing import Any

from aiohttp import web

from ...backends.account import own_name
from ...control.accounting.throttles import PerUserSemaphore
from ...control.storage.audit import audit
from ...errors import AuthError, Forbidden
from ...protocol import API, USER_SCOPE, is_loopback, munge_payload
from ...spec.site import SiteConfig
from ..process.state import StateDir
from ..web import SERVICE, body_of
from .senders import require_connected, sender_of
from .tokens import TokenRequest, issue

routes = web.RouteTableDef()

_TOKEN_SECONDS = 3600
_CREDENTIAL = re.compile(r"MUNGE:[A-Za-z0-9+/=]{1,4096}:")
_REFUSALS: dict[int | None, str] = {
    15: "the credential has expired; check the clocks",
    16: "the credential is from the future; check the clocks",
    17: "the credential has been used before",
}
# Anyone can ask, so the processes that asking starts are few, and no address takes them all.
_decoding, _per_sender = asyncio.Semaphore(4), PerUserSemaphore(2)


@routes.get(API + "/sign-in")
async def methods(request: web.Request) -> web.Response:
    auth = request.app[SERVICE].site.auth
    issuers = [
        {"issuer": entry.issuer, "login": entry.login and entry.login.model_dump()}
        for entry in auth.issuers
        if not entry.public_key_file or entry.login
    ]
    hub = auth.jupyterhub is not None
    return web.json_response({"munge": auth.munge, "jupyterhub": hub, "issuers": issuers})


@routes.post(API + "/sign-in/munge")
async def with_munge(request: web.Request) -> web.Response:
    """Exchange a MUNGE credential, which is good only once, for a short-lived token."""
    site = request.app[SERVICE].site
    if not site.auth.munge:
        raise AuthError("munge: this gateway does not take MUNGE credentials")
    credential = str((await body_of(request)).get("credential")).strip()
    if not _CREDENTIAL.fullmatch(credential):
        raise AuthError("munge: the credential is malformed")
    async with _per_sender.of(sender_of(request)), _decoding:
        require_connected(request)
        uid, payload = await _decode(credential, site)
    if payload not in map(munge_payload, await asyncio.to_thread(_own_urls, site)):
        raise AuthError(f"munge: the credential is for another gateway; this one is {site.url}")
    if site.run_as == "self" and not site.trust_all_users and uid != os.getuid():
        raise Forbidden("this gateway runs jobs as its own account, so MUNGE admits only that one")
    try:
        name = (await asyncio.to_thread(pwd.getpwuid, uid)).pw_name
    except KeyError:
        raise AuthError(f"munge: the gateway's host has no user with uid {uid}") from None
    audit(site.state_dir, "sign-in", name, method="munge")
    return web.json_response(_grant(site, name))


def on_host(site: SiteConfig, url: str) -> dict[str, Any] | None:
    """An admin's token, if `url` is this gateway and the caller can read its key."""
    if not (StateDir(site.state_dir).may_read("issuer") and url in _own_urls(site)):
        return None
    return _grant(site, person(), on_host=True)


def person() -> str:
    """Who runs this command, also through sudo."""
    return os.environ.get("SUDO_USER") or own_name()


def _grant(site: SiteConfig, name: str, *, on_host: bool = False) -> dict[str, Any]:
    asked = {"user": name, "app": "cli", "scope": [USER_SCOPE], "expires": f"{_TOKEN_SECONDS}s"}
    token = issue(StateDir(site.state_dir), TokenRequest.parse(asked), on_host=on_host)
    return {"access_token": token, "expires_in": _TOKEN_SECONDS}


async def _decode(credential: str, site: SiteConfig) -> tuple[int, str]:
    """The uid that made the credential, and its payload."""
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *("unmunge", "--numeric", "--keys=UID"),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env={"PATH": site.command_env.get("PATH") or os.environ.get("PATH", os.defpath)},
        )
        out, err = await process.communicate(credential.encode())
    except OSError:
        raise AuthError("munge: the gateway's host has no unmunge") from None
    decoded = re.fullmatch(r"UID: +(\d+)\n\n(.*)", out.decode(errors="replace"), re.S)
    if process.returncode or not decoded:
        cause = _REFUSALS.get(process.returncode) or err.decode(errors="replace").strip()
        raise AuthError(f"munge: {cause or 'the credential holds no payload'}")
    return int(decoded[1]), decoded[2]


def _own_urls(site: SiteConfig) -> set[str]:
    """The gateway's URLs. Every host has the loopback names, so those count only on loopback."""
    hosts = {site.host, socket.gethostname(), socket.getfqdn()} - {"0.0.0.0"}
    if is_loopback(site.host):
        hosts = {site.host, "localhost", "127.0.0.1"}
    else:
        hosts = {host for host in hosts if not is_loopback(host)}
    return {site.url, *(f"{'https' if site.tls else 'http'}://{it}:{site.port}" for it in hosts)}
