"""Read a streamed reply, and decide how long its next event is waited for."""

import asyncio
import re
import time

from crabllm.dialects import Decoder
from crabllm.errors import GatewayError
from crabllm.transport import READ_TIMEOUT_S, HttpResponse, failures

USAGE_WAIT_S = 5.0
"""Seconds after a stop reason in which the usage may still come."""
KEEP_ALIVE = re.compile(rb'(?::.*+|event: ?ping|data: ?\{"type": ?"ping"\}|\s)++')


class StreamReader:
    """Gives a stream's pieces. Comments and pings do not extend the wait for a real event."""

    def __init__(self, response: HttpResponse, decoder: Decoder, timeout: float | None) -> None:
        self._response = response
        self._decoder = decoder
        self._timeout = timeout or READ_TIMEOUT_S
        self._idle_since = 0.0

    async def read(self) -> bytes:
        """The next piece, or nothing at the end."""
        if self._decoder.stop is not None:
            return await self._read_after_stop()
        asked_at = time.monotonic()
        piece = await self._response.read()
        if self._has_idled_for(self._timeout, piece, asked_at):
            raise failures.stalled()
        return piece

    async def _read_after_stop(self) -> bytes:
        """Once the reply is complete, a connection that breaks or stalls has merely ended."""
        try:
            if self._response.arrived:
                return await self._response.read()
            asked_at = time.monotonic()
            async with asyncio.timeout(USAGE_WAIT_S):
                piece = await self._response.read()
        except (TimeoutError, GatewayError):
            return b""
        return b"" if self._has_idled_for(USAGE_WAIT_S, piece, asked_at) else piece

    def _has_idled_for(self, seconds: float, piece: bytes, asked_at: float) -> bool:
        if not KEEP_ALIVE.fullmatch(piece):
            self._idle_since = 0.0
            return False
        self._idle_since = self._idle_since or asked_at
        return time.monotonic() - self._idle_since > seconds
