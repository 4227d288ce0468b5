"""The connection to Redis, whose every failure is a `StorageDown`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any

import msgspec
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from crabllm.errors import ConfigError, StorageDown

log = logging.getLogger(__name__)
DEFAULT_URL = "redis://127.0.0.1:6379"
MAX_CONNECTIONS = 16
TIMEOUT_S = 3.0


class RedisConnection:
    """Runs commands and our Lua script on Redis, each with a timeout."""

    def __init__(self, url: str) -> None:
        try:
            pool = BlockingConnectionPool.from_url(
                url or DEFAULT_URL,
                max_connections=MAX_CONNECTIONS,
                timeout=None,
                # Its own uses `wait_for`, which on Python 3.11 can swallow a cancellation.
                socket_timeout=None,
                retry=Retry(NoBackoff(), 0),  # A script that is sent twice would count twice.
                protocol=2,
            )
            pool.make_connection()  # type: ignore[no-untyped-call]  # Checks the URL's options.
        except (ValueError, TypeError, RedisError):
            raise ConfigError(
                f'storage.path: must be a Redis URL, such as "{DEFAULT_URL}".'
            ) from None
        self._redis = Redis.from_pool(pool)
        script = files("crabllm.storage").joinpath("redis.lua").read_text()
        self._script = self._redis.register_script(script)
        self._last_error = ""
        self.watched = False
        """Whether something keeps probing. If so, calls fail at once while Redis is away."""

    def check(self) -> None:
        if self._last_error and self.watched:
            raise StorageDown(self._last_error)

    async def ask(self, *command: Any, probing: bool = False) -> Any:
        send: Callable[..., Awaitable[Any]] = self._redis.execute_command
        return await self._guarded(lambda: send(*command), probing)

    async def run(self, operation: str, now: float, *blobs: bytes, **order: Any) -> Any:
        encoded = msgspec.json.encode({"operation": operation, "now": repr(now), **order})
        return await self._guarded(lambda: self._script(args=(encoded, *blobs)), False)

    async def aclose(self) -> None:
        await self._redis.aclose()

    async def _guarded(self, command: Callable[[], Awaitable[Any]], probing: bool) -> Any:
        if not probing:
            self.check()
        try:
            async with asyncio.timeout(TIMEOUT_S):
                answer = await command()
        except (RedisError, OSError) as error:
            if not self._last_error and self.watched:
                log.error("Redis cannot be used: %s", str(error) or "it does not answer")
            # Clients read this, so it does not say where Redis is.
            self._last_error = (
                f"The gateway's Redis cannot be used ({type(error).__name__}). "
                "Check that it is running, and that storage.path is right."
            )
            raise StorageDown(self._last_error) from None
        if self._last_error and self.watched:
            log.warning("Redis is back")
        self._last_error = ""
        return answer
