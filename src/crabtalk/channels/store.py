"""A channel's file: messages that came in, and what must be remembered across a restart."""

import logging
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from crabllm.sqlite import Schema, StoreDamaged, StoreError, connect, store_errors
from crabtalk.channels.adapter import Address, Incoming, Unusable

KEEP_IDS_S = 30 * 86_400
TABLES = """
CREATE TABLE IF NOT EXISTS inbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, address, at, sealed, body
);
CREATE INDEX IF NOT EXISTS pending ON inbox (address, number) WHERE body NOTNULL;
CREATE TABLE IF NOT EXISTS facts (kind, key, at, body, PRIMARY KEY (kind, key));
"""
SCHEMA = Schema([TABLES], loss="its unanswered messages, and starts a new session in each chat")
T = TypeVar("T")
log = logging.getLogger(__name__)


class PendingMessage(Struct, frozen=True):
    """A stored incoming message that has not been handled yet."""

    message: Incoming
    at: float
    submitted: bool
    """The daemon may have it already, so nothing more can be merged into it."""


class Store:
    """A channel's SQLite database. A handled message loses its body and keeps its id."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self.db = connect(path, SCHEMA)
        except StoreError as error:
            raise Unusable(str(error)) from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Raises `Unusable` if the file is damaged, and `StoreError` for other failures."""
        try:
            with store_errors(self._path, SCHEMA), self.db:
                yield self.db
        except StoreDamaged as error:
            raise Unusable(str(error)) from None

    def query(self, query: str, *values: object) -> list[Any]:
        with self.transaction() as db:
            return db.execute(query, values).fetchall()

    def add(self, messages: Sequence[Incoming]) -> None:
        rows = [(m.id, str(m.address), time.time(), msgspec.json.encode(m)) for m in messages]
        with self.transaction() as db:
            db.executemany("INSERT OR IGNORE INTO inbox VALUES (NULL, ?, ?, ?, 0, ?)", rows)

    def addresses(self) -> list[Address]:
        query = "SELECT DISTINCT address FROM inbox WHERE body NOTNULL"
        return [Address.parse(address) for (address,) in self.query(query)]

    def pending(self, address: Address, limit: int) -> list[PendingMessage]:
        query = (
            "SELECT body, at, sealed FROM inbox WHERE address = ? AND body NOTNULL "
            "ORDER BY number LIMIT ?"
        )
        return [
            PendingMessage(msgspec.json.decode(body, type=Incoming), at, bool(submitted))
            for body, at, submitted in self.query(query, str(address), limit)
        ]

    def mark_submitted(self, merged: Incoming, absorbed: Sequence[Incoming]) -> None:
        query = "UPDATE inbox SET sealed = 1, body = ? WHERE id = ?"
        rows = [(msgspec.json.encode(merged), merged.id), *((None, m.id) for m in absorbed)]
        with self.transaction() as db:
            db.executemany(query, rows)

    def done(self, message: Incoming) -> None:
        self.query("UPDATE inbox SET body = NULL WHERE id = ?", message.id)

    def prune(self) -> None:
        before = time.time() - KEEP_IDS_S
        try:
            self.query("DELETE FROM inbox WHERE body ISNULL AND at < ?", before)
            self.query("DELETE FROM facts WHERE kind = 'sent' AND at < ?", before)
        except StoreError as error:
            log.warning("old messages could not be removed: %s", error)


class RecordTable(Generic[T]):
    """A key-value view of the store, for records of one kind."""

    def __init__(self, store: Store, kind: str, shape: type[T]) -> None:
        self._store = store
        self._kind = kind
        self._decoder = msgspec.json.Decoder(shape)

    def get(self, key: object, default: T) -> T:
        query = "SELECT body FROM facts WHERE kind = ? AND key = ?"
        rows = self._store.query(query, self._kind, str(key))
        return self._decoder.decode(rows[0][0]) if rows else default

    def all(self) -> list[T]:
        """Oldest first."""
        query = "SELECT body FROM facts WHERE kind = ? ORDER BY rowid"
        return [self._decoder.decode(body) for (body,) in self._store.query(query, self._kind)]

    def put(self, key: object, value: T) -> None:
        row = (self._kind, str(key), time.time(), msgspec.json.encode(value))
        self._store.query("INSERT OR REPLACE INTO facts VALUES (?, ?, ?, ?)", *row)

    def remove(self, key: object) -> None:
        self._store.query("DELETE FROM facts WHERE kind = ? AND key = ?", self._kind, str(key))
