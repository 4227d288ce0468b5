"""Storage that ends with the process."""

import time
from bisect import bisect_right
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from itertools import islice

from crabllm.storage.base import Balance, Grant, Hold, Storage
from crabllm.storage.counters import AccountBook, SlidingWindow
from crabllm.storage.entries import (
    CLOCK_PROBATION_S,
    MAX_CHANGES,
    AdminChange,
    LedgerEntry,
    LedgerQuery,
    Totals,
    across_sessions,
    totalled,
    trusted_time,
)

DEFAULT_MAX_ROWS = 1000
BATCH_ROWS = 64


class SingleProcessStorage(Storage):
    """The base of the storages that one process owns, which count limits in memory."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        super().__init__(clock)
        self._accounts = AccountBook(clock())
        self._requests: defaultdict[str, SlidingWindow] = defaultdict(SlidingWindow)
        self._tokens: defaultdict[str, SlidingWindow] = defaultdict(SlidingWindow)

    async def reserve(self, hold: Hold) -> Grant:
        return self._accounts.reserve(hold, self.clock())

    def settle(self, hold: Hold, spent: int, *, crashed: bool = False) -> None:
        self._accounts.settle(hold, spent, crashed, self.clock())

    async def balances(self, names: Sequence[str]) -> list[Balance]:
        await self.open()
        return [self._accounts.balance(name) for name in names]

    async def admit(self, name: str, rpm: int | None, tpm: int | None) -> tuple[float, float]:
        now = self.clock()
        for_requests = self._requests[name].wait(now, rpm) if rpm else 0
        for_tokens = self._tokens[name].wait(now, tpm) if tpm else 0
        if rpm and not (for_requests or for_tokens):
            self._requests[name].add(now, 1)
        return for_requests, for_tokens

    def count_tokens(self, name: str, tokens: int) -> None:
        self._tokens[name].add(self.clock(), tokens)


class MemoryStorage(SingleProcessStorage):
    """A storage that keeps everything in memory."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        super().__init__(clock)
        self._cache: OrderedDict[str, tuple[float, bytes]] = OrderedDict()
        self._cache_bytes = 0
        self._entries: deque[LedgerEntry] = deque()
        self._latest: list[LedgerEntry] = []
        self._totals: Totals = {}
        self._changes: deque[AdminChange] = deque(maxlen=MAX_CHANGES)
        self._documents: dict[str, bytes] = {}

    async def open(self) -> None:
        pass

    async def aclose(self) -> None:
        pass

    async def cached(self, key: str) -> bytes | None:
        expires, value = self._cache.get(key, (0, None))
        return value if expires > self.clock() else None

    def cache(self, key: str, value: bytes, ttl: float, capacity: int) -> None:
        now = self.clock()
        self._cache_bytes += len(value) - len(self._cache.pop(key, (0, b""))[1])
        self._cache[key] = now + ttl, value
        while self._cache and (
            self._cache_bytes > capacity or next(iter(self._cache.values()))[0] <= now
        ):
            self._cache_bytes -= len(self._cache.popitem(last=False)[1][1])

    async def clear_cache(self) -> None:
        self._cache.clear()
        self._cache_bytes = 0

    def record(self, entry: LedgerEntry) -> None:
        self._latest.append(entry)
        if len(self._latest) >= BATCH_ROWS:
            self._flush()

    async def entries(self, search: LedgerQuery) -> list[LedgerEntry]:
        self._flush()
        newest_first = sorted(self._entries, key=lambda entry: entry.time)[::-1]
        return list(islice(filter(search.finds, newest_first), search.limit))

    async def totals(
        self, first_day: str, labels: Mapping[str, str], *, attributed: bool = False
    ) -> Totals:
        self._flush()
        recent = {group: sums for group, sums in self._totals.items() if group.day >= first_day}
        return across_sessions(recent, labels, attributed)

    async def record_change(self, change: AdminChange) -> None:
        self._changes.appendleft(change)

    async def changes(self, limit: int) -> list[AdminChange]:
        return list(islice(self._changes, limit))

    async def documents(self) -> dict[str, bytes]:
        return dict(self._documents)

    async def swap(self, name: str, old: bytes | None, new: bytes | None) -> bool:
        if self._documents.get(name) != old:
            return False
        if new is None:
            self._documents.pop(name, None)
        else:
            self._documents[name] = new
        self.on_change(dict(self._documents))
        return True

    def _flush(self) -> None:
        totalled(self._latest, self._totals)
        self._entries += self._latest
        self._latest.clear()
        most = self.retention.rows or DEFAULT_MAX_ROWS
        oldest = self._trusted_time() - self.retention.seconds
        while self._entries and (len(self._entries) > most or self._entries[0].time < oldest):
            self._entries.popleft()

    def _trusted_time(self) -> float:
        now = self.clock()
        older = bisect_right(self._entries, now - CLOCK_PROBATION_S, key=lambda entry: entry.time)
        return trusted_time(now, self._entries[older - 1].time if older else None)
