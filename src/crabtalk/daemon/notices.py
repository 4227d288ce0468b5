"""News for the owner from the stores, which sit below the outbox and on other threads."""

import asyncio
import os
from collections import deque

from crabtalk.runtime.core import Runtime
from crabtalk.runtime.outbox import Letter


class OwnerNotices:
    """Holds each notice until the outbox has taken it."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[Letter] = deque()
        self._added = asyncio.Event()

    def add(self, text: str) -> None:
        """May be called from any thread."""
        self._waiting.append(Letter(f"notice-{os.urandom(8).hex()}", "owner", text))
        self._loop.call_soon_threadsafe(self._added.set)

    async def deliver(self, runtime: Runtime) -> None:
        """Until cancelled. After an `OSError` it can be called again, and nothing is lost."""
        while True:
            self._added.clear()
            while self._waiting:
                await runtime.post.send(runtime.setup.config, self._waiting[0])
                self._waiting.popleft()
            await self._added.wait()
