"""The gateway's own certificate, for a site that brings none."""

import ipaddress
import ssl
import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ..errors import SpecError
from ..private_files import write_private

# Long, because clients and running schedulers trust this very certificate.
_LIFETIME = timedelta(days=3650)
_RENEW_BEFORE = timedelta(days=30)


def ensure_certificate(cert_file: Path, key_file: Path, *hosts: str) -> bool:
    """True if it had to make one."""
    wanted = [_name(host) for host in dict.fromkeys(hosts)]
    now = datetime.now(UTC)
    with suppress(OSError, ValueError, x509.ExtensionNotFound):
        check_pair(cert_file.read_text() + key_file.read_text())
        found = x509.load_pem_x509_certificate(cert_file.read_bytes())
        names = found.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        if set(wanted) <= set(names) and found.not_valid_after_utc > now + _RENEW_BEFORE:
            return False

    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Kluster gateway")])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName(wanted), critical=False)
        # Not an authority: trusting it lets nobody vouch for another host.
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    plain = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_private(key_file, plain.decode())
    write_private(cert_file, certificate.public_bytes(pem).decode())
    cert_file.chmod(0o644)
    return True


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def check_pair(pem: str) -> None:
    """`pem` holds a certificate and its key."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(pem)
        file.flush()
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(file.name, password="")
        except ssl.SSLError as error:
            raise SpecError(f"the key does not fit the certificate: {error}") from None
