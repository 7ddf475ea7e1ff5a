"""What the client and the gateway must agree on."""

import base64
import hashlib
import hmac
import ipaddress
import secrets
import ssl
import tempfile
import time
from urllib.parse import urlsplit

API = "/api/kluster/v1"
USER_SCOPE = "kluster:user"
TICKET_SECONDS = 300
SECRET_FILES = ["*.key", "*.env", "*.json", "*.tar*"]
"""A folder's secrets and packed environments. Whichever side sees the cluster end removes them."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_protected(url: str) -> bool:
    """Whether secrets may be sent to the URL: it has TLS, or is on loopback."""
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0:
            return False
    except ValueError:
        return False
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))


def scheduler_address(url: str, advertised: str | None, cluster_id: str) -> str:
    parts = urlsplit(url)
    beside_api = f"{parts.hostname}:{parts.port or (443 if parts.scheme == 'https' else 80)}"
    return f"gateway://{advertised or beside_api}/{cluster_id}"


def cluster_context(cert: str, key: str, side: int = ssl.PROTOCOL_TLS_CLIENT) -> ssl.SSLContext:
    """A TLS context that shows the cluster's certificate, and accepts no other."""
    context = ssl.SSLContext(side)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=cert)
    load_pair(context, key + cert)
    return context


def load_pair(context: ssl.SSLContext, pem: str) -> None:
    """Load a certificate and its key from text. `ssl` reads them only from a file."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(pem)
        file.flush()
        context.load_cert_chain(file.name, password="")


def munge_payload(url: str) -> str:
    """The payload of a MUNGE credential names its gateway, so none can replay it to another."""
    return f"kluster sign-in to {url.lower()}"


def new_pkce() -> tuple[str, dict[str, str]]:
    """A PKCE verifier, which ends a sign-in, and the parameters that begin that sign-in."""
    verifier = secrets.token_urlsafe(48)
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
    return verifier, {"code_challenge": challenge.decode(), "code_challenge_method": "S256"}


def sign(tls_key: str, purpose: str, seconds: float) -> str:
    """Write a ticket to one cluster, for one purpose. Whoever holds the cluster's key can."""
    body = f"{int(time.time() + seconds)}.{secrets.token_hex(8)}"
    return f"{body}.{_signature(tls_key, purpose, body)}"


def dashboard_link(gateway_url: str, cluster_id: str, tls_key: str) -> str:
    ticket = sign(tls_key, "ticket", TICKET_SECONDS)
    return f"{gateway_url}/clusters/{cluster_id}/status?ticket={ticket}"


def is_signed(tls_key: str, purpose: str, text: str) -> bool:
    """Whether `sign` wrote `text` with this key and purpose, and it has not expired."""
    body, _, signature = text.rpartition(".")
    return (
        text.isascii()
        and hmac.compare_digest(signature, _signature(tls_key, purpose, body))
        and body.partition(".")[0].isdigit()
        and expiry(text) > time.time()
    )


def expiry(signed: str) -> float:
    return float(signed.partition(".")[0])


def _signature(tls_key: str, purpose: str, body: str) -> str:
    return hmac.new(tls_key.encode(), f"{purpose} {body}".encode(), hashlib.sha256).hexdigest()
