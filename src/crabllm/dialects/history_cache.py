"""Remembers how each conversation was translated, since a client sends all of it at every step.

A message keeps its own encodings, so reusing the message reuses all the work done on it.
"""

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter

from msgspec import Raw, Struct

from crabllm.chat import Message, Text
from crabllm.dialects.encoding import memo_of, shared_length
from crabllm.dialects.openings import OpeningStore

CAPACITY_BYTES = 64 << 20
COPIES_KEPT = 3
"""Of a history's bytes: as they came, as messages, and encoded for a provider."""
MIN_BYTES = 8 << 10
NAMING_ITEMS, NAMING_BYTES = 3, 256


class ReadHistory(Struct, frozen=True):
    """A client's items, and the messages that they were read as."""

    items: Sequence[Raw]
    system: Sequence[Text]
    """What the opening items added to the system prompt."""
    messages: Sequence[Message]
    boundaries: Sequence[tuple[int, int]]
    """The places at which reading can go on, each as a number of items and of messages."""

    def shared_with(self, items: Sequence[Raw]) -> tuple[int, int]:
        """The last boundary up to which `items` are the same, or (0, 0)."""
        shared = shared_length(self.items, items)
        usable = bisect_right(self.boundaries, shared, key=itemgetter(0))
        return self.boundaries[usable - 1] if usable else (0, 0)


class HistoryStore:
    """The latest history of each conversation, within a limit on their size."""

    def __init__(self) -> None:
        self._histories: OrderedDict[object, tuple[ReadHistory, int]] = OrderedDict()
        self._room = CAPACITY_BYTES
        self.openings = OpeningStore()

    def get(self, name: object) -> ReadHistory | None:
        return self._histories[name][0] if name in self._histories else None

    def put(self, name: object, history: ReadHistory, size: int, reused_messages: int) -> None:
        if name in self._histories:
            earlier, earlier_size = self._histories.pop(name)
            self._room += earlier_size
            _forget_encodings(earlier.messages[reused_messages:])
        self._histories[name] = history, size
        self._room -= size
        while self._room < 0:
            oldest, oldest_size = self._histories.popitem(last=False)[1]
            self._room += oldest_size
            _forget_encodings(oldest.messages)


class HistoryCache(Struct, frozen=True):
    """One request's use of the store. No key is given what another has sent."""

    store: HistoryStore
    owner: tuple[str, str]
    """The key and the dialect."""
    body_bytes: int
    finish: Callable[[Message], Message]
    """Applied once to each message that is read."""
    earlier_items: Sequence[Raw] = ()
    """Those that were taken out of the body before it was given to the reader."""

    def find(self, items: Sequence[Raw]) -> ReadHistory | None:
        return self.store.get(self._name(items)) if self.body_bytes >= MIN_BYTES else None

    def keep(self, history: ReadHistory, reused_messages: int) -> None:
        size = COPIES_KEPT * self.body_bytes
        if history.boundaries and self.body_bytes >= MIN_BYTES and size <= CAPACITY_BYTES // 2:
            self.store.put(self._name(history.items), history, size, reused_messages)

    def _name(self, items: Sequence[Raw]) -> object:
        """Only a hint of which conversation it is. The items themselves are always compared."""
        ends = [memoryview(item)[-NAMING_BYTES:] for item in items[:NAMING_ITEMS]]
        return self.owner, b"".join(ends), *map(len, items[:NAMING_ITEMS])


def _forget_encodings(messages: Iterable[Message]) -> None:
    """They refer to each other, and would wait long for the garbage collector."""
    for message in messages:
        memo_of(message).clear()
