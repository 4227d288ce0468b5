"""Letters that wait until a client confirms that it has delivered them."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from pathlib import Path

import msgspec

from crabllm.sqlite import Database, OnSetAside, Schema
from crabtalk.sdk import Letter

MAX_WAITING = 1000
PAGE = 100
TABLES = """
CREATE TABLE letters (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, channel, recipient, posted, body
);
CREATE INDEX waiting ON letters (recipient, number) WHERE body NOTNULL
"""
SCHEMA = Schema([TABLES], loss="the messages that were waiting to be delivered")
DROP_OLDEST = """
UPDATE letters SET body = NULL WHERE number IN (
    SELECT number FROM letters WHERE recipient = ? AND body NOTNULL
    ORDER BY number DESC LIMIT -1 OFFSET ?
)
"""
log = logging.getLogger(__name__)


class Outbox:
    """Stores letters until they are delivered. A confirmed one loses its body and keeps its id."""

    def __init__(self, path: Path, on_set_aside: OnSetAside | None = None) -> None:
        def start_afresh(notice: str) -> None:
            self._files_set_aside += 1
            if on_set_aside:
                on_set_aside(notice)

        self._db = Database(path, SCHEMA, keep_open=False, on_set_aside=start_afresh)
        self._files_set_aside = 0
        """A new file numbers its letters from 1 again, and those who watch must follow."""
        self._watchers: set[asyncio.Event] = set()

    async def put(self, *letters: Letter) -> None:
        if letters:
            await self._db.run(lambda db: _insert(db, letters))
            for watcher in self._watchers:
                watcher.set()

    async def confirm(self, ids: Sequence[str]) -> None:
        query = "UPDATE letters SET body = NULL WHERE id = ?"
        await self._db.run(lambda db: db.executemany(query, zip(ids)).rowcount)

    async def waiting(self, to: str = "") -> list[Letter]:
        """Oldest first. `to` is a destination, a channel, or empty for all."""
        return [letter for _, letter in await self._after(0, to, MAX_WAITING)]

    async def watch(self, to: str) -> AsyncGenerator[Letter]:
        """Those that wait, and then each new one."""
        posted, last, file = asyncio.Event(), 0, self._files_set_aside
        self._watchers.add(posted)
        try:
            while True:
                posted.clear()
                page = await self._after(last, to, PAGE)
                if file != self._files_set_aside:
                    last, file = 0, self._files_set_aside
                elif page:
                    last = page[-1][0]
                    for _, letter in page:
                        yield letter
                else:
                    await posted.wait()
        finally:
            self._watchers.remove(posted)

    async def prune(self, before: float) -> int:
        """Forget confirmed letters. Those that wait stay. Returns how many went."""
        if not self._db.path.exists():
            return 0
        query = "DELETE FROM letters WHERE posted < ? AND body ISNULL"
        return await self._db.run(lambda db: db.execute(query, (before,)).rowcount)

    async def erase(self, covers: Callable[[int, str], bool]) -> None:
        """Drop each waiting letter for which `covers(session, text)`."""

        def work(db: sqlite3.Connection) -> None:
            for (body,) in db.execute("SELECT body FROM letters WHERE body NOTNULL").fetchall():
                letter = msgspec.json.decode(body, type=Letter)
                if covers(letter.session, letter.text):
                    db.execute("UPDATE letters SET body = NULL WHERE id = ?", (letter.id,))

        if self._db.path.exists():
            await self._db.erase(work)

    async def _after(self, number: int, to: str, limit: int) -> list[tuple[int, Letter]]:
        if not self._db.path.exists():
            return []
        query = (
            "SELECT number, body FROM letters WHERE body NOTNULL AND number > ? "
            "AND ? IN ('', channel, recipient) ORDER BY number LIMIT ?"
        )
        rows = await self._db.run(lambda db: db.execute(query, (number, to, limit)).fetchall())
        return [(found, msgspec.json.decode(body, type=Letter)) for found, body in rows]


def _insert(db: sqlite3.Connection, letters: Sequence[Letter]) -> None:
    for letter in letters:
        channel, body = letter.to.partition(":")[0], msgspec.json.encode(letter).decode()
        row = (letter.id, channel, letter.to, time.time(), body)
        db.execute("INSERT OR IGNORE INTO letters VALUES (NULL, ?, ?, ?, ?, ?)", row)
        if db.execute(DROP_OLDEST, (letter.to, MAX_WAITING)).rowcount:
            log.warning("dropped the oldest of over %d letters for %s", MAX_WAITING, letter.to)
