import asyncio
import sqlite3
from contextlib import closing

import pytest

from crabllm import sqlite
from crabllm.sqlite import (
    Database,
    DiskFull,
    Schema,
    StoreDamaged,
    StoreError,
    StoreLocked,
    StoreTooNew,
    check,
    connect,
)

FIRST = "CREATE TABLE notes (text DEFAULT 'a;b'); CREATE INDEX by_text ON notes (text)"
NOTES = Schema([FIRST], loss="your notes")


def add(text):
    return lambda db: db.execute("INSERT INTO notes (text) VALUES (?)", (text,)).lastrowid


def texts(db):
    return [text for (text,) in db.execute("SELECT text FROM notes")]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def damage(path, start):
    sound = path.read_bytes()
    path.write_bytes(sound[:start] + b"\xa5" * (len(sound) - start))


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "my notes?" / "notes.db"
    Database(path, NOTES, keep_open=False).run_blocking(add("milk"))
    return path


def test_a_new_file_is_private(path):
    assert path.stat().st_mode & 0o777 == 0o600


def test_only_the_missing_migrations_run(path):
    later = Schema([FIRST, "ALTER TABLE notes ADD done", add("eggs")])
    for _ in range(2):
        with closing(connect(path, later)) as db:
            assert db.execute("SELECT * FROM notes").fetchall() == [("milk", None), ("eggs", None)]
            assert db.execute("PRAGMA user_version").fetchone() == (3,)


def test_a_failed_migration_changes_nothing(path):
    with pytest.raises(StoreError):
        connect(path, Schema([FIRST, "DELETE FROM notes; DROP INDEX by_text", "NOT SQL"]))
    with closing(connect(path, NOTES)) as db:
        assert texts(db) == ["milk"]


def test_a_newer_file_is_refused_and_left_as_it_is(path):
    connect(path, Schema([FIRST, "ALTER TABLE notes ADD done"])).close()
    before = contents(path.parent)
    for use in (connect, check):
        with pytest.raises(StoreTooNew, match=r"notes\.db was written by a newer .* Upgrade"):
            use(path, NOTES)
    assert contents(path.parent) == before


@pytest.mark.parametrize("start", [0, 4096])
async def test_damage_names_the_file_the_mend_and_the_loss(path, start):
    damage(path, start)
    before = contents(path.parent)
    sentence = r"notes\.db is damaged: .* move it away .* loses your notes\.$"
    with pytest.raises(StoreDamaged, match=sentence):
        check(path, NOTES)
    assert contents(path.parent) == before
    notes = Database(path, NOTES)
    with pytest.raises(StoreDamaged, match=sentence):
        await notes.run(texts)
    path.unlink()
    assert await notes.run(texts) == []
    await notes.aclose()


@pytest.mark.parametrize("start", [0, 4096])
async def test_a_damaged_file_is_set_aside_where_that_is_asked_for(path, start):
    damage(path, start)
    damaged, notices = path.read_bytes(), []
    notes = Database(path, NOTES, keep_open=False, on_set_aside=notices.append)
    await notes.run(add("eggs"))
    assert await notes.run(texts) == ["eggs"]
    (kept,) = path.parent.glob("notes.db.damaged-*")
    assert kept.read_bytes() == damaged
    assert len(notices) == 1
    assert kept.name in notices[0]


@pytest.mark.parametrize("spoil", ["damage", "older", "newer"])
def test_a_cache_is_rebuilt(path, spoil):
    if spoil == "damage":
        damage(path, 4096)
    if spoil == "newer":
        connect(path, Schema([FIRST, "SELECT 1"])).close()
    schema = Schema([FIRST], cache=True, first_version=2 if spoil == "older" else 1)
    with closing(connect(path, schema)) as db:
        assert texts(db) == []


async def test_a_lock_delays_only_the_work_that_needs_it(path):
    notes = Database(path, NOTES, keep_open=False)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        adding = asyncio.create_task(notes.run(add("eggs")))
        assert await Database(path, NOTES, keep_open=False).run(texts) == ["milk"]
        assert not adding.done()
    assert await adding == 2


async def test_a_lock_that_stays_is_named(path, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT_S", 0.01)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreLocked, match=r"notes\.db is locked by another program"):
            await Database(path, NOTES).run(add("eggs"))


async def test_a_full_disk_names_the_folder(path):
    def overfill(db):
        db.execute("PRAGMA max_page_count = 4")
        add("x" * 100_000)(db)

    with pytest.raises(DiskFull, match="The disk is full") as raised:
        await Database(path, NOTES).run(overfill)
    assert str(path.parent) in str(raised.value)


async def test_erased_rows_leave_no_bytes_in_any_file(path):
    notes = Database(path, NOTES)
    await notes.run(add("door code 8431 " * 1000))
    await notes.erase(lambda db: db.execute("DELETE FROM notes WHERE text != 'milk'").rowcount)
    assert not any(b"door code" in data for data in contents(path.parent).values())
    check(path, NOTES)
    await notes.aclose()
