"""Remembers how each long conversation's requests begin, so that only the rest is decoded.

A client sends its whole history at every step. JSON is read from left to right, so a body that
begins with the same bytes as a valid one is valid if it is valid with those messages taken out.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from crabllm.dialects.request_body import (
    FIELDS,
    LIST,
    FieldCheck,
    RequestBody,
    contains,
    refuse_too_many_values,
)
from crabllm.errors import GatewayError
from crabllm.lru import LRUCache

T = TypeVar("T")
CAPACITY_BYTES = 32 << 20
MIN_BYTES = 16 << 10
"""An opening is made, or made longer, only if that spares the next request this many bytes."""
MIN_ITEM_BYTES = 64
"""On average. A list of smaller items takes far more memory than their bytes do."""
RECENT_ITEMS = 4
"""These are in no opening, since clients edit them and move their cache marks."""
FINGERPRINT_BYTES, MAX_FINGERPRINTS = 8 << 10, 4096
ITEMS = msgspec.json.Decoder(list[Raw])
SOME_ITEMS = LIST.required()
Owner = tuple[str, str]
"""A key and a dialect. Nothing is shared between keys."""


class Opening:
    """The start of a valid body, up to the end of some item of its history."""

    def __init__(self, data: bytes, start: int) -> None:
        """`data` has a `]` after that item, and `start` is the place of the history's `[`."""
        self.data, self.start = data, start
        self.history = Raw(memoryview(data)[start:])
        self.findings: dict[Hashable, Any] = {}
        """What each search or scan of it gave."""

    @cached_property
    def items(self) -> list[Raw]:
        return ITEMS.decode(self.history)


class ContinuedBody(RequestBody):
    """A body that begins with a known opening."""

    def __init__(self, data: bytes, opening: Opening, rest: RequestBody, history: str) -> None:
        """`rest` is the same body without the opening's items."""
        refuse_too_many_values(data)
        self.data, self.model, self.streamed = data, rest.model, rest.streamed
        self.opening, self.rest = opening, rest
        end = len(opening.data) + len(rest.fields[history]) - 1
        self.fields = rest.fields | {history: Raw(memoryview(data)[opening.start : end])}

    def holds(self, words: bytes) -> bool:
        findings = self.opening.findings
        if words not in findings:
            findings[words] = contains(self.opening.data, words)
        return findings[words] or self.rest.holds(words)

    def scan_history(self, history: str, scan: Callable[[Raw], T]) -> list[T]:
        findings = self.opening.findings
        if scan not in findings:
            findings[scan] = scan(self.opening.history)
        return [findings[scan], *self.rest.scan_history(history, scan)]


class OpeningStore:
    """The openings that were used last, within a limit on their size."""

    def __init__(self) -> None:
        self._sorted: list[tuple[Owner, bytes, Opening]] = []
        self._oldest_first: dict[Opening, Owner] = {}
        self._room = CAPACITY_BYTES
        self._fingerprints: LRUCache[int, bool] = LRUCache(MAX_FINGERPRINTS)

    def read(
        self, owner: Owner, data: bytes, checks: Mapping[str, FieldCheck], history: str
    ) -> RequestBody:
        """The same as `RequestBody(data, checks)`. `history` names the field with the messages."""
        opening = self._find(owner, data)
        continued = _continued(opening, data, checks, history) if opening else None
        body = continued or RequestBody(data, checks)
        if not (opening or self._came_before(owner, data)):
            return body
        if longer := _longer_opening(body, history):
            if opening:
                self._remove(opening)
            self._add(owner, longer)
        return body

    def _came_before(self, owner: Owner, data: bytes) -> bool:
        """Judged by its first bytes. It spares a request that comes only once from being kept."""
        fingerprint = hash((owner, data[:FINGERPRINT_BYTES]))
        came_before = bool(self._fingerprints.get(fingerprint))
        self._fingerprints.put(fingerprint, True)
        return came_before

    def _find(self, owner: Owner, data: bytes) -> Opening | None:
        # A body has a comma where its opening has its last byte, `]`, and so sorts just before it.
        place = bisect_left(self._sorted, (owner, data))
        if place == len(self._sorted) or self._sorted[place][0] != owner:
            return None
        opening = self._sorted[place][2]
        shared = memoryview(opening.data)[:-1]
        if not (data.startswith(b",", len(shared)) and data.startswith(shared)):
            return None
        self._oldest_first[opening] = self._oldest_first.pop(opening)
        return opening

    def _add(self, owner: Owner, opening: Opening) -> None:
        place = bisect_left(self._sorted, (owner, opening.data))
        if place < len(self._sorted) and self._sorted[place][:2] == (owner, opening.data):
            return
        self._sorted.insert(place, (owner, opening.data, opening))
        self._oldest_first[opening] = owner
        self._room -= len(opening.data)
        while self._room < 0:
            self._remove(next(iter(self._oldest_first)))

    def _remove(self, opening: Opening) -> None:
        owner = self._oldest_first.pop(opening)
        del self._sorted[bisect_left(self._sorted, (owner, opening.data))]
        self._room += len(opening.data)


def _continued(
    opening: Opening, data: bytes, checks: Mapping[str, FieldCheck], history: str
) -> ContinuedBody | None:
    """None for a body with anything odd about it, which is then read whole."""
    shortened = data[: opening.start + 1] + data[len(opening.data) :]
    try:
        rest = RequestBody(shortened, {**checks, history: SOME_ITEMS})
    except GatewayError:
        return None
    if not shortened.startswith(rest.fields[history], opening.start):
        return None  # The field comes twice.
    return ContinuedBody(data, opening, rest, history)


def _longer_opening(body: RequestBody, history: str) -> Opening | None:
    """All of `body` up to its recent items, if that is enough more than its own opening."""
    new_part = body.rest if isinstance(body, ContinuedBody) else body
    new_items = new_part.fields.get(history, Raw(b"null"))
    if len(new_items) < MIN_BYTES or not LIST.start.match(new_items):
        return None
    items = ITEMS.decode(new_items)
    if sum(map(len, items[:-RECENT_ITEMS])) < max(MIN_BYTES, len(items) * MIN_ITEM_BYTES):
        return None
    start = body.opening.start if isinstance(body, ContinuedBody) else _start_of(history, body)
    if start is None:
        return None
    end = start + len(body.fields[history])
    for item in reversed(items[-RECENT_ITEMS:]):
        end = body.data.rindex(item, 0, end - 1)
    end = body.data.rindex(b",", 0, end)
    if end > CAPACITY_BYTES // 4:
        return None
    return Opening(b"".join((memoryview(body.data)[:end], b"]")), start)


def _start_of(history: str, body: RequestBody) -> int | None:
    """Where the history's `[` is. None if its name is also found earlier, in some other value."""
    named = re.search(rb'"%b"\s*:\s*' % history.encode(), body.data)
    if named is None or not body.data.startswith(body.fields[history], named.end()):
        return None
    try:
        before = FIELDS.decode(body.data[: named.end()] + b"[]}")
    except msgspec.DecodeError:
        return None
    return named.end() if history in before else None
