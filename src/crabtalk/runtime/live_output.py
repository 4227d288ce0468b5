"""Show a command's latest output to whoever watches the turn, while a tool waits for it."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from crabtalk.sessions.output import Capture

SHORTEST_PAUSE_S = 0.25


@contextmanager
def showing_output(capture: Capture, show: Callable[[str], None]) -> Iterator[None]:
    watcher = asyncio.create_task(_watch(capture, show))
    try:
        yield
    finally:
        watcher.cancel()


async def _watch(capture: Capture, show: Callable[[str], None]) -> None:
    """A turn keeps its events, so the pauses grow: an hour's command makes some 600 of them."""
    began, shown = time.monotonic(), ""
    while True:
        await asyncio.sleep(max(SHORTEST_PAUSE_S, (time.monotonic() - began) / 100))
        if capture.recent != shown:
            shown = capture.recent
            show(shown)
