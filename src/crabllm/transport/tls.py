"""The TLS context of every outgoing connection."""

import os
import ssl
import sys
from contextlib import suppress
from functools import lru_cache


def tls_context(ca_file: str = "") -> ssl.SSLContext:
    """Checks names and chains against the system's certificates, and those in `ca_file`."""
    context = _in_keychain() if sys.platform == "darwin" else ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    if ca_file:
        context.load_verify_locations(ca_file)
    return context


@lru_cache(1)
def shared_tls_context() -> ssl.SSLContext:
    """One for the whole process, since loading the certificates takes tens of milliseconds."""
    return tls_context()


def _in_keychain() -> ssl.SSLContext:
    """On macOS `ssl` does not read the keychain, and may have no certificates at all."""
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if named := os.environ.get("SSL_CERT_FILE"):
        with suppress(OSError):  # As OpenSSL does with a file that it cannot read.
            context.load_verify_locations(named)
    return context
