"""One HTTP request and its reply, on plain ASGI."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from crabllm.calls.translation import EVENT_STREAM
from crabllm.errors import Fault, GatewayError
from crabllm.server.body_limit import BodyLease, BodyPool

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Scope]]
Send = Callable[[Scope], Awaitable[None]]
Application = Callable[[Scope, Receive, Send], Awaitable[None]]
Body = dict[str, Any]
"""A JSON object, in a request or a reply."""
Headers = Iterable[tuple[str, str]]
WATCH_DELAY_S = 0.05
"""A reply that is over by then never pays for a task to watch its client."""
BODY_LEASE = "crabllm.body_lease"
UNBUFFERED = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


class ClientLeft(Exception):
    """The client disconnected before it had sent its whole request."""


class WrongMethod(GatewayError):
    """The route does not take this HTTP method."""

    def __init__(self, method: str, allowed: list[str]) -> None:
        problem = f"This route takes {' or '.join(allowed)}, not {method}."
        super().__init__(Fault.BAD_REQUEST, problem, status=405)
        self.allowed = allowed


def with_body_limit(app: Application, pool: BodyPool) -> Application:
    """Gives each request the lease that `Exchange.body` draws on."""

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        lease = scope[BODY_LEASE] = BodyLease(pool)
        try:
            await app(scope, receive, send)
        finally:
            lease.release()

    return limited


class Exchange:
    """One HTTP request, and the means to reply to it."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.query: bytes = scope["query_string"]
        self.headers = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]
        }
        if len(self.headers) < len(scope["headers"]):
            self.headers = _joined_headers(scope["headers"])
        self.begun = self.ended = self.left = False
        self._receive, self._send = receive, send
        self._lease: BodyLease = scope[BODY_LEASE]
        self._loop = asyncio.get_running_loop()
        self._last_write_at = 0.0
        self._watcher: asyncio.Task[None] | asyncio.TimerHandle | None = None

    @property
    def bearer(self) -> str:
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        return token.strip() if scheme.lower() == "bearer" else ""

    async def body(self, limit_mb: int, mend: str = "Send less, or raise max_body_mb.") -> bytes:
        limit, stated = limit_mb << 20, self.headers.get("content-length", "")
        size = int(stated) if stated.isdigit() else 0
        pieces, received = [], 0
        while size <= limit:
            if size > self._lease.size:
                await self._lease.grow_to(size)
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientLeft
            pieces.append(message["body"])
            received += len(message["body"])
            if not message.get("more_body") and received <= limit:
                return b"".join(pieces)
            size = max(size, received)
        problem = f"The body is over the limit of {limit_mb} MB. {mend}"
        raise GatewayError(Fault.BAD_REQUEST, problem, status=413)

    async def reply(
        self, status: int, content_type: str, body: bytes, headers: Headers = ()
    ) -> None:
        await self._start(status, content_type, headers, [(b"content-length", b"%d" % len(body))])
        await self.end(body)

    async def acknowledge(self) -> None:
        self.begun = True
        await self._send({"type": "http.response.start", "status": 204})
        await self.end()

    async def begin(self, content_type: str, headers: Headers = ()) -> None:
        if not self.begun:
            await self._start(200, content_type, headers, UNBUFFERED)

    async def write(self, data: bytes) -> None:
        """Waits while the client is not reading, which in turn holds the provider back."""
        self._last_write_at = self._loop.time()
        await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def end(self, data: bytes = b"") -> None:
        self.unwatch()
        self.ended = True
        await self._send({"type": "http.response.body", "body": data})

    def watch(self, keep_alive: float | None) -> None:
        """Cancel this task if the client leaves, and break `keep_alive` seconds of silence."""
        answering = asyncio.current_task(self._loop)
        assert answering
        self._watcher = self._loop.call_later(
            WATCH_DELAY_S, self._start_watching, answering, keep_alive
        )
        self._last_write_at = self._loop.time()

    def unwatch(self) -> None:
        if self._watcher:
            self._watcher.cancel()

    def _start_watching(self, answering: asyncio.Task[None], keep_alive: float | None) -> None:
        self._watcher = asyncio.create_task(self._watch(answering, keep_alive))

    async def _watch(self, answering: asyncio.Task[None], keep_alive: float | None) -> None:
        while not self.left:
            last_write_at = self._last_write_at
            try:
                deadline = last_write_at + keep_alive if keep_alive else None
                async with asyncio.timeout_at(deadline):
                    self.left = (await self._receive())["type"] == "http.disconnect"
            except TimeoutError:
                if self._last_write_at == last_write_at:
                    await self.begin(EVENT_STREAM)
                    await self.write(b": keep-alive\n\n")
        answering.cancel()

    async def _start(
        self, status: int, content_type: str, headers: Headers, fixed: list[tuple[bytes, bytes]]
    ) -> None:
        self.begun = True
        encoded = [(b"content-type", content_type.encode("latin-1", "replace"))]
        for name, value in headers:
            encoded.append((name.encode(), value.encode("latin-1", "replace")))
        await self._send(
            {"type": "http.response.start", "status": status, "headers": encoded + fixed}
        )


def _joined_headers(raw: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    """The values of a header that comes more than once are joined with commas."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in raw:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers
