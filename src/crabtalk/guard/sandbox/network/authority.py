"""The certificate authority behind connections. Each home has one, which only sandboxes trust."""

import hashlib
import ssl
import tempfile
import threading
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from crabllm.lru import LRUCache
from crabtalk.config.atomic import replace_file
from crabtalk.guard.hosts import LOOPBACK_NAMES

NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "crabtalk sandbox")])
HOST_NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "crabtalk connection")])
SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=True,
    key_cert_sign=True,
    crl_sign=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)
MAX_HOSTS = 256


class Authority:
    """Only its key is stored. Certificates are made as they are needed. Its methods block."""

    def __init__(self, key_file: Path) -> None:
        self._folder = key_file.parent
        self._key = _load_or_make_key(key_file)
        self._contexts: LRUCache[tuple[str, str], ssl.SSLContext] = LRUCache(MAX_HOSTS)
        self._lock = threading.Lock()
        self.salt = hashlib.sha256(_pem(self._key)).digest()
        """For the placeholders, which must not be guessed."""
        public = self._key.public_key()
        self.certificate = self._sign(
            _builder(NAME, public, days=3650)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(SIGNS_CERTIFICATES, critical=True)
        )

    def context_for(self, host: str) -> ssl.SSLContext:
        """For the proxy to answer as that host. It is renewed each day."""
        wanted = host, f"{datetime.now(UTC):%F}"
        with self._lock:
            context = self._contexts.get(wanted)
            if context is None:
                context = self._new_context(host)
                self._contexts.put(wanted, context)
        return context

    def _new_context(self, host: str) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        names = map(_general_name, LOOPBACK_NAMES if host == "localhost" else [host])
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = self._sign(
            _builder(HOST_NAME, key.public_key(), days=7)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(issuer, critical=False)
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # `ssl` takes a key only from a file, and sandboxes can read the system's temporary folder.
        with tempfile.NamedTemporaryFile(dir=self._folder) as file:
            file.write(_pem(key) + certificate)
            file.flush()
            context.load_cert_chain(file.name)
        return context

    def _sign(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _load_or_make_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """Nothing outside a running sandbox depends on it, so a damaged one is simply replaced."""
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (FileNotFoundError, ValueError):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        key = ec.generate_private_key(ec.SECP256R1())
        replace_file(path, _pem(key), 0o600)
    return key


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePublicKey, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(NAME)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
