"""Self-signed certificates, and the gateway's own TLS connections to schedulers' hosts."""

import asyncio
import ipaddress
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from weakref import WeakKeyDictionary

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ..control.model.cluster import Cluster
from ..errors import SpecError
from ..private_files import write_private
from ..protocol import cluster_context, load_pair
from ..spec.site import Tls

# Long, because clients and running schedulers trust this very certificate.
_LIFETIME = timedelta(days=3650)
_RENEW_BEFORE = timedelta(days=30)


def ensure_certificate(cert_file: Path, key_file: Path, *hosts: str) -> bool:
    """Make a certificate for the hosts, unless a good one is there. True if it made one."""
    wanted = [_name(host) for host in dict.fromkeys(hosts)]
    now = datetime.now(UTC)
    with suppress(OSError, ValueError, x509.ExtensionNotFound):
        check_pair(cert_file.read_text() + key_file.read_text())
        found = x509.load_pem_x509_certificate(cert_file.read_bytes())
        names = found.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        if set(wanted) <= set(names) and found.not_valid_after_utc > now + _RENEW_BEFORE:
            return False

    cert, key = _self_signed("Kluster gateway", wanted)
    write_private(key_file, key.decode())
    write_private(cert_file, cert.decode())
    cert_file.chmod(0o644)
    return True


def new_keypair(cluster_id: str) -> tuple[bytes, bytes]:
    """Make a cluster's certificate and key. Dask Gateway's RSA would take 0.1 s or more."""
    return _self_signed("dask-internal", [_name(cluster_id), _name("dask-internal")])


def _self_signed(owner: str, names: list[x509.GeneralName]) -> tuple[bytes, bytes]:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, owner)])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        # Not an authority: trusting it lets nobody vouch for another host.
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    plain = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem), plain


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def check_pair(pem: str) -> None:
    """Raise unless `pem` holds a certificate and its key."""
    try:
        load_pair(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), pem)
    except ssl.SSLError as error:
        raise SpecError(f"the key does not fit the certificate: {error}") from None


_contexts: WeakKeyDictionary[Cluster, ssl.SSLContext] = WeakKeyDictionary()


def context_for(cluster: Cluster) -> ssl.SSLContext:
    if cluster not in _contexts:
        _contexts[cluster] = cluster_context(cluster.record.tls_cert, cluster.record.tls_key)
    return _contexts[cluster]


async def shake_hands(cluster: Cluster, host: str, port: int) -> None:
    """Raise `OSError` unless whatever listens at the address holds the cluster's key."""
    async with asyncio.timeout(10):
        _, writer = await asyncio.open_connection(host, port, ssl=context_for(cluster))
    writer.close()


def server_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls.cert_file, tls.key_file)
    return context
