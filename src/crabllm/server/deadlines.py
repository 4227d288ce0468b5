"""Closes the connections of clients that have stalled."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

CHECKS_PER_TIMEOUT = 4
MAX_HEADER_BYTES = 128 << 10
MIN_BODY_PROGRESS_BYTES = 16 << 10
"""Bytes of a body that must come in each timeout, or a trickle could keep its room for ever."""
HEADERS_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"content-length: 0\r\nconnection: close\r\n\r\n"
)


# Which part of a request the server is waiting for. Every request sets this three times, and on
# Python 3.11 reading a member of an `Enum` costs a call.
HEADERS, BODY, NOTHING = "headers", "body", "nothing"


class DeadlineProtocol(HttpToolsProtocol):
    """uvicorn's HTTP, with a deadline for headers, for a body and for reading the reply.

    A request only notes its progress. One slow timer for each connection does the judging.
    The methods that run for every request name their base class, which is faster than `super()`.
    """

    timeout: float

    @classmethod
    def with_timeout(cls, seconds: float) -> type["DeadlineProtocol"]:
        return type(cls.__name__, (cls,), {"timeout": seconds})

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._awaiting = HEADERS
        self._header_bytes = self._body_bytes = self._unsent_bytes = 0
        self._checks_without_input = self._checks_without_output = 0
        self._schedule_check()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._awaiting == HEADERS:
            self._header_bytes += len(data)
        HttpToolsProtocol.data_received(self, data)
        if self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.transport.write(HEADERS_TOO_LARGE)
            self.transport.close()

    def on_message_begin(self) -> None:
        self._awaiting = HEADERS
        HttpToolsProtocol.on_message_begin(self)

    def on_headers_complete(self) -> None:
        self._awaiting = BODY
        self._header_bytes = self._body_bytes = self._checks_without_input = 0
        HttpToolsProtocol.on_headers_complete(self)

    def on_body(self, body: bytes) -> None:
        self._body_bytes += len(body)
        HttpToolsProtocol.on_body(self, body)

    def on_message_complete(self) -> None:
        self._awaiting = NOTHING
        self._checks_without_input = 0
        HttpToolsProtocol.on_message_complete(self)

    def resume_writing(self) -> None:
        self._checks_without_output = 0
        super().resume_writing()

    def _schedule_check(self) -> None:
        self._timer = self.loop.call_later(self.timeout / CHECKS_PER_TIMEOUT, self._check)

    def _check(self) -> None:
        if self._is_waiting_for_input() and self._body_bytes < MIN_BODY_PROGRESS_BYTES:
            self._checks_without_input += 1
        else:
            self._checks_without_input = self._body_bytes = 0

        unsent = self.transport.get_write_buffer_size()
        if unsent and unsent >= self._unsent_bytes:
            self._checks_without_output += 1
        else:
            self._checks_without_output = 0
        self._unsent_bytes = unsent

        if max(self._checks_without_input, self._checks_without_output) > CHECKS_PER_TIMEOUT:
            self.transport.abort()  # `close` would wait for the reply to be read.
        else:
            self._schedule_check()

    def _is_waiting_for_input(self) -> bool:
        if self.flow.read_paused or self.transport.is_closing():
            return False
        if self._awaiting != NOTHING:
            return True
        # Any byte after a reply cancels uvicorn's own timer, even one that starts no request.
        return self.cycle.response_complete and self.timeout_keep_alive_task is None
