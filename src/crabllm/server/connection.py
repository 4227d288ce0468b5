"""One client's HTTP/1.1 connection, which answers its requests in order. `httptools` parses them.

An ASGI server would cost each request more than the gateway's own work does.
"""

import asyncio
import logging
from collections import deque
from typing import cast
from urllib.parse import unquote

import httptools

from crabllm.server.body_limit import BodyPool
from crabllm.server.client_socket import ClientSocket
from crabllm.server.exchange import UNASKED_BODY_BYTES, Exchange, Handler
from crabllm.server.stalls import StallWatch

log = logging.getLogger(__name__)
MAX_FRAMING_BYTES = 128 << 10
"""Bytes in a row that are not body: a request's headers, or its trailers."""
BAD_REQUEST, HEADERS_TOO_LARGE = b"400 Bad Request", b"431 Request Header Fields Too Large"
MAX_QUEUED_REQUESTS = 8


class Connection(asyncio.Protocol):
    """Reads one client's requests, and has one task that hands them to the handler in turn."""

    def __init__(
        self, handler: Handler, bodies: BodyPool, timeout: float, registry: set["Connection"]
    ) -> None:
        """It is in the `registry` for as long as its task runs."""
        self._handler, self._bodies, self._timeout = handler, bodies, timeout
        self._registry = registry
        self._parser = self._new_parser()
        self._target = b""
        self._headers: dict[str, str] = {}
        self._framing_bytes = 0
        self._incoming: Exchange | None = None
        """The request whose body is being read."""
        self._queue: deque[Exchange] = deque()
        """The first is the one that is being answered."""
        self._is_closing = False
        self._refusal = b""
        """The status for a request that could not be read, once those before it are answered."""

    def close_when_idle(self) -> None:
        self._is_closing = True
        if self._queue:
            self._queue[0].keeps_connection = False
        self._client.notify_input()

    async def _serve(self) -> None:
        client, queue = self._client, self._queue
        try:
            while not client.is_lost:
                if client.is_congested:
                    await client.drain()
                elif queue:
                    exchange = queue[0]
                    self._stalls.is_answering = True
                    try:
                        await self._handler(exchange)
                    except Exception:
                        log.exception("a request failed")
                    finally:
                        self._stalls.is_answering = False
                        self._bodies.release(exchange.room)
                        queue.popleft()
                    if not exchange.begun:
                        await exchange.reply(500, "text/plain", b"The server failed; see its log.")
                    if not (exchange.ended and exchange.keeps_connection):
                        return
                    del exchange  # Or an idle connection would keep its last request.
                elif self._is_closing:
                    if self._refusal:
                        head = b"HTTP/1.1 %b\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
                        client.write(head % self._refusal)
                    return
                else:
                    await client.more_input()
        finally:
            self._registry.discard(self)
            client.close()

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # Such data is ignored.
        return parser

    def _feed(self, data: bytes) -> None:
        while True:
            try:
                return self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                # Java's client offers HTTP/2 with every request. The parser stops at such an offer,
                # before the body, so the request is read again without it.
                if self._headers.pop("upgrade", None) is None:
                    return self._refuse(BAD_REQUEST)
                data = self._head_so_far() + data[upgrade.args[0] :]
                self._parser = self._new_parser()
            except httptools.HttpParserError:
                return self._refuse(BAD_REQUEST)

    def _head_so_far(self) -> bytes:
        parser = self._parser
        fields = "".join(f"{name}: {value}\r\n" for name, value in self._headers.items())
        rest = f"HTTP/{parser.get_http_version()}\r\n{fields}\r\n".encode("latin-1")
        return b" ".join((parser.get_method(), self._target, rest))

    def _refuse(self, status: bytes) -> None:
        """Nothing more is read. The requests that came whole before it are still answered."""
        self._refusal, self._is_closing = status, True
        broken, self._incoming = self._incoming, None
        if broken is None or broken not in self._queue:
            return
        if broken is self._queue[0] and self._stalls.is_answering:
            if not broken.begun:
                self._client.write(b"HTTP/1.1 %b\r\nconnection: close\r\n\r\n" % status)
            self._client.close()
            self._leave()
        else:
            self._queue.remove(broken)

    def _leave(self) -> None:
        self._client.lose()
        if self._queue:
            exchange = self._queue[0]
            exchange.left = True
            if exchange.is_watched:
                exchange.unwatch()
                self.task.cancel()

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._client = ClientSocket(cast(asyncio.Transport, transport))
        self._stalls = StallWatch(self._client, self._timeout)
        self._registry.add(self)
        self.task = asyncio.create_task(self._serve())

    def connection_lost(self, exc: Exception | None) -> None:
        self._stalls.stop()
        self._leave()
        del self._parser

    def data_received(self, data: bytes) -> None:
        client, queue = self._client, self._queue
        if self._refusal:
            client.stop_reading()
            return
        self._framing_bytes += len(data)
        self._feed(data)
        if self._framing_bytes:
            self._stalls.begin_request()  # Also for a stray line break, which begins none.
            if self._framing_bytes > MAX_FRAMING_BYTES and not self._refusal:
                self._refuse(HEADERS_TOO_LARGE)
        incoming = self._incoming
        if incoming and not incoming.ended:
            if incoming.received > max(incoming.room, UNASKED_BODY_BYTES):
                client.stop_reading()
        elif len(queue) > 1 and (
            len(queue) > MAX_QUEUED_REQUESTS or queue[-1].received > UNASKED_BODY_BYTES
        ):
            client.stop_reading()
        client.notify_input()

    def pause_writing(self) -> None:
        self._client.set_congested(True)

    def resume_writing(self) -> None:
        self._stalls.note_output()
        self._client.set_congested(False)

    # What the parser calls. To raise here is to fail the feed.

    def on_message_begin(self) -> None:
        self._target, self._headers = b"", {}
        self._stalls.begin_request()

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, raw_name: bytes, raw_value: bytes) -> None:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1").rstrip(" \t")
        headers = self._headers
        headers[name] = f"{headers[name]},{value}" if name in headers else value

    def on_headers_complete(self) -> None:
        parser = self._parser
        if parser.should_upgrade():
            return
        url, version = httptools.parse_url(self._target), parser.get_http_version()
        path = url.path.decode("ascii")
        self._incoming = Exchange(
            self._client,
            self._bodies,
            parser.get_method().decode("ascii"),
            unquote(path) if "%" in path else path,
            url.query or b"",
            self._headers,
            version,
            version == "1.1" and parser.should_keep_alive() and not self._is_closing,
        )
        self._queue.append(self._incoming)
        self._headers = {}  # Trailers must not pass for headers.
        self._framing_bytes = 0
        self._stalls.begin_body()

    def on_body(self, piece: bytes) -> None:
        exchange = self._incoming
        assert exchange
        self._framing_bytes = 0
        self._stalls.body_bytes += len(piece)
        exchange.received += len(piece)
        if not exchange.ended:  # The rest of a refused request is dropped.
            exchange.pieces.append(piece)

    def on_message_complete(self) -> None:
        if self._incoming:
            self._incoming.is_complete = True
            self._incoming, self._framing_bytes = None, 0
            self._stalls.end_request()
