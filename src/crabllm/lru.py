"""A mapping that forgets what was used longest ago."""

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class LRUCache(Generic[K, V]):
    """A mapping of limited size that drops the least recently used entries."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: K) -> V | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: K, value: V, size: int = 1) -> None:
        self.forget(key)
        self._entries[key] = value, size
        self._room -= size
        while self._room < 0:
            self.forget(next(iter(self._entries)))

    def forget(self, key: K) -> None:
        if key in self._entries:
            self._room += self._entries.pop(key)[1]
