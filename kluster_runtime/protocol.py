"""What the client and the gateway must agree on."""

import hashlib
import hmac
import ipaddress
import secrets
import time
from urllib.parse import urlsplit

API = "/api/kluster/v1"
USER_SCOPE = "kluster:user"
TICKET_SECONDS = 300
SECRET_FILES = ["*.key", "*.env", "*.json"]
"""Of a cluster's folder. Whichever side sees the cluster end removes them."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_protected(url: str) -> bool:
    """Whether secrets may be sent to it: it has TLS, or is on loopback."""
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


def munge_payload(url: str) -> str:
    """A credential names its gateway, so that one gateway cannot replay it to another."""
    return f"kluster sign-in to {url.lower()}"


def sign(tls_key: str, purpose: str, seconds: float) -> str:
    """A pass to one cluster, for one purpose. Whoever holds the cluster's key can write one."""
    body = f"{int(time.time() + seconds)}.{secrets.token_hex(8)}"
    return f"{body}.{_signature(tls_key, purpose, body)}"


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
