"""Wait for a time on the wall.

asyncio's timers stand still while the machine sleeps, and know nothing of a clock being set.
Linux has one that wakes for both. Elsewhere the only way to notice is to look now and then.
"""

import asyncio
import os
import struct
import sys
import time
from typing import Protocol

POLL_INTERVAL_S = 60
ABSOLUTE_AND_WOKEN_BY_A_CHANGE = 1 | 2


class Clock(Protocol):
    """Tells the time, and waits for one."""

    def now(self) -> float: ...

    async def wait(self, until: float) -> None:
        """May return early, as it does when the clock is set."""


class WallClock:
    """The machine's real clock."""

    def now(self) -> float:
        return time.time()

    async def wait(self, until: float) -> None:
        timer = _timer(until)
        if timer is None:
            return await asyncio.sleep(min(until - time.time(), POLL_INTERVAL_S))
        loop = asyncio.get_running_loop()
        rung = asyncio.Event()
        loop.add_reader(timer, rung.set)
        try:
            await rung.wait()
        finally:
            loop.remove_reader(timer)
            os.close(timer)
        return None


async def sleep_until(clock: Clock, instant: float) -> None:
    while clock.now() < instant:
        await clock.wait(instant)


def _timer(until: float) -> int | None:
    if sys.platform != "linux":
        return None
    import ctypes

    libc = ctypes.CDLL(None)
    timer: int = libc.timerfd_create(time.CLOCK_REALTIME, os.O_CLOEXEC | os.O_NONBLOCK)
    if timer < 0:
        return None
    seconds, nanoseconds = divmod(int(min(until, time.time() + 1e8) * 1e9) + 1000, 10**9)
    setting = struct.pack("llll", 0, 0, seconds, nanoseconds)
    if libc.timerfd_settime(timer, ABSOLUTE_AND_WOKEN_BY_A_CHANGE, setting, None) < 0:
        os.close(timer)
        return None
    return timer
