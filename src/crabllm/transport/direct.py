"""The transport for direct connections: a pool of them, kept alive."""

import asyncio
import socket
import ssl
from collections import defaultdict
from contextlib import suppress
from functools import cache, lru_cache, partial

import aiohappyeyeballs

from crabllm.errors import GatewayError
from crabllm.transport import (
    CONNECT_TIMEOUT_S,
    DEFAULT_HEADERS,
    READ_TIMEOUT_S,
    HttpRequest,
    HttpResponse,
    failures,
)
from crabllm.transport.connection import Connection
from crabllm.transport.decompression import decompressed
from crabllm.transport.tls import tls_context
from crabllm.transport.urls import ParsedUrl, parse_url

IDLE_TIMEOUT_S = 15
"""Short, since a router on the way may forget a connection and tell neither end."""
MAX_IDLE_CONNECTIONS = 256
HAPPY_EYEBALLS_DELAY_S = 0.25


class DirectTransport:
    """A `Transport` with its own pool of keep-alive connections, and no proxy support."""

    def __init__(self) -> None:
        # By origin and `ca_file`: what one provider trusts must not serve another.
        self._idle: defaultdict[tuple[str, str], list[Connection]] = defaultdict(list)
        self._open: set[Connection] = set()
        self._tls_context = cache(tls_context)
        self._closings = 0

    async def send(self, request: HttpRequest) -> HttpResponse:
        url = parse_url(request.url)
        head = _head(request)
        idle = self._idle[url.origin, request.ca_file]
        timeout = request.timeout or READ_TIMEOUT_S
        while idle:
            connection = idle.pop()
            if connection.is_closed():
                self._open.discard(connection)  # A loop that has closed never reports the loss.
                continue
            try:
                return decompressed(await connection.send(head, request.body, timeout))
            except GatewayError:
                if not connection.was_closed_unanswered:
                    raise
            # A server may close an idle connection at any moment, and then it has closed them all.
            while idle:
                idle.pop().drop()
        connection = await self._connect(request, url, idle)
        return decompressed(await connection.send(head, request.body, timeout))

    async def aclose(self) -> None:
        self._closings += 1
        for connection in [*self._open]:
            connection.drop()
        await asyncio.sleep(0)  # The loop closes the sockets on its next round.

    async def _connect(
        self, request: HttpRequest, url: ParsedUrl, idle: list[Connection]
    ) -> Connection:
        loop, closings = asyncio.get_running_loop(), self._closings
        make = partial(Connection, url.origin, partial(_keep, idle), partial(self._forget, idle))
        try:
            tls = self._tls_context(request.ca_file) if url.scheme == "https" else None
            async with asyncio.timeout(request.timeout or CONNECT_TIMEOUT_S):
                addresses = await loop.getaddrinfo(url.host, url.port, type=socket.SOCK_STREAM)
                connected = await aiohappyeyeballs.start_connection(
                    addresses, happy_eyeballs_delay=HAPPY_EYEBALLS_DELAY_S
                )
                name = url.host.rstrip(".") if tls else None
                _, connection = await loop.create_connection(
                    make, sock=connected, ssl=tls, server_hostname=name
                )
        except (OSError, UnicodeError) as error:
            raise failures.unreachable(url.origin, _unreachable_reason(error)) from None
        if connection.is_closed() or closings != self._closings:
            connection.drop()
            raise failures.lost(url.origin, "closed at once")
        self._open.add(connection)
        return connection

    def _forget(self, idle: list[Connection], connection: Connection) -> None:
        self._open.discard(connection)
        with suppress(ValueError):
            idle.remove(connection)


def _keep(idle: list[Connection], connection: Connection) -> None:
    if len(idle) < MAX_IDLE_CONNECTIONS:
        idle.append(connection)
        connection.expire_in(IDLE_TIMEOUT_S)
    else:
        connection.drop()


def _head(request: HttpRequest) -> bytes:
    lines = _lines_of_head(request.method, request.url, *request.headers.items())
    if request.body or request.method != "GET":
        return b"%bcontent-length: %d\r\n\r\n" % (lines, len(request.body))
    return lines + b"\r\n"


@lru_cache(64)
def _lines_of_head(method: str, address: str, *own_headers: tuple[str, str]) -> bytes:
    url = parse_url(address)
    headers = {"host": url.authority, **DEFAULT_HEADERS, **dict(own_headers)}
    headers.pop("content-length", None)
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    if not lines.count("\r") == lines.count("\n") == len(headers):
        raise failures.unsendable()
    return f"{method} {url.target} HTTP/1.1\r\n{lines}".encode()


def _unreachable_reason(error: Exception) -> str:
    match error:
        case ssl.SSLError():
            return failures.BAD_TLS
        case socket.gaierror() | UnicodeError():
            return failures.UNKNOWN_HOST
        case TimeoutError():
            return failures.TIMED_OUT
        case _:
            return failures.REFUSED
