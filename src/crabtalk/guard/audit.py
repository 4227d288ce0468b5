"""The audit trail: every tool call, what was decided about it and why, and how it went."""

import logging
import sqlite3
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from msgspec import Struct
from msgspec.structs import astuple, replace

from crabllm.sqlite import Database, OnSetAside, Schema

KEPT_OF_TEXT = 4000
ALWAYS_KEPT_ROWS = 100
"""The newest rows stay whatever their age, which a wrong clock could overstate."""
MAX_UNWRITTEN_ROWS = 2000
PRUNE_BATCH_ROWS = 1000
ERASED = "[erased]"
log = logging.getLogger(__name__)


class Row(Struct, kw_only=True):
    """One tool call in the audit trail."""

    at: str
    session: int
    turn: int
    call_id: str
    agent: str
    sender: str
    tool: str
    arguments: str
    decision: str = "invalid"
    """allowed, approved, denied, blocked (by a hook) or invalid."""
    rule: str = ""
    outcome: str = "unknown"
    """ok, error or not run; unknown while it runs, and after a crash."""
    result: str = ""
    duration_ms: int = 0
    cost_usd: float = 0.0
    """Its share of the model call that asked for it."""


COLUMNS = ", ".join(Row.__struct_fields__)
TABLES = f"""
CREATE TABLE calls (id INTEGER PRIMARY KEY, {COLUMNS});
CREATE INDEX by_turn ON calls (session, turn)
"""
SCHEMA = Schema([TABLES], loss="the record of earlier tool calls", synchronous="NORMAL")
PLACEHOLDERS = ", ".join("?" * len(Row.__struct_fields__))
INSERT = f"INSERT INTO calls ({COLUMNS}) VALUES ({PLACEHOLDERS})"
UPDATE = f"""
UPDATE calls SET ({COLUMNS}) = ({PLACEHOLDERS})
WHERE id = (
    SELECT max(id) FROM calls
    WHERE session = ? AND turn = ? AND call_id = ? AND at = ? AND outcome = 'unknown'
)
"""
PRUNE = """
DELETE FROM calls WHERE id IN (
    SELECT id FROM calls
    WHERE at < :before AND id <= (SELECT id FROM calls ORDER BY id DESC LIMIT 1 OFFSET :kept)
    LIMIT :most
)
"""


class Audit:
    """The audit trail's file. A call's row is written before it runs, and completed afterwards."""

    def __init__(self, path: Path, on_set_aside: OnSetAside | None = None) -> None:
        self._db = Database(path, SCHEMA, on_set_aside=on_set_aside)
        self._unwritten: deque[Row] = deque()
        """Finished calls that wait for the file. Only the database's thread takes any out."""

    async def begin(self, row: Row) -> None:
        """Returns once the row is stored, so that no call runs unrecorded. Raises `OSError`."""
        values = astuple(row)
        await self._db.run(lambda db: db.execute(INSERT, values).rowcount)

    def finish(self, row: Row) -> None:
        """Record how a call went, without waiting. If that fails, the next use tries again."""
        if len(self._unwritten) >= MAX_UNWRITTEN_ROWS:
            log.warning("the audit trail cannot be written, and loses the call %s", row.call_id)
        else:
            self._unwritten.append(replace(row))
        self._catch_up()

    async def read(self, limit: int, **equal: int | str) -> list[Row]:
        """The latest rows, oldest first. An empty filter is left out."""
        wanted = {column: value for column, value in equal.items() if value}
        where = " AND ".join(f"{column} = ?" for column in wanted) or "1"
        query = f"SELECT {COLUMNS} FROM calls WHERE {where} ORDER BY id DESC LIMIT ?"
        self._catch_up()
        rows = await self._db.run(
            lambda db: db.execute(query, (*wanted.values(), limit)).fetchall()
        )
        return [Row(**dict(zip(Row.__struct_fields__, row, strict=True))) for row in rows[::-1]]

    async def prune(self, before: str) -> int:
        """Remove the rows older than that time, except the newest. Returns how many went."""
        if not self._db.path.exists():
            return 0
        terms = {"before": before, "kept": ALWAYS_KEPT_ROWS, "most": PRUNE_BATCH_ROWS}
        total = 0
        while removed := await self._db.run(lambda db: db.execute(PRUNE, terms).rowcount):
            total += removed
        return total

    async def erase(self, covers: Callable[[int, str], bool]) -> None:
        """Erase the text of each call for which `covers(session, text)`. That it was made stays."""

        def work(db: sqlite3.Connection) -> None:
            self._write_finished(db)
            rows = db.execute("SELECT id, session, arguments, rule, result FROM calls")
            chosen = [id_ for id_, session, *texts in rows if covers(session, "\n".join(texts))]
            query = "UPDATE calls SET arguments = ?1, rule = ?1, result = ?1 WHERE id = ?2"
            db.executemany(query, ((ERASED, id_) for id_ in chosen))

        if self._unwritten or self._db.path.exists():
            await self._db.erase(work)

    async def aclose(self) -> None:
        self._catch_up()
        await self._db.aclose()

    def _catch_up(self) -> None:
        if self._unwritten:
            self._db.submit(self._write_finished).add_done_callback(_log_failure)

    def _write_finished(self, db: sqlite3.Connection) -> None:
        while self._unwritten:
            row = self._unwritten[0]
            begun = (row.session, row.turn, row.call_id, row.at)
            with db:
                if not db.execute(UPDATE, (*astuple(row), *begun)).rowcount:
                    db.execute(INSERT, astuple(row))
            self._unwritten.popleft()


def _log_failure(writing: Future[None]) -> None:
    if error := writing.exception():
        log.warning("rows of the audit trail must wait: %s", error)
