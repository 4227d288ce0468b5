"""One limit on the bodies of all the requests under way."""

import asyncio
from contextlib import suppress

from crabllm.errors import Fault, GatewayError

MAX_WAIT_S = 10
RETRY_AFTER_S = 5
SMALL_BODY_BYTES = 1 << 20
LARGE_BODIES_SHARE = 7 / 8
"""Large bodies leave the rest of the limit free, so that they hold up no ordinary request."""


class BodyPool:
    """Counts the bytes that requests hold, and lets a request wait for room."""

    def __init__(self, limit_mb: int) -> None:
        self.limit = limit_mb << 20
        self.used = 0
        self._released = asyncio.Event()
        self._waiting = 0

    def has_room(self, size: int, already_held: int) -> bool:
        """A request that is alone always fits, since `max_body_mb` has admitted it."""
        others = self.used - already_held
        limit = self.limit if size <= SMALL_BODY_BYTES else self.limit * LARGE_BODIES_SHARE
        return others == 0 or others + size <= limit

    async def wait_for_room(self, size: int) -> None:
        self._waiting += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(MAX_WAIT_S):
                    while not self.has_room(size, 0):
                        await self._released.wait()
        finally:
            self._waiting -= 1

    def release(self, size: int) -> None:
        self.used -= size
        if self._waiting:
            self._released.set()
            self._released.clear()


class BodyLease:
    """One request's part of the pool, which it keeps until its reply has ended."""

    def __init__(self, pool: BodyPool) -> None:
        self._pool = pool
        self.size = 0

    async def grow_to(self, size: int) -> None:
        """Only a request that holds nothing may wait, or two could wait for each other."""
        pool = self._pool
        if not pool.has_room(size, self.size):
            if not self.size:
                await pool.wait_for_room(size)
            if not pool.has_room(size, self.size):
                raise GatewayError(
                    Fault.OVERLOADED,
                    f"The requests under way fill the gateway's {pool.limit >> 20} MB for bodies. "
                    "Try again, or raise max_total_body_mb.",
                    status=503,
                    retry_after=RETRY_AFTER_S,
                )
        pool.used += size - self.size
        self.size = size

    def release(self) -> None:
        self._pool.release(self.size)
