"""The SQLite file. Everything here blocks, and runs in a thread."""

import fcntl
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crabllm.sqlite import Schema, StoreError, connect, disk_full, erase_deleted, is_disk_full
from crabllm.storage.base import new_id
from crabllm.storage.counters import AccountState
from crabllm.storage.entries import (
    CLOCK_PROBATION_S,
    MAX_CHANGES,
    NANOS_PER_USD,
    SUMS,
    AdminChange,
    Group,
    LedgerEntry,
    Retention,
    crashed_call,
    day_of,
    totalled,
    trusted_time,
)
from crabllm.storage.write_queue import Batch

log = logging.getLogger(__name__)
DEFAULT_MAX_ROWS = 1_000_000
PRUNE_INTERVAL_S = 60
ERASED = "[erased]"
GROUP = ", ".join(Group._fields)
ALL_SESSIONS = "*"
"""In `totals`, the calls of all sessions share this label. `session_totals` has each one's."""
FORMAT_1 = """
CREATE TABLE accounts (name TEXT PRIMARY KEY, spent INT, held INT, expires REAL) WITHOUT ROWID;
CREATE TABLE calls (time REAL, key TEXT, model TEXT, entry TEXT);
CREATE INDEX calls_by_time ON calls (time);
CREATE TABLE totals (
    day, key, model, agent, session, job,
    calls, unpriced, cost, input, cache_read, cache_write, output, reasoning,
    PRIMARY KEY (day, key, model, agent, session, job)
) WITHOUT ROWID;
CREATE TABLE cache (key TEXT PRIMARY KEY, expires REAL, value BLOB);
CREATE INDEX cache_by_expiry ON cache (expires);
CREATE TABLE documents (name TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID;
"""
FORMAT_2 = """
ALTER TABLE accounts ADD COLUMN crashed INT DEFAULT 0;
ALTER TABLE totals ADD COLUMN crashed DEFAULT 0;
CREATE TABLE holds (id TEXT PRIMARY KEY, entry TEXT) WITHOUT ROWID;
INSERT OR IGNORE INTO documents
SELECT 'locked', CAST('true' AS BLOB) WHERE EXISTS (SELECT 1 FROM totals WHERE key != '');
"""
"""`holds` has the row to write for each call under way, should the process die.

Format 1 did not note the keys of a config file, so a key that has made a call counts as proof.
"""
FORMAT_3 = f"""
ALTER TABLE calls ADD COLUMN trouble INT;
UPDATE calls SET trouble = 1
WHERE json_extract(entry, '$.status') != 200 OR json_extract(entry, '$.attempts') > 1;
CREATE INDEX calls_with_trouble ON calls (time) WHERE trouble;
DROP INDEX calls_by_time;
CREATE INDEX calls_by_time ON calls (time, key, model);
CREATE TABLE session_totals (
    day, key, model, agent, session, job, team, user, tags,
    calls, unpriced, cost, input, cache_read, cache_write, output, reasoning, crashed,
    PRIMARY KEY (session, day, key, model, agent, job, team, user, tags)
) WITHOUT ROWID;
ALTER TABLE totals RENAME TO old_totals;
CREATE TABLE totals (
    day, key, model, agent, session, job, team, user, tags,
    calls, unpriced, cost, input, cache_read, cache_write, output, reasoning, crashed,
    PRIMARY KEY (day, key, model, agent, session, job, team, user, tags)
) WITHOUT ROWID;
INSERT INTO session_totals
SELECT day, key, model, agent, session, job, '', '', '',
    calls, unpriced, cost, input, cache_read, cache_write, output, reasoning, crashed
FROM old_totals WHERE session != '';
INSERT INTO totals
SELECT day, key, model, agent, CASE session WHEN '' THEN '' ELSE '{ALL_SESSIONS}' END, job,
    '', '', '', sum(calls), sum(unpriced), sum(cost), sum(input),
    sum(cache_read), sum(cache_write), sum(output), sum(reasoning), sum(crashed)
FROM old_totals GROUP BY day, key, model, agent, session = '', job;
DROP TABLE old_totals;
CREATE TABLE changes (entry TEXT);
"""
"""A search by key or model reads only `calls_by_time`, and a report only `totals`."""
SCHEMA = Schema(
    [FORMAT_1, FORMAT_2, FORMAT_3],
    loss="the record of what was spent, and the keys and routes made while running",
    synchronous="NORMAL",
)
ADD_SUMS = f"""
VALUES ({", ".join("?" * len(Group._fields + SUMS))})
ON CONFLICT ({GROUP}) DO UPDATE SET {", ".join(f"{s} = {s} + excluded.{s}" for s in SUMS)}
"""
ENTRY = msgspec.json.Decoder(LedgerEntry)
AccountRow = tuple[str, int, int, float | None, int]


