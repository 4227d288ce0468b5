"""One HTTP/1.1 connection, which carries one request at a time. `httptools` does the parsing."""

import asyncio
import math
from collections.abc import Callable
from typing import cast

import httptools

from crabllm.transport import PieceTaker, failures

MAX_BUFFERED_BYTES = 64 << 10
MAX_FRAMING_BYTES = 256 << 10
"""Bytes in a row that are not body: headers, trailers and the like."""


class Response:
    """An `HttpResponse` from a `Connection`, which it lets go of once the body has arrived."""

    def __init__(self, connection: "Connection") -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.pieces: list[bytes] = []
        self.buffered = 0
        self.connection: Connection | None = connection
        self.error: Exception | None = None

    @property
    def arrived(self) -> bool:
        return not self.connection

    async def read(self, take: PieceTaker | None = None) -> bytes:
        while not self.pieces:
            if self.error:
                raise self.error
            if not self.connection:
                return b""
            await self.connection.progress(take)
        piece, self.buffered = b"".join(self.pieces), 0
        self.pieces.clear()
        return piece

    def close(self) -> None:
        if self.connection:
            self.connection.drop(failures.broken())


class Connection(asyncio.Protocol):
    """One HTTP/1.1 connection to a server."""

    def __init__(
        self,
        origin: str,
        on_idle: Callable[["Connection"], None],
        on_lost: Callable[["Connection"], None],
    ) -> None:
        self.origin = origin
        self._on_idle, self._on_lost = on_idle, on_lost
        self._loop = asyncio.get_running_loop()
        self._pieces: list[bytes] = []
        self._headers: dict[bytes, bytes] = {}
        # The parser calls these two the most, so they run no Python.
        self.on_body, self.on_header = self._pieces.append, self._headers.__setitem__
        self._parser = httptools.HttpResponseParser(self)
        self._response: Response | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._take: PieceTaker | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timeout = self._deadline = self._timer_at = math.inf
        self._framing = 0
        self._paused = self._ended = self._reusable = False
        self.was_closed_unanswered = False
        """Whether the server hung up on a request before it had sent a byte of the reply."""

    def is_closed(self) -> bool:
        return self._transport.is_closing() or self._loop.is_closed()

    async def send(self, head: bytes, body: bytes, timeout: float) -> Response:
        response = self._response = Response(self)
        self._timeout, self._ended, self._framing = timeout, False, 0
        try:
            self._transport.writelines((head, body) if body else (head,))
            await self.progress()
        except BaseException:
            response.close()  # Or its reply would go to the next request.
            raise
        if response.error and not response.status:
            raise response.error
        return response

    def progress(self, take: PieceTaker | None = None) -> "asyncio.Future[None]":
        """Done when the head, a piece that `take` leaves, the end or a failure has come."""
        self._take = take
        if self._paused:
            self._paused = False
            self._transport.resume_reading()
        self.expire_in(self._timeout)
        self._waiter = self._loop.create_future()
        return self._waiter

    def expire_in(self, seconds: float) -> None:
        """A timer for each piece would cost more than the piece, so a late one is left to run."""
        self._deadline = self._loop.time() + seconds
        if self._deadline < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at = self._deadline
            self._timer = self._loop.call_later(seconds, self._on_timer)

    def drop(self, error: Exception | None = None) -> None:
        if self._loop.is_closed():
            return
        if self._response:
            self._response.error = error or failures.broken()
            self._detach()
        if self._timer:
            self._timer.cancel()
        self._transport.abort()

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, math.inf
        if self._response and (not self._waiter or self._waiter.done()):
            return  # It is the reader who is slow.
        if (left := self._deadline - self._loop.time()) > 0.001:
            self.expire_in(left)
        elif self._response and self._response.status:
            self.drop(failures.stalled())
        else:
            self.drop(failures.silent(self.origin))

    def _wake(self) -> None:
        self._take = None  # No later piece may overtake the one that the reader is woken for.
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _is_taken(self, take: PieceTaker, piece: bytes) -> bool:
        if not self._waiter or self._waiter.done():
            return False  # The read was cancelled.
        try:
            if not take(piece):
                return False
        except Exception as error:
            self.drop(error)
        self._deadline = self._loop.time() + self._timeout
        return True

    def _detach(self) -> None:
        assert self._response
        self._response.connection, self._response = None, None
        self._wake()

    def _fail(self, reason: str) -> None:
        begun = self._response is not None and self._response.status != 0
        self.drop(failures.broken() if begun else failures.lost(self.origin, reason))

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not (response := self._response):
            self.drop()
            return
        self._framing += len(data)
        problem = ""
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            problem = "the reply is not HTTP"
        if self._pieces:
            piece = b"".join(self._pieces)
            self._pieces.clear()
            self._framing = 0
            if self._take and not (self._ended or problem) and self._is_taken(self._take, piece):
                return
            response.pieces.append(piece)
            response.buffered += len(piece)
        if self._ended:
            self._detach()
            if self._reusable and not (problem or self._transport.get_write_buffer_size()):
                self._on_idle(self)
            else:
                self.drop()
        elif problem or self._framing > MAX_FRAMING_BYTES:
            self._fail(problem or "the reply's headers are over 256 KiB")
        elif response.status:
            self._wake()
            if response.buffered > MAX_BUFFERED_BYTES:
                self._paused = True
                self._transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        response = self._response
        self.was_closed_unanswered = bool(response and not response.status and not self._framing)
        if response and response.status and not exc:
            chunked = "chunked" in response.headers.get("transfer-encoding", "").lower()
            if not chunked and "content-length" not in response.headers:
                self._detach()  # Closing is how such a body ends.
        self._fail(type(exc).__name__ if exc else "closed with no reply")
        self._on_lost(self)
        del self._parser

    # What the parser calls. To raise here is to fail the feed.

    def on_message_begin(self) -> None:
        if self._ended:
            raise ValueError("a reply that nobody asked for")
        self._headers.clear()

    def on_headers_complete(self) -> None:
        assert self._response
        if (status := self._parser.get_status_code()) >= 200:  # Any other is an interim one.
            self._response.status, self._framing = status, 0
            self._response.headers = {
                name.decode("latin-1").lower(): value.decode("latin-1").rstrip(" \t")
                for name, value in self._headers.items()
            }

    def on_message_complete(self) -> None:
        if self._response and (status := self._response.status):
            self._ended = True
            # A refusal may have come before the server read all of the request.
            self._reusable = status < 400 and self._parser.should_keep_alive()
