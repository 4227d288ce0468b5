"""Turn `checkpoints.db`, which is format 1 of the undo store, into journals."""

import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from crabllm import sqlite
from crabtalk.guard.undo.journal import Change, Journal
from crabtalk.guard.undo.versions import Version, is_at, version_at, versions_below, with_digest

CHECKPOINTS = sqlite.Schema(
    [
        """
        CREATE TABLE blobs (digest BLOB PRIMARY KEY, content BLOB);
        CREATE TABLE folders (path BLOB PRIMARY KEY, snapshot BLOB, at REAL);
        CREATE TABLE turns (session, turn, at REAL, opening, changes, PRIMARY KEY (session, turn));
        """
    ],
    loss="the means to undo turns from before the upgrade",
)

State = list[Any] | None
"""A mode, a digest, and the time of change of a file that was too large to have a digest."""


def migrate_checkpoints(database: Path, trash: Path) -> None:
    """The database is removed once every turn has its journal. Raises `OSError`."""
    if not database.exists():
        return
    with (
        closing(sqlite.connect(database, CHECKPOINTS)) as db,
        sqlite.store_errors(database, CHECKPOINTS),
    ):
        for session, turn, at, opening, recorded in db.execute("SELECT * FROM turns").fetchall():
            folder = trash / f"{session}-{turn}"
            if (folder / "1.jsonl").exists():
                continue
            journal = Journal(folder / "1.partial")
            if recorded:
                journal.write(*_finished(db, journal, msgspec.msgpack.decode(recorded)))
            else:
                journal.write(*_cut_short(db, journal, msgspec.msgpack.decode(opening)))
            journal.path.rename(folder / "1.jsonl")
            os.utime(folder, (at, at))
    sqlite.remove(database)


def _finished(db: sqlite3.Connection, journal: Journal, recorded: Any) -> Iterator[Change]:
    for path, (before, after) in recorded["changes"].items():
        yield _change(db, journal, path, before, _version(after), interrupted=False)
    for path in recorded["lost"]:
        after = version_at(Path(os.fsdecode(path)))
        yield Change(os.fsdecode(path), Version(stat.S_IFREG), after, settled=True)


def _cut_short(db: sqlite3.Connection, journal: Journal, opening: Any) -> Iterator[Change]:
    """Such a turn has only its first checkpoint, which is compared with the folder as it is now."""
    states = opening["snapshot"]["states"]
    paths = {*states, *opening["singles"]}
    if opening["root"]:
        skipped = {Path(os.fsdecode(path)) for path in opening["snapshot"]["skipped"]}
        present = versions_below(Path(os.fsdecode(opening["root"])), skipped)
        paths |= {bytes(path) for path, _ in present if path not in skipped}
    for key in paths:
        path = Path(os.fsdecode(key))
        if not is_at(_version(states.get(key)), path):
            after = version_at(path)
            after = after and with_digest(after, path)
            yield _change(db, journal, key, states.get(key), after, interrupted=True)


def _change(
    db: sqlite3.Connection,
    journal: Journal,
    path: bytes,
    state: State,
    after: Version | None,
    interrupted: bool,
) -> Change:
    before, kept = _version(state), ""
    if before and before.digest:
        query = "SELECT content FROM blobs WHERE digest = ?"
        (content,) = db.execute(query, (bytes.fromhex(before.digest),)).fetchone()
        if before.is_file:
            file = journal.new_kept_path()
            file.write_bytes(content)
            kept = file.name
        else:
            before = msgspec.structs.replace(before, target=os.fsdecode(content))
    return Change(os.fsdecode(path), before, after, True, interrupted, kept)


def _version(state: State) -> Version | None:
    if state is None:
        return None
    mode, digest, modified_ns = state
    return Version(mode, modified_ns=modified_ns, digest=digest.hex())
