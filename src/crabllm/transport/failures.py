"""The errors of a failed HTTP request, in the same words for every transport."""

from crabllm.errors import Fault, GatewayError

BAD_TLS = "its TLS certificate or handshake was refused; ca_file names a private CA"
UNKNOWN_HOST = "unknown host"
REFUSED = "connection refused"
TIMED_OUT = "timed out"
TWO_CREDENTIALS = "a password in the URL and an api_key need the same header; keep one"


def unreachable(origin: object, reason: str) -> GatewayError:
    return GatewayError(Fault.UNREACHABLE, f"cannot reach {origin} ({reason})")


def lost(origin: object, reason: str) -> GatewayError:
    return GatewayError(Fault.TRANSIENT, f"the connection to {origin} failed ({reason})")


def silent(origin: object) -> GatewayError:
    return GatewayError(Fault.TIMEOUT, f"{origin} did not answer in time")


def stalled() -> GatewayError:
    return GatewayError(Fault.TIMEOUT, "the reply stalled")


def broken() -> GatewayError:
    return GatewayError(Fault.BROKEN_STREAM, "the connection broke mid-reply")


def unsendable() -> GatewayError:
    return GatewayError(Fault.BAD_REQUEST, "a header holds a line break. Take it out")
