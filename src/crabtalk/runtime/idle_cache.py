"""Keep things in memory while they are in use. Idle ones leave in time, or when they are many."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Generic, Protocol, TypeVar

MAX_IDLE = 64
IDLE_TIMEOUT_S = 15 * 60


class MayBeIdle(Protocol):
    """Something that knows whether it can leave memory."""

    @property
    def is_idle(self) -> bool: ...


T = TypeVar("T", bound=MayBeIdle)


class IdleCache(Generic[T]):
    """Items by number, the least recently used first."""

    def __init__(self, on_unload: Callable[[T], None]) -> None:
        self._on_unload = on_unload
        self._items: dict[int, T] = {}
        self._timers: dict[int, asyncio.TimerHandle] = {}

    def __iter__(self) -> Iterator[T]:
        return iter(list(self._items.values()))

    def get(self, key: int) -> T | None:
        return self._items.get(key)

    def add(self, key: int, item: T) -> None:
        self._items[key] = item
        self.touch(key)

    def use(self, key: int) -> T:
        self.touch(key)
        return self._items[key]

    def touch(self, key: int) -> None:
        item = self.remove(key)
        if item is None:
            return
        self._items[key] = item
        self._timers[key] = asyncio.get_running_loop().call_later(IDLE_TIMEOUT_S, self._expire, key)
        idle = [other for other, item in self._items.items() if item.is_idle]
        for other in idle[:-MAX_IDLE]:
            self._unload(other)

    def remove(self, key: int) -> T | None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        return self._items.pop(key, None)

    def _expire(self, key: int) -> None:
        if self._items[key].is_idle:
            self._unload(key)
        else:
            self.touch(key)

    def _unload(self, key: int) -> None:
        if item := self.remove(key):
            self._on_unload(item)
