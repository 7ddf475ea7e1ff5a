"""JSON over HTTP, with the standard library: it loads quickly, and works in any thread."""

import json
import ssl
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, ProxyHandler, Request, build_opener

from .. import errors
from ..errors import GatewayError, KlusterError, SpecError
from ..protocol import is_loopback

_TIMEOUT = 60


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would carry the token elsewhere."""

    def redirect_request(self, *args: Any) -> None:
        return None


class Http:
    def __init__(self, url: str, ca_file: str | None) -> None:
        self.url = url
        parts = urlsplit(url)
        direct = is_loopback(parts.hostname or "")
        tls = HTTPSHandler(context=_trusting(ca_file) if parts.scheme == "https" else None)
        self._opener = build_opener(ProxyHandler({} if direct else None), tls, _NoRedirects)

    def call(self, method: str, path: str, token: str, body: object = None) -> Any:
        request = Request(
            self.url + path,
            data=None if body is None else json.dumps(body).encode(),
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            method=method,
        )
        try:
            with self._opener.open(request, timeout=_TIMEOUT) as response:
                return json.load(response)
        except HTTPError as error:
            with error:
                raise self._refusal(error) from None
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            if isinstance(cause, ssl.SSLCertVerificationError):
                fix = "give its authority's certificate as Dask's config key kluster.ca-file"
            else:
                fix = "check the URL, and that the gateway runs"
            raise GatewayError(f"cannot reach the gateway at {self.url}: {cause}; {fix}") from None
        except ValueError:
            raise GatewayError(f"{self.url} answers, but not as a Kluster gateway") from None

    def _refusal(self, error: HTTPError) -> KlusterError:
        try:
            body = json.load(error)
            kind: type[KlusterError] = getattr(errors, body["kind"], KlusterError)
            return kind(body["error"])
        except (OSError, ValueError, LookupError, TypeError):
            if error.code == 413:
                return SpecError("the spec is over the gateway's limit of 1 MiB")
            what = "is down or restarting" if error.code > 500 else "is no working Kluster gateway"
            return GatewayError(f"{self.url} {what} (HTTP {error.code})")


def _trusting(ca_file: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            raise SpecError(f"kluster.ca-file: cannot load {ca_file}: {error}") from None
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
