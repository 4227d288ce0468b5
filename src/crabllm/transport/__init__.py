"""The little that the gateway needs from an HTTP client."""

import ipaddress
from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec import Struct

CONNECT_TIMEOUT_S = 30.0
READ_TIMEOUT_S = 600.0
DEFAULT_HEADERS = {"user-agent": "crabllm", "accept": "*/*", "accept-encoding": "identity"}
PieceTaker = Callable[[bytes], bool]
"""Says whether it has dealt with a piece of a body. What it raises, `read` raises."""


class HttpRequest(Struct, frozen=True):
    """An outgoing HTTP request."""

    url: str
    headers: Mapping[str, str]
    """With names in lower case."""
    body: bytes = b""
    method: str = "POST"
    timeout: float | None = None
    """Seconds to wait for the connection, the reply's head, and each next piece of its body."""
    proxy: str = ""
    """Unset: the environment's."""
    ca_file: str = ""
    """Certificates to trust besides the system's."""


class HttpResponse(Protocol):
    """An HTTP reply whose body is read piece by piece."""

    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]:
        """Looked up by lower-case name."""

    @property
    def arrived(self) -> bool:
        """Whether no `read` will have to wait any more."""

    async def read(self, take: PieceTaker | None = None) -> bytes:
        """The next piece of the body, or nothing at its end.

        While this waits, pieces may first be offered to `take`. One that it takes is not returned.
        """

    def close(self) -> None:
        """Keep the connection if the body has arrived whole, and drop it otherwise."""


class Transport(Protocol):
    """Sends HTTP requests. Every failure, also in `HttpResponse.read`, is a `GatewayError`."""

    async def send(self, request: HttpRequest) -> HttpResponse: ...

    async def aclose(self) -> None: ...


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def read_all(response: HttpResponse, limit: int) -> bytes:
    """The body, cut at `limit` bytes."""
    pieces, size = [], 0
    while size < limit and (piece := await response.read()):
        pieces.append(piece)
        size += len(piece)
    return b"".join(pieces)[:limit]
