"""JSON over HTTP, with the standard library: it loads quickly, and works in any thread."""

import json
import ssl
import time
from functools import lru_cache
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from urllib.request import (
    HTTPRedirectHandler,
    HTTPSHandler,
    OpenerDirector,
    ProxyHandler,
    Request,
    build_opener,
)

from .. import errors
from ..errors import AuthError, GatewayError, KlusterError, SpecError, TooManyRequests
from ..protocol import is_loopback
from .settings import setting

# The pause after each HTTP 429. Such a request has done nothing, so it can be sent again.
_PAUSES = (0.1, 0.2, 0.5, 1, 1, 2, 2, 5, 5, 0)


class Unanswered(GatewayError):
    """A request with an idempotency key got no answer of the gateway's, and may have been done."""


class _NoRedirects(HTTPRedirectHandler):
    """Follows no redirect, which would carry the token elsewhere."""

    def redirect_request(self, *args: Any) -> None:
        return None


class Http:
    def __init__(
        self, url: str, ca: str | None = None, *, direct: bool = False, timeout: float = 60
    ) -> None:
        self.url, self._ca, self._timeout = url, ca, timeout
        self._direct = direct or is_loopback(urlsplit(url).hostname or "")
        self._opener: OpenerDirector | None = self._new_opener()

    def _new_opener(self) -> OpenerDirector:
        has_tls = urlsplit(self.url).scheme == "https"
        context = tls_context(self._ca or site_ca()) if has_tls else None
        proxies = ProxyHandler({} if self._direct else None)
        return build_opener(proxies, HTTPSHandler(context=context), _NoRedirects)

    def call(
        self, method: str, path: str, token: str | None, body: object = None, key: str | None = None
    ) -> Any:
        headers = {"Content-Type": "application/json", **({"Idempotency-Key": key} if key else {})}
        lost = Unanswered if key else GatewayError
        if token:
            headers["Authorization"] = f"Bearer {token}"
        data = None if body is None else json.dumps(body).encode()
        request = Request(self.url + path, data, headers, method=method)
        try:
            for pause in _PAUSES:
                status, answer = self.exchange(request)
                # Past the limit on strangers, a bad token gets 429 too. No wait makes it good.
                bad_token = isinstance(answer, dict) and answer.get("kind") == AuthError.__name__
                if status != TooManyRequests.http_status or bad_token:
                    break
                time.sleep(pause)
        except OSError as cause:
            if isinstance(cause, ssl.SSLCertVerificationError):
                tls_context.cache_clear()  # The next call trusts what has been added or renewed.
                self._opener = None
                fix = "give its authority's certificate as Dask's config key kluster.ca-file"
            else:
                fix = "check the URL, and that the gateway runs"
            raise lost(f"cannot reach the gateway at {self.url}: {cause}; {fix}") from None
        if status >= 300 or answer is None:
            raise self._refusal(status, answer, lost)
        return answer

    def exchange(self, request: Request) -> tuple[int, Any]:
        """Send a request. Return the answer's status, and its JSON or else None."""
        self._opener = opener = self._opener or self._new_opener()
        try:
            try:
                response = opener.open(request, timeout=self._timeout)
            except HTTPError as error:
                response = error
            with response:
                status, content = response.status, response.read()
        except URLError as error:
            raise error.reason if isinstance(error.reason, OSError) else error from None
        except HTTPException as error:
            raise ConnectionError(f"the answer is not HTTP ({type(error).__name__})") from None
        try:
            return status, json.loads(content)
        except ValueError:
            return status, None

    def _refusal(self, status: int, answer: Any, lost: type[GatewayError]) -> KlusterError:
        if isinstance(answer, dict) and "kind" in answer:
            kind: type[KlusterError] = getattr(errors, answer["kind"], KlusterError)
            return kind(answer["error"])
        if status == 413:
            return SpecError("the spec is over the gateway's limit of 1 MiB")
        if status == 405:
            return GatewayError(f"{self.url} runs an earlier release of Kluster, which lacks this")
        if status > 500:
            return lost(f"{self.url} is down or restarting (HTTP {status})")
        unless = ", or runs an earlier release that lacks this" if status == 404 else ""
        return GatewayError(f"{self.url} is no working Kluster gateway (HTTP {status}){unless}")


def site_ca() -> str | None:
    path = setting("ca-file")
    try:
        return Path(path).expanduser().read_text() if path else None
    except (OSError, ValueError) as error:
        raise SpecError(f"kluster.ca-file: cannot read {path}: {error}") from None


@lru_cache(maxsize=32)
def tls_context(ca: str | None) -> ssl.SSLContext:
    """A context that also trusts `ca`. Loading the system's authorities is slow, so it is kept."""
    context = ssl.create_default_context()
    if ca:
        try:
            context.load_verify_locations(cadata=ca)
        except (ssl.SSLError, TypeError) as error:
            raise SpecError(f"kluster.ca-file: it holds no PEM certificate: {error}") from None
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
