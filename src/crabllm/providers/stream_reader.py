"""Read a streamed reply, and decide how long its next event is waited for."""

import asyncio
import re
import time

from crabllm.dialects import Decoder
from crabllm.errors import GatewayError, drop_tracebacks
from crabllm.transport import READ_TIMEOUT_S, HttpResponse, PieceTaker, failures

USAGE_WAIT_S = 5.0
"""Seconds after a stop reason in which the usage may still come."""
KEEP_ALIVE = re.compile(rb'(?::.*+|event: ?ping|data: ?\{"type": ?"ping"\}|\s)++')


class StreamReader:
    """Gives a stream's pieces. Comments and pings do not extend the wait for a real event."""

    def __init__(
        self,
        response: HttpResponse,
        decoder: Decoder,
        timeout: float | None,
        take: PieceTaker | None = None,
    ) -> None:
        """`take` is as in `HttpResponse.read`. It must leave any piece that ends the reply."""
        self._response = response
        self._decoder = decoder
        self._timeout = timeout or READ_TIMEOUT_S
        self._take = take
        self._waiting_since = 0.0
        """When the next real event began to be waited for, or 0 while nobody waits for one."""

    async def read(self) -> bytes:
        """The next piece, or nothing at the end."""
        self._waiting_since = self._waiting_since or time.monotonic()
        if self._decoder.stop is not None:
            return await self._read_after_stop()
        piece = await self._response.read(self._offer if self._take else None)
        if self._has_idled_for(self._timeout, piece):
            raise failures.stalled()
        return piece

    def _offer(self, piece: bytes) -> bool:
        assert self._take
        if KEEP_ALIVE.fullmatch(piece) or not self._take(piece):
            return False
        self._waiting_since = time.monotonic()
        return True

    async def _read_after_stop(self) -> bytes:
        """Once the reply is complete, a connection that breaks or stalls has merely ended."""
        try:
            if self._response.arrived:
                return await self._response.read()
            async with asyncio.timeout(USAGE_WAIT_S):
                piece = await self._response.read()
        except (TimeoutError, GatewayError) as error:
            drop_tracebacks(error)
            return b""
        return b"" if self._has_idled_for(USAGE_WAIT_S, piece) else piece

    def _has_idled_for(self, seconds: float, piece: bytes) -> bool:
        if KEEP_ALIVE.fullmatch(piece):
            return time.monotonic() - self._waiting_since > seconds
        self._waiting_since = 0.0
        return False
