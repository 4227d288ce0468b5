"""Storage in one file, which one process owns. Balances are counted in memory and written on."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from crabllm.errors import StorageBroken, StorageDown
from crabllm.sqlite import StoreDamaged, StoreError, StoreLocked, store_errors
from crabllm.storage.base import Balance, Grant, Hold
from crabllm.storage.entries import AdminChange, LedgerEntry, LedgerQuery, Totals
from crabllm.storage.memory import SingleProcessStorage
from crabllm.storage.sqlite_file import SCHEMA, LedgerFile
from crabllm.storage.sqlite_reports import read_entries, read_totals
from crabllm.storage.write_queue import Batch, WriteQueue

T = TypeVar("T")
WRITE_DELAY_S = 0.05
MAX_LOADED_ACCOUNTS = 512
"""Beyond this many, the idle ones leave memory. An agent makes a new one for each turn."""


class SqliteStorage(SingleProcessStorage):
    """A storage in a SQLite file."""

    def __init__(self, path: str, clock: Callable[[], float] = time.time) -> None:
        super().__init__(clock)
        self._path = Path(path).expanduser().resolve()
        self._thread = ThreadPoolExecutor(1, "crabllm-sqlite")
        self._write_queue = WriteQueue(self._write, WRITE_DELAY_S)
        self._opening = asyncio.Lock()
        self._database: LedgerFile | None = None
        self._opened = False
        self._closed = False
        self._changed: set[str] = set()
        self._crash_rows: dict[str, LedgerEntry | None] = {}
        """By the id of each hold that was granted, or None for one that was settled."""

    @property
    def dropped(self) -> int:
        return self._write_queue.dropped

    async def open(self) -> None:
        if self._opened:
            return
        async with self._opening:
            if not self._opened:
                await self._run(LedgerFile.charge_holds)
                self.on_change(await self._run(LedgerFile.documents))
                self._opened = True

    async def aclose(self) -> None:
        await self._write_queue.aclose()
        if self._database:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._disconnect)
        self._closed = True
        self._thread.shutdown(wait=False)

    async def reserve(self, hold: Hold) -> Grant:
        if not self._is_loaded(hold):
            await self._fetch([] if hold.forgiven else [account.name for account in hold.accounts])
        grant = self._accounts.reserve(hold, self.clock())
        if grant.amount is not None:
            self._note(hold, hold.row_for(grant.amount))
            try:
                if not hold.forgiven:
                    await self._write_queue.flush()
            except BaseException:
                self.settle(hold, 0)
                raise
        return grant

    def settle(self, hold: Hold, spent: int, *, crashed: bool = False) -> None:
        self._accounts.settle(hold, spent, crashed, self.clock())
        self._note(hold, None)

    async def balances(self, names: Sequence[str]) -> list[Balance]:
        await self._fetch(names)
        return await super().balances(names)

    async def cached(self, key: str) -> bytes | None:
        await self._catch_up()
        return await self._run(lambda db: db.cached(key, self.clock()))

    def cache(self, key: str, value: bytes, ttl: float, capacity: int) -> None:
        self._write_queue.cache(key, value, self.clock() + ttl, capacity)

    async def clear_cache(self) -> None:
        await self._catch_up()
        await self._run(LedgerFile.clear_cache)

    def record(self, entry: LedgerEntry) -> None:
        self._write_queue.record(entry)

    async def entries(self, search: LedgerQuery) -> list[LedgerEntry]:
        await self._catch_up()
        await self._run(lambda db: db.prune(self.retention, self.clock()))
        return await self._run_in(None, lambda: read_entries(self._path, search))

    async def erase_errors(self, chosen: Callable[[LedgerEntry], bool]) -> None:
        """Erase the error text of the chosen calls. What they cost stays."""
        await self._catch_up()
        await self._run(lambda db: db.erase_errors(chosen))

    async def totals(
        self, first_day: str, labels: Mapping[str, str], *, attributed: bool = False
    ) -> Totals:
        await self._catch_up()
        await self._run(lambda db: None)  # The file may have been moved away after damage.
        return await self._run_in(
            None, lambda: read_totals(self._path, first_day, labels, attributed)
        )

    async def record_change(self, change: AdminChange) -> None:
        await self._run(lambda db: db.record_change(change))

    async def changes(self, limit: int) -> list[AdminChange]:
        return await self._run(lambda db: db.changes(limit))

    async def documents(self) -> dict[str, bytes]:
        await self.open()
        return await self._run(LedgerFile.documents)

    async def swap(self, name: str, old: bytes | None, new: bytes | None) -> bool:
        await self.open()
        swapped = await self._run(lambda db: db.swap(name, old, new))
        self.on_change(await self.documents())
        return swapped

    def _is_loaded(self, hold: Hold) -> bool:
        for account in hold.accounts:
            if account.name not in self._accounts.by_name:
                return False
        return self._opened

    async def _fetch(self, names: Sequence[str]) -> None:
        """Until all are in memory at one time, since a write may unload some meanwhile."""
        await self.open()
        while missing := [name for name in names if name not in self._accounts.by_name]:
            account_states = await self._run(
                lambda db: [db.account_state(name, self.clock()) for name in missing]
            )
            for name, account_state in zip(missing, account_states, strict=True):
                self._accounts.by_name.setdefault(name, account_state)

    def _note(self, hold: Hold, crash_row: LedgerEntry | None) -> None:
        if not hold.forgiven:
            for account in hold.accounts:
                self._changed.add(account.name)
            self._crash_rows[hold.id] = crash_row
            self._write_queue.batch()

    async def _catch_up(self) -> None:
        await self.open()
        await self._write_queue.flush()

    async def _write(self, batch: Batch) -> None:
        await self.open()
        changed, self._changed = self._changed, set()
        holds, self._crash_rows = self._crash_rows, {}
        account_states = ((name, self._accounts.by_name.get(name)) for name in changed)
        rows = [(name, p.spent, p.held, p.expires, p.crashed) for name, p in account_states if p]
        try:
            await self._run(lambda db: db.write(batch, rows, holds, self.retention, self.clock()))
        except Exception:
            self._changed |= changed
            self._crash_rows = holds | self._crash_rows
            raise
        loaded = self._accounts.by_name
        if len(loaded) > MAX_LOADED_ACCOUNTS:
            self._accounts.by_name = {
                n: p for n, p in loaded.items() if p.held or n in self._changed
            }

    async def _run(self, work: Callable[[LedgerFile], T]) -> T:
        def opened() -> T:
            self._database = self._database or LedgerFile(self._path)
            return work(self._database)

        if self._closed:
            raise StorageDown(f"{self._path} has been closed.")
        return await self._run_in(self._thread, opened)

    async def _run_in(self, executor: Executor | None, work: Callable[[], T]) -> T:
        try:
            with store_errors(self._path, SCHEMA):
                return await asyncio.get_running_loop().run_in_executor(executor, work)
        except StoreLocked as error:
            raise StorageDown(str(error)) from None
        except StoreError as error:
            if isinstance(error, StoreDamaged):
                self._thread.submit(self._disconnect)  # So that a mend needs no restart.
            raise StorageBroken(str(error)) from None

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database = None
