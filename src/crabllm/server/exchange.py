"""One HTTP request and its reply."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from wsgiref.handlers import format_date_time

from crabllm.dialects.client import EVENT_STREAM
from crabllm.errors import Fault, GatewayError
from crabllm.server.body_limit import BodyPool
from crabllm.server.client_socket import ClientSocket

Handler = Callable[["Exchange"], Awaitable[None]]
Body = dict[str, Any]
"""A JSON object, in a request or a reply."""
Headers = Iterable[tuple[str, str]]
UNASKED_BODY_BYTES = 64 << 10
"""How much of a body is read before its request has been given room for it."""
UNBUFFERED = "cache-control: no-cache\r\nx-accel-buffering: no\r\n"
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
PHRASES = {status.value: status.phrase for status in HTTPStatus}


class ClientLeft(Exception):
    """The client disconnected before its request was taken up."""


class WrongMethod(GatewayError):
    """The route does not take this HTTP method."""

    def __init__(self, method: str, allowed: list[str]) -> None:
        problem = f"This route takes {' or '.join(allowed)}, not {method}."
        super().__init__(Fault.BAD_REQUEST, problem, status=405)
        self.allowed = allowed


class Exchange:
    """One HTTP request, and the means to reply to it."""

    begun = ended = left = False
    is_watched = False
    """Whether its handler is to be cancelled if the client leaves."""
    is_complete = False
    """Whether the whole request has come."""
    received = 0
    """The bytes of the body so far."""
    room = 0
    """The bytes that it holds of the limit on all bodies. It keeps them until its reply ends."""
    added_headers = ""
    """Whole lines for the head of the reply, whichever that is. They are sent unchecked."""
    _is_chunked = _has_invited_body = False
    _last_write_at = 0.0
    _keep_alive_timer: asyncio.TimerHandle | None = None

    def __init__(
        self,
        client: ClientSocket,
        bodies: BodyPool,
        method: str,
        path: str,
        query: bytes,
        headers: dict[str, str],
        version: str,
        keeps_connection: bool,
    ) -> None:
        self.method = method
        self.path = path
        self.query = query
        self.headers = headers
        """By lower-case name. The values of one that comes twice are joined with a comma."""
        self.keeps_connection = keeps_connection
        self.pieces: list[bytes] = []
        self._version = version
        self._client = client
        self._bodies = bodies

    @property
    def bearer(self) -> str:
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        return token.strip() if scheme.lower() == "bearer" else ""

    @property
    def peer(self) -> str:
        """The address that the request came from, which may be a proxy's."""
        address = self._client.transport.get_extra_info("peername")
        return str(address[0]) if address else ""

    async def body(self, limit_mb: int, mend: str = "Send less, or raise max_body_mb.") -> bytes:
        stated = 0 if self.is_complete else int(self.headers.get("content-length", 0))
        while (size := max(stated, self.received)) <= limit_mb << 20:
            if size > self.room:
                if not self._bodies.take(size, self.room):
                    await self._bodies.take_when_free(size, self.room)
                    self.room = size
                    continue  # More may have come meanwhile.
                self.room = size
            if self.is_complete:
                body, self.pieces = b"".join(self.pieces), []
                return body
            if self._client.is_lost:
                raise ClientLeft
            if self._waits_for_invitation():
                self._has_invited_body = True
                self._client.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            await self._client.more_input()
        problem = f"The body is over the limit of {limit_mb} MB. {mend}"
        raise GatewayError(Fault.BAD_REQUEST, problem, status=413)

    async def reply(
        self, status: int, content_type: str, body: bytes, headers: Headers = ()
    ) -> None:
        framing = f"content-length: {len(body)}\r\n"
        head = self._head(status, content_type, headers, framing)
        self._finish(head if self.method == "HEAD" else head + body)

    async def acknowledge(self) -> None:
        self._finish(self._head(204, "", (), ""))

    async def begin(self, content_type: str, headers: Headers = ()) -> None:
        """Start a reply whose length is not known."""
        self._begin(content_type, headers)

    async def write(self, data: bytes) -> None:
        """Waits while the client is not reading, which in turn holds the provider back."""
        if self._client.is_congested:
            await self._client.drain()
        self._client.write_soon(self._framed(data))

    def can_write_now(self) -> bool:
        return not self._client.is_congested

    def write_now(self, data: bytes) -> None:
        self._client.write(self._framed(data))

    async def end(self, data: bytes = b"", trailers: str = "") -> None:
        """`trailers` are whole lines, like `added_headers`."""
        ending = f"0\r\n{trailers}\r\n".encode() if self._is_chunked else b""
        self._finish(self._framed(data) + ending)

    def watch(self, keep_alive: float | None) -> None:
        """Cancel the handler if the client leaves, and break `keep_alive` seconds of silence."""
        if self.left:
            raise ClientLeft
        self.is_watched = True
        if keep_alive:
            loop = self._client.loop
            self._last_write_at = loop.time()
            self._keep_alive_timer = loop.call_later(keep_alive, self._break_silence, keep_alive)

    def unwatch(self) -> None:
        self.is_watched = False
        if self._keep_alive_timer:
            self._keep_alive_timer.cancel()
            self._keep_alive_timer = None

    def _break_silence(self, keep_alive: float) -> None:
        loop = self._client.loop
        wait = self._last_write_at + keep_alive - loop.time()
        if wait < 0.001:
            wait = keep_alive
            if not self._client.is_congested:
                self._begin(EVENT_STREAM, ())
                self.write_now(b": keep-alive\n\n")
        self._keep_alive_timer = loop.call_later(wait, self._break_silence, keep_alive)

    def _waits_for_invitation(self) -> bool:
        is_expected = self.headers.get("expect", "").lower() == "100-continue"
        return is_expected and not (self._has_invited_body or self.received)

    def _begin(self, content_type: str, headers: Headers) -> None:
        if self.begun:
            return
        framing = UNBUFFERED
        if self._version == "1.1" and self.method != "HEAD":
            self._is_chunked = True
            framing += "transfer-encoding: chunked\r\n"
        self._client.write_soon(self._head(200, content_type, headers, framing))

    def _framed(self, data: bytes) -> bytes:
        """The next piece of a reply, as it is sent."""
        if not data or self.method == "HEAD":
            return b""
        self._last_write_at = self._client.loop.time()
        return b"%x\r\n%b\r\n" % (len(data), data) if self._is_chunked else data

    def _finish(self, data: bytes) -> None:
        self.ended = True
        if self.is_watched:
            self.unwatch()
        self._client.write(data)

    def _head(self, status: int, content_type: str, headers: Headers, framing: str) -> bytes:
        self.begun = True
        head = _opening(status, content_type, int(time.time())) + framing + self.added_headers
        for name, value in headers:
            head += f"{name}: {value if value.isprintable() else _one_line(value)}\r\n"
        if not self.is_complete and self._waits_for_invitation():
            self.keeps_connection = False  # Nobody can tell whether the body will follow.
        if not self.keeps_connection:
            head += "connection: close\r\n"
        return f"{head}\r\n".encode("latin-1", "replace")


@lru_cache(32)
def _opening(status: int, content_type: str, second: int) -> str:
    lines = f"HTTP/1.1 {status} {PHRASES.get(status, '')}\r\ndate: {format_date_time(second)}\r\n"
    return f"{lines}content-type: {_one_line(content_type)}\r\n" if content_type else lines


def _one_line(value: str) -> str:
    return CONTROL_CHARACTER.sub(" ", value)
