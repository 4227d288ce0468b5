import sqlite3
from contextlib import aclosing, closing

import pytest

from crabllm import sqlite
from crabllm.sqlite import StoreLocked
from crabtalk.index.database import IndexDatabase


def add_source(index):
    index.db.execute("INSERT INTO sources VALUES (hex(randomblob(8)), '')")


def count_sources(index):
    return index.db.execute("SELECT count(*) FROM sources").fetchone()[0]


async def test_an_index_that_is_only_locked_is_not_thrown_away(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT_S", 0.01)
    async with aclosing(IndexDatabase(tmp_path / "memory.db")) as database:
        await database.run(add_source)
        with closing(sqlite3.connect(database.path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreLocked):
                await database.run(add_source)
        assert await database.run(count_sources) == 1