class LedgerFile:
    """The gateway's open SQLite file, and the queries on it."""

    def __init__(self, path: Path) -> None:
        self._pruned = 0.0
        self._cache_bytes: int | None = None
        with ExitStack() as stack:
            stack.callback(os.close, _lock(path))
            _refuse_foreign_file(path)
            self._db = stack.enter_context(closing(connect(path, SCHEMA)))
            self.close = stack.pop_all().close

    def charge_holds(self) -> None:
        """Whatever is still held belonged to a process that died, and is charged."""
        with self._db as db:
            rows = [ENTRY.decode(entry) for (entry,) in db.execute("SELECT entry FROM holds")]
            self._add_calls(rows or self._rows_for_format_1_holds())
            db.execute("DELETE FROM holds")
            charge = (
                "UPDATE accounts SET spent = spent + held, crashed = crashed + held, held = 0 "
                "WHERE held > 0"
            )
            if db.execute(charge).rowcount:
                log.warning("calls were under way when the gateway died; their holds are charged")

    def account_state(self, name: str, now: float) -> AccountState:
        query = (
            "SELECT spent, held, expires, crashed FROM accounts "
            "WHERE name = ? AND ifnull(expires >= ?, 1)"
        )
        return AccountState(*self._db.execute(query, (name, now)).fetchone() or ())

    def write(
        self,
        batch: Batch,
        accounts: list[AccountRow],
        holds: Mapping[str, LedgerEntry | None],
        keep: Retention,
        now: float,
    ) -> None:
        with self._db as db:
            db.executemany("REPLACE INTO accounts VALUES (?, ?, ?, ?, ?)", accounts)
            settled = [(hold_id,) for hold_id, row in holds.items() if row is None]
            db.executemany("DELETE FROM holds WHERE id = ?", settled)
            granted = [(hold_id, _text(row)) for hold_id, row in holds.items() if row]
            db.executemany("REPLACE INTO holds VALUES (?, ?)", granted)
            if batch.entries:
                self._add_calls(batch.entries)
            if batch.cached:
                self._cache(batch)
            if abs(now - self._pruned) > PRUNE_INTERVAL_S:
                self.prune(keep, now)

    def prune(self, keep: Retention, now: float) -> None:
        self._pruned, self._cache_bytes = now, None
        with self._db as db:
            latest = "SELECT max(time) FROM calls WHERE time <= ?"
            (last_call,) = db.execute(latest, (now - CLOCK_PROBATION_S,)).fetchone()
            trusted = trusted_time(now, last_call)
            db.execute("DELETE FROM calls WHERE time < ?", (trusted - keep.seconds,))
            surplus = "DELETE FROM calls WHERE rowid <= (SELECT max(rowid) FROM calls) - ?"
            db.execute(surplus, (keep.rows or DEFAULT_MAX_ROWS,))
            db.execute("DELETE FROM accounts WHERE expires < ?", (trusted,))
            db.execute("DELETE FROM cache WHERE expires <= ?", (now,))

    def cached(self, key: str, now: float) -> bytes | None:
        query = "SELECT value FROM cache WHERE key = ? AND expires > ?"
        return next((value for (value,) in self._db.execute(query, (key, now)).fetchall()), None)

    def clear_cache(self) -> None:
        self._cache_bytes = None
        with self._db as db:
            db.execute("DELETE FROM cache")

    def erase_errors(self, chosen: Callable[[LedgerEntry], bool]) -> None:
        query = """SELECT rowid, entry FROM calls WHERE instr(entry, '"error":')"""
        failed = [(row, ENTRY.decode(text)) for row, text in self._db.execute(query)]
        if rows := [(_text(_without_errors(entry)), row) for row, entry in failed if chosen(entry)]:
            with self._db as db:
                db.executemany("UPDATE calls SET entry = ? WHERE rowid = ?", rows)
            erase_deleted(self._db)

    def record_change(self, change: AdminChange) -> None:
        with self._db as db:
            row = db.execute("INSERT INTO changes VALUES (?)", (_text(change),)).lastrowid
            db.execute("DELETE FROM changes WHERE rowid <= ? - ?", (row, MAX_CHANGES))

    def changes(self, limit: int) -> list[AdminChange]:
        rows = self._db.execute("SELECT entry FROM changes ORDER BY rowid DESC LIMIT ?", (limit,))
        return [msgspec.json.decode(entry, type=AdminChange) for (entry,) in rows]

    def documents(self) -> dict[str, bytes]:
        return dict(self._db.execute("SELECT * FROM documents"))

    def swap(self, name: str, old: bytes | None, new: bytes | None) -> bool:
        if self.documents().get(name) != old:
            return False
        with self._db as db:
            db.execute("DELETE FROM documents WHERE name = ?", (name,))
            if new is not None:
                db.execute("INSERT INTO documents VALUES (?, ?)", (name, new))
        self._db.execute("PRAGMA wal_checkpoint")  # A revoked key stays so after a power cut.
        return True

    def _add_calls(self, entries: list[LedgerEntry]) -> None:
        rows = [(e.time, e.key, e.model, _text(e), int(e.had_trouble)) for e in entries]
        self._db.executemany("INSERT INTO calls VALUES (?, ?, ?, ?, ?)", rows)
        for group, sums in totalled(entries, {}).items():
            if group.session:
                self._db.execute(f"INSERT INTO session_totals {ADD_SUMS}", (*group, *sums))
                group = group._replace(session=ALL_SESSIONS)
            self._db.execute(f"INSERT INTO totals {ADD_SUMS}", (*group, *sums))

    def _rows_for_format_1_holds(self) -> list[LedgerEntry]:
        """That format kept only each account's sum. A call held a key's account or a day's."""
        rows, now = [], time.time()
        for name, held in self._db.execute("SELECT name, held FROM accounts WHERE held > 0"):
            kind, _, rest = name.partition(":")
            period, _, owner = rest.partition(":")
            if kind == "key" or (kind == "cap" and period == day_of(now)):
                key = owner if kind == "key" else ""
                rows.append(
                    crashed_call(id=new_id(), time=now, key=key, cost_usd=held / NANOS_PER_USD)
                )
        return rows

    def _cache(self, batch: Batch) -> None:
        db, size, self._cache_bytes = self._db, self._cache_bytes, None
        if size is None:
            size = int(db.execute("SELECT total(length(value)) FROM cache").fetchone()[0])
        for key, (value, expires) in batch.cached.items():
            replaced = db.execute("SELECT length(value) FROM cache WHERE key = ?", (key,))
            size += len(value) - sum(length for (length,) in replaced)
            db.execute("REPLACE INTO cache VALUES (?, ?, ?)", (key, expires, value))
        oldest = "SELECT rowid, length(value) FROM cache ORDER BY expires LIMIT 1"
        while size > batch.capacity:
            row, length = db.execute(oldest).fetchone()
            db.execute("DELETE FROM cache WHERE rowid = ?", (row,))
            size -= length
        self._cache_bytes = size


def _lock(path: Path) -> int:
    """A descriptor that keeps other gateways out until it is closed."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        lock = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        if is_disk_full(error):
            raise disk_full(path) from error
        problem = f"{path} cannot be used ({error.strerror}): check its folder's permissions."
        raise StoreError(path, problem) from error
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(lock)
        problem = (
            f"{path} cannot be used, since another gateway has it open. Stop that one, give each "
            "a `path` of its own under [storage], or let them share Redis or Postgres."
        )
        raise StoreError(path, problem) from error
    return lock


def _refuse_foreign_file(path: Path) -> None:
    """The path comes from the config, so it may name another program's database."""
    if not path.is_file():
        return
    with closing(sqlite3.connect(path)) as db:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    if tables and version <= SCHEMA.version and not {"calls", "documents"} <= tables:
        problem = f"{path} belongs to another program. Choose another `path` under [storage]."
        raise StoreError(path, problem)


def _without_errors(entry: LedgerEntry) -> LedgerEntry:
    failures = tuple(replace(failure, error=ERASED) for failure in entry.failures)
    return replace(entry, error=ERASED if entry.error else "", failures=failures)


def _text(entry: LedgerEntry | AdminChange) -> str:
    return msgspec.json.encode(entry).decode()
